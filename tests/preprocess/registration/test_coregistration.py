from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from tdamci_bids.io.nifti import ANATOMY_MM, read_mean_volume, read_volume
from tdamci_bids.preprocess.anatomy import fit_anatomy
from tdamci_bids.preprocess.image import Image, apply_affine
from tdamci_bids.preprocess.registration.bold import register_bold
from tdamci_bids.preprocess.registration.coregistration import (
    MIN_MARGIN,
    Coregistration,
    validate_coregistration,
)
from tdamci_bids.preprocess.registration.errors import RegistrationError, RegistrationFailure
from tdamci_bids.simulate.head import build_ideal_head
from tests.support.distortion import GRID, add_noise
from tests.support.registration import (
    POSE,
    build_motion,
    compute_center_errors,
    deform_images,
    get_phantom_anatomy,
    move_header,
)


@pytest.fixture(scope="module")
def reference():
    data = GRID.sample_image(build_ideal_head("bold"), POSE)
    return Image(add_noise(data, np.random.default_rng(0)), GRID.affine)


@pytest.fixture(scope="module")
def asymmetric_anatomy():
    anatomy = get_phantom_anatomy()
    images = [anatomy.image, anatomy.image.with_data(anatomy.brain), anatomy.get_gray_image()]
    t1w, brain, gray = deform_images(images, seed=1)
    return replace(anatomy, image=t1w, brain=brain.data > 0.5, gray_probability=gray.data)


@pytest.fixture(scope="module")
def asymmetric_reference(reference):
    return deform_images([reference], seed=1)[0]


@cache
def load_real_anatomy(subject_directory):
    t1w = read_volume(next(subject_directory.glob("anat/*T1w.nii.gz")), ANATOMY_MM)
    return fit_anatomy(t1w, nonlinear=False)


@cache
def read_real_reference(subject_directory):
    return read_mean_volume(next(subject_directory.glob("func/*bold.nii.gz")))


def flip_left_right(image):
    return image.with_data(image.data[::-1].copy())


def get_failure_reason(reference, anatomy):
    with pytest.raises(RegistrationError) as error:
        register_bold(reference, anatomy, None, 6)
    return error.value.reason


@pytest.mark.parametrize(
    ("score", "null_score", "expected"),
    [(0.2, 0.1, True), (0.35, 0.33, False), (0.9, 0.9, True), (0.6, 0.8, False), (0, 0, False)],
)
def test_is_accepted_needs_margin_or_high_score(score, null_score, expected):
    assert Coregistration(np.eye(4), score, null_score).is_accepted == expected


@pytest.mark.integration
@pytest.mark.parametrize("dof", [6, 12])
def test_register_bold_with_disagreeing_headers(reference, dof):
    motion = build_motion((0, 0, 90), (50, 0, 0))
    result = register_bold(move_header(reference, motion), get_phantom_anatomy(), None, dof)
    assert compute_center_errors(result.to_bold @ POSE, motion @ POSE).max() < 0.5


@pytest.mark.integration
def test_register_bold_slab_with_saturated_csf():
    anatomy = get_phantom_anatomy()
    signal = anatomy.image.with_data(0.9 * anatomy.brain + 0.1 * anatomy.gray_probability)
    motion = build_motion((1, -1, 1), (1, 2, -1))
    data = GRID.sample_image(signal.smooth_gaussian(4), motion)
    full = Image(add_noise(data, np.random.default_rng(0)), GRID.affine)
    slab_mask = np.zeros(GRID.shape, bool)
    slab_mask[:, :, 20:32] = True
    result = register_bold(full.crop_to_mask(slab_mask), anatomy, None, 6)
    assert compute_center_errors(result.to_bold @ POSE, motion @ POSE).max() < 0.5


@pytest.mark.integration
def test_register_bold_accepts_asymmetric_head(asymmetric_reference, asymmetric_anatomy):
    result = register_bold(asymmetric_reference, asymmetric_anatomy, None, 6)
    assert result.score - result.null_score > MIN_MARGIN


@pytest.mark.integration
def test_register_bold_detects_flip(asymmetric_reference, asymmetric_anatomy):
    flipped = flip_left_right(asymmetric_reference)
    assert get_failure_reason(flipped, asymmetric_anatomy) is RegistrationFailure.LEFT_RIGHT_FLIP


@pytest.mark.integration
def test_register_bold_rejects_other_head(reference, asymmetric_anatomy):
    (other,) = deform_images([reference], seed=2)
    assert get_failure_reason(other, asymmetric_anatomy) is RegistrationFailure.T1W_MISMATCH


@pytest.mark.integration
def test_validate_coregistration_keeps_correct_matrix(reference):
    matrix = build_motion(translation=(0.5, 0, 0))
    result = validate_coregistration(reference, get_phantom_anatomy(), matrix)
    np.testing.assert_array_equal(result.matrix, matrix)


@pytest.mark.integration
def test_validate_coregistration_rejects_displaced_matrix(reference):
    displaced = build_motion((12, 0, 0), (0, 14, 9))
    with pytest.raises(RegistrationError):
        validate_coregistration(reference, get_phantom_anatomy(), displaced)


@pytest.mark.integration
@pytest.mark.parametrize("subject", ["sub-ge", "sub-siemens"])
def test_register_bold_real_slab_stays_near_header(get_real_dataset, subject):
    directory = get_real_dataset("slabs") / subject
    anatomy = load_real_anatomy(directory)
    result = register_bold(read_real_reference(directory), anatomy, None, 6)
    center = anatomy.from_mni[:3, 3]
    assert np.linalg.norm(apply_affine(result.to_bold, center) - center) < 3


@pytest.mark.integration
def test_register_bold_detects_real_flip(get_real_dataset):
    directory = get_real_dataset("slabs") / "sub-ge"
    flipped = flip_left_right(read_real_reference(directory))
    reason = get_failure_reason(flipped, load_real_anatomy(directory))
    assert reason is RegistrationFailure.LEFT_RIGHT_FLIP


@pytest.mark.integration
def test_register_bold_rejects_real_other_head(get_real_dataset):
    reference = read_real_reference(get_real_dataset("studyforrest") / "sub-02")
    reason = get_failure_reason(reference, load_real_anatomy(get_real_dataset("slabs") / "sub-ge"))
    assert reason is RegistrationFailure.T1W_MISMATCH
