"""The similarity metric of every registration: local correlation.

The fixed image's sample points are grouped into cubic patches. The score is the mean of the
patches' Pearson correlations with the moving image, weighted by point count. It needs no bias
correction, because a bias field is nearly constant within a patch, and no skull-stripping of the
moving image, because only the sample points are evaluated.
"""

from dataclasses import dataclass

import numpy as np

from tdamci_bids.array_types import FloatArray, IntArray
from tdamci_bids.jit import jit_fastmath
from tdamci_bids.preprocess.image import Image
from tdamci_bids.preprocess.interpolation import interpolate_with_gradient

_MIN_PATCH_POINTS = 12
# Added in quadrature to a patch's standard deviation in the normalized moving image, so that
# uniform patches contribute little.
_NOISE_FLOOR = 0.005


@dataclass(frozen=True)
class Patches:
    """Samples of the fixed image, sorted by patch.

    Attributes
    ----------
    points
        Shape ``(n_points, 3)``; world coordinates.
    values
        Shape ``(n_points,)``; mean 0 and norm 1 within each patch.
    offsets
        Shape ``(n_patches + 1,)``; index of each patch's first point.
    """

    points: FloatArray
    values: FloatArray
    offsets: IntArray


def make_patches(points: FloatArray, values: FloatArray, patch_size: float) -> Patches:
    """Group ``points`` into cubes of ``patch_size`` mm; drop sparse and constant patches."""
    cube_keys = np.floor(points / patch_size).astype(np.int64) @ [1, 2**20, 2**40]
    _, patch_ids, counts = np.unique(cube_keys, return_inverse=True, return_counts=True)
    centered = values - (np.bincount(patch_ids, values) / counts)[patch_ids]
    norms = np.sqrt(np.bincount(patch_ids, centered**2))
    is_valid = (counts >= _MIN_PATCH_POINTS) & (norms > 0)
    order = np.argsort(patch_ids, kind="stable")
    order = order[is_valid[patch_ids[order]]]
    offsets = np.concatenate([[0], np.cumsum(counts[is_valid])])
    return Patches(points[order], centered[order] / norms[patch_ids[order]], offsets)


def normalize_intensity(image: Image) -> Image:
    """Scale ``image`` so that the 90th percentile of its foreground is 1, as float32."""
    sample = image.data[::2, ::2, ::2]
    level = np.percentile(sample[sample >= min(sample.mean(), sample.max())], 90)
    return image.with_data(np.ascontiguousarray(image.data / max(level, 1e-20), np.float32))


def compute_patch_score(
    patches: Patches, moving: Image, positions: FloatArray
) -> tuple[float, FloatArray]:
    """Return the score, and its gradient ``(n_points, 3)`` with respect to ``positions``.

    ``positions`` are the voxel indices in ``moving`` to which ``patches.points`` are mapped.
    """
    return _correlate_patches(moving.data, positions, patches.values, patches.offsets)


@jit_fastmath
def _correlate_patches(
    volume: FloatArray, positions: FloatArray, fixed: FloatArray, offsets: IntArray
) -> tuple[float, FloatArray]:
    """Compute `compute_patch_score` on arrays."""
    values = np.empty(len(fixed))
    gradient = np.empty((len(fixed), 3))
    for point in range(len(fixed)):
        x, y, z = positions[point, 0], positions[point, 1], positions[point, 2]
        values[point], gradient[point, 0], gradient[point, 1], gradient[point, 2] = (
            interpolate_with_gradient(volume, x, y, z)
        )
    score = 0.0
    for patch in range(len(offsets) - 1):
        start, stop = offsets[patch], offsets[patch + 1]
        total = sum_of_squares = dot_product = 0.0
        for point in range(start, stop):
            total += values[point]
            sum_of_squares += values[point] ** 2
            dot_product += values[point] * fixed[point]
        count = stop - start
        norm = np.sqrt(sum_of_squares - total**2 / count + count * _NOISE_FLOOR**2)
        weight = count / len(fixed)
        correlation = dot_product / norm
        score += weight * correlation
        for point in range(start, stop):
            residual = fixed[point] - correlation * (values[point] - total / count) / norm
            for axis in range(3):
                gradient[point, axis] *= weight * residual / norm
    return score, gradient
