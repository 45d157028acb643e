"""The area under the ROC curve within strata, and its confidence intervals.

A ``variance_inflation`` multiplies the variance that independent test subjects would give.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata

from tdamci_bids.array_types import BoolArray, FloatArray, IntArray

CRITICAL_Z = float(ndtri(0.975))
_BRACKET_MARGIN = 1e-12  # excludes the trivial root at an observed AUC of 1


class Estimate(NamedTuple):
    """A value with its 95 % confidence interval."""

    value: float
    low: float
    high: float


UNDEFINED_ESTIMATE = Estimate(np.nan, np.nan, np.nan)


def rank_within_groups(scores: FloatArray, groups: IntArray) -> FloatArray:
    """Return the mid-ranks, from 1, of ``scores`` ``(..., n_samples)`` inside each group."""
    group_sizes = np.bincount(groups)
    offsets = np.cumsum(group_sizes) - group_sizes
    sort_keys = groups * len(groups) + rankdata(scores, axis=-1)
    return np.asarray(rankdata(sort_keys, axis=-1) - offsets[groups])


def count_classes(y: BoolArray, strata: IntArray) -> tuple[FloatArray, FloatArray]:
    """Return the number of negative and of positive subjects in each stratum."""
    return np.bincount(strata, ~y).astype(float), np.bincount(strata, y).astype(float)


def compute_auc(scores: FloatArray, y: BoolArray, strata: IntArray) -> FloatArray:
    """Compute the fraction of same-stratum pairs in which the positive subject scores higher.

    Parameters
    ----------
    scores
        Shape ``(n_samples,)`` or ``(n_repeats, n_samples)``. A tie counts as a half.
    y
        Shape ``(n_samples,)``; True for the positive class.
    strata
        Shape ``(n_samples,)``; indices from 0.

    Returns
    -------
    FloatArray
        One value for each repeat; NaN if no stratum has both classes.
    """
    negative_counts, positive_counts = count_classes(y, strata)
    rank_sums = rank_within_groups(scores, strata) @ y
    concordant_pairs = rank_sums - positive_counts @ (positive_counts + 1) / 2
    return np.asarray(concordant_pairs / (negative_counts @ positive_counts or np.nan))


def compute_null_variance(y: BoolArray, strata: IntArray) -> float:
    """Return the exact variance of the AUC within ``strata`` under permutations of ``y``."""
    negative_counts, positive_counts = count_classes(y, strata)
    pair_counts = negative_counts * positive_counts
    rank_sum_variance = pair_counts @ (negative_counts + positive_counts + 1) / 12
    return float(rank_sum_variance / (pair_counts.sum() ** 2 or np.nan))


def compute_auc_interval(auc: float, null_variance: float, variance_inflation: float) -> Estimate:
    """Return the score interval of ``auc``, which excludes 0.5 exactly if the z-test rejects.

    The variance falls from its null value as in Newcombe's (2006) method 5; a proportion's falls
    more slowly, which would make the interval of a high AUC too wide. Unlike an interval from the
    observed scores, it does not collapse at an AUC of 1.
    """
    if np.isnan(auc + null_variance):
        return Estimate(auc, np.nan, np.nan)
    group_size = max(1 / (6 * null_variance), 1)  # of two equal groups with about that variance
    scale = null_variance * variance_inflation / _compute_relative_variance(0.5, group_size)

    def find_lower_bound(observed: float) -> float:
        def compute_excess(bound: float) -> float:
            variance = scale * _compute_relative_variance(bound, group_size)
            return observed - bound - CRITICAL_Z * math.sqrt(variance)

        if observed <= 2 * _BRACKET_MARGIN:
            return 0.0
        return float(brentq(compute_excess, 0, observed - _BRACKET_MARGIN))

    return Estimate(auc, find_lower_bound(auc), 1 - find_lower_bound(1 - auc))


def _compute_relative_variance(auc: float, group_size: float) -> float:
    """Return Hanley and McNeil's (1982) variance of ``auc``, times the number of pairs."""
    return auc * (1 - auc) * (1 + (group_size - 1) * ((1 - auc) / (2 - auc) + auc / (1 + auc)))


def compute_superiority_p_value(z_score: float) -> float:
    """Return twice the upper tail, which is below 0.05 if a 95 % interval is above the null."""
    return float(np.minimum(2 * ndtr(-z_score), 1))


def compute_wilson_interval(fraction: float, trial_count: float) -> Estimate:
    """Return Wilson's score interval for a ``fraction`` of ``trial_count`` independent trials."""
    weight = CRITICAL_Z**2 / trial_count
    center = (fraction + weight / 2) / (1 + weight)
    half_width = np.sqrt(weight * fraction * (1 - fraction) + weight**2 / 4) / (1 + weight)
    low, high = np.clip([center - half_width, center + half_width], 0, 1).tolist()
    return Estimate(fraction, low, high)


def compute_wald_interval(value: float, variance: float) -> tuple[Estimate, float]:
    """Return the normal interval of ``value``, and its two-sided p value against 0."""
    standard_error = float(np.sqrt(max(variance, 1e-24)))
    half_width = CRITICAL_Z * standard_error
    p_value = float(2 * ndtr(-abs(value) / standard_error))
    return Estimate(value, value - half_width, value + half_width), p_value


def count_concordant_pairs(scores: FloatArray, y: BoolArray, strata: IntArray) -> FloatArray:
    """Count, for each subject, the correctly ordered pairs with the stratum's other class."""
    lower_counts = rank_within_groups(scores, strata) - rank_within_groups(scores, 2 * strata + y)
    return np.where(y, lower_counts, count_partners(y, strata) - lower_counts)


def count_partners(y: BoolArray, strata: IntArray) -> FloatArray:
    """Count, for each subject, the subjects of the other class in the same stratum."""
    negative_counts, positive_counts = count_classes(y, strata)
    return np.where(y, negative_counts[strata], positive_counts[strata])


def compute_paired_auc_difference(
    scores: FloatArray,
    other_scores: FloatArray,
    y: BoolArray,
    strata: IntArray,
    variance_inflation: float,
) -> tuple[Estimate, float]:
    """Return the AUC of ``scores`` minus that of ``other_scores``, and its two-sided p value.

    Both have the shape ``(n_repeats, n_samples)``. The variance is DeLong's (1988) for one
    repeat, averaged over the repeats and inflated.
    """
    partner_counts = count_partners(y, strata)
    pair_count = partner_counts[y].sum()
    if pair_count == 0:
        return UNDEFINED_ESTIMATE, np.nan
    gains = count_concordant_pairs(scores, y, strata)
    gains -= count_concordant_pairs(other_scores, y, strata)
    differences = gains[:, y].sum(axis=1) / pair_count
    influences = (gains - differences[:, None] * partner_counts) / pair_count
    variance = max((influences**2).sum(axis=1).mean(), 1 / pair_count**2)
    estimate, p_value = compute_wald_interval(
        float(differences.mean()), variance_inflation * variance
    )
    return Estimate(*np.clip(estimate, -1, 1).tolist()), p_value
