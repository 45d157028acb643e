import nibabel
import numpy as np
import pytest

from tdamci_bids.errors import InvalidDataError, MissingInputError
from tdamci_bids.io.nifti import HeaderConflictError, read_mean_volume, read_volume

QFORM = np.diag([2.0, 3, 4, 1])
ROTATION = np.array([[0.6, -0.8, 0, 5], [0.8, 0.6, 0, -7], [0, 0, 1, 2], [0, 0, 0, 1]])


def write_header_variant(path, sform, qform_code=1, sform_code=2):
    image = nibabel.Nifti1Image(np.ones((4, 5, 6), np.float32), None)
    image.header.set_qform(QFORM, qform_code)
    image.header.set_sform(sform, sform_code)
    image.to_filename(path)
    return path


@pytest.mark.parametrize("scaling", [(-1, 1, 1), (1, 1, -1), (1, 1, 1.1), (0.001, 0.001, 0.001)])
def test_read_volume_rejects_contradictory_sform(tmp_path, scaling):
    path = write_header_variant(tmp_path / "image.nii", QFORM @ np.diag([*scaling, 1]))
    with pytest.raises(HeaderConflictError):
        read_volume(path)


def test_read_volume_uses_coregistered_sform(tmp_path):
    image = read_volume(write_header_variant(tmp_path / "image.nii", ROTATION @ QFORM))
    expected = nibabel.affines.apply_affine(ROTATION @ QFORM, [1.5, 2, 2.5])
    np.testing.assert_allclose(image.get_world_points().mean(axis=0), expected, atol=1e-5)


def test_read_volume_ignores_unset_qform(tmp_path):
    path = write_header_variant(tmp_path / "image.nii", np.diag([-2.0, 3, 4, 1]), qform_code=0)
    assert read_volume(path).get_world_points()[:, 0].min() == -6


def test_read_volume_rejects_missing_orientation(tmp_path):
    with pytest.raises(InvalidDataError):
        read_volume(write_header_variant(tmp_path / "image.nii", QFORM, 0, 0))


@pytest.mark.parametrize(("n_volumes", "expected"), [(1, 0), (4, 1.5), (30, 4.5)])
def test_read_mean_volume_averages_first_volumes(tmp_path, n_volumes, expected):
    data = np.broadcast_to(np.arange(n_volumes, dtype=np.float32), (4, 5, 6, n_volumes))
    nibabel.Nifti1Image(data, QFORM, dtype=np.int16).to_filename(tmp_path / "run.nii.gz")
    np.testing.assert_allclose(read_mean_volume(tmp_path / "run.nii.gz").data, expected, atol=1e-3)


def test_read_volume_reports_a_file_that_cannot_be_opened_as_missing_input(tmp_path):
    (tmp_path / "image.nii").mkdir()
    with pytest.raises(MissingInputError, match="cannot be read"):
        read_volume(tmp_path / "image.nii")


@pytest.mark.parametrize("name", ["image.nii", "image.nii.gz"])
@pytest.mark.parametrize("fraction", [0.01, 0.9])
def test_read_volume_reports_a_truncated_file_as_invalid_data(tmp_path, name, fraction):
    path = tmp_path / name
    nibabel.Nifti1Image(np.random.default_rng(0).random((9, 9, 9)), QFORM).to_filename(path)
    content = path.read_bytes()
    path.write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(InvalidDataError, match=name):
        read_volume(path)
