"""The records through which the parts of a group analysis offer their work and results."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, eq=False)
class Step:
    """A unit of work that stores its result in a file, and can run in any process.

    Attributes
    ----------
    function
        A module-level function, called as ``function(analysis, *arguments)``.
    arguments
        Picklable arguments after the analysis.
    estimated_seconds
        Expected time on one core, for the printed plan and the progress bar.
    memory_gb
        Expected peak memory of the worker process.
    gpu_memory_mb
        Expected GPU memory of the worker process, where there is a GPU.
    dependencies
        Steps that must finish first. Features and distances always precede tests and models.
    """

    function: Callable[..., None]
    arguments: tuple[Any, ...] = field(default=(), repr=False)
    estimated_seconds: float = 0.1
    memory_gb: float = 0.5
    gpu_memory_mb: int = 0
    dependencies: Sequence[Step] = field(default=(), repr=False)


@dataclass(frozen=True)
class ResultTable:
    """A table of ``group/<analysis>/``; a column that a row lacks is written as ``n/a``."""

    columns: Sequence[str]
    rows: Iterable[Mapping[str, Any]]
