"""The paper's rank-sum test, kept for comparison only."""

import numpy as np
from scipy.spatial.distance import squareform
from scipy.stats import ranksums

from tdamci_bids.array_types import BoolArray, FloatArray


def compute_ranksum_p_value(distances: FloatArray, is_second_group: BoolArray) -> float:
    """Compare the distances within one group with those within the other.

    Distances that share a subject are not independent, so this p value is far too small.

    Parameters
    ----------
    distances
        Shape ``(n_subjects, n_subjects)``; a subject whose diagonal entry is NaN is left out.
    is_second_group
        Shape ``(n_subjects,)``.
    """
    is_available = ~np.isnan(np.diag(distances))
    group_masks = [is_available & ~is_second_group, is_available & is_second_group]
    if min(mask.sum() for mask in group_masks) < 2:
        return np.nan
    samples = [squareform(distances[np.ix_(mask, mask)], checks=False) for mask in group_masks]
    return float(ranksums(*samples).pvalue)
