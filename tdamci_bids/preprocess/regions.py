"""Express each ROI as weights on the voxels of the BOLD run.

Smoothing, resampling to the template and averaging are all linear, so they compose into one small
box of weights for each ROI, and no 4-D image in template space is ever computed.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import ndimage

from tdamci_bids.array_types import FloatArray, IntArray
from tdamci_bids.atlas import Atlas
from tdamci_bids.preprocess.image import FWHM_PER_SIGMA, Image, apply_affine
from tdamci_bids.preprocess.records import PreparedRun

_CORNER_OFFSETS = np.array(list(product((0, 1), repeat=3)))


@dataclass(frozen=True)
class VoxelWeights:
    """Flat voxel indices and their weights; both are empty for an ROI outside the brain mask."""

    voxels: IntArray
    weights: FloatArray

    @classmethod
    def from_voxels(cls, voxels: IntArray) -> VoxelWeights:
        """Return the weights of the unweighted mean of ``voxels``."""
        return cls(voxels, np.full(len(voxels), 1 / max(len(voxels), 1)))


def generate_region_points(
    atlas: Atlas, label_image: Image | None, lattice: Image, radius: float
) -> Iterator[FloatArray]:
    """Yield for each ROI the MNI152 points, of shape ``(n_points, 3)``, that it averages.

    Parameters
    ----------
    atlas
        The ROIs.
    label_image
        The parcels of ``atlas``; None if its ROIs are spheres.
    lattice
        The grid whose voxel centers make up a sphere.
    radius
        The radius of a sphere in mm.
    """
    if label_image is not None:
        is_labeled = label_image.data > 0
        points = label_image.get_world_points(is_labeled)
        labels = label_image.data[is_labeled]
        yield from (points[labels == index] for index in atlas.indices)
        return
    assert atlas.centers is not None
    half_width = np.ceil(radius / lattice.voxel_size).astype(int) + 1
    offsets = np.indices(2 * half_width + 1).reshape(3, -1).T - half_width
    for center in atlas.centers:
        center_voxel = np.round(lattice.to_voxel_coordinates(center))
        points = apply_affine(lattice.affine, center_voxel + offsets)
        distances = np.linalg.norm(points - center, axis=1)
        yield points[distances <= max(radius + 1e-6, distances.min())]


class Smoother:
    """A Gaussian of ``fwhm`` mm inside the ``brain`` mask, truncated at two sigmas like SUSAN."""

    def __init__(self, brain: Image, fwhm: float) -> None:
        self._brain = brain.data
        self._sigmas = fwhm / FWHM_PER_SIGMA / brain.voxel_size
        self.kernel_radius = np.ceil(2 * self._sigmas).astype(int)
        self._normalization = np.maximum(self._apply_gaussian(self._brain.astype(float)), 1e-12)

    def smooth_volume(self, volume: FloatArray) -> FloatArray:
        """Return the smoothed ``volume``, which is zero outside the brain."""
        smoothed = self._apply_gaussian(volume * self._brain) / self._normalization
        return np.asarray(smoothed * self._brain)

    def apply_transpose(self, weights: FloatArray, box: tuple[slice, ...]) -> FloatArray:
        """Convert ``weights`` on the smoothed voxels of ``box`` to weights on unsmoothed ones."""
        unsmoothed_weights = self._apply_gaussian(weights / self._normalization[box])
        return np.asarray(unsmoothed_weights * self._brain[box])

    def _apply_gaussian(self, values: FloatArray) -> FloatArray:
        radius = self.kernel_radius.tolist()
        return np.asarray(
            ndimage.gaussian_filter(values, self._sigmas, mode="constant", radius=radius)
        )


def compute_region_weights(
    run: PreparedRun, smoother: Smoother, points: FloatArray
) -> tuple[VoxelWeights, float]:
    """Compute the voxel weights of the ROI that consists of the MNI152 ``points``.

    Returns
    -------
    weights
        They sum to one, times the ROI's mean Jacobian if distortion is corrected.
    coverage
        The fraction of ``points`` inside the brain mask and the field of view.
    """
    max_index = np.array(run.brain.shape) - 1
    world_points = run.transform_points(points)
    positions = np.clip(run.reference.to_voxel_coordinates(world_points), 0, max_index).round(6)
    is_in_brain = run.brain[tuple(np.round(positions).astype(int).T)]
    is_covered = run.reference.contains_points(world_points) & is_in_brain
    if not is_covered.any():
        return VoxelWeights.from_voxels(np.empty(0, int)), 0.0

    positions = positions[is_covered]
    corners = np.floor(positions).astype(int)[:, None] + _CORNER_OFFSETS
    trilinear_weights = (1 - np.abs(corners - positions[:, None])).prod(axis=2)
    corners = np.minimum(corners, max_index)
    trilinear_weights *= run.brain[corners[..., 0], corners[..., 1], corners[..., 2]]
    jacobian = run.compute_jacobian(points[is_covered])
    corner_weights = trilinear_weights * jacobian[:, None] / trilinear_weights.sum()

    corners = corners.reshape(-1, 3)
    box_start = np.maximum(corners.min(axis=0) - smoother.kernel_radius, 0)
    box_stop = corners.max(axis=0) + smoother.kernel_radius + 1
    box = tuple(map(slice, box_start, box_stop, strict=True))
    weights: FloatArray = np.zeros(run.brain[box].shape)
    np.add.at(weights, tuple((corners - box_start).T), corner_weights.ravel())
    weights = smoother.apply_transpose(weights, box)
    is_used = weights > 0
    voxels = np.ravel_multi_index(tuple((np.argwhere(is_used) + box_start).T), run.brain.shape)
    return VoxelWeights(voxels, weights[is_used]), float(is_covered.mean())
