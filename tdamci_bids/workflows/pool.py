"""nipype's local scheduler, extended to survive a killed worker and to wait without polling."""

import gc
import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Literal, override

import numpy as np
from nipype import Node
from nipype import logging as nipype_logging
from nipype.pipeline.plugins.multiproc import MultiProcPlugin, run_node

from tdamci_bids.resources import START_METHOD

type StatusCallback = Callable[[Node, str], None]

_WAIT_TIMEOUT_SECONDS = 5
_MAX_CANDIDATES_PER_WORKER = 8


def set_log_level(level: int) -> None:
    """Set the ``level`` of nipype's loggers, in this process and in workers started later."""
    for name in ("nipype", *(logger.name for logger in nipype_logging.loggers.values())):
        logging.getLogger(name).setLevel(level)


def _create_executor(max_workers: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(
        max_workers=max_workers,
        mp_context=multiprocessing.get_context(START_METHOD),
        initializer=_initialize_worker,
        initargs=(logging.getLogger("nipype").level,),
    )


def _initialize_worker(log_level: int) -> None:
    set_log_level(log_level)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def run_in_subprocess[T](function: Callable[[], T]) -> T:
    """Call ``function`` in a new worker process and return its result."""
    with _create_executor(max_workers=1) as executor:
        return executor.submit(function).result()


class _DependencyMatrix:
    """A replacement for nipype's ``depidx`` that keeps its column sums up to date.

    nipype sums the sparse matrix on every iteration, which is quadratic in the number of nodes.
    ``MapNode``, which extends the matrix, is not supported.
    """

    def __init__(self, matrix: Any) -> None:
        self._matrix = matrix
        self._pending_counts = np.asarray(matrix.sum(axis=0))

    def sum(self, axis: Literal[0]) -> np.ndarray:
        """Return each node's number of unfinished dependencies, with shape ``(1, n_nodes)``."""
        return self._pending_counts

    def getrowview(self, index: int) -> Any:
        """Count the node ``index`` as finished; nipype requests its row only to clear it."""
        self._pending_counts[0, self._matrix.rows[index]] -= 1
        return self._matrix.getrowview(index)


class LocalPool(MultiProcPlugin):
    """A ``MultiProc`` plugin that retries the nodes that were lost with a killed worker.

    A killed worker breaks its whole executor. Each lost node is retried once, in an executor of
    its own, so that only the node that causes the kill fails.

    Attributes
    ----------
    killed_node_names
        The full names of the nodes whose retry was killed too.
    """

    def __init__(self, n_procs: int, memory_gb: float, status_callback: StatusCallback) -> None:
        super().__init__(
            {
                "n_procs": n_procs,
                "memory_gb": memory_gb,
                "mp_context": START_METHOD,
                "raise_insufficient": False,
                "status_callback": status_callback,
            }
        )
        self.pool = _create_executor(n_procs)
        self.killed_node_names: set[str] = set()
        self._running_nodes: dict[int, Node] = {}
        self._retry_executors: dict[int, ProcessPoolExecutor] = {}

    @override
    def _generate_dependency_list(self, graph: Any) -> None:
        super()._generate_dependency_list(graph)
        self.depidx: Any = _DependencyMatrix(self.depidx)

    @override
    def _sort_jobs(self, jobids: np.ndarray, scheduler: str | None = None) -> np.ndarray:
        """Limit the ready nodes whose resource needs nipype examines on each iteration."""
        return jobids[: _MAX_CANDIDATES_PER_WORKER * self.processors]

    @override
    def _submit_job(self, node: Node, updatehash: bool = False) -> int:
        self._taskid += 1
        try:
            future = self.pool.submit(run_node, node, updatehash, self._taskid)
        except BrokenProcessPool:
            self.pool = _create_executor(self.processors)
            future = self.pool.submit(run_node, node, updatehash, self._taskid)
        self._task_obj[self._taskid] = future
        self._running_nodes[self._taskid] = node
        return int(self._taskid)

    @override
    def _get_result(self, taskid: int) -> dict[str, Any] | None:
        future = self._task_obj[taskid]
        if not future.done():
            return None
        error = future.exception()
        was_killed = isinstance(error, BrokenProcessPool)
        if was_killed and taskid not in self._retry_executors:
            self._retry_node(taskid)
            return None
        node = self._running_nodes.pop(taskid)
        if executor := self._retry_executors.pop(taskid, None):
            executor.shutdown()
        if was_killed:
            self.killed_node_names.add(node.fullname)
        if error is not None:
            return {"result": None, "traceback": [repr(error)], "taskid": taskid}
        return dict(future.result())

    def _retry_node(self, taskid: int) -> None:
        executor = self._retry_executors[taskid] = _create_executor(max_workers=1)
        self._task_obj[taskid] = executor.submit(
            run_node, self._running_nodes[taskid], updatehash=False, taskid=taskid
        )

    @override
    def _send_procs_to_workers(self, updatehash: bool = False, graph: Any = None) -> None:
        started_count = self.proc_done.sum()
        gc.freeze()  # nipype collects garbage here; exclude the libraries and the graph
        super()._send_procs_to_workers(updatehash, graph)
        if self.proc_done.sum() == started_count:
            wait(self._task_obj.values(), _WAIT_TIMEOUT_SECONDS, return_when=FIRST_COMPLETED)

    @override
    def run(self, *arguments: Any, **options: Any) -> None:
        """Run the graph, and leave no worker behind after an error or a signal."""
        try:
            super().run(*arguments, **options)
        finally:
            self.kill()
            gc.unfreeze()

    def kill(self) -> None:
        """Kill this pool's workers, and no other child process."""
        for executor in (self.pool, *self._retry_executors.values()):
            executor.kill_workers()
