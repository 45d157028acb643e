"""Topological features of individual ROIs and ROI pairs, for the fusion model."""

import numpy as np
from scipy.cluster.hierarchy import cophenet, linkage
from scipy.spatial.distance import squareform

from tdamci_bids.array_types import FloatArray
from tdamci_bids.topology.graph import compute_loop_persistence


def compute_regional_loops(pearson: FloatArray) -> FloatArray:
    """Compute each ROI's loop persistence in the graph of positive correlations.

    Parameters
    ----------
    pearson
        Correlations, ``(n_regions, n_regions)``.

    Returns
    -------
    array
        Shape ``(n_regions,)``, divided by ``n_regions``.
    """
    return compute_loop_persistence(np.maximum(pearson, 0)) / len(pearson)


def compute_linkage_gaps(pearson: FloatArray) -> FloatArray:
    """Subtract each pair's correlation from the correlation at which single linkage merges it.

    Parameters
    ----------
    pearson
        Correlations, ``(n_regions, n_regions)``.

    Returns
    -------
    array
        Shape ``(n_regions, n_regions)``; symmetric and non-negative.
    """
    distances = np.maximum(squareform(1 - pearson, checks=False), 0)
    return np.asarray(squareform(distances - cophenet(linkage(distances, "single"))))
