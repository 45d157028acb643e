import subprocess
import sys

import numpy as np
import pytest

from tdamci_bids.bids.query import list_functional_files
from tdamci_bids.errors import EmptySelectionError, InvalidDataError
from tdamci_bids.inputs.base import Dataset, InputTimeseries, Scan, Source
from tdamci_bids.inputs.registry import INPUT_FORMATS, InputFormat
from tests.support.commands import read_scan_timeseries, run_tdamci
from tests.support.input_files import (
    TOY_ATLAS,
    discover_dataset,
    simulate_network_timeseries,
    write_file,
)

STEM = "sub-01/func/sub-01_task-rest"


def has_numpy_files(subject_directory):
    return bool(list_functional_files([subject_directory], "*.npy"))


def find_numpy_scans(settings):
    paths = list_functional_files(settings.bids_dir.glob("sub-*"), "*.npy")
    scans = [Scan((Source(path, (path.with_suffix(".json"),)),)) for path in paths]
    return Dataset("numpy", TOY_ATLAS, tuple(scans))


def load_numpy_timeseries(scan, _atlas):
    return InputTimeseries(np.load(scan.sources[0].path))


@pytest.mark.integration
@pytest.mark.parametrize("options", [(), ("--input-type", "numpy")])
def test_registered_format_runs_through_the_command(tmp_path, monkeypatch, options):
    input_format = InputFormat(
        name="numpy",
        label="NumPy arrays",
        detector=f"{__name__}:has_numpy_files",
        finder=f"{__name__}:find_numpy_scans",
        loader=f"{__name__}:load_numpy_timeseries",
        methods_text="The time series were NumPy arrays.",
    )
    monkeypatch.setitem(INPUT_FORMATS, input_format.name, input_format)
    values = simulate_network_timeseries()
    sidecar = write_file(tmp_path / f"in/{STEM}_bold.json", {"RepetitionTime": 2})
    np.save(sidecar.with_suffix(".npy"), values)
    run_tdamci(tmp_path / "in", tmp_path / "out", "participant", "--no-reports", *options)
    np.testing.assert_allclose(read_scan_timeseries(tmp_path / "out"), values)


def test_registry_imports_no_numpy():
    code = "import sys, tdamci_bids.inputs.registry; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        (f"{STEM}_desc-coreg_boldref.nii.gz", "--level full"),
        (f"{STEM}_from-boldref_to-T1w_mode-image_desc-coreg_xfm.txt", "--level full"),
        (f"{STEM}_space-T1w_desc-preproc_bold.nii.gz", "--output-spaces MNI152NLin6Asym"),
        (f"{STEM}_bold_space-MNI152NLin2009cAsym_preproc.nii.gz", "1.4 or later"),
        (f"{STEM}_space-template_desc-preproc_bold.nii.gz", "tdamci-import"),
        (f"{STEM}_atlas-AAL_reg-default_desc-Mean_timeseries.1D", "tdamci-import"),
        (f"output/pipeline_default/{STEM}_desc-preproc_bold.nii.gz", "tdamci-import"),
    ],
)
def test_find_dataset_unusable_derivatives_names_remedy(tmp_path, name, remedy):
    write_file(tmp_path / name)
    with pytest.raises(InvalidDataError, match=remedy):
        discover_dataset(tmp_path)


@pytest.mark.parametrize("participant_label", [(), ("01",)])
def test_find_dataset_legacy_layout_names_directory(tmp_path, participant_label):
    write_file(tmp_path / f"fmriprep/{STEM}_space-MNI152NLin6Asym_desc-preproc_bold.nii.gz")
    write_file(tmp_path / "freesurfer/sub-01/mri/T1.mgz")
    with pytest.raises(EmptySelectionError) as caught:
        discover_dataset(tmp_path, participant_label=participant_label)
    assert str(caught.value).endswith(f"give {tmp_path / 'fmriprep'}")


@pytest.fixture
def fmriprep_directory(tmp_path):
    for name in (
        f"{STEM}_space-MNI152NLin2009cAsym_desc-preproc_bold.nii.gz",
        f"{STEM}_space-MNI152NLin6Asym_res-2_desc-preproc_bold.nii.gz",
        f"{STEM}_desc-confounds_timeseries.tsv",
        "sub-01/anat/sub-01_label-GM_probseg.nii.gz",
        "sub-01/anat/sub-01_space-MNI152NLin2009cAsym_label-GM_probseg.nii.gz",
        "sub-01/anat/sub-01_space-MNI152NLin6Asym_res-2_label-GM_probseg.nii.gz",
        "sub-02/func/sub-02_task-rest_desc-coreg_boldref.nii.gz",
    ):
        write_file(tmp_path / name)
    write_file(tmp_path / ".bidsignore", "*_space-*\n*_timeseries.tsv\n")
    return tmp_path


def test_find_dataset_fmriprep_takes_files_of_preferred_space(fmriprep_directory):
    scan = discover_dataset(fmriprep_directory).scans[0]
    assert "MNI152NLin6Asym" in scan.sources[0].path.name
    assert "MNI152NLin6Asym" in scan.gray_matter.name


def test_find_dataset_fmriprep_minimal_run_fails_alone(fmriprep_directory):
    scans = discover_dataset(fmriprep_directory).scans
    assert [scan.error_message is None for scan in scans] == [True, False]
