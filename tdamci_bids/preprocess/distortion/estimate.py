"""An estimated off-resonance field, and its alignment to a BOLD run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tdamci_bids.array_types import FloatArray
from tdamci_bids.preprocess.cubic import interpolate_cubic
from tdamci_bids.preprocess.distortion.correction import DistortionCorrection, PhaseEncoding
from tdamci_bids.preprocess.image import Image, apply_affine, build_affine, compute_foreground_mask
from tdamci_bids.preprocess.registration.affine import (
    DegreesOfFreedom,
    RegistrationResult,
    refine_affine,
    select_best_result,
)
from tdamci_bids.preprocess.registration.patches import make_patches, normalize_intensity
from tdamci_bids.preprocess.registration.to_template import Level

_ALIGNMENT_LEVELS = (
    Level(spacing=7, patch_size=60, fwhm=10),
    Level(spacing=4, patch_size=30, fwhm=4),
)
_ALIGNMENT_ITERATIONS = 2


class FieldEstimate(NamedTuple):
    """A field in Hz, defined at every voxel, and an undistorted image of the head on its grid."""

    field: Image
    magnitude: Image


@dataclass(frozen=True)
class FieldSource:
    """Everything that the correction of one run needs from its field map.

    Attributes
    ----------
    method
        The kind of field map, for the sidecar.
    estimate_field
        Takes the run's reference, which can be one image of an opposite phase-encoding pair.
    encoding
        Phase encoding of the run.
    is_polarity_known
        False if a sidecar gives only an axis, so that the sign of the displacement is arbitrary.
    notes
        Messages for the sidecar if the correction is applied.
    """

    method: str
    estimate_field: Callable[[Image], FieldEstimate]
    encoding: PhaseEncoding
    is_polarity_known: bool = True
    notes: tuple[str, ...] = ()


def resample_cubic(image: Image, grid: Image, grid_to_image: FloatArray) -> Image:
    """Resample ``image`` onto ``grid`` tricubically, extending its edges."""
    data = np.ascontiguousarray(image.data, np.float32)
    matrix = np.linalg.inv(image.affine) @ grid_to_image
    values = interpolate_cubic(data, grid.get_world_points(), matrix, use_bspline=False)
    return grid.with_data(values.reshape(grid.data.shape).astype(np.float32))


def register_images(
    fixed: Image,
    moving: Image,
    initial: FloatArray,
    levels: Sequence[Level] = _ALIGNMENT_LEVELS,
    dof: DegreesOfFreedom = 6,
) -> RegistrationResult:
    """Refine ``initial``, the affine from ``fixed`` to ``moving``, whose contrasts agree."""
    result = RegistrationResult(initial, 0.0)
    for spacing, patch_size, fwhm in levels:
        smoothed = fixed.smooth_gaussian(fwhm)
        strides = np.maximum(np.round(spacing / fixed.voxel_size), 1).astype(int)
        mask = np.zeros(fixed.data.shape, bool)
        mask[:: strides[0], :: strides[1], :: strides[2]] = True
        mask &= compute_foreground_mask(smoothed, 0.1)
        points = fixed.get_world_points(mask)
        in_view = moving.contains_points(apply_affine(result.matrix, points))
        values = smoothed.data[mask][in_view].astype(float)
        result = refine_affine(
            make_patches(points[in_view], values, patch_size),
            normalize_intensity(moving.smooth_gaussian(fwhm)),
            result.matrix,
            dof=dof,
            max_iterations=30,
        )
    return result


def _compute_centroid(image: Image) -> FloatArray:
    """Return the world coordinates of the centroid of the voxels above the mean intensity."""
    return np.asarray(image.get_world_points(image.data > image.data.mean()).mean(axis=0))


def align_field(
    estimate: FieldEstimate, reference: Image, encoding: PhaseEncoding
) -> tuple[DistortionCorrection, float]:
    """Move a field to the head position of ``reference``.

    The magnitude image is registered to the reference, which is corrected with the field at the
    previous position, so that distortion does not bias the result.

    Returns
    -------
    correction, score
        The correction of ``reference``, and the local correlation of the registration.
    """
    centroids = _compute_centroid(reference), _compute_centroid(estimate.magnitude)
    result = select_best_result(
        register_images(reference, estimate.magnitude, initial)
        for initial in (np.eye(4), build_affine(np.eye(3), *centroids))
    )

    def build_correction(matrix: FloatArray) -> DistortionCorrection:
        field = resample_cubic(estimate.field, reference, matrix)
        return DistortionCorrection(reference, field, encoding)

    for _ in range(_ALIGNMENT_ITERATIONS):
        corrected = build_correction(result.matrix).corrected_reference
        result = register_images(corrected, estimate.magnitude, result.matrix)
    return build_correction(result.matrix), result.score
