from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tdamci_bids.atlas import load_dosenbach_atlas
from tdamci_bids.io.timeseries import read_timeseries
from tdamci_bids.topology import (
    delay_embedding,
    rips_diagrams,
    wasserstein_matrix,
    wasserstein_pairs,
)

ORDERS = [1, 2, 3.5, np.inf]

endpoints = st.one_of(st.integers(0, 4).map(float), st.floats(0, 4).map(lambda x: round(x, 4)))
planar_diagrams = st.lists(st.tuples(endpoints, endpoints).map(sorted), max_size=12)
linear_diagrams = st.lists(endpoints.map(lambda death: [0.0, death]), max_size=25)


def compute_gudhi_distance(first, second, order):
    gudhi = pytest.importorskip("gudhi")
    from gudhi.wasserstein import wasserstein_distance

    diagrams = [np.reshape(diagram, (-1, 2)) for diagram in (first, second)]
    diagrams = [bars[np.isfinite(bars[:, 1])] for bars in diagrams]
    if order == np.inf:
        return gudhi.bottleneck_distance(*diagrams, 1e-10)  # a tolerance of 0 mishandles ties
    return wasserstein_distance(*diagrams, order=order, internal_p=np.inf)


@pytest.mark.integration
@pytest.mark.parametrize("order", ORDERS)
@given(
    st.one_of(
        st.tuples(planar_diagrams, planar_diagrams),
        st.tuples(linear_diagrams, linear_diagrams),
        st.tuples(linear_diagrams, planar_diagrams),
    )
)
def test_wasserstein_matrix_equals_gudhi(order, pair):
    expected = compute_gudhi_distance(*pair, order)
    assert wasserstein_matrix(pair, order)[0, 1] == pytest.approx(expected, abs=4e-6)


@pytest.mark.integration
@pytest.mark.parametrize("order", ORDERS)
@given(st.integers(0, 2**32), st.sampled_from([0.02, 0.2, 2]), st.sampled_from([1, 2, 9]))
def test_wasserstein_matrix_equals_gudhi_for_banded_costs(order, seed, mean_length, n_decimals):
    """Short bars make the solver skip most pairs; rounding puts ties on the band limits."""
    rng = np.random.default_rng(seed)
    pair = []
    for n_bars in rng.integers(1, 150, 2):
        births = rng.uniform(-1, 1, n_bars)
        deaths = births + rng.exponential(mean_length, n_bars)
        pair.append(np.column_stack([births, deaths]).round(n_decimals))
    expected = compute_gudhi_distance(*pair, order)
    assert wasserstein_matrix(pair, order)[0, 1] == pytest.approx(expected, abs=1e-8)


@pytest.mark.integration
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("dimension", [0, 1, 2])
def test_wasserstein_matrix_equals_gudhi_for_real_diagrams(get_real_dataset, dimension, order):
    path = min(get_real_dataset("abide").glob("sub-50003/func/*.tsv*"))
    columns = read_timeseries(path, load_dosenbach_atlas()).T[:5]
    diagrams = [rips_diagrams(delay_embedding(series))[dimension] for series in columns]
    expected = [compute_gudhi_distance(*pair, order) for pair in product(diagrams, repeat=2)]
    actual = wasserstein_matrix(diagrams, order).ravel()
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-9)


def test_wasserstein_matrix_does_not_match_by_rank():
    # The optimum matches 10 with 10, and the other two bars with the diagonal.
    matrix = wasserstein_matrix([[[0, 1], [0, 10]], [[0, 10], [0, 100]]])
    assert matrix[0, 1] == pytest.approx(50.5)


@pytest.mark.parametrize("order", ORDERS)
def test_wasserstein_matrix_equals_a_worked_example(order):
    matrix = wasserstein_matrix([[[1, 5], [7, 9]], [[1.5, 5]]], order)
    assert matrix[0, 1] == pytest.approx(np.linalg.norm([0.5, 1], order))


def test_wasserstein_matrix_ignores_infinite_bars():
    assert wasserstein_matrix([[[1, 4], [0, np.inf]], []])[0, 1] == 1.5


def test_wasserstein_matrix_mirrors_bars_below_the_diagonal():
    assert wasserstein_matrix([[[1, 4]], [[4, 1]]])[0, 1] == 0


@pytest.mark.parametrize(
    ("diagram", "order", "cause"),
    [([[0, np.nan]], 1, "NaN"), ([[0, 1, 2]], 1, "shape"), ([[0, 1]], 0.5, "order")],
)
def test_wasserstein_matrix_rejects_invalid_input(diagram, order, cause):
    with pytest.raises(ValueError, match=cause):
        wasserstein_matrix([diagram, [[0, 1]]], order)


def test_wasserstein_pairs_rejects_an_index_out_of_range():
    with pytest.raises(IndexError):
        wasserstein_pairs([[[0, 1]], [[0, 2]]], np.array([0]), np.array([2]))


@pytest.mark.integration
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("max_cached_costs", [0, 500])
def test_wasserstein_matrix_equals_gudhi_when_costs_are_recomputed(
    monkeypatch, order, max_cached_costs
):
    monkeypatch.setattr("tdamci_bids.topology.plane_matching.MAX_CACHED_COSTS", max_cached_costs)
    rng = np.random.default_rng(0)
    pair = [np.sort(rng.random((bar_count, 2))) for bar_count in (70, 90)]
    expected = compute_gudhi_distance(*pair, order)
    assert wasserstein_matrix(pair, order)[0, 1] == pytest.approx(expected)
