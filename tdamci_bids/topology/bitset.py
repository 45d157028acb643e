"""Sets of vertices as rows of 64-bit words, for numba kernels.

Indices are cast to unsigned integers, so that numba emits no code for negative indices.
"""

from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from tdamci_bids.jit import jit_inline, jit_intrinsic

BitsetArray = NDArray[np.int64]


@jit_intrinsic
def find_lowest_bit(_typing_context: Any, _word: Any) -> Any:
    """Return the position of the lowest set bit of a nonzero word."""

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        is_zero_undefined = context.get_constant(types.boolean, val=True)
        return builder.cttz(arguments[0], is_zero_undefined)

    return types.int64(types.int64), generate_code


@jit_intrinsic
def find_highest_bit(_typing_context: Any, _word: Any) -> Any:
    """Return the position of the highest set bit of a nonzero word."""

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        is_zero_undefined = context.get_constant(types.boolean, val=True)
        n_leading_zeros = builder.ctlz(arguments[0], is_zero_undefined)
        return builder.sub(context.get_constant(types.int64, 63), n_leading_zeros)

    return types.int64(types.int64), generate_code


@jit_inline
def toggle_member(bitsets: BitsetArray, row: int, member: int) -> None:
    """Add ``member`` to the set ``bitsets[row]`` if it is absent, or else remove it."""
    bitsets[np.uint64(row), np.uint64(member >> 6)] ^= 1 << (member & 63)


@jit_inline
def has_member(bitsets: BitsetArray, row: int, member: int) -> bool:
    """Return whether the set ``bitsets[row]`` contains ``member``."""
    return bool((bitsets[np.uint64(row), np.uint64(member >> 6)] >> (member & 63)) & 1)


@jit_inline
def toggle_edge(neighbors: BitsetArray, u: int, v: int) -> None:
    """Add the edge between ``u`` and ``v`` to the adjacency sets ``neighbors``, or remove it."""
    toggle_member(neighbors, u, v)
    toggle_member(neighbors, v, u)
