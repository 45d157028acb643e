"""Field maps from files through to the ROI centers, and the checks that can reject them."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from tdamci_bids.bids.fieldmap_readers import read_field_source
from tdamci_bids.bids.fieldmaps import FieldMapIndex, SourceImage
from tdamci_bids.bids.sidecars import Metadata, SidecarIndex
from tdamci_bids.io.nifti import read_volume
from tdamci_bids.preprocess.distortion.correction import PhaseEncoding
from tdamci_bids.preprocess.distortion.estimate import FieldEstimate, FieldSource
from tdamci_bids.preprocess.image import apply_affine
from tdamci_bids.preprocess.registration.bold import register_bold
from tests.support.distortion import (
    READOUT_TIME,
    add_noise,
    displace_points,
    simulate_epi,
    simulate_gradient_echo,
    write_fieldmap,
    write_source_image,
)
from tests.support.registration import (
    CENTERS,
    POSE,
    build_motion,
    compute_distances,
    get_phantom_anatomy,
)

pytestmark = pytest.mark.integration

FIELDMAP_POSE = build_motion((2, 1, -2), (2, -1, 2)) @ POSE


@cache
def get_reference(axis, polarity):
    image = simulate_epi(POSE, axis, polarity)
    return image.with_data(add_noise(image.data, np.random.default_rng(0)))


@cache
def get_gradient_echo():
    return simulate_gradient_echo(FIELDMAP_POSE, np.random.default_rng(0))


def build_source(polarity, *, scale=1, **attributes):
    """Return the true field, times ``scale``, for phase encoding along y."""
    magnitude, _, field = get_gradient_echo()
    estimate = FieldEstimate(magnitude.with_data(scale * field), magnitude)
    encoding = PhaseEncoding(1, polarity, READOUT_TIME)
    return FieldSource("fieldmap", lambda _: estimate, encoding, **attributes)


def compute_worst_error(registration, axis, polarity):
    anatomy_points = apply_affine(get_phantom_anatomy().from_mni, CENTERS)
    corrected_points = apply_affine(registration.to_bold, anatomy_points)
    actual = registration.distortion.transform_points(corrected_points)
    expected = displace_points(apply_affine(POSE, CENTERS), POSE, axis, polarity)
    return compute_distances(actual, expected).max()


@pytest.mark.parametrize(
    ("kind", "axis", "polarity", "voxel_order", "fieldmap_order"),
    [
        ("phasediff", 0, 1, "LAS", "RAS"),
        ("phases", 0, -1, "ASR", "LPS"),
        ("fieldmap", 1, 1, "PIL", "LAS"),
        ("pepolar", 1, -1, "LAS", "RPS"),
        ("single-epi", 2, 1, "RAI", "SAL"),
        ("phasediff", 2, -1, "ILP", "ILP"),
    ],
)
def test_register_bold_locates_centers_in_distorted_image(
    tmp_path, kind, axis, polarity, voxel_order, fieldmap_order
):
    path = tmp_path / "sub-01/func/sub-01_task-rest_bold.nii"
    write_source_image(path, get_reference(axis, polarity).data, voxel_order, (axis, polarity))
    write_fieldmap(tmp_path, kind, FIELDMAP_POSE, (axis, polarity), fieldmap_order)
    sidecars = (path.with_suffix(".json"),)
    source = read_field_source(
        FieldMapIndex(tmp_path, SidecarIndex(tmp_path)).find_fieldmap(path),
        SourceImage(path, sidecars, Metadata(path, sidecars).fields),
    )
    registration = register_bold(read_volume(path), get_phantom_anatomy(), source, 6)
    assert compute_worst_error(registration, axis, polarity) < 0.5


@pytest.mark.parametrize("placeholder", [1, -1])
def test_register_bold_estimates_missing_polarity(placeholder):
    source = build_source(placeholder, is_polarity_known=False)
    registration = register_bold(get_reference(1, -1), get_phantom_anatomy(), source, 6)
    assert registration.distortion.encoding.polarity == -1
    assert registration.distortion.get_metadata()["PolarityEstimated"]
    assert len(registration.notes) == 1


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"polarity": 1}, id="wrong polarity"),
        pytest.param({"polarity": -1, "scale": 2 * np.pi}, id="wrong units"),
        pytest.param({"polarity": -1, "scale": 0.001, "is_polarity_known": False}, id="undecided"),
    ],
)
def test_register_bold_skips_doubtful_correction_with_note(options):
    source = build_source(**options)
    registration = register_bold(get_reference(1, -1), get_phantom_anatomy(), source, 6)
    assert (registration.distortion, len(registration.notes)) == (None, 1)


def test_register_bold_keeps_correction_for_weak_field():
    source = build_source(-1, scale=0.1)
    registration = register_bold(get_reference(1, -0.1), get_phantom_anatomy(), source, 6)
    assert registration.distortion is not None


def test_register_bold_skips_unrelated_magnitude_image():
    source = build_source(-1)
    field, magnitude = source.estimate_field(None)
    noise = np.random.default_rng(0).random(magnitude.data.shape, np.float32)
    source = replace(
        source, estimate_field=lambda _: FieldEstimate(field, magnitude.with_data(noise))
    )
    assert register_bold(get_reference(1, -1), get_phantom_anatomy(), source, 6).distortion is None


@pytest.mark.parametrize("is_polarity_known", [True, False])
def test_register_bold_without_t1w_needs_known_polarity(is_polarity_known):
    source = build_source(-1, is_polarity_known=is_polarity_known)
    registration = register_bold(get_reference(1, -1), None, source, 6)
    assert (registration.distortion is not None) == is_polarity_known
