import numpy as np
import pytest

from tdamci_bids.group.cohort.sampling import (
    SamplingParameters,
    cluster_repetition_times,
    compute_common_length,
    find_common_regions,
    resample_timeseries,
)
from tdamci_bids.settings import Topology
from tests.support.cohorts import TOY_ATLAS, make_scan


def test_resample_timeseries_removes_fast_signal_without_aliasing():
    times = 0.607 * np.arange(976)[:, None]
    slow, breathing = np.sin(2 * np.pi * 0.03 * times), np.sin(2 * np.pi * 0.3 * times)
    actual = resample_timeseries(slow + breathing, 0.607, 3.0)
    expected = np.sin(2 * np.pi * 0.03 * 3.0 * np.arange(len(actual)))
    np.testing.assert_allclose(actual[10:-10, 0], expected[10:-10], atol=0.03)


def test_cluster_repetition_times_joins_only_rounding_differences():
    actual = cluster_repetition_times([3.0, 3.0, 3.001, 2.9, 2.0])
    assert actual == {3.0: 3.0, 3.001: 3.0, 2.9: 2.9, 2.0: 2.0}


@pytest.mark.parametrize(
    ("group_lengths", "expected"),
    [
        ([135] + [140] * 9, 140),
        ([130, 135] + [140] * 8, 135),
        ([20] + [140] * 5, 140),
        ([138] + [140] * 5, 138),
        ([20, 25] + [140] * 4, 140),
        ([60] * 4 + [140] * 6, 60),
    ],
)
def test_compute_common_length_is_limited_by_the_shorter_group(group_lengths, expected):
    labels = ["a"] * len(group_lengths) + ["b"] * 30
    assert compute_common_length(np.array(group_lengths + [200] * 30), labels) == expected


def test_find_common_regions_drops_what_over_a_tenth_of_a_group_lacks():
    missing_regions = [{"roi1", "roi2"}, {"roi1"}] + [set()] * 38
    indices = find_common_regions(TOY_ATLAS, missing_regions, ["a"] * 10 + ["b"] * 30)
    assert indices == tuple(range(1, 12))


@pytest.mark.parametrize("labels", ["ab" * 50, "a" * 50 + "b" * 50, "aabb" * 25, "a" * 100])
def test_find_common_regions_drops_what_over_a_twentieth_lacks_under_any_labels(labels):
    missing_regions = [{"roi1", "roi2"}] * 5 + [{"roi1"}] + [set()] * 94
    assert find_common_regions(TOY_ATLAS, missing_regions, list(labels)) == tuple(range(1, 12))


def test_load_timeseries_crops_a_censored_scan_to_the_same_point_count():
    timeseries = np.random.default_rng(0).normal(size=(80, 12))
    timeseries[20] = np.nan
    sampling = SamplingParameters(TOY_ATLAS, tuple(range(12)), Topology(), 2.0, 50)
    cropped = sampling.load_timeseries(make_scan("sub-01", timeseries=timeseries))
    assert len(cropped) == 50 + Topology().window
