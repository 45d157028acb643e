"""The columns of a cohort's tables, each interpreted once from all of its cells."""

import math
import re
from collections.abc import Collection, Mapping

from tdamci_bids.bids.sessions import MAX_AGE_YEARS
from tdamci_bids.errors import InvalidDataError
from tdamci_bids.group.cohort.column_roles import (
    ROLES,
    find_possible_columns,
    find_role_columns,
    get_role,
)
from tdamci_bids.group.cohort.records import CohortRecords, SourceRow
from tdamci_bids.io.table_columns import (
    ColumnError,
    find_level_codes,
    get_level_key,
    is_missing,
    is_numeric_column,
    merge_levels,
    parse_numeric_column,
)
from tdamci_bids.io.table_parser import normalize_column_name, parse_number

_LIMITS = {"age": (0.01, MAX_AGE_YEARS), "mean_fd": (0.0, 50.0)}
_SIGNED_COLUMN = re.compile(
    r"(^|[\W_])(signed|change|diff|difference|delta|slope|z|zscore)($|[\W_])"
)
_SEX_KEYS = {"male": "m", "man": "m", "men": "m", "female": "f", "woman": "f", "women": "f"}


class ColumnCatalog:
    """The columns that have values, and the clean text of the cells of those that are parsed.

    A column that plays one of the `ROLES` is known by the role's name, whatever its header says.

    Parameters
    ----------
    records
        The tables.
    all_sessions
        Whether sessions without a scan are read too, as for ``--label-session``.
    """

    def __init__(self, records: CohortRecords, *, all_sessions: bool = False) -> None:
        self._table = records.table
        table_rows = list(records.iterate_table_rows(all_sessions=all_sessions))
        self._rows = [*table_rows, *records.iterate_sidecar_rows()]
        self.table_columns = list(dict.fromkeys(name for row in table_rows for name in row.cells))
        self._columns = {name for row in self._rows for name in row.cells}
        self._clean_cells: dict[str, dict[str, str]] = {}
        self._spellings: dict[str, dict[str, str]] = {}
        self._headers = dict(records.table.headers)
        self.numeric_columns: set[str] = set()
        self.notes: list[str] = []
        self._candidates = {role: self._find_candidates(role) for role in ROLES}
        self.role_sources = {
            role: columns[0] for role, columns in self._candidates.items() if len(columns) == 1
        }
        self._columns |= self.role_sources.keys()

    def __contains__(self, column: str) -> bool:
        return column in self._columns

    def add_derived_column(self, column: str) -> None:
        """Declare a column that is computed, such as the measured ``mean_fd``."""
        self._columns.add(column)

    def get_key(self, name: str) -> str:
        """Return the phenotype key of the column that the user calls ``name``."""
        column = normalize_column_name(name)
        self._headers.setdefault(column, name)  # Sessions tables keep only normalized names.
        roles = {source: role for role, source in self.role_sources.items()}
        return roles.get(column, column)

    def get_source(self, column: str) -> str:
        """Return the normalized name that ``column`` has in the tables."""
        return self.role_sources.get(column, column)

    def get_header(self, column: str) -> str:
        """Return the name of ``column`` as the user writes it."""
        source = self.get_source(column)
        return self._headers.get(source, source)

    def require_column(self, name: str, flag: str) -> str:
        """Return the key of the column ``name`` that ``flag`` names; it must have values."""
        column = self.get_key(name)
        if column not in self:
            known_columns = dict.fromkeys([*self._table.columns, *self.table_columns])
            raise InvalidDataError(
                f"{self._table.path}: no subject with a scan has a value in a column called {name} "
                f"({flag}); the columns are {', '.join(known_columns)}"
            )
        return column

    def check_unambiguous(self, column: str) -> None:
        """Raise `InvalidDataError` if the table gives a subject two values in ``column``."""
        self._table.check_unambiguous([self.get_source(column)])

    def check_role(self, role: str, ignored_columns: Collection[str]) -> None:
        """Raise `InvalidDataError` if it is unclear which column, if any, plays ``role``."""
        if role in self:
            return
        columns = self._candidates[role] or find_possible_columns(role, self.table_columns)
        if columns := [column for column in columns if column not in ignored_columns]:
            flag = ROLES[role].flag
            raise InvalidDataError(
                f"{self._table.path}: {' or '.join(columns)} could be the column of {role}; "
                f"rename the right one to {role}, or name the columns to use with {flag} "
                f"(or pass {flag} none)"
            )

    def parse_column(self, column: str) -> None:
        """Parse ``column`` as numbers or as levels, by its role or else by its cells."""
        role = get_role(column)
        if role in _LIMITS or (role is None and is_numeric_column(self._list_cells(column))):
            self.parse_numbers(column)
        else:
            self.parse_levels(column, has_codes=role != "site")

    def parse_numbers(self, column: str) -> None:
        """Parse ``column`` as numbers, unless it is parsed already."""
        if column in self._clean_cells:
            return
        source = self.get_source(column)
        self.check_unambiguous(column)
        try:
            parsed = parse_numeric_column(
                self._list_cells(column),
                limits=_LIMITS.get(get_role(column) or ""),
                is_signed=_SIGNED_COLUMN.search(source) is not None,
            )
        except ColumnError as error:
            row = next(row for row in self._rows if row.cells.get(source) == error.cell)
            raise InvalidDataError(
                f"{row.source}: {source} of {row.subject_id} is {error.cell!r}, which {error}"
            ) from error
        self._note_codes(source, parsed.missing_codes)
        self.numeric_columns.add(column)
        self._clean_cells[column] = {
            cell: "" if math.isnan(value) else f"{value:.15g}"
            for cell, value in parsed.values.items()
        }

    def parse_levels(
        self, column: str, *, has_codes: bool, explicit_labels: Collection[str] = ()
    ) -> None:
        """Parse ``column`` as levels, unless it is parsed already.

        With ``has_codes``, levels such as -4 and 999 are missing, unless among ``explicit_labels``.
        """
        if column in self._clean_cells:
            return
        source = self.get_source(column)
        self.check_unambiguous(column)
        cells = self._list_cells(column)
        spellings = merge_levels(
            cells,
            explicit_labels=explicit_labels,
            get_key=lambda cell: get_column_level_key(column, cell),
        )
        levels = set(spellings.values())
        codes = find_level_codes(levels).difference(explicit_labels) if has_codes else set()
        if get_role(column) == "sex":
            self._check_sex_levels(source, levels - codes)
        self._note_codes(source, codes)
        merged = [f"{cell} = {level}" for cell, level in spellings.items() if cell != level]
        if merged:
            self.notes.append(f"In {source}, these spellings are merged: {', '.join(merged)}.")
        self._spellings[column] = {get_column_level_key(column, level): level for level in levels}
        self._clean_cells[column] = dict.fromkeys(cells, "") | {
            cell: level for cell, level in spellings.items() if level not in codes
        }

    def list_levels(self, column: str) -> set[str]:
        """Return the distinct clean cells of the parsed ``column``."""
        return set(self._clean_cells[column].values()) - {""}

    def clean_cells(self, cells: Mapping[str, str]) -> dict[str, str]:
        """Return ``cells`` with the roles' names added and the parsed columns in clean text."""
        phenotype = dict(cells)
        for role, source in self.role_sources.items():
            if source in cells:
                phenotype[role] = cells[source]
        for column, clean_cells in self._clean_cells.items():
            if (cell := phenotype.get(column)) is not None:
                text = clean_cells[cell] if cell in clean_cells else self._clean_other(column, cell)
                phenotype[column] = phenotype[self.get_source(column)] = text
        return {column: cell for column, cell in phenotype.items() if cell}

    def _clean_other(self, column: str, cell: str) -> str:
        """Clean a cell of a subject without a usable scan, which took no part in the parsing."""
        if is_missing(cell):
            return ""
        return self._spellings.get(column, {}).get(get_column_level_key(column, cell), cell)

    def _list_cells(self, column: str) -> list[str]:
        source = self.get_source(column)
        return [row.cells[source] for row in self._rows if source in row.cells]

    def _find_candidates(self, role: str) -> list[str]:
        """Return the columns that may play ``role``; one if they are interchangeable."""
        columns = find_role_columns(role, self.table_columns)
        if all(_are_equivalent(self._rows, columns[0], other) for other in columns[1:]):
            return columns[:1]
        return columns

    def _note_codes(self, source: str, codes: Collection[str]) -> None:
        if codes:
            self.notes.append(f"In {source}, read as missing: {', '.join(sorted(codes))}.")

    def _check_sex_levels(self, source: str, levels: set[str]) -> None:
        numbers = {parse_number(level) for level in levels}
        if (None in numbers and len(numbers) > 1) or numbers == {0, 1, 2}:
            raise InvalidDataError(
                f"{self._table.path}: {source} mixes codings, with the levels "
                f"{', '.join(sorted(levels))}; use one coding, such as F and M"
            )


def get_column_level_key(column: str, cell: str) -> str:
    """Return `get_level_key` of ``cell``; in a ``column`` of sex, ``Male`` equals ``M``."""
    key = get_level_key(cell)
    return _SEX_KEYS.get(key, key) if key in _SEX_KEYS and get_role(column) == "sex" else key


def _are_equivalent(rows: list[SourceRow], first: str, second: str) -> bool:
    """Return whether two columns map one to one, as a site's name and its number do."""
    pairs = {(row.cells.get(first), row.cells.get(second)) for row in rows}
    return len(pairs) == len({pair[0] for pair in pairs}) == len({pair[1] for pair in pairs})
