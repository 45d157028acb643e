"""Field estimation from two EPI images with opposite phase encoding (Andersson et al. 2003).

The field is a sum of cubic B-splines, fitted from coarse to fine so that the two images agree
after unwarping and Jacobian modulation.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.transform import Rotation

from tdamci_bids.array_types import FloatArray
from tdamci_bids.preprocess.distortion.correction import DistortionCorrection, PhaseEncoding
from tdamci_bids.preprocess.distortion.estimate import (
    FieldEstimate,
    register_images,
    resample_cubic,
)
from tdamci_bids.preprocess.image import Image, apply_affine, build_affine
from tdamci_bids.preprocess.registration.bspline import (
    apply_separable,
    build_bspline_basis,
    compute_membrane_energy,
)
from tdamci_bids.preprocess.registration.patches import normalize_intensity
from tdamci_bids.preprocess.registration.to_template import Level


class EpiImage(NamedTuple):
    """A distorted image and its phase encoding."""

    image: Image
    encoding: PhaseEncoding


class _FieldLevel(NamedTuple):
    """A resolution level. Lengths are in mm."""

    voxel_size: float
    fwhm: float
    knot_spacing: float
    regularization: float
    max_iterations: int


_INITIAL_LEVEL = _FieldLevel(6, 16, 30, 0.03, 25)
# Head motion is estimated before each of these: first while the field is too stiff to absorb it.
_LEVELS = (
    _FieldLevel(6, 8, 16, 0.01, 25),
    _FieldLevel(3, 5, 12, 0.005, 25),
    _FieldLevel(3, 2, 7, 0.003, 30),
)
_MOTION_LEVELS = (Level(spacing=7, patch_size=30, fwhm=6), Level(spacing=4, patch_size=15, fwhm=2))


class _Unwarper:
    """Linear unwarping along the first axis of ``data``, by ``gain`` voxels per unit of field."""

    def __init__(self, data: FloatArray, gain: float) -> None:
        self._gain = np.float32(gain)
        self._values = data.ravel()
        self._slopes = np.diff(data, axis=0, append=data[-1:]).ravel()
        self._last_row = len(data) - 1
        self._row_length = data[0].size
        self._rows = np.arange(len(data), dtype=np.float32)[:, None, None]
        self._columns = np.arange(self._row_length).reshape(data.shape[1:])

    def apply_field(
        self, field: FloatArray, derivative: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the corrected image, and its partial derivatives by the two arguments."""
        positions = self._rows + self._gain * field
        clamped = np.clip(positions, 0, self._last_row)
        lower = np.floor(clamped)
        indices = lower.astype(np.intp) * self._row_length + self._columns
        slopes = self._slopes.take(indices)
        values = self._values.take(indices) + (clamped - lower) * slopes
        jacobian = 1 + self._gain * derivative
        slopes *= clamped == positions
        return values * jacobian, self._gain * slopes * jacobian, self._gain * values


def _refine_field(field: Image, first: EpiImage, second: EpiImage, level: _FieldLevel) -> Image:
    """Add a B-spline to ``field``, on the grid of ``level``. The two images share a grid."""
    axis = first.encoding.axis
    images = [
        epi.image.downsample(level.voxel_size).smooth_gaussian(level.fwhm)
        for epi in (first, second)
    ]
    grid = images[0]
    voxel_size = grid.voxel_size[axis]

    def move_axis_first(data: FloatArray) -> FloatArray:
        return np.ascontiguousarray(np.moveaxis(data, axis, 0), np.float32)

    # The unknown is the displacement of the first image in voxels of this level.
    voxels_per_hz = first.encoding.voxels_per_hz * first.image.voxel_size[axis] / voxel_size
    gain_ratio = second.encoding.voxels_per_hz / first.encoding.voxels_per_hz
    first_unwarper = _Unwarper(move_axis_first(images[0].data), 1.0)
    second_unwarper = _Unwarper(move_axis_first(images[1].data), gain_ratio)
    initial = move_axis_first(resample_cubic(field, grid, np.eye(4)).data * voxels_per_hz)
    voxel_sizes = [voxel_size, *np.delete(grid.voxel_size, axis)]
    bases = [
        build_bspline_basis(n_voxels, max(level.knot_spacing / size, 1))
        for n_voxels, size in zip(initial.shape, voxel_sizes, strict=True)
    ]
    transposed_bases = [basis.T for basis in bases]
    knot_shape = [basis.shape[1] for basis in bases]
    difference_matrix = np.asarray(np.gradient(np.eye(len(initial), dtype=np.float32), axis=0))

    def compute_cost(parameters: FloatArray) -> tuple[float, FloatArray]:
        coefficients = parameters.reshape(knot_shape).astype(np.float32)
        shifts = initial + apply_separable(coefficients, bases)
        derivative = np.tensordot(difference_matrix, shifts, axes=1)
        corrected1, by_shift1, by_derivative1 = first_unwarper.apply_field(shifts, derivative)
        corrected2, by_shift2, by_derivative2 = second_unwarper.apply_field(shifts, derivative)
        residuals = corrected1 - corrected2
        gradient = 2 * residuals * (by_shift1 - by_shift2)
        by_derivative = 2 * residuals * (by_derivative1 - by_derivative2)
        gradient += np.tensordot(difference_matrix.T, by_derivative, axes=1)
        energy, energy_gradient = compute_membrane_energy(shifts)
        gradient += level.regularization * energy_gradient
        cost = float(np.square(residuals).sum(dtype=float)) + level.regularization * energy
        return cost, apply_separable(gradient, transposed_bases).ravel().astype(float)

    options = {"maxiter": level.max_iterations, "maxfun": 2 * level.max_iterations, "maxcor": 6}
    start = np.zeros(np.prod(knot_shape))
    result = minimize(compute_cost, start, jac=True, method="L-BFGS-B", options=options)
    shifts = initial + apply_separable(result.x.reshape(knot_shape), bases)
    return grid.with_data(np.moveaxis(shifts, 0, axis) / voxels_per_hz)


def _correct_image(epi: EpiImage, field: Image) -> Image:
    """Unwarp ``epi`` with ``field``, which can be on another grid."""
    resampled = resample_cubic(field, epi.image, np.eye(4))
    return DistortionCorrection(epi.image, resampled, epi.encoding).corrected_reference


def _resample_epi(epi: EpiImage, target: EpiImage, matrix: FloatArray) -> EpiImage:
    """Resample ``epi`` to the grid and total intensity of ``target``; ``matrix`` maps from it."""
    grid = target.image
    resampled = resample_cubic(epi.image, grid, matrix).data
    in_view = epi.image.contains_points(apply_affine(matrix, grid.get_world_points()))
    in_view = in_view.reshape(grid.data.shape)
    # Distortion conserves the total intensity, unlike its percentiles.
    scale = grid.data[in_view].sum() / max(resampled[in_view].sum(), 1e-20)
    # Outside the field of view of ``epi``, equal images make the field tend to zero.
    data = np.where(in_view, resampled * np.float32(scale), grid.data)
    axis, polarity = epi.encoding.axis, epi.encoding.polarity
    readout_time = epi.encoding.readout_time * epi.image.voxel_size[axis] / grid.voxel_size[axis]
    return EpiImage(grid.with_data(data), PhaseEncoding(axis, polarity, readout_time))


def _estimate_head_motion(first: EpiImage, second: EpiImage, field: Image) -> FloatArray:
    """Return the rigid map from ``first`` to ``second``, both corrected with ``field``.

    The field absorbs motion along the phase-encoding axis, so only the other two components of an
    affine registration are used. They determine everything but the translation along that axis,
    which is equivalent to a constant field.
    """
    fixed = _correct_image(first, field)
    moving = _correct_image(second, field)
    matrix = register_images(fixed, moving, np.eye(4), _MOTION_LEVELS, dof=12).matrix
    axis = first.encoding.axis
    direction = fixed.affine[:3, axis] / fixed.voxel_size[axis]
    projection = np.eye(3) - np.outer(direction, direction)
    rotation, _ = Rotation.align_vectors(projection, projection @ matrix[:3, :3])
    center = apply_affine(fixed.affine, (np.array(fixed.data.shape) - 1) / 2)
    translation = projection @ (apply_affine(matrix, center) - center)
    return build_affine(rotation.as_matrix(), center, center + translation)


def estimate_pepolar_field(first: EpiImage, second: EpiImage) -> FieldEstimate:
    """Estimate the field from two images with one phase-encoding axis and opposite polarities.

    The images can differ in grid, readout time, intensity scale and head position. The result has
    the grid and head position of ``first``; its magnitude is the mean of the corrected images.
    """
    first = first._replace(image=normalize_intensity(first.image))
    field = first.image.with_data(np.zeros_like(first.image.data))
    aligned = _resample_epi(second, first, np.eye(4))
    field = _refine_field(field, first, aligned, _INITIAL_LEVEL)
    motion = np.eye(4)
    for level in _LEVELS:
        motion = motion @ _estimate_head_motion(first, aligned, field)
        aligned = _resample_epi(second, first, motion)
        field = _refine_field(field, first, aligned, level)
    field = resample_cubic(field, first.image, np.eye(4))
    magnitude = (_correct_image(first, field).data + _correct_image(aligned, field).data) / 2
    return FieldEstimate(field, field.with_data(magnitude))
