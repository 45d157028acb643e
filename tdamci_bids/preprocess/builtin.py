"""Functional preprocessing in the built-in engine."""

import numpy as np

from tdamci_bids.array_types import FloatArray
from tdamci_bids.preprocess.confound_masks import build_template_masks, threshold_tissue_fraction
from tdamci_bids.preprocess.distortion.estimate import FieldSource
from tdamci_bids.preprocess.image import Image, compute_foreground_mask, dilate_mask
from tdamci_bids.preprocess.motion import (
    compute_head_center,
    compute_motion_parameters,
    estimate_motion,
)
from tdamci_bids.preprocess.records import Anatomy, PreparedRun, Volumes, compute_median_gain
from tdamci_bids.preprocess.registration.affine import DegreesOfFreedom
from tdamci_bids.preprocess.registration.bold import BoldRegistration, register_bold
from tdamci_bids.preprocess.sampling import compute_mean_volume
from tdamci_bids.preprocess.slice_timing import SliceTiming


def _resample_masks(
    reference: Image, anatomy: Anatomy | None, registration: BoldRegistration
) -> list[FloatArray]:
    """Return the brain, white-matter and CSF fractions of each voxel of ``reference``."""
    if anatomy is None:
        masks = build_template_masks()
    else:
        masks = [
            anatomy.image.with_data(mask) for mask in (anatomy.brain, anatomy.white, anatomy.csf)
        ]
    from_bold = np.linalg.inv(registration.to_bold)
    fractions = [mask.resample_to(reference, from_bold).data for mask in masks]
    if registration.distortion is None:
        return fractions
    return [registration.distortion.distort_map(fraction) for fraction in fractions]


def prepare_run(
    volumes: Volumes,
    anatomy: Anatomy | None,
    *,
    slice_timing: SliceTiming | None = None,
    field_source: FieldSource | None = None,
    dof: DegreesOfFreedom = 6,
) -> PreparedRun:
    """Estimate the motion, distortion and registration of a raw run.

    Parameters
    ----------
    volumes
        The run, without its dummy scans.
    anatomy
        The subject's T1w; without it the run is registered directly to the template.
    slice_timing
        Slice times, to be applied during extraction.
    field_source
        The run's field map.
    dof
        Degrees of freedom of the registration to the T1w.
    """
    realignment = estimate_motion(volumes)
    reference = compute_mean_volume(volumes, realignment)
    registration = register_bold(reference, anatomy, field_source, dof)
    brain, white, csf = _resample_masks(reference, anatomy, registration)
    # FEAT's mask: voxels above a tenth of the 98th percentile, dilated by one voxel.
    tight_mask = (brain > 0.5) & compute_foreground_mask(reference, 0.1) & volumes.finite
    return PreparedRun(
        volumes=volumes,
        reference=reference,
        brain=dilate_mask(tight_mask) & volumes.finite,
        to_bold=registration.to_bold,
        confounds=compute_motion_parameters(realignment, compute_head_center(reference)),
        tissues={
            "white_matter": threshold_tissue_fraction(white, tight_mask),
            "csf": threshold_tissue_fraction(csf, tight_mask),
        },
        anatomy=anatomy,
        realignment=realignment,
        slice_timing=slice_timing,
        gain=compute_median_gain(reference, tight_mask),
        scores={"BOLDToT1w" if anatomy else "BOLDToTemplate": registration.score},
        null_score=registration.null_score,
        distortion=registration.distortion,
        notes=registration.notes,
    )
