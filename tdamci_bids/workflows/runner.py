"""Running a workflow, locally or through a cluster plugin, with a progress bar."""

import itertools
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import chdir
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from nipype import Node, Workflow
from nipype.pipeline import plugins
from tqdm import tqdm

from tdamci_bids.errors import OutputError, TdamciError, UsageError
from tdamci_bids.io.files import read_text
from tdamci_bids.resources import get_usable_core_count, get_usable_memory_mb
from tdamci_bids.settings import Execution, Settings
from tdamci_bids.workflows.crashes import build_crash_error, get_crash_directory
from tdamci_bids.workflows.pool import LocalPool, StatusCallback, run_in_subprocess, set_log_level
from tdamci_bids.workflows.scratch import create_scratch_directory
from tdamci_bids.workflows.tasks import ERROR_OUTPUT, Task, add_tasks

_MIN_WORKER_MEMORY_MB = 500
_MAX_BATCH_SIZE = 20
_MIN_BATCHES_PER_WORKER = 4
_CLUSTER_POLL_SECONDS = 2
_LOCAL_PLUGINS = ("MultiProc", "LegacyMultiProc")


def get_worker_count(execution: Execution) -> int:
    """Return the number of worker processes that the cores and the memory allow."""
    core_limit = (execution.nprocs or get_usable_core_count()) // execution.omp_nthreads
    memory_limit = (execution.mem_mb or get_usable_memory_mb()) // _MIN_WORKER_MEMORY_MB
    return max(1, min(core_limit, memory_limit))


def split_into_batches[T](items: Sequence[T], execution: Execution) -> list[list[T]]:
    """Split ``items`` into batches that amortize a node's overhead and keep every worker busy."""
    batch_size = len(items) // (_MIN_BATCHES_PER_WORKER * get_worker_count(execution))
    batch_size = max(1, min(_MAX_BATCH_SIZE, batch_size))
    return [list(batch) for batch in itertools.batched(items, batch_size, strict=False)]


def run_tasks(title: str, tasks: Sequence[Task], settings: Settings) -> None:
    """Run ``tasks`` with `run_workflow` in a scratch directory; dependencies must come first."""
    if not tasks:
        return
    with create_scratch_directory(settings) as directory:
        workflow = Workflow("tdamci", base_dir=str(directory))
        add_tasks(workflow, tasks)
        run_workflow(title, workflow, settings, max_concurrency=get_max_concurrency(tasks))


def get_max_concurrency(tasks: Sequence[Task]) -> int:
    """Return an upper bound on the ``tasks`` that can run at once, limited by GPU memory too."""
    first_dependencies = {task.dependencies[0] for task in tasks if task.dependencies}
    chain_count = len(tasks) - len(first_dependencies.intersection(tasks))
    # A worker keeps its GPU memory until it exits.
    worker_gpu_mb = max(task.gpu_mb for task in tasks)
    free_gpu_mb = run_in_subprocess(_query_free_gpu_memory_mb) if worker_gpu_mb else None
    if free_gpu_mb is None:
        return chain_count
    return min(chain_count, max(1, free_gpu_mb // worker_gpu_mb))


def _query_free_gpu_memory_mb() -> int | None:
    """Query CUDA. Call it in a subprocess: a process that has initialized CUDA cannot fork."""
    from tdamci_bids.learn.cnn.devices import get_free_gpu_memory_mb

    return get_free_gpu_memory_mb()


@dataclass
class _StatusMonitor:
    """Advances the progress bar, and collects the errors and crashes of a workflow's nodes."""

    progress_bar: tqdm[Any]
    errors: list[TdamciError] = field(default_factory=list)
    crashed_nodes: list[Node] = field(default_factory=list)

    def record_status(self, node: Node, status: str) -> None:
        """Handle nipype's callback; ``status`` is ``"start"``, ``"end"`` or ``"exception"``."""
        if status == "start":
            return
        if status == "exception":
            self.crashed_nodes.append(node)
        elif error := getattr(node.result.outputs, ERROR_OUTPUT, None):
            self.errors.append(error)
        remaining_seconds = (self.progress_bar.total or 0) - self.progress_bar.n
        self.progress_bar.update(min(getattr(node, "seconds", 0), remaining_seconds))


def run_workflow(
    title: str, workflow: Workflow, settings: Settings, max_concurrency: int | None = None
) -> None:
    """Run every node whose dependencies succeed, then raise the first error, if any.

    Parameters
    ----------
    title
        The label of the progress bar.
    workflow
        Each node's ``seconds`` attribute is its weight in the progress bar.
    settings
        Supplies the work directory and the execution options.
    max_concurrency
        A limit on the number of workers, since an idle one still imports the libraries.

    Raises
    ------
    TdamciError
        A task's error or a `CrashError`. An `OutputError` takes precedence.
    """
    execution = settings.execution
    set_log_level(logging.INFO if execution.verbose else logging.CRITICAL)
    workflow.config["execution"] |= {
        "crashdump_dir": str(get_crash_directory(settings.work_dir)),
        "crashfile_format": "txt",
        "create_report": False,
        "remove_unnecessary_outputs": False,
        "poll_sleep_duration": _CLUSTER_POLL_SECONDS if execution.use_plugin else 0,
    }
    total_seconds = sum(getattr(node, "seconds", 0) for node in workflow._get_all_nodes())
    with _create_progress_bar(title, total_seconds) as progress_bar, chdir(settings.work_dir):
        monitor = _StatusMonitor(progress_bar)
        plugin = _create_plugin(execution, max_concurrency, monitor.record_status)
        try:
            workflow.run(plugin)
        except (RuntimeError, OSError) as error:
            killed_node_names = plugin.killed_node_names if isinstance(plugin, LocalPool) else ()
            monitor.errors.append(
                build_crash_error(
                    error, monitor.crashed_nodes, killed_node_names, settings.work_dir
                )
            )
    output_errors = [error for error in monitor.errors if isinstance(error, OutputError)]
    if monitor.errors:
        raise (output_errors or monitor.errors)[0]


def _create_progress_bar(title: str, total_seconds: float) -> tqdm[Any]:
    """Create a bar on a terminal, or a line every 20 seconds in a log file."""
    tqdm.monitor_interval = 0
    if sys.stderr.isatty():
        bar_format = "{desc}: {percentage:3.0f}% |{bar}| {elapsed} elapsed, {remaining} remaining"
        interval_seconds = 0.2
    else:
        bar_format = "{desc}: {percentage:3.0f}% {elapsed} elapsed, {remaining} remaining\n"
        interval_seconds = 20
    return tqdm(
        desc=title,
        total=total_seconds,
        bar_format=bar_format,
        mininterval=interval_seconds,
        miniters=0,
        smoothing=0,
        delay=1,
    )


def _read_plugin_file(path: Path) -> tuple[str, dict[str, Any]]:
    """Return the plugin's name and arguments from the YAML file at ``path``."""
    try:
        document = yaml.safe_load(read_text(path))
        return str(document["plugin"]), dict(document.get("plugin_args") or {})
    except (yaml.YAMLError, KeyError, TypeError, ValueError) as error:
        raise UsageError(
            f"{path}: must be YAML with the keys 'plugin' and 'plugin_args' ({error})"
        ) from error


def _create_plugin(
    execution: Execution, max_concurrency: int | None, status_callback: StatusCallback
) -> Any:
    """Create the plugin that ``--use-plugin`` names, by default a `LocalPool`."""
    path = execution.use_plugin
    name, arguments = _read_plugin_file(path) if path else (_LOCAL_PLUGINS[0], {})
    if name in _LOCAL_PLUGINS:
        worker_count = arguments.get("n_procs", get_worker_count(execution))
        return LocalPool(
            n_procs=min(worker_count, max_concurrency or worker_count),
            memory_gb=(execution.mem_mb or get_usable_memory_mb()) / 1024,
            status_callback=status_callback,
        )
    # A Graph plugin returns before its jobs have run, so their status could not be reported.
    if not hasattr(plugins, f"{name}Plugin") or name.endswith(("Graph", "DAGMan")):
        raise UsageError(f"{path}: plugin must be SLURM, SGE, PBS, LSF or Linear, not {name!r}")
    os.environ.setdefault("LOGNAME", "tdamci")  # nipype derives cluster job names from it
    plugin_class = getattr(plugins, f"{name}Plugin")
    return plugin_class(plugin_args=arguments | {"status_callback": status_callback})
