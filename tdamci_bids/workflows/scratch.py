"""Per-job scratch directories, so that concurrent jobs can share a work directory."""

import re
import shutil
import socket
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tdamci_bids.errors import OutputError
from tdamci_bids.io.files import wrap_write_errors
from tdamci_bids.io.hashing import compute_hash
from tdamci_bids.io.locks import lock_file
from tdamci_bids.settings import Settings

# Some file systems enforce a lock only within one host. Another host's directory is therefore
# removed only when it is also older than any scheduler's time limit.
MIN_FOREIGN_AGE_SECONDS = 30 * 24 * 3600

_NAME_PATTERN = re.compile(r"job-(?P<host_id>[0-9a-f]{8})-[0-9a-f]{12}")
_BOOT_ID_PATH = Path("/proc/sys/kernel/random/boot_id")


def get_host_id() -> str:
    """Identify the running kernel, which the containers of one host share."""
    identifier = _BOOT_ID_PATH.read_text() if _BOOT_ID_PATH.exists() else socket.gethostname()
    return compute_hash(identifier)[:8]


@contextmanager
def create_scratch_directory(settings: Settings) -> Iterator[Path]:
    """Yield a new subdirectory of ``settings.work_dir``, locked while in use and then removed."""
    work_directory = settings.work_dir
    remove_stale_scratch_directories(work_directory)
    directory = work_directory / f"job-{get_host_id()}-{uuid.uuid4().hex[:12]}"
    with lock_file(directory.with_suffix(".lock")):
        with wrap_write_errors(work_directory):
            directory.mkdir()
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)


def remove_stale_scratch_directories(work_directory: Path) -> None:
    """Remove the scratch directories that killed jobs left in ``work_directory``."""
    for lock_path in list(work_directory.glob("job-*.lock")):
        match = _NAME_PATTERN.fullmatch(lock_path.stem)
        # OutputError: the job is running, or belongs to another user. OSError: it just ended.
        with suppress(OutputError, OSError):
            if match and (match["host_id"] == get_host_id() or _is_expired(lock_path)):
                _remove_if_unlocked(lock_path)


def _is_expired(lock_path: Path) -> bool:
    return time.time() - lock_path.stat().st_mtime > MIN_FOREIGN_AGE_SECONDS


def _remove_if_unlocked(lock_path: Path) -> None:
    with lock_file(lock_path, wait=False) as is_locked:
        if is_locked:
            shutil.rmtree(lock_path.with_suffix(""), ignore_errors=True)
