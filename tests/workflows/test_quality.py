"""Units, corrupt volumes, quality metrics and T1w fallback, through the participant command."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from tdamci_bids.atlas import load_dosenbach_atlas
from tdamci_bids.preprocess.template import load_template
from tdamci_bids.simulate.datasets import write_bold, write_dataset_description, write_t1w
from tests.support.commands import (
    find_single_file,
    get_modification_times,
    read_scan_timeseries,
    read_sidecar,
    read_table_bytes,
    read_tsv,
    run_tdamci,
)
from tests.support.datasets import correlate_columns

OPTIONS = (
    "participant",
    "--no-reports",
    "--nprocs",
    "1",
    "--confounds",
    "acompcor",
    "--units",
    "percent",
)
BIAS_LENGTH_MM = 120
# Volume 40 is the middle one after the ten dummy scans, and so would be the motion reference.
CORRUPT_VOLUMES = {15: "slice spike", 25: "motion spike", 40: "empty", 68: "noise", 69: "noise"}


def corrupt_run(data):
    corrupted = data.copy()
    corrupted[:, :, 24, 15] *= 1.5
    corrupted[..., 25] = np.roll(data[..., 25], 2, axis=1)
    corrupted[..., 40] = np.nan
    corrupted[..., 68:] = np.random.default_rng(0).rayleigh(50, (*data.shape[:3], 2))
    return corrupted


@pytest.fixture(scope="module")
def directory(phantom, tmp_path_factory):
    """One subject with a clean, a biased and a corrupt run, whose preferred T1w shows no brain."""
    directory = tmp_path_factory.mktemp("quality")
    t1w, run = phantom
    write_dataset_description(directory / "in", "raw")
    noise = np.random.default_rng(0).integers(0, 999, t1w.data.shape, np.int16)
    write_t1w(directory / "in", "sub-01_run-1", t1w.with_data(noise))
    write_t1w(directory / "in", "sub-01_run-2", t1w)
    data = run.image.data.astype(np.float32)
    y = run.image.voxel_size[1] * (np.arange(data.shape[1], dtype=np.float32) - data.shape[1] / 2)
    bias_field = np.exp(y / BIAS_LENGTH_MM).astype(np.float32)[:, None, None]
    variants = {"clean": data, "biased": data * bias_field, "corrupt": corrupt_run(data)}
    for label, variant in variants.items():
        variant_run = replace(run, image=run.image.with_data(variant))
        write_bold(directory / "in", f"sub-01_task-rest_acq-{label}", variant_run)
    run_tdamci(directory / "in", directory / "out", *OPTIONS)
    return directory


@pytest.fixture
def copied_directories(directory, tmp_path):
    return [shutil.copytree(directory / name, tmp_path / name) for name in ("in", "out")]


def read_variant(directory, label):
    return read_scan_timeseries(directory / "out", f"*acq-{label}*")


def read_qc_table(directory):
    table = read_tsv(directory / "out/qc.tsv")
    return table.set_index(table["scan"].str.partition("acq-")[2])


def test_percent_amplitudes_do_not_follow_a_bias_field(directory):
    ratios = read_variant(directory, "biased").std(axis=0) / read_variant(directory, "clean").std(
        axis=0
    )
    coverage = read_tsv(find_single_file(directory / "out", "*acq-clean*coverage_bold.tsv"))
    slope = np.polyfit(coverage["bold_y"] / BIAS_LENGTH_MM, np.log(ratios), 1)[0]
    assert abs(slope) < 0.05  # 1 in scanner units


def test_corrupt_volumes_are_named_in_the_sidecar(directory):
    entries = read_sidecar(directory / "out", "*acq-corrupt*")["CorruptVolumes"]
    assert {entry["Volume"]: entry["Reason"] for entry in entries} == CORRUPT_VOLUMES


def test_corrupt_volumes_are_censored(directory):
    is_censored = np.isnan(read_variant(directory, "corrupt")).all(axis=1)
    assert (10 + np.flatnonzero(is_censored)).tolist() == list(CORRUPT_VOLUMES)


def test_corrupt_volumes_leave_the_other_volumes_intact(directory):
    corrupt = read_variant(directory, "corrupt")
    sample_mask = ~np.isnan(corrupt).all(axis=1)
    correlations = correlate_columns(
        corrupt[sample_mask], read_variant(directory, "clean")[sample_mask]
    )
    assert np.median(correlations) > 0.8


@pytest.mark.parametrize("column", ["mean_fd", "max_fd", "mean_dvars", "tsnr"])
def test_corrupt_volumes_do_not_inflate_the_qc_metrics(directory, column):
    values = read_qc_table(directory)[column]
    assert values["corrupt"] == pytest.approx(values["clean"], rel=0.15)


def test_qc_table_counts_the_censored_volumes(directory):
    actual = read_qc_table(directory)["censored_fraction"].to_dict()
    assert actual == pytest.approx({"clean": 0, "biased": 0, "corrupt": 5 / 60})


def test_gray_matter_fractions_follow_the_phantoms_anatomy(directory):
    expected = load_template().gray.smooth_gaussian(6).sample_points(load_dosenbach_atlas().centers)
    coverage = read_tsv(find_single_file(directory / "out", "*acq-clean*coverage_bold.tsv"))
    assert np.corrcoef(coverage["gray_matter_fraction"], expected)[0, 1] > 0.8


def test_next_t1w_is_used_when_the_first_fails(directory):
    assert read_sidecar(directory / "out", "*acq-clean*")["T1w"] == "sub-01_run-2"


def test_replaced_t1w_is_no_failure(directory):
    assert read_tsv(directory / "out/logs/failures.tsv").empty


@pytest.mark.parametrize("pattern", ["none", "sub-01/*/*", "sub-01/anat/*"])
def test_rerun_leaves_outputs_untouched_when_inputs_are_dangling(copied_directories, pattern):
    expected = get_modification_times(copied_directories[1] / "sub-01")
    for path in list(copied_directories[0].glob(pattern)):
        path.unlink()
        path.symlink_to("../../.git/annex/absent")
    run_tdamci(*copied_directories, *OPTIONS)
    assert get_modification_times(copied_directories[1] / "sub-01") == expected


@pytest.mark.parametrize(("options", "code"), [((), 0), (("--delay", "2"), 1)])
def test_rerun_keeps_outputs_when_the_t1w_is_deleted(copied_directories, options, code):
    expected = read_table_bytes(copied_directories[1] / "sub-01")
    shutil.rmtree(copied_directories[0] / "sub-01/anat")
    run_tdamci(*copied_directories, *OPTIONS, *options, code=code)
    assert read_table_bytes(copied_directories[1] / "sub-01") == expected


def test_small_motion_spike_is_not_the_motion_reference(phantom, tmp_path):
    _, run = phantom
    data = run.image.data.astype(np.float32)
    shift_in_voxels = (0, 2.5 / run.image.voxel_size[1], 0)
    data[..., 40] = ndimage.shift(data[..., 40], shift_in_voxels, order=1, mode="nearest")
    write_dataset_description(tmp_path / "in", "raw")
    write_bold(tmp_path / "in", "sub-01_task-rest", replace(run, image=run.image.with_data(data)))
    run_tdamci(tmp_path / "in", tmp_path / "out", "participant", "--no-reports")
    confounds = read_tsv(find_single_file(tmp_path / "out", "*confounds_timeseries.tsv"))
    assert abs(confounds["trans_y"].median()) < 1
