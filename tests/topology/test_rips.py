import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from ripser import ripser
from scipy.spatial.distance import pdist, squareform

from tdamci_bids.atlas import load_dosenbach_atlas
from tdamci_bids.io.timeseries import read_timeseries
from tdamci_bids.topology import delay_embedding, rips_diagrams, rips_diagrams_of_many
from tdamci_bids.topology.reduction import compute_persistence_pairs

CLOUD_NAMES = ["noise", "walk", "sine", "integers", "sphere", "wide"]

values_with_ties = st.one_of(
    st.integers(0, 3).map(float), st.floats(-5, 5).map(lambda value: round(value, 3))
)
short_series = arrays(float, st.integers(3, 28), elements=values_with_ties, fill=st.nothing())


def build_cloud(name):
    rng = np.random.default_rng(0)
    directions = rng.normal(size=(70, 3))
    return {
        "noise": delay_embedding(rng.normal(size=100)),
        "walk": delay_embedding(rng.normal(size=270).cumsum()),
        "sine": delay_embedding(np.sin(0.37 * np.arange(90))),
        "integers": delay_embedding(rng.integers(0, 5, 120)),
        "sphere": directions / np.linalg.norm(directions, axis=1, keepdims=True),
        "wide": delay_embedding(rng.normal(size=70), dimension=5, delay=2),
    }[name]


def compute_gudhi_diagrams(points):
    tree = pytest.importorskip("gudhi").RipsComplex(points=points).create_simplex_tree(3)
    tree.compute_persistence(homology_coeff_field=2, persistence_dim_max=tree.dimension() < 3)
    return [tree.persistence_intervals_in_dimension(dimension) for dimension in range(3)]


def compute_ripser_diagrams(points, max_dimension=2):
    return ripser(squareform(pdist(points)), maxdim=max_dimension, distance_matrix=True)["dgms"]


def assert_diagrams_close(actual, expected, scale):
    """Compare sorted projections of the bars that are longer than the float32 tolerance."""
    for pair in zip(actual, expected, strict=True):
        diagrams = [np.reshape(bars, (-1, 2)) for bars in pair]
        diagrams = [bars[bars[:, 1] - bars[:, 0] > 1e-6 * scale] for bars in diagrams]
        for direction in ([1, 1e-9], [1e-9, 1], [1, 0.618]):
            projections = [np.sort(bars @ direction) for bars in diagrams]
            np.testing.assert_allclose(*projections, atol=2e-6 * scale)


@pytest.mark.parametrize("oracle", [compute_gudhi_diagrams, compute_ripser_diagrams])
@given(short_series)
def test_rips_diagrams_equal_uncollapsed_oracle_with_ties(oracle, series):
    points = delay_embedding(series)
    assert_diagrams_close(rips_diagrams(points), oracle(points), scale=10)


@given(short_series)
def test_rips_diagrams_contain_no_zero_length_bar(series):
    bars = np.concatenate(rips_diagrams(delay_embedding(series)))
    assert (bars[:, 1] > bars[:, 0]).all()


@pytest.mark.parametrize("name", CLOUD_NAMES)
def test_rips_diagrams_equal_ripser_on_larger_clouds(name):
    points = build_cloud(name)
    assert_diagrams_close(rips_diagrams(points), compute_ripser_diagrams(points), np.ptp(points))


@pytest.mark.parametrize("engine", ["gudhi", "ripser"])
@pytest.mark.parametrize("name", CLOUD_NAMES)
def test_rips_diagrams_are_identical_for_all_engines(name, engine):
    pytest.importorskip(engine)
    points = build_cloud(name)
    np.testing.assert_equal(rips_diagrams(points, engine=engine), rips_diagrams(points))


@pytest.mark.parametrize("max_dimension", [0, 1, 3])
def test_rips_diagrams_equal_ripser_for_other_dimensions(max_dimension):
    points = np.vstack([np.eye(4), -np.eye(4), np.random.default_rng(0).normal(3, 1, (12, 4))])
    expected = compute_ripser_diagrams(points, max_dimension)
    assert_diagrams_close(rips_diagrams(points, max_dimension), expected, np.ptp(points))


@pytest.mark.integration
def test_rips_diagrams_equal_ripser_on_real_series(get_real_dataset):
    path = min(get_real_dataset("abide").glob("sub-50003/func/*.tsv*"))
    for series in read_timeseries(path, load_dosenbach_atlas())[:, :4].T:
        points = delay_embedding(series)
        expected = compute_ripser_diagrams(points)
        assert_diagrams_close(rips_diagrams(points), expected, np.ptp(series))


def test_rips_diagrams_find_the_void_of_an_octahedron():
    actual = rips_diagrams(np.vstack([np.eye(3), -np.eye(3)]))
    expected = [[[0, 2**0.5]] * 5 + [[0, np.inf]], [], [[2**0.5, 2]]]
    assert_diagrams_close(actual, expected, scale=1e-6)


@pytest.mark.parametrize("engine", ["auto", "ripser"])
@pytest.mark.parametrize(
    ("series", "n_components"), [([], 0), ([1, 2], 0), ([1, 2, 3], 1), ([4] * 50, 1)]
)
def test_rips_diagrams_accept_constant_and_short_series(series, n_components, engine):
    diagrams = rips_diagrams(delay_embedding(series), engine=engine)
    assert [bars.shape for bars in diagrams] == [(n_components, 2), (0, 2), (0, 2)]


@pytest.mark.parametrize(
    ("points", "cause"),
    [([[np.nan, 0]], "finite"), ([1, 2], "shape"), (np.zeros((10_001, 3)), "limit")],
)
def test_rips_diagrams_reject_invalid_points(points, cause):
    with pytest.raises(ValueError, match=cause):
        rips_diagrams(points)


def test_rips_diagrams_of_many_preserves_the_order_of_clouds():
    clouds = [np.arange(size)[:, None] for size in (3, 0, 5)]
    assert [len(h0) for h0, _, _ in rips_diagrams_of_many(clouds)] == [3, 0, 5]


def test_compute_persistence_pairs_declines_a_complete_graph():
    edges = np.column_stack(np.triu_indices(40, 1)).astype(np.uint16)
    assert compute_persistence_pairs(40, edges, max_dimension=2) is None
