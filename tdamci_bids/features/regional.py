"""Topological features of the whole-brain Pearson graph that keep each ROI's identity."""

import numpy as np

from tdamci_bids.features.sample import FeatureArrays, ScanSample
from tdamci_bids.topology.regional import compute_linkage_gaps, compute_regional_loops


def extract_loop_persistence(sample: ScanSample) -> FeatureArrays:
    """Return ``loops``, of shape ``(n_regions,)``: the lifespans of the loops born at each ROI."""
    loops = np.full(len(sample.atlas), np.nan)
    if sample.region_mask.sum() > 1:
        loops[sample.region_mask] = compute_regional_loops(sample.valid_pearson)
    return {"loops": loops}


def extract_linkage_gaps(sample: ScanSample) -> FeatureArrays:
    """Return ``gaps``, of shape ``(n_regions, n_regions)``; see `compute_linkage_gaps`."""
    return {"gaps": sample.expand_matrix(lambda: compute_linkage_gaps(sample.valid_pearson))}
