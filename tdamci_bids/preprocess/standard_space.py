"""Prepare a run that fMRIPrep has already realigned and resampled to a template."""

from collections.abc import Mapping

import numpy as np

from tdamci_bids.array_types import FloatArray
from tdamci_bids.preprocess.image import Image
from tdamci_bids.preprocess.records import PreparedRun, Volumes, compute_median_gain
from tdamci_bids.preprocess.sampling import compute_mean_volume
from tdamci_bids.preprocess.template import MNI152_TO_2009, load_template


def load_preprocessed_run(
    volumes: Volumes,
    brain_mask: Image | None,
    confounds: Mapping[str, FloatArray],
    *,
    is_2009: bool,
) -> PreparedRun:
    """Wrap a run in template space. A sphere consists of its voxels, so nothing is interpolated.

    Parameters
    ----------
    volumes
        The preprocessed run.
    brain_mask
        Its brain mask, on any grid; the template's if None.
    confounds
        Each of shape ``(n_volumes,)``, by fMRIPrep's column names.
    is_2009
        Whether the template is one of the ICBM 2009 versions, as opposed to FSL's MNI152.
    """
    reference = compute_mean_volume(volumes, None)
    mni_to_bold = MNI152_TO_2009 if is_2009 else np.eye(4)
    bold_to_mni = np.linalg.inv(mni_to_bold)
    if brain_mask:
        brain_fraction = brain_mask.resample_to(reference, np.eye(4))
    else:
        brain_fraction = load_template().brain.resample_to(reference, bold_to_mni)
    for index in range(len(volumes)):
        volumes[index]  # reading a volume updates volumes.finite
    brain = (brain_fraction.data > 0.5) & volumes.finite & (reference.data != 0)
    return PreparedRun(
        volumes=volumes,
        reference=reference,
        brain=brain,
        to_bold=mni_to_bold,
        confounds=confounds,
        gain=compute_median_gain(reference, brain),
        lattice=Image(reference.data, bold_to_mni @ reference.affine),
    )
