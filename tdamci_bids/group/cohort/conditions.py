"""The conditions of ``--where``."""

import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tdamci_bids.errors import UsageError
from tdamci_bids.group.cohort.columns import ColumnCatalog, get_column_level_key
from tdamci_bids.group.cohort.subjects import Exclusion, ExclusionCode, get_number
from tdamci_bids.io.table_columns import is_missing
from tdamci_bids.io.table_parser import parse_number

_COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_CONDITION = re.compile(r"(?P<name>.+?)(?P<symbol><=|>=|!=|==?|<|>)(?P<value>.*)", re.DOTALL)


@dataclass(frozen=True)
class Condition:
    """A test of one column. With ``=`` and ``!=``, ``values`` are alternatives."""

    column: str
    symbol: str
    values: tuple[str, ...]

    @property
    def is_numeric(self) -> bool:
        """Whether the condition compares magnitudes."""
        return self.symbol in _COMPARISONS

    def check_phenotype(self, phenotype: Mapping[str, str]) -> Exclusion | None:
        """Return the exclusion of a subject whose ``phenotype`` fails the condition."""
        if self.is_numeric:
            number = get_number(phenotype, self.column)
            compare = _COMPARISONS[self.symbol]
            is_met = all(compare(number, float(value)) for value in self.values)
            failure = f"is not {self.symbol} {' and '.join(self.values)}"
            failure = "is unknown" if math.isnan(number) else failure
        else:
            cell = phenotype.get(self.column, "")
            is_equal = any(self._is_equal(cell, value) for value in self.values)
            is_met = is_equal == (self.symbol == "=")
            failure = f"{'is' if is_equal else 'is not'} {' or '.join(self.values)}"
        return (
            None if is_met else Exclusion(f"{self.column} {failure} (--where)", ExclusionCode.WHERE)
        )

    def _is_equal(self, cell: str, value: str) -> bool:
        if not cell:
            return is_missing(value)
        return get_column_level_key(self.column, cell) == get_column_level_key(self.column, value)


def parse_conditions(arguments: Sequence[str], catalog: ColumnCatalog) -> tuple[Condition, ...]:
    """Parse the ``arguments`` of ``--where``, joining those with the same column and symbol."""
    values: dict[tuple[str, str], list[str]] = {}
    for argument in arguments:
        if not (match := _CONDITION.fullmatch(argument)):
            raise UsageError(
                f"--where {argument}: write COLUMN=VALUE, or use !=, <, <=, > or >=; in a shell, "
                "put the condition in quotes"
            )
        column = catalog.require_column(match["name"], "--where")
        symbol, value = match["symbol"].replace("==", "="), match["value"].strip()
        if symbol in _COMPARISONS:
            number = parse_number(value)
            if number is None or math.isnan(number):
                raise UsageError(f"--where {argument}: {symbol} needs a number, not {value!r}")
            value = f"{number:.15g}"
        values.setdefault((column, symbol), []).append(value)
    return tuple(Condition(column, symbol, tuple(v)) for (column, symbol), v in values.items())
