import os

import pytest

from tdamci_bids.settings import make_settings
from tdamci_bids.workflows import scratch
from tdamci_bids.workflows.scratch import create_scratch_directory, remove_stale_scratch_directories
from tests.support.processes import hold_in_subprocess


@pytest.fixture
def settings(tmp_path):
    return make_settings(tmp_path / "in", tmp_path / "out")


@pytest.fixture
def stale_directory(settings):
    with hold_in_subprocess(lambda: create_scratch_directory(settings)) as directory:
        (directory / "result").touch()
    return directory


def test_create_scratch_directory_removes_killed_job(settings, stale_directory):
    assert stale_directory.exists()
    with create_scratch_directory(settings):
        pass
    assert list(settings.work_dir.iterdir()) == []


def test_remove_stale_keeps_running_job(settings):
    with hold_in_subprocess(lambda: create_scratch_directory(settings)) as directory:
        remove_stale_scratch_directories(settings.work_dir)
        assert directory.exists()


def test_remove_stale_keeps_directory_of_same_process(settings):
    with create_scratch_directory(settings) as directory:
        remove_stale_scratch_directories(settings.work_dir)
        assert directory.exists()


def test_remove_stale_keeps_recent_job_of_other_host(settings, stale_directory, monkeypatch):
    monkeypatch.setattr(scratch, "get_host_id", lambda: "00000000")
    remove_stale_scratch_directories(settings.work_dir)
    assert stale_directory.exists()


def test_remove_stale_removes_expired_job_of_other_host(settings, stale_directory, monkeypatch):
    monkeypatch.setattr(scratch, "get_host_id", lambda: "00000000")
    os.utime(stale_directory.with_suffix(".lock"), (0, 0))
    remove_stale_scratch_directories(settings.work_dir)
    assert not stale_directory.exists()


def test_remove_stale_keeps_unrelated_files(tmp_path):
    (tmp_path / "job-1234").mkdir()
    (tmp_path / "job-1234.lock").touch()
    remove_stale_scratch_directories(tmp_path)
    assert len(list(tmp_path.iterdir())) == 2
