"""Optimization of an affine from the fixed image's world coordinates to the moving image's."""

from collections.abc import Iterable
from itertools import permutations, product
from typing import Literal, NamedTuple

import numpy as np
from scipy.optimize import minimize

from tdamci_bids.array_types import FloatArray
from tdamci_bids.jit import jit_cached
from tdamci_bids.preprocess.image import Image, apply_affine, build_affine
from tdamci_bids.preprocess.registration.patches import Patches, compute_patch_score

DegreesOfFreedom = Literal[6, 7, 12]

# Parameters are scaled so that one unit displaces a point at this distance from the center by 1 mm.
HEAD_RADIUS_MM = 50.0

_FINITE_DIFFERENCE_STEP = 1e-5


class RegistrationResult(NamedTuple):
    """A ``(4, 4)`` affine and its local correlation, from -1 to 1."""

    matrix: FloatArray
    score: float


@jit_cached
def build_rotation_matrix(vector: FloatArray) -> FloatArray:
    """Build the rotation about ``vector`` by its length in radians (Rodrigues's formula)."""
    x, y, z = vector[0], vector[1], vector[2]
    angle = max(np.sqrt(x * x + y * y + z * z), 1e-12)
    cross = np.array(((0.0, -z, y), (z, 0.0, -x), (-y, x, 0.0)))
    matrix = np.empty((3, 3))
    for i in range(3):
        for j in range(3):
            outer = 2 * (np.sin(angle / 2) / angle) ** 2 * vector[i] * vector[j]
            matrix[i, j] = np.cos(angle) * (i == j) + np.sin(angle) / angle * cross[i, j] + outer
    return matrix


@jit_cached
def _build_update(parameters: FloatArray) -> FloatArray:
    """Build the ``(3, 4)`` rigid, similarity or affine matrix of 6, 7 or 12 ``parameters``."""
    update = np.empty((3, 4))
    dof = len(parameters)
    rotation = build_rotation_matrix(parameters[3:6] / HEAD_RADIUS_MM)
    scale = np.exp(parameters[6] / HEAD_RADIUS_MM) if dof == 7 else 1.0
    for i in range(3):
        update[i, 3] = parameters[i]
        for j in range(3):
            if dof == 12:
                update[i, j] = (i == j) + parameters[3 + 3 * i + j] / HEAD_RADIUS_MM
            else:
                update[i, j] = scale * rotation[i, j]
    return update


@jit_cached
def _compute_parameter_gradient(parameters: FloatArray, matrix_gradient: FloatArray) -> FloatArray:
    """Apply the chain rule to ``matrix_gradient``, the gradient by `_build_update`'s entries."""
    gradient = np.empty(len(parameters))
    perturbed = parameters.copy()
    update = _build_update(parameters)
    for index in range(len(parameters)):
        perturbed[index] += _FINITE_DIFFERENCE_STEP
        difference = _build_update(perturbed) - update
        gradient[index] = (difference * matrix_gradient).sum() / _FINITE_DIFFERENCE_STEP
        perturbed[index] = parameters[index]
    return gradient


def refine_affine(
    patches: Patches,
    moving: Image,
    initial: FloatArray,
    *,
    dof: DegreesOfFreedom,
    max_iterations: int,
) -> RegistrationResult:
    """Maximize the local correlation by L-BFGS.

    Parameters
    ----------
    patches
        Samples of the fixed image.
    moving
        The moving image, from `normalize_intensity`.
    initial
        Shape ``(4, 4)``; initial affine from fixed to moving world coordinates.
    dof
        Degrees of freedom of the update, which is applied about the centroid of ``patches``.
    max_iterations
        Iteration limit of the optimizer.
    """
    if len(patches.points) == 0:
        return RegistrationResult(initial, 0.0)
    center = patches.points.mean(axis=0)
    points = np.column_stack([patches.points - center, np.ones(len(patches.points))])
    uncenter = build_affine(np.eye(3), np.zeros(3), center)
    to_voxels = np.linalg.inv(moving.affine) @ initial @ uncenter

    def compute_cost(parameters: FloatArray) -> tuple[float, FloatArray]:
        matrix = to_voxels[:3, :3] @ _build_update(parameters)
        matrix[:, 3] += to_voxels[:3, 3]
        score, point_gradient = compute_patch_score(patches, moving, points @ matrix.T)
        matrix_gradient = to_voxels[:3, :3].T @ (point_gradient.T @ points)
        return -100 * score, -100 * _compute_parameter_gradient(parameters, matrix_gradient)

    options = {"maxiter": max_iterations, "maxfun": 2 * max_iterations, "ftol": 1e-6, "maxls": 8}
    result = minimize(compute_cost, np.zeros(dof), jac=True, method="L-BFGS-B", options=options)
    update = _build_update(result.x)
    matrix = initial @ build_affine(update[:, :3], center, center + update[:, 3])
    return RegistrationResult(matrix, -result.fun / 100)


def select_best_result(results: Iterable[RegistrationResult]) -> RegistrationResult:
    """Return the first of ``results`` with the highest score."""
    return max(results, key=lambda result: result.score)


def compute_mean_displacement(first: FloatArray, second: FloatArray, points: FloatArray) -> float:
    """Return the mean distance in mm between the images of ``points`` under two affines."""
    return float(np.linalg.norm(apply_affine(first - second, points), axis=1).mean())


def extract_rigid_transform(matrix: FloatArray, center: FloatArray) -> FloatArray:
    """Return the orthogonal transform that is closest to the affine ``matrix`` near ``center``."""
    left, _, right = np.linalg.svd(matrix[:3, :3])
    return build_affine(left @ right, center, apply_affine(matrix, center))


def list_axis_rotations() -> list[FloatArray]:
    """List the 24 rotation matrices that map coordinate axes to coordinate axes."""
    matrices = [
        np.diag(signs)[list(order)]
        for signs in product((1.0, -1.0), repeat=3)
        for order in permutations(range(3))
    ]
    return [matrix for matrix in matrices if np.linalg.det(matrix) > 0]


def list_tilts(degrees: float) -> list[FloatArray]:
    """List the rotation matrices by plus and minus ``degrees`` about x, then y, then z."""
    return [
        build_rotation_matrix(sign * np.radians(degrees) * axis)
        for axis in np.eye(3)
        for sign in (1, -1)
    ]
