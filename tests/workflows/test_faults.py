"""Killed jobs, killed workers, a full disk, and concurrent jobs."""

import os
import resource
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from tdamci_bids.workflows.crashes import KILLED_MESSAGE
from tests.support.commands import (
    QUICK_OPTIONS,
    get_modification_times,
    read_table_bytes,
    read_tsv,
    run_tdamci,
    wait_until,
)

PARTICIPANT = ("participant", "--no-reports")
GROUP = ("group", *QUICK_OPTIONS, "--models", "linear", "amplitude", "--dimensions", "1")
TIMEOUT_SECONDS = 300
EXIT_CODES = {signal.SIGKILL: -signal.SIGKILL, signal.SIGTERM: 128 + signal.SIGTERM}
SIDECARS = "sub-*/func/*_timeseries.json"


def start_tdamci(*arguments, **options):
    command = [sys.executable, "-m", "tdamci_bids", *map(str, arguments)]
    return subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True, **options
    )


def wait_for_files(process, directory, pattern, count):
    def has_files():
        assert process.poll() is None, f"the run ended before it wrote {count} of {pattern}"
        return len(list(directory.glob(pattern))) >= count

    wait_until(has_files, TIMEOUT_SECONDS)


def check_exit_code(process, expected):
    _, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
    assert process.returncode == expected, stderr
    assert "Traceback" not in stderr


def interrupt_runs(directories, arguments, interruptions, expected_tables):
    """Start a run for each (pattern, count, signal), and signal it once those files exist."""
    _, output_directory = directories
    for pattern, count, signal_number in interruptions:
        process = start_tdamci(*directories, *arguments)
        wait_for_files(process, output_directory, pattern, count)
        os.killpg(process.pid, signal_number)
        check_exit_code(process, EXIT_CODES[signal_number])
        assert read_table_bytes(output_directory).items() <= expected_tables.items()


def find_leftovers(output_directory):
    patterns = ("[!.]*/**/.*.partial", ".*.partial", "group/*/.lock", ".work/job-*")
    return [path for pattern in patterns for path in output_directory.glob(pattern)]


@pytest.fixture(scope="module")
def expected_tables(processed, tmp_path_factory):
    """Return the tables of both levels from an uninterrupted run with one worker."""
    directory = tmp_path_factory.mktemp("uninterrupted")
    run_tdamci(processed[0], directory, *PARTICIPANT, "--nprocs", "1")
    run_tdamci(processed[0], directory, *GROUP, "--nprocs", "1")
    return read_table_bytes(directory)


def test_participant_level_resumes_after_signals(processed, tmp_path):
    bids_directory, expected_directory = processed
    expected = read_table_bytes(expected_directory)
    interruptions = [
        ("sub-*/func/*.tsv", 2, signal.SIGKILL),
        (SIDECARS, 6, signal.SIGTERM),
        (SIDECARS, 14, signal.SIGKILL),
    ]
    interrupt_runs((bids_directory, tmp_path), PARTICIPANT, interruptions, expected)
    finished = {path: path.stat().st_mtime_ns for path in tmp_path.glob(SIDECARS)}
    run_tdamci(bids_directory, tmp_path, *PARTICIPANT)
    assert read_table_bytes(tmp_path) == expected
    assert finished.items() <= get_modification_times(tmp_path).items()
    assert find_leftovers(tmp_path) == []


def test_group_level_resumes_after_signals(study, expected_tables):
    interruptions = [
        (".work/features/*/*.npz", 1, signal.SIGKILL),
        (".work/group/*/*.npz", 3, signal.SIGTERM),
        (".work/group/*/linear*", 5, signal.SIGKILL),
        ("group/group/*.tsv", 1, signal.SIGKILL),
    ]
    interrupt_runs(study, GROUP, interruptions, expected_tables)
    run_tdamci(*study, *GROUP)
    assert read_table_bytes(study[1]) == expected_tables
    assert find_leftovers(study[1]) == []


@pytest.mark.skipif(sys.platform != "linux", reason="finds the workers through /proc")
def test_participant_level_retries_killed_worker(processed, tmp_path):
    process = start_tdamci(processed[0], tmp_path, *PARTICIPANT)
    wait_for_files(process, tmp_path, SIDECARS, 2)
    worker_ids = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    os.kill(int(worker_ids[0]), signal.SIGKILL)
    check_exit_code(process, 0)
    assert read_table_bytes(tmp_path) == read_table_bytes(processed[1])


@pytest.mark.skipif(sys.platform != "linux", reason="the workers inherit the patch by forking")
def test_participant_level_isolates_scan_that_kills_worker(processed, tmp_path, monkeypatch):
    original_open = Path.open
    parent_id = os.getpid()

    def kill_worker_on_open(path, *arguments, **options):
        if path.name.startswith("sub-002") and os.getpid() != parent_id:
            os.kill(os.getpid(), signal.SIGKILL)
        return original_open(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", kill_worker_on_open)
    run_tdamci(processed[0], tmp_path, *PARTICIPANT, code=1)
    (failure,) = read_tsv(tmp_path / "logs/failures.tsv").itertuples()
    assert (failure.participant_id, KILLED_MESSAGE in failure.reason) == ("sub-002", True)
    assert len(list(tmp_path.glob(SIDECARS))) == 23


@pytest.mark.parametrize("arguments", [PARTICIPANT, GROUP], ids=["participant", "group"])
def test_level_resumes_after_full_disk(study, expected_tables, arguments):
    """A file size limit makes a write fail partway, as a full disk does."""
    if arguments is PARTICIPANT:
        for path in study[1].glob("sub-01*/func/*"):
            path.unlink()
    limit_file_size = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (20_000, 20_000))
    check_exit_code(start_tdamci(*study, *arguments, preexec_fn=limit_file_size), 73)
    run_tdamci(*study, *PARTICIPANT)
    run_tdamci(*study, *GROUP)
    assert read_table_bytes(study[1]) == expected_tables


def test_participant_level_shares_output_directory_among_eight_jobs(processed, tmp_path):
    disjoint_selections = [
        ["--participant-label", *(f"{number:03d}" for number in range(first, 25, 4))]
        for first in (1, 2, 3, 4)
    ]
    processes = [
        start_tdamci(processed[0], tmp_path, *PARTICIPANT, "--nprocs", "1", *selection)
        for selection in [*disjoint_selections, [], [], [], []]
    ]
    for process in processes:
        check_exit_code(process, 0)
    assert read_table_bytes(tmp_path) == read_table_bytes(processed[1])
    assert find_leftovers(tmp_path) == []
