"""Exclusive locks between jobs, which the operating system releases when a job is killed.

These are POSIX record locks. NFS, GPFS and Lustre (mounted with ``flock``) enforce them across
nodes, and a forked worker does not inherit them.
"""

import errno
import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tdamci_bids.errors import LockedError
from tdamci_bids.io.files import wrap_write_errors

log = logging.getLogger("tdamci")

LOCK_FILE_NAME = ".lock"

_BUSY_ERRNOS = (errno.EACCES, errno.EAGAIN)
_UNSUPPORTED_ERRNOS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
_MKDIR_RETRY_COUNT = 10

# The (process id, path) of each held lock. A record lock does not exclude its own process, and
# closing a second descriptor of the file would release it.
_held_locks: set[tuple[int, Path]] = set()


@contextmanager
def lock_file(path: Path, *, wait: bool = True) -> Iterator[bool]:
    """Create, lock and finally remove the file at ``path``.

    Parameters
    ----------
    path
        The lock file. Missing parent directories are created.
    wait
        Whether to block while another process holds the lock, or to raise `LockedError`.

    Yields
    ------
    bool
        False if the file system does not support locks, so that nothing is excluded.
    """
    key = (os.getpid(), path.resolve())
    if key in _held_locks:
        raise LockedError(f"{path.parent}: is in use by another call in this process")
    _held_locks.add(key)
    try:
        with wrap_write_errors(path.parent):
            file, is_locked = _open_and_lock(path, wait=wait)
        with file:
            try:
                yield is_locked
            finally:
                with suppress(OSError):  # a remaining lock file is harmless
                    path.unlink()
    finally:
        _held_locks.remove(key)


@contextmanager
def lock_directory(directory: Path, *, wait: bool = True) -> Iterator[None]:
    """Exclude other jobs from ``directory``, which is created, and removed if it stays empty.

    ``wait`` is as for `lock_file`.
    """
    new_directories = [path for path in (directory, *directory.parents) if not path.exists()]
    try:
        with lock_file(directory / LOCK_FILE_NAME, wait=wait) as is_locked:
            if not is_locked:
                log.warning(
                    "%s: the file system does not support locks; run one job at a time here.",
                    directory,
                )
            yield
    finally:
        with suppress(OSError):  # not empty
            for path in new_directories:
                path.rmdir()


def _open_and_lock(path: Path, *, wait: bool) -> tuple[BinaryIO, bool]:
    """Lock ``path``, and retry if its previous holder removed it in the meantime."""
    while True:
        _create_directory(path.parent)
        try:
            file = path.open("ab")
        except FileNotFoundError:
            if path.is_symlink():
                raise
            continue
        try:
            is_locked = _acquire_lock(file, path, wait=wait)
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    return file, is_locked
        except BaseException as error:
            # NFS reports a file that was removed on another node as stale.
            if not (isinstance(error, OSError) and error.errno == errno.ESTALE):
                file.close()
                raise
        file.close()


def _create_directory(directory: Path) -> None:
    """Create ``directory``, and retry if another job removes it or a parent during ``mkdir``."""
    for _ in range(_MKDIR_RETRY_COUNT):
        with suppress(FileExistsError, FileNotFoundError):
            directory.mkdir(parents=True, exist_ok=True)
            return
    directory.mkdir(parents=True, exist_ok=True)


def _acquire_lock(file: BinaryIO, path: Path, *, wait: bool) -> bool:
    """Lock ``file``; return False if the file system does not support locks."""
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno in _UNSUPPORTED_ERRNOS:
            return False
        if error.errno not in _BUSY_ERRNOS:
            raise
        if not wait:
            raise LockedError(
                f"{path.parent}: is in use by another tdamci job; wait until that job ends"
            ) from None
        log.info("Waiting for another tdamci job to release %s", path.parent)
        fcntl.lockf(file, fcntl.LOCK_EX)
    return True
