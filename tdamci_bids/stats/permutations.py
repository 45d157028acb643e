"""Permutations within strata, and p values from permutation distributions.

``statistics`` has one entry per permutation on its last axis, the observed value first, and large
values are evidence against the null hypothesis.
"""

import numpy as np
from scipy.special import logsumexp

from tdamci_bids.array_types import FloatArray, IntArray

ALPHA = 0.05  # the family-wise error rate of each question
# The same split of the subjects, summed in another order in float32, must count as a tie.
TIE_TOLERANCE = 1e-5
MIN_TAIL_SIZE = 20
TAIL_FRACTION = 0.02


def generate_stratified_permutations(strata: IntArray, count: int, seed: int) -> IntArray:
    """Draw ``count`` permutations of the subjects within ``strata``.

    Parameters
    ----------
    strata
        Shape ``(n_subjects,)``; stratum codes.
    count
        The number of random permutations.
    seed
        Determines them.

    Returns
    -------
    array
        Shape ``(count + 1, n_subjects)``; subject indices, the identity first.
    """
    rng = np.random.default_rng(seed)
    permutation_indices = np.tile(np.arange(len(strata), dtype=np.int32), (count + 1, 1))
    for stratum in np.unique(strata):
        members = np.flatnonzero(strata == stratum)
        permutation_indices[1:, members] = rng.permuted(permutation_indices[1:, members], axis=1)
    return permutation_indices


def compute_p_value(statistics: FloatArray) -> float:
    """Return the fraction of ``statistics`` that reach the observed one, which counts too."""
    return float(np.mean(_merge_ties(statistics) >= statistics[0]))


def correct_westfall_young(statistics: FloatArray) -> FloatArray:
    """Return family-wise p values by the step-down minimum p (Westfall and Young 1993).

    Each test is compared with its own null distribution, so their scales need not agree.

    Parameters
    ----------
    statistics
        Shape ``(n_tests, n_permutations + 1)``, on shared permutations.
    """
    observed_scores = np.array([compute_tail_scores(row)[0] for row in statistics])
    least_significant_first = np.argsort(observed_scores, kind="stable")
    corrected = np.empty(len(statistics))
    running_maximum = np.zeros(statistics.shape[-1])
    for index in least_significant_first:
        np.maximum(running_maximum, compute_tail_scores(statistics[index]), out=running_maximum)
        corrected[index] = np.mean(running_maximum >= observed_scores[index])
    most_significant_first = least_significant_first[::-1]
    corrected[most_significant_first] = np.maximum.accumulate(corrected[most_significant_first])
    return corrected


def combine_tests(statistics: FloatArray, weights: FloatArray) -> FloatArray:
    """Combine tests by the weighted harmonic mean of their p values (Wilson 2019).

    Parameters
    ----------
    statistics
        Shape ``(n_tests, n_permutations + 1)``, on shared permutations.
    weights
        Shape ``(n_tests,)``; roughly each test's fraction of the error rate, up to a factor.

    Returns
    -------
    array
        Shape ``(n_permutations + 1,)``; minus the logarithm of that mean, a new statistic.
    """
    scores = np.array([compute_tail_scores(row) for row in statistics])
    return np.asarray(logsumexp(scores, axis=0, b=weights[:, None] / weights.sum()))


def compute_tail_scores(statistics: FloatArray) -> FloatArray:
    """Return minus the logarithm of each permutation's p value within one test's ``statistics``.

    The largest values follow an exponential tail, fitted without the maximum. By ranks alone, a
    strong effect would tie with the best permutation of every other test. The scores treat all
    permutations alike, so a p value that is computed from them stays exact.
    """
    values = _merge_ties(statistics)
    count = len(values)
    order = np.argsort(values)
    ascending = values[order]
    scores = -np.log(1 - np.searchsorted(ascending, ascending) / count)

    tail_size = min(count // 2, max(MIN_TAIL_SIZE, int(TAIL_FRACTION * count)))
    excesses = ascending[count - tail_size :] - ascending[count - tail_size - 1]
    if tail_size > 1 and excesses[-2] > TIE_TOLERANCE * abs(ascending[-2]):
        # The maximum is censored at the second largest value.
        scale = (excesses[:-1].sum() + excesses[-2]) / (tail_size - 1)
        scores[count - tail_size :] = scores[count - tail_size - 1] + excesses / scale
    unsorted_scores = np.empty(count)
    unsorted_scores[order] = scores
    return unsorted_scores


def correct_holm(p_values: FloatArray) -> FloatArray:
    """Return the family-wise ``p_values`` by Holm's step-down method; NaN is not a test."""
    order = np.argsort(p_values, kind="stable")[: np.count_nonzero(~np.isnan(p_values))]
    corrected = np.full(len(p_values), np.nan)
    corrected[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.asarray(np.minimum(corrected, 1))


def _merge_ties(statistics: FloatArray) -> FloatArray:
    """Set the ``statistics`` that equal the observed one up to rounding to exactly that value."""
    values = np.asarray(statistics, dtype=float)
    return np.where(np.abs(values - values[0]) <= TIE_TOLERANCE * abs(values[0]), values[0], values)
