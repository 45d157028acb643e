"""Writing tab-separated tables, and reading those that tdamci wrote."""

import csv
import io
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tdamci_bids.array_types import FloatArray
from tdamci_bids.io.files import open_file, wrap_read_errors, write_text

if TYPE_CHECKING:
    import pandas as pd

MISSING = "n/a"

# A spreadsheet evaluates a cell that matches; a leading apostrophe makes it text.
_FORMULA_PATTERN = re.compile(r"'*(?:[=@]|[+-](?![0-9.]*$))")


def _format_cell(value: Any) -> str:
    if isinstance(value, str):
        return "'" + value if _FORMULA_PATTERN.match(value) else value
    if isinstance(value, float | np.floating):
        return MISSING if math.isnan(value) else f"{value:.9g}"
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    return MISSING if value is None else str(value)


def format_rows(rows: Iterable[Iterable[Any]]) -> str:
    """Format ``rows`` as TSV lines. None and NaN become ``n/a``, and formulas are escaped."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter="\t", lineterminator="\n")
    writer.writerows(map(_format_cell, row) for row in rows)
    return buffer.getvalue()


def unescape_cell(cell: str) -> str:
    """Remove the apostrophe with which `format_rows` escapes a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA_PATTERN.match(cell) else cell


def write_rows(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Write ``header`` and ``rows`` of mixed types, formatted by `format_rows`."""
    write_text(path, format_rows([header]) + format_rows(rows))


def write_records(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Write the ``columns`` of each mapping in ``rows``; an absent key becomes ``n/a``."""
    write_rows(path, columns, ([row.get(column) for column in columns] for row in rows))


def write_numbers(path: Path, header: Sequence[str], values: FloatArray, digits: int = 9) -> None:
    """Write a matrix with one formatting call, which is several times faster than pandas.

    Parameters
    ----------
    path
        The output file; compressed if its suffix is ``.gz``.
    header
        The ``n_columns`` column names.
    values
        Shape ``(n_rows, n_columns)``; NaN becomes ``n/a``.
    digits
        The number of significant digits.
    """
    is_present = ~np.isnan(values)
    cell_formats = np.array([MISSING, f"%.{digits}g"], dtype=object)[is_present.astype(np.intp)]
    template = "".join("\t".join(row) + "\n" for row in cell_formats.tolist())
    write_text(path, format_rows([header]) + template % tuple(values[is_present].tolist()))


def write_blocks(
    path: Path, header: Sequence[str], blocks: Iterable[tuple[Sequence[Any], FloatArray]]
) -> None:
    """Write matrices one below another, with each row prefixed by the labels of its matrix.

    Parameters
    ----------
    path
        The output file; compressed if its suffix is ``.gz``.
    header
        The names of the label columns, then of the matrix columns.
    blocks
        Pairs of labels and a matrix of shape ``(n_rows, n_columns)`` without NaN.
    """
    parts = [format_rows([header])]
    for labels, values in blocks:
        prefix = format_rows([labels]).removesuffix("\n").replace("%", "%%")
        row_template = prefix + "\t%.9g" * values.shape[1] + "\n"
        parts.append((row_template * len(values)) % tuple(values.ravel().tolist()))
    write_text(path, "".join(parts))


def read_output_table(path: Path, text_columns: Collection[str] = ()) -> pd.DataFrame:
    """Read a table that tdamci wrote.

    Parameters
    ----------
    path
        A ``.tsv`` or ``.tsv.gz`` file of any size.
    text_columns
        Columns to keep as text, including numbers and ``n/a``. Absent ones are ignored.
    """
    import pandas as pd

    with wrap_read_errors(path), open_file(path) as file:
        table = pd.read_csv(
            file,
            sep="\t",
            na_values=[MISSING],
            keep_default_na=False,
            dtype=dict.fromkeys(text_columns, str),
            low_memory=False,
        )
    for column in table.columns.intersection(list(text_columns)):
        cells = table[column].fillna(MISSING)
        table[column] = cells.map({cell: unescape_cell(cell) for cell in cells.unique()})
    return table.rename(columns=unescape_cell)
