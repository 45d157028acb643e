"""Assemble the subjects that a stored model is applied to, as those of its training were."""

from collections.abc import Callable, Collection, Sequence

from tdamci_bids.errors import InvalidDataError
from tdamci_bids.group.cohort.column_roles import get_role
from tdamci_bids.group.cohort.columns import ColumnCatalog
from tdamci_bids.group.cohort.covariates import Covariate, normalize_level
from tdamci_bids.group.cohort.lengths import ScanLengths
from tdamci_bids.group.cohort.records import CohortRecords, load_records
from tdamci_bids.group.cohort.sampling import (
    SamplingParameters,
    get_resampled_repetition_time,
    is_same_repetition_time,
)
from tdamci_bids.group.cohort.selection import SubjectBuilder
from tdamci_bids.group.cohort.strata import SITE_COLUMN, Stratification
from tdamci_bids.group.cohort.subjects import Exclusion, ExclusionCode, Subject
from tdamci_bids.group.cohort.variables import (
    Variables,
    build_catalog,
    parse_condition_columns,
    parse_label_column,
)
from tdamci_bids.outputs.readers import ScanDerivatives
from tdamci_bids.settings import Settings


def assemble_prediction_subjects(
    settings: Settings,
    scans: Sequence[ScanDerivatives],
    sampling: SamplingParameters,
    *,
    covariates: Sequence[Covariate],
    stratification: Stratification,
    class_labels: Collection[str] = (),
    get_incompatibility: Callable[[ScanDerivatives], str | None] = lambda scan: None,
    requires_label_column: bool = False,
) -> list[Subject]:
    """Build the subjects of ``scans``, each from the first scans that the model can read.

    Parameters
    ----------
    settings
        Its grouping has the model's label column, ``change`` and ``combine_runs``.
    scans
        The selected scans.
    sampling, covariates, stratification
        Those of the model.
    class_labels
        Labels that are groups even if they look like a missing value.
    get_incompatibility
        Returns why the model cannot read a scan, apart from its length and repetition time.
    requires_label_column
        Whether it is an error if no subject has a label. One without a label is never excluded.
    """
    grouping = settings.grouping
    records = load_records(settings, scans, requires_table=False)
    catalog = build_catalog(records, grouping)
    label_column = None
    if requires_label_column or catalog.get_key(grouping.label_column) in catalog:
        label_column = catalog.require_column(grouping.label_column, "--group-column")
        parse_label_column(catalog, label_column, grouping, class_labels)
    strata_columns = [catalog.get_key(name) for name in (*stratification.columns, SITE_COLUMN)]
    conditions = parse_condition_columns(catalog, grouping, strata_columns)
    for covariate in covariates:
        _parse_covariate(catalog, covariate, records)
    variables = Variables(catalog, label_column, conditions)
    builder = SubjectBuilder(records, variables, grouping, requires_label=False)
    lengths = ScanLengths(sampling.atlas, sampling.topology, sampling.repetition_time)

    def check_scan(scan: ScanDerivatives) -> Exclusion | None:
        reason = get_incompatibility(scan) or _check_repetition_time(scan, sampling, stratification)
        if reason:
            return Exclusion(reason, ExclusionCode.INCOMPATIBLE_WITH_MODEL)
        return lengths.check_length(scan, sampling.n_volumes)

    return [
        builder.build_subject(record, check_scan) for record in records.subjects if record.scans
    ]


def _parse_covariate(catalog: ColumnCatalog, covariate: Covariate, records: CohortRecords) -> None:
    """Parse the column of ``covariate`` as in training; raise if sex is coded differently."""
    column = catalog.get_key(covariate.column)
    if not covariate.levels:
        catalog.parse_numbers(column)
        return
    catalog.parse_levels(column, has_codes=get_role(column) != "site")
    levels = set(map(normalize_level, catalog.list_levels(column)))
    if get_role(column) == "sex" and levels and levels.isdisjoint(covariate.levels):
        raise InvalidDataError(
            f"{records.table.path}: {catalog.get_source(column)} has the levels "
            f"{', '.join(sorted(levels))}, and the model knows {', '.join(covariate.levels)}; "
            "recode the column"
        )


def _check_repetition_time(
    scan: ScanDerivatives, sampling: SamplingParameters, stratification: Stratification
) -> str | None:
    """Return a reason if no training scan had the repetition time of ``scan`` after resampling."""
    repetition_time = sampling.get_repetition_time(scan)
    training_times = {
        get_resampled_repetition_time(seconds, sampling.repetition_time)
        for seconds in stratification.repetition_times
    }
    if any(is_same_repetition_time(repetition_time, seconds) for seconds in training_times):
        return None
    listed_times = ", ".join(f"{seconds:g}" for seconds in sorted(training_times))
    return f"a repetition time of {repetition_time:g} s, where the model has seen {listed_times} s"
