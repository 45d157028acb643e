from itertools import product

import numpy as np
import pytest
from scipy.stats import binomtest, mannwhitneyu, norm
from sklearn.metrics import roc_auc_score

from tdamci_bids.stats.auc import (
    compute_auc,
    compute_auc_interval,
    compute_null_variance,
    compute_paired_auc_difference,
    compute_wilson_interval,
)
from tdamci_bids.stats.permutations import generate_stratified_permutations

RNG = np.random.default_rng(0)
TIED_SCORES = RNG.integers(0, 5, 40).astype(float)
Y = RNG.random(40) < 0.4
STRATA = RNG.integers(0, 3, 40)


def test_compute_auc_counts_only_pairs_within_stratum():
    concordances = [
        0.5 + np.sign(TIED_SCORES[positive] - TIED_SCORES[negative]) / 2
        for positive, negative in product(np.flatnonzero(Y), np.flatnonzero(~Y))
        if STRATA[positive] == STRATA[negative]
    ]
    assert compute_auc(TIED_SCORES, Y, STRATA) == pytest.approx(np.mean(concordances))


def test_compute_auc_of_one_stratum_matches_scikit_learn():
    expected = roc_auc_score(Y, TIED_SCORES)
    assert compute_auc(TIED_SCORES, Y, np.zeros(40, int)) == pytest.approx(expected)


def test_compute_auc_without_mixed_stratum_is_nan():
    assert np.isnan(compute_auc(TIED_SCORES, Y, Y.astype(int)))


def test_compute_null_variance_matches_permutations():
    permuted_scores = generate_stratified_permutations(STRATA, 5000, 0).astype(float)
    expected = compute_auc(permuted_scores, Y, STRATA).var()
    assert compute_null_variance(Y, STRATA) == pytest.approx(expected, rel=0.05)


def test_compute_wilson_interval_matches_scipy():
    expected = binomtest(12, 14).proportion_ci(method="wilson")
    assert compute_wilson_interval(12 / 14, 14)[1:] == pytest.approx(tuple(expected))


@pytest.mark.parametrize("true_auc", [0.5, 0.75, 0.9])
@pytest.mark.parametrize("positive_count", [20, 50])
def test_compute_auc_interval_covers_a_binormal_auc(true_auc, positive_count):
    y = np.arange(100) < positive_count
    strata = np.zeros(100, int)
    scores = np.random.default_rng(0).normal(size=(2000, 100)) + 2**0.5 * norm.ppf(true_auc) * y
    null_variance = compute_null_variance(y, strata)
    intervals = [compute_auc_interval(a, null_variance, 1) for a in compute_auc(scores, y, strata)]
    assert 0.935 < np.mean([low <= true_auc <= high for _, low, high in intervals]) < 0.97


def test_compute_auc_interval_excludes_chance_when_the_rank_sum_test_rejects():
    strata = np.zeros(40, int)
    for scores in np.random.default_rng(0).normal(size=(100, 40)) + 0.6 * Y:
        auc = float(compute_auc(scores, Y, strata))
        _, low, high = compute_auc_interval(auc, compute_null_variance(Y, strata), 1)
        test = mannwhitneyu(scores[Y], scores[~Y], use_continuity=False, method="asymptotic")
        assert (low <= 0.5 <= high) == (test.pvalue >= 0.05)


def test_compute_auc_interval_of_a_perfect_auc_has_a_width():
    _, low, high = compute_auc_interval(1.0, compute_null_variance(Y, STRATA), 2)
    assert 0.5 < low < 0.9 < high == 1


def test_compute_paired_auc_difference_interval_covers_zero_difference():
    rng = np.random.default_rng(1)
    y = np.arange(80) % 2 == 1
    is_covered = []
    for _ in range(400):
        first, second = y + rng.normal(size=80) + rng.normal(size=(2, 1, 80))
        estimate, _ = compute_paired_auc_difference(first, second, y, np.arange(80) // 40, 1.0)
        is_covered.append(estimate.low <= 0 <= estimate.high)
    assert 0.92 < np.mean(is_covered) < 0.98
