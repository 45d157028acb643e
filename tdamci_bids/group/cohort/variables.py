"""Decide which columns are the label, the covariates and the strata."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from tdamci_bids.errors import InvalidDataError, UsageError
from tdamci_bids.group.cohort.adni import (
    PHASE_COLUMN,
    VISIT_DIAGNOSIS_COLUMN,
    is_screening_diagnosis,
)
from tdamci_bids.group.cohort.column_roles import get_role
from tdamci_bids.group.cohort.columns import ColumnCatalog
from tdamci_bids.group.cohort.conditions import Condition, parse_conditions
from tdamci_bids.group.cohort.covariates import INTERVAL_COLUMN
from tdamci_bids.group.cohort.records import CohortRecords
from tdamci_bids.group.cohort.subjects import LABEL_MATCHES_VISIT
from tdamci_bids.io.table_parser import parse_number
from tdamci_bids.settings import Grouping

MAX_NUMBERED_GROUPS = 6  # a numeric column with more values is a score

_DEFAULT_COVARIATES = ("age", "sex", "mean_fd")
_DEFAULT_STRATA = ("site", PHASE_COLUMN)
_ALWAYS_DESCRIBED = ("age", "sex", "site", PHASE_COLUMN, "mean_fd", LABEL_MATCHES_VISIT)


@dataclass(frozen=True)
class Variables:
    """The columns of an analysis, by their keys in `Subject.phenotype`.

    Attributes
    ----------
    catalog
        Cleans the cells of these columns.
    label_column
        The groups or the outcome; None if the tables lack it and it is not required.
    conditions
        The conditions of ``--where``.
    covariate_columns, strata_columns, described_columns
        What is adjusted for, stratified by, and shown in the report.
    """

    catalog: ColumnCatalog
    label_column: str | None
    conditions: tuple[Condition, ...]
    covariate_columns: tuple[str, ...] = ()
    strata_columns: tuple[str, ...] = ()
    described_columns: tuple[str, ...] = ()


def select_variables(records: CohortRecords, grouping: Grouping) -> Variables:
    """Select and parse the columns that ``grouping`` names or implies."""
    catalog = build_catalog(records, grouping)
    label_column = None
    if grouping.requires_label or catalog.get_key(grouping.label_column) in catalog:
        flag = "--outcome" if grouping.outcome else "--group-column"
        label_column = catalog.require_column(grouping.label_column, flag)
        parse_label_column(catalog, label_column, grouping, grouping.class_labels)
        if not (grouping.outcome or grouping.class_labels):
            _check_not_a_score(records, catalog, label_column)
    covariate_columns = _select_covariate_columns(catalog, grouping, label_column)
    strata_columns = _select_strata_columns(catalog, grouping, label_column)
    conditions = parse_condition_columns(catalog, grouping, strata_columns)
    for column in covariate_columns:
        catalog.parse_column(column)

    requested = [catalog.get_key(name) for name in grouping.describe]
    if unknown := [column for column in requested if column not in catalog]:
        catalog.notes.append(f"--describe: no column is called {', '.join(unknown)}.")
    shown = dict.fromkeys([*_ALWAYS_DESCRIBED, *covariate_columns, *strata_columns, *requested])
    described_columns = tuple(column for column in shown if column in catalog)
    for column in described_columns:
        with suppress(InvalidDataError):  # No result depends on it, so it is shown as written.
            catalog.parse_column(column)
    return Variables(
        catalog=catalog,
        label_column=label_column,
        conditions=conditions,
        covariate_columns=covariate_columns,
        strata_columns=strata_columns,
        described_columns=described_columns,
    )


def build_catalog(records: CohortRecords, grouping: Grouping) -> ColumnCatalog:
    """Return the catalog of the tables' columns and of those that are derived from them."""
    catalog = ColumnCatalog(records, all_sessions=grouping.label_session is not None)
    if "mean_fd" in catalog:  # Quality control reads it, whatever the covariates are.
        catalog.parse_numbers("mean_fd")
    if any(scan.metadata.get("MeanFramewiseDisplacement") is not None for scan in records.scans):
        catalog.add_derived_column("mean_fd")
    if grouping.change:
        catalog.add_derived_column(INTERVAL_COLUMN)
    label_column = catalog.get_key(grouping.group_column)
    if is_screening_diagnosis(label_column) and VISIT_DIAGNOSIS_COLUMN in catalog:
        catalog.add_derived_column(LABEL_MATCHES_VISIT)
    return catalog


def parse_label_column(
    catalog: ColumnCatalog, column: str, grouping: Grouping, class_labels: Collection[str]
) -> None:
    """Parse ``column`` as the outcome, or as groups of which ``class_labels`` are known."""
    if grouping.outcome:
        catalog.parse_numbers(column)
    else:
        catalog.parse_levels(column, has_codes=True, explicit_labels=class_labels)


def parse_condition_columns(
    catalog: ColumnCatalog, grouping: Grouping, strata_columns: Sequence[str]
) -> tuple[Condition, ...]:
    """Return the conditions of ``--where``, and parse their columns and ``strata_columns``."""
    conditions = parse_conditions(grouping.where, catalog)
    for condition in conditions:
        if condition.is_numeric:
            catalog.parse_numbers(condition.column)
    for column in strata_columns:
        catalog.parse_levels(column, has_codes=False)
    for condition in conditions:
        with suppress(InvalidDataError):  # Equality can be tested on the text as written.
            if condition.column != "participant_id":
                catalog.parse_column(condition.column)
        catalog.check_unambiguous(condition.column)
    return conditions


def _check_not_a_score(records: CohortRecords, catalog: ColumnCatalog, column: str) -> None:
    """Raise if the levels of ``column`` look like measurements, and not like codes from 0 or 1."""
    parsed = [parse_number(level) for level in catalog.list_levels(column)]
    numbers = [number for number in parsed if number is not None]
    if len(numbers) <= 3 or 2 * len(numbers) <= len(parsed):
        return
    if len(numbers) > MAX_NUMBERED_GROUPS or min(numbers) > 2:
        source = catalog.get_header(column)
        raise InvalidDataError(
            f"{records.table.path}: {source} has {len(numbers)} different numbers from "
            f"{min(numbers):g} to {max(numbers):g}, so it looks like a score; pass --outcome "
            f"{source}, or name the groups with --contrast"
        )


def _select_covariate_columns(
    catalog: ColumnCatalog, grouping: Grouping, label_column: str | None
) -> tuple[str, ...]:
    if grouping.covariates:
        columns = _resolve_names(catalog, grouping.covariates, "--covariates")
        # Under --label-session, the column's value at the scan is a baseline to adjust for.
        if label_column in columns and not grouping.label_session:
            raise UsageError(f"--covariates: {label_column} is the column under test; leave it out")
    else:
        roles = [role for role in _DEFAULT_COVARIATES if role != get_role(label_column or "")]
        for role in roles:
            catalog.check_role(role, [label_column or ""])
        columns = [role for role in roles if role in catalog]
    if grouping.change and (columns or not grouping.covariates):
        columns.append(INTERVAL_COLUMN)
    return tuple(dict.fromkeys(columns))


def _select_strata_columns(
    catalog: ColumnCatalog, grouping: Grouping, label_column: str | None
) -> tuple[str, ...]:
    if grouping.strata:
        names = [name for name in grouping.strata if name.casefold() != "repetitiontime"]
        return tuple(dict.fromkeys(_resolve_names(catalog, names, "--strata")))
    catalog.check_role("site", [label_column or ""])
    return tuple(column for column in _DEFAULT_STRATA if column in catalog)


def _resolve_names(catalog: ColumnCatalog, arguments: Sequence[str], flag: str) -> list[str]:
    """Return the columns that the ``arguments`` of ``flag`` name, split at commas."""
    names = []
    for argument in arguments:
        is_one_name = catalog.get_key(argument) in catalog
        names += [argument] if is_one_name else [name for name in argument.split(",") if name]
    if [name.casefold() for name in names] == ["none"]:
        return []
    return [catalog.require_column(name, flag) for name in names]
