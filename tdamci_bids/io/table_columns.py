"""Interpret a whole column of a user's table: its decimal mark, missing values and levels.

One cell can be ambiguous (``1,450``, ``-1``) where its column is not, so every function here
takes all the cells of a column.
"""

import math
import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

from tdamci_bids.io.table_parser import parse_number

# A code is a missing value if it is this many times as large, or as small, as all other values.
MIN_CODE_RATIO = 1.5
# Thousands separators are assumed if they bring a value within this factor of the others.
MAX_MAGNITUDE_RATIO = 10.0

_MISSING_TEXT = re.compile(
    r"n[/.]?a\.?|<na>|nan|null|unknown|missing|not (available|applicable|known|done)|[.?]+|"
    r"[-\N{EN DASH}\N{EM DASH}]+|#(n/a|value!|div/0!|ref!|num!|null!|name\?)|"
)
_SMALL_NEGATIVE_CODES = frozenset({-1, -2, -3, -4, -5, -6, -7, -8, -9})
_LARGE_CODE = re.compile(r"-?(9{2,}|9{2,}[5-8]|9[78]|8{2,}|7{2,}|6{3,}|5{3,}|9{2,}\.9+)")
_CAPPED = re.compile(
    r"(?:[<>]=?|[≤≥]|over|above)?\s*(?P<number>.*?\d)\s*(?:\+|(?:or|and) (?:older|over|above))?"
    r"\s*(?:y|yo|yrs?|years?|mm|%)?"
)


class ColumnError(ValueError):
    """A column cannot be interpreted because of ``cell``. The message ends in the remedy."""

    def __init__(self, cell: str, message: str) -> None:
        super().__init__(message)
        self.cell = cell


@dataclass(frozen=True)
class NumericColumn:
    """The value of each distinct cell, NaN if missing; and the cells that are missing codes."""

    values: dict[str, float]
    missing_codes: tuple[str, ...]


def is_missing(cell: str) -> bool:
    """Return whether ``cell`` is a usual spelling of a missing value, such as ``NA`` or ``.``."""
    return _MISSING_TEXT.fullmatch(cell.casefold()) is not None


def is_numeric_column(cells: Iterable[str]) -> bool:
    """Return whether most of the ``cells`` that are not missing are numbers."""
    is_number = [bool(_parse_readings(cell)) for cell in cells if not _is_missing_number(cell)]
    return 2 * sum(is_number) > len(is_number)


def parse_numeric_column(
    cells: Iterable[str], *, limits: tuple[float, float] | None = None, is_signed: bool = False
) -> NumericColumn:
    """Parse the cells of one numeric column.

    Parameters
    ----------
    cells
        The text of every cell. Capped values such as ``89+`` are read as their cap.
    limits
        The lowest and highest possible value, if known.
    is_signed
        Whether the column is known to hold negative measurements, such as differences.

    Raises
    ------
    ColumnError
        If a cell is text, is outside ``limits``, or has two possible readings.
    """
    distinct_cells = list(dict.fromkeys(cells))
    values = _choose_decimal_mark([c for c in distinct_cells if not _is_missing_number(c)])
    codes = _find_large_codes(set(values.values()))
    if limits:
        low, high = limits
        codes |= {v for v in values.values() if (v == 0 or _is_code(v)) and not low <= v <= high}
        for cell, value in values.items():
            if value not in codes and not low <= value <= high:
                raise ColumnError(cell, f"is outside {low:g} to {high:g}; correct it or write n/a")
    elif not is_signed:
        codes |= _find_negative_codes({c: v for c, v in values.items() if v not in codes})
    missing_codes = tuple(cell for cell, value in values.items() if value in codes)
    measurements = {cell: value for cell, value in values.items() if value not in codes}
    return NumericColumn(dict.fromkeys(distinct_cells, math.nan) | measurements, missing_codes)


def _is_missing_number(cell: str) -> bool:
    return is_missing(cell) or cell.casefold() == "none"


def _parse_readings(cell: str) -> dict[str, float]:
    """Return the value of ``cell`` under each decimal mark with which it is a number."""
    match = _CAPPED.fullmatch(unicodedata.normalize("NFKC", cell).casefold())
    text = (match["number"] if match else cell).replace("\N{MINUS SIGN}", "-")
    readings = {}
    for decimal_mark, separator in (".,", ",."):
        separators = f"[{separator} '\N{RIGHT SINGLE QUOTATION MARK}]"
        is_grouped = re.fullmatch(
            rf"[+-]?[1-9]\d{{0,2}}({separators}\d{{3}})+([{decimal_mark}]\d*)?", text
        )
        plain_text = re.sub(separators, "", text) if is_grouped else text
        value = None if separator in plain_text else parse_number(plain_text)
        if value is not None and math.isfinite(value):
            readings[decimal_mark] = value
    return readings


def _choose_decimal_mark(cells: list[str]) -> dict[str, float]:
    """Return the value of each of ``cells`` under the decimal mark that the column supports."""
    readings = {cell: _parse_readings(cell) for cell in cells}
    certain, ambiguous = {}, {}
    for cell, cell_readings in readings.items():
        if not cell_readings:
            raise ColumnError(cell, "is not a number; correct it or write n/a")
        if len(set(cell_readings.values())) == 1:
            certain[cell] = next(iter(cell_readings.values()))
        else:
            ambiguous[cell] = cell_readings
    if not ambiguous:
        return certain
    decimal_marks = [mark for mark in ".," if all(mark in r for r in readings.values())]
    if len(decimal_marks) == 2:
        decimal_marks = _select_plausible_marks(ambiguous, list(certain.values()))
    if len(decimal_marks) != 1:
        cell = next(iter(ambiguous))
        candidates = " or ".join(f"{value:.12g}" for value in ambiguous[cell].values())
        raise ColumnError(
            cell,
            f"could be {candidates}; write the column with decimal points and no thousands "
            "separators",
        )
    return {cell: readings[cell][decimal_marks[0]] for cell in cells}


def _select_plausible_marks(
    ambiguous: Mapping[str, Mapping[str, float]], certain_values: list[float]
) -> list[str]:
    """Return the decimal marks that give ``ambiguous`` the magnitude of ``certain_values``."""
    magnitudes = [abs(value) for value in certain_values if value and not _is_code(value)]
    plausible_marks = []
    for mark in ".," if magnitudes else "":
        magnitude = statistics.median(abs(readings[mark]) for readings in ambiguous.values())
        if (
            1 / MAX_MAGNITUDE_RATIO
            < magnitude / statistics.median(magnitudes)
            < MAX_MAGNITUDE_RATIO
        ):
            plausible_marks.append(mark)
    if not plausible_marks and not any("," in cell for cell in ambiguous):
        return ["."]
    return plausible_marks


def _is_code(value: float) -> bool:
    return value in _SMALL_NEGATIVE_CODES or _is_large_code(value)


def _is_large_code(value: float) -> bool:
    return _LARGE_CODE.fullmatch(f"{value:.12g}") is not None


def _find_large_codes(values: set[float]) -> set[float]:
    """Return the ``values`` like 999 and -9999 that lie far outside the range of the others."""
    others = [value for value in values if not _is_large_code(value)]
    if not others:
        return set()
    largest = max(map(abs, others))
    smallest = min((value for value in others if value not in _SMALL_NEGATIVE_CODES), default=0)
    return {
        value
        for value in values.difference(others)
        if abs(value) > MIN_CODE_RATIO * largest
        or value < 0 <= smallest
        or (value > 100 and MIN_CODE_RATIO * value < smallest)
    }


def _find_negative_codes(values: Mapping[str, float]) -> set[float]:
    """Return the codes like -1 and -4 in a column whose measurements are not negative."""
    negatives = {value for value in values.values() if value < 0}
    others = {value for value in values.values() if value >= 0}
    if not negatives or not others or not negatives <= _SMALL_NEGATIVE_CODES:
        return set()
    if min(others) > 2 or not all(value.is_integer() for value in others):
        return negatives
    # Whole numbers from zero up: the negative ones may continue the scale.
    is_symmetric = len(others) == 1 and negatives == {-value for value in others}
    if is_symmetric or not negatives <= {-1, -4, -7, -8, -9}:
        return set()
    cell = next(cell for cell, value in values.items() if value < 0)
    raise ColumnError(
        cell,
        "could be a measurement or a code for a missing value; write n/a if it is missing, or "
        "else end the column's name in _signed",
    )


def get_level_key(cell: str) -> str:
    """Return one key for all spellings of a level: ``1`` and ``01``, or ``CN`` and ``cn.``."""
    number = parse_number(cell)
    if number is not None and not math.isnan(number):
        return f"{number:.15g}"
    text = unicodedata.normalize("NFKC", cell).casefold().rstrip(".,;: ")
    text = re.sub(r"(?<=\d)[\s_-]+(?=\d)", ".", text)
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", "", text)


def merge_levels(
    cells: Iterable[str],
    *,
    explicit_labels: Collection[str] = (),
    get_key: Callable[[str], str] = get_level_key,
) -> dict[str, str]:
    """Map each cell of a categorical column to the most common spelling of its level.

    Parameters
    ----------
    cells
        The text of every cell. Those that mark a missing value are absent from the result.
    explicit_labels
        Labels that are levels even if they look like a missing value, such as ``NA``.
    get_key
        A function that is equal for two spellings of one level.
    """
    cells = list(cells)
    explicit_keys = set(map(get_key, explicit_labels))
    if "+" in cells:  # as in a biomarker's status
        explicit_keys.add("-")
    counts = Counter(
        cell for cell in cells if not is_missing(cell) or get_key(cell) in explicit_keys
    )
    spellings: dict[str, str] = {}
    for cell, _ in counts.most_common():
        spellings.setdefault(get_key(cell), cell)
    return {cell: spellings[get_key(cell)] for cell in counts}


def find_level_codes(levels: Collection[str]) -> set[str]:
    """Return the ``levels`` that are codes for a missing value, such as -4 beside 1 and 2."""
    numbers = {level: n for level in levels if (n := parse_number(level)) is not None}
    codes = {level for level, number in numbers.items() if _is_code(number)}
    if len(numbers) < len(levels):
        return codes
    values = set(numbers.values())
    code_values = _find_large_codes(values)
    if not any(-value in values for value in values if value < 0) or len(values) > 3:
        code_values |= values & {-1, -4, -9}
    return {level for level in codes if numbers[level] in code_values}
