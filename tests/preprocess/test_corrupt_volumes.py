import numpy as np
import pytest
from scipy import ndimage

from tdamci_bids.inputs.bold import open_bold_volumes
from tdamci_bids.preprocess.corrupt_volumes import (
    CorruptionReason,
    find_corrupt_volumes,
    find_motion_spikes,
    get_valid_volume_mask,
)
from tdamci_bids.preprocess.motion import compute_framewise_displacement
from tests.support.volumes import POINTS, SHAPE, ArrayVolumes, simulate_motion, simulate_volumes

X, Y, Z = np.moveaxis(POINTS, -1, 0)
NOISE = np.random.default_rng(0).rayleigh(1, SHAPE)
CORRUPTIONS = {
    "zeros": (np.zeros_like, CorruptionReason.EMPTY),
    "dark noise": (lambda _: 8 * NOISE, CorruptionReason.NOISE),
    "bright noise": (lambda _: 800 * NOISE, CorruptionReason.NOISE),
    "bright axial slice": (lambda v: v * np.where(Z == 0, 1.5, 1), CorruptionReason.SLICE_SPIKE),
    "empty sagittal slice": (lambda v: v * (X != 6), CorruptionReason.SLICE_SPIKE),
    "striped slice": (lambda v: v + 300 * (Z == 0) * np.sin(X + Y), CorruptionReason.SLICE_SPIKE),
    "resampled slice": (
        lambda v: v * np.where(np.abs(Z - 0.5 * Y) < 2, 1.5, 1),
        CorruptionReason.SLICE_SPIKE,
    ),
    "brighter": (lambda v: 1.3 * v, CorruptionReason.INTENSITY_SPIKE),
    "displaced by 6 mm": (lambda v: np.roll(v, 2, axis=1), CorruptionReason.MOTION_SPIKE),
}


@pytest.fixture(scope="module")
def clean_data():
    return simulate_volumes(24)


@pytest.mark.parametrize("indices", [[0], [12], [22, 23]])
@pytest.mark.parametrize("name", CORRUPTIONS)
def test_find_corrupt_volumes_names_exactly_the_planted_ones(clean_data, name, indices):
    corrupt, reason = CORRUPTIONS[name]
    data = clean_data.copy()
    for index in indices:
        data[index] = corrupt(data[index])
    assert find_corrupt_volumes(ArrayVolumes(data)) == dict.fromkeys(indices, reason)


def test_find_corrupt_volumes_accepts_ordinary_motion(clean_data):
    data = clean_data.copy()
    data[5] = ndimage.shift(data[5], (0.5 / 3, 0.5 / 3, 0), mode="nearest")
    assert find_corrupt_volumes(ArrayVolumes(data)) == {}


def test_find_corrupt_volumes_accepts_a_lasting_displacement(clean_data):
    data = clean_data.copy()
    data[16:] = np.roll(data[16:], 2, axis=2)
    assert find_corrupt_volumes(ArrayVolumes(data)) == {}


@pytest.mark.parametrize("name", ["studyforrest", "slabs", "siemens-fieldmaps"])
def test_find_corrupt_volumes_accepts_real_runs(get_real_dataset, tmp_path, name):
    for path in get_real_dataset(name).glob("sub-*/func/*_bold.nii.gz"):
        with open_bold_volumes([path], tmp_path, dropped_volume_count=2) as volumes:
            assert find_corrupt_volumes(volumes) == {}


def test_find_motion_spikes_finds_an_excursion_but_not_a_step():
    motion = simulate_motion()
    motion["rot_x"][10] += 0.06  # 3 mm
    motion["trans_z"][25:] += 5
    assert find_motion_spikes(motion, []) == {10: CorruptionReason.MOTION_SPIKE}


def test_compute_framewise_displacement_skips_corrupt_volumes():
    motion = dict.fromkeys(simulate_motion(), np.zeros(5))
    motion["trans_x"] = np.array([90, 0, 0.1, 90, 0.4])
    actual = compute_framewise_displacement(motion, get_valid_volume_mask(5, [0, 3]))
    np.testing.assert_allclose(actual, [np.nan, np.nan, 0.1, np.nan, 0.3])
