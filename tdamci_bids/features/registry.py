"""The registry of feature sets. Importing it loads no numerical library."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

type Layout = Literal["network", "network_pairs", "regions", "pairs", "correlation"]

DIAGRAM_MEASURES = ("total_persistence", "max_persistence", "persistence_entropy", "bar_count")


@dataclass(frozen=True)
class FeatureSet:
    """One kind of per-scan feature.

    A set with ``dimensions`` is a filtration: it has one vector for each network and dimension,
    under the name `FeatureKey.key`, and each vector is tested and classified. Any other set has
    one array for the whole atlas, under its own ``name``, which models can use as a block.

    Attributes
    ----------
    name
        The key in `FEATURE_SETS`, and a filtration's value in the ``filtration`` column.
    label
        The name in reports.
    extractor
        ``"module:function"``; the function maps a `ScanSample` to arrays by name, with NaN
        for missing values.
    layout
        For a filtration, ``"network"`` (any vector) or ``"network_pairs"`` (the upper triangle
        of a matrix between the network's ROIs). Otherwise ``"regions"`` (one row per ROI),
        ``"pairs"`` (a symmetric matrix between ROIs) or ``"correlation"`` (a positive definite
        one).
    dimensions
        The label of each homology dimension of a filtration.
    distance
        ``"module:function"`` for a distance between scans that is not Euclidean in the vectors;
        see `tdamci_bids.features.graph.compute_graph_distances` for its signature.
    measures
        The columns of a filtration's array ``measures/<key>``, which has a row per ROI under
        the layout ``"network_pairs"`` and otherwise one row.
    """

    name: str
    label: str
    extractor: str
    layout: Layout = "regions"
    dimensions: Mapping[int, str] = field(default_factory=dict)
    distance: str | None = None
    measures: tuple[str, ...] = ()


FEATURE_SETS = {
    feature_set.name: feature_set
    for feature_set in (
        FeatureSet(
            name="graph",
            label="graph",
            extractor="tdamci_bids.features.graph:extract_graph_features",
            layout="network",
            dimensions={0: "Dg0", 1: "ExDg1"},
            distance="tdamci_bids.features.graph:compute_graph_distances",
            measures=DIAGRAM_MEASURES,
        ),
        FeatureSet(
            name="rips",
            label="Rips",
            extractor="tdamci_bids.features.rips:extract_rips_features",
            layout="network_pairs",
            dimensions={0: "H0", 1: "H1", 2: "H2"},
            measures=(*DIAGRAM_MEASURES, "mean_wasserstein"),
        ),
        FeatureSet(
            name="summaries",
            label="log total persistence",
            extractor="tdamci_bids.features.rips:extract_log_total_persistence",
        ),
        FeatureSet(
            name="amplitude",
            label="amplitude",
            extractor="tdamci_bids.features.amplitude:extract_log_amplitude",
        ),
        FeatureSet(
            name="autocorrelation",
            label="autocorrelation",
            extractor="tdamci_bids.features.amplitude:extract_autocorrelation",
        ),
        FeatureSet(
            name="correlation",
            label="tangent connectivity",
            extractor="tdamci_bids.features.connectivity:extract_shrunk_correlation",
            layout="correlation",
        ),
        FeatureSet(
            name="pearson",
            label="Pearson connectivity",
            extractor="tdamci_bids.features.connectivity:extract_pearson_correlation",
            layout="pairs",
        ),
        FeatureSet(
            name="mean_connectivity",
            label="mean connectivity",
            extractor="tdamci_bids.features.connectivity:extract_mean_connectivity",
        ),
        FeatureSet(
            name="loops",
            label="loop persistence",
            extractor="tdamci_bids.features.regional:extract_loop_persistence",
        ),
        FeatureSet(
            name="gaps",
            label="linkage gaps",
            extractor="tdamci_bids.features.regional:extract_linkage_gaps",
            layout="pairs",
        ),
    )
}


def list_filtrations() -> list[FeatureSet]:
    """Return the feature sets that have homology dimensions."""
    return [feature_set for feature_set in FEATURE_SETS.values() if feature_set.dimensions]
