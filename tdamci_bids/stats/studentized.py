"""A studentized PERMANOVA statistic under the permutations of a design.

With the adjusted inner products G of the subjects and a tested direction x, the statistic is
x'Gx divided by an estimate of its null expectation that lets every subject have its own variance.
It is the multivariate analog of Welch's t squared (Alekseyenko 2016), and is about 1 without an
effect. The variances are the unbiased estimates of Cattaneo, Jansson and Newey (2018), extended
by the covariances within clusters.

The tested directions are permuted and then adjusted again (Dekker et al. 2007; "Smith" in Winkler
et al. 2014), so the cost of a test does not grow with the number of covariates.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import csr_array

from tdamci_bids.array_types import FloatArray, IntArray
from tdamci_bids.stats.design import NO_CLUSTER, Design
from tdamci_bids.stats.permutations import generate_stratified_permutations

MAX_CHUNK_VALUES = 2**21  # in any temporary array that has a row per permutation
VARIANCE_RIDGE = 1e-4  # the variances of a stratum of two are identified only in their sum
MIN_VARIANCE_FRACTION = 0.1  # of the pooled variance; an unbiased estimate can be negative


class PermutedDesign:
    """The tested directions of a design under each permutation, shared by all of its tests.

    Every method returns statistics whose last axis has ``permutation_count + 1`` entries, the
    observed one first. They are float32, which halves the time of the matrix products.

    Parameters
    ----------
    design
        A testable design.
    permutation_count
        The number of random permutations, or of sign flips if the design has no strata.
    seed
        Determines them.
    """

    def __init__(self, design: Design, permutation_count: int, seed: int) -> None:
        self.design = design
        self.permutation_count = permutation_count
        self._directions = _permute_directions(design, permutation_count, seed)
        self._first, self._second = _list_covariance_terms(design.clusters)
        self._term_factor = cho_factor(_build_term_matrix(design, self._first, self._second))
        self._term_weights = np.empty((permutation_count + 1, len(self._first)), np.float32)
        for chunk in self._iterate_chunks(len(self._first)):
            directions = self._directions[chunk]
            products = directions[:, :, self._first] * directions[:, :, self._second]
            self._term_weights[chunk] = products.sum(axis=1)
        self._squared_norms = self._term_weights[:, : design.subject_count].sum(axis=1)

    def compute_kernel_statistics(self, inner_products: FloatArray) -> FloatArray:
        """Test adjusted ``inner_products``, of shape ``(n_subjects, n_subjects)``."""
        kernel = _normalize_values(inner_products)
        explained = np.empty((len(self._directions), 1), np.float32)
        for chunk in self._iterate_chunks(len(kernel)):
            directions = self._directions[chunk]
            weighted = self._project_columns(chunk, kernel).reshape(directions.shape)
            explained[chunk, 0] = np.einsum("pki,pki->p", weighted, directions)
        terms = kernel[self._first, self._second][:, None]
        return self._studentize_sums(
            explained, slice(None), *self._estimate_variances(terms)
        ).ravel()

    def compute_set_statistics(self, residuals: FloatArray, membership: csr_array) -> FloatArray:
        """Test the Euclidean distances over each of several sets of features.

        Parameters
        ----------
        residuals
            Shape ``(n_subjects, n_features)``; adjusted features.
        membership
            Shape ``(n_features, n_sets)``; 1 where a feature belongs to a set.

        Returns
        -------
        array
            Shape ``(n_sets, permutation_count + 1)``.
        """
        features = _normalize_values(residuals)
        membership = membership.astype(np.float32)
        variances = self._estimate_variances(
            (features[self._first] * features[self._second]) @ membership
        )
        statistics = np.empty((membership.shape[1], len(self._directions)), np.float32)
        for chunk in self._iterate_chunks(features.shape[1]):
            explained = self._compute_explained(chunk, features) @ membership
            statistics[:, chunk] = self._studentize_sums(explained, chunk, *variances)
        return statistics

    def iterate_column_statistics(self, residuals: FloatArray) -> Iterator[FloatArray]:
        """Test each column of ``residuals`` alone, and yield a chunk of permutations at a time."""
        features = standardize_columns(residuals).astype(np.float32)
        variances = self._estimate_variances(features[self._first] * features[self._second])
        for chunk in self._iterate_chunks(features.shape[1]):
            yield self._studentize_sums(self._compute_explained(chunk, features), chunk, *variances)

    def compute_column_statistics(self, residuals: FloatArray) -> FloatArray:
        """Return all chunks of `iterate_column_statistics`, with one row per column."""
        return np.hstack(list(self.iterate_column_statistics(residuals)))

    def _iterate_chunks(self, feature_count: int) -> Iterator[slice]:
        """Split the permutations so that ``feature_count`` values per direction fit in a chunk."""
        row_count, direction_count, subject_count = self._directions.shape
        size = max(1, MAX_CHUNK_VALUES // (direction_count * max(feature_count, subject_count)))
        return (slice(start, start + size) for start in range(0, row_count, size))

    def _project_columns(self, chunk: slice, columns: FloatArray) -> FloatArray:
        """Multiply the directions of ``chunk`` by ``columns``, in one matrix product."""
        directions = self._directions[chunk]
        projected = directions.reshape(-1, len(columns)) @ columns
        return np.asarray(projected.reshape(*directions.shape[:2], -1))

    def _compute_explained(self, chunk: slice, features: FloatArray) -> FloatArray:
        """Return the explained sums of squares, of shape ``(n_permutations, n_features)``."""
        projected = self._project_columns(chunk, features)
        return np.asarray(np.einsum("pkf,pkf->pf", projected, projected))

    def _estimate_variances(self, terms: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return each test's covariance terms and pooled variance from its residual products."""
        subject_count, nuisance_rank = self.design.nuisance_basis.shape
        pooled_variances = terms[:subject_count].sum(axis=0) / (subject_count - nuisance_rank)
        return cho_solve(self._term_factor, terms).astype(np.float32), pooled_variances

    def _studentize_sums(
        self, explained: FloatArray, chunk: slice, terms: FloatArray, pooled_variances: FloatArray
    ) -> FloatArray:
        """Divide ``explained`` by its null expectation, and return one row per test."""
        expected = self._term_weights[chunk] @ terms
        minimum = np.outer(self._squared_norms[chunk], MIN_VARIANCE_FRACTION * pooled_variances)
        np.maximum(expected, minimum, out=expected)
        return np.asarray((explained / np.maximum(expected, 1e-20, out=expected)).T)


def standardize_columns(residuals: FloatArray) -> FloatArray:
    """Scale each column of ``residuals`` to a norm of 1; a column of zeros stays as it is."""
    norms = np.linalg.norm(residuals, axis=0)
    return np.asarray(residuals / np.where(norms > 0, norms, 1))


def _normalize_values(values: FloatArray) -> FloatArray:
    """Scale ``values`` to at most 1 in magnitude, and convert them to float32."""
    return np.asarray(values / (np.abs(values).max(initial=0) or 1), dtype=np.float32)


def _permute_directions(design: Design, permutation_count: int, seed: int) -> FloatArray:
    """Return adjusted directions of shape ``(permutation_count + 1, k, n_subjects)``."""
    basis = design.tested_basis
    rng = np.random.default_rng(seed)
    directions = np.empty((permutation_count + 1, *basis.T.shape), np.float32)
    directions[0] = basis.T
    chunk_size = max(1, MAX_CHUNK_VALUES // basis.size)
    for start in range(1, permutation_count + 1, chunk_size):
        count = min(chunk_size, permutation_count + 1 - start)
        if design.strata is None:
            permuted = basis[:, None, :] * rng.choice([-1, 1], size=(len(basis), count, 1))
        else:
            chunk_seed = int(rng.integers(2**63))
            indices = generate_stratified_permutations(design.strata, count, chunk_seed)
            permuted = basis[indices[1:].T]
        adjusted = design.residualize(permuted.reshape(len(basis), -1))
        directions[start : start + count] = adjusted.T.reshape(count, *basis.T.shape)
    return directions


def _list_covariance_terms(clusters: IntArray) -> tuple[IntArray, IntArray]:
    """Return the row and column of each variance, then of each covariance within ``clusters``."""
    shares_cluster = (clusters[:, None] == clusters) & (clusters != NO_CLUSTER)
    first, second = np.nonzero(np.triu(shares_cluster, 1))
    diagonal = np.arange(len(clusters))
    return np.concatenate([diagonal, first]), np.concatenate([diagonal, second])


def _build_term_matrix(design: Design, first: IntArray, second: IntArray) -> FloatArray:
    """Return the matrix that maps covariance terms to the expected products of residuals."""
    projector = design.residualize(np.eye(design.subject_count))
    matrix = projector[np.ix_(first, first)] * projector[np.ix_(second, second)]
    matrix += projector[np.ix_(first, second)] * projector[np.ix_(second, first)]
    return np.asarray(matrix / 2 + VARIANCE_RIDGE * np.eye(len(first)))
