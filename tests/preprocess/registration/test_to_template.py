import numpy as np
import pytest

from tdamci_bids.io.nifti import ANATOMY_MM, read_volume
from tdamci_bids.preprocess.anatomy import fit_anatomy
from tdamci_bids.preprocess.image import apply_affine
from tdamci_bids.preprocess.registration.errors import RegistrationError, RegistrationFailure
from tdamci_bids.preprocess.registration.to_template import (
    register_to_template,
    validate_registration,
)
from tdamci_bids.preprocess.template import load_template
from tests.support.registration import (
    CENTERS,
    POSE,
    build_motion,
    compute_center_errors,
    compute_dice,
    compute_distances,
    get_phantom_anatomy,
    get_phantom_t1w,
    move_header,
)

pytestmark = pytest.mark.integration


def resample_template_mask(name):
    fraction = getattr(load_template(), name).resample_to(get_phantom_t1w(), np.linalg.inv(POSE))
    return fraction.data > 0.5


@pytest.mark.parametrize("degrees", [(0, 0, 0), (90, 0, 0), (0, 180, 0), (40, -35, 60)])
def test_register_to_template_in_any_orientation(degrees):
    motion = build_motion(degrees, (35, -35, 35))
    result = register_to_template(move_header(get_phantom_t1w(), motion), "t1w")
    assert compute_center_errors(result.matrix, motion @ POSE).max() < 0.5


def test_fit_anatomy_recovers_brain_mask():
    assert compute_dice(get_phantom_anatomy().brain, resample_template_mask("brain")) > 0.97


@pytest.mark.parametrize("tissue", ["white", "csf"])
def test_fit_anatomy_gives_pure_confound_masks(tissue):
    assert resample_template_mask(tissue)[getattr(get_phantom_anatomy(), tissue)].mean() > 0.98


def test_fit_anatomy_recovers_gray_matter():
    actual = get_phantom_anatomy().gray_probability > 0.5
    assert compute_dice(actual, resample_template_mask("gray")) > 0.85


def test_fit_anatomy_warp_stays_near_true_affine():
    actual = get_phantom_anatomy().transform_points(CENTERS)
    assert compute_distances(actual, apply_affine(POSE, CENTERS)).mean() < 1


def test_validate_registration_rejects_displaced_affine():
    displaced = build_motion((12, 0, 0), (0, 14, 9)) @ POSE
    with pytest.raises(RegistrationError) as error:
        validate_registration(get_phantom_t1w(), displaced, "t1w")
    assert error.value.reason is RegistrationFailure.TEMPLATE_MISMATCH


def test_fit_anatomy_masks_rotated_older_head(get_real_dataset):
    directory = get_real_dataset("older-heads")
    t1w = read_volume(directory / "sub-IXI204/anat/sub-IXI204_T1w.nii.gz", ANATOMY_MM)
    mask = read_volume(next(directory.glob("derivatives/*/sub-IXI204/anat/*mask.nii*")))
    anatomy = fit_anatomy(move_header(t1w, build_motion((70, 0, 30), (60, 0, 0))), nonlinear=False)
    assert compute_dice(anatomy.brain, mask.resample_to(t1w, np.eye(4)).data > 0.5) >= 0.93
