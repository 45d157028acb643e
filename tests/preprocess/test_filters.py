import json

import numpy as np

from tdamci_bids.preprocess.filters import (
    apply_high_pass,
    apply_low_pass,
    interpolate_censored_volumes,
)
from tdamci_bids.preprocess.slice_timing import shift_timeseries


def read_fsl_oracle(get_real_dataset, name):
    document = json.loads((get_real_dataset("fsl-reference") / f"oracle_{name}.json").read_text())
    return np.array(document["before"]), np.array(document["after"]), document["parameters"]


def test_apply_high_pass_reproduces_fslmaths(get_real_dataset):
    before, after, _ = read_fsl_oracle(get_real_dataset, "highpass")
    actual = apply_high_pass(before.reshape(-1, 146).T, 100, 2)
    np.testing.assert_allclose(actual, after.reshape(-1, 146).T, atol=0.01)


def test_shift_timeseries_reproduces_slicetimer(get_real_dataset):
    before, after, parameters = read_fsl_oracle(get_real_dataset, "slicetimer")
    for index, slice_time in enumerate(parameters["slice_timing"]):
        actual = shift_timeseries(before[:, :, index].reshape(4, -1).T, 0.5 - slice_time / 2)
        # FSL reads its kernel from a lookup table.
        tolerance = 0.01 * before[:, :, index].std(axis=-1).max()
        np.testing.assert_allclose(actual, after[:, :, index].reshape(4, -1).T, atol=tolerance)


def test_shift_timeseries_gives_a_sine_at_the_later_time():
    times = np.arange(60.0)[:, None]
    actual = shift_timeseries(np.sin(0.5 * times), 0.4)
    np.testing.assert_allclose(actual[3:-3], np.sin(0.5 * (times + 0.4))[3:-3], atol=0.01)


def test_filters_retain_only_the_passband():
    seconds = 2.0 * np.arange(300)[:, None]
    in_band = np.sin(2 * np.pi * seconds / 25)
    timeseries = seconds / 50 + in_band + np.sin(2 * np.pi * seconds / 5)
    actual = apply_low_pass(apply_high_pass(timeseries, 100, 2), 10, 2)
    np.testing.assert_allclose(actual[40:-40], in_band[40:-40], atol=0.03)


def test_interpolate_censored_volumes_agrees_with_numpy():
    rng = np.random.default_rng(1)
    values = rng.normal(size=80)
    sample_mask = rng.random(80) > 0.3
    expected = np.interp(np.arange(80), np.flatnonzero(sample_mask), values[sample_mask])
    actual = interpolate_censored_volumes(np.where(sample_mask, values, 1e6)[:, None], sample_mask)
    np.testing.assert_allclose(actual[:, 0], expected)
