import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit
from scipy.stats import mannwhitneyu, pearsonr, rankdata

from tdamci_bids.learn.adjusted_metrics import (
    compare_adjusted_auc,
    compare_partial_correlations,
    compute_adjusted_auc,
    compute_partial_correlation,
    fit_null_model,
)
from tdamci_bids.stats.auc import compute_paired_auc_difference
from tests.support.models import build_confounds


def simulate_scores(n_samples=200, seed=0):
    rng = np.random.default_rng(seed)
    ages = rng.normal(size=n_samples)
    y = rng.random(n_samples) < expit(ages)
    return 0.4 * y + ages + rng.normal(size=(2, 1, n_samples)), y, ages


def test_compute_adjusted_auc_without_confounds_matches_mann_whitney_test():
    (scores, _), y, _ = simulate_scores(60)
    expected = mannwhitneyu(scores[0, y], scores[0, ~y], method="asymptotic", use_continuity=False)
    estimate, p_value = compute_adjusted_auc(scores, fit_null_model(y, build_confounds(60)), 1.0)
    auc = expected.statistic / (y.sum() * (~y).sum())
    assert (estimate.value, p_value) == pytest.approx((auc, expected.pvalue))


def test_compute_adjusted_auc_matches_statsmodels_score_test():
    (scores, _), y, ages = simulate_scores()
    null_fit = sm.GLM(y, sm.add_constant(ages), family=sm.families.Binomial()).fit()
    expected = null_fit.score_test(exog_extra=rankdata(scores[0])[:, None])[1].item()
    null_model = fit_null_model(y, build_confounds(200, covariates=ages))
    assert compute_adjusted_auc(scores, null_model, 1.0)[1] == pytest.approx(expected, rel=0.1)


def test_compute_adjusted_auc_is_chance_if_covariate_determines_label():
    (scores, _), _, ages = simulate_scores()
    null_model = fit_null_model(ages > 0, build_confounds(200, covariates=ages))
    assert compute_adjusted_auc(scores + 5 * ages, null_model, 1.0)[1] > 0.05


def test_compute_adjusted_auc_ignores_site_offsets():
    (scores, _), y, ages = simulate_scores()
    null_model = fit_null_model(y, build_confounds(200, sites=ages > 0))
    shifted_estimate, _ = compute_adjusted_auc(scores + 10 * (ages > 0), null_model, 1.0)
    assert shifted_estimate == pytest.approx(compute_adjusted_auc(scores, null_model, 1.0)[0])


def test_compute_adjusted_auc_constant_scores_give_p_of_one():
    _, y, _ = simulate_scores()
    null_model = fit_null_model(y, build_confounds(200))
    assert compute_adjusted_auc(np.full((2, 200), 0.5), null_model, 1.0)[1] == 1


@pytest.mark.parametrize("site_count", [1, 4, 50])
def test_compute_adjusted_auc_confounded_scores_are_rarely_significant(site_count):
    rng = np.random.default_rng(1)
    p_values = []
    for _ in range(100):
        sites = rng.integers(site_count, size=150)
        ages = rng.normal(size=150)
        risk = ages + rng.normal(size=site_count)[sites]
        confounds = build_confounds(150, covariates=ages, sites=sites)
        null_model = fit_null_model(rng.random(150) < expit(risk), confounds)
        p_values.append(compute_adjusted_auc(risk + rng.normal(size=(1, 150)), null_model, 1)[1])
    assert np.mean(np.array(p_values) < 0.05) <= 0.06


def test_compare_adjusted_auc_without_confounds_matches_delong():
    (first, second), y, _ = simulate_scores()
    expected, _ = compute_paired_auc_difference(first, second, y, np.zeros(200, int), 1.0)
    actual, _ = compare_adjusted_auc(first, second, fit_null_model(y, build_confounds(200)), 1.0)
    assert actual == pytest.approx(expected, abs=1e-3)


def test_compute_partial_correlation_matches_correlation_of_residuals():
    (predictions, (y,)), _, ages = simulate_scores()
    residuals = [sm.OLS(v, sm.add_constant(ages)).fit().resid for v in (predictions[0], y)]
    null_model = fit_null_model(y, build_confounds(200, covariates=ages))
    expected = pearsonr(*residuals)
    assert compute_partial_correlation(predictions, null_model, 1.0)[0] == pytest.approx(
        (expected.statistic, *expected.confidence_interval()), abs=0.01
    )


def test_compare_partial_correlations_interval_covers_zero_difference():
    rng = np.random.default_rng(2)
    is_covered = []
    for _ in range(300):
        y, ages = rng.normal(size=(2, 80))
        null_model = fit_null_model(y + ages, build_confounds(80, covariates=ages))
        estimate, _ = compare_partial_correlations(
            *(y + rng.normal(size=(2, 1, 80))), null_model, 1
        )
        is_covered.append(estimate.low <= 0 <= estimate.high)
    assert 0.92 < np.mean(is_covered) < 0.98
