from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform

from tdamci_bids.atlas import Atlas
from tdamci_bids.features.base import FeatureKey
from tdamci_bids.features.graph import load_graph_diagrams
from tdamci_bids.group.cohort.sampling import SamplingParameters
from tdamci_bids.group.distances import (
    compute_inner_products,
    convert_to_distances,
    open_distance_store,
)
from tdamci_bids.group.feature_store import (
    FeatureRequest,
    combine_scans,
    get_scan_key,
    open_feature_store,
)
from tdamci_bids.settings import Topology
from tdamci_bids.topology import graph_diagrams, positive_graph, wasserstein_matrix

ATLAS = Atlas("toy", tuple(range(1, 8)), tuple("abcdefg"), ("A",) * 7)
REQUEST = FeatureRequest(
    SamplingParameters(ATLAS, tuple(range(7)), Topology(), 2.0, 30), ("A",), ("graph",)
)
LOOPS = FeatureKey("graph", "A", 1)


@dataclass
class InMemoryScan:
    content_hash: str
    repetition_time: float = 2.0
    files = SimpleNamespace(series="in memory")

    def load_timeseries(self, _atlas):
        rng = np.random.default_rng(int(self.content_hash))
        return rng.normal(size=(30, 7)) + rng.normal(size=(30, 1))


SCANS = [InMemoryScan(str(seed)) for seed in range(15)]


def fill_stores(directory, scans):
    store = open_feature_store(directory, REQUEST, scans)
    for batch in store.planned_batches:
        store.compute_batch(batch)
    distance_store = open_distance_store(store, list(map(get_scan_key, scans)), [LOOPS])
    for part in distance_store.list_missing_parts(LOOPS):
        distance_store.compute_part(LOOPS, part)
    return store, distance_store


def compute_loops(scan):
    return graph_diagrams(positive_graph(scan.load_timeseries(ATLAS)), close=True)[1]


def test_open_feature_store_plans_only_new_scans(tmp_path):
    fill_stores(tmp_path, SCANS[:13])
    (batch,) = open_feature_store(tmp_path, REQUEST, SCANS[::-1]).planned_batches
    assert list(batch.scans) == [SCANS[14], SCANS[13]]


def test_feature_store_returns_diagrams_in_the_requested_order(tmp_path):
    store, _ = fill_stores(tmp_path, SCANS)
    keys = list(map(get_scan_key, SCANS[::-1]))
    diagrams = load_graph_diagrams(lambda name: store.load_array(name, keys), LOOPS)
    for actual, scan in zip(diagrams, SCANS[::-1], strict=True):
        np.testing.assert_allclose(actual, compute_loops(scan))


def test_distance_store_serves_a_subset_from_stored_parts(tmp_path, monkeypatch):
    monkeypatch.setattr("tdamci_bids.group.distances.PAIRS_PER_PART", 40)
    store, _ = fill_stores(tmp_path, SCANS)
    subset = SCANS[::-3]
    keys = list(map(get_scan_key, subset))
    actual = open_distance_store(store, keys, [LOOPS]).load_matrix(LOOPS, keys)
    np.testing.assert_allclose(actual, wasserstein_matrix(list(map(compute_loops, subset))))


def test_combine_scans_averages_runs_and_subtracts_sessions():
    values = np.array([[1.0, 2], [3, np.nan], [5, 7], [6, 9]])
    np.testing.assert_array_equal(
        combine_scans(values, [[0.5, 0.5], [-1, 1]]), [[2, np.nan], [1, 2]]
    )


@pytest.mark.parametrize("weights", [[0.5, 0.5], [-1, 1]])
def test_inner_products_give_the_distances_of_combined_points(weights):
    points = np.random.default_rng(0).normal(size=(12, 3))
    weight_matrix = np.kron(np.eye(6), weights)
    actual = convert_to_distances(compute_inner_products(squareform(pdist(points)), weight_matrix))
    np.testing.assert_allclose(actual, squareform(pdist(weight_matrix @ points)), atol=1e-7)
