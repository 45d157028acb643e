"""``effects.tsv`` and ``network_means.tsv``: signed effects, and the subjects' values."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tdamci_bids.array_types import FloatArray
from tdamci_bids.group.analysis import GroupAnalysis
from tdamci_bids.group.difference import is_omnibus
from tdamci_bids.group.feature_store import combine_scans
from tdamci_bids.group.measures import ALL_REGIONS, MeasureLabel, Measures, load_measures
from tdamci_bids.group.permutation_tests import compute_gated_effects
from tdamci_bids.group.steps import ResultTable

_STATISTIC_COLUMNS = ("n", "estimate", "low", "high", "p", "p_corrected")
EFFECT_COLUMNS = ("contrast", *MeasureLabel._fields, *_STATISTIC_COLUMNS)
NETWORK_MEAN_COLUMNS = ("participant_id", "filtration", "network", "dimension", "value", "baseline")


def build_effect_tables(analysis: GroupAnalysis) -> dict[str, ResultTable]:
    """Return the tables ``effects`` and ``network_means``; the tests' steps must be done."""
    scan_measures = load_measures(analysis, analysis.scans).add_network_means()
    subject_values = combine_scans(scan_measures.values, analysis.scan_weights)
    effect_rows = list(_build_effect_rows(analysis, scan_measures.labels, subject_values))
    mean_rows = _build_network_mean_rows(analysis, scan_measures, subject_values)
    return {
        "effects": ResultTable(EFFECT_COLUMNS, effect_rows),
        "network_means": ResultTable(NETWORK_MEAN_COLUMNS, mean_rows),
    }


def _build_effect_rows(
    analysis: GroupAnalysis, labels: list[MeasureLabel], subject_values: FloatArray
) -> Iterator[dict[str, Any]]:
    """Yield each outcome's effects; networks and ROIs are corrected as two families."""
    is_network = np.array([label.region == ALL_REGIONS for label in labels])
    for outcome in analysis.cohort.outcomes:
        if is_omnibus(outcome):  # it has no sign
            continue
        for columns in (np.flatnonzero(is_network), np.flatnonzero(~is_network)):
            effects = compute_gated_effects(analysis, outcome, subject_values[:, columns])
            for index, column in enumerate(columns):
                statistics = {name: getattr(effects, name)[index] for name in _STATISTIC_COLUMNS}
                yield {"contrast": outcome.name, **labels[column]._asdict(), **statistics}


def _build_network_mean_rows(
    analysis: GroupAnalysis, scan_measures: Measures, subject_values: FloatArray
) -> Iterator[dict[str, Any]]:
    """Yield each subject's total persistence by network; under --change, with its first value."""
    baseline_values = np.full_like(subject_values, np.nan)
    if analysis.settings.grouping.change:
        weights = [[max(-weight, 0) for weight in weights] for weights in analysis.scan_weights]
        baseline_values = combine_scans(scan_measures.values, weights)
    for column, label in enumerate(scan_measures.labels):
        if label.region == ALL_REGIONS and label.measure == "total_persistence":
            for row, subject in enumerate(analysis.cohort.included_subjects):
                yield {
                    "participant_id": subject.subject_id,
                    **label._asdict(),
                    "value": subject_values[row, column],
                    "baseline": baseline_values[row, column],
                }
