"""Assemble the cohort of a group analysis; `select_cohort` shows the steps in order."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from tdamci_bids.array_types import FloatArray, IntArray, StrArray
from tdamci_bids.atlas import Atlas
from tdamci_bids.errors import InvalidDataError, UsageError
from tdamci_bids.features.timeseries import MIN_EMBEDDED_POINTS
from tdamci_bids.group.cohort.covariates import (
    INTERVAL_COLUMN,
    MOTION_COLUMN,
    Covariate,
    encode_covariates,
    fit_covariates,
)
from tdamci_bids.group.cohort.decisions import (
    describe_adjustment,
    describe_exclusions,
    describe_label,
    describe_sampling,
    describe_scans,
)
from tdamci_bids.group.cohort.duplicates import exclude_duplicates
from tdamci_bids.group.cohort.lengths import ScanLengths, choose_common_length
from tdamci_bids.group.cohort.questions import build_outcomes, exclude_unused_groups
from tdamci_bids.group.cohort.records import load_records
from tdamci_bids.group.cohort.sampling import (
    SamplingParameters,
    cluster_repetition_times,
    find_common_regions,
)
from tdamci_bids.group.cohort.selection import ScanCheck, SubjectBuilder
from tdamci_bids.group.cohort.strata import Stratification, encode_names, fit_stratification
from tdamci_bids.group.cohort.subjects import (
    ExclusionCode,
    Subject,
    get_included_subjects,
    get_selected_scans,
    list_phenotype_columns,
    list_weighted_scans,
)
from tdamci_bids.group.cohort.variables import Variables, select_variables
from tdamci_bids.group.outcomes import Outcome, OutcomeKind
from tdamci_bids.outputs.readers import (
    ScanDerivatives,
    find_settings_difference,
    get_common_settings,
    load_scan_derivatives,
)
from tdamci_bids.settings import Grouping, Settings, Topology, build_section, get_plain_values


@dataclass(frozen=True)
class Cohort:
    """The subjects of an analysis. Every array follows the order of `included_subjects`.

    Attributes
    ----------
    all_subjects
        Every subject in the participants table or the derivatives, in natural order.
    sampling
        The common repetition time, length and ROIs.
    scan_settings
        The participant level's settings, which all chosen scans share.
    outcomes
        What is tested and predicted; under ``--change``, the mean change comes first.
    covariates, stratification
        What is adjusted for.
    usable_scans
        Every selected scan that passes QC and fits ``sampling``, chosen or not.
    column_names
        The user's spelling of each phenotype column that the report shows. No other column is
        copied to the results.
    decisions
        See `describe_decisions`.
    """

    all_subjects: tuple[Subject, ...]
    sampling: SamplingParameters
    scan_settings: dict[str, Any]
    outcomes: tuple[Outcome, ...]
    covariates: tuple[Covariate, ...]
    stratification: Stratification
    usable_scans: tuple[ScanDerivatives, ...] = ()
    column_names: dict[str, str] = field(default_factory=dict)
    decisions: tuple[str, ...] = ()

    @property
    def included_subjects(self) -> list[Subject]:
        """The subjects who are analyzed."""
        return get_included_subjects(self.all_subjects)

    @property
    def scans(self) -> list[ScanDerivatives]:
        """The first chosen scan of each included subject."""
        return get_selected_scans(self.included_subjects)

    @property
    def strata_columns(self) -> tuple[str, ...]:
        """The columns that define the strata, besides the repetition time."""
        return self.stratification.columns

    @cached_property
    def stratum_names(self) -> tuple[str, ...]:
        """The stratum of each included subject."""
        return tuple(map(self.stratification.format_name, self.included_subjects))

    @property
    def strata(self) -> IntArray:
        """Shape ``(n_subjects,)``: the index of each subject's stratum."""
        return encode_names(self.stratum_names)

    @property
    def sites(self) -> StrArray:
        """Shape ``(n_subjects,)``: the sites in lower case; empty strings where unknown."""
        return np.array([subject.site for subject in self.included_subjects])

    @cached_property
    def clusters(self) -> IntArray:
        """Shape ``(n_subjects,)``: the site index of subjects in a pooled stratum, else -1."""
        is_pooled = list(map(self.stratification.is_pooled, self.included_subjects))
        return np.where(is_pooled, encode_names(self.sites.tolist()), -1)

    @cached_property
    def covariate_matrix(self) -> FloatArray:
        """Shape ``(n_subjects, n_columns)``; NaN where unknown."""
        return encode_covariates(self.covariates, self.included_subjects)

    @property
    def covariate_names(self) -> list[str]:
        """The name of each column of `covariate_matrix`."""
        return [name for covariate in self.covariates for name in covariate.names]

    @property
    def difference_matrix(self) -> FloatArray:
        """The columns of `covariate_matrix` that change sign when the sessions are swapped."""
        differences = [c for c in self.covariates if c.is_difference]
        return encode_covariates(differences, self.included_subjects)

    @property
    def mean_fd(self) -> FloatArray:
        """Shape ``(n_subjects,)``: mean framewise displacement in mm; NaN where unknown."""
        return np.array([subject.mean_fd for subject in self.included_subjects])

    @property
    def adjusts_for_motion(self) -> bool:
        """Whether mean framewise displacement is a covariate."""
        return any(covariate.column == MOTION_COLUMN for covariate in self.covariates)

    def describe_decisions(self) -> list[str]:
        """Return the lines that say which columns, scans and length are used, and who is not."""
        return list(self.decisions)

    def count_subjects_in_mixed_strata(self, outcome: Outcome) -> int:
        """Count the subjects of ``outcome`` in whose stratum it varies; all for a mean change."""
        if outcome.kind is OutcomeKind.MEAN_CHANGE:
            return len(outcome.y)
        strata = self.strata[outcome.subject_indices]
        stratum_values = [outcome.y[strata == stratum] for stratum in np.unique(strata)]
        return sum(len(values) for values in stratum_values if np.ptp(values) > 0)


def assemble_cohort(settings: Settings) -> Cohort:
    """Assemble the cohort from the selected scans in the derivatives."""
    atlas, scans = load_scan_derivatives(
        settings.output_dir, settings.selection, settings.preprocessing.atlas
    )
    return select_cohort(settings, atlas, scans)


def select_cohort(settings: Settings, atlas: Atlas, scans: Sequence[ScanDerivatives]) -> Cohort:
    """Choose the subjects, their ``scans`` of ``atlas`` and the sampling parameters."""
    grouping = settings.grouping
    records = load_records(settings, scans)
    variables = select_variables(records, grouping)
    requires_label = variables.label_column is not None
    builder = SubjectBuilder(records, variables, grouping, requires_label=requires_label)

    # The common length depends on the groups, and the choice of scans on the common length. So
    # the scans are chosen twice, first regardless of their length.
    candidates = get_included_subjects(_build_subjects(builder, grouping))
    scan_settings = _get_scan_settings(settings, list_weighted_scans(candidates), atlas)
    # The engine changes no result, and the one that wrote the scans may not be installed.
    topology_values = {name: v for name, v in scan_settings.items() if name != "rips_engine"}
    topology = build_section(Topology, topology_values | {"pairs": "within"})
    repetition_time = next(iter(cluster_repetition_times(s.repetition_time for s in candidates)))
    lengths = ScanLengths(atlas, topology, repetition_time)
    n_volumes = grouping.n_volumes or choose_common_length(builder, candidates, lengths)
    _check_common_length(n_volumes, topology)
    check_length = partial(lengths.check_length, min_length=n_volumes)
    subjects = _build_subjects(builder, grouping, check_length)

    chosen_scans = list_weighted_scans(get_included_subjects(subjects))
    get_common_settings([*list_weighted_scans(candidates[:1]), *chosen_scans], atlas)
    usable_scans = [
        scan
        for scan in scans
        if _has_same_processing(scan, chosen_scans[0])
        and not (builder.check_quality(scan) or check_length(scan))
    ]
    subjects = exclude_duplicates(subjects, usable_scans, atlas, settings.work_dir)
    subjects = exclude_unused_groups(subjects, grouping)
    included_subjects = get_included_subjects(subjects)
    region_indices = _select_regions(atlas, included_subjects)
    sampling = SamplingParameters(atlas, region_indices, topology, repetition_time, n_volumes)

    cohort = complete_cohort(subjects, variables, grouping, sampling)
    return replace(
        cohort,
        scan_settings=scan_settings,
        usable_scans=_filter_usable_scans(usable_scans, subjects, sampling),
        decisions=(
            *cohort.decisions,
            *describe_scans(included_subjects, records, grouping),
            *describe_sampling(included_subjects, sampling, lengths, grouping),
            *describe_exclusions(subjects),
        ),
    )


def _build_subjects(
    builder: SubjectBuilder, grouping: Grouping, check_scan: ScanCheck | None = None
) -> list[Subject]:
    """Build every subject from the scans that pass ``check_scan``, and exclude unused groups."""
    subjects = [builder.build_subject(record, check_scan) for record in builder.records.subjects]
    return exclude_unused_groups(subjects, grouping)


def complete_cohort(
    subjects: Sequence[Subject],
    variables: Variables,
    grouping: Grouping,
    sampling: SamplingParameters,
) -> Cohort:
    """Add the outcomes, covariates and strata to ``subjects``, whose inclusion is settled."""
    included_subjects = get_included_subjects(subjects)
    outcomes = build_outcomes(subjects, grouping)
    numeric_columns = {*variables.catalog.numeric_columns, INTERVAL_COLUMN}
    covariates = fit_covariates(included_subjects, variables.covariate_columns, numeric_columns)
    stratification = fit_stratification(included_subjects, variables.strata_columns)
    known_columns = list_phenotype_columns(included_subjects)
    cohort = Cohort(
        all_subjects=tuple(subjects),
        sampling=sampling,
        scan_settings={},
        outcomes=outcomes,
        covariates=covariates,
        stratification=stratification,
        column_names={
            column: variables.catalog.get_header(column)
            for column in variables.described_columns
            if column in known_columns
        },
        decisions=(
            *describe_label(subjects, variables, grouping),
            *describe_adjustment(included_subjects, variables, covariates, stratification),
        ),
    )
    for outcome in outcomes:
        _check_varies_within_strata(cohort, outcome)
    return cohort


def _get_scan_settings(
    settings: Settings, scans: list[ScanDerivatives], atlas: Atlas
) -> dict[str, Any]:
    """Return the settings that ``scans`` share; raise if the user asks for other ones."""
    scan_settings = get_common_settings(scans, atlas)
    values = get_plain_values(settings.preprocessing, settings.topology)
    requested = {name: values[name] for name in values.keys() & scan_settings & settings.explicit}
    if difference := find_settings_difference(scan_settings, scan_settings | requested):
        flag, scan_value, requested_value = difference
        raise UsageError(
            f"{settings.output_dir}: the scans were made with {flag} {scan_value}, not "
            f"{requested_value}; run the participant level with it, or leave the option out"
        )
    return scan_settings


def _has_same_processing(scan: ScanDerivatives, reference: ScanDerivatives) -> bool:
    """Return whether ``scan`` has the atlas, settings and units of ``reference``."""
    has_same_atlas = scan.metadata["AtlasDigest"] == reference.metadata["AtlasDigest"]
    return has_same_atlas and not find_settings_difference(
        scan.metadata["Settings"], reference.metadata["Settings"]
    )


def _check_common_length(n_volumes: int, topology: Topology) -> None:
    min_length = topology.window - 1 + MIN_EMBEDDED_POINTS
    if n_volumes < min_length:
        raise InvalidDataError(
            f"the common length of {n_volumes} volumes is under the {min_length} that the "
            "embedding needs; raise --n-volumes"
        )


def _select_regions(atlas: Atlas, subjects: Sequence[Subject]) -> tuple[int, ...]:
    missing_regions = [
        {region for scan, _ in subject.scan_weights for region in scan.metadata["MissingRegions"]}
        for subject in subjects
    ]
    return find_common_regions(atlas, missing_regions, [s.group or "" for s in subjects])


def _filter_usable_scans(
    scans: Sequence[ScanDerivatives], subjects: Sequence[Subject], sampling: SamplingParameters
) -> tuple[ScanDerivatives, ...]:
    """Return ``scans`` without those of duplicates, and those that have none of the kept ROIs."""
    duplicate_ids = {s.subject_id for s in subjects if s.exclusion_code is ExclusionCode.DUPLICATE}
    region_names = set(sampling.regions.names)
    return tuple(
        scan
        for scan in scans
        if scan.subject_id not in duplicate_ids
        and not region_names.issubset(scan.metadata["MissingRegions"])
    )


def _check_varies_within_strata(cohort: Cohort, outcome: Outcome) -> None:
    if cohort.count_subjects_in_mixed_strata(outcome) > 0:
        return
    if np.ptp(outcome.y) == 0:
        raise InvalidDataError(
            f"{outcome.name}: every usable subject has the value {outcome.y[0]:g}"
        )
    factors = ", ".join(["repetition time", *cohort.strata_columns])
    other = "another value" if outcome.kind is OutcomeKind.CONTINUOUS else "the other group"
    raise InvalidDataError(
        f"{outcome.name}: nobody shares a stratum ({factors}) with {other}, so its effect cannot "
        "be separated from that of the acquisition; check --strata"
    )
