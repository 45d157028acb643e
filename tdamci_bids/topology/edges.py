"""The edges of a point cloud up to its enclosing radius, sorted by length."""

import numpy as np
from numpy.typing import NDArray

from tdamci_bids.array_types import FloatArray
from tdamci_bids.jit import jit_cached, jit_inline

VertexArray = NDArray[np.uint16]

MAX_POINTS = 10_000


def sort_unique_points(points: FloatArray) -> FloatArray:
    """Return the distinct ``points``, nearest to the centroid first.

    A duplicate point only adds bars of zero length.
    """
    offsets = points - points.sum(axis=0) / len(points)
    squared_radii = (offsets * offsets).sum(axis=1)
    order = squared_radii.argsort(kind="stable")
    sorted_points = points.take(order, axis=0)
    sorted_radii = squared_radii[order]
    if (sorted_radii[1:] != sorted_radii[:-1]).all():
        return sorted_points
    _, first_indices = np.unique(sorted_points, axis=0, return_index=True)
    return sorted_points[np.sort(first_indices)]


def compute_sorted_edges(points: FloatArray) -> VertexArray:
    """Return the edges up to the enclosing radius: ``(n_edges, 2)``, shortest first.

    Each row has the lower vertex first. The vertices replace the low mantissa bits of the sort
    key, so lengths with a relative difference below 1e-11 at 200 points (3e-8 at `MAX_POINTS`)
    are tied. By the stability theorem, the diagrams change by no more than that.
    """
    n_vertex_bits = (len(points) - 1).bit_length()
    keys = _build_sort_keys(np.ascontiguousarray(points.T), n_vertex_bits)
    keys.sort()  # numpy's sort is vectorized; numba's is not
    return _unpack_vertices(keys, n_vertex_bits)


@jit_cached
def compute_edge_lengths(points: FloatArray, edges: VertexArray) -> FloatArray:
    """Return the Euclidean length of each of the ``edges`` between ``points``."""
    lengths = np.empty(len(edges))
    for edge in range(len(edges)):
        squared_length = 0.0
        for axis in range(points.shape[1]):
            difference = points[edges[edge, 0], axis] - points[edges[edge, 1], axis]
            squared_length += difference * difference
        lengths[edge] = np.sqrt(squared_length)
    return lengths


@jit_inline
def _fill_squared_distances(coordinates: FloatArray, point: int, out: FloatArray) -> None:
    """Fill ``out`` with the squared distances from ``point`` to the first ``len(out)`` points."""
    for other in range(len(out)):
        out[other] = 0.0
    for axis in range(len(coordinates)):
        origin = coordinates[axis, point]
        for other in range(len(out)):
            difference = coordinates[axis, other] - origin
            out[other] += difference * difference


@jit_inline
def _compute_squared_enclosing_radius(
    coordinates: FloatArray, squared_distances: FloatArray, lower_bounds: FloatArray
) -> float:
    """Return the squared radius from which the complex is a cone (Bauer 2021).

    ``squared_distances`` and ``lower_bounds`` are buffers of one zero per point. A point is skipped
    if its distance to an earlier point's farthest neighbor already exceeds the radius.
    """
    squared_radius = np.inf
    for point in range(len(lower_bounds)):
        if lower_bounds[point] >= squared_radius:
            continue
        _fill_squared_distances(coordinates, point, squared_distances)
        farthest = 0
        for other in range(len(lower_bounds)):
            if squared_distances[other] > squared_distances[farthest]:
                farthest = other
        squared_radius = min(squared_radius, squared_distances[farthest])
        _fill_squared_distances(coordinates, farthest, squared_distances)
        for other in range(len(lower_bounds)):
            lower_bounds[other] = max(lower_bounds[other], squared_distances[other])
    return squared_radius


@jit_cached
def _build_sort_keys(coordinates: FloatArray, n_vertex_bits: int) -> NDArray[np.int64]:
    """Pack each edge's squared length and vertices; ``coordinates`` is ``(n_axes, n_points)``."""
    n_points = coordinates.shape[1]
    squared_distances = np.zeros(n_points)
    squared_radius = _compute_squared_enclosing_radius(
        coordinates, squared_distances, np.zeros(n_points)
    )
    distance_bits = squared_distances.view(np.int64)
    length_mask = -1 << 2 * n_vertex_bits
    keys = np.empty(n_points * (n_points - 1) // 2 + 1, np.int64)
    n_edges = 0
    for outer in range(1, n_points):
        _fill_squared_distances(coordinates, outer, squared_distances[:outer])
        for inner in range(outer):
            # Branch-free filter: the key of an edge beyond the radius is overwritten by the next.
            vertex_bits = (outer << n_vertex_bits) | inner
            keys[np.uint64(n_edges)] = (distance_bits[inner] & length_mask) | vertex_bits
            n_edges += squared_distances[inner] <= squared_radius
    return keys[:n_edges]


@jit_cached
def _unpack_vertices(keys: NDArray[np.int64], n_vertex_bits: int) -> VertexArray:
    """Return the two vertices that each of the sort ``keys`` contains."""
    vertex_mask = (1 << n_vertex_bits) - 1
    edges = np.empty((len(keys), 2), np.uint16)
    for edge in range(len(keys)):
        edges[edge, 0] = keys[edge] & vertex_mask
        edges[edge, 1] = (keys[edge] >> n_vertex_bits) & vertex_mask
    return edges
