"""Anatomical preprocessing in the built-in engine."""

import numpy as np
from scipy import ndimage

from tdamci_bids.preprocess.image import Image, dilate_mask, get_largest_component
from tdamci_bids.preprocess.records import Anatomy
from tdamci_bids.preprocess.registration.to_template import check_registration, register_to_template
from tdamci_bids.preprocess.registration.warp import fit_warp
from tdamci_bids.preprocess.segmentation import segment_tissues
from tdamci_bids.preprocess.template import load_template

# The warp is inverted only within this distance of the affinely registered brain mask.
_SEARCH_MARGIN_MM = 10
_SEARCH_VOXEL_MM = 4


def fit_anatomy(t1w: Image, *, nonlinear: bool) -> Anatomy:
    """Register a T1w to the template, and segment it.

    Parameters
    ----------
    t1w
        Whole-head or skull-stripped image, with voxels of about 2 mm.
    nonlinear
        Whether ROIs are mapped through the B-spline warp. The masks always are.

    Raises
    ------
    RegistrationError
        If the affine registration scores below its threshold.
    """
    registration = register_to_template(t1w, "t1w")
    check_registration(t1w, registration, "t1w")
    warp = fit_warp(t1w, registration.matrix)

    template_brain = load_template().brain
    coarse_brain = template_brain.downsample(_SEARCH_VOXEL_MM)
    dilated = dilate_mask(coarse_brain.data > 0.5, round(_SEARCH_MARGIN_MM / _SEARCH_VOXEL_MM))
    t1w_to_mni = np.linalg.inv(registration.matrix)
    search_mask = coarse_brain.with_data(dilated).resample_to(t1w, t1w_to_mni).data > 0.5
    mni_points = warp.invert_points(t1w.get_world_points(search_mask), registration.matrix)
    brain = np.zeros_like(search_mask)
    brain[search_mask] = template_brain.sample_points(mni_points) > 0.5
    brain = search_mask & ndimage.binary_fill_holes(get_largest_component(brain))

    segmentation = segment_tissues(t1w, brain, mni_points[brain[search_mask]])
    return Anatomy(
        image=t1w,
        brain=brain,
        white=segmentation.white,
        csf=segmentation.csf,
        from_mni=registration.matrix,
        warp=warp if nonlinear else None,
        score=registration.score,
        gray_probability=segmentation.gray_probability,
    )
