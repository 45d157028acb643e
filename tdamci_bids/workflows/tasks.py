"""Python calls as nipype nodes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nipype import Function, Node, Workflow

from tdamci_bids.errors import TdamciError

# The output of a task's node: the `TdamciError` of the task or of a dependency, or None.
ERROR_OUTPUT = "error"

_DEPENDENCY_PREFIX = "dependency_error_"


@dataclass(frozen=True, eq=False)
class Task:
    """A call that writes its result to a file.

    Attributes
    ----------
    call
        A picklable callable. Its return value is discarded.
    estimated_seconds
        The task's weight in the progress bar.
    mem_gb
        Its peak memory, which the scheduler counts against ``--mem-mb``.
    dependencies
        The tasks that must succeed first.
    gpu_mb
        The GPU memory that its worker allocates, if there is a GPU.
    """

    call: Callable[..., object] = field(repr=False)
    estimated_seconds: float
    mem_gb: float = 0.5
    dependencies: Sequence[Task] = field(default=(), repr=False)
    gpu_mb: int = 0


class NodeOutput(NamedTuple):
    """One output of a node."""

    node: Node
    output: str

    def with_output(self, output: str) -> NodeOutput:
        """Return another ``output`` of the same node."""
        return NodeOutput(self.node, output)


class PythonFunction(Function):
    """A ``Function`` interface that records its exception, of which nipype keeps only a traceback.

    ``result.runtime.error`` is a `TdamciError`; ``result.runtime.exception_summary`` is the type
    and message of any other exception, which may not be picklable.
    """

    def _run_interface(self, runtime: Any) -> Any:
        try:
            return super()._run_interface(runtime)
        except TdamciError as error:
            runtime.error = error
            raise
        except Exception as error:
            runtime.exception_summary = f"{type(error).__name__}: {error}"
            raise


@dataclass(frozen=True)
class _TaskCall:
    """The call in a worker. It returns a `TdamciError`, which thus keeps its type downstream."""

    call: Callable[..., object] = field(repr=False)

    def __call__(self, inputs: dict[str, Any]) -> TdamciError | None:
        arguments = {}
        for name, value in inputs.items():
            if not name.startswith(_DEPENDENCY_PREFIX):
                arguments[name] = value
            elif isinstance(value, TdamciError):
                return value
        try:
            self.call(**arguments)
        except TdamciError as error:
            return error
        return None


def _run_task(call: Callable[..., object], **inputs: object) -> object:
    return call(inputs)


def add_task_node(
    workflow: Workflow,
    name: str,
    task: Task,
    arguments: Mapping[str, NodeOutput],
    dependencies: Sequence[Node] = (),
) -> Node:
    """Add a node that runs ``task`` to ``workflow``, and return it.

    Parameters
    ----------
    workflow, name
        The workflow, and a node name that is unique within it.
    task
        Its ``dependencies`` are ignored here.
    arguments
        Outputs of other nodes, passed to ``task.call`` as keyword arguments.
    dependencies
        Nodes returned by this function whose tasks must succeed first.
    """
    connections = dict(arguments)
    for index, dependency in enumerate(dependencies):
        connections[f"{_DEPENDENCY_PREFIX}{index}"] = NodeOutput(dependency, ERROR_OUTPUT)
    interface = PythonFunction(
        input_names=["call", *connections],
        output_names=[ERROR_OUTPUT],
        function=_run_task,
        imports=["from collections.abc import Callable"],
    )
    interface.inputs.call = _TaskCall(task.call)
    node = Node(interface, name=name, mem_gb=task.mem_gb, overwrite=True)
    node.seconds = task.estimated_seconds
    workflow.add_nodes([node])
    for input_name, source in connections.items():
        workflow.connect(source.node, source.output, node, input_name)
    return node


def add_tasks(workflow: Workflow, tasks: Sequence[Task]) -> None:
    """Add ``tasks`` to ``workflow``. A dependency that is not an earlier task counts as done."""
    nodes: dict[Task, Node] = {}
    for index, task in enumerate(tasks):
        dependencies = [nodes[other] for other in task.dependencies if other in nodes]
        nodes[task] = add_task_node(workflow, f"task{index:05d}", task, {}, dependencies)
