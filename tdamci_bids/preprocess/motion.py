"""Estimate head motion by inverse-compositional Gauss-Newton (Baker and Matthews 2004).

The reference's derivatives are computed once; each iteration then resamples a few thousand points.
A gain parameter absorbs drift, and Cauchy weights absorb activation and artifacts.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from tdamci_bids.array_types import BoolArray, FloatArray
from tdamci_bids.jit import jit_fastmath, jit_inline
from tdamci_bids.preprocess.cubic import interpolate_cubic
from tdamci_bids.preprocess.image import Image, apply_affine, build_affine
from tdamci_bids.preprocess.interpolation import transform_position
from tdamci_bids.preprocess.records import Volumes
from tdamci_bids.preprocess.registration.affine import HEAD_RADIUS_MM, build_rotation_matrix

MOTION_PARAMETERS = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z")

_POINT_COUNT = 20_000
_TOLERANCE_MM = 0.005
_MAX_ITERATIONS = 40
_MAX_FINE_STEP_MM = 0.5  # after a longer first step, the search restarts on smoothed images
_COARSE_FWHM_MM = 14.0
_COARSE_TOLERANCE_MM = 0.05
_DERIVATIVE_STEP_MM = 0.01


@dataclass(frozen=True)
class _SampledReference:
    """The reference volume at sample points."""

    image: Image
    positions: FloatArray  # (n_points, 3), in voxels
    values: FloatArray  # (n_points,)
    jacobian: FloatArray  # (7, n_points): derivatives by the six parameters and the gain
    center: FloatArray  # of rotation, in world coordinates


def compute_head_center(image: Image) -> FloatArray:
    """Return the centroid of the bright voxels of ``image``, in world coordinates."""
    return np.asarray(image.get_world_points(image.data >= image.data.mean()).mean(axis=0))


def _interpolate_bspline(
    volume: FloatArray, positions: FloatArray, matrix: FloatArray
) -> FloatArray:
    """Sample ``volume`` with the smoothing cubic B-spline at ``positions`` under ``matrix``."""
    return interpolate_cubic(volume, positions, matrix, use_bspline=True)


def _sample_reference(image: Image, center: FloatArray, point_count: int) -> _SampledReference:
    """Draw points by gradient magnitude, and off the grid so that no translation is favored."""
    rng = np.random.default_rng(0)
    magnitude = np.linalg.norm(np.gradient(image.data, *image.voxel_size), axis=0).ravel() + 1e-20
    cumulative = np.cumsum(magnitude, dtype=float)
    quantiles = (np.arange(point_count) + rng.random(point_count)) / point_count
    voxels = np.searchsorted(cumulative, quantiles * cumulative[-1])
    indices = np.column_stack(np.unravel_index(voxels, image.data.shape))
    positions = indices + rng.uniform(-0.5, 0.5, indices.shape)

    identity = np.eye(4)
    derivatives = []
    for offset in _DERIVATIVE_STEP_MM * np.linalg.inv(image.affine)[:3, :3].T:
        forward = _interpolate_bspline(image.data, positions + offset, identity)
        backward = _interpolate_bspline(image.data, positions - offset, identity)
        derivatives.append((forward - backward) / (2 * _DERIVATIVE_STEP_MM))
    gradient = np.column_stack(derivatives)
    radii = apply_affine(image.affine, positions) - center
    rotation_derivatives = np.cross(radii, gradient) / HEAD_RADIUS_MM
    values = _interpolate_bspline(image.data, positions, identity)
    jacobian = np.array([*gradient.T, *rotation_derivatives.T, values])
    return _SampledReference(image, positions, values, jacobian, center)


@jit_inline
def _compute_edge_distance(
    position: tuple[float, float, float], shape: tuple[int, int, int]
) -> float:
    """Return the distance in voxels from ``position`` to the nearest face of the grid."""
    x, y, z = position
    return min(x, y, z, shape[0] - 1 - x, shape[1] - 1 - y, shape[2] - 1 - z)


@jit_fastmath
def _compute_edge_weights(
    positions: FloatArray, matrix: FloatArray, shape: tuple[int, int, int]
) -> FloatArray:
    """Taper the weights of ``positions`` near the edges, where tissue leaves the field of view."""
    weights = np.empty(len(positions))
    for point in range(len(positions)):
        i, j, k = positions[point, 0], positions[point, 1], positions[point, 2]
        distance = min(
            _compute_edge_distance((i, j, k), shape),
            _compute_edge_distance(transform_position(matrix, i, j, k), shape),
        )
        weights[point] = min(max(distance - 0.5, 0.0), 1.0)
    return weights


@jit_fastmath
def _build_normal_equations(
    jacobian: FloatArray, residuals: FloatArray, weights: FloatArray, cauchy_scale: float
) -> FloatArray:
    """Return the Cauchy-weighted normal matrix and its right-hand side, of shape ``(7, 8)``."""
    equations = np.empty((7, 8))
    robust_weights = weights / (1 + (residuals / cauchy_scale) ** 2)
    for row in range(7):
        for column in range(row, 8):
            factors = jacobian[column] if column < 7 else residuals
            total = 0.0
            for point in range(len(robust_weights)):
                total += robust_weights[point] * jacobian[row, point] * factors[point]
            equations[row, column] = total
            if column < 7:
                equations[column, row] = total
        equations[row, row] = equations[row, row] * (1 + 1e-9) + 1e-29
    return equations


def _update_transform(
    reference: _SampledReference, volume: FloatArray, transform: FloatArray
) -> tuple[FloatArray, float]:
    """Take one Gauss-Newton step from ``transform``; return the result and its length in mm."""
    affine = reference.image.affine
    voxel_transform = np.linalg.inv(affine) @ transform @ affine
    values = _interpolate_bspline(volume, reference.positions, voxel_transform)
    weights = _compute_edge_weights(reference.positions, voxel_transform, volume.shape)
    weighted_reference = weights * reference.values
    gain = weighted_reference @ values / (weighted_reference @ reference.values + 1e-20)
    if not gain > 0:
        return transform, 0.0
    residuals = values / gain - reference.values
    min_scale = 1e-6 * np.abs(reference.values[::16]).max()
    cauchy_scale = 3.5 * np.median(np.abs(residuals[::16])) + min_scale
    equations = _build_normal_equations(reference.jacobian, residuals, weights, cauchy_scale)
    step = np.linalg.solve(equations[:, :7], equations[:, 7])
    rotation = build_rotation_matrix(step[3:6] / HEAD_RADIUS_MM)
    update = build_affine(rotation, reference.center, reference.center + step[:3])
    return transform @ np.linalg.inv(update), float(np.linalg.norm(step[:6]))


def _optimize_transform(
    reference: _SampledReference, volume: FloatArray, transform: FloatArray, tolerance: float
) -> FloatArray:
    """Update ``transform`` until a step is shorter than ``tolerance``, in mm."""
    for _ in range(_MAX_ITERATIONS):
        transform, step_length = _update_transform(reference, volume, transform)
        if step_length < tolerance:
            break
    return transform


def get_reference_index(volumes: Volumes) -> int:
    """Return the index of the volume to which the other ``volumes`` are registered."""
    return len(volumes) // 2


def estimate_motion(volumes: Volumes) -> FloatArray:
    """Register each of ``volumes`` rigidly to the middle one.

    Returns
    -------
    FloatArray
        Shape ``(n_volumes, 4, 4)``; affines from the middle volume to each, in world coordinates.
    """
    middle = get_reference_index(volumes)
    image = Image(volumes[middle], volumes.affine)
    center = compute_head_center(image)
    fine = _sample_reference(image, center, _POINT_COUNT)
    coarse = _sample_reference(image.smooth_gaussian(_COARSE_FWHM_MM), center, _POINT_COUNT // 8)
    transforms = np.tile(np.eye(4), (len(volumes), 1, 1))
    for index in (*range(middle + 1, len(volumes)), *range(middle - 1, -1, -1)):
        volume = volumes[index]
        initial = transforms[index - 1 if index > middle else index + 1]
        transform, step_length = _update_transform(fine, volume, initial)
        if step_length > _MAX_FINE_STEP_MM:
            smoothed = image.with_data(volume).smooth_gaussian(_COARSE_FWHM_MM).data
            transform = _optimize_transform(coarse, smoothed, initial, _COARSE_TOLERANCE_MM)
        if step_length >= _TOLERANCE_MM:
            transform = _optimize_transform(fine, volume, transform, _TOLERANCE_MM)
        transforms[index] = transform
    return transforms


def compute_motion_parameters(transforms: FloatArray, center: FloatArray) -> dict[str, FloatArray]:
    """Convert rigid ``transforms`` to translations of ``center`` (mm) and rotations (radians)."""
    translations = transforms[:, :3, :3] @ center + transforms[:, :3, 3] - center
    angles = Rotation.from_matrix(transforms[:, :3, :3]).as_euler("xyz")
    return dict(zip(MOTION_PARAMETERS, np.hstack([translations, angles]).T, strict=True))


def compute_displacement(differences: FloatArray) -> FloatArray:
    """Sum parameter ``differences: (n, 6)`` to mm on a 50 mm sphere (Power et al. 2012)."""
    magnitudes = np.abs(differences)
    return np.asarray(
        magnitudes[:, :3].sum(axis=1) + HEAD_RADIUS_MM * magnitudes[:, 3:].sum(axis=1)
    )


def compute_framewise_displacement(
    motion: Mapping[str, FloatArray], valid_mask: BoolArray
) -> FloatArray:
    """Return each valid volume's displacement in mm from the previous valid one.

    Parameters
    ----------
    motion
        The six motion parameters, each of shape ``(n_volumes,)``.
    valid_mask
        Shape ``(n_volumes,)``; False for corrupt volumes. These and the first valid one get NaN.
    """
    parameters = np.column_stack([motion[name] for name in MOTION_PARAMETERS])[valid_mask]
    displacement = np.full(len(valid_mask), np.nan)
    displacement[valid_mask] = compute_displacement(np.diff(parameters, axis=0, prepend=np.nan))
    return displacement
