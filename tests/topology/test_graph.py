import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tdamci_bids.topology import graph_diagrams, longest_lifespans
from tdamci_bids.topology.graph import compute_loop_persistence

CONE_HEIGHT = 100.0


def parse_graph(edges):
    """Build a weight matrix from words such as ``ab3``: two vertices and a weight."""
    weights = np.zeros((5, 5))
    for head, tail, weight in edges.split():
        weights["abcde".index(head), "abcde".index(tail)] = int(weight)
    return weights + weights.T


def sort_bars(diagrams):
    return [sorted(map(tuple, np.reshape(bars, (-1, 2)).tolist())) for bars in diagrams]


def compute_cone_diagrams(weights):
    """Compute extended persistence as the ordinary persistence of the coned graph, with gudhi."""
    tree = pytest.importorskip("gudhi").SimplexTree()
    apex = len(weights)
    tree.insert([apex], -1)
    for vertex in np.flatnonzero(weights.any(axis=1)):
        tree.insert([vertex], weights[vertex][weights[vertex] > 0].min())
        tree.insert([vertex, apex], CONE_HEIGHT - weights[vertex].max())
    for edge in np.argwhere(np.triu(weights)).tolist():
        tree.insert(edge, weights[tuple(edge)])
        tree.insert([*edge, apex], CONE_HEIGHT - weights[tuple(edge)])
    diagrams = [[], []]
    for dimension, (birth, death) in tree.persistence(2):
        if 0 <= birth < CONE_HEIGHT / 2:
            diagrams[dimension].append((birth, min(death, CONE_HEIGHT - death)))
    return diagrams


@pytest.mark.parametrize(
    ("edges", "components", "loops"),
    [
        ("ab1 cd2 bc4 ce5 be7", [(1, np.inf), (2, 4)], [(7, 4)]),
        ("ab1 cd2 ac3 bc4 ad5", [(1, np.inf), (2, 3)], [(4, 1), (5, 2)]),
        ("ac1 ab2 bc3 ad4 cd5", [(1, np.inf)], [(3, 1), (5, 2)]),
    ],
)
def test_graph_diagrams_equal_worked_examples(edges, components, loops):
    assert sort_bars(graph_diagrams(parse_graph(edges))) == [components, loops]


@given(st.integers(0, 10**6), st.integers(2, 12), st.floats(0.1, 1), st.sampled_from([3, 40]))
def test_graph_diagrams_equal_cone_persistence(seed, n_vertices, density, n_levels):
    rng = np.random.default_rng(seed)
    shape = (n_vertices, n_vertices)
    upper = np.triu(rng.integers(1, n_levels + 1, shape) * (rng.random(shape) < density), 1)
    weights = (upper + upper.T).astype(float)
    expected = sort_bars(compute_cone_diagrams(weights))
    assert sort_bars(graph_diagrams(weights, close=True)) == expected


def test_graph_diagrams_reject_an_asymmetric_matrix():
    with pytest.raises(ValueError, match="symmetric"):
        graph_diagrams([[0, 1], [2, 0]])


def test_compute_loop_persistence_credits_the_vertices_of_the_closing_edge():
    actual = compute_loop_persistence(parse_graph("ab1 cd2 bc4 ce5 be7"))
    np.testing.assert_array_equal(actual, [0, 3, 0, 0, 3])


def test_longest_lifespans_are_descending_and_padded():
    actual = longest_lifespans(np.array([[1.0, 2], [7, 4]]), 4)
    np.testing.assert_array_equal(actual, [3, 1, 0, 0])
