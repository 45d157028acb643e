"""fMRIPrep derivatives through the participant level, against nilearn's maskers."""

import nibabel
import numpy as np
import pandas as pd
import pytest
from nilearn.interfaces.fmriprep import load_confounds
from nilearn.maskers import NiftiSpheresMasker

from tdamci_bids.atlas import load_dosenbach_atlas, load_seitzman_atlas
from tdamci_bids.io.files import write_json
from tdamci_bids.preprocess.image import apply_affine
from tdamci_bids.preprocess.motion import MOTION_PARAMETERS
from tdamci_bids.preprocess.template import MNI152_TO_2009
from tdamci_bids.simulate.datasets import write_dataset_description
from tdamci_bids.simulate.head import VoxelGrid
from tests.support.commands import read_scan_timeseries, read_sidecar, run_tdamci
from tests.support.datasets import correlate_columns
from tests.support.input_files import TOY_TABLE, write_file

CENTERS = load_dosenbach_atlas().centers
GRID = VoxelGrid((52, 72, 56), 3.0)
ARGUMENTS = ("participant", "--no-reports", "--smoothing", "0", "--high-pass", "0")
NON_STEADY_COUNT = 12


def simulate_confounds(volume_count=50):
    columns = [*MOTION_PARAMETERS, "white_matter", "csf", "framewise_displacement"]
    values = np.random.default_rng(1).normal(0, 0.002, (volume_count, len(columns)))
    confounds = pd.DataFrame(values, columns=columns)
    confounds.loc[0, "framewise_displacement"] = np.nan
    confounds["non_steady_state_outlier00"] = 1 * (confounds.index == NON_STEADY_COUNT - 1)
    return confounds


def write_run(directory, space, confounds, confounds_suffix="timeseries"):
    """Write independent noise in each voxel, so that only the same voxels correlate."""
    write_dataset_description(directory, "derivative")
    stem = "sub-01/func/sub-01_task-rest"
    write_file(directory / f"{stem}_desc-confounds_{confounds_suffix}.tsv", confounds)
    path = directory / f"{stem}_space-{space}_desc-preproc_bold.nii"
    write_json(path.with_suffix(".json"), {"RepetitionTime": 2})
    noise = np.random.default_rng(0).standard_normal((*GRID.shape, len(confounds)), np.float32)
    nibabel.Nifti1Image(1000 + 10 * noise, GRID.affine).to_filename(path)
    mask = nibabel.Nifti1Image(np.ones(GRID.shape, np.uint8), GRID.affine)
    mask.to_filename(directory / f"{stem}_space-{space}_desc-brain_mask.nii.gz")
    return path


def extract_with_nilearn(path, centers, confounds, dropped_count):
    masker = NiftiSpheresMasker(centers, radius=5, allow_overlap=True, standardize=None)
    image = nibabel.load(path).slicer[..., dropped_count:]
    return masker.fit_transform(image, confounds=confounds.to_numpy()[dropped_count:])


def correlate_with_nilearn(directory, space, centers, *options):
    confounds = simulate_confounds()
    path = write_run(directory / "in", space, confounds)
    run_tdamci(directory / "in", directory / "out", *ARGUMENTS, *options)
    expected = extract_with_nilearn(path, centers, confounds.iloc[:, :8], NON_STEADY_COUNT)
    return correlate_columns(read_scan_timeseries(directory / "out"), expected)


def test_spheres_agree_with_nilearn(tmp_path):
    assert correlate_with_nilearn(tmp_path, "MNI152NLin6Asym_res-3", CENTERS).min() > 0.98


def test_spheres_in_2009_space_agree_with_nilearn(tmp_path):
    centers = apply_affine(MNI152_TO_2009, CENTERS)
    # The transform also enlarges a sphere by 2 %, which adds a voxel or two.
    assert np.median(correlate_with_nilearn(tmp_path, "MNI152NLin2009cAsym", centers)) > 0.95


def test_seitzman_spheres_agree_with_nilearn(tmp_path):
    centers = load_seitzman_atlas().centers
    actual = correlate_with_nilearn(tmp_path, "MNI152NLin6Asym", centers, "--atlas", "Seitzman2018")
    assert np.median(actual) > 0.95


@pytest.fixture(scope="module")
def parcel_run(tmp_path_factory):
    """Return the output, BOLD data and labels of a run whose atlas is on its own 2009 grid."""
    directory = tmp_path_factory.mktemp("parcels")
    path = write_run(directory / "in", "MNI152NLin2009cAsym", simulate_confounds())
    labels = np.zeros(GRID.shape)
    for index in TOY_TABLE["index"]:
        labels[20:24, 10 + 3 * index : 12 + 3 * index, 25:28] = index
    image_path = directory / "tpl-MNI152NLin2009cAsym_res-03_atlas-Toy_dseg.nii.gz"
    nibabel.Nifti1Image(labels, GRID.affine, dtype="int16").to_filename(image_path)
    write_file(directory / "tpl-MNI152NLin2009cAsym_atlas-Toy_dseg.tsv", TOY_TABLE)
    options = ("--atlas", image_path, "--confounds", "none")
    run_tdamci(directory / "in", directory / "out", *ARGUMENTS, *options)
    return directory / "out", nibabel.load(path).get_fdata(dtype="f4"), labels


def test_parcels_in_2009_space_are_means_of_their_voxels(parcel_run):
    output_directory, bold, labels = parcel_run
    expected = np.array([bold[labels == index].mean(axis=0) for index in TOY_TABLE["index"]]).T
    actual = read_scan_timeseries(output_directory)
    assert correlate_columns(actual, expected[NON_STEADY_COUNT:]).min() > 0.999


def test_non_steady_volumes_are_dropped(parcel_run):
    assert read_sidecar(parcel_run[0])["DroppedVolumes"] == NON_STEADY_COUNT


@pytest.mark.parametrize(
    "name", ["test_desc-confounds_regressors", "test-v21_desc-confounds_timeseries"]
)
def test_real_confounds_agree_with_nilearn(get_real_dataset, tmp_path, name):
    table = pd.read_csv(get_real_dataset("fmriprep-confounds") / f"{name}.tsv", sep="\t")
    path = write_run(tmp_path / "in", "MNI152NLin6Asym", table, name.rpartition("_")[2])
    options = ("--dummy-scans", "0", "--keep-corrupt-volumes")  # one run has 7 mm spikes
    run_tdamci(tmp_path / "in", tmp_path / "out", *ARGUMENTS, *options)
    # nilearn finds the confounds by the image's name, which it requires to end in .gz.
    confounds, sample_indices = load_confounds(
        f"{path}.gz", ("motion", "wm_csf"), motion="basic", wm_csf="basic"
    )
    dropped_count = 0 if sample_indices is None else sample_indices[0]
    expected = extract_with_nilearn(path, CENTERS, confounds, dropped_count)
    assert correlate_columns(read_scan_timeseries(tmp_path / "out"), expected).min() > 0.98
