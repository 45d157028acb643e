"""Correlation matrices in the tangent space at their arithmetic mean (Varoquaux et al. 2010)."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import eigh

from tdamci_bids.array_types import FloatArray

_MIN_EIGENVALUE = 1e-3


def compute_tangent_reference(correlations: FloatArray) -> FloatArray:
    """Average ``correlations``, of shape ``(n_samples, n_regions, n_regions)``, ignoring NaN."""
    is_known = ~np.isnan(correlations)
    sums = correlations.sum(axis=0, where=is_known, dtype=float)
    mean = sums / np.maximum(is_known.sum(axis=0), 1)
    np.fill_diagonal(mean, 1)
    return _map_eigenvalues(lambda eigenvalues: eigenvalues, mean)


def project_to_tangent_space(correlations: FloatArray, reference: FloatArray) -> FloatArray:
    """Return the upper triangle of each whitened matrix's logarithm: ``(n_samples, n_pairs)``."""
    whitening = _map_eigenvalues(lambda eigenvalues: eigenvalues**-0.5, reference)
    whitening = whitening.astype(np.float32)
    upper_indices = np.flatnonzero(np.triu(np.ones_like(reference), 1))
    vectors = np.empty((len(correlations), len(upper_indices)), np.float32)
    for index, correlation in enumerate(correlations):
        whitened = whitening @ _impute_missing_regions(correlation, reference) @ whitening
        vectors[index] = _map_eigenvalues(np.log, whitened).ravel()[upper_indices]
    return vectors


def _map_eigenvalues(
    function: Callable[[FloatArray], FloatArray], matrix: FloatArray
) -> FloatArray:
    """Apply ``function`` to the eigenvalues of the symmetric ``matrix``."""
    # numpy's eigh computes in float64 whatever the input's type.
    eigenvalues, eigenvectors = eigh(matrix, driver="evd", check_finite=False)
    mapped_eigenvalues = function(np.maximum(eigenvalues, _MIN_EIGENVALUE))
    return np.asarray((eigenvectors * mapped_eigenvalues) @ eigenvectors.T)


def _impute_missing_regions(correlation: FloatArray, reference: FloatArray) -> FloatArray:
    """Regress missing ROIs on the others as in ``reference``, which keeps the matrix definite."""
    is_observed = ~np.isnan(np.diag(correlation))
    if is_observed.all():
        return correlation.astype(np.float32, copy=False)
    observed_block = np.ix_(is_observed, is_observed)
    coefficients = np.linalg.solve(reference[observed_block], reference[is_observed])
    deviation = correlation[observed_block] - reference[observed_block]
    return np.asarray(reference + coefficients.T @ deviation @ coefficients, dtype=np.float32)
