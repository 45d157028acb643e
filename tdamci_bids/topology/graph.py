"""Persistence of a weighted graph: its components (Dg0) and its loops (ExDg1)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tdamci_bids.array_types import FloatArray, IntArray
from tdamci_bids.jit import jit_cached, jit_inline

_NO_PARENT = -1
_SYMMETRY_TOLERANCE = 1e-6


class _EdgeList(NamedTuple):
    """The edges of a graph, sorted by weight."""

    n_vertices: int
    heads: IntArray
    tails: IntArray
    weights: FloatArray


def graph_diagrams(weights: ArrayLike, close: bool = False) -> tuple[FloatArray, FloatArray]:  # noqa: FBT001, FBT002
    """Compute the sublevel-set diagrams of a graph; a vertex is born with its lightest edge.

    Parameters
    ----------
    weights
        Shape ``(n_vertices, n_vertices)``; symmetric and finite, with 0 for no edge. The diagonal
        is ignored.
    close
        End each essential component at its heaviest edge, as extended persistence does.

    Returns
    -------
    components : array
        Dg0, ``(n_bars, 2)``, by the elder rule, without the components that die at birth. The
        rows are the same with or without ``close``.
    loops : array
        ExDg1, ``(n_loops, 2)`` with birth >= death: the weights of the edge that closes a loop and
        of the lightest edge on it.
    """
    edges = _build_edge_list(weights)
    closing_edges, deaths = _find_loops(edges)
    loops = np.column_stack([edges.weights[closing_edges], deaths])
    return _compute_component_bars(edges, close=close), loops


def compute_loop_persistence(weights: ArrayLike) -> FloatArray:
    """Sum, for each vertex of the graph ``weights``, the lifespans of loops born at its edges."""
    edges = _build_edge_list(weights)
    closing_edges, deaths = _find_loops(edges)
    vertices = np.concatenate([edges.heads[closing_edges], edges.tails[closing_edges]])
    lifespans = np.tile(edges.weights[closing_edges] - deaths, 2)
    return np.bincount(vertices, weights=lifespans, minlength=edges.n_vertices).astype(float)


def longest_lifespans(diagram: FloatArray, count: int = 10) -> FloatArray:
    """Return the longest lifespans ``|death - birth|`` in descending order.

    Parameters
    ----------
    diagram
        Shape ``(n_bars, 2)``, with finite deaths.
    count
        The length of the result, which is padded with zeros.
    """
    lifespans = np.sort(np.abs(diagram[:, 1] - diagram[:, 0]))[::-1][:count]
    return np.concatenate([lifespans, np.zeros(count - len(lifespans))])


def _build_edge_list(weights: ArrayLike) -> _EdgeList:
    """Validate the matrix ``weights``, and list its nonzero entries above the diagonal."""
    matrix = np.asarray(weights, dtype=np.float64)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"weights must be a square matrix, not of shape {matrix.shape}")
    if not np.isfinite(matrix).all():
        raise ValueError("weights must be finite, with 0 for no edge")
    asymmetry = np.abs(matrix - matrix.T).max(initial=0)
    if asymmetry > _SYMMETRY_TOLERANCE * np.abs(matrix).max(initial=0):
        raise ValueError(
            f"weights must be symmetric; it differs from its transpose by {asymmetry:g}"
        )
    heads, tails = np.nonzero(np.triu(matrix, 1))
    edge_weights = matrix[heads, tails]
    order = np.argsort(edge_weights, kind="stable")
    return _EdgeList(len(matrix), heads[order], tails[order], edge_weights[order])


def _compute_component_bars(edges: _EdgeList, *, close: bool) -> FloatArray:
    """Return Dg0 of ``edges``, sorted by birth; with ``close``, all deaths are finite."""
    parents = np.full(edges.n_vertices, _NO_PARENT)
    bars = np.full((edges.n_vertices, 2), np.inf)
    max_weights = np.zeros(edges.n_vertices)
    _merge_components(edges.heads, edges.tails, edges.weights, parents, bars, max_weights)
    is_persistent = bars[:, 0] < bars[:, 1]
    if close:
        bars[:, 1] = np.where(parents == _NO_PARENT, max_weights, bars[:, 1])
    bars = bars[is_persistent]
    return bars[np.argsort(bars[:, 0], kind="stable")]


def _find_loops(edges: _EdgeList) -> tuple[IntArray, FloatArray]:
    """Return the indices of the ``edges`` that close a loop, and the death of each loop."""
    deaths = np.full(len(edges.weights), np.nan)
    parents = np.full(edges.n_vertices, _NO_PARENT)
    parent_weights = np.zeros(edges.n_vertices)
    _fill_loop_deaths(edges.heads, edges.tails, edges.weights, parents, parent_weights, deaths)
    closing_edges = np.flatnonzero(~np.isnan(deaths))
    return closing_edges, deaths[closing_edges]


@jit_inline
def _find_root(parents: IntArray, vertex: int) -> int:
    """Return the root of the tree that contains ``vertex``."""
    while parents[vertex] != _NO_PARENT:
        vertex = parents[vertex]
    return vertex


@jit_cached
def _merge_components(
    heads: IntArray,
    tails: IntArray,
    weights: FloatArray,
    parents: IntArray,
    bars: FloatArray,
    max_weights: FloatArray,
) -> None:
    """Fill each vertex's bar and each root's heaviest edge by union-find; a root is the eldest."""
    for edge in range(len(weights)):
        head, tail, weight = heads[edge], tails[edge], weights[edge]
        bars[head, 0] = min(bars[head, 0], weight)
        bars[tail, 0] = min(bars[tail, 0], weight)
        elder, younger = _find_root(parents, head), _find_root(parents, tail)
        if bars[elder, 0] > bars[younger, 0]:
            elder, younger = younger, elder
        if elder != younger:
            parents[younger] = elder
            bars[younger, 1] = weight
        max_weights[elder] = weight


@jit_inline
def _reroot_tree(parents: IntArray, parent_weights: FloatArray, vertex: int) -> None:
    """Make ``vertex`` the root of its tree, by reversing the path to the current root."""
    child = _NO_PARENT
    child_weight = 0.0
    while vertex != _NO_PARENT:
        parent, parent_weight = parents[vertex], parent_weights[vertex]
        parents[vertex], parent_weights[vertex] = child, child_weight
        child, child_weight = vertex, parent_weight
        vertex = parent


@jit_cached
def _fill_loop_deaths(
    heads: IntArray,
    tails: IntArray,
    weights: FloatArray,
    parents: IntArray,
    parent_weights: FloatArray,
    deaths: FloatArray,
) -> None:
    """Write to ``deaths``, for each edge that closes a loop, the loop's lightest weight.

    ``parents`` and ``parent_weights`` hold a maximum spanning forest of the edges so far, from
    which the lightest edge of each new loop is removed.
    """
    for edge in range(len(weights)):
        head, tail = heads[edge], tails[edge]
        _reroot_tree(parents, parent_weights, head)
        vertex = lightest = tail
        while parents[vertex] != _NO_PARENT:
            if parent_weights[vertex] < parent_weights[lightest]:
                lightest = vertex
            vertex = parents[vertex]
        if vertex == head:
            deaths[edge] = parent_weights[lightest]
            parents[lightest] = _NO_PARENT
        parents[head] = tail
        parent_weights[head] = weights[edge]
