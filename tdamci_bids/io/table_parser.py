"""Read the cells of a table that a user saved as delimited text or as an Excel workbook."""

import csv
import io
import math
import re
import zipfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tdamci_bids.errors import InvalidDataError
from tdamci_bids.io.files import check_file_exists, read_text
from tdamci_bids.io.tsv import MISSING, unescape_cell

DELIMITERS = "\t;,|"
MAX_ROWS = 200_000
MAX_TITLE_ROWS = 20
DELIMITER_SAMPLE_SIZE = 20

_MISSING_NUMBERS = frozenset({"", MISSING, "na", "nan", "none", "null", "#n/a", ".", "-", "?"})
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_UNSUPPORTED_FORMATS = {
    ".xls": "Excel 97-2003",
    ".xlsb": "binary Excel",
    ".ods": "OpenDocument",
    ".numbers": "Apple Numbers",
    ".sav": "SPSS",
    ".dta": "Stata",
    ".sas7bdat": "SAS",
    ".rds": "R",
    ".rdata": "R",
}


class Row(NamedTuple):
    """The cells of a row that is not empty, and the line on which it starts, from 1."""

    line_number: int
    cells: list[str]


@dataclass(frozen=True)
class Table:
    """Rows of text, keyed by `normalize_column_name`.

    A second, different column called ``age`` has the key ``age_(2)``; see `check_unique`.
    """

    path: Path
    columns: tuple[str, ...]
    rows: tuple[dict[str, str], ...]
    headers: dict[str, str] = field(default_factory=dict)  # each column's name as written

    def check_unique(self, columns: Iterable[str]) -> None:
        """Raise `InvalidDataError` if the header names one of ``columns`` twice."""
        check_unique_columns(self.path, self.columns, columns)


def check_unique_columns(path: Path, header: Collection[str], columns: Iterable[str]) -> None:
    """Raise `InvalidDataError` if ``header`` has a second copy of one of ``columns``."""
    for column in columns:
        if f"{column}_(2)" in header:
            raise InvalidDataError(
                f"{path}: two columns are called {column} and their values differ; rename one"
            )


def normalize_column_name(name: str) -> str:
    """Return ``name`` in lower case, with one underscore for each run of spaces or hyphens."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def detect_delimiter(lines: Sequence[str]) -> str:
    """Return the first of `DELIMITERS` that most ``lines`` have outside quotes, else a space."""
    step = 1 + len(lines) // DELIMITER_SAMPLE_SIZE
    sample = [re.sub(r'"[^"]*"', "", line) for line in lines[::step]]
    for delimiter in DELIMITERS:
        if 2 * sum(delimiter in line for line in sample) > len(sample):
            return delimiter
    return " "


def split_line(line: str, delimiter: str) -> list[str]:
    """Split ``line`` into cells without their quotes and padding."""
    cells = next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True))
    return [unescape_cell(cell.strip()) for cell in cells or [""]]


def is_blank(cell: str) -> bool:
    """Return whether ``cell`` is empty or ``n/a``. ``NA`` and ``None`` can be labels."""
    return cell.casefold() in ("", MISSING, "#n/a")


def parse_number(cell: str) -> float | None:
    """Parse ``cell`` with a decimal point or comma; NaN if it is marked missing, None if text."""
    if cell.casefold() in _MISSING_NUMBERS:
        return math.nan
    text = cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")
    return float(text) if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", text) else None


def read_table(path: Path, key_columns: Collection[str]) -> Table:
    """Read the table in ``path``, whose header is the first row that names a key column.

    Parameters
    ----------
    path
        An Excel workbook, or UTF-8 text with one of `DELIMITERS` or spaces.
    key_columns
        Normalized column names, of which the header must have at least one.
    """
    table = find_table(path, key_columns)
    if table is None:
        raise InvalidDataError(
            f"{path}: none of the first {MAX_TITLE_ROWS} rows is a header with a column called "
            f"{next(iter(key_columns))}; rename that column"
        )
    return table


def find_table(path: Path, key_columns: Collection[str]) -> Table | None:
    """Read ``path`` like `read_table`, but return None if it has no such header."""
    if _is_workbook(path):
        for rows in _read_sheets(path):
            for row in islice(rows, MAX_TITLE_ROWS):
                if _is_header(row.cells, key_columns):
                    return _build_table(path, row.cells, rows, key_columns)
        return None
    lines = list(io.StringIO(read_text(path), newline=""))
    filled_indices = (index for index, line in enumerate(lines) if line.strip(f"{DELIMITERS} \r\n"))
    for index in islice(filled_indices, MAX_TITLE_ROWS):
        delimiter = detect_delimiter([lines[index]])
        # csv rejects a cell of over 131,072 characters; no header is that long.
        if _is_header(split_line(lines[index][:100_000], delimiter), key_columns):
            rows = _parse_rows(path, lines, index, delimiter)
            return _build_table(path, next(rows).cells, rows, key_columns)
    return None


def read_lines(path: Path) -> list[str]:
    """Return the lines of a text file, or a workbook's rows with tabs between their cells."""
    if _is_workbook(path):
        return ["\t".join(row.cells) for rows in _read_sheets(path) for row in rows]
    return read_text(path).splitlines()


def _is_workbook(path: Path) -> bool:
    """Return whether ``path`` is read by openpyxl; raise for a format that cannot be read."""
    suffix = path.suffix.lower()
    if suffix in _UNSUPPORTED_FORMATS:
        raise InvalidDataError(
            f"{path}: the {_UNSUPPORTED_FORMATS[suffix]} format ({suffix}) is not supported; "
            "save the table as .xlsx or as UTF-8 text"
        )
    return suffix in _WORKBOOK_SUFFIXES


def _normalize_header(cells: Sequence[str]) -> list[str]:
    return [normalize_column_name(cell.lstrip("#")) for cell in cells]


def _is_header(cells: Sequence[str], key_columns: Collection[str]) -> bool:
    return any(name in key_columns for name in _normalize_header(cells))


def _parse_rows(path: Path, lines: list[str], header_index: int, delimiter: str) -> Iterator[Row]:
    """Yield the rows of ``lines`` that are not empty, from the header on."""
    reader = csv.reader(lines[header_index:], delimiter=delimiter, skipinitialspace=True)
    delimiter_count = max(lines[header_index].count(delimiter), 1)
    start = header_index
    try:
        for raw_cells in reader:
            stop = header_index + reader.line_num
            _check_quotes(lines[start:stop], delimiter, delimiter_count)
            cells = [unescape_cell(cell.strip()) for cell in raw_cells]
            if any(cells):
                yield Row(start + 1, cells)
            start = stop
    except csv.Error as error:
        raise InvalidDataError(
            f"{path}: line {start + 1} has a quotation mark that is never closed, or is not part "
            f"of a table ({error}); correct that line"
        ) from error


def _check_quotes(row_lines: list[str], delimiter: str, delimiter_count: int) -> None:
    """Raise `csv.Error` if a quoted cell in one row's lines is left open or spans whole rows."""
    if len(row_lines) == 1 and row_lines[0].count('"') % 2 == 0:
        return
    list(csv.reader(row_lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    if sum(line.count(delimiter) >= delimiter_count for line in row_lines) > 1:
        raise csv.Error(f"a quoted cell spans {len(row_lines)} rows")


def _read_sheets(path: Path) -> Iterator[Iterator[Row]]:
    """Yield the rows of each sheet of the workbook in ``path``."""
    from openpyxl import load_workbook

    check_file_exists(path)
    try:
        workbook = load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError, OSError) as error:
        raise InvalidDataError(f"{path}: not an Excel workbook ({error})") from error
    for sheet in workbook.worksheets:
        rows = (
            Row(number, ["" if value is None else str(value).strip() for value in values])
            for number, values in enumerate(sheet.values, 1)
        )
        yield (row for row in rows if any(row.cells))


def _build_table(
    path: Path, header_cells: list[str], body: Iterator[Row], key_columns: Collection[str]
) -> Table:
    header = _normalize_header(header_cells)
    rows = list(islice(body, MAX_ROWS + 1))
    if len(rows) > MAX_ROWS:
        raise InvalidDataError(f"{path}: has more rows than the limit of {MAX_ROWS:,}")
    rows = [row for row in rows if not _repeats_header(row.cells, header)]
    if _has_unnamed_row_numbers(rows, len(header)):
        header = ["", *header]
    for row in rows:
        if any(row.cells[len(header) :]):
            raise InvalidDataError(
                f"{path}: line {row.line_number}, which starts with {row.cells[0]!r}, has more "
                f"cells than the header's {len(header)}; quote any value that holds the delimiter"
            )
    columns: dict[str, list[str]] = {}
    copy_counts = Counter[str]()
    for index, name in enumerate(header):
        cells = [row.cells[index] if index < len(row.cells) else "" for row in rows]
        if name and cells != columns.get(name):
            copy_counts[name] += 1
            columns[f"{name}_({copy_counts[name]})" if name in columns else name] = cells
    records = (
        dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)
    )
    headers = dict(zip(_normalize_header(header_cells), header_cells, strict=True))
    table = Table(path, tuple(columns), tuple(records), headers)
    table.check_unique(key_columns)
    return table


def _repeats_header(cells: list[str], header: list[str]) -> bool:
    """Return whether ``cells`` is another copy of ``header``, as in concatenated files."""
    return _normalize_header(cells[:1]) == header[:1] and _normalize_header(cells) == header


def _has_unnamed_row_numbers(rows: list[Row], column_count: int) -> bool:
    """Return whether each row starts with a row number that has no header, as R writes them."""
    if not all(len(row.cells) == column_count + 1 and row.cells[0].isdecimal() for row in rows):
        return False
    is_consecutive = all(row.cells[0] == str(number) for number, row in enumerate(rows, 1))
    return is_consecutive and any(row.cells[-1] for row in rows)
