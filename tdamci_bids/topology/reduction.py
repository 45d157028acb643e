"""Persistence of a sparse flag complex up to dimension 2, without a library's set-up cost.

The triangles and tetrahedra are listed explicitly, in order of their last edge. Their coboundary
matrices are reduced over Z/2 with clearing (de Silva et al. 2011; Chen and Kerber 2011). A dense
complex has too many simplices for that, and is left to gudhi or ripser.
"""

import numpy as np
from numpy.typing import NDArray

from tdamci_bids.jit import jit_cached, jit_inline
from tdamci_bids.topology.bitset import BitsetArray, find_lowest_bit, has_member, toggle_edge
from tdamci_bids.topology.edges import VertexArray

IndexArray = NDArray[np.int32]

MAX_BUILTIN_DIMENSION = 2
_MAX_SIMPLICES_PER_EDGE = 16
_UNPAIRED = -1


def compute_persistence_pairs(
    n_vertices: int, edges: VertexArray, max_dimension: int
) -> list[IndexArray] | None:
    """Compute the finite bars of the flag complex of a filtered graph.

    Parameters
    ----------
    n_vertices
        The number of vertices, all of which have the filtration value 0.
    edges
        Shape ``(n_edges, 2)``. Edge ``i`` has the filtration value ``i + 1``.
    max_dimension
        The highest homology dimension, at most `MAX_BUILTIN_DIMENSION`.

    Returns
    -------
    list of arrays, or None
        For each dimension, ``(n_bars, 2)`` birth and death values, sorted by death, then birth.
        None if the complex is too dense.
    """
    max_simplices = _MAX_SIMPLICES_PER_EDGE * len(edges)
    edge_facets = edges.astype(np.int32)
    triangle_facets = np.empty((max_simplices, 3), np.int32)
    tetrahedron_facets = np.empty((max_simplices, 4), np.int32)
    n_triangles, n_tetrahedra = _list_simplices(
        edges,
        np.zeros((n_vertices, (n_vertices + 63) // 64), np.int64),
        np.empty((n_vertices, n_vertices), np.int32),
        triangle_facets,
        tetrahedron_facets,
    )
    if n_triangles < 0:
        return None

    facet_arrays = [edge_facets, triangle_facets[:n_triangles], tetrahedron_facets[:n_tetrahedra]]
    face_values = np.zeros(n_vertices, np.int32)
    face_partners = np.full(n_vertices, _UNPAIRED, np.int32)
    bars = []
    for dimension, facets in enumerate(facet_arrays[: max_dimension + 1]):
        # A triangle's or tetrahedron's first facet contains its last edge.
        if dimension == 0:
            values = np.arange(1, len(edges) + 1, dtype=np.int32)
        else:
            values = face_values.take(facets[:, 0])
        partners = _reduce_coboundary_matrix(facets, face_partners)
        bars.append(_collect_bars(partners, face_values, values))
        face_values, face_partners = values, partners
    return bars


@jit_inline
def _find_triangle(
    edge_indices: IndexArray,
    first_triangles: IndexArray,
    apexes: IndexArray,
    a: int,
    b: int,
    c: int,
) -> int:
    """Return the index of the triangle ``abc``, which is listed under its last edge."""
    last_edge, apex = edge_indices[a, b], c
    if edge_indices[a, c] > last_edge:
        last_edge, apex = edge_indices[a, c], b
    if edge_indices[b, c] > last_edge:
        last_edge, apex = edge_indices[b, c], a
    triangle: int = first_triangles[last_edge]
    while apexes[triangle] != apex:
        triangle += 1
    return triangle


@jit_cached
def _list_simplices(
    edges: VertexArray,
    neighbors: BitsetArray,
    edge_indices: IndexArray,
    triangle_facets: IndexArray,
    tetrahedron_facets: IndexArray,
) -> tuple[int, int]:
    """Fill the facet arrays, and return their row counts; -1 for both if an array is too short.

    ``neighbors`` (zeroed bitsets) and ``edge_indices`` (a square matrix) are work arrays.
    """
    first_triangles = np.empty(len(edges), np.int32)
    apexes = np.empty(len(triangle_facets), np.int32)  # the vertex opposite the last edge
    n_triangles = n_tetrahedra = 0
    for edge in range(len(edges)):
        u, v = edges[edge, 0], edges[edge, 1]
        first_triangles[edge] = n_triangles
        for word in range(neighbors.shape[1]):
            common = neighbors[u, word] & neighbors[v, word]
            while common:
                w = 64 * word + find_lowest_bit(common)
                common &= common - 1
                if n_triangles == len(triangle_facets):
                    return -1, -1
                apexes[n_triangles] = w
                triangle_facets[n_triangles, 0] = edge
                triangle_facets[n_triangles, 1] = edge_indices[u, w]
                triangle_facets[n_triangles, 2] = edge_indices[v, w]
                for triangle in range(first_triangles[edge], n_triangles):
                    x = apexes[triangle]
                    if not has_member(neighbors, w, x):
                        continue
                    if n_tetrahedra == len(tetrahedron_facets):
                        return -1, -1
                    facets = tetrahedron_facets[n_tetrahedra]
                    facets[0] = n_triangles
                    facets[1] = triangle
                    facets[2] = _find_triangle(edge_indices, first_triangles, apexes, u, w, x)
                    facets[3] = _find_triangle(edge_indices, first_triangles, apexes, v, w, x)
                    n_tetrahedra += 1
                n_triangles += 1
        edge_indices[u, v] = edge_indices[v, u] = edge
        toggle_edge(neighbors, u, v)
    return n_triangles, n_tetrahedra


@jit_inline
def _transpose_facets(
    facets: IndexArray, entries: IndexArray, starts: IndexArray, stops: IndexArray
) -> None:
    """Write the sorted cofaces of each face to ``entries[starts[face]:stops[face]]``."""
    for face in range(len(stops)):
        stops[face] = 0
    for coface in range(len(facets)):
        for index in range(facets.shape[1]):
            stops[facets[coface, index]] += 1
    n_entries = 0
    for face in range(len(stops)):
        starts[face] = n_entries
        n_entries += stops[face]
        stops[face] = starts[face]
    for coface in range(len(facets)):
        for index in range(facets.shape[1]):
            face = facets[coface, index]
            entries[stops[face]] = coface
            stops[face] += 1


@jit_inline
def _add_columns(first: IndexArray, second: IndexArray, out: IndexArray) -> int:
    """Write the symmetric difference of two sorted columns to ``out``, and return its length."""
    i = j = length = 0
    while i < len(first) and j < len(second):
        a, b = first[i], second[j]
        out[length] = min(a, b)
        length += a != b
        i += a <= b
        j += b <= a
    for index in range(i, len(first)):
        out[length] = first[index]
        length += 1
    for index in range(j, len(second)):
        out[length] = second[index]
        length += 1
    return length


@jit_cached
def _reduce_coboundary_matrix(facets: IndexArray, face_partners: IndexArray) -> IndexArray:
    """Return the face that each coface is paired with, or ``_UNPAIRED``.

    ``facets`` lists the faces of each coface. ``face_partners`` is the result for the dimension
    below: a face that is paired there has a zero column here, and is skipped (clearing).
    """
    n_faces, n_cofaces = len(face_partners), len(facets)
    n_entries = facets.size
    entries = np.empty(2 * n_entries, np.int32)  # all columns; reduced ones are appended
    starts, stops = np.empty(n_faces, np.int32), np.empty(n_faces, np.int32)
    _transpose_facets(facets, entries, starts, stops)
    partners = np.empty(n_cofaces, np.int32)
    for coface in range(n_cofaces):
        partners[coface] = _UNPAIRED
    buffer, other_buffer = np.empty(n_cofaces, np.int32), np.empty(n_cofaces, np.int32)

    for face in range(n_faces - 1, -1, -1):
        if face_partners[face] != _UNPAIRED:
            continue
        column = entries[starts[face] : stops[face]]
        is_modified = False
        while len(column) and partners[column[0]] != _UNPAIRED:
            other_face = partners[column[0]]
            length = _add_columns(column, entries[starts[other_face] : stops[other_face]], buffer)
            column = buffer[:length]
            buffer, other_buffer = other_buffer, buffer
            is_modified = True
        if len(column):
            partners[column[0]] = face
        if is_modified:
            if n_entries + len(column) > len(entries):
                larger_entries = np.empty(2 * len(entries), np.int32)
                _copy_entries(entries[:n_entries], larger_entries)
                entries = larger_entries
            _copy_entries(column, entries[n_entries:])
            starts[face] = n_entries
            n_entries += len(column)
            stops[face] = n_entries
    return partners


@jit_inline
def _copy_entries(source: IndexArray, destination: IndexArray) -> None:
    """Copy ``source`` to the start of ``destination``; slice assignment is slow to compile."""
    for index in range(len(source)):
        destination[index] = source[index]


@jit_cached
def _collect_bars(partners: IndexArray, face_values: IndexArray, values: IndexArray) -> IndexArray:
    """Return the filtration values of the pairs that differ, sorted by death, then by birth."""
    bars = np.empty((len(partners), 2), np.int32)
    n_bars = 0
    for coface in range(len(partners)):
        if partners[coface] == _UNPAIRED or face_values[partners[coface]] == values[coface]:
            continue
        birth, death = face_values[partners[coface]], values[coface]
        row = n_bars
        while row > 0 and bars[row - 1, 1] == death and bars[row - 1, 0] > birth:
            bars[row, 0] = bars[row - 1, 0]
            row -= 1
        bars[row, 0] = birth
        bars[n_bars, 1] = death
        n_bars += 1
    return bars[:n_bars]
