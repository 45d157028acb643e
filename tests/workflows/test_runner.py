import ast
import errno
import hashlib
import inspect
import multiprocessing
import os
import random
import signal
import textwrap
from functools import partial

import pytest

from tdamci_bids import resources
from tdamci_bids.errors import InvalidDataError, OutputError, UsageError
from tdamci_bids.settings import Execution, make_settings
from tdamci_bids.workflows import runner
from tdamci_bids.workflows.crashes import KILLED_MESSAGE, CrashError
from tdamci_bids.workflows.runner import (
    get_max_concurrency,
    get_worker_count,
    run_tasks,
    run_workflow,
)
from tdamci_bids.workflows.tasks import PythonFunction, Task

# isort: split
# Imported after tdamci_bids.workflows, which disables nipype's telemetry.
from nipype import Function, Node, Workflow
from nipype.interfaces.base import CommandLine
from nipype.pipeline.plugins import multiproc
from nipype.pipeline.plugins.multiproc import MultiProcPlugin

# The private parts of nipype that workflows/ overrides or relies on. If a hash changes, review
# pool.py, tasks.py and crashes.py against the new source before updating it.
NIPYPE_SOURCE_HASHES = [
    (MultiProcPlugin.__init__, "b04a271c2db9"),
    (MultiProcPlugin.run, "92a501211875"),
    (MultiProcPlugin._submit_job, "bc73e43756b5"),
    (MultiProcPlugin._get_result, "1ecbf0df9bbe"),
    (MultiProcPlugin._clear_task, "d82b60e9102d"),
    (MultiProcPlugin._send_procs_to_workers, "197412627263"),
    (MultiProcPlugin._report_crash, "8c6302c16cea"),
    (MultiProcPlugin._postrun_check, "1269061d9ccf"),
    (MultiProcPlugin._generate_dependency_list, "da15acc33cd9"),
    (MultiProcPlugin._task_finished_cb, "b0174596a02c"),
    (MultiProcPlugin._sort_jobs, "6afd7745d93a"),
    (multiproc.run_node, "8b7beba32f7b"),
    (Function._run_interface, "d3f6441dbbf8"),
    (Workflow._get_all_nodes, "9ceb1dc24b72"),
    (CommandLine._format_arg, "4162dfdc7889"),
]


def compute_source_hash(function):
    """Hash the code of ``function``, ignoring comments and formatting."""
    tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    return hashlib.sha256(ast.unparse(tree).encode()).hexdigest()[:12]


def raise_error(error):
    raise error


def record_process_id(directory):
    (directory / f"{os.getpid()}.pid").touch()


def write_after_dependencies(directory, index, required_indices):
    assert all((directory / f"{other}.done").exists() for other in required_indices)
    (directory / f"{index}.done").touch()


def kill_worker():
    os.kill(os.getpid(), signal.SIGKILL)


def kill_worker_once(marker_path):
    if not marker_path.exists():
        marker_path.touch()
        kill_worker()
    marker_path.write_text("retried")


def run_single_node(interface, settings):
    """Return the cause of the crash of a node that runs ``interface``."""
    settings.work_dir.mkdir(parents=True)
    workflow = Workflow("test", base_dir=str(settings.work_dir))
    workflow.add_nodes([Node(interface, name="node")])
    with pytest.raises(CrashError) as crash:
        run_workflow("", workflow, settings)
    return crash.value.causes["test.node"]


@pytest.fixture
def settings(tmp_path):
    return make_settings(tmp_path / "in", tmp_path / "out", nprocs=2)


@pytest.mark.parametrize(
    ("function", "expected"), NIPYPE_SOURCE_HASHES, ids=lambda value: getattr(value, "__name__", "")
)
def test_nipype_private_source_is_unchanged(function, expected):
    assert compute_source_hash(function) == expected


def test_run_tasks_skips_only_dependents_of_failed_task(settings, tmp_path):
    failing = Task(partial(raise_error, InvalidDataError("")), 1)
    dependent = Task((tmp_path / "dependent.txt").touch, 1, dependencies=[failing])
    independent = Task((tmp_path / "independent.txt").touch, 1)
    with pytest.raises(InvalidDataError):
        run_tasks("", [failing, dependent, independent], settings)
    assert [path.stem for path in tmp_path.glob("*.txt")] == ["independent"]


def test_run_tasks_respects_random_dependencies(settings, tmp_path):
    rng = random.Random(0)
    tasks = []
    for index in range(40):
        required = rng.sample(range(index), min(index, rng.randrange(4)))
        call = partial(write_after_dependencies, tmp_path, index, required)
        tasks.append(Task(call, 1, dependencies=[tasks[other] for other in required]))
    run_tasks("", tasks, settings)
    assert len(list(tmp_path.glob("*.done"))) == 40


def test_run_tasks_prefers_output_error(settings):
    errors = [InvalidDataError(""), OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))]
    with pytest.raises(OutputError):
        run_tasks("", [Task(partial(raise_error, error), 1) for error in errors], settings)


def test_run_tasks_reports_unexpected_exception(settings):
    error = KeyError("name")
    error.add_note("a note, which is the last line of the traceback")
    with pytest.raises(CrashError) as crash:
        run_tasks("", [Task(partial(raise_error, error), 1)], settings)
    assert str(crash.value).startswith("KeyError: 'name'")


def test_run_tasks_retries_killed_task(settings, tmp_path):
    run_tasks("", [Task(partial(kill_worker_once, tmp_path / "marker"), 1)], settings)
    assert (tmp_path / "marker").read_text() == "retried"


def test_run_tasks_reports_task_killed_twice(settings, tmp_path):
    with pytest.raises(CrashError) as crash:
        run_tasks("", [Task(kill_worker, 1), Task((tmp_path / "other").touch, 1)], settings)
    assert crash.value.causes == {"tdamci.task00000": KILLED_MESSAGE}


def test_run_tasks_keeps_child_processes_of_caller(settings, tmp_path):
    child = multiprocessing.get_context("fork").Process(target=signal.pause)
    child.start()
    try:
        run_tasks("", [Task((tmp_path / "done").touch, 1)], settings)
        child.join(timeout=0.2)
        assert child.is_alive()
    finally:
        child.kill()


def test_run_workflow_keeps_multiline_error_message(settings):
    def reject_input():
        from tdamci_bids.errors import InvalidDataError

        raise InvalidDataError("first line\nsecond line")

    cause = run_single_node(PythonFunction(function=reject_input), settings)
    assert cause == "first line\nsecond line"


def test_run_workflow_reports_stderr_of_program(settings):
    program = CommandLine("sh", args="-c 'echo invalid header >&2; exit 1'")
    assert run_single_node(program, settings).startswith("invalid header")


@pytest.mark.parametrize("text", ["plugin: SLURMGraph", "plugin: Unknown", "[", "other: 1"])
def test_run_tasks_rejects_invalid_plugin_file(tmp_path, text):
    (tmp_path / "plugin.yml").write_text(text)
    settings = make_settings(tmp_path / "in", tmp_path / "out", use_plugin=tmp_path / "plugin.yml")
    with pytest.raises(UsageError):
        run_tasks("", [Task(print, 1)], settings)


def test_get_worker_count_respects_parent_cgroup_limit(tmp_path, monkeypatch):
    (tmp_path / "cgroup").write_text("0::/job/step\n")
    (tmp_path / "job").mkdir()
    (tmp_path / "job" / "memory.max").write_text(str(1200 * 2**20))
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "_CGROUP_MEMBERSHIP_PATH", tmp_path / "cgroup")
    assert get_worker_count(Execution(nprocs=64)) == 2


def test_get_max_concurrency_counts_chain_once():
    first = Task(print, 1)
    assert get_max_concurrency([first, Task(print, 1, dependencies=[first]), Task(print, 1)]) == 2


@pytest.mark.parametrize(("free_mb", "expected"), [(None, 5), (500, 1), (2500, 2), (80_000, 5)])
def test_get_max_concurrency_respects_gpu_memory(monkeypatch, free_mb, expected):
    monkeypatch.setattr(runner, "run_in_subprocess", lambda _function: free_mb)
    assert get_max_concurrency([Task(print, 1, gpu_mb=1000) for _ in range(5)]) == expected


def test_run_tasks_starts_no_more_workers_than_gpu_allows(settings, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "run_in_subprocess", lambda _function: 1500)
    tasks = [Task(partial(record_process_id, tmp_path), 1, gpu_mb=1000) for _ in range(4)]
    run_tasks("", tasks, settings)
    assert len(list(tmp_path.glob("*.pid"))) == 1
