"""Hashes of the content of files."""

import hashlib
import time
from pathlib import Path

from tdamci_bids.errors import MissingInputError
from tdamci_bids.io.files import check_file_exists, read_text, write_text
from tdamci_bids.io.hashing import compute_hash

HASH_LENGTH = 20
MIN_CACHED_BYTES = 2**22  # a smaller file is hashed faster than a cache entry is written
# A file can change again within one tick of the file system's clock and keep its timestamps.
MIN_CACHED_AGE_SECONDS = 2.0


def compute_file_hash(path: Path, cache_directory: Path | None = None) -> str:
    """Hash the bytes of a file.

    Parameters
    ----------
    path
        The file. If it cannot be read, `MissingInputError` is raised.
    cache_directory
        Where to cache the hashes of large files. As in Git's index, an entry is keyed by the
        file's inode, size, mtime and ctime; no program can preserve the ctime of a changed file.
    """
    check_file_exists(path)
    status = path.stat()
    is_cacheable = (
        status.st_size >= MIN_CACHED_BYTES
        and time.time() - status.st_ctime >= MIN_CACHED_AGE_SECONDS
    )
    if cache_directory is None or not is_cacheable:
        return _hash_content(path)
    cache_key = compute_hash(
        path.resolve(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    )
    cache_path = cache_directory / cache_key
    if not cache_path.exists():
        write_text(cache_path, _hash_content(path))
    return read_text(cache_path)


def _hash_content(path: Path) -> str:
    """Return the truncated SHA-256 of the file at ``path``."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:HASH_LENGTH]
    except OSError as error:
        raise MissingInputError(f"{path}: cannot be read ({error.strerror})") from error
