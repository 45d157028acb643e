"""The intraclass correlation, and the rank correlation with a nuisance variable, within strata."""

import numpy as np
from scipy.stats import rankdata

from tdamci_bids.array_types import FloatArray, IntArray


def compute_icc(first: FloatArray, second: FloatArray, strata: IntArray) -> FloatArray:
    """Compute ICC(2,1) of Shrout and Fleiss (1979), for absolute agreement, for each feature.

    Differences between strata do not count as differences between subjects.

    Parameters
    ----------
    first, second
        Shape ``(n_subjects, n_features)``; two finite measurements of each subject.
    strata
        Shape ``(n_subjects,)``; there must be fewer strata than subjects.

    Returns
    -------
    array
        Shape ``(n_features,)``; NaN for a constant feature.
    """
    n_subjects = len(first)
    subject_means = _center_within_strata((first + second) / 2, strata)
    subject_dof = n_subjects - len(np.unique(strata))
    subject_mean_square = 2 * (subject_means**2).sum(axis=0) / subject_dof
    differences = second - first
    occasion_mean_square = n_subjects * differences.mean(axis=0) ** 2 / 2
    error_mean_square = differences.var(axis=0, ddof=1) / 2
    occasion_variance = (occasion_mean_square - error_mean_square) / n_subjects
    denominator = subject_mean_square + error_mean_square + 2 * occasion_variance
    numerator = subject_mean_square - error_mean_square
    return np.asarray(numerator / np.where(denominator > 1e-24, denominator, np.nan))


def compute_rank_correlation(
    features: FloatArray, variable: FloatArray, strata: IntArray
) -> FloatArray:
    """Compute Spearman's correlation of each feature with ``variable``, partial to the strata.

    Parameters
    ----------
    features
        Shape ``(n_subjects, n_features)``, finite.
    variable, strata
        Shape ``(n_subjects,)``.

    Returns
    -------
    array
        Shape ``(n_features,)``; NaN where either side is constant.
    """
    feature_ranks = _center_within_strata(rankdata(features, axis=0), strata)
    variable_ranks = _center_within_strata(rankdata(variable)[:, None], strata)
    norms = np.linalg.norm(feature_ranks, axis=0) * np.linalg.norm(variable_ranks)
    products = (feature_ranks * variable_ranks).sum(axis=0)
    return np.asarray(products / np.where(norms > 1e-9, norms, np.nan))


def _center_within_strata(values: FloatArray, strata: IntArray) -> FloatArray:
    """Subtract from each row of ``values`` the mean of its stratum."""
    centered = np.array(values, dtype=float)
    for stratum in np.unique(strata):
        centered[strata == stratum] -= centered[strata == stratum].mean(axis=0)
    return centered
