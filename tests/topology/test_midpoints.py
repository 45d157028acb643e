import numpy as np
import pytest

from tdamci_bids.topology.collapse import collapse_edges
from tdamci_bids.topology.edges import compute_sorted_edges
from tdamci_bids.topology.midpoints import find_midpoint_neighbors


@pytest.mark.parametrize("n_coordinates", [1, 2, 3])
def test_find_midpoint_neighbors_usually_finds_about_the_nearest_point(n_coordinates):
    points = np.random.default_rng(0).random((200, n_coordinates))
    edges = compute_sorted_edges(points)
    distances = np.linalg.norm(points[edges].mean(axis=1)[:, None] - points, axis=-1)
    actual = distances[np.arange(len(edges)), find_midpoint_neighbors(points, edges)]
    # An empty neighborhood has no nearest point, so a few guesses are far away.
    assert np.median(actual - distances.min(axis=1)) < 0.03  # less than a cell's width


@pytest.mark.parametrize("scale", [(1, 0, 0), (1e300, 1, 1e-300), (0, 0, 0, 1, 1)])
def test_find_midpoint_neighbors_returns_points_of_a_degenerate_cloud(scale):
    points = np.random.default_rng(0).normal(size=(30, len(scale))) * scale
    edges = np.transpose(np.triu_indices(30, 1)).astype(np.uint16, order="C")
    assert find_midpoint_neighbors(points, edges).max() < 30


@pytest.mark.parametrize("seed", range(5))
def test_collapse_edges_does_not_depend_on_the_guesses(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(80, 3))
    edges = compute_sorted_edges(points)
    expected = collapse_edges(80, edges, rng.integers(80, size=len(edges), dtype=np.uint16))
    actual = collapse_edges(80, edges, find_midpoint_neighbors(points, edges))
    np.testing.assert_array_equal(actual, expected)
