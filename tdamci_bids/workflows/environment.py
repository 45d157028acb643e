"""Cache directories for the libraries, where the home or temporary directory is read-only."""

import os
from pathlib import Path

from tdamci_bids.io.files import wrap_write_errors


def configure_cache_directories(work_directory: Path) -> None:
    """Redirect unwritable cache directories to ``work_directory``, before importing libraries."""
    cache_directory = work_directory / "cache"
    # torch derives its default from the user name, which a container may not define.
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache_directory))
    home_directory = os.environ.get("HOME", "")
    defaults = {"TMPDIR": "/tmp", "XDG_CACHE_HOME": home_directory, "MPLCONFIGDIR": home_directory}
    for variable, default in defaults.items():
        if not os.access(os.environ.get(variable) or default, os.W_OK):
            with wrap_write_errors(work_directory):
                cache_directory.mkdir(parents=True, exist_ok=True)
            os.environ[variable] = str(cache_directory)
