"""Optimal matching of diagrams whose bars are all born at 0, as in Rips H0.

Such a diagram is a set of lengths on a line. Matching two lengths costs their difference, and
matching one to the diagonal costs half of it. Diagram ``i`` is
``lengths[offsets[i]:offsets[i + 1]]``, in descending order, and ``pairs`` has shape
``(n_pairs, 2)``.
"""

import numpy as np

from tdamci_bids.array_types import FloatArray, IntArray
from tdamci_bids.jit import jit_cached, jit_inline
from tdamci_bids.topology.plane_matching import raise_cost


@jit_inline
def _compute_order_1_distance(first: FloatArray, second: FloatArray, offers: FloatArray) -> float:
    """Return the order-1 distance between two ascending arrays of lengths, in linear time.

    This is the slope trick for a minimum-cost flow on a line. In ascending order, each length takes
    the cheaper of the diagonal and the other diagram's best offer. It then pushes an offer: the
    change in total cost, minus the partner's length, if a later length is matched to it instead. A
    new offer is never worse than the earlier ones, so the two rows of ``offers`` are sorted stacks.
    """
    offers[0, 0] = offers[1, 0] = np.inf
    top_first = top_second = i = j = 0
    total_cost = 0.0
    while i < len(first) or j < len(second):
        if j == len(second) or (i < len(first) and first[i] <= second[j]):
            matched_cost = offers[1, top_second] + first[i]
            cost = min(matched_cost, first[i] / 2)
            top_second -= matched_cost < first[i] / 2
            top_first += 1
            offers[0, top_first] = -cost - first[i]
            i += 1
        else:
            matched_cost = offers[0, top_first] + second[j]
            cost = min(matched_cost, second[j] / 2)
            top_first -= matched_cost < second[j] / 2
            top_second += 1
            offers[1, top_second] = -cost - second[j]
            j += 1
        total_cost += cost
    return max(total_cost, 0.0)


@jit_cached
def _get_ascending_lengths(lengths: FloatArray, offsets: IntArray, diagram: int) -> FloatArray:
    """Return a view of the lengths of ``diagram`` in ascending order."""
    return lengths[offsets[diagram] : offsets[diagram + 1]][::-1]


@jit_cached
def compute_order_1_distances(
    lengths: FloatArray, offsets: IntArray, pairs: IntArray
) -> FloatArray:
    """Return the order-1 distance of each of the ``pairs`` of diagrams."""
    distances = np.empty(len(pairs))
    offers = np.empty((2, len(lengths) + 1))
    for pair in range(len(pairs)):
        first = _get_ascending_lengths(lengths, offsets, pairs[pair, 0])
        second = _get_ascending_lengths(lengths, offsets, pairs[pair, 1])
        distances[pair] = _compute_order_1_distance(first, second, offers)
    return distances


@jit_inline
def _combine_costs(total: float, cost: float, order: float) -> float:
    """Add ``cost`` to ``total``, or take their maximum if ``order`` is infinite."""
    return max(total, cost) if order == np.inf else total + cost


@jit_cached
def compute_edit_costs(
    lengths: FloatArray, offsets: IntArray, pairs: IntArray, order: float, units: FloatArray
) -> FloatArray:
    """Return each pair's minimum sum of ``(cost / unit) ** order``; for infinity, the maximum.

    ``units`` has one value per pair. The costs are convex, so an optimal matching preserves the
    order of the lengths, and the edit-distance recurrence is exact.
    """
    total_costs = np.empty(len(pairs))
    row, diagonal_costs = np.empty(len(lengths) + 1), np.empty(len(lengths))
    for pair in range(len(pairs)):
        first = _get_ascending_lengths(lengths, offsets, pairs[pair, 0])
        second = _get_ascending_lengths(lengths, offsets, pairs[pair, 1])
        unit = units[pair]
        row[0] = 0.0
        for j in range(len(second)):
            diagonal_costs[j] = raise_cost(second[j] / 2 / unit, order)
            row[j + 1] = _combine_costs(row[j], diagonal_costs[j], order)
        for length in first:
            diagonal_cost = raise_cost(length / 2 / unit, order)
            previous = row[0]
            row[0] = _combine_costs(previous, diagonal_cost, order)
            for j in range(len(second)):
                pair_cost = raise_cost(abs(length - second[j]) / unit, order)
                with_match = _combine_costs(previous, pair_cost, order)
                previous = row[j + 1]
                without_first = _combine_costs(previous, diagonal_cost, order)
                without_second = _combine_costs(row[j], diagonal_costs[j], order)
                row[j + 1] = min(with_match, without_first, without_second)
        total_costs[pair] = row[len(second)]
    return total_costs
