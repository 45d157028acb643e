"""Match the labels of a file's columns to the ROIs of an atlas."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from tdamci_bids.array_types import FloatArray
from tdamci_bids.atlas import Atlas
from tdamci_bids.io.numeric_table import NumericTable

type Labels = Sequence[str] | None

# ABIDE's Dosenbach files have a 161st column with this label, where two spheres overlap.
ABIDE_OVERLAP_LABEL = 223

_REGION_PREFIX = r"roi|region|parcel|label|(?:nz)?mean|node|.*\.cluster"
# What programs call a column that has only a number: V1, X.1, #1, ROI_1, atlas.cluster001.
_NUMBERED_LABEL = re.compile(
    rf"#?(?:[vx]|var|col|column|{_REGION_PREFIX})?[ ._#-]*(\d+)(?:[.,]0+)?", re.IGNORECASE
)
_MIN_EVEN_STEPS = 4
_MIN_RISING_STEPS = 16
_MAX_COUNTER_COLUMNS = 3


class MatchMethod(StrEnum):
    """How columns were assigned to ROIs; the values are for messages."""

    NAME = "by name"
    INDEX = "by index"
    POSITION = "by position"


@dataclass(frozen=True)
class RegionMatch:
    """The file's column index for each ROI of the atlas, and how it was found."""

    columns: list[int]
    method: MatchMethod


def separate_numeric_labels(table: NumericTable, atlas: Atlas) -> NumericTable:
    """Move a first row and first columns of ROI numbers, counters or times out of the values."""
    header, values, row_names = table.header, table.values, table.row_names
    if header is None and len(values) > 1 and _is_numeric_labels(values[0], values[1:]):
        header, values = _format_labels(values[0]), values[1:]
        row_names = row_names and row_names[1:]
    for _ in range(_MAX_COUNTER_COLUMNS):
        is_region = header is not None and header[0] in atlas.names and not header[0].isdigit()
        if values.shape[1] < 2 or is_region or not _is_numeric_labels(values[:, 0], values[:, 1:]):
            break
        row_names, values = row_names or _format_labels(values[:, 0]), values[:, 1:]
        header = header and header[1:]
    return replace(table, header=header, values=values, row_names=row_names)


def _format_labels(values: FloatArray) -> tuple[str, ...]:
    """Format ``values`` as labels, whole numbers without a decimal point."""
    return tuple(f"{value:.10g}" for value in values)


def _is_numeric_labels(candidate: FloatArray, data: FloatArray) -> bool:
    """Return whether ``candidate`` is a counter or a set of ROI numbers, unlike ``data``."""
    steps = np.diff(candidate[1:])  # the first cell may be the corner of the table
    if len(steps) >= _MIN_EVEN_STEPS and steps[0] > 0 and np.allclose(steps, steps[0], rtol=0.01):
        return True
    numbers = candidate[1:] if np.isnan(candidate[:1]).any() else candidate
    if len(numbers) < 2 or not np.all(numbers % 1 == 0) or numbers.min() < 0:
        return False
    if len(np.unique(numbers)) < len(numbers):
        return False
    is_permutation = numbers.min() <= 1 and np.ptp(numbers) == len(numbers) - 1
    is_rising = len(steps) >= _MIN_RISING_STEPS and np.all(steps > 0)
    has_fractional_data = np.sum(data % 1 > 0) > np.sum(data % 1 == 0)
    return bool(is_permutation or is_rising or has_fractional_data)


def is_region_labels(labels: Labels) -> bool:
    """Return whether ``labels`` name ROIs, as opposed to numbering volumes or columns."""
    stems = {re.sub(r"[\W\d_]+", "", label).casefold() for label in labels or ()}
    return len(stems) > 2 or any(re.fullmatch(_REGION_PREFIX, stem) for stem in stems)


def match_regions(
    labels: Labels,
    column_count: int,
    atlas: Atlas,
    *,
    allow_extra_columns: bool = False,
    allow_offset: bool = False,
) -> RegionMatch | None:
    """Assign a file's columns to the ROIs of an atlas.

    Parameters
    ----------
    labels
        One per column; None if the file has none.
    column_count
        The number of columns.
    atlas
        The ROIs to find.
    allow_extra_columns
        Whether the file may have other named columns, such as confounds.
    allow_offset
        Whether consecutive column numbers may start above 1, as in a part of a wider file.

    Returns
    -------
    RegionMatch or None
        None unless each ROI has exactly one column.
    """
    if labels is None:
        in_order = RegionMatch(list(range(column_count)), MatchMethod.POSITION)
        return in_order if column_count == len(atlas) else None
    if column_count == len(atlas) or allow_extra_columns:
        columns = _match_names(labels, atlas)
        if columns is not None:
            return RegionMatch(columns, MatchMethod.NAME)
    numbers = [_parse_label_number(label) for label in labels]
    if None in numbers and not allow_extra_columns:
        return None
    return _match_numbers(numbers, atlas, allow_offset=allow_offset)


def describe_mismatch(labels: Labels, atlas: Atlas) -> str:
    """Return why `match_regions` rejects ``labels``, as a clause; empty if there are none."""
    if not labels:
        return ""
    names = set(map(_simplify_name, atlas.names))
    unknown_labels = [
        label
        for label in labels
        if _simplify_name(label) not in names and _parse_label_number(label) not in atlas.indices
    ]
    duplicates = [label for label, count in Counter(labels).items() if count > 1]
    if unknown_labels:
        return (
            f"the header has {', '.join(map(repr, unknown_labels[:3]))}"
            f"{', ...' if len(unknown_labels) > 3 else ''}, which the lookup table has neither as "
            f"a name (such as {atlas.names[0]!r}) nor as an index "
            f"({min(atlas.indices)} to {max(atlas.indices)})"
        )
    if duplicates:
        return f"the header has {duplicates[0]!r} more than once"
    keys = {*map(_simplify_name, labels), *map(_parse_label_number, labels)}
    absent_names = [
        name
        for index, name in zip(atlas.indices, atlas.names, strict=True)
        if keys.isdisjoint([index, _simplify_name(name)])
    ]
    if absent_names:
        return f"the header lacks {len(absent_names)} of them, such as {absent_names[0]!r}"
    return "the header does not list each ROI once"


def _parse_label_number(label: str) -> int | None:
    """Return the number in ``label`` if it has only a number and a generic prefix."""
    match = _NUMBERED_LABEL.fullmatch(label)
    return int(match[1]) if match else None


def _simplify_name(name: str) -> str:
    """Remove what R and MATLAB change in a name: case, punctuation, and an X before a digit."""
    return re.sub(r"^x(?=\d)|[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def _simplify_conn_name(name: str) -> str:
    """Simplify ``name`` without the atlas that CONN puts before it and the long name after it."""
    return _simplify_name(re.sub(r"^[^.]*\.| \(.*", "", name))


def _match_names(labels: Sequence[str], atlas: Atlas) -> list[int] | None:
    """Return the column of each of ``atlas.names`` among ``labels``."""
    if all(name.isdigit() for name in atlas.names):
        return None
    normalizers: tuple[Callable[[str], str], ...] = (str, _simplify_name, _simplify_conn_name)
    for normalize in normalizers:
        columns = _find_indices(list(map(normalize, labels)), list(map(normalize, atlas.names)))
        if columns is not None:
            # A coarse Schaefer atlas's names are a subset of a finer one's, for other parcels.
            has_finer_atlas = "Networks_" in atlas.names[0] and any(
                "Networks_" in labels[column] for column in set(range(len(labels))) - set(columns)
            )
            return None if has_finer_atlas else columns
    return None


def _match_numbers(
    numbers: list[int | None], atlas: Atlas, *, allow_offset: bool
) -> RegionMatch | None:
    """Match column ``numbers`` to ``atlas.indices``, or else read them as positions."""
    known_numbers = [number for number in numbers if number is not None]
    extra_numbers = set(known_numbers).difference(atlas.indices)
    if max(atlas.indices) + 1 < ABIDE_OVERLAP_LABEL:
        extra_numbers.discard(ABIDE_OVERLAP_LABEL)
    start = min(known_numbers, default=0)
    is_count = sorted(known_numbers) == list(range(start, start + len(atlas)))
    is_count = is_count and len(numbers) == len(atlas) and (start <= 1 or allow_offset)
    columns = None if extra_numbers else _find_indices(numbers, atlas.indices)
    if columns is not None and not (is_count and columns == sorted(columns)):
        return RegionMatch(columns, MatchMethod.INDEX)
    if is_count:
        return RegionMatch(columns or np.argsort(known_numbers).tolist(), MatchMethod.POSITION)
    return None


def _find_indices(keys: Sequence[Hashable], expected: Collection[Hashable]) -> list[int] | None:
    """Return the index in ``keys`` of each of ``expected``, if each occurs exactly once."""
    counts = Counter(keys)
    if len(set(expected)) < len(expected) or any(counts[key] != 1 for key in expected):
        return None
    index_by_key = {key: index for index, key in enumerate(keys)}
    return [index_by_key[key] for key in expected]
