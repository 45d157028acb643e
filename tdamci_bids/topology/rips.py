"""Vietoris-Rips persistence: edge collapse, then the reduction of the collapsed complex."""

from collections.abc import Iterable
from importlib.util import find_spec
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from tdamci_bids.array_types import FloatArray, IntArray
from tdamci_bids.topology.collapse import collapse_edges
from tdamci_bids.topology.edges import (
    MAX_POINTS,
    VertexArray,
    compute_edge_lengths,
    compute_sorted_edges,
    sort_unique_points,
)
from tdamci_bids.topology.midpoints import find_midpoint_neighbors
from tdamci_bids.topology.reduction import MAX_BUILTIN_DIMENSION, compute_persistence_pairs

RipsEngine = Literal["auto", "gudhi", "ripser"]

_ESSENTIAL_COMPONENT = np.array([[0.0, np.inf]])


def rips_diagrams(
    points: ArrayLike, max_dimension: int = 2, engine: RipsEngine = "auto"
) -> list[FloatArray]:
    """Compute the persistence diagrams of a Euclidean point cloud over Z/2.

    Parameters
    ----------
    points
        Shape ``(n_points, n_coordinates)``; finite, with at most 10,000 points.
    max_dimension
        The highest homology dimension.
    engine
        The code that reduces the collapsed complex; all give the same diagrams. ``"auto"`` uses a
        built-in reduction, and for dense complexes or dimensions above 2 gudhi, or ripser if gudhi
        is not installed.

    Returns
    -------
    list of arrays
        For each dimension from 0, ``(n_bars, 2)`` births and deaths as edge lengths, without bars
        of zero length. H0 has one infinite death unless the cloud is empty.
    """
    _check_options(max_dimension, engine)
    cloud = _validate_points(points)
    if len(cloud) == 0:
        return [np.empty((0, 2)) for _ in range(max_dimension + 1)]
    cloud = sort_unique_points(cloud)
    all_edges = compute_sorted_edges(cloud)
    guesses = find_midpoint_neighbors(cloud, all_edges)
    edges, source_edges = collapse_edges(len(cloud), all_edges, guesses)

    pairs = None
    if engine == "auto" and max_dimension <= MAX_BUILTIN_DIMENSION:
        pairs = compute_persistence_pairs(len(cloud), edges, max_dimension)
    lengths = np.concatenate([[0.0], compute_edge_lengths(cloud, source_edges)])
    diagrams = []
    for indices in pairs or _reduce_with_library(len(cloud), edges, max_dimension, engine):
        bars = lengths.take(indices)
        diagrams.append(bars.compress(bars[:, 1] > bars[:, 0], axis=0))
    diagrams[0] = np.concatenate([diagrams[0], _ESSENTIAL_COMPONENT])
    return diagrams


def rips_diagrams_of_many(
    clouds: Iterable[ArrayLike], max_dimension: int = 2, engine: RipsEngine = "auto"
) -> list[list[FloatArray]]:
    """Return `rips_diagrams` for each of the ``clouds``."""
    return [rips_diagrams(cloud, max_dimension, engine) for cloud in clouds]


def _check_options(max_dimension: int, engine: RipsEngine) -> None:
    """Raise an error if ``max_dimension`` or ``engine`` is invalid, or gudhi is unavailable."""
    if max_dimension < 0:
        raise ValueError(f"max_dimension must be at least 0, not {max_dimension}")
    if engine not in get_args(RipsEngine):
        raise ValueError(f"engine must be one of {get_args(RipsEngine)}, not {engine!r}")
    if engine == "gudhi" and find_spec("gudhi") is None:
        raise ModuleNotFoundError(
            "engine='gudhi' needs the gudhi package, which is not installed. Use engine='auto' or "
            "'ripser'; the diagrams are identical.",
            name="gudhi",
        )


def _validate_points(points: ArrayLike) -> FloatArray:
    """Return ``points`` as a float64 matrix, or raise ValueError."""
    cloud: FloatArray = np.ascontiguousarray(points, dtype=np.float64)
    if cloud.ndim != 2:
        raise ValueError(f"points must have shape (n_points, n_coordinates), not {cloud.shape}")
    if len(cloud) > MAX_POINTS:
        raise ValueError(f"points has {len(cloud):,} rows; the limit is {MAX_POINTS:,}")
    if not np.isfinite(cloud).all():
        raise ValueError("points must be finite, but contains NaN or infinity")
    return cloud


def _reduce_with_library(
    n_vertices: int, edges: VertexArray, max_dimension: int, engine: RipsEngine
) -> list[IntArray]:
    """Compute the result of `compute_persistence_pairs` with gudhi or ripser."""
    from scipy.sparse import coo_matrix

    # Numbering the vertices from the outside inwards halves the time for a dense complex.
    columns, rows = n_vertices - 1 - edges.T.astype(np.int64)
    size = max(n_vertices, max_dimension + 3)  # gudhi stops early with fewer vertices
    # Unlike lengths, indices are exact in ripser's float32.
    graph = coo_matrix((np.arange(1.0, len(edges) + 1), (rows, columns)), shape=(size, size))
    if engine == "ripser" or find_spec("gudhi") is None:
        from ripser import ripser

        diagrams = ripser(graph, maxdim=max_dimension, distance_matrix=True)["dgms"]
    else:
        from gudhi.sklearn.rips_persistence import RipsPersistence

        transformer = RipsPersistence(
            range(max_dimension + 1),
            input_type="distance coo_matrix",
            num_collapses=0,
            homology_coeff_field=2,
        )
        diagrams = transformer.fit_transform([graph])[0]

    pairs: list[IntArray] = []
    for diagram in diagrams:
        bars = np.reshape(diagram, (-1, 2))
        indices = bars[np.isfinite(bars[:, 1])].astype(np.intp)
        pairs.append(indices[np.lexsort(indices.T)])
    return pairs
