import numpy as np
import pytest
from nilearn.signal import clean

from tdamci_bids.errors import InvalidDataError
from tdamci_bids.preprocess.denoise import TemporalFilter, build_regressor, regress_confounds


def test_regress_confounds_agrees_with_nilearn_on_the_retained_volumes():
    rng = np.random.default_rng(0)
    confounds = rng.normal(size=(80, 8))
    sample_mask = rng.random(80) > 0.2
    timeseries = rng.normal(size=(80, 5)) + confounds[:, :5]
    cleaned = clean(
        timeseries[sample_mask],
        confounds=confounds[sample_mask],
        detrend=False,
        standardize=None,
        filter=False,
    )
    expected = np.full_like(timeseries, np.nan)
    expected[sample_mask] = cleaned - cleaned.mean(axis=0)
    np.testing.assert_allclose(
        regress_confounds(timeseries, confounds, sample_mask), expected, atol=1e-9
    )


def test_build_regressor_follows_fmripreps_suffixes():
    mask = np.ones(3, bool)
    actual = build_regressor({"x": np.array([1.0, 2, 5])}, "x_derivative1_power2", mask, mask)
    np.testing.assert_array_equal(actual[1:], [1, 9])


def test_build_regressor_takes_derivatives_across_a_corrupt_volume():
    mask = np.array([True, True, False, True, True])
    actual = build_regressor({"x": np.array([1.0, 2, 1e6, 3, 4])}, "x_derivative1", mask, mask)
    np.testing.assert_array_equal(actual, np.ones(5))


@pytest.mark.parametrize("confounds", [{}, {"x": np.array([1, 2, np.nan])}])
def test_build_regressor_rejects_an_absent_or_incomplete_confound(confounds):
    with pytest.raises(InvalidDataError):
        build_regressor(confounds, "x", np.ones(3, bool), np.ones(3, bool))


def test_temporal_filter_rejects_a_cutoff_beyond_nyquist():
    with pytest.raises(InvalidDataError):
        TemporalFilter(high_pass=100, low_pass=4, repetition_time=2)
