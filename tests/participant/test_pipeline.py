"""One scan of ROI time series through the pipeline: units, missing ROIs and reruns."""

import os
import shutil

import numpy as np
import pytest

from tdamci_bids.errors import InvalidDataError, MissingInputError
from tdamci_bids.inputs.discovery import find_dataset
from tdamci_bids.outputs.readers import (
    ScanDerivatives,
    find_settings_difference,
    get_common_settings,
)
from tdamci_bids.participant.jobs import ScanJob
from tdamci_bids.participant.pipeline import process_scan
from tdamci_bids.participant.provenance import is_job_done
from tdamci_bids.settings import make_settings
from tests.support.commands import find_single_file, read_table_bytes, read_tsv
from tests.support.datasets import (
    SMALL_ATLAS,
    edit_json,
    get_sidecar_path,
    write_timeseries_dataset,
)

ATLAS = SMALL_ATLAS.subset(np.arange(8))
MEANS = np.linspace(600, 1400, len(ATLAS))


def simulate_fluctuations(seed=0):
    noise = np.random.default_rng(seed).normal(size=(30, len(ATLAS)))
    return (noise - noise.mean(axis=0)) * np.linspace(1, 2, len(ATLAS))


def find_jobs(directory, **options):
    settings = make_settings(directory / "in", directory / "out", **options)
    dataset = find_dataset(settings)
    return [ScanJob(scan, dataset.input_type, dataset.atlas, settings) for scan in dataset.scans]


def process_scans(directory, *all_timeseries, **options):
    write_timeseries_dataset(directory / "in", [{"series": x} for x in all_timeseries], ATLAS)
    scans = []
    for job in find_jobs(directory, **options):
        process_scan(job)
        scans.append(ScanDerivatives.from_files(job.files))
    return scans


def swap_last_rows(path):
    """Change the content of ``path``, but not its size, mtime or columns' standard deviations."""
    status = path.stat()
    *lines, second_last, last = path.read_text().splitlines(keepends=True)
    path.write_text("".join([*lines, last, second_last]))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def replace_by_dangling_link(path):
    path.unlink()
    path.symlink_to("../../.git/annex/absent")


@pytest.fixture
def job(tmp_path):
    """A job that is done."""
    process_scans(tmp_path, MEANS + simulate_fluctuations())
    return find_jobs(tmp_path)[0]


def test_process_scan_converts_to_percent(tmp_path):
    (scan,) = process_scans(tmp_path, MEANS * (1 + simulate_fluctuations() / 100), units="percent")
    np.testing.assert_allclose(scan.load_timeseries(ATLAS), simulate_fluctuations(), atol=1e-8)


def test_process_scan_keeps_values_in_scanner_units(tmp_path):
    timeseries = MEANS + simulate_fluctuations()
    timeseries[:, 0] /= 100
    (scan,) = process_scans(tmp_path, timeseries, units="scanner")
    np.testing.assert_allclose(scan.load_timeseries(ATLAS), timeseries, rtol=1e-9)


@pytest.mark.parametrize(
    ("means", "requested", "expected"),
    [(MEANS, "percent", "percent"), (MEANS, "scanner", "scanner"), (0, "percent", "scanner")],
)
def test_process_scan_records_the_units_that_were_applied(tmp_path, means, requested, expected):
    (scan,) = process_scans(tmp_path, means + simulate_fluctuations(), units=requested)
    sidecar = scan.metadata
    actual = (sidecar["Units"], sidecar["Settings"]["units"], sidecar["RequestedUnits"])
    assert actual == (expected, expected, requested)


def test_process_scan_trusts_an_input_that_declares_percent_units(tmp_path):
    write_timeseries_dataset(tmp_path / "in", [{"series": simulate_fluctuations()}], ATLAS)
    edit_json(find_single_file(tmp_path, "*_timeseries.json"), Units="percent")
    (job,) = find_jobs(tmp_path, units="percent")
    process_scan(job)
    assert job.files.manifest.read()["Units"] == "percent"


def test_process_scan_counts_a_region_in_dropout_as_missing(tmp_path):
    timeseries = MEANS + simulate_fluctuations()
    timeseries[:, 3] -= 0.9 * MEANS[3]
    (scan,) = process_scans(tmp_path, timeseries, units="percent")
    assert scan.metadata["DropoutRegions"] == scan.metadata["MissingRegions"] == [ATLAS.names[3]]


@pytest.mark.parametrize(
    "pattern", ["*timeseries.tsv", "*ripsH0_relmat.tsv", "*positive_relmat.tsv"]
)
def test_process_scan_marks_zero_constant_and_infinite_regions_as_missing(tmp_path, pattern):
    timeseries = simulate_fluctuations()
    timeseries[:, :2] = 0, 7
    timeseries[5, 2] = np.inf
    process_scans(tmp_path, timeseries, pairs="all")
    is_missing = read_tsv(find_single_file(tmp_path / "out", pattern)).isna().all()
    np.testing.assert_array_equal(is_missing, np.arange(len(ATLAS)) < 3)


def test_process_scan_distances_do_not_depend_on_the_gain(tmp_path):
    scans = process_scans(tmp_path, simulate_fluctuations(), 1024 * simulate_fluctuations())
    first, second = (read_tsv(scan.files.get_wasserstein_path(1)) for scan in scans)
    np.testing.assert_allclose(first, second, atol=1e-8)


def test_process_scan_recognizes_zscored_input(tmp_path):
    (scan,) = process_scans(tmp_path, simulate_fluctuations() / simulate_fluctuations().std(axis=0))
    assert scan.metadata["ZScoredInput"]


def test_get_common_settings_refuses_mixed_units(tmp_path):
    fluctuations = simulate_fluctuations()
    scans = process_scans(tmp_path, MEANS + fluctuations, fluctuations, units="percent")
    with pytest.raises(InvalidDataError, match="--units scanner"):
        get_common_settings(scans, ATLAS)


@pytest.mark.parametrize(
    ("units", "expected"), [("percent", ("--units", "scanner", "percent")), ("scanner", None)]
)
def test_find_settings_difference_from_format_1_is_only_in_the_units(units, expected):
    format_1 = {"input_type": "raw", "ignore": []}
    format_2 = format_1 | {"ignore": ["fieldmaps"], "units": units, "min_intensity": 0.3}
    assert find_settings_difference(format_1, format_2) == expected


@pytest.mark.parametrize("format_version", [1, 2])
def test_content_hash_distinguishes_zscored_scans(tmp_path, format_version):
    zscored = [x / x.std(axis=0) for x in map(simulate_fluctuations, (0, 1))]
    scans = process_scans(tmp_path, *zscored)
    for scan in scans if format_version == 1 else ():
        edit_json(scan.files.manifest.path, TdamciFormatVersion=1, SeriesDigest="shared")
    assert len({ScanDerivatives.from_files(scan.files).content_hash for scan in scans}) == 2


def test_load_timeseries_rejects_a_changed_file_of_equal_size(job):
    swap_last_rows(job.files.series)
    with pytest.raises(InvalidDataError):
        ScanDerivatives.from_files(job.files).load_timeseries(ATLAS)


def test_is_job_done_false_after_an_input_changes_with_equal_size_and_mtime(job):
    swap_last_rows(job.source)
    assert not is_job_done(job)


def test_is_job_done_false_after_the_stored_time_series_changes(job):
    swap_last_rows(job.files.series)
    assert not is_job_done(job)


@pytest.mark.parametrize("options", [{"delay": 2}, {"units": "scanner"}, {"min_intensity": 0.1}])
def test_is_job_done_false_after_a_setting_changes(tmp_path, options):
    process_scans(tmp_path, MEANS + simulate_fluctuations(), units="percent")
    assert not is_job_done(find_jobs(tmp_path, **{"units": "percent"} | options)[0])


@pytest.mark.usefixtures("job")
def test_is_job_done_true_after_the_input_is_copied(tmp_path):
    (tmp_path / "in").rename(tmp_path / "original")
    shutil.copytree(tmp_path / "original", tmp_path / "in", copy_function=shutil.copyfile)
    assert is_job_done(find_jobs(tmp_path)[0])


LOSSES = {
    "dangling data": lambda path: replace_by_dangling_link(path),
    "dangling sidecar": lambda path: replace_by_dangling_link(get_sidecar_path(path)),
    "deleted sidecar": lambda path: get_sidecar_path(path).unlink(),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_is_job_done_true_after_an_input_becomes_unreadable(job, tmp_path, loss):
    LOSSES[loss](job.source)
    assert is_job_done(find_jobs(tmp_path)[0])


def test_is_job_done_false_if_a_readable_input_changes_beside_an_unreadable_one(job, tmp_path):
    replace_by_dangling_link(job.source)
    edit_json(get_sidecar_path(job.source), RepetitionTime=3)
    assert not is_job_done(find_jobs(tmp_path)[0])


@pytest.mark.parametrize("loss", LOSSES)
def test_process_scan_keeps_outputs_that_it_cannot_recompute(job, tmp_path, loss):
    expected = read_table_bytes(tmp_path / "out")
    LOSSES[loss](job.source)
    with pytest.raises(MissingInputError):
        process_scan(find_jobs(tmp_path, delay=2)[0])
    assert read_table_bytes(tmp_path / "out") == expected


def test_process_scan_removes_the_outputs_of_an_input_that_became_invalid(job):
    job.source.write_text("not a table")
    with pytest.raises(InvalidDataError):
        process_scan(job)
    assert not list(job.files.series.parent.iterdir())
