import tracemalloc
from itertools import combinations

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import pdist, squareform

from tdamci_bids.stats.design import build_design, build_mean_design
from tdamci_bids.stats.matrix_tests import run_dispersion_tests, run_matrix_test, run_region_tests
from tdamci_bids.stats.nuisance import encode_indicators, expand_motion, pool_small_strata
from tdamci_bids.stats.permanova import compute_gower_matrix
from tdamci_bids.stats.permutations import compute_p_value
from tdamci_bids.stats.ranksum import compute_ranksum_p_value
from tdamci_bids.stats.studentized import PermutedDesign

SIMULATION_COUNT = 150
MAX_NULL_RATE = 0.1  # 5 % plus 2.8 standard errors


def permute_groups(groups, *, strata=None, covariates=None, clusters=None, count=99, seed=0):
    strata = np.zeros(len(groups), int) if strata is None else strata
    covariates = np.empty((len(groups), 0)) if covariates is None else covariates
    design = build_design(encode_indicators(groups)[:, 1:], strata, covariates, clusters=clusters)
    return PermutedDesign(design, count, seed)


def compute_feature_p_value(features, permuted_design):
    result = run_matrix_test(features @ features.T, permuted_design)
    return compute_p_value(result.location.statistics)


def run_dispersion_test(features, permuted_design):
    matrix_result = run_matrix_test(features @ features.T, permuted_design)
    return run_dispersion_tests([matrix_result], permuted_design)[0]


def measure_rejection_rate(simulate_p_value):
    rngs = map(np.random.default_rng, range(SIMULATION_COUNT))
    return np.mean([simulate_p_value(rng) <= 0.05 for rng in rngs])


@pytest.mark.integration
@pytest.mark.parametrize("group_count", [2, 3])
def test_matrix_test_matches_scikit_bio_for_equal_groups(group_count):
    import skbio

    groups = np.arange(48) % group_count
    points = np.random.default_rng(0).normal(size=(48, 6)) + 0.2 * groups[:, None]
    distances = squareform(pdist(points, "cityblock"))
    expected = skbio.stats.distance.permanova(
        skbio.DistanceMatrix(distances), groups, permutations=9999, seed=0
    )
    permuted_design = permute_groups(groups, count=9999)
    actual = run_matrix_test(compute_gower_matrix(distances), permuted_design).location
    assert (actual.pseudo_f, compute_p_value(actual.statistics)) == (
        pytest.approx(expected["test statistic"]),
        pytest.approx(expected["p-value"], abs=0.02),
    )


def test_matrix_test_pseudo_f_matches_least_squares_with_covariates():
    rng = np.random.default_rng(1)
    groups, strata = rng.integers(0, 2, 30), rng.integers(0, 3, 30)
    covariates = rng.normal(size=(30, 2))
    features = rng.normal(size=(30, 4)) + covariates[:, :1]
    reduced_model = np.column_stack([np.eye(3)[strata], covariates])
    reduced_error = np.linalg.lstsq(reduced_model, features)[1].sum()
    full_error = np.linalg.lstsq(np.column_stack([reduced_model, groups]), features)[1].sum()
    permuted_design = permute_groups(groups, strata=strata, covariates=covariates)
    actual = run_matrix_test(features @ features.T, permuted_design).location
    assert actual.pseudo_f == pytest.approx((reduced_error - full_error) / (full_error / 24))


def test_matrix_test_matches_enumeration_of_small_sample():
    values = np.array([0.1, 0.5, 0.9, 1.7, 0.8, 1.9, 2.3, 2.2])
    splits = combinations(range(8), 4)
    deviations = np.array([abs(values[list(split)].mean() - values.mean()) for split in splits])
    expected = np.mean(deviations >= deviations[0] - 1e-12)
    actual = compute_feature_p_value(
        values[:, None], permute_groups(np.arange(8) // 4, count=19999)
    )
    assert actual == pytest.approx(expected, abs=0.006)


def test_mean_design_matches_scipy_sign_flip_test():
    changes = np.random.default_rng(2).normal(0.6, size=12)
    expected = stats.permutation_test((changes,), np.mean, permutation_type="samples").pvalue
    permuted_design = PermutedDesign(build_mean_design(np.empty((12, 0))), 19999, 0)
    actual = compute_feature_p_value(changes[:, None], permuted_design)
    assert actual == pytest.approx(expected, abs=0.006)


@pytest.mark.parametrize(("is_adjusted", "is_calibrated"), [(True, True), (False, False)])
def test_mean_design_adjusts_for_systematic_change_in_motion(is_adjusted, is_calibrated):
    def simulate(rng):
        motion_change = rng.normal(0.7, size=(30, 1))
        design = build_mean_design(motion_change[:, : int(is_adjusted)])
        changes = motion_change + rng.normal(size=(30, 5))
        return compute_feature_p_value(changes, PermutedDesign(design, 99, 0))

    assert (measure_rejection_rate(simulate) <= MAX_NULL_RATE) == is_calibrated


@pytest.mark.parametrize("stratum_count", [1, 12])
def test_matrix_test_is_calibrated_for_small_group_with_larger_spread(stratum_count):
    groups = (np.arange(60) % 5 == 0).astype(int)
    permuted_design = permute_groups(groups, strata=np.arange(60) * stratum_count // 60)

    def simulate(rng):
        features = rng.normal(size=(60, 100)) * (1 + 0.5 * groups[:, None])
        return compute_feature_p_value(features, permuted_design)

    assert measure_rejection_rate(simulate) <= MAX_NULL_RATE


def test_pseudo_f_is_inflated_for_small_group_with_larger_spread():
    groups = (np.arange(60) % 5 == 0).astype(int)
    features = np.random.default_rng(0).normal(size=(60, 100)) * (1 + 0.5 * groups[:, None])
    actual = run_matrix_test(features @ features.T, permute_groups(groups)).location
    assert actual.pseudo_f > stats.f.isf(0.05, 100, 5800)


@pytest.mark.parametrize(
    ("site_model", "is_calibrated"), [("strata", True), ("clusters", True), (None, False)]
)
def test_matrix_test_allows_for_sites_that_differ_in_group_mix(site_model, is_calibrated):
    sites = np.arange(60) // 3

    def simulate(rng):
        groups = rng.random(60) < np.where(sites % 2, 0.85, 0.15)
        features = rng.normal(size=(60, 50)) + rng.normal(size=(20, 50))[sites]
        options = {site_model: sites} if site_model else {}
        return compute_feature_p_value(features, permute_groups(groups, **options))

    assert (measure_rejection_rate(simulate) <= MAX_NULL_RATE) == is_calibrated


@pytest.mark.parametrize(("column_count", "is_calibrated"), [(3, True), (1, False)])
def test_expand_motion_removes_nonlinear_confounding(column_count, is_calibrated):
    def simulate(rng):
        log_fd = rng.normal(size=80)
        groups = log_fd + 0.5 * rng.normal(size=80) > 0
        covariates = expand_motion(0.1 * np.exp(log_fd))[:, :column_count]
        features = log_fd[:, None] + rng.normal(size=(80, 5))
        return compute_feature_p_value(features, permute_groups(groups, covariates=covariates))

    assert (measure_rejection_rate(simulate) <= MAX_NULL_RATE) == is_calibrated


@pytest.mark.parametrize(
    ("site_size", "follows_site", "expected"),
    [(2, False, True), (2, True, False), (4, False, False)],
)
def test_pool_small_strata_needs_many_sites_unrelated_to_outcome(site_size, follows_site, expected):
    sites = np.arange(80) // site_size
    groups = (sites if follows_site else np.arange(80)) % 2
    actual = pool_small_strata(sites, np.zeros(80, int), sites, encode_indicators(groups))
    assert actual.tolist() == [expected] * 80


def test_matrix_test_leaves_out_subjects_with_missing_distances():
    groups = np.arange(20) % 2
    distances = squareform(pdist(np.random.default_rng(3).normal(size=(20, 3))))
    expected = run_matrix_test(compute_gower_matrix(distances[3:, 3:]), permute_groups(groups[3:]))
    distances[:3] = distances[:, :3] = np.nan
    actual = run_matrix_test(compute_gower_matrix(distances), permute_groups(groups))
    assert actual.location.pseudo_f == pytest.approx(expected.location.pseudo_f)


@pytest.mark.parametrize("missing_count", [10, 20])
def test_matrix_test_is_impossible_without_one_group(missing_count):
    products = np.eye(20)
    products[:missing_count] = products[:, :missing_count] = np.nan
    result = run_matrix_test(compute_gower_matrix(products), permute_groups(np.arange(20) // 10))
    assert result.location.statistics is None


@pytest.mark.parametrize("value", [0.0, 3.7])
def test_matrix_test_of_constant_features_has_p_value_one(value):
    features = np.full((20, 3), value)
    assert compute_feature_p_value(features, permute_groups(np.arange(20) % 2)) == 1


@pytest.mark.parametrize("factor", [1e-30, 1e30])
def test_matrix_test_is_independent_of_feature_scale(factor):
    features = np.random.default_rng(4).normal(size=(20, 3))
    permuted_design = permute_groups(np.arange(20) % 2)
    expected = compute_feature_p_value(features, permuted_design)
    assert compute_feature_p_value(factor * features, permuted_design) == expected


@pytest.mark.parametrize("factor", [0.5, 2])
def test_dispersion_effect_has_sign_of_spread_difference(factor):
    groups = np.arange(60) % 2
    features = np.random.default_rng(2).normal(size=(60, 5)) * factor ** groups[:, None]
    result = run_dispersion_test(features, permute_groups(groups))
    assert (compute_p_value(result.statistics), result.effect_size > 0) == (0.01, factor > 1)


@pytest.mark.parametrize("shift", [0, 2])
def test_dispersion_test_is_calibrated_for_shifted_small_group(shift):
    groups = (np.arange(40) % 4 == 0).astype(int)
    permuted_design = permute_groups(groups)

    def simulate(rng):
        features = rng.normal(size=(40, 30)) + shift * groups[:, None]
        return compute_p_value(run_dispersion_test(features, permuted_design).statistics)

    assert measure_rejection_rate(simulate) <= MAX_NULL_RATE


def test_region_tests_equal_matrix_tests_of_each_row():
    rng = np.random.default_rng(5)
    features = rng.normal(size=(30, 10))
    features[0, 0] = np.nan
    permuted_design = permute_groups(np.arange(30) % 3, covariates=rng.normal(size=(30, 2)))
    matrices = np.array([squareform(row, checks=False) for row in features])
    matrices[0] = np.nan
    for index, actual in enumerate(run_region_tests(features, permuted_design)):
        rows = matrices[:, index]
        expected = run_matrix_test(rows @ rows.T, permuted_design).location
        np.testing.assert_allclose(
            [actual.pseudo_f, *actual.statistics],
            [expected.pseudo_f, *expected.statistics],
            rtol=1e-4,
        )


def test_region_tests_of_212_regions_allocate_under_100_mb():
    features = np.random.default_rng(6).normal(size=(20, 212 * 211 // 2))
    permuted_design = permute_groups(np.arange(20) % 2, count=2999)
    tracemalloc.start()
    run_region_tests(features, permuted_design)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 100e6  # all permutations at once would take 268 MB


def test_ranksum_compares_within_group_distances():
    points = np.random.default_rng(7).normal(size=(12, 2))
    expected = stats.ranksums(pdist(points[:5]), pdist(points[5:])).pvalue
    actual = compute_ranksum_p_value(squareform(pdist(points)), np.arange(12) >= 5)
    assert actual == pytest.approx(expected)
