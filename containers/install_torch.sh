#!/bin/sh
# Usage: install_torch.sh REQUIREMENTS [INDEX_URL]
# Install the pinned torch with its CUDA libraries from PyPI, or torch alone from INDEX_URL.
set -eu
if [ -z "${2:-}" ]; then
    exec python -m pip install --no-deps --requirement "$1"
fi
# --no-deps: PyTorch's indexes carry torch's dependencies at other versions than the pinned ones.
exec python -m pip install --no-deps --index-url "$2" "$(grep '^torch==' "$1")"
