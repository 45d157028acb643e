"""The tables that reports show."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


class Link(NamedTuple):
    """A table cell that leads to another report."""

    text: str
    href: str


@dataclass(frozen=True)
class Table:
    """A table, which is omitted if it has no rows.

    Attributes
    ----------
    highlighted_rows
        The indices of the rows in bold.
    is_sortable
        Whether a click on a heading sorts the rows.
    is_collapsed
        Whether the table is in a fold-out.
    """

    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    highlighted_rows: Collection[int] = ()
    is_sortable: bool = False
    is_collapsed: bool = False
