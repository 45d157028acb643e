"""Named arrays in ``.npz`` files, written atomically and read without pickle."""

import io
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tdamci_bids.errors import InvalidDataError
from tdamci_bids.io.files import wrap_read_errors, write_bytes


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """Write ``arrays`` by name; equal arrays give equal bytes."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    write_bytes(path, buffer.getvalue())


def read_arrays(path: Path, names: Iterable[str] | None = None) -> dict[str, np.ndarray]:
    """Read the arrays with these ``names``, by default all."""
    with wrap_read_errors(path), path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                return {name: archive[name] for name in (archive.files if names is None else names)}
        except (zipfile.BadZipFile, KeyError) as error:
            raise InvalidDataError(
                f"{path}: the file is damaged, or was not written by tdamci ({error})"
            ) from error
