"""Read a matrix of numbers from delimited text that a user or another program saved."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tdamci_bids import limits
from tdamci_bids.array_types import FloatArray
from tdamci_bids.io.files import read_text
from tdamci_bids.io.table_parser import DELIMITERS, detect_delimiter, parse_number, split_line
from tdamci_bids.io.timeseries_errors import TimeseriesError, TimeseriesErrorCode

_MAX_TITLE_ROWS = 20
_MAX_CELL_LENGTH = 100_000  # the csv module rejects much longer cells
_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?]|#+[\t;,|])")  # not a spreadsheet's error value
_FRACTION = re.compile(r"[.,]0*[1-9]")
_INFINITY = re.compile(r"[+-]?inf(inity)?", re.IGNORECASE)
_THOUSANDS = {
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}


@dataclass(frozen=True)
class NumericTable:
    """The numbers in a file.

    Attributes
    ----------
    header
        One label per column, if the file has them.
    values
        Shape ``(n_rows, n_columns)``; NaN where a value is missing.
    row_names
        One label per row, if the file has them.
    has_region_columns
        Whether the file's format guarantees that the columns are the ROIs.
    """

    header: tuple[str, ...] | None
    values: FloatArray
    row_names: tuple[str, ...] | None = None
    has_region_columns: bool = False


class _Line(NamedTuple):
    """A line of text and its number, from 1."""

    number: int
    text: str


def read_numeric_table(path: Path) -> NumericTable:
    """Read the numbers in the text file ``path``.

    Titles, comments, footnotes and unnamed empty columns are skipped. Columns of text are not
    values; the first one without duplicates gives the row names.
    """
    all_lines = [_Line(*line) for line in enumerate(read_text(path).splitlines(), 1)]
    lines = [line for line in all_lines if line.text.strip(f'{DELIMITERS} "')]
    delimiter = detect_delimiter([line.text for line in lines])
    data_lines = _drop_comments_and_footnotes(path, lines, delimiter)
    last_rows = [split_line(line.text, delimiter) for line in data_lines[-2:]]
    width = len(last_rows[0])
    text_columns = [
        column
        for column in range(width)
        if all(column < len(row) and _is_text(row[column]) for row in last_rows)
    ]
    first_index = _find_first_data_row(path, data_lines, delimiter, text_columns, width)
    data_lines = data_lines[first_index:]
    _check_empty_rows(path, all_lines, data_lines, delimiter, width)
    preamble = [line.text for line in lines if line.number < data_lines[0].number]
    header = _find_header(path, [split_line(text, delimiter) for text in preamble], last_rows[0])
    skipped_columns = {*text_columns, *_find_empty_columns(header, last_rows)}
    columns = [column for column in range(width) if column not in skipped_columns]
    values = _parse_values(path, data_lines, delimiter, columns, width)
    return NumericTable(
        header=None if header is None else tuple(header[column] for column in columns),
        values=np.where(np.isinf(values), np.nan, values),
        row_names=_read_row_names(path, data_lines, delimiter, text_columns),
    )


def read_named_columns(path: Path) -> dict[str, FloatArray]:
    """Read a table of numbers with a header, such as confounds, as columns by name."""
    table = read_numeric_table(path)
    if table.header is None:
        raise TimeseriesError(
            f"{path}: has no header that names its columns", TimeseriesErrorCode.NO_HEADER
        )
    return dict(zip(table.header, table.values.T, strict=True))


def _parse_cell(cell: str, decimal_mark: str) -> float | None:
    """Return the value of ``cell``; NaN if it is marked as missing, None if it is text."""
    separator = "," if decimal_mark == "." else "."
    if _THOUSANDS[separator].fullmatch(cell):
        cell = cell.replace(separator, "")
    elif separator in cell and cell != ".":
        return None
    return np.nan if _INFINITY.fullmatch(cell) else parse_number(cell)


def _is_text(cell: str) -> bool:
    """Return whether ``cell`` is neither a number nor a missing value."""
    return _parse_cell(cell, ".") is None and _parse_cell(cell, ",") is None


def _drop_comments_and_footnotes(path: Path, lines: list[_Line], delimiter: str) -> list[_Line]:
    """Return ``lines`` without those after ``#``, and without final rows of one text cell."""
    lines = [line for line in lines if not _COMMENT.match(line.text)]
    if not lines:
        raise TimeseriesError(f"{path}: the file is empty", TimeseriesErrorCode.UNREADABLE)
    limits.check_limit(path, len(lines), "rows", limits.MAX_VOLUMES + _MAX_TITLE_ROWS)
    longest_cells = max((line.text for line in lines), key=len).split(delimiter.strip(" ") or None)
    limits.check_limit(path, len(longest_cells), "columns", limits.MAX_VOLUMES + 1)
    limits.check_limit(path, max(map(len, longest_cells)), "characters in a cell", _MAX_CELL_LENGTH)
    while len(lines) > 1:
        first_cell, *other_cells = split_line(lines[-1].text, delimiter)
        if any(other_cells) or re.match(r"\W?\d", first_cell) or not _is_text(first_cell):
            break
        lines.pop()
    return lines


def _find_first_data_row(
    path: Path, lines: list[_Line], delimiter: str, text_columns: list[int], width: int
) -> int:
    """Return the index of the first of ``lines`` with numbers outside ``text_columns``."""
    for index, line in enumerate(lines[: _MAX_TITLE_ROWS + 1]):
        cells = split_line(line.text, delimiter)
        values = [cell for column, cell in enumerate(cells) if column not in text_columns]
        is_title = width > 2 and not any(cells[1:]) and len(cells) < width
        numbers = [cell for cell in values if cell and not _is_text(cell)]
        fraction_count = sum(bool(_FRACTION.search(cell)) for cell in numbers)
        # A row of measurements with a stray text is data too, so that its error names that cell.
        is_damaged = 2 * fraction_count > len(values) and (index > 0 or not _is_text(cells[0]))
        if is_damaged or (any(values) and not is_title and not any(map(_is_text, values))):
            return index
    last_cells = split_line(lines[-1].text, delimiter)
    text = next(filter(_is_text, last_cells), last_cells[0])
    raise TimeseriesError(
        f"{path}: has no rows of numbers; line {lines[-1].number} has {text[:40]!r}",
        TimeseriesErrorCode.NOT_NUMERIC,
    )


def _check_empty_rows(
    path: Path, all_lines: list[_Line], data_lines: list[_Line], delimiter: str, width: int
) -> None:
    """Reject rows of empty cells among ``data_lines``, unless they separate all of them.

    pandas writes a censored volume like this, and a spreadsheet writes a blank row like this.
    """
    empty_lines = [
        line
        for line in all_lines[data_lines[0].number : data_lines[-1].number]
        if line.text.count(delimiter) == width - 1 > 0 and not line.text.strip(f'{delimiter} "')
    ]
    if delimiter != " " and 0 < len(empty_lines) < len(data_lines) - 1:
        raise TimeseriesError(
            f"{path}: line {empty_lines[0].number} has only empty cells; fill them with n/a if it "
            "is a censored volume, or else delete the line",
            TimeseriesErrorCode.EMPTY_ROW,
        )


def _find_header(path: Path, preamble: list[list[str]], data_row: list[str]) -> list[str] | None:
    """Return one label per cell of ``data_row`` from the rows above the data, if any has them."""
    width = len(data_row)
    filled_count = sum(map(bool, data_row))
    rows = [
        row
        for row in preamble
        if 2 * sum(map(bool, row)) > filled_count or not any(map(_is_text, row))
    ]
    if not rows:
        return None
    # A row of units or an underline repeats one text.
    named_rows = [row for row in rows if len(set(row)) > 2 or not all(map(_is_text, row))]
    header = (named_rows or rows)[-1]
    if header[0] == "#":  # numpy.savetxt with spaces
        header = header[1:]
    # XCP-D can end each name in a hash of its settings.
    header = [re.sub(r"^#\s*(?!\d)|_hash-.*", "", cell) for cell in header]
    while len(header) > width and not header[-1]:
        header.pop()
    if len(header) == width - 1:  # a final delimiter in the rows, or row names as R writes them
        header = ["", *header] if data_row[-1] else [*header, ""]
    if len(header) != width:
        raise TimeseriesError(
            f"{path}: the header, which starts with {header[0]!r}, has {len(header)} names but the "
            f"rows have {width} values; quote any name or value that contains the delimiter",
            TimeseriesErrorCode.ROW_LENGTH,
        )
    return header


def _find_empty_columns(header: list[str] | None, rows: list[list[str]]) -> list[int]:
    """Return the columns that have no name and are empty in ``rows``.

    Without a header, only the first and last can be: any other is a missing ROI.
    """
    width = len(rows[0])
    unnamed_columns = [0, width - 1]
    if header is not None:
        unnamed_columns = [column for column, name in enumerate(header) if not name]
    return [
        column
        for column in unnamed_columns
        if not any(cell for row in rows for cell in row[column : column + 1])
    ]


def _parse_values(
    path: Path, lines: list[_Line], delimiter: str, columns: list[int], width: int
) -> FloatArray:
    """Parse the cells at ``columns`` of ``lines``, which must have ``width`` cells."""
    if len(columns) == width:
        texts = [line.text.replace("n/a", "nan") for line in lines]
        with suppress(ValueError):  # the slower code below reads more spellings, or names the cell
            return np.loadtxt(texts, delimiter=delimiter.strip(" ") or None, ndmin=2, comments=None)
    rows = []
    for line in lines:
        cells = split_line(line.text, delimiter)
        if len(cells) <= columns[-1] or any(cells[width:]):
            raise TimeseriesError(
                f"{path}: line {line.number} has {len(cells)} cells where other rows have "
                f"{width}; check that the file is complete",
                TimeseriesErrorCode.ROW_LENGTH,
            )
        rows.append([cells[column] for column in columns])
    decimal_mark = _detect_decimal_mark(path, [cell for row in rows for cell in row if cell])
    values = np.empty((len(rows), len(columns)))
    for index, (line, cells) in enumerate(zip(lines, rows, strict=True)):
        numbers = [_parse_cell(cell, decimal_mark) for cell in cells]
        if None in numbers:
            raise TimeseriesError(
                f"{path}: line {line.number} has {cells[numbers.index(None)][:40]!r}, which is not "
                f"a number with the decimal mark {decimal_mark!r}; correct or delete it",
                TimeseriesErrorCode.NOT_NUMERIC,
            )
        values[index] = numbers
    return values


def _detect_decimal_mark(path: Path, cells: Sequence[str]) -> str:
    """Return the decimal mark of a whole file from its non-empty ``cells``."""
    comma_cells = [cell for cell in cells if "," in cell]
    point_count = sum("." in cell and cell != "." for cell in cells)
    if not all(_THOUSANDS[","].fullmatch(cell) for cell in comma_cells):
        return "," if len(comma_cells) >= point_count else "."
    if point_count or not comma_cells:
        return "."
    integer = next((cell for cell in cells if cell.lstrip("+-").isdigit() and int(cell)), None)
    if integer is None:  # the two readings differ by one factor for all cells
        return ","
    raise TimeseriesError(
        f"{path}: the comma in {comma_cells[0]!r}, beside {integer!r}, could mark decimals or "
        "thousands; save the numbers without thousands separators, and with a decimal point",
        TimeseriesErrorCode.DECIMAL_MARK,
    )


def _read_row_names(
    path: Path, lines: list[_Line], delimiter: str, text_columns: list[int]
) -> tuple[str, ...] | None:
    """Return the first of ``text_columns`` whose cells are all different, if there is one."""
    if not text_columns:
        return None
    rows = [split_line(line.text, delimiter) for line in lines]
    columns = [tuple("".join(row[index : index + 1]) for row in rows) for index in text_columns]
    varying_columns = [cells for cells in columns if len(set(cells)) > 1]
    row_names = next((cells for cells in varying_columns if len(set(cells)) == len(cells)), None)
    if varying_columns and row_names is None:
        first, second, *_ = dict.fromkeys(varying_columns[0])
        raise TimeseriesError(
            f"{path}: a column of text repeats {first!r} and {second!r}, as if the file joined "
            "several scans; save one file per scan, or delete that column",
            TimeseriesErrorCode.SEVERAL_SCANS,
        )
    return row_names
