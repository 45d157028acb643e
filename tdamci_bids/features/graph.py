"""Features of the networks' graph filtrations."""

import numpy as np

from tdamci_bids.array_types import FloatArray, IntArray
from tdamci_bids.errors import InvalidDataError
from tdamci_bids.features.base import FeatureKey
from tdamci_bids.features.diagrams import BETTI_VALUES, compute_betti_curve, summarize_diagrams
from tdamci_bids.features.sample import FeatureArrays, FeatureLoader, ScanSample
from tdamci_bids.settings import Topology
from tdamci_bids.topology import longest_lifespans, wasserstein_pairs
from tdamci_bids.topology.plane_matching import MAX_BARS


def extract_graph_features(sample: ScanSample) -> FeatureArrays:
    """Return each network's longest lifespans, measures, Betti curves and closed diagrams.

    A graph's diagrams depend on its number of nodes, so one missing ROI makes the network's
    features NaN.
    """
    arrays = {}
    for network in sample.networks:
        _, closed_components, loops = sample.topology.graph_persistence[network]
        factor = 1.0 if sample.is_complete(network) else np.nan
        for dimension, bars in enumerate((closed_components, loops)):
            name = FeatureKey("graph", network, dimension).key
            arrays[name] = factor * longest_lifespans(bars)
            arrays[f"measures/{name}"] = factor * summarize_diagrams([bars])
            arrays[f"betti/{name}"] = factor * compute_betti_curve(bars, BETTI_VALUES["graph"])
            arrays[f"bars/{name}"] = bars
    return arrays


def load_graph_diagrams(load_features: FeatureLoader, feature_key: FeatureKey) -> list[FloatArray]:
    """Return each scan's closed diagram of ``feature_key``, without the store's NaN padding."""
    padded_diagrams = load_features(f"bars/{feature_key.key}")
    return [bars[~np.isnan(bars[:, 0])] for bars in padded_diagrams]


def compute_graph_distances(
    load_features: FeatureLoader,
    feature_key: FeatureKey,
    pair_indices: IntArray,
    settings: Topology,
) -> FloatArray:
    """Compute the Wasserstein distances between the graph diagrams of pairs of scans.

    Parameters
    ----------
    load_features
        Returns a named array with one row per scan.
    feature_key
        The network and dimension.
    pair_indices
        Shape ``(2, n_pairs)``; the rows of each pair's scans.
    settings
        Gives the order of the distance.

    Returns
    -------
    array
        Shape ``(n_pairs,)``.
    """
    diagrams = load_graph_diagrams(load_features, feature_key)
    if (bar_count := max(map(len, diagrams))) > MAX_BARS:
        raise InvalidDataError(
            f"network {feature_key.network}: a graph has {bar_count:,} loops, and distances need "
            f"at most {MAX_BARS:,}; assign its ROIs to smaller networks in the atlas's lookup "
            "table, or pass --dimensions 0 2"
        )
    return wasserstein_pairs(diagrams, pair_indices[0], pair_indices[1], settings.wasserstein_order)
