"""Scalar measures of each ROI and network, and their tidy table ``features.tsv.gz``."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tdamci_bids.array_types import FloatArray
from tdamci_bids.bids.entities import build_scan_name, parse_entities
from tdamci_bids.features.registry import FEATURE_SETS
from tdamci_bids.group.analysis import GroupAnalysis
from tdamci_bids.group.feature_store import get_scan_key
from tdamci_bids.io.files import compress_if_gzip, write_chunks
from tdamci_bids.io.tsv import MISSING, format_rows
from tdamci_bids.outputs.readers import ScanDerivatives

ALL_REGIONS = "all"


class MeasureLabel(NamedTuple):
    """The columns that identify a measure; amplitude and connectivity have no filtration."""

    filtration: str | None
    network: str
    region: str
    dimension: int | None
    measure: str


COLUMNS = ("participant_id", "session", "run", *MeasureLabel._fields, "value")


@dataclass(frozen=True)
class Measures:
    """``values``, of shape ``(n_scans, n_measures)``, and the label of each column."""

    labels: list[MeasureLabel]
    values: FloatArray

    def add_network_means(self) -> Measures:
        """Append the mean over each network's ROIs; NaN for a scan that lacks one of them."""
        region_columns: dict[MeasureLabel, list[int]] = {}
        for column, label in enumerate(self.labels):
            region_columns.setdefault(label._replace(region=ALL_REGIONS), []).append(column)
        averaged = {label: columns for label, columns in region_columns.items() if len(columns) > 1}
        means = [self.values[:, columns].mean(axis=1) for columns in averaged.values()]
        return Measures([*self.labels, *averaged], np.column_stack([self.values, *means]))


def load_measures(analysis: GroupAnalysis, scans: Sequence[ScanDerivatives]) -> Measures:
    """Load the measures of ``scans`` for the networks and dimensions of the analysis."""
    store = analysis.feature_stores["original"]
    scan_keys = [get_scan_key(scan) for scan in scans]
    atlas = analysis.cohort.sampling.regions
    region_names = {
        network: [atlas.names[index] for index in region_indices]
        for network, region_indices in atlas.members.items()
    }
    labels = []
    blocks = []
    for feature_key in analysis.plan.feature_keys:
        filtration, network, dimension = feature_key
        feature_set = FEATURE_SETS[filtration]
        if feature_set.measures:
            is_regional = feature_set.layout == "network_pairs"
            labels += [
                MeasureLabel(filtration, network, region, dimension, measure)
                for region in (region_names[network] if is_regional else [ALL_REGIONS])
                for measure in feature_set.measures
            ]
            values = store.load_array(f"measures/{feature_key.key}", scan_keys)
            blocks.append(values.reshape(len(scans), -1))

    conventional_measures = {
        "amplitude": np.exp(store.load_array("amplitude", scan_keys)),
        "mean_connectivity": store.load_array("mean_connectivity", scan_keys),
    }
    for measure, values in conventional_measures.items():
        for network in analysis.plan.networks:
            labels += [
                MeasureLabel(None, network, region, None, measure)
                for region in region_names[network]
            ]
            blocks.append(values[:, atlas.members[network]])
    return Measures(labels, np.hstack(blocks))


def write_feature_table(analysis: GroupAnalysis, path: Path) -> None:
    """Write one row for each measure of each usable scan to ``path``."""
    scans = analysis.cohort.usable_scans
    chunks = _format_feature_rows(scans, load_measures(analysis, scans))
    write_chunks(path, (compress_if_gzip(path, chunk.encode()) for chunk in chunks))


def _format_feature_rows(scans: Sequence[ScanDerivatives], measures: Measures) -> Iterator[str]:
    """Yield the header, then the lines of each scan; the labels are formatted only once."""
    yield format_rows([COLUMNS])
    label_texts = [format_rows([label]).removesuffix("\n") for label in measures.labels]
    for identifiers, values in zip(list_scan_identifiers(scans), measures.values, strict=True):
        prefix = format_rows([identifiers]).removesuffix("\n")
        value_texts = [
            MISSING if math.isnan(value) else f"{value:.9g}" for value in values.tolist()
        ]
        yield "".join(
            f"{prefix}\t{label_text}\t{value_text}\n"
            for label_text, value_text in zip(label_texts, value_texts, strict=True)
        )


def list_scan_identifiers(
    scans: Sequence[ScanDerivatives],
) -> list[tuple[str, str | None, str | None]]:
    """Return each scan's subject id, session and run.

    Where the run labels do not tell a session's scans apart, ``run`` holds all of a scan's other
    entities, such as ``task-rest_dir-AP``.
    """
    all_entities = [parse_entities(scan.name) for scan in scans]
    identifiers = [
        (scan.subject_id, entities.get("ses"), entities.get("run"))
        for scan, entities in zip(scans, all_entities, strict=True)
    ]
    counts = Counter(identifiers)
    for index, entities in enumerate(all_entities):
        if counts[identifiers[index]] > 1:
            subject_id, session, _ = identifiers[index]
            others = {key: value for key, value in entities.items() if key not in ("sub", "ses")}
            identifiers[index] = (subject_id, session, build_scan_name(others))
    return identifiers
