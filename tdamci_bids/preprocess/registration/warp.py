"""Nonlinear registration: cubic B-splines, with the same metric as the affine stage."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from tdamci_bids.array_types import FloatArray
from tdamci_bids.preprocess.image import Image, apply_affine
from tdamci_bids.preprocess.interpolation import interpolate_linear
from tdamci_bids.preprocess.registration.bspline import (
    apply_separable,
    build_bspline_basis,
    compute_membrane_energy,
)
from tdamci_bids.preprocess.registration.patches import (
    Patches,
    compute_patch_score,
    make_patches,
    normalize_intensity,
)
from tdamci_bids.preprocess.registration.to_template import FINE, sample_template
from tdamci_bids.preprocess.template import load_template

_KNOT_SPACINGS_MM = (32.0, 16.0)
_REGULARIZATION = 1.0
_MAX_ITERATIONS = 25
_INVERSION_ITERATIONS = 4


@dataclass(frozen=True)
class Warp:
    """A `PointTransform` from MNI152 to a T1w.

    Attributes
    ----------
    displacements
        Shape ``(3, i, j, k)``, in mm; includes the affine registration.
    affine
        Voxel-to-world affine of the grid, in MNI152.
    """

    displacements: FloatArray
    affine: FloatArray

    def transform_points(self, points: FloatArray) -> FloatArray:
        """Map MNI152 ``points`` to the T1w's world coordinates."""
        positions = apply_affine(np.linalg.inv(self.affine), points)
        components = [interpolate_linear(component, positions) for component in self.displacements]
        return points + np.column_stack(components)

    def invert_points(self, points: FloatArray, mni_to_t1w: FloatArray) -> FloatArray:
        """Map T1w ``points`` to MNI152, by fixed-point iteration from the affine ``mni_to_t1w``."""
        t1w_to_mni = np.linalg.inv(mni_to_t1w)
        estimate = apply_affine(t1w_to_mni, points)
        for _ in range(_INVERSION_ITERATIONS):
            estimate += 0.8 * (points - self.transform_points(estimate)) @ t1w_to_mni[:3, :3].T
        return estimate


def _fit_increment(
    patches: Patches,
    moving: Image,
    *,
    mni_to_t1w: FloatArray,
    grid: Image,
    displacements: FloatArray,
    knot_spacing: float,
) -> FloatArray:
    """Fit the B-spline to add to ``displacements``; ``patches.points`` are voxels of ``grid``."""
    shape = grid.data.shape
    to_voxels = np.linalg.inv(moving.affine) @ mni_to_t1w
    indices = np.round(grid.to_voxel_coordinates(patches.points)).astype(int)
    flat_indices = np.ravel_multi_index(tuple(indices.T), shape)
    bases = [build_bspline_basis(size, knot_spacing / FINE.spacing) for size in shape]
    transposed_bases = [basis.T for basis in bases]
    initial = np.zeros((3, *(basis.shape[1] for basis in bases)))
    initial_points = patches.points + displacements.reshape(3, -1)[:, flat_indices].T
    grid_gradient = np.zeros((3, grid.data.size), np.float32)
    # This scaling makes the penalty a mean squared strain at any knot spacing.
    penalty = _REGULARIZATION * knot_spacing / (len(flat_indices) * FINE.spacing**3)

    def compute_cost(parameters: FloatArray) -> tuple[float, FloatArray]:
        coefficients = parameters.reshape(initial.shape)
        spline = apply_separable(coefficients.astype(np.float32), bases)
        increments = spline.reshape(3, -1).take(flat_indices, axis=1).T
        positions = apply_affine(to_voxels, initial_points + increments)
        score, point_gradient = compute_patch_score(patches, moving, positions)
        grid_gradient[:, flat_indices] = (point_gradient @ to_voxels[:3, :3]).T
        score_gradient = apply_separable(grid_gradient.reshape(3, *shape), transposed_bases)
        energy, energy_gradient = compute_membrane_energy(coefficients)
        gradient = penalty * energy_gradient - score_gradient
        return 1e3 * (penalty * energy - score), 1e3 * gradient.ravel()

    options = {"maxiter": _MAX_ITERATIONS, "maxfun": 2 * _MAX_ITERATIONS}
    result = minimize(compute_cost, initial.ravel(), jac=True, method="L-BFGS-B", options=options)
    return apply_separable(result.x.reshape(initial.shape), bases)


def fit_warp(t1w: Image, mni_to_t1w: FloatArray) -> Warp:
    """Refine the ``(4, 4)`` affine ``mni_to_t1w`` from MNI152 to ``t1w`` nonlinearly."""
    brain = load_template().brain
    grid = Image(brain.data[::2, ::2, ::2], brain.affine @ np.diag([2.0, 2, 2, 1]))
    moving = normalize_intensity(t1w.smooth_gaussian(FINE.fwhm))
    points, values = sample_template("t1w", FINE)
    in_view = moving.contains_points(apply_affine(mni_to_t1w, points))
    patches = make_patches(points[in_view], values[in_view], FINE.patch_size)
    displacements = np.zeros((3, *grid.data.shape))
    for knot_spacing in _KNOT_SPACINGS_MM:
        displacements += _fit_increment(
            patches,
            moving,
            mni_to_t1w=mni_to_t1w,
            grid=grid,
            displacements=displacements,
            knot_spacing=knot_spacing,
        )
    grid_points = grid.get_world_points()
    total = apply_affine(mni_to_t1w, grid_points + displacements.reshape(3, -1).T) - grid_points
    return Warp(np.ascontiguousarray(total.T.reshape(displacements.shape), np.float32), grid.affine)
