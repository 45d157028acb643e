"""Masks of the BOLD voxels from which the white-matter and CSF confounds are computed."""

import numpy as np
from scipy import ndimage

from tdamci_bids.array_types import BoolArray, FloatArray
from tdamci_bids.preprocess.image import Image, dilate_mask
from tdamci_bids.preprocess.template import load_template

_MIN_TISSUE_FRACTION = 0.5
_MIN_VOXEL_COUNT = 10
_MIN_TEMPLATE_PROBABILITY = 0.9
_VENTRICLE_MARGIN_VOXELS = 3  # ventricles widen with age


def threshold_tissue_fraction(fractions: FloatArray, foreground_mask: BoolArray) -> BoolArray:
    """Select the voxels of ``foreground_mask`` that are mostly one tissue, or else the top ten."""
    top_fractions = np.sort(fractions[foreground_mask & (fractions > 0)])[-_MIN_VOXEL_COUNT:]
    if len(top_fractions) == 0:
        return np.zeros_like(foreground_mask)
    return np.asarray(foreground_mask & (fractions >= min(_MIN_TISSUE_FRACTION, top_fractions[0])))


def build_template_masks() -> list[Image]:
    """Build the brain, white-matter and CSF masks in MNI152 space, for runs without a T1w."""
    template = load_template()
    near_ventricles = dilate_mask(template.ventricles.data, _VENTRICLE_MARGIN_VOXELS)
    white = ndimage.binary_erosion(template.white.data > _MIN_TEMPLATE_PROBABILITY)
    csf = template.ventricles.data & (template.csf.data > _MIN_TEMPLATE_PROBABILITY)
    brain = template.brain
    return [brain, brain.with_data(white & ~near_ventricles), brain.with_data(csf)]
