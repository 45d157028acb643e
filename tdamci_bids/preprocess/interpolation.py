"""Trilinear interpolation. Positions are continuous voxel indices."""

import numpy as np

from tdamci_bids.array_types import FloatArray
from tdamci_bids.jit import jit_cached, jit_inline

Float4 = tuple[float, float, float, float]


@jit_inline
def find_neighbors(position: float, size: int) -> tuple[int, int, float, float]:
    """Return the two indices around ``position`` on an axis of ``size`` voxels.

    The third value is the weight of the upper index. The fourth is 0 if ``position`` was clamped
    to the axis, and 1 otherwise.
    """
    clamped = min(max(position, 0.0), size - 1.0)
    lower = min(int(clamped), max(size - 2, 0))
    return lower, min(lower + 1, size - 1), clamped - lower, 1.0 if clamped == position else 0.0


@jit_inline
def interpolate_with_gradient(volume: FloatArray, x: float, y: float, z: float) -> Float4:
    """Return the trilinear value of ``volume`` at ``(x, y, z)`` and its partial derivatives."""
    i0, i1, u, inside_x = find_neighbors(x, volume.shape[0])
    j0, j1, v, inside_y = find_neighbors(y, volume.shape[1])
    k0, k1, w, inside_z = find_neighbors(z, volume.shape[2])
    dz00 = volume[i0, j0, k1] - volume[i0, j0, k0]
    dz01 = volume[i0, j1, k1] - volume[i0, j1, k0]
    dz10 = volume[i1, j0, k1] - volume[i1, j0, k0]
    dz11 = volume[i1, j1, k1] - volume[i1, j1, k0]
    value00 = volume[i0, j0, k0] + w * dz00
    value01 = volume[i0, j1, k0] + w * dz01
    value10 = volume[i1, j0, k0] + w * dz10
    value11 = volume[i1, j1, k0] + w * dz11
    value0 = value00 + v * (value01 - value00)
    value1 = value10 + v * (value11 - value10)
    dx = value1 - value0
    dy = (1 - u) * (value01 - value00) + u * (value11 - value10)
    dz = (1 - u) * (dz00 + v * (dz01 - dz00)) + u * (dz10 + v * (dz11 - dz10))
    return value0 + u * dx, inside_x * dx, inside_y * dy, inside_z * dz


@jit_cached
def interpolate_linear(volume: FloatArray, positions: FloatArray) -> FloatArray:
    """Interpolate ``volume`` at ``positions`` of shape ``(n_points, 3)``, extending its edges."""
    values = np.empty(len(positions), np.float32)
    for point in range(len(positions)):
        x, y, z = positions[point, 0], positions[point, 1], positions[point, 2]
        values[point] = interpolate_with_gradient(volume, x, y, z)[0]
    return values


@jit_inline
def transform_position(
    matrix: FloatArray, i: float, j: float, k: float
) -> tuple[float, float, float]:
    """Apply the affine ``matrix`` to the position ``(i, j, k)``."""
    return (
        matrix[0, 0] * i + matrix[0, 1] * j + matrix[0, 2] * k + matrix[0, 3],
        matrix[1, 0] * i + matrix[1, 1] * j + matrix[1, 2] * k + matrix[1, 3],
        matrix[2, 0] * i + matrix[2, 1] * j + matrix[2, 2] * k + matrix[2, 3],
    )


@jit_inline
def _interpolate_or_zero(volume: FloatArray, x: float, y: float, z: float) -> float:
    """Return the trilinear value at ``(x, y, z)``, or 0 outside the field of view."""
    nx, ny, nz = volume.shape
    if -0.5 <= x <= nx - 0.5 and -0.5 <= y <= ny - 0.5 and -0.5 <= z <= nz - 0.5:
        return interpolate_with_gradient(volume, x, y, z)[0]
    return 0.0


@jit_cached
def sample_transformed_points(
    volume: FloatArray, points: FloatArray, matrix: FloatArray
) -> FloatArray:
    """Interpolate ``volume`` at ``points`` mapped by ``matrix``; 0 outside the field of view."""
    values = np.empty(len(points), np.float32)
    for point in range(len(points)):
        x, y, z = transform_position(matrix, points[point, 0], points[point, 1], points[point, 2])
        values[point] = _interpolate_or_zero(volume, x, y, z)
    return values


@jit_cached
def sample_grid(volume: FloatArray, shape: tuple[int, int, int], matrix: FloatArray) -> FloatArray:
    """Apply `sample_transformed_points` to every index of a grid of ``shape``."""
    values = np.empty(shape, np.float32)
    for i, j, k in np.ndindex(shape):
        x, y, z = transform_position(matrix, i, j, k)
        values[i, j, k] = _interpolate_or_zero(volume, x, y, z)
    return values
