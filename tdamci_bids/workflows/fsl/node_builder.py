"""Add a node to a workflow in one call, with other nodes' outputs as keyword arguments."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

from nipype import Node, Workflow

from tdamci_bids.participant.fsl_engine.installation import FslInstallation
from tdamci_bids.workflows.tasks import NodeOutput, PythonFunction

_BASE_MEMORY_GB = 0.2
_IMAGE_COPY_COUNT = 4  # SUSAN and MCFLIRT hold up to four copies of their input
_FUNCTION_SECONDS = 0.2


def _call_function(target: str, cache_key: str, **arguments: object) -> object:
    """Call the function named ``target``; ``cache_key`` only enters nipype's hash."""
    module_name, _, function_name = target.rpartition(".")
    return getattr(import_module(module_name), function_name)(**arguments)


@dataclass(frozen=True)
class NodeBuilder:
    """Adds the nodes of one image, whose size as float32 is ``image_gb``, to ``workflow``."""

    workflow: Workflow
    prefix: str
    fsl: FslInstallation
    image_gb: float

    def add_program(
        self,
        name: str,
        interface_type: Any,
        output: str = "out_file",
        /,
        *,
        estimated_seconds: float = 0.5,
        **inputs: Any,
    ) -> NodeOutput:
        """Add the node ``name`` that runs an FSL program on ``inputs``; return its ``output``."""
        interface = interface_type(environ=self.fsl.environment, output_type="NIFTI")
        return NodeOutput(self._add_node(name, interface, estimated_seconds, inputs), output)

    def add_function(
        self, name: str, function: Callable[..., object], *, cache_key: str = "", **inputs: Any
    ) -> NodeOutput:
        """Add the node ``name`` that calls ``function`` on ``inputs``, and return its result.

        nipype identifies an input file by its size and mtime; ``cache_key`` adds its content.
        """
        interface = PythonFunction(
            ["target", "cache_key", *inputs],
            ["result"],
            _call_function,
            imports=["from importlib import import_module"],
        )
        interface.inputs.target = f"{function.__module__}.{function.__name__}"
        interface.inputs.cache_key = cache_key
        return NodeOutput(self._add_node(name, interface, _FUNCTION_SECONDS, inputs), "result")

    def with_image_size(self, image_gb: float) -> NodeBuilder:
        """Return a builder for the nodes that read an image of ``image_gb``."""
        return replace(self, image_gb=image_gb)

    def _add_node(
        self, name: str, interface: Any, estimated_seconds: float, inputs: Mapping[str, Any]
    ) -> Node:
        memory_gb = _BASE_MEMORY_GB + _IMAGE_COPY_COUNT * self.image_gb
        node = Node(interface, name=f"{self.prefix}_{name}", mem_gb=memory_gb, n_procs=1)
        node.seconds = estimated_seconds
        self.workflow.add_nodes([node])
        for field, value in inputs.items():
            if isinstance(value, NodeOutput):
                self.workflow.connect(*value, node, field)
            else:
                setattr(node.inputs, field, value)
        return node
