import numpy as np
import pytest
from nilearn.signal import clean

from tdamci_bids.preprocess.units import convert_to_percent, estimate_baseline, find_dropout_regions

NOISE = np.random.default_rng(0).normal(size=(80, 6))
FLUCTUATIONS = NOISE - NOISE.mean(axis=0)
MEANS = np.array([900.0, 1000, 1000, 1400, 500, 100])


def test_convert_to_percent_agrees_with_nilearn():
    timeseries = MEANS + 5 * FLUCTUATIONS
    actual = convert_to_percent(timeseries, estimate_baseline(timeseries).means)
    np.testing.assert_allclose(actual, clean(timeseries, detrend=False, standardize="psc"))


def test_estimate_baseline_ignores_censored_volumes_and_missing_regions():
    timeseries = np.vstack([MEANS + FLUCTUATIONS, np.full(6, np.nan)])
    timeseries[:, 1] = np.nan
    expected = np.where(np.arange(6) == 1, np.nan, MEANS)
    np.testing.assert_allclose(estimate_baseline(timeseries).means, expected)


@pytest.mark.parametrize("offset", [0, 0.3, -1000, 10_000])
def test_estimate_baseline_finds_none_after_demeaning(offset):
    assert estimate_baseline(FLUCTUATIONS + offset) is None


def test_estimate_baseline_accepts_time_series_scaled_to_100():
    np.testing.assert_allclose(estimate_baseline(100 + FLUCTUATIONS).means, 100)


@pytest.mark.parametrize(("min_intensity", "expected"), [(0.3, [5, 6]), (0, [6])])
def test_find_dropout_regions_marks_dark_and_negative_regions(min_intensity, expected):
    timeseries = np.column_stack([MEANS + FLUCTUATIONS, FLUCTUATIONS[:, 0] - 1])
    dropout_mask = find_dropout_regions(estimate_baseline(timeseries), min_intensity)
    assert np.flatnonzero(dropout_mask).tolist() == expected
