import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm

from tdamci_bids.stats.reliability import compute_icc, compute_rank_correlation


def simulate_measurements(n_subjects, n_features):
    """Return two measurements whose true ICC is 0.5."""
    rng = np.random.default_rng(0)
    return rng.normal(size=(n_subjects, n_features)) + rng.normal(size=(2, n_subjects, n_features))


def test_compute_icc_equals_the_mean_squares_of_statsmodels():
    first, second = simulate_measurements(20, 1)
    second += 0.7
    table = pd.DataFrame(
        {
            "value": np.r_[first, second][:, 0],
            "subject": [*range(20)] * 2,
            "visit": [0] * 20 + [1] * 20,
        }
    )
    subject, visit, error = anova_lm(ols("value ~ C(subject) + C(visit)", table).fit())["mean_sq"]
    expected = (subject - error) / (subject + error + 2 * (visit - error) / 20)
    assert compute_icc(first, second, np.zeros(20, int))[0] == pytest.approx(expected)


def test_compute_icc_is_not_raised_by_site_offsets():
    first, second = simulate_measurements(200, 300)
    strata = np.arange(200) // 4
    offsets = 10.0 * strata[:, None]
    actual = np.median(compute_icc(first + offsets, second + offsets, strata))
    assert actual == pytest.approx(0.5, abs=0.02)


def test_compute_rank_correlation_equals_spearman_in_one_stratum():
    first, second = simulate_measurements(30, 1)
    actual = compute_rank_correlation(first, second[:, 0], np.zeros(30, int))
    assert actual[0] == pytest.approx(spearmanr(first[:, 0], second[:, 0]).statistic)
