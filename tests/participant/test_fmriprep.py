"""Units, corrupt volumes and aCompCor on a small run in fMRIPrep's layout."""

import nibabel
import numpy as np
import pandas as pd
import pytest

from tdamci_bids.bids.atlases import get_atlas_path, write_atlas
from tdamci_bids.inputs.discovery import find_dataset
from tdamci_bids.io.files import write_json
from tdamci_bids.outputs.readers import ScanDerivatives
from tdamci_bids.participant.jobs import ScanJob
from tdamci_bids.participant.pipeline import process_scan
from tdamci_bids.settings import make_settings
from tdamci_bids.simulate.datasets import write_dataset_description
from tests.support.commands import read_tsv
from tests.support.volumes import (
    AFFINE,
    ATLAS,
    BRAIN,
    CENTERS,
    POINTS,
    simulate_motion,
    simulate_volumes,
)

VOLUME_COUNT = 50
COMPONENT_MASKS = ["combined"] * 2 + ["CSF"] * 3 + ["WM"] * 6  # as fMRIPrep numbered them until 21
COMPONENTS = np.random.default_rng(5).normal(size=(VOLUME_COUNT, len(COMPONENT_MASKS)))
CORRUPT_VOLUMES = {7: "empty", 30: "motion spike"}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fmriprep")
    write_dataset_description(directory / "in", "derivative")
    write_atlas(directory, ATLAS)
    data = simulate_volumes(VOLUME_COUNT)
    data[:, np.linalg.norm(POINTS - CENTERS[3], axis=-1) < 10] *= 0.1
    data[7] = 0
    motion = simulate_motion(VOLUME_COUNT)
    motion["trans_x"][7] = 40
    motion["trans_y"][30] += 5
    names = [f"a_comp_cor_{index:02d}" for index in range(len(COMPONENT_MASKS))]
    stem = directory / "in/sub-01/func/sub-01_task-rest"
    metadata = {name: {"Mask": mask} for name, mask in zip(names, COMPONENT_MASKS, strict=True)}
    write_json(stem.with_name(f"{stem.name}_desc-confounds_timeseries.json"), metadata)
    confounds = pd.DataFrame(motion | dict(zip(names, COMPONENTS.T, strict=True)))
    confounds.to_csv(f"{stem}_desc-confounds_timeseries.tsv", sep="\t", index=False)
    space = "space-MNI152NLin6Asym"
    write_json(stem.with_name(f"{stem.name}_{space}_desc-preproc_bold.json"), {"RepetitionTime": 2})
    (directory / "in/sub-01/anat").mkdir()
    images = {
        f"{stem}_{space}_desc-preproc_bold.nii": np.moveaxis(data, 0, -1),
        f"{stem}_{space}_desc-brain_mask.nii.gz": BRAIN,
        directory / f"in/sub-01/anat/sub-01_{space}_label-GM_probseg.nii.gz": 0.7 * BRAIN,
    }
    for path, values in images.items():
        nibabel.Nifti1Image(values.astype(np.float32), AFFINE).to_filename(path)
    return directory


def process_run(directory, output_name, **options):
    options = {"dummy_scans": 0, "high_pass": 0, "smoothing": 0} | options
    atlas_path = get_atlas_path(directory, ATLAS.label)
    settings = make_settings(directory / "in", directory / output_name, atlas=atlas_path, **options)
    dataset = find_dataset(settings)
    job = ScanJob(dataset.scans[0], dataset.input_type, dataset.atlas, settings)
    process_scan(job)
    return ScanDerivatives.from_files(job.files)


@pytest.fixture(scope="module")
def scan(directory):
    return process_run(directory, "acompcor", confounds="acompcor")


def test_process_scan_names_corrupt_volumes(scan):
    actual = {entry["Volume"]: entry["Reason"] for entry in scan.metadata["CorruptVolumes"]}
    assert actual == CORRUPT_VOLUMES


def test_process_scan_does_not_count_corrupt_volumes_as_displacement(scan):
    assert scan.metadata["MaxFramewiseDisplacement"] < 0.2


def test_process_scan_keep_corrupt_volumes_censors_nothing(directory):
    scan = process_run(directory, "uncensored", confounds="none", keep_corrupt_volumes=True)
    assert scan.metadata["CensoredVolumes"] == 0


def test_process_scan_counts_dropout_as_missing(scan):
    assert scan.metadata["DropoutRegions"] == scan.metadata["MissingRegions"] == ["d"]


def test_process_scan_reads_fmripreps_gray_matter_map(scan):
    np.testing.assert_allclose(
        read_tsv(scan.files.coverage)["gray_matter_fraction"], 0.7, atol=1e-6
    )


def test_process_scan_regresses_up_to_five_components_of_each_tissue(scan):
    timeseries = np.delete(scan.load_timeseries(ATLAS)[:, :3], list(CORRUPT_VOLUMES), axis=0)
    products = np.delete(COMPONENTS, list(CORRUPT_VOLUMES), axis=0).T @ timeseries
    assert np.flatnonzero(np.abs(products).max(axis=1) < 1e-6).tolist() == list(range(2, 10))


def test_process_scan_percent_is_the_change_from_each_spheres_mean(directory):
    scan = process_run(directory, "percent", confounds="none")
    data = np.delete(simulate_volumes(VOLUME_COUNT), list(CORRUPT_VOLUMES), axis=0)
    sphere = data[:, np.linalg.norm(POINTS - CENTERS[0], axis=-1) <= 5].mean(axis=1, dtype=float)
    actual = np.delete(scan.load_timeseries(ATLAS)[:, 0], list(CORRUPT_VOLUMES))
    np.testing.assert_allclose(actual, 100 * (sphere / sphere.mean() - 1), atol=1e-4)
