"""A head phantom: the template's brain inside CSF, skull and scalp, in a random pose."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from tdamci_bids.array_types import FloatArray
from tdamci_bids.preprocess.image import Image, build_affine
from tdamci_bids.preprocess.template import load_template

Contrast = Literal["t1w", "bold"]

_BRAIN_CENTER = np.array([0.0, -18, 10])  # MNI152
_PADDING_VOXELS = 8
# Intensities of gray matter, white matter, CSF, skull and scalp.
_TISSUE_INTENSITIES = {"t1w": (0.62, 1.0, 0.18, 0.06, 0.9), "bold": (1.0, 0.76, 1.2, 0.02, 0.15)}
_POINT_SPREAD_FWHM_MM = {"t1w": 1.5, "bold": 4.0}


@cache
def build_ideal_head(contrast: Contrast) -> Image:
    """Build the phantom in MNI152 with ``contrast``, without noise or a bias field."""
    template = load_template()
    gray, white, brain = (
        np.pad(image.data, _PADDING_VOXELS)
        for image in (template.gray, template.white, template.brain)
    )
    distance_mm = ndimage.distance_transform_edt(~ndimage.binary_fill_holes(brain > 0.5), 2.0)
    csf = np.clip((distance_mm <= 2) - gray - white, 0, 1)
    skull = (distance_mm > 2) & (distance_mm <= 8)
    scalp = (distance_mm > 8) & (distance_mm <= 14)
    tissues = zip(_TISSUE_INTENSITIES[contrast], (gray, white, csf, skull, scalp), strict=True)
    data = sum(intensity * fraction for intensity, fraction in tissues)
    unpad = build_affine(np.eye(3), np.zeros(3), np.full(3, -float(_PADDING_VOXELS)))
    image = Image(np.asarray(data), template.brain.affine @ unpad)
    return image.smooth_gaussian(_POINT_SPREAD_FWHM_MM[contrast])


def build_rigid_transform(
    translation: FloatArray, degrees: FloatArray, center: FloatArray
) -> FloatArray:
    """Build the rotation by ``degrees`` about x, y and z at ``center``, then ``translation``."""
    rotation = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    return build_affine(rotation, center, center + translation)


def draw_random_pose(rng: np.random.Generator) -> FloatArray:
    """Draw an affine from MNI152 to scanner coordinates: a smaller head, rotated and shifted."""
    scaling = build_affine(np.diag(rng.uniform(0.88, 0.98, 3)), _BRAIN_CENTER, np.zeros(3))
    translation = rng.uniform(-4, 4, 3)
    return build_rigid_transform(translation, rng.uniform(-8, 8, 3), np.zeros(3)) @ scaling


@dataclass(frozen=True)
class VoxelGrid:
    """A field of view centered on the origin, in RAS order, with ``voxel_size`` in mm."""

    shape: tuple[int, int, int]
    voxel_size: float

    @property
    def affine(self) -> FloatArray:
        """The voxel-to-world affine."""
        center = (np.array(self.shape) - 1) / 2
        return build_affine(self.voxel_size * np.eye(3), center, np.zeros(3))

    def sample_image(self, image: Image, pose: FloatArray, order: int = 1) -> np.ndarray:
        """Resample the MNI152 ``image`` in ``pose`` to this grid, with splines of ``order``."""
        matrix = np.linalg.inv(pose @ image.affine) @ self.affine
        return np.asarray(
            ndimage.affine_transform(image.data, matrix, output_shape=self.shape, order=order)
        )

    def draw_bias_field(self, rng: np.random.Generator) -> FloatArray:
        """Draw a smooth multiplicative field that varies by about 20 % in each direction."""
        axes = np.meshgrid(*(np.linspace(-1, 1, n) for n in self.shape), indexing="ij", sparse=True)
        terms = (rng.uniform(-0.12, 0.12) * x + rng.uniform(0, 0.08) * x**2 for x in axes)
        return np.asarray(np.exp(sum(terms)), np.float32)


def simulate_t1w(pose: FloatArray, rng: np.random.Generator, voxel_size: float = 2.0) -> Image:
    """Simulate an int16 T1w of the phantom in ``pose``, with a bias field and noise."""
    n_i, n_j, n_k = (round(extent / voxel_size) for extent in (180, 220, 200))
    grid = VoxelGrid((n_i, n_j, n_k), voxel_size)
    signal = grid.sample_image(build_ideal_head("t1w"), pose) * grid.draw_bias_field(rng)
    magnitude = np.abs(signal + rng.normal(0, 0.02, grid.shape))
    return Image((800 * magnitude).astype(np.int16), grid.affine)
