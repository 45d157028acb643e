"""Convert FSL's output files to the records of the built-in engine, and score them alike."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tdamci_bids import limits
from tdamci_bids.array_types import FloatArray
from tdamci_bids.inputs.bold import open_bold_volumes
from tdamci_bids.io.nifti import ANATOMY_MM, open_image, read_volume
from tdamci_bids.participant.fsl_engine.installation import FslInstallation
from tdamci_bids.participant.fsl_engine.staging import uses_fsl_high_pass
from tdamci_bids.participant.jobs import ScanJob
from tdamci_bids.preprocess.confound_masks import build_template_masks, threshold_tissue_fraction
from tdamci_bids.preprocess.motion import MOTION_PARAMETERS
from tdamci_bids.preprocess.records import Anatomy, PreparedRun
from tdamci_bids.preprocess.registration.coregistration import validate_coregistration
from tdamci_bids.preprocess.registration.to_template import validate_registration

# The outputs of the T1w's nodes that `load_fsl_anatomy` reads.
ANATOMY_OUTPUT_NAMES = ("head", "brain_mask", "white", "csf", "gray_fraction", "to_template")
_FIELDMAP_NOTE = (
    "The scan has a field map, but the FSL engine does not correct distortion; --engine builtin "
    "does."
)


@dataclass(frozen=True)
class FslOutputs:
    """The files that FSL's programs wrote for one T1w or run, by output name."""

    installation: FslInstallation
    paths: Mapping[str, Path]


def _compute_world_to_flirt(path: Path) -> FloatArray:
    """Return the affine to FLIRT's space: scaled voxels, with the first axis reversed if RAS."""
    image = open_image(path, limits.MAX_ANATOMICAL_VOXELS)
    scaling = np.diag([*image.header.get_zooms()[:3], 1.0])
    if np.linalg.det(image.affine) > 0:
        scaling[0] = -scaling[0, 0], 0, 0, scaling[0, 0] * (image.shape[0] - 1)
    return np.asarray(scaling @ np.linalg.inv(image.affine))


def read_flirt_matrix(matrix_path: Path, moving_path: Path, fixed_path: Path) -> FloatArray:
    """Read a FLIRT matrix as the affine from the fixed image's world to the moving image's."""
    moving_to_fixed = np.loadtxt(matrix_path) @ _compute_world_to_flirt(moving_path)
    return np.asarray(np.linalg.inv(moving_to_fixed) @ _compute_world_to_flirt(fixed_path))


def load_fsl_anatomy(outputs: FslOutputs) -> Anatomy:
    """Read the results of BET, FAST and FLIRT in ``outputs``, and validate the registration."""
    paths = outputs.paths
    t1w = read_volume(paths["head"], ANATOMY_MM)
    matrix = read_flirt_matrix(paths["to_template"], paths["head"], outputs.installation.template)
    registration = validate_registration(t1w, matrix, "t1w")
    return Anatomy(
        image=t1w,
        brain=read_volume(paths["brain_mask"], ANATOMY_MM).data >= 0.5,
        white=read_volume(paths["white"], ANATOMY_MM).data >= 0.5,
        csf=read_volume(paths["csf"], ANATOMY_MM).data >= 0.5,
        from_mni=registration.matrix,
        warp=None,
        score=registration.score,
        gray_probability=read_volume(paths["gray_fraction"], ANATOMY_MM).data,
    )


@contextmanager
def open_fsl_run(
    job: ScanJob, outputs: FslOutputs, anatomy: Anatomy | None
) -> Iterator[PreparedRun]:
    """Open FEAT's filtered run in ``outputs``, and validate its registration to ``anatomy``."""
    paths = outputs.paths
    reference = read_volume(paths["reference"])
    target_path = paths.get("target", outputs.installation.template)
    to_bold = read_flirt_matrix(paths["matrix"], paths["reference"], target_path)
    null_score = None
    if anatomy:
        coregistration = validate_coregistration(reference, anatomy, to_bold)
        scores = {"BOLDToT1w": coregistration.score}
        null_score = coregistration.null_score
        white_fraction = read_volume(paths["white"]).data
        csf_fraction = read_volume(paths["csf"]).data
    else:
        scores = {"BOLDToTemplate": validate_registration(reference, to_bold, "epi").score}
        _, white_mask, csf_mask = build_template_masks()
        white_fraction = white_mask.resample_to(reference, np.linalg.inv(to_bold)).data
        csf_fraction = csf_mask.resample_to(reference, np.linalg.inv(to_bold)).data
    tight_mask = read_volume(paths["tight"]).data > 0
    motion = np.roll(np.loadtxt(paths["motion"]), 3, axis=1)  # MCFLIRT lists the rotations first
    with open_bold_volumes([paths["func"]], job.settings.work_dir) as volumes:
        yield PreparedRun(
            volumes=volumes,
            reference=reference,
            brain=read_volume(paths["mask"]).data > 0,
            to_bold=to_bold,
            confounds=dict(zip(MOTION_PARAMETERS, motion.T, strict=True)),
            tissues={
                "white_matter": threshold_tissue_fraction(white_fraction, tight_mask),
                "csf": threshold_tissue_fraction(csf_fraction, tight_mask),
            },
            anatomy=anatomy,
            smoothed=True,
            high_passed=uses_fsl_high_pass(job.settings.preprocessing),
            scores=scores,
            null_score=null_score,
            notes=(_FIELDMAP_NOTE,) if job.scan.fieldmap else (),
        )
