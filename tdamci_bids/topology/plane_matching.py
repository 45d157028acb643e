"""Optimal matching of persistence diagrams under the L-infinity ground metric.

The *rows* are the bars of one diagram, longest first, and the *columns* those of the other, sorted
by midpoint. Each row can also be matched to the diagonal, so the problem has the size
``n_rows * n_columns`` instead of the usual ``(n_rows + n_columns) ** 2``.

The kernels take all diagrams as one ``(2, n_bars)`` array of births and deaths, in which diagram
``i`` is ``offsets[i]:offsets[i + 1]``, and ``pairs`` of shape ``(n_pairs, 2)``.
"""

from typing import Any, NamedTuple

import numpy as np

from tdamci_bids.array_types import FloatArray, IntArray
from tdamci_bids.jit import jit_cached, jit_inline

MAX_BARS = 0xFFFF  # `_relax_columns` packs a column index into 16 bits
MAX_CACHED_COSTS = 2**27  # 1 GiB: nearly all costs between the loops of two graphs of 212 ROIs

_DIAGONAL = -1
_BLOCK_SIZE = 16  # columns; a multiple of the SIMD width, so that loops have no scalar remainder
_IS_MATCHED = MAX_BARS + 1
_TAG_MASK = _IS_MATCHED | MAX_BARS


class _Diagram(NamedTuple):
    """The bars of one diagram."""

    births: FloatArray
    deaths: FloatArray


class _Matching(NamedTuple):
    """A partial matching, and the tree of alternating paths from the row that is being added."""

    matched_columns: IntArray  # for each row; _DIAGONAL if it has none
    matched_rows: IntArray  # for each column; _DIAGONAL if it has none
    predecessor_rows: IntArray  # for each column, the row before it on its shortest path


class _Costs(NamedTuple):
    """The cost of each match, minus the two diagonal costs that it avoids; computed by row."""

    rows: _Diagram
    columns: _Diagram
    order: float
    unit: float
    row_costs: FloatArray  # of matching each row to the diagonal
    column_costs: FloatArray
    cache: FloatArray  # ``(n_slots, width)``; a row's slot is its index modulo ``n_slots``
    cached_rows: IntArray  # the row in each slot, or -1


class _Solver(NamedTuple):
    """The work arrays of the shortest augmenting path method (Jonker and Volgenant 1987)."""

    bands: IntArray  # for each row, the start and stop of the columns that can beat the diagonal
    prices: FloatArray  # the dual values of the columns
    penalties: FloatArray  # minus the price; infinite while a column is settled
    path_lengths: FloatArray  # of the shortest known path to each unsettled column
    tags: IntArray  # the column's index, plus _IS_MATCHED if it is matched
    settled_columns: IntArray
    settled_lengths: FloatArray


@jit_inline
def raise_cost(cost: float, order: float) -> float:
    """Return ``cost ** order``, or ``cost`` itself if ``order`` is infinite."""
    if order == 1 or order == np.inf:
        return cost
    return cost * cost if order == 2 else float(cost**order)


@jit_cached
def _get_diagram(bars: FloatArray, offsets: IntArray, index: int) -> _Diagram:
    """Return a view of the diagram at ``index``."""
    start, stop = offsets[index], offsets[index + 1]
    return _Diagram(bars[0, start:stop], bars[1, start:stop])


@jit_inline
def _compute_diagonal_cost(diagram: _Diagram, bar: int) -> float:
    """Return the distance from ``bar`` to the diagonal."""
    return float(diagram.deaths[bar] - diagram.births[bar]) / 2


@jit_inline
def _compute_pair_cost(rows: _Diagram, row: int, columns: _Diagram, column: int) -> float:
    """Return the L-infinity distance between the bars ``row`` and ``column``."""
    birth_distance: float = abs(rows.births[row] - columns.births[column])
    death_distance: float = abs(rows.deaths[row] - columns.deaths[column])
    return max(birth_distance, death_distance)


@jit_inline
def _fill_array(array: Any, value: float) -> None:
    """Set every element of a vector to ``value``; slice assignment is slow to compile."""
    for index in range(len(array)):
        array[index] = value


@jit_inline
def _augment_matching(matching: _Matching, row: int, column: int) -> None:
    """Match ``row`` to ``column``, and pass each freed column to its predecessor on the path."""
    while True:
        if column != _DIAGONAL:
            matching.matched_rows[column] = row
        freed_column = matching.matched_columns[row]
        matching.matched_columns[row] = column
        if freed_column == _DIAGONAL:
            return
        column = freed_column
        row = matching.predecessor_rows[column]


@jit_inline
def _load_row_costs(costs: _Costs, row: int) -> int:
    """Return the slot with the costs of ``row``, padded with infinity; compute them if needed."""
    slot = row if row < len(costs.cache) else row % len(costs.cache)
    if costs.cached_rows[slot] != row:
        costs.cached_rows[slot] = row
        out = costs.cache[slot]
        n_columns = len(costs.column_costs)
        for column in range(n_columns):
            out[column] = _compute_pair_cost(costs.rows, row, costs.columns, column)
        if costs.order != 1:
            for column in range(n_columns):
                out[column] = raise_cost(out[column] / costs.unit, costs.order)
        row_cost = costs.row_costs[row]
        for column in range(n_columns):
            out[column] -= row_cost + costs.column_costs[column]
        _fill_array(out[n_columns:], np.inf)
    return slot


@jit_inline
def _relax_columns(
    solver: _Solver,
    matching: _Matching,
    costs: _Costs,
    slot: int,
    row_length: float,
    start: int,
    stop: int,
) -> int:
    """Extend the paths through the row in ``slot``; return the nearest column in ``start:stop``.

    Path lengths are non-negative, so their bit patterns are ordered like integers. With the tag in
    the low bits, one vectorized minimum finds the column, and prefers an unmatched one in a tie.
    """
    row = costs.cached_rows[slot]
    min_key: Any = np.iinfo(np.int64).max
    for column in range(np.uint64(start), np.uint64(stop)):
        length = row_length + costs.cache[slot, column] + solver.penalties[column]
        is_shorter = length < solver.path_lengths[column]
        length = length if is_shorter else solver.path_lengths[column]
        matching.predecessor_rows[column] = row if is_shorter else matching.predecessor_rows[column]
        solver.path_lengths[column] = length
        key = (np.float64(length).view(np.int64) & ~_TAG_MASK) | solver.tags[column]
        min_key = min(min_key, key)
    return int(min_key & MAX_BARS)


@jit_inline
def _add_row(
    solver: _Solver, matching: _Matching, costs: _Costs, new_row: int, base_length: float
) -> None:
    """Match ``new_row`` along the shortest path; ``base_length`` keeps all lengths positive."""
    row, row_length = new_row, base_length
    # The row on the tree that is cheapest to move to the diagonal, and the length of that path.
    exit_row, exit_length = row, row_length
    start, stop = solver.bands[row, 0], solver.bands[row, 1]
    slot = _load_row_costs(costs, row)
    n_settled = 0
    while True:
        start = min(start, solver.bands[row, 0])
        stop = max(stop, solver.bands[row, 1])
        column = _relax_columns(solver, matching, costs, slot, row_length, start, stop)
        length = solver.path_lengths[column]
        if exit_length <= length:
            row, column, length = exit_row, _DIAGONAL, exit_length
            break
        if matching.matched_rows[column] == _DIAGONAL:
            row = matching.predecessor_rows[column]
            solver.tags[column] |= _IS_MATCHED
            break
        solver.settled_columns[n_settled] = column
        solver.settled_lengths[n_settled] = length
        n_settled += 1
        solver.path_lengths[column] = solver.penalties[column] = np.inf
        row = matching.matched_rows[column]
        slot = _load_row_costs(costs, row)
        row_length = length - costs.cache[slot, column] + solver.prices[column]
        if row_length < exit_length:
            exit_row, exit_length = row, row_length
    for index in range(n_settled):
        settled_column = solver.settled_columns[index]
        solver.prices[settled_column] += solver.settled_lengths[index] - length
        solver.penalties[settled_column] = -solver.prices[settled_column]
    _fill_array(solver.path_lengths[start:stop], np.inf)
    _augment_matching(matching, row, column)


@jit_inline
def _fill_bands(bands: IntArray, rows: _Diagram, columns: _Diagram) -> None:
    """Find, for each row, the blocks of columns that can be cheaper than the diagonal.

    The distance between two bars is that of their midpoints plus that of their half-lengths. So at
    any order, a match saves nothing once the midpoints are the row's length apart.
    """
    for row in range(len(rows.births)):
        bands[row, 0] = 0
        bands[row, 1] = _BLOCK_SIZE
    for column in range(_BLOCK_SIZE, len(columns.births), _BLOCK_SIZE):
        midpoint = columns.births[column] + _compute_diagonal_cost(columns, column)
        for row in range(len(rows.births)):
            half_length = _compute_diagonal_cost(rows, row)
            bands[row, 0] += _BLOCK_SIZE * (midpoint < rows.births[row] - half_length)
            bands[row, 1] += _BLOCK_SIZE * (midpoint <= rows.deaths[row] + half_length)


@jit_inline
def _fill_diagonal_costs(
    out: FloatArray, diagram: _Diagram, order: float, unit: float, cost_limit: float
) -> float:
    """Write each bar's diagonal cost, capped at ``cost_limit``, to ``out``; return the largest."""
    max_cost = 0.0
    for bar in range(len(diagram.births)):
        out[bar] = min(raise_cost(_compute_diagonal_cost(diagram, bar) / unit, order), cost_limit)
        max_cost = max(max_cost, out[bar])
    return max_cost


@jit_inline
def _reset_solver(solver: _Solver, matching: _Matching) -> None:
    """Prepare the work arrays for an empty matching."""
    _fill_array(matching.matched_columns, _DIAGONAL)
    for column in range(len(solver.tags)):
        matching.matched_rows[column] = _DIAGONAL
        solver.prices[column] = solver.penalties[column] = 0.0
        solver.path_lengths[column] = np.inf
        solver.tags[column] = column


@jit_cached
def _compute_matching_cost(
    rows: _Diagram, columns: _Diagram, order: float, unit: float, cost_buffer: FloatArray
) -> float:
    """Return the minimum sum of ``(cost / unit) ** order`` over all matchings.

    For an order above 1, ``unit`` is the bottleneck distance. The result then lies between 1 and
    the number of bars, so higher costs can be capped, and no power overflows or absorbs the rest.
    """
    n_rows, n_columns = len(rows.births), len(columns.births)
    width = -(-n_columns // _BLOCK_SIZE) * _BLOCK_SIZE
    matching = _Matching(
        matched_columns=np.empty(n_rows, np.int64),
        matched_rows=np.empty(width, np.int64),
        predecessor_rows=np.empty(width, np.int64),
    )
    solver = _Solver(
        bands=np.empty((n_rows, 2), np.int64),
        prices=np.empty(width),
        penalties=np.empty(width),
        path_lengths=np.empty(width),
        tags=np.empty(width, np.int64),
        settled_columns=np.empty(width, np.int64),
        settled_lengths=np.empty(width),
    )
    _reset_solver(solver, matching)
    _fill_bands(solver.bands, rows, columns)
    cost_limit = np.inf if order == 1 else n_rows + n_columns + 1.0
    row_costs, column_costs = np.empty(n_rows), np.empty(n_columns)
    _fill_diagonal_costs(row_costs, rows, order, unit, cost_limit)
    max_diagonal_cost = _fill_diagonal_costs(column_costs, columns, order, unit, cost_limit)
    n_slots = min(n_rows, len(cost_buffer) // max(width, 1))
    cache = cost_buffer[: n_slots * width].reshape((n_slots, width))
    cached_rows = np.empty(n_slots, np.int64)
    _fill_array(cached_rows, -1)
    costs = _Costs(rows, columns, order, unit, row_costs, column_costs, cache, cached_rows)
    for row in range(n_rows):
        _add_row(solver, matching, costs, row, 2 * (row_costs[row] + max_diagonal_cost))

    # The sum is recomputed from the matching, so that equal diagrams give exactly zero.
    total_cost = 0.0
    for column in range(n_columns):
        row = matching.matched_rows[column]
        if row == _DIAGONAL:
            total_cost += column_costs[column]
        else:
            total_cost += raise_cost(_compute_pair_cost(rows, row, columns, column) / unit, order)
    for row in range(n_rows):
        if matching.matched_columns[row] == _DIAGONAL:
            total_cost += row_costs[row]
    return total_cost


def allocate_cost_buffer(bar_count: int) -> FloatArray:
    """Return space for the costs between diagrams of up to ``bar_count`` bars.

    All pairs share it, because the page faults of a new one take as long as a large matching. Costs
    beyond `MAX_CACHED_COSTS` are recomputed when they are needed.
    """
    width = bar_count + _BLOCK_SIZE
    return np.empty(max(min(bar_count * width, MAX_CACHED_COSTS), width))


@jit_cached
def compute_matching_costs(
    bars_by_length: FloatArray,
    bars_by_midpoint: FloatArray,
    offsets: IntArray,
    pairs: IntArray,
    order: float,
    units: FloatArray,
    cost_buffer: FloatArray,
) -> FloatArray:
    """Return each pair's minimum sum of ``(cost / unit) ** order``, with one of ``units`` each.

    The first diagram of a pair must not have more bars than the second. ``cost_buffer`` is
    from `allocate_cost_buffer`.
    """
    total_costs = np.empty(len(pairs))
    for pair in range(len(pairs)):
        rows = _get_diagram(bars_by_length, offsets, pairs[pair, 0])
        columns = _get_diagram(bars_by_midpoint, offsets, pairs[pair, 1])
        total_costs[pair] = _compute_matching_cost(rows, columns, order, units[pair], cost_buffer)
    return total_costs


@jit_cached
def _compute_covering_radius(rows: _Diagram, columns: _Diagram, radius: float) -> float:
    """Return the lowest distance from ``radius`` up at which every row can be matched."""
    n_rows, n_columns = len(rows.births), len(columns.births)
    matching = _Matching(
        matched_columns=np.full(n_rows, _DIAGONAL),
        matched_rows=np.full(n_columns, _DIAGONAL),
        predecessor_rows=np.empty(n_columns, np.int64),
    )
    min_costs = np.empty(n_columns)  # from any row of the tree; negative for a settled column
    for new_row in range(n_rows):
        _fill_array(min_costs, np.inf)
        row = exit_row = new_row
        exit_cost = np.inf
        while True:
            if _compute_diagonal_cost(rows, row) < exit_cost:
                exit_row, exit_cost = row, _compute_diagonal_cost(rows, row)
            column, nearest_cost = _DIAGONAL, exit_cost
            for candidate in range(n_columns if exit_cost > radius else 0):
                cost = _compute_pair_cost(rows, row, columns, candidate)
                if cost < min_costs[candidate]:
                    min_costs[candidate] = cost
                    matching.predecessor_rows[candidate] = row
                if 0 <= min_costs[candidate] < nearest_cost:
                    column, nearest_cost = candidate, min_costs[candidate]
            radius = max(radius, nearest_cost)
            if column == _DIAGONAL or matching.matched_rows[column] == _DIAGONAL:
                break
            min_costs[column] = -1.0
            row = matching.matched_rows[column]
        last_row = exit_row if column == _DIAGONAL else matching.predecessor_rows[column]
        _augment_matching(matching, last_row, column)
    return radius


@jit_cached
def compute_bottleneck_distances(
    bars_by_length: FloatArray, offsets: IntArray, pairs: IntArray
) -> FloatArray:
    """Return the bottleneck distance of each of the ``pairs`` of diagrams.

    If either diagram alone can be fully matched within a radius, both can be at once (Mendelsohn
    and Dulmage 1958). So the distance is the larger of the two covering radii.
    """
    distances = np.empty(len(pairs))
    for pair in range(len(pairs)):
        first = _get_diagram(bars_by_length, offsets, pairs[pair, 0])
        second = _get_diagram(bars_by_length, offsets, pairs[pair, 1])
        radius = _compute_covering_radius(second, first, 0.0)
        distances[pair] = _compute_covering_radius(first, second, radius)
    return distances
