import errno
import fcntl
import multiprocessing
import os
import time

import pytest

from tdamci_bids.errors import LockedError, OutputError
from tdamci_bids.io.locks import lock_directory, lock_file
from tests.support.processes import hold_in_subprocess


def test_lock_directory_excludes_other_process(tmp_path):
    with (
        hold_in_subprocess(lambda: lock_directory(tmp_path)),
        pytest.raises(LockedError),
        lock_directory(tmp_path, wait=False),
    ):
        pass


def test_lock_directory_excludes_same_process(tmp_path):
    with lock_directory(tmp_path), pytest.raises(LockedError), lock_directory(tmp_path):
        pass


def test_lock_directory_is_released_by_sigkill(tmp_path):
    with hold_in_subprocess(lambda: lock_directory(tmp_path)):
        pass
    with lock_directory(tmp_path, wait=False):
        pass
    assert list(tmp_path.iterdir()) == []


def test_lock_directory_removes_new_empty_directories(tmp_path):
    with lock_directory(tmp_path / "group" / "analysis"):
        pass
    assert list(tmp_path.iterdir()) == []


def test_lock_directory_serializes_updates(tmp_path):
    counter_path = tmp_path / "counter"
    counter_path.write_text("0")

    def increment_counter():
        for _ in range(25):
            with lock_directory(tmp_path / "locked"):
                count = int(counter_path.read_text())
                time.sleep(0.0005)
                counter_path.write_text(str(count + 1))

    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=increment_counter) for _ in range(4)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert counter_path.read_text() == "100"


def test_lock_file_reports_unsupported_file_system(tmp_path, monkeypatch):
    def raise_unsupported(*_arguments):
        raise OSError(errno.ENOSYS, "")

    monkeypatch.setattr(fcntl, "lockf", raise_unsupported)
    with lock_file(tmp_path / "lock") as is_locked:
        assert not is_locked


@pytest.mark.parametrize("error_numbers", [[errno.EEXIST], [errno.ENOENT, errno.ENOENT]])
def test_lock_directory_retries_after_concurrent_removal(tmp_path, monkeypatch, error_numbers):
    directory = tmp_path / "locked"
    pending_errors = [OSError(number, os.strerror(number)) for number in error_numbers]
    original_mkdir = os.mkdir

    def create_directory(path, *arguments):
        if pending_errors and str(path) == str(directory):
            raise pending_errors.pop()
        original_mkdir(path, *arguments)

    monkeypatch.setattr(os, "mkdir", create_directory)
    with lock_directory(directory):
        assert directory.is_dir()
    assert pending_errors == []


def test_lock_directory_rejects_regular_file(tmp_path):
    path = tmp_path / "locked"
    path.write_text("")
    with pytest.raises(OutputError, match="File exists"), lock_directory(path):
        pass
