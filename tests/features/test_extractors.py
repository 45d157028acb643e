import numpy as np
import pytest
from persim.persistent_entropy import persistent_entropy
from scipy.spatial.distance import squareform

from tdamci_bids.atlas import Atlas
from tdamci_bids.errors import InvalidDataError
from tdamci_bids.features.base import FeatureKey
from tdamci_bids.features.diagrams import compute_betti_curve, summarize_diagrams
from tdamci_bids.features.graph import compute_graph_distances
from tdamci_bids.features.registry import FEATURE_SETS
from tdamci_bids.features.sample import ScanSample, extract_features
from tdamci_bids.features.timeseries import compute_usable_length
from tdamci_bids.features.variants import make_variant, randomize_phases
from tdamci_bids.settings import Topology

ATLAS = Atlas("toy", tuple(range(1, 9)), tuple("abcdefgh"), ("A",) * 4 + ("B",) * 4)


def make_sample(timeseries):
    n_volumes = compute_usable_length(timeseries, Topology())
    return ScanSample(timeseries, ATLAS, Topology(), ("A", "B"), n_volumes)


@pytest.fixture
def timeseries():
    return np.random.default_rng(0).normal(size=(60, 8)) * np.arange(1, 9)


def test_summarize_diagrams_ignores_infinite_and_empty_bars():
    diagram = np.array([[0, 1], [5, 2], [0, np.inf], [2, 2]])
    actual = summarize_diagrams([np.empty((0, 2)), diagram])
    assert actual[:, [0, 1, 3]].tolist() == [[0, 0, 0], [4, 3, 2]]


def test_summarize_diagrams_entropy_equals_persim():
    diagram = np.sort(np.random.default_rng(0).random((20, 2)), axis=1)
    assert summarize_diagrams([diagram])[0, 2] == pytest.approx(persistent_entropy(diagram)[0])


def test_compute_betti_curve_counts_bars_in_either_direction():
    bars = np.array([[0, 2], [3, 1], [0, np.inf]])
    assert compute_betti_curve(bars, np.array([0.5, 1.5, 2.5, 9])).tolist() == [2, 3, 2, 1]


def test_extract_features_mean_wasserstein_averages_the_other_regions(timeseries):
    features = extract_features(make_sample(timeseries), ["rips"])
    expected = squareform(features["rips/1/B"]).sum(axis=1) / 3
    np.testing.assert_allclose(features["measures/rips/1/B"][:, -1], expected)


def test_extract_features_mean_connectivity_stays_inside_the_network(timeseries):
    actual = extract_features(make_sample(timeseries), ["mean_connectivity"])["mean_connectivity"]
    assert actual[0] == pytest.approx(np.corrcoef(timeseries.T)[0, 1:4].mean())


def test_extract_features_autocorrelation_of_a_sine_is_a_cosine():
    timeseries = np.sin(2 * np.pi * np.arange(2000) / 10)[:, None] * np.ones(8)
    actual = extract_features(make_sample(timeseries), ["autocorrelation"])["autocorrelation"]
    np.testing.assert_allclose(
        actual[0], np.cos(2 * np.pi * np.array([1, 2, 3, 5]) / 10), atol=0.005
    )


def test_extract_features_missing_region_affects_only_its_network(timeseries):
    timeseries[:, 0] = np.nan
    features = extract_features(make_sample(timeseries), FEATURE_SETS)
    has_nan = {name: np.isnan(features[name]).any() for name in features if "/1/" in name}
    assert {name for name in has_nan if has_nan[name]} == {
        f"{prefix}{filtration}/1/A"
        for prefix in ("", "measures/", "betti/")
        for filtration in ("rips", "graph")
    }


def test_randomize_phases_keeps_the_covariances(timeseries):
    surrogate = randomize_phases(timeseries, np.random.default_rng(1))
    np.testing.assert_allclose(np.cov(surrogate.T), np.cov(timeseries.T), atol=1e-10)


def test_randomize_phases_adds_no_noise_to_smooth_signals():
    rng = np.random.default_rng(1)
    random_walks = rng.normal(size=(140, 300)).cumsum(axis=0)
    surrogate = randomize_phases(random_walks, rng)
    assert np.diff(surrogate, axis=0).var() == pytest.approx(1, abs=0.03)


def test_randomize_phases_disperses_a_spike():
    spike = np.zeros((200, 1))
    spike[50] = 1
    assert np.abs(randomize_phases(spike, np.random.default_rng(1))).max() < 0.4


@pytest.mark.parametrize("censored_rows", [[], [3], [29, 30, 45]])
def test_make_variant_halves_are_disjoint_with_equal_lengths(timeseries, censored_rows):
    timeseries[censored_rows] = np.nan
    sample = make_sample(timeseries)
    first, second = (make_variant(sample, name, seed=0) for name in ("first_half", "second_half"))
    lengths = [compute_usable_length(half.timeseries, Topology()) for half in (first, second)]
    assert lengths == [sample.n_volumes // 2] * 2
    assert len(first.timeseries) + len(second.timeseries) <= len(timeseries)


def test_compute_graph_distances_names_a_network_with_too_many_loops():
    padded_diagrams = np.tile([0.1, 0.2], (2, 70_000, 1))
    feature_key = FeatureKey("graph", "unassigned", 1)
    with pytest.raises(InvalidDataError, match="network unassigned: a graph has 70,000 loops"):
        compute_graph_distances(lambda _: padded_diagrams, feature_key, [[0], [1]], Topology())
