"""Edge collapse: a much smaller filtered graph whose flag complex has the same persistence.

An edge is *dominated* by a vertex that is adjacent to every common neighbor of its two vertices.
Inserting a dominated edge does not change the homology, so the edge can be delayed until it is no
longer dominated, or removed if it stays dominated (Boissonnat and Pritam 2020). This is the
backward algorithm of Glisse and Pritam (2022), with neighborhoods as bitsets. A *time* is an index
into the sorted edges.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tdamci_bids.array_types import IntArray
from tdamci_bids.jit import jit_cached, jit_inline
from tdamci_bids.topology.bitset import (
    BitsetArray,
    find_highest_bit,
    find_lowest_bit,
    has_member,
    toggle_edge,
    toggle_member,
)
from tdamci_bids.topology.edges import VertexArray

TimeArray = NDArray[np.int32]

_NEVER = np.iinfo(np.int32).max
_UNROLLED_WORD_COUNT = 4
# Rows of `_Graph.workspace`.
_COMMON_NEIGHBORS = 0
_CANDIDATES = 1

# Another pass follows while a pass removes 5 % of the edges and the graph is still this dense.
_MIN_REMOVED_FRACTION = 0.05
_SPARSE_EDGES_PER_VERTEX = 6


class _Graph(NamedTuple):
    """The state of the filtered graph while one edge is examined."""

    earlier_neighbors: BitsetArray  # closed neighborhoods in the graph of the earlier edges
    final_neighbors: BitsetArray  # the same, with the later edges that were retained
    insertion_times: TimeArray  # of the retained later edges; _NEVER for other vertex pairs
    workspace: BitsetArray  # the edge's common neighbors, and its candidate dominators
    n_words: int


def collapse_edges(
    n_vertices: int, edges: VertexArray, guesses: VertexArray
) -> tuple[VertexArray, VertexArray]:
    """Collapse a filtered graph.

    Parameters
    ----------
    n_vertices
        The number of vertices. Any numbering is correct; one from the center of the point cloud
        outwards, with the lower vertex of each edge first, is fastest.
    edges
        Shape ``(n_edges, 2)``, sorted by length.
    guesses
        Shape ``(n_edges,)``; for each edge, a vertex that is likely to dominate it.

    Returns
    -------
    retained_edges : array
        Shape ``(n_retained, 2)``, in order of insertion.
    source_edges : array
        For each retained edge, the original edge at whose length it is now inserted.
    """
    source_edges = edges
    insertion_times = np.full((n_vertices, n_vertices), _NEVER, np.int32)
    while True:
        n_input_edges = len(edges)
        times = _compute_delayed_times(edges, guesses, insertion_times)
        indices: IntArray = (times != _NEVER).nonzero()[0]
        indices = indices[times[indices].argsort(kind="stable")]
        edges = edges.take(indices, axis=0)
        guesses = guesses.take(indices)
        source_edges = source_edges.take(times[indices], axis=0)
        is_sparse = len(edges) <= _SPARSE_EDGES_PER_VERTEX * n_vertices
        if is_sparse or len(edges) >= (1 - _MIN_REMOVED_FRACTION) * n_input_edges:
            return edges, source_edges
        u, v = edges.T
        insertion_times[u, v] = insertion_times[v, u] = _NEVER


@jit_inline
def _get_common_neighbor_time(graph: _Graph, u: int, v: int, w: int) -> int:
    """Return when ``w`` becomes a common neighbor of ``u`` and ``v``; -1 if it already is one."""
    time_u = -1 if has_member(graph.earlier_neighbors, u, w) else graph.insertion_times[u, w]
    time_v = -1 if has_member(graph.earlier_neighbors, v, w) else graph.insertion_times[v, w]
    return max(time_u, time_v)


@jit_inline
def _load_common_neighbors(graph: _Graph, u: int, v: int, time: int, is_delayed: bool) -> None:
    """Write the common neighbors of ``u`` and ``v`` at ``time`` to both rows of the workspace."""
    for word in range(graph.n_words):
        common = graph.earlier_neighbors[u, word] & graph.earlier_neighbors[v, word]
        later = 0
        if is_delayed:
            later = graph.final_neighbors[u, word] & graph.final_neighbors[v, word] & ~common
        while later:
            bit = find_lowest_bit(later)
            later &= later - 1
            if _get_common_neighbor_time(graph, u, v, 64 * word + bit) <= time:
                common |= 1 << bit
        graph.workspace[_COMMON_NEIGHBORS, word] = common
        graph.workspace[_CANDIDATES, word] = common


@jit_inline
def _find_non_neighbor(graph: _Graph, vertex: int, time: int, is_delayed: bool) -> int:
    """Return the outermost common neighbor not adjacent to ``vertex`` at ``time``, or -1."""
    for word in range(graph.n_words - 1, -1, -1):
        remaining = (
            graph.workspace[_COMMON_NEIGHBORS, word] & ~graph.earlier_neighbors[vertex, word]
        )
        while remaining:
            bit = find_highest_bit(remaining)
            if not is_delayed or graph.insertion_times[vertex, 64 * word + bit] > time:
                return int(64 * word + bit)
            remaining ^= 1 << bit
    return -1


@jit_inline
def _find_dominator(graph: _Graph, time: int, is_delayed: bool) -> int:
    """Return a vertex that dominates the workspace's edge at ``time``, or -1.

    The innermost candidate is tried first. A common neighbor that is not adjacent to it also
    excludes every other candidate that it is not adjacent to.
    """
    neighbors = graph.final_neighbors if is_delayed else graph.earlier_neighbors
    for word in range(graph.n_words):
        while graph.workspace[_CANDIDATES, word]:
            candidate: int = 64 * word + find_lowest_bit(graph.workspace[_CANDIDATES, word])
            non_neighbor = _find_non_neighbor(graph, candidate, time, is_delayed)
            if non_neighbor < 0:
                return candidate
            toggle_member(graph.workspace, _CANDIDATES, candidate)
            for other_word in range(graph.n_words):
                graph.workspace[_CANDIDATES, other_word] &= neighbors[non_neighbor, other_word]
    return -1


@jit_inline
def _find_domination_end(graph: _Graph, u: int, v: int, dominator: int, start_time: int) -> int:
    """Return the first time after ``start_time`` when ``dominator`` stops dominating the edge."""
    end_time = _NEVER
    for word in range(graph.n_words):
        common = graph.final_neighbors[u, word] & graph.final_neighbors[v, word]
        remaining = common & ~graph.earlier_neighbors[dominator, word]
        while remaining:
            w = 64 * word + find_lowest_bit(remaining)
            remaining &= remaining - 1
            time = _get_common_neighbor_time(graph, u, v, w)
            if start_time < time < graph.insertion_times[dominator, w]:
                end_time = min(end_time, time)
    return end_time


@jit_inline
def _dominates_permanently(graph: _Graph, u: int, v: int, vertex: int) -> bool:
    """Return whether ``vertex`` is already adjacent to all that ``u`` and ``v`` will share.

    The edge must still be in the graph, so that this includes ``u`` and ``v`` themselves.
    """
    non_neighbors = 0
    for word in range(graph.n_words):
        common = graph.final_neighbors[u, word] & graph.final_neighbors[v, word]
        non_neighbors |= common & ~graph.earlier_neighbors[vertex, word]
    return (non_neighbors == 0) & (vertex != u) & (vertex != v)


@jit_inline
def _delay_edges(
    graph: _Graph,
    edges: VertexArray,
    guesses: VertexArray,
    last_dominators: VertexArray,
    times: TimeArray,
) -> None:
    """Fill ``times``, longest edge first, trying its guess, then its vertex's last dominator."""
    for edge in range(len(edges) - 1, -1, -1):
        u, v = edges[edge, 0], edges[edge, 1]
        is_removed = _dominates_permanently(graph, u, v, guesses[edge]) or _dominates_permanently(
            graph, u, v, last_dominators[v]
        )
        time = _NEVER if is_removed else edge
        toggle_edge(graph.earlier_neighbors, u, v)
        toggle_edge(graph.final_neighbors, u, v)
        while time != _NEVER:
            is_delayed = time > edge
            _load_common_neighbors(graph, u, v, time, is_delayed)
            dominator = _find_dominator(graph, time, is_delayed)
            if dominator < 0:
                graph.insertion_times[u, v] = graph.insertion_times[v, u] = time
                toggle_edge(graph.final_neighbors, u, v)
                break
            last_dominators[v] = dominator
            time = _find_domination_end(graph, u, v, dominator, time)
        times[edge] = time


def _compute_delayed_times(
    edges: VertexArray, guesses: VertexArray, insertion_times: TimeArray
) -> TimeArray:
    """Return the time to which each of the ``edges`` can be delayed; ``_NEVER`` to remove it.

    ``insertion_times`` is a square matrix of ``_NEVER``, which receives the retained edges' times.
    """
    n_vertices = len(insertion_times)
    n_words = max(_UNROLLED_WORD_COUNT, (n_vertices + 63) // 64)
    times = np.empty(len(edges), np.int32)
    _run_collapse_pass(
        edges,
        guesses,
        np.zeros((2, n_vertices, n_words), np.int64),
        insertion_times,
        np.empty((2, n_words), np.int64),
        np.zeros(n_vertices, np.uint16),
        times,
    )
    return times


@jit_cached
def _run_collapse_pass(
    edges: VertexArray,
    guesses: VertexArray,
    neighbors: BitsetArray,
    insertion_times: TimeArray,
    workspace: BitsetArray,
    last_dominators: VertexArray,
    times: TimeArray,
) -> None:
    """Fill ``times``. The caller allocates the arrays, which shortens the compilation."""
    _, n_vertices, n_words = neighbors.shape
    earlier, final = neighbors[0], neighbors[1]
    for edge in range(len(edges)):
        toggle_edge(earlier, edges[edge, 0], edges[edge, 1])
    for vertex in range(n_vertices):
        toggle_member(earlier, vertex, vertex)
        for word in range(n_words):
            final[vertex, word] = earlier[vertex, word]
    if n_words == _UNROLLED_WORD_COUNT:  # a second inlined copy, with constant loop bounds
        graph = _Graph(earlier, final, insertion_times, workspace, _UNROLLED_WORD_COUNT)
        _delay_edges(graph, edges, guesses, last_dominators, times)
    else:
        graph = _Graph(earlier, final, insertion_times, workspace, n_words)
        _delay_edges(graph, edges, guesses, last_dominators, times)
