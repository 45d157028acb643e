"""Tricubic interpolation, the inner loop of motion correction."""

from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from tdamci_bids.array_types import FloatArray
from tdamci_bids.jit import jit_fastmath, jit_inline, jit_intrinsic
from tdamci_bids.preprocess.interpolation import Float4, find_neighbors, transform_position


@jit_inline
def _compute_taps(position: float, size: int, use_bspline: bool) -> tuple[int, Float4]:  # noqa: FBT001
    """Return the first of four consecutive indices and their weights, clamped at the edges."""
    lower, _, t, _ = find_neighbors(position, size)
    s = 1 - t
    if use_bspline:
        w0 = s * s * s / 6
        w1 = 2 / 3 - t * t * (1 - t / 2)
        w2 = 2 / 3 - s * s * (1 - s / 2)
        w3 = t * t * t / 6
    else:
        w0 = -t * s * s / 2
        w1 = 1 - t * t * (2.5 - 1.5 * t)
        w2 = 1 - s * s * (2.5 - 1.5 * s)
        w3 = -s * t * t / 2
    if lower == 0:
        return 0, (w0 + w1, w2, w3, 0.0)
    if lower == size - 2:
        return size - 4, (0.0, w0, w1, w2 + w3)
    return lower - 1, (w0, w1, w2, w3)


@jit_intrinsic
def _sum_block(
    _context: Any, volume: Any, start: Any, x_weights: Any, y_weights: Any, z_weights: Any
) -> Any:
    """Sum the weighted 4 x 4 x 4 block at flat index ``start``, with one vector load per row."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        _, n_rows, n_columns = cgutils.unpack_tuple(builder, array.shape)
        vector_type = ir.VectorType(ir.FloatType(), 4)
        flags = ("contract", "reassoc")
        x, y, z = (
            [builder.fptrunc(w, vector_type.element) for w in cgutils.unpack_tuple(builder, taps)]
            for taps in arguments[2:]
        )

        def sum_vectors(vectors: list[Any], weights: list[Any]) -> Any:
            total = vector_type([0.0] * 4)
            for vector, weight in zip(vectors, weights, strict=True):
                broadcast = vector_type(ir.Undefined)
                for lane in range(4):
                    broadcast = builder.insert_element(broadcast, weight, ir.IntType(32)(lane))
                product = builder.fmul(vector, broadcast, flags=flags)
                total = builder.fadd(total, product, flags=flags)
            return total

        def load_row(i: int, j: int) -> Any:
            row_index = builder.add(builder.mul(n_rows, n_rows.type(i)), n_rows.type(j))
            offset = builder.add(arguments[1], builder.mul(row_index, n_columns))
            pointer = builder.bitcast(builder.gep(array.data, [offset]), vector_type.as_pointer())
            return builder.load(pointer, align=4)

        planes = [sum_vectors([load_row(i, j) for j in range(4)], y) for i in range(4)]
        line = sum_vectors(planes, x)
        elements = (builder.extract_element(line, ir.IntType(32)(lane)) for lane in range(4))
        return reduce(builder.fadd, map(builder.fmul, elements, z, strict=True))

    if volume.dtype != types.float32 or volume.layout != "C":
        return None
    return types.float32(volume, start, x_weights, y_weights, z_weights), generate_code


@jit_fastmath
def interpolate_cubic(
    volume: FloatArray,
    positions: FloatArray,
    matrix: FloatArray,
    use_bspline: bool,  # noqa: FBT001
) -> FloatArray:
    """Interpolate ``volume`` tricubically, extending its edges.

    Parameters
    ----------
    volume
        C-contiguous float32, with at least four voxels along each axis.
    positions
        Shape ``(n_points, 3)``.
    matrix
        Shape ``(4, 4)``; maps ``positions`` to voxel indices of ``volume``.
    use_bspline
        Use the cubic B-spline kernel, which smooths, instead of Keys's (1981), which interpolates.
    """
    nx, ny, nz = volume.shape
    if min(nx, ny, nz) < 4:
        raise ValueError("cubic interpolation needs four voxels along each axis")
    values = np.empty(len(positions))
    for point in range(len(positions)):
        x, y, z = transform_position(
            matrix, positions[point, 0], positions[point, 1], positions[point, 2]
        )
        i, x_weights = _compute_taps(x, nx, use_bspline)
        j, y_weights = _compute_taps(y, ny, use_bspline)
        k, z_weights = _compute_taps(z, nz, use_bspline)
        values[point] = _sum_block(volume, (i * ny + j) * nz + k, x_weights, y_weights, z_weights)
    return values
