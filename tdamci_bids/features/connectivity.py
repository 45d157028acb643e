"""Functional connectivity between all ROIs."""

import numpy as np

from tdamci_bids.features.sample import FeatureArrays, ScanSample
from tdamci_bids.topology.connectivity import compute_correlation


def extract_shrunk_correlation(sample: ScanSample) -> FeatureArrays:
    """Return ``correlation``, of shape ``(n_regions, n_regions)``, by Ledoit-Wolf shrinkage."""
    return {"correlation": sample.expand_matrix(lambda: compute_correlation(sample.valid_volumes))}


def extract_pearson_correlation(sample: ScanSample) -> FeatureArrays:
    """Return ``pearson``, of shape ``(n_regions, n_regions)``."""
    return {"pearson": sample.expand_matrix(lambda: sample.valid_pearson)}


def extract_mean_connectivity(sample: ScanSample) -> FeatureArrays:
    """Return ``mean_connectivity``: each ROI's mean Pearson r with the rest of its network."""
    valid_networks = np.array(sample.atlas.networks)[sample.region_mask]
    pair_mask = valid_networks[:, None] == valid_networks
    np.fill_diagonal(pair_mask, val=False)
    pair_counts = pair_mask.sum(axis=1)
    sums = sample.valid_pearson.sum(axis=1, where=pair_mask)
    mean_connectivity = np.full(len(sample.atlas), np.nan)
    mean_connectivity[sample.region_mask] = sums / np.where(pair_counts > 0, pair_counts, np.nan)
    return {"mean_connectivity": mean_connectivity}
