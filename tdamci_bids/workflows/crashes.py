"""Converting crashed nipype nodes into one error with a cause per node."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from nipype import Node

from tdamci_bids.errors import STORAGE_ERRNOS, OutputError, TdamciError

KILLED_MESSAGE = (
    "its worker process was killed, most likely for lack of memory; try a lower --nprocs"
)


class CrashError(TdamciError):
    """Nodes were killed or raised an exception. ``causes`` maps their full names to messages."""

    def __init__(self, message: str, causes: dict[str, str]) -> None:
        super().__init__(message)
        self.causes = causes


def get_crash_directory(work_directory: Path) -> Path:
    """Return the directory of nipype's crash files."""
    return work_directory / "crashes"


def build_crash_error(
    error: Exception,
    crashed_nodes: Sequence[Node],
    killed_node_names: Collection[str],
    work_directory: Path,
) -> TdamciError:
    """Return an `OutputError` if the storage is full or read-only, else a `CrashError`.

    Parameters
    ----------
    error
        The exception of ``Workflow.run``.
    crashed_nodes
        The nodes whose status was ``"exception"``.
    killed_node_names
        The full names of those whose worker was killed.
    work_directory
        The directory of the workflow and its crash files.
    """
    workflow_traceback = f"{error}\n{error.__cause__ or ''}"
    tracebacks = {
        node.fullname: "".join(getattr(node, "_traceback", workflow_traceback))
        for node in crashed_nodes
    }
    # nipype and FSL report an errno only as the operating system's text for it.
    for description in map(os.strerror, STORAGE_ERRNOS):
        if any(description in text for text in (workflow_traceback, *tracebacks.values())):
            return OutputError(f"{work_directory}: cannot be written ({description})")
    causes = {}
    for node in crashed_nodes:
        if node.fullname in killed_node_names:
            causes[node.fullname] = KILLED_MESSAGE
        else:
            traceback = tracebacks[node.fullname]
            causes[node.fullname] = _format_cause(_load_runtime(node), traceback, work_directory)
    default_message = _format_cause(None, workflow_traceback, work_directory)
    return CrashError(next(iter(causes.values()), default_message), causes)


def _load_runtime(node: Node) -> Any:
    """Return the runtime record of ``node``, or None if it crashed before storing one."""
    try:
        return node.result.runtime
    except OSError, EOFError:
        return None


def _format_cause(runtime: Any, traceback: str, work_directory: Path) -> str:
    """Return the recorded exception, a program's stderr, or the last line of ``traceback``."""
    if error := getattr(runtime, "error", None):
        return str(error)
    stderr_lines = (getattr(runtime, "stderr", None) or "").strip().splitlines()
    traceback_lines = (getattr(runtime, "traceback", None) or traceback).strip().splitlines()
    line = stderr_lines[0] if stderr_lines else "".join(traceback_lines[-1:])
    line = getattr(runtime, "exception_summary", line)
    return f"{line.strip()} (see {get_crash_directory(work_directory)})"
