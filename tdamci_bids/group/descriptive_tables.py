"""The descriptive tables of a group analysis: subjects, Betti curves and barcodes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tdamci_bids.array_types import BoolArray
from tdamci_bids.features.diagrams import BETTI_VALUES
from tdamci_bids.features.graph import load_graph_diagrams
from tdamci_bids.group.analysis import GroupAnalysis
from tdamci_bids.group.cohort.assembly import Cohort
from tdamci_bids.group.feature_store import get_scan_key
from tdamci_bids.group.outcomes import sort_group_labels
from tdamci_bids.group.steps import ResultTable

ALL_SUBJECTS = "all"  # the group of an analysis without groups
PARTICIPANT_COLUMNS = (
    *("participant_id", "group", "scan", "included", "reason"),
    *("stratum", "repetition_time", "volumes", "mean_fd", "missing_regions", "outcome"),
)
BETTI_COLUMNS = ("group", "filtration", "network", "dimension", "value", "mean", "standard_error")
BARCODE_COLUMNS = ("group", "participant_id", "network", "dimension", "birth", "death")

type Rows = Iterator[dict[str, Any]]


def build_descriptive_tables(analysis: GroupAnalysis) -> dict[str, ResultTable]:
    """Return the tables ``participants``, ``betti`` and ``barcodes``."""
    return {
        "participants": ResultTable(PARTICIPANT_COLUMNS, build_participant_rows(analysis.cohort)),
        "betti": ResultTable(BETTI_COLUMNS, _build_betti_rows(analysis)),
        "barcodes": ResultTable(BARCODE_COLUMNS, _build_barcode_rows(analysis)),
    }


def build_participant_rows(cohort: Cohort) -> Rows:
    """Yield a row for every subject, with the reason for those who are excluded."""
    included_ids = [subject.subject_id for subject in cohort.included_subjects]
    strata = dict(zip(included_ids, cohort.stratum_names, strict=True))
    for subject in cohort.all_subjects:
        row = {
            "participant_id": subject.subject_id,
            "group": subject.group,
            "included": subject.is_included,
            "reason": subject.exclusion_reason,
            "stratum": strata.get(subject.subject_id),
            "mean_fd": subject.mean_fd,
            "outcome": subject.outcome_value,
        }
        if scan := subject.scan:
            row |= {
                "scan": scan.name,
                "repetition_time": scan.repetition_time,
                "volumes": scan.metadata["UsableVolumes"],
                "missing_regions": len(scan.metadata["MissingRegions"]),
            }
        yield row


def _get_group_masks(cohort: Cohort) -> dict[str, BoolArray]:
    """Return each group's mask over the included subjects."""
    labels = [subject.group or ALL_SUBJECTS for subject in cohort.included_subjects]
    return {group: np.array(labels) == group for group in sort_group_labels(set(labels))}


def _build_betti_rows(analysis: GroupAnalysis) -> Rows:
    """Yield each group's mean Betti curve for each feature key; under --change, of the change."""
    group_masks = _get_group_masks(analysis.cohort)
    for feature_key in analysis.plan.feature_keys:
        if feature_key.filtration not in BETTI_VALUES:
            continue
        all_curves = analysis.load_features(f"betti/{feature_key.key}")
        for group, group_mask in group_masks.items():
            curves = all_curves[group_mask & ~np.isnan(all_curves[:, 0])]
            if len(curves) < 2:
                continue
            labels = {"group": group, **feature_key._asdict()}
            means = curves.mean(axis=0)
            errors = curves.std(axis=0, ddof=1) / np.sqrt(len(curves))
            for index, value in enumerate(BETTI_VALUES[feature_key.filtration]):
                point = {"value": value, "mean": means[index], "standard_error": errors[index]}
                yield labels | point


def _build_barcode_rows(analysis: GroupAnalysis) -> Rows:
    """Yield the graph bars of each group's medoid, by the distances between first scans."""
    scans = analysis.cohort.scans
    scan_keys = list(map(get_scan_key, scans))
    store = analysis.feature_stores["original"]
    group_masks = _get_group_masks(analysis.cohort)
    for feature_key in analysis.plan.feature_keys:
        if feature_key.filtration != "graph":
            continue
        distances = analysis.distance_store.load_matrix(feature_key, scan_keys)
        diagrams = load_graph_diagrams(lambda name: store.load_array(name, scan_keys), feature_key)
        complete_mask = ~np.isnan(store.load_array(feature_key.key, scan_keys)[:, 0])
        for group, group_mask in group_masks.items():
            indices = np.flatnonzero(group_mask & complete_mask)
            if len(indices) == 0:
                continue
            medoid = indices[distances[np.ix_(indices, indices)].sum(axis=1).argmin()]
            labels = {"group": group, "participant_id": scans[medoid].subject_id}
            for birth, death in diagrams[medoid].tolist():
                yield labels | feature_key._asdict() | {"birth": birth, "death": death}
