"""Options as dataclass fields, from which the parser, config files and docs are derived."""

import dataclasses
import enum
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import NoneType
from typing import Any, Literal, Union, get_args, get_origin

from tdamci_bids.errors import UsageError

type Arity = Literal["one", "many", "pairs"]

_ARITY_BY_TUPLE_DEPTH: tuple[Arity, ...] = ("one", "many", "pairs")


class Affects(enum.Flag):
    """The results that depend on an option, and whose cache keys therefore include it."""

    NOTHING = 0
    ANATOMY = enum.auto()  # the outputs of a T1w image
    RAW_SCANS = enum.auto()  # ROI time series extracted from raw images
    PREPROCESSED_SCANS = enum.auto()  # ROI time series extracted from preprocessed images
    TOPOLOGY = enum.auto()  # diagrams and distances
    COHORT = enum.auto()  # the subjects, labels, covariates and strata of an analysis
    STATISTICS = enum.auto()  # the permutation tests
    MODELS = enum.auto()  # every model; `ModelSpec.options` lists those of a single model
    SCANS = RAW_SCANS | PREPROCESSED_SCANS
    EVERYTHING = ANATOMY | SCANS | TOPOLOGY | COHORT | STATISTICS | MODELS


@dataclass(frozen=True)
class Option:
    """The declaration of one option.

    Attributes
    ----------
    name, default, value_type, arity
        Read from the dataclass field. The annotation ``tuple[T, ...]`` has arity ``"many"``, and
        ``tuple[tuple[T, T], ...]`` has arity ``"pairs"``.
    help, aliases, metavar
        Passed to argparse.
    list_choices
        Returns the allowed values; called at each use, so it may read a registry. By default it
        returns the values of a ``Literal`` annotation.
    minimum, maximum
        Inclusive bounds of a numeric value.
    min_values, max_values
        Bounds on the number of values, when an option of arity ``"many"`` is given. With
        ``min_values`` above 1 the values form a sequence, in which a duplicate is an error.
    normalize
        Applied to each value after validation.
    affects
        The results that depend on the option. The default is safe: it can only cause recomputation.
    is_action
        Whether the option applies to one invocation, as ``--overwrite`` does. An action is neither
        written to a stored settings file nor read from one.
    from_format_1
        Maps the value in a format 1 file (the default, if absent) to the value that has the same
        meaning in the current format.
    """

    name: str
    default: Any
    value_type: type
    arity: Arity
    help: str
    aliases: tuple[str, ...] = ()
    metavar: str | tuple[str, ...] | None = None
    list_choices: Callable[[], Iterable[Any]] = tuple
    minimum: float = -math.inf
    maximum: float = 1e12
    min_values: int = 1
    max_values: int | None = None
    normalize: Callable[[Any], Any] | None = None
    affects: Affects = Affects.EVERYTHING
    is_action: bool = False
    from_format_1: Callable[[Any], Any] | None = None

    @property
    def flag(self) -> str:
        """The long name on the command line."""
        return "--" + self.name.replace("_", "-")

    @property
    def choices(self) -> tuple[Any, ...]:
        """The allowed values; empty if any value of ``value_type`` is allowed."""
        return tuple(self.list_choices())

    def convert(self, value: Any) -> Any:
        """Validate ``value`` from the command line or a config file, and return its typed form."""
        if self.arity == "one":
            return self._convert_scalar(value)
        values = value if isinstance(value, list | tuple) else [value]
        if self.arity == "many":
            converted = [self._convert_scalar(item) for item in values]
            self._check_value_count(converted)
            return tuple(dict.fromkeys(converted))
        if any(not isinstance(pair, list | tuple) or len(pair) != 2 for pair in values):
            raise UsageError(f"{self.flag} takes pairs of values, not {value!r}")
        return tuple(dict.fromkeys(tuple(map(self._convert_scalar, pair)) for pair in values))

    def _check_value_count(self, values: Sequence[Any]) -> None:
        if not values:
            return
        if self.min_values > 1 and len(set(values)) < len(values):
            raise UsageError(f"{self.flag} takes distinct values, not {values!r}")
        if len(values) < self.min_values:
            raise UsageError(f"{self.flag} takes at least {self.min_values} values, not {values!r}")
        if self.max_values is not None and len(values) > self.max_values:
            raise UsageError(f"{self.flag} takes at most {self.max_values} values, not {values!r}")

    def _convert_scalar(self, argument: Any) -> Any:
        if self.value_type is bool:
            if not isinstance(argument, bool):
                raise UsageError(f"{self.flag} must be true or false, not {argument!r}")
            return argument
        try:
            value = self.value_type(str(argument))
        except ValueError:
            type_name = "an integer" if self.value_type is int else "a number"
            raise UsageError(f"{self.flag} must be {type_name}, not {argument!r}") from None
        if isinstance(value, Path):
            return value.expanduser().absolute()
        self._check_range(value)
        return self.normalize(value) if self.normalize else value

    def _check_range(self, value: Any) -> None:
        if self.choices and value not in self.choices:
            choices = ", ".join(map(str, self.choices))
            raise UsageError(f"{self.flag} must be one of {choices}, not {value!r}")
        if not isinstance(value, int | float):
            return
        if value > self.maximum:
            raise UsageError(f"{self.flag} must be at most {self.maximum:.12g}, not {value}")
        if not value >= self.minimum:  # also rejects NaN
            raise UsageError(f"{self.flag} must be at least {self.minimum:.12g}, not {value}")


def declare_option[T](default: T, help: str, **attributes: Any) -> T:
    """Declare a field of a settings section; ``attributes`` are those of `Option`."""
    return dataclasses.field(default=default, metadata={"help": help, **attributes})


def list_options(section: Any) -> Iterator[Option]:
    """Yield the options of ``section``, a settings dataclass or an instance of one."""
    for field in dataclasses.fields(section):
        yield _build_option(field)


def _build_option(field: dataclasses.Field[Any]) -> Option:
    """Read the type, arity and choices from the annotation of ``field``."""
    annotation: Any = field.type
    if get_origin(annotation) is Union:
        (annotation,) = (member for member in get_args(annotation) if member is not NoneType)
    tuple_depth = 0
    while get_origin(annotation) is tuple:
        annotation = get_args(annotation)[0]
        tuple_depth += 1
    literals = get_args(annotation) if get_origin(annotation) is Literal else ()
    attributes: dict[str, Any] = {"list_choices": lambda: literals, **field.metadata}
    return Option(
        name=field.name,
        default=field.default,
        value_type=type(literals[0]) if literals else annotation,
        arity=_ARITY_BY_TUPLE_DEPTH[tuple_depth],
        **attributes,
    )
