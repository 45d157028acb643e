"""The figures of the group report, and the labels that its parts share."""

import math
from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from tdamci_bids.features.registry import FEATURE_SETS
from tdamci_bids.learn.registry import ALL, MODEL_SPECS, SELECTED
from tdamci_bids.report.elements import Table
from tdamci_bids.report.plotting import DOUBLE_COLUMN_WIDTH
from tdamci_bids.report.templating import format_number

MODEL_COLUMNS = ["model", "filtration", "network", "dimension"]
MAX_LABEL_LENGTH = 24
R_SQUARED = "R\N{SUPERSCRIPT TWO}"


@dataclass(frozen=True)
class Chart:
    """A ``figure`` and the ``data`` that it shows, both written to files called ``name``.

    With ``is_collapsed``, the report shows it in a fold-out.
    """

    name: str
    title: str
    caption: str
    figure: Figure
    data: pd.DataFrame
    is_collapsed: bool = False


type ReportElement = Table | Chart


def create_figure(height: float) -> Figure:
    """Return a figure of a journal's double-column width and ``height`` inches."""
    return Figure(figsize=(DOUBLE_COLUMN_WIDTH, height), layout="constrained")


def format_diagram(filtration: object, dimension: object) -> str:
    """Name a filtration's diagram, such as ``Rips H1`` or ``graph ExDg1``."""
    feature_set = FEATURE_SETS[str(filtration)]
    return f"{feature_set.label} {feature_set.dimensions[int(str(dimension))]}"


def count_decimals(value: float) -> int:
    """Return the decimals, at least two, that show two significant digits of ``value``."""
    return max(2, 1 - math.floor(math.log10(abs(value)))) if value else 2


def add_diagram_column(table: pd.DataFrame) -> pd.DataFrame:
    """Return ``table`` with `format_diagram` of each row as the column ``diagram``."""
    names = map(format_diagram, table["filtration"], table["dimension"], strict=True)
    return table.assign(diagram=list(names))


def format_model(row: Any) -> str:
    """Name the model of a table's ``row``, such as ``linear, Rips, all networks``."""
    spec = MODEL_SPECS[row.model]
    if not spec.filtrations:
        return f"{spec.label} (baseline)" if spec.is_baseline else spec.label
    scope = "selected network" if row.network == SELECTED else "all networks"
    return f"{spec.label}, {FEATURE_SETS[row.filtration].label}, {scope}"


def select_overall_models(table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of ``table`` that are free of selection bias: not one network's."""
    return table[table["dimension"].isin([ALL, SELECTED])]


def format_interval(row: Any, column: str) -> str:
    """Format the value of ``column`` in ``row`` with its ``_low`` and ``_high`` bounds."""
    value, low, high = (
        format_number(getattr(row, column + suffix)) for suffix in ("", "_low", "_high")
    )
    return f"{value} ({low}\N{NO-BREAK SPACE}to\N{NO-BREAK SPACE}{high})"


def shorten_label(label: str) -> str:
    """Cut ``label`` to the length that an axis has room for."""
    if len(label) <= MAX_LABEL_LENGTH:
        return label
    return label[: MAX_LABEL_LENGTH - 1] + "\N{HORIZONTAL ELLIPSIS}"
