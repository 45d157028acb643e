"""``reliability.tsv``: how repeatable each feature family is, and how it follows motion."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tdamci_bids.array_types import FloatArray, IntArray
from tdamci_bids.features.variants import Variant
from tdamci_bids.group.analysis import GroupAnalysis, select_split_half_subjects
from tdamci_bids.group.feature_store import get_scan_key
from tdamci_bids.group.steps import ResultTable
from tdamci_bids.outputs.readers import ScanDerivatives
from tdamci_bids.stats.reliability import compute_icc, compute_rank_correlation

COLUMNS = (
    *("kind", "filtration", "network", "dimension"),
    *("n", "icc", "motion_correlation", "measure"),
)
MIN_RETEST_SUBJECTS = 10
MIN_DEGREES_OF_FREEDOM = 3  # subjects beyond one per stratum


@dataclass(frozen=True)
class _Comparison:
    """Two measurements of the subjects at ``subject_indices``: a variant and scan keys each."""

    kind: str
    subject_indices: list[int]
    first: tuple[Variant, list[str]]
    second: tuple[Variant, list[str]]


def build_reliability_table(analysis: GroupAnalysis) -> ResultTable:
    """Compute the median ICC and motion correlation over the features of each family."""
    subjects = analysis.cohort.included_subjects
    strata = analysis.cohort.strata
    mean_fd = np.array([subject.mean_fd for subject in subjects])
    first_scan_keys = [get_scan_key(scan) for scan in analysis.cohort.scans]
    motion_correlations = [
        _compute_motion_correlation(features, mean_fd, strata)
        for _, features in _load_families(analysis, "original", first_scan_keys)
    ]
    rows = []
    for comparison in _list_comparisons(analysis):
        families = zip(
            _load_families(analysis, *comparison.first),
            _load_families(analysis, *comparison.second),
            motion_correlations,
            strict=True,
        )
        for (labels, first), (_, second), motion_correlation in families:
            agreement = _compute_agreement(first, second, strata[comparison.subject_indices])
            row = {"kind": comparison.kind, "motion_correlation": motion_correlation}
            rows.append(row | labels | agreement)
    return ResultTable(COLUMNS, rows)


def _list_comparisons(analysis: GroupAnalysis) -> Iterator[_Comparison]:
    """Yield the split-half comparison and the retest comparison, where each is possible."""
    first_scans = analysis.cohort.scans
    if indices := select_split_half_subjects(analysis.cohort):
        keys = [get_scan_key(first_scans[index]) for index in indices]
        yield _Comparison("split_half", indices, ("first_half", keys), ("second_half", keys))

    scans_by_subject: dict[str, list[ScanDerivatives]] = {}
    for scan in analysis.cohort.usable_scans:
        scans_by_subject.setdefault(scan.subject_id, []).append(scan)
    pairs = {
        index: pair
        for index, scan in enumerate(first_scans)
        if (pair := _select_retest_pair(scans_by_subject.get(scan.subject_id, [])))
    }
    if len(pairs) >= MIN_RETEST_SUBJECTS:
        first_keys = [get_scan_key(first) for first, _ in pairs.values()]
        second_keys = [get_scan_key(second) for _, second in pairs.values()]
        yield _Comparison(
            "retest", list(pairs), ("original", first_keys), ("original", second_keys)
        )


def _select_retest_pair(
    scans: Sequence[ScanDerivatives],
) -> tuple[ScanDerivatives, ScanDerivatives] | None:
    """Pair a subject's first scan with the first of another session, or else with its next run."""
    others = [scan for scan in scans if get_scan_key(scan) != get_scan_key(scans[0])]
    if not others:
        return None
    return scans[0], min(others, key=lambda scan: scan.session == scans[0].session)


def _load_families(
    analysis: GroupAnalysis, variant: Variant, scan_keys: list[str]
) -> Iterator[tuple[dict[str, Any], FloatArray]]:
    """Yield each family's labels and its features ``(n_scans, n_features)`` for ``variant``."""
    store = analysis.feature_stores[variant]
    for feature_key in analysis.plan.feature_keys:
        labels = feature_key._asdict() | {"measure": "features"}
        yield labels, store.load_array(feature_key.key, scan_keys)
    members = analysis.cohort.sampling.regions.members
    for measure in ("amplitude", "mean_connectivity"):
        values = store.load_array(measure, scan_keys)
        for network in analysis.plan.networks:
            yield {"network": network, "measure": measure}, values[:, members[network]]


def _compute_agreement(first: FloatArray, second: FloatArray, strata: IntArray) -> dict[str, Any]:
    """Return ``n`` and the median ``icc`` of the subjects with all features in both arrays."""
    subject_mask = np.isfinite(first + second).all(axis=1)
    agreement: dict[str, Any] = {"n": int(subject_mask.sum())}
    if _has_enough_subjects(strata[subject_mask]):
        icc = compute_icc(first[subject_mask], second[subject_mask], strata[subject_mask])
        agreement["icc"] = _compute_median(icc)
    return agreement


def _compute_motion_correlation(
    features: FloatArray, mean_fd: FloatArray, strata: IntArray
) -> float:
    """Return the median rank correlation of ``features`` with ``mean_fd``; NaN if unknown."""
    subject_mask = np.isfinite(features).all(axis=1) & np.isfinite(mean_fd)
    if not _has_enough_subjects(strata[subject_mask]):
        return np.nan
    return _compute_median(
        compute_rank_correlation(
            features[subject_mask], mean_fd[subject_mask], strata[subject_mask]
        )
    )


def _has_enough_subjects(strata: IntArray) -> bool:
    """Return whether the subjects of ``strata`` leave enough degrees of freedom."""
    return len(strata) - len(np.unique(strata)) >= MIN_DEGREES_OF_FREEDOM


def _compute_median(values: FloatArray) -> float:
    """Return the median of the finite ``values``; NaN if there is none."""
    finite_values = values[np.isfinite(values)]
    return float(np.median(finite_values)) if len(finite_values) else np.nan
