import subprocess
import sys

import numpy as np
import pytest

from tdamci_bids.errors import InvalidBidsError
from tdamci_bids.inputs.validation import validate_dataset
from tests.support.input_files import discover_dataset, write_file, write_image

BOLD = "sub-01/ses-2/func/sub-01_ses-2_task-rest_bold.nii.gz"


@pytest.fixture
def bids_directory(tmp_path):
    directory = tmp_path / "in"
    write_file(directory / "dataset_description.json", {"Name": "x", "BIDSVersion": "1.10.0"})
    write_file(directory / "task-rest_bold.json", {"RepetitionTime": 2, "TaskName": "rest"})
    write_file(directory / BOLD)
    return directory


def write_t1w(directory, entities="", session="2", shape=(50, 60, 50), voxel_size=3.0):
    path = directory / f"sub-01/ses-{session}/anat/sub-01_ses-{session}{entities}_T1w.nii"
    return write_image(path, np.zeros(shape, np.uint8), voxel_size)


@pytest.mark.parametrize(
    ("options", "fields"),
    [
        ({"entities": "_acq-cspine"}, {}),
        ({"entities": "_acq-Localizer"}, {}),
        ({"entities": "_acq-AAHeadScout"}, {}),
        ({"entities": "_ce-gadolinium"}, {}),
        ({"entities": "_acq-PostGad"}, {}),
        ({}, {"BodyPartExamined": "NECK"}),
        ({}, {"ContrastBolusIngredient": "GADOLINIUM"}),
        ({"shape": (50, 60, 20)}, {}),
        ({"shape": (50, 60, 25), "voxel_size": (3, 3, 6)}, {}),
        ({"shape": (50, 60, 3)}, {}),
    ],
)
def test_find_raw_scans_ranks_unsuitable_t1w_last(bids_directory, options, fields):
    unsuitable = write_t1w(bids_directory, **options)
    write_file(unsuitable.with_suffix(".json"), fields)
    head = write_t1w(bids_directory, "_acq-mprage_run-2")
    head_sidecar = {"BodyPartExamined": "HEADNECK", "ContrastBolusIngredient": "none"}
    write_file(head.with_suffix(".json"), head_sidecar)
    assert discover_dataset(bids_directory).scans[0].t1ws == (head, unsuitable)


def test_find_raw_scans_ranks_t1ws_by_session_distance(bids_directory):
    expected = (
        write_t1w(bids_directory),
        write_t1w(bids_directory, "_acq-fast"),
        write_t1w(bids_directory, session="1"),
        write_t1w(bids_directory, session="3"),
        write_t1w(bids_directory, session="10"),
        write_t1w(bids_directory, "_ce-gad"),
    )
    assert discover_dataset(bids_directory).scans[0].t1ws == expected


def test_find_raw_scans_anat_only_takes_one_t1w_per_session(bids_directory):
    write_t1w(bids_directory, "_acq-neck")
    expected = (write_t1w(bids_directory, session="1"), write_t1w(bids_directory, "_acq-tfl"))
    assert discover_dataset(bids_directory, anat_only=True).t1ws == expected


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        ("*__dup*", "sub-01/ses-2/func/sub-01_ses-2_task-rest__dup-01_bold.nii.gz"),
        ("# copies\r\n**/*_run-9_*\r\n", "sub-01/ses-2/func/sub-01_ses-2_task-rest_run-9_bold.nii"),
        ("sub-pilot/", "sub-pilot/func/sub-pilot_task-rest_bold.nii.gz"),
        ("*_bold.*\n!sub-01_*", "sub-02/func/sub-02_task-rest_bold.nii.gz"),
        ("*_acq-bad_*", "sub-01/ses-2/anat/sub-01_ses-2_acq-bad_T1w.nii.gz"),
    ],
)
def test_find_raw_scans_skips_files_in_bidsignore(bids_directory, pattern, name):
    write_file(bids_directory / name)
    write_file(bids_directory / ".bidsignore", pattern)
    files = [path for scan in discover_dataset(bids_directory).scans for path in scan.files]
    assert files == [bids_directory / BOLD, bids_directory / "task-rest_bold.json"]


def test_find_raw_scans_lists_dangling_link(bids_directory):
    (bids_directory / BOLD).unlink()
    (bids_directory / BOLD).symlink_to("absent")
    assert discover_dataset(bids_directory).scans[0].sources[0].path == bids_directory / BOLD


def test_find_raw_scans_attaches_fieldmap(bids_directory):
    stem = bids_directory / "sub-01/ses-2/fmap/sub-01_ses-2"
    images = [write_file(stem.with_name(f"{stem.name}_{s}.nii")) for s in ("fieldmap", "magnitude")]
    write_file(images[0].with_suffix(".json"), {"IntendedFor": f"bids::{BOLD}", "Units": "Hz"})
    assert set(images) <= set(discover_dataset(bids_directory).scans[0].files)


@pytest.mark.integration
def test_find_raw_scans_agrees_with_pybids_index(bids_directory, tmp_path):
    from bids.layout import BIDSLayout

    write_t1w(bids_directory)
    write_t1w(bids_directory, "_part-phase")
    write_file(bids_directory / "sub-02/func/sub-02_task-rest_run-1_bold.nii")
    BIDSLayout(bids_directory, database_path=tmp_path / "index")
    expected = discover_dataset(bids_directory, bids_database_dir=tmp_path / "index")
    assert discover_dataset(bids_directory).scans == expected.scans


@pytest.mark.integration
def test_find_raw_scans_does_not_import_pybids(bids_directory):
    code = (
        "import pathlib, sys; from tests.support.input_files import discover_dataset; "
        "discover_dataset(pathlib.Path(sys.argv[1])); sys.exit('bids' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, bids_directory]).returncode == 0


def test_validate_dataset_accepts_valid_dataset(bids_directory):
    assert validate_dataset(bids_directory, discover_dataset(bids_directory)) == []


def test_validate_dataset_rejects_invalid_name(bids_directory):
    path = write_file(bids_directory / "sub-01/ses-2/func/sub-01_ses-2_run-1_task-rest_bold.nii")
    with pytest.raises(InvalidBidsError, match=path.name):
        validate_dataset(bids_directory, discover_dataset(bids_directory))
