import numpy as np
import pytest
from scipy import ndimage

from tdamci_bids.io.nifti import read_mean_volume, read_volume
from tdamci_bids.preprocess.distortion.correction import DistortionCorrection, PhaseEncoding
from tdamci_bids.preprocess.distortion.pepolar import EpiImage, estimate_pepolar_field
from tdamci_bids.preprocess.distortion.phase import (
    convert_to_radians,
    estimate_phase_field,
    unwrap_phase,
    wrap_phase,
)
from tdamci_bids.preprocess.image import Image
from tests.support.distortion import (
    ECHO_TIMES,
    GRID,
    READOUT_TIME,
    add_noise,
    compute_field,
    simulate_epi,
    simulate_gradient_echo,
)
from tests.support.registration import POSE, build_motion

# Dataset, entities of its pair, name of FSL's field, and readout time.
REAL_PAIRS = [
    ("siemens-fieldmaps", "sub-01_acq-b0", "siemens-xa30", 0.0475693),
    ("ge-pepolar", "sub-01", "ge-pepolar", 0.0355),
]


@pytest.fixture(scope="module")
def undistorted():
    return simulate_epi(POSE, 1, 0)


@pytest.fixture(scope="module")
def brain(undistorted):
    return undistorted.data > 0.5


@pytest.fixture(scope="module")
def true_field(undistorted):
    values = compute_field(undistorted.get_world_points(), POSE)
    return undistorted.with_data(values.reshape(GRID.shape))


@pytest.fixture(scope="module")
def true_correction(true_field):
    encoding = PhaseEncoding(1, -1, READOUT_TIME)
    return DistortionCorrection(simulate_epi(POSE, 1, -1), true_field, encoding)


@pytest.fixture(scope="module", params=REAL_PAIRS, ids=["siemens", "ge"])
def real_pair(request, get_real_dataset):
    """The two corrections of a real pair, FSL's field, and FSL's mask."""
    dataset, entities, name, readout_time = request.param
    epis = [
        EpiImage(
            read_mean_volume(
                get_real_dataset(dataset) / f"sub-01/fmap/{entities}_dir-{label}_epi.nii.gz"
            ),
            PhaseEncoding(1, polarity, readout_time),
        )
        for label, polarity in (("AP", -1), ("PA", 1))
    ]
    field = estimate_pepolar_field(*epis).field
    corrections = [DistortionCorrection(epi.image, field, epi.encoding) for epi in epis]
    return corrections, *read_fsl_field(get_real_dataset, f"{name}_topup")


def read_fsl_field(get_real_dataset, name):
    directory = get_real_dataset("fieldmap-reference")
    mask = read_volume(directory / f"{name}_mask.nii.gz").data > 0
    return read_volume(directory / f"{name}_fieldmap.nii.gz"), mask


def correlate_images(first, second, mask):
    return np.corrcoef(first.data[mask], second.data[mask])[0, 1]


def test_corrected_reference_restores_intensities(true_correction, undistorted, brain):
    errors = np.abs(true_correction.corrected_reference.data - undistorted.data)[brain]
    assert np.percentile(errors, 95) < 0.03


def test_compute_jacobian_of_linear_field():
    grid = Image(np.ones((6, 8, 6), np.float32), np.diag([2.0, 3, 2, 1]))
    field = grid.with_data(5.0 * np.indices(grid.data.shape)[1])
    correction = DistortionCorrection(grid, field, PhaseEncoding(1, -1, 0.04))
    assert correction.compute_jacobian(np.array([[3.0, 10, 5]])) == pytest.approx(1 - 5 * 0.04)


def test_distort_map_inverts_transform_points(true_correction, undistorted, brain):
    points = undistorted.get_world_points(brain)
    y_map = undistorted.get_world_points()[:, 1].reshape(GRID.shape)
    distorted = undistorted.with_data(true_correction.distort_map(y_map))
    actual = distorted.sample_points(true_correction.transform_points(points))
    assert np.abs(actual - points[:, 1]).max() < 0.25


@pytest.mark.parametrize("seed", range(5))
def test_unwrap_phase_recovers_smooth_field(seed):
    phase = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(24, 24, 24)), 4)
    phase *= 3 / max(np.abs(np.diff(phase, axis=axis)).max() for axis in range(3))
    mask = np.linalg.norm(np.indices(phase.shape) - 11.5, axis=0) < 11
    unwrapped = unwrap_phase(wrap_phase(phase), mask, np.ones(phase.shape))
    assert np.ptp((unwrapped - phase)[mask]) < 1e-9


def test_unwrap_phase_goes_around_noise():
    phase = 1.5 * np.indices((30, 20, 20))[0]
    is_noise = np.zeros(phase.shape, bool)
    is_noise[10:20, :15] = True
    noisy = np.where(is_noise, np.random.default_rng(0).uniform(0, 7, phase.shape), phase)
    magnitude = np.where(is_noise, 0.2, 1)
    unwrapped = unwrap_phase(wrap_phase(noisy), np.ones_like(is_noise), magnitude)
    assert np.ptp((unwrapped - phase)[~is_noise]) < 1e-9


@pytest.mark.parametrize("limits", [(-4096, 4094), (0, 4095), (-3141, 3141), (-np.pi, np.pi)])
def test_convert_to_radians_spans_one_cycle(limits):
    assert np.ptp(convert_to_radians(np.array(limits, float))) == pytest.approx(2 * np.pi, abs=0.01)


def test_estimate_phase_field_with_wraps(brain):
    magnitude, phases, expected = simulate_gradient_echo(POSE, np.random.default_rng(0))
    interval = ECHO_TIMES[1] - ECHO_TIMES[0]
    assert np.ptp(expected[brain]) * interval > 1, "the phantom must have wraps"
    difference = magnitude.with_data(wrap_phase(phases[1] - phases[0]))
    errors = (estimate_phase_field(difference, magnitude, interval).field.data - expected)[brain]
    assert np.abs(errors - np.median(errors)).max() < 5


@pytest.mark.integration
def test_estimate_pepolar_field_with_motion_and_gain(true_field, brain):
    rng = np.random.default_rng(0)
    moved_pose = build_motion((1.5, -1, 1), (1, 0, -1.5)) @ POSE
    epis = []
    for pose, polarity, gain in ((POSE, -1, 1), (moved_pose, 1, 1.3)):
        image = simulate_epi(pose, 1, polarity)
        image = image.with_data(gain * add_noise(image.data, rng))
        epis.append(EpiImage(image, PhaseEncoding(1, polarity, READOUT_TIME)))
    errors = (estimate_pepolar_field(*epis).field.data - true_field.data)[brain]
    errors_mm = np.abs(errors - np.median(errors)) * READOUT_TIME * GRID.voxel_size
    assert np.percentile(errors_mm, 99) < 0.5


@pytest.mark.integration
def test_estimate_pepolar_field_makes_real_pair_agree(real_pair):
    corrections, _, mask = real_pair
    assert correlate_images(*(item.corrected_reference for item in corrections), mask) >= 0.95


@pytest.mark.integration
def test_estimate_pepolar_field_matches_topup(real_pair):
    corrections, expected, mask = real_pair
    assert correlate_images(corrections[0].field, expected, mask) >= 0.9


def test_estimate_phase_field_matches_prelude(get_real_dataset):
    directory = get_real_dataset("siemens-fieldmaps") / "sub-01/fmap"
    phase = read_volume(directory / "sub-01_phasediff.nii.gz")
    magnitude = read_volume(directory / "sub-01_magnitude1.nii.gz")
    actual = estimate_phase_field(
        phase.with_data(convert_to_radians(phase.data)), magnitude, 0.00246
    )
    assert (
        correlate_images(actual.field, *read_fsl_field(get_real_dataset, "siemens-xa30_prelude"))
        >= 0.9
    )
