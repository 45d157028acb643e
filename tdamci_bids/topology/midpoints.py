"""A point near the midpoint of each edge, from a grid; edge collapse tries it as a dominator.

A point within 0.13 edge lengths of the midpoint is adjacent to every common neighbor of the edge.
A wrong guess only costs time.
"""

from itertools import product

import numpy as np

from tdamci_bids.array_types import FloatArray, IntArray
from tdamci_bids.jit import jit_cached
from tdamci_bids.topology.edges import VertexArray

# A cell's number packs its three coordinates, each with a spare bit for the sum of two.
_N_AXES = 3
_STRIDE = 64
_MAX_BINS = _STRIDE // 2
_AXIS_WEIGHTS = _STRIDE ** np.arange(_N_AXES)
_COORDINATE_MASK = int((_MAX_BINS - 1) * _AXIS_WEIGHTS.sum())
_BINS_PER_POINT_SPACING = 4
_SEARCH_RADIUS = 3  # cells


def _list_cell_offsets() -> IntArray:
    """Return the differences to the numbers of the cells in `_SEARCH_RADIUS`, farthest first."""
    steps = np.array(list(product(range(-_SEARCH_RADIUS, _SEARCH_RADIUS + 1), repeat=_N_AXES)))
    norms = np.linalg.norm(steps, axis=1)
    order = np.argsort(-norms, kind="stable")
    return np.asarray(steps[order[norms[order] <= _SEARCH_RADIUS]] @ _AXIS_WEIGHTS)


_CELL_OFFSETS = _list_cell_offsets()


def find_midpoint_neighbors(points: FloatArray, edges: VertexArray) -> VertexArray:
    """Return, for each of ``edges``, the index of one of ``points`` that is near its midpoint."""
    n_bins = min(int(_BINS_PER_POINT_SPACING * len(points) ** (1 / _N_AXES)), _MAX_BINS)
    neighbors = np.empty(len(edges), np.uint16)
    _fill_midpoint_neighbors(
        points,
        edges,
        n_bins,
        np.zeros(len(points), np.intp),
        np.zeros(n_bins * _STRIDE**2, np.uint16),
        neighbors,
    )
    return neighbors


@jit_cached
def _fill_midpoint_neighbors(
    points: FloatArray,
    edges: VertexArray,
    n_bins: int,
    cells: IntArray,
    nearest_points: VertexArray,
    neighbors: VertexArray,
) -> None:
    """Fill ``neighbors``; ``cells`` by point and ``nearest_points`` by cell are zeroed buffers."""
    for axis in range(min(points.shape[1], _N_AXES)):
        low = high = points[0, axis]
        for point in range(len(points)):
            low, high = min(low, points[point, axis]), max(high, points[point, axis])
        for point in range(len(points)):
            position = (points[point, axis] - low) / (high - low) * n_bins
            coordinate = int(position) if position < n_bins else n_bins - 1  # also for NaN
            cells[point] = cells[point] * _STRIDE + coordinate
    for offset in _CELL_OFFSETS:
        for point in range(len(points) - 1, -1, -1):
            cell = np.uint64(cells[point] + offset)
            if cell < np.uint64(len(nearest_points)):
                nearest_points[cell] = point
    for edge in range(len(edges)):
        cell_sum = cells[edges[edge, 0]] + cells[edges[edge, 1]]
        neighbors[edge] = nearest_points[np.uint64((cell_sum >> 1) & _COORDINATE_MASK)]
