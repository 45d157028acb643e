"""A volume with its voxel-to-world affine (RAS, mm), and basic operations on it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import ndimage

from tdamci_bids.array_types import BoolArray, FloatArray
from tdamci_bids.preprocess.interpolation import sample_grid, sample_transformed_points

FWHM_PER_SIGMA = float(np.sqrt(8 * np.log(2)))

PointMap = Callable[[FloatArray], FloatArray]


def apply_affine(matrix: FloatArray, points: FloatArray) -> FloatArray:
    """Apply the ``(4, 4)`` affine ``matrix`` to ``points`` of shape ``(..., 3)``."""
    result = points @ np.ascontiguousarray(matrix[:3, :3].T)
    result += matrix[:3, 3]
    return np.asarray(result)


def build_affine(linear: FloatArray, source: FloatArray, target: FloatArray) -> FloatArray:
    """Build the affine with the ``(3, 3)`` part ``linear`` that maps ``source`` to ``target``."""
    matrix = np.eye(4)
    matrix[:3, :3] = linear
    matrix[:3, 3] = target - linear @ source
    return matrix


def _sum_row_blocks(rows: FloatArray, block_size: int) -> FloatArray:
    """Sum each ``block_size`` consecutive ``rows``, dropping an incomplete last block."""
    end = len(rows) // block_size * block_size
    return reduce(np.add, (rows[offset:end:block_size] for offset in range(block_size)))


@dataclass(frozen=True)
class Image:
    """A volume in world coordinates.

    Attributes
    ----------
    data
        Shape ``(i, j, k)``.
    affine
        Shape ``(4, 4)``; maps voxel indices to RAS coordinates in mm.
    """

    data: np.ndarray
    affine: FloatArray

    @property
    def voxel_size(self) -> FloatArray:
        """Voxel size along each axis, in mm."""
        return np.asarray(np.linalg.norm(self.affine[:3, :3], axis=0))

    def with_data(self, data: np.ndarray) -> Image:
        """Return an image with ``data`` on the same grid."""
        return Image(data, self.affine)

    def get_world_points(self, mask: BoolArray | None = None) -> FloatArray:
        """Return the coordinates ``(n_voxels, 3)`` of the voxels in ``mask``, in C order."""
        if mask is None:
            return apply_affine(self.affine, np.indices(self.data.shape, float).reshape(3, -1).T)
        return apply_affine(self.affine, np.argwhere(mask).astype(float))

    def to_voxel_coordinates(self, points: FloatArray) -> FloatArray:
        """Convert world ``points`` to continuous voxel indices."""
        return apply_affine(np.linalg.inv(self.affine), points)

    def contains_points(self, points: FloatArray) -> BoolArray:
        """Return whether each of the world ``points`` is in the field of view."""
        shape = np.array(self.data.shape)
        offsets = np.abs(self.to_voxel_coordinates(points) - (shape - 1) / 2)
        return np.asarray((offsets <= shape / 2).all(axis=1))

    def sample_points(self, points: FloatArray) -> FloatArray:
        """Interpolate trilinearly at world ``points``; return 0 outside the field of view."""
        data = np.ascontiguousarray(self.data, np.float32)
        world_to_voxel = np.linalg.inv(self.affine)
        return sample_transformed_points(data, np.ascontiguousarray(points), world_to_voxel)

    def resample_to(self, grid: Image, grid_to_image: FloatArray) -> Image:
        """Resample trilinearly onto ``grid``; fill with 0 outside the field of view.

        ``grid_to_image`` maps the world coordinates of ``grid`` to those of this image.
        """
        data = np.ascontiguousarray(self.data, np.float32)
        n_i, n_j, n_k = grid.data.shape
        matrix = np.linalg.inv(self.affine) @ grid_to_image @ grid.affine
        return grid.with_data(sample_grid(data, (n_i, n_j, n_k), matrix))

    def smooth_gaussian(self, fwhm: float) -> Image:
        """Smooth with a Gaussian kernel of ``fwhm`` mm."""
        sigmas = fwhm / FWHM_PER_SIGMA / self.voxel_size
        return self.with_data(
            ndimage.gaussian_filter(self.data, sigmas, output=np.float32, truncate=3)
        )

    def smooth_within_mask(self, mask: BoolArray, fwhm: float) -> Image:
        """Smooth the voxels of ``mask`` alone by ``fwhm`` mm (normalized convolution)."""
        weights = self.with_data(mask.astype(np.float32)).smooth_gaussian(fwhm).data
        sums = self.with_data(self.data * mask).smooth_gaussian(fwhm).data
        return self.with_data(sums / np.maximum(weights, np.float32(1e-3)))

    def downsample(self, voxel_size: float) -> Image:
        """Average blocks of voxels to about ``voxel_size`` mm, as float32."""
        factors = np.clip(np.round(voxel_size / self.voxel_size), 1, self.data.shape).astype(int)
        means = np.empty(np.array(self.data.shape) // factors, np.float32)
        # Reducing one slab at a time, in memory order, keeps the partial sums in the CPU cache.
        axes = np.argsort(-np.abs(self.data.strides))
        source = self.data.transpose(axes)
        n_slices, n_rows, n_columns = factors[axes]
        for index, plane in enumerate(means.transpose(axes)):
            slab = source[index * n_slices : (index + 1) * n_slices].sum(axis=0, dtype=np.float32)
            plane[:] = _sum_row_blocks(_sum_row_blocks(slab, n_rows).T, n_columns).T
        means /= np.float32(factors.prod())
        block_to_voxel = build_affine(np.diag(factors), np.zeros(3), (factors - 1) / 2)
        return Image(means, self.affine @ block_to_voxel)

    def crop_to_mask(self, mask: BoolArray, margin: float = 0) -> Image:
        """Crop to the bounding box of ``mask``, padded by ``margin`` mm."""
        (box,) = ndimage.find_objects(mask.astype(np.uint8))
        padding = np.ceil(margin / self.voxel_size).astype(int)
        start = np.maximum([interval.start for interval in box] - padding, 0)
        stop = [interval.stop for interval in box] + padding
        data = np.ascontiguousarray(self.data[tuple(map(slice, start, stop, strict=True))])
        return Image(data, self.affine @ build_affine(np.eye(3), np.zeros(3), start))


def dilate_mask(mask: BoolArray, n_voxels: int = 1) -> BoolArray:
    """Dilate ``mask`` by ``n_voxels`` along each axis (a cubic structuring element)."""
    return np.asarray(ndimage.maximum_filter(mask, 2 * n_voxels + 1, mode="constant"))


def get_largest_component(mask: BoolArray) -> BoolArray:
    """Return the largest connected component of ``mask``."""
    labels, component_count = ndimage.label(mask)
    if component_count == 0:
        return mask
    return np.asarray(labels == np.bincount(labels[mask]).argmax())


def compute_foreground_mask(image: Image, fraction: float = 0.2) -> BoolArray:
    """Return the voxels of ``image`` above ``fraction`` of its 98th percentile."""
    return np.asarray(image.data > fraction * np.percentile(image.data, 98))
