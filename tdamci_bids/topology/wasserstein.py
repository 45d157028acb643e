"""Exact Wasserstein distances between persistence diagrams (the paper's equation 4)."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from tdamci_bids.array_types import FloatArray, IntArray
from tdamci_bids.topology.line_matching import compute_edit_costs, compute_order_1_distances
from tdamci_bids.topology.plane_matching import (
    MAX_BARS,
    allocate_cost_buffer,
    compute_bottleneck_distances,
    compute_matching_costs,
)


def wasserstein_matrix(diagrams: Sequence[ArrayLike], order: float = 1) -> FloatArray:
    """Compute the exact distances between all diagrams, with the L-infinity ground metric.

    Parameters
    ----------
    diagrams
        Each of shape ``(n_bars, 2)``: birth and death. Infinite bars are ignored. A point below
        the diagonal, as in ExDg1, is mirrored.
    order
        Any q of at least 1, or ``inf`` for the bottleneck distance.

    Returns
    -------
    array
        Shape ``(n_diagrams, n_diagrams)``; symmetric, with a zero diagonal.
    """
    first, second = np.triu_indices(len(diagrams), 1)
    matrix = np.zeros((len(diagrams), len(diagrams)))
    matrix[first, second] = wasserstein_pairs(diagrams, first, second, order)
    return matrix + matrix.T


def wasserstein_pairs(
    diagrams: Sequence[ArrayLike], first: IntArray, second: IntArray, order: float = 1
) -> FloatArray:
    """Compute the distances between selected pairs of diagrams.

    Parameters
    ----------
    diagrams, order
        As for `wasserstein_matrix`.
    first, second
        Shape ``(n_pairs,)``; the indices of each pair's diagrams.

    Returns
    -------
    array
        Shape ``(n_pairs,)``.
    """
    if not order >= 1:
        raise ValueError(f"order must be at least 1, not {order}")
    if len(first) == 0:
        return np.empty(0)
    bars, diagram_indices = _concatenate_diagrams(diagrams)
    bar_counts = np.bincount(diagram_indices, minlength=len(diagrams))
    offsets = np.concatenate([[0], np.cumsum(bar_counts)])

    # Indexing rejects indices that are out of range, which the kernels do not check.
    pairs = np.arange(len(diagrams))[np.column_stack([first, second])]
    is_first_larger = bar_counts[first] > bar_counts[second]
    pairs[is_first_larger] = pairs[is_first_larger, ::-1]
    has_nonzero_birth = np.bincount(diagram_indices[bars[0] != 0], minlength=len(diagrams)) > 0
    is_planar = has_nonzero_birth[first] | has_nonzero_birth[second]

    distances = np.empty(len(pairs))
    if not is_planar.all():
        line_pairs = pairs[~is_planar]
        distances[~is_planar] = _compute_line_distances(bars[1], offsets, line_pairs, float(order))
    if is_planar.any():
        bars_by_midpoint = bars.take(np.lexsort([bars[0] + bars[1], diagram_indices]), axis=1)
        distances[is_planar] = _compute_plane_distances(
            bars, bars_by_midpoint, offsets, pairs[is_planar], float(order)
        )
    return distances


def _validate_diagram(diagram: ArrayLike) -> FloatArray:
    """Return ``diagram`` as a float64 array of shape ``(n_bars, 2)``, or raise ValueError."""
    bars = np.asarray(diagram, dtype=np.float64)
    if bars.size == 0:
        return np.empty((0, 2))
    if bars.ndim != 2 or bars.shape[1] != 2:
        raise ValueError(f"a diagram must have shape (n_bars, 2), not {bars.shape}")
    if len(bars) > MAX_BARS:
        raise ValueError(f"a diagram has {len(bars):,} bars; the limit is {MAX_BARS:,}")
    return bars


def _concatenate_diagrams(diagrams: Sequence[ArrayLike]) -> tuple[FloatArray, IntArray]:
    """Return the finite bars, ``(2, n_bars)`` by diagram and longest first, and their diagrams."""
    arrays = [_validate_diagram(diagram) for diagram in diagrams]
    diagram_indices = np.repeat(np.arange(len(arrays)), [len(array) for array in arrays])
    endpoints = np.concatenate(arrays).T
    bars = np.array([np.minimum(*endpoints), np.maximum(*endpoints)])
    if (has_nan := np.isnan(bars[0])).any():
        raise ValueError(f"diagram {diagram_indices[has_nan.argmax()]} contains NaN")
    indices = np.flatnonzero(np.isfinite(bars).all(axis=0) & (bars[0] < bars[1]))
    negative_lengths = bars[0, indices] - bars[1, indices]
    indices = indices[np.lexsort([negative_lengths, diagram_indices[indices]])]
    return bars.take(indices, axis=1), diagram_indices[indices]


def _compute_line_distances(
    lengths: FloatArray, offsets: IntArray, pairs: IntArray, order: float
) -> FloatArray:
    """Return the distances of ``pairs`` of diagrams whose bars are all born at 0."""
    if order == 1:
        return compute_order_1_distances(lengths, offsets, pairs)
    compute_costs = partial(compute_edit_costs, lengths, offsets)
    bottleneck_distances = compute_costs(pairs, np.inf, np.ones(len(pairs)))
    return _compute_scaled_distances(compute_costs, pairs, order, bottleneck_distances)


def _compute_plane_distances(
    bars_by_length: FloatArray,
    bars_by_midpoint: FloatArray,
    offsets: IntArray,
    pairs: IntArray,
    order: float,
) -> FloatArray:
    """Return the distances of ``pairs`` of arbitrary diagrams."""
    compute_costs = partial(
        compute_matching_costs,
        bars_by_length,
        bars_by_midpoint,
        offsets,
        cost_buffer=allocate_cost_buffer(int(np.diff(offsets).max())),
    )
    if order == 1:
        return compute_costs(pairs, order, np.ones(len(pairs)))
    bottleneck_distances = compute_bottleneck_distances(bars_by_length, offsets, pairs)
    return _compute_scaled_distances(compute_costs, pairs, order, bottleneck_distances)


def _compute_scaled_distances(
    compute_costs: partial[FloatArray],
    pairs: IntArray,
    order: float,
    bottleneck_distances: FloatArray,
) -> FloatArray:
    """Return distances of an ``order`` above 1, with costs in units of the bottleneck distance."""
    if order == np.inf:
        return bottleneck_distances
    units = np.where(bottleneck_distances > 0, bottleneck_distances, 1.0)
    return np.asarray(bottleneck_distances * compute_costs(pairs, order, units) ** (1 / order))
