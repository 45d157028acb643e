"""Read an atlas from a lookup table that a user or another program wrote."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tdamci_bids import limits
from tdamci_bids.array_types import FloatArray
from tdamci_bids.atlas import Atlas
from tdamci_bids.errors import InvalidDataError
from tdamci_bids.io.table_columns import is_missing, merge_levels
from tdamci_bids.io.table_parser import (
    Table,
    detect_delimiter,
    find_table,
    parse_number,
    read_lines,
    split_line,
)

UNASSIGNED_NETWORK = "unassigned"

# Each in order of precedence. A column of names that holds only integers gives the indices.
_NAME_COLUMNS = ("name", "roi_name", "region_name", "label_name", "label", "region", "roi")
_INDEX_COLUMNS = ("roi_index", "roi_label", "roi_id", "label_id", "roi_number", "number", "id")
_NETWORK_COLUMNS = (
    "network",
    "network_label",  # XCP-D's 4S atlases
    "network_name",
    "networks",
    "community_yeo",  # XCP-D's Glasser atlas
    "community",  # XCP-D's Gordon atlas
)
_COORDINATE_COLUMNS = (
    ("x", "y", "z"),
    ("mni_x", "mni_y", "mni_z"),
    ("x_mni", "y_mni", "z_mni"),
    ("x_(mm)", "y_(mm)", "z_(mm)"),
)

_SCHAEFER_NETWORK = re.compile(
    r"Networks_[LR]H_([^_]+)_"
    r"|^[LR]H_((?:Vis|SomMot|DorsAttn|SalVentAttn|Limbic|Cont|Default|TempPar)[^_]*)_"
)
_BACKGROUND_NAME = re.compile(r"background.*|unknown|unlabell?ed|none|n/a|\?*", re.IGNORECASE)


def read_lookup_table(path: Path, label: str) -> Atlas:
    """Read an atlas from a table with one row per ROI.

    Parameters
    ----------
    path
        A table with the column ``network``, and any of ``index``, ``name``, ``x``, ``y`` and
        ``z``; or, without a header, with an index, a name and a network in each row. Schaefer's
        names need no network. A row for the background is dropped.
    label
        The atlas's label.
    """
    table = find_table(path, (*_NETWORK_COLUMNS, *_NAME_COLUMNS)) or _read_headerless_table(path)
    limits.check_limit(path, len(table.rows), "ROIs", limits.MAX_REGIONS)
    table.check_unique(["index", "x", "y", "z"])
    name_column = next(
        (name for name in _NAME_COLUMNS if name in table.columns and not _is_integer(table, name)),
        None,
    )
    index_column = _find_index_column(table)
    table = _drop_background(table, name_column, index_column)
    if not table.rows:
        raise InvalidDataError(f"{path}: has no rows; a lookup table needs one for each ROI")
    indices = _read_indices(table, index_column)
    names = _get_cells(table, name_column) if name_column else list(map(str, indices))
    _check_unique(path, names, "name")
    _check_unique(path, list(map(str, indices)), "index")
    return Atlas(
        label=label,
        indices=tuple(indices),
        names=tuple(names),
        networks=tuple(_read_networks(table, names)),
        centers=_read_centers(table),
    )


def _read_headerless_table(path: Path) -> Table:
    """Read rows of an index, a name and perhaps a network, as HALFpipe and FreeSurfer have them."""
    lines = [line for line in read_lines(path) if line.strip() and not line.startswith("#")]
    delimiter = detect_delimiter(lines)
    rows = [cells for line in lines if any(cells := split_line(line, delimiter))]
    if not rows or not all(len(cells) > 1 and cells[0].isdecimal() for cells in rows):
        raise InvalidDataError(
            f"{path}: has no header with a column called network or name; a lookup table needs "
            "the columns index, name and network"
        )
    has_networks = delimiter != " " and all(
        len(cells) == 3 and not cells[2].isdecimal() for cells in rows
    )
    columns = ("index", "name", "network") if has_networks else ("index", "name")
    return Table(path, columns, tuple(dict(zip(columns, cells, strict=False)) for cells in rows))


def _get_cells(table: Table, column: str) -> list[str]:
    """Return the cells of ``column``."""
    return [row[column] for row in table.rows]


def _is_integer(table: Table, column: str) -> bool:
    """Return whether every cell of ``column`` is an integer."""
    numbers = map(parse_number, _get_cells(table, column))
    return all(number is not None and number.is_integer() for number in numbers)


def _find_index_column(table: Table) -> str | None:
    """Return ``index`` if ``table`` has it, else another column of ROI numbers."""
    if "index" in table.columns:
        return "index"
    columns = (name for name in (*_INDEX_COLUMNS, *_NAME_COLUMNS) if name in table.columns)
    return next((column for column in columns if _is_integer(table, column)), None)


def _drop_background(table: Table, name_column: str | None, index_column: str | None) -> Table:
    """Return ``table`` without a row that names the label 0 as the background."""
    if name_column is None:
        return table
    rows = []
    for position, row in enumerate(table.rows):
        index = parse_number(row[index_column]) if index_column else position
        if index != 0 or not _BACKGROUND_NAME.fullmatch(row[name_column]):
            rows.append(row)
    return replace(table, rows=tuple(rows))


def _parse_numbers(table: Table, column: str) -> list[float]:
    """Parse the cells of ``column``, none of which may be missing."""
    numbers = []
    for row_number, cell in enumerate(_get_cells(table, column), 1):
        number = parse_number(cell)
        if number is None or not np.isfinite(number):
            raise InvalidDataError(
                f"{table.path}: the {column} of ROI row {row_number} is {cell!r}, not a number; "
                "correct it, or delete the row if it is no ROI"
            )
        numbers.append(number)
    return numbers


def _read_indices(table: Table, index_column: str | None) -> list[int]:
    """Return the integers in ``index_column``; by default the row numbers, from 1."""
    if index_column is None:
        return list(range(1, len(table.rows) + 1))
    numbers = _parse_numbers(table, index_column)
    if fractions := [number for number in numbers if not number.is_integer()]:
        raise InvalidDataError(
            f"{table.path}: the {index_column} {fractions[0]:g} is not an integer; correct it"
        )
    return list(map(int, numbers))


def _check_unique(path: Path, cells: Sequence[str], column: str) -> None:
    """Raise `InvalidDataError` if one of the ``cells`` of ``column`` is empty or repeated."""
    for cell, count in Counter(cells).items():
        if not cell or count > 1:
            problem = f"have the {column} {cell!r}" if cell else f"have an empty {column}"
            raise InvalidDataError(f"{path}: {count} rows {problem}; give each ROI its own")


def _read_networks(table: Table, names: Sequence[str]) -> list[str]:
    """Return each ROI's network, from a column or else from Schaefer's ``names``."""
    column = next((name for name in _NETWORK_COLUMNS if name in table.columns), None)
    if column is not None:
        cells = _get_cells(table, column)
    else:
        matches = [_SCHAEFER_NETWORK.search(name) for name in names]
        if 2 * sum(map(bool, matches)) <= len(names):
            raise InvalidDataError(
                f"{table.path}: has the columns {', '.join(table.columns)}; add a 'network' "
                "column that groups the ROIs"
            )
        cells = [match[1] or match[2] if match else "" for match in matches]
    spellings = merge_levels(cells)
    return [spellings.get(cell, UNASSIGNED_NETWORK) for cell in cells]


def _read_centers(table: Table) -> FloatArray | None:
    """Return the coordinates ``(n_regions, 3)`` if every ROI has them."""
    for columns in _COORDINATE_COLUMNS:
        if not any(is_missing(row.get(column, "")) for row in table.rows for column in columns):
            return np.array([_parse_numbers(table, column) for column in columns]).T
    return None
