"""Correlation estimates, and the graph of positive partial correlations."""

from typing import Literal

import numpy as np

from tdamci_bids.array_types import FloatArray

Covariance = Literal["ledoit-wolf", "empirical"]

_MAX_CONDITION_NUMBER = 1e12


def compute_correlation(series: FloatArray, covariance: Covariance = "ledoit-wolf") -> FloatArray:
    """Estimate the correlation matrix of ROI time series.

    Parameters
    ----------
    series
        Shape ``(n_volumes, n_regions)``; finite, with no constant column.
    covariance
        The estimator. Shrinkage preserves the signs of the Pearson correlations.

    Returns
    -------
    array
        Shape ``(n_regions, n_regions)``.
    """
    n_volumes, n_regions = series.shape
    z_scores = (series - series.mean(axis=0)) / series.std(axis=0)
    pearson = z_scores.T @ z_scores / n_volumes
    if covariance == "empirical":
        return np.asarray(pearson)
    # Ledoit and Wolf (2004): the sampling error divided by the squared distance from the identity.
    identity = np.eye(n_regions)
    sampling_error = (np.mean((z_scores**2).sum(axis=1) ** 2) - (pearson**2).sum()) / n_volumes
    distance = ((pearson - identity) ** 2).sum()
    shrinkage = min(max(sampling_error, 0.0) / distance, 1.0) if distance > 0 else 0.0
    return np.asarray((1 - shrinkage) * pearson + shrinkage * identity)


def positive_graph(series: FloatArray, covariance: Covariance = "ledoit-wolf") -> FloatArray:
    """Return the partial correlations where both they and the Pearson correlations are positive.

    Parameters
    ----------
    series
        Shape ``(n_volumes, n_regions)``; finite, with no constant column.
    covariance
        The covariance estimator.

    Returns
    -------
    array
        Shape ``(n_regions, n_regions)``; symmetric, with 0 for all other pairs and the diagonal.
    """
    n_volumes, n_regions = series.shape
    if n_regions < 2:
        return np.zeros((n_regions, n_regions))
    correlation = compute_correlation(series, covariance)
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    if eigenvalues[0] < eigenvalues[-1] / _MAX_CONDITION_NUMBER:
        raise np.linalg.LinAlgError(
            f"the covariance matrix of {n_regions} ROIs over {n_volumes} volumes is singular"
        )
    precision = (eigenvectors / eigenvalues) @ eigenvectors.T
    scales = np.sqrt(np.diag(precision))
    partial_correlation = -precision / np.outer(scales, scales)
    is_edge = (correlation > 0) & (partial_correlation > 0)
    upper_triangle = np.triu(np.where(is_edge, partial_correlation, 0.0), 1)
    return upper_triangle + upper_triangle.T
