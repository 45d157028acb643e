"""Features of the ROIs' Vietoris-Rips diagrams."""

import numpy as np
from scipy.spatial.distance import squareform

from tdamci_bids.array_types import FloatArray
from tdamci_bids.features.base import FeatureKey
from tdamci_bids.features.diagrams import BETTI_VALUES, compute_betti_curve, summarize_diagrams
from tdamci_bids.features.registry import FEATURE_SETS
from tdamci_bids.features.sample import FeatureArrays, ScanSample

DIMENSIONS = tuple(FEATURE_SETS["rips"].dimensions)
# Added to the total persistence, as a fraction of the ROI's standard deviation, so that the
# logarithm is finite for an empty diagram.
PERSISTENCE_OFFSET = 0.01


def extract_rips_features(sample: ScanSample) -> FeatureArrays:
    """Return each network's Wasserstein matrices, ROI measures and mean Betti curves."""
    arrays = {}
    median_std = float(np.nanmedian(sample.region_std))
    for network in sample.networks:
        region_indices = sample.atlas.members[network]
        valid_indices = region_indices[sample.region_mask[region_indices]].tolist()
        for dimension in DIMENSIONS:
            name = FeatureKey("rips", network, dimension).key
            diagrams = [sample.rips[index][dimension] for index in valid_indices]
            matrix = sample.topology.wasserstein[dimension][np.ix_(region_indices, region_indices)]
            arrays[name] = squareform(matrix, checks=False)
            arrays[f"measures/{name}"] = _compute_region_measures(diagrams, matrix)

            bars = np.concatenate([np.empty((0, 2)), *diagrams]) / median_std
            curve = compute_betti_curve(bars, BETTI_VALUES["rips"]) / len(region_indices)
            arrays[f"betti/{name}"] = curve if sample.is_complete(network) else curve * np.nan
    return arrays


def _compute_region_measures(diagrams: list[FloatArray], matrix: FloatArray) -> FloatArray:
    """Summarize the valid ROIs' ``diagrams``, and average their rows of the distance ``matrix``."""
    region_mask = ~np.isnan(np.diag(matrix))
    measures = np.full((len(matrix), len(FEATURE_SETS["rips"].measures)), np.nan)
    measures[region_mask, :-1] = summarize_diagrams(diagrams)
    if len(diagrams) > 1:
        measures[region_mask, -1] = np.nansum(matrix[region_mask], axis=1) / (len(diagrams) - 1)
    return measures


def extract_log_total_persistence(sample: ScanSample) -> FeatureArrays:
    """Return ``summaries``, of shape ``(n_regions, 3)``; NaN outside the sample's networks."""
    region_indices = list(sample.rips)
    diagrams = [diagram for index in region_indices for diagram in sample.rips[index]]
    totals = summarize_diagrams(diagrams)[:, 0].reshape(-1, len(DIMENSIONS))
    summaries = np.full((len(sample.atlas), len(DIMENSIONS)), np.nan)
    offsets = PERSISTENCE_OFFSET * sample.region_std[region_indices, None]
    summaries[region_indices] = np.log(totals + offsets)
    return {"summaries": summaries}
