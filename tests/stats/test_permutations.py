import numpy as np
import pytest
from scipy.stats import norm
from statsmodels.stats.multitest import multipletests

from tdamci_bids.stats.families import correct_after_omnibus
from tdamci_bids.stats.permutations import (
    combine_tests,
    compute_p_value,
    compute_tail_scores,
    correct_holm,
    correct_westfall_young,
    generate_stratified_permutations,
)

STRATA = np.array([0, 0, 0, 1, 1])


def test_stratified_permutations_stay_within_strata():
    assert (STRATA[generate_stratified_permutations(STRATA, 100, 0)] == STRATA).all()


def test_stratified_permutations_are_uniform():
    indices = generate_stratified_permutations(STRATA, 11999, 0)
    _, counts = np.unique(indices, axis=0, return_counts=True)
    np.testing.assert_allclose(counts, [1000] * 12, rtol=0.1)


def test_p_value_counts_rounding_errors_as_ties():
    assert compute_p_value(np.array([1, 1 - 1e-6, 0.5, 0.2], np.float32)) == 0.5


def test_westfall_young_is_independent_of_each_null_scale():
    statistics = np.random.default_rng(4).normal(size=(3, 1000))
    statistics[:, 0] = 0, 2.5, 3
    rescaled = statistics * [[100], [1], [0.01]]
    np.testing.assert_allclose(correct_westfall_young(rescaled), correct_westfall_young(statistics))


def test_westfall_young_matches_sidak_for_independent_tests():
    statistics = np.random.default_rng(5).normal(size=(5, 20000))
    statistics[:, 0] = norm.isf([0.01, 0.02, 0.1, 0.5, 0.9])
    expected = multipletests(norm.sf(statistics[:, 0]), method="holm-sidak")[1]
    np.testing.assert_allclose(correct_westfall_young(statistics), expected, rtol=0.15)


def test_westfall_young_finds_strong_effect_with_more_tests_than_permutations():
    statistics = np.random.default_rng(5).normal(size=(500, 200))
    statistics[0, 0] = 12
    assert correct_westfall_young(statistics)[0] == 1 / 200


def test_westfall_young_is_never_below_uncorrected_p_with_ties():
    statistics = np.random.default_rng(6).poisson(3, size=(50, 100)).astype(float)
    assert (correct_westfall_young(statistics) >= list(map(compute_p_value, statistics))).all()


def test_tail_scores_recover_exponential_p_value_beyond_permutations():
    statistics = np.random.default_rng(7).exponential(size=10000)
    statistics[0] = 20
    assert compute_tail_scores(statistics)[0] == pytest.approx(20, rel=0.15)


def test_tail_scores_of_constant_statistics_are_zero():
    assert not compute_tail_scores(np.zeros(100)).any()


def test_combine_tests_is_exact_when_any_permutation_is_observed():
    statistics = np.random.default_rng(8).chisquare(2, size=(4, 100))
    weights = np.array([4.0, 2, 1, 1])
    p_values = [
        compute_p_value(combine_tests(np.roll(statistics, shift, axis=1), weights))
        for shift in range(100)
    ]
    np.testing.assert_allclose(np.sort(p_values), np.arange(1, 101) / 100)


def test_holm_matches_statsmodels():
    p_values = np.random.default_rng(9).random(7) ** 3
    np.testing.assert_allclose(correct_holm(p_values), multipletests(p_values, method="holm")[1])


def test_holm_skips_nan():
    np.testing.assert_allclose(correct_holm(np.array([0.2, np.nan, 0.01])), [0.2, np.nan, 0.02])


@pytest.mark.parametrize(
    ("group_count", "expected"), [(3, [0.02, 0.03, 0.4]), (4, [0.02, 0.06, 0.4])]
)
def test_correct_after_omnibus_adds_holm_beyond_three_groups(group_count, expected):
    actual = correct_after_omnibus(np.array([0.001, 0.03, 0.4]), 0.02, group_count)
    np.testing.assert_allclose(actual, expected)
