"""Tensor-product cubic B-splines on a voxel grid."""

from collections.abc import Sequence

import numpy as np

from tdamci_bids.array_types import FloatArray


def build_bspline_basis(n_voxels: int, knot_spacing: float) -> FloatArray:
    """Build the ``(n_voxels, n_knots)`` basis of one axis; ``knot_spacing`` is in voxels."""
    knots = np.arange(-1, n_voxels / knot_spacing + 2)
    distance = np.abs(np.arange(n_voxels)[:, None] / knot_spacing - knots)
    basis = (np.maximum(2 - distance, 0) ** 3 - 4 * np.maximum(1 - distance, 0) ** 3) / 6
    return np.asarray(basis, np.float32)


def apply_separable(values: FloatArray, matrices: Sequence[FloatArray]) -> FloatArray:
    """Multiply each of the last three axes of ``values`` by its entry in ``matrices``."""
    axis = values.ndim - 3
    for matrix in matrices:
        values = np.tensordot(values, matrix, axes=(axis, 1))
    return values


def compute_membrane_energy(values: FloatArray) -> tuple[float, FloatArray]:
    """Return the sum of squared differences along the last three axes, and its gradient."""
    energy = 0.0
    gradient = np.zeros_like(values)
    for axis in (-3, -2, -1):
        differences = np.diff(values, axis=axis)
        energy += float((differences**2).sum())
        gradient -= 2 * np.diff(differences, axis=axis, prepend=0, append=0)
    return energy, gradient
