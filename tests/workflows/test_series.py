"""Datasets of ROI time series through the participant command."""

import shutil

import numpy as np
import pytest
from gudhi.wasserstein import wasserstein_distance
from ripser import ripser

from tdamci_bids.io.format_version import FORMAT_VERSION
from tests.support.commands import (
    find_single_file,
    get_modification_times,
    read_scan_timeseries,
    read_sidecar,
    read_table_bytes,
    read_tsv,
    run_tdamci,
)
from tests.support.datasets import SMALL_ATLAS, edit_json, write_timeseries_dataset

PARTICIPANT = ("participant", "--no-reports", "--nprocs", "1")
MEANS = np.linspace(6000, 14_000, len(SMALL_ATLAS))


def simulate_scan(seed=0):
    noise = np.random.default_rng(seed).normal(size=(40, len(SMALL_ATLAS)))
    return MEANS + 40 * noise


@pytest.fixture(scope="module")
def finished_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished")
    write_timeseries_dataset(directory / "in", [{"series": simulate_scan(k)} for k in range(4)])
    run_tdamci(directory / "in", directory / "out", *PARTICIPANT)
    return directory


@pytest.fixture
def directories(finished_directory, tmp_path):
    """Copies of the input and of its finished outputs."""
    return [shutil.copytree(finished_directory / name, tmp_path / name) for name in ("in", "out")]


@pytest.fixture(scope="module")
def ripser_loops(finished_directory):
    """The H1 diagrams of the first scan's FP ROIs, from its stored time series."""
    timeseries = read_scan_timeseries(finished_directory / "out/sub-000")
    timeseries = timeseries / np.median(timeseries.std(axis=0))
    return [
        ripser(np.column_stack([x[:-2], x[1:-1], x[2:]]))["dgms"][1]
        for x in timeseries[:, SMALL_ATLAS.members["FP"]].T
    ]


def test_participant_diagrams_agree_with_ripser(finished_directory, ripser_loops):
    bars = read_tsv(find_single_file(finished_directory / "out/sub-000", "*rips_diagrams.tsv.gz"))
    region_index = SMALL_ATLAS.indices[SMALL_ATLAS.members["FP"][0]]
    loops = bars[(bars["region"] == region_index) & (bars["dimension"] == 1)]
    np.testing.assert_allclose(np.sort(loops["death"]), np.sort(ripser_loops[0][:, 1]), atol=1e-5)


def test_participant_distances_agree_with_gudhi(finished_directory, ripser_loops):
    matrix = read_tsv(find_single_file(finished_directory / "out/sub-000", "*ripsH1_relmat.tsv"))
    row, column = SMALL_ATLAS.members["FP"][:2]
    expected = wasserstein_distance(*ripser_loops[:2], order=1, internal_p=np.inf)
    assert matrix[SMALL_ATLAS.names[column]][row] == pytest.approx(expected, abs=1e-5)


def test_participant_computes_distances_only_within_networks(finished_directory):
    matrix = read_tsv(find_single_file(finished_directory / "out/sub-000", "*ripsH1_relmat.tsv"))
    expected = np.equal.outer(SMALL_ATLAS.networks, SMALL_ATLAS.networks)
    np.testing.assert_array_equal(matrix.notna(), expected)


def test_participant_rerun_restores_missing_and_damaged_outputs(directories):
    output_directory = directories[1]
    expected = read_table_bytes(output_directory)
    find_single_file(output_directory / "sub-001", "*rips_diagrams.tsv.gz").unlink()
    find_single_file(output_directory / "sub-002", "*timeseries.tsv").write_text("cut")
    run_tdamci(*directories, *PARTICIPANT)
    assert read_table_bytes(output_directory) == expected


def test_participant_rerun_skips_copied_and_touched_inputs(directories):
    expected = get_modification_times(directories[1] / "sub-003")
    find_single_file(directories[0] / "sub-003", "*timeseries.tsv").touch()
    run_tdamci(*directories, *PARTICIPANT)
    assert get_modification_times(directories[1] / "sub-003") == expected


def test_participant_rerun_recovers_after_an_input_was_invalid(directories):
    expected = read_table_bytes(directories[1])
    path = find_single_file(directories[0] / "sub-002", "*.tsv")
    text = path.read_text()
    path.write_text(text[:5000].rpartition("\t")[0])
    run_tdamci(*directories, *PARTICIPANT, code=1)
    path.write_text(text)
    run_tdamci(*directories, *PARTICIPANT)
    assert read_table_bytes(directories[1]) == expected


def test_participant_rerun_keeps_the_outputs_of_dangling_links(directories):
    expected = read_table_bytes(directories[1])
    for path in directories[0].glob("sub-*/func/*"):
        path.unlink()
        path.symlink_to("../../.git/annex/absent")
    run_tdamci(*directories, *PARTICIPANT)
    run_tdamci(*directories, *PARTICIPANT, "--delay", "2", code=1)
    run_tdamci(*directories, *PARTICIPANT)
    assert read_table_bytes(directories[1]) == expected


def test_participant_rerun_removes_partial_files(directories):
    for name in (".", "logs", "sub-001/func"):
        (directories[1] / name / ".0123.partial").touch()
    run_tdamci(*directories, *PARTICIPANT)
    assert not list(directories[1].glob("**/.*.partial"))


@pytest.mark.parametrize(
    ("options", "expected"), [((), "scanner"), (("--units", "percent"), "percent")]
)
def test_participant_keeps_format_1_derivatives_in_scanner_units(directories, options, expected):
    edit_json(directories[1] / "dataset_description.json", TdamciFormatVersion=1)
    run_tdamci(*directories, *PARTICIPANT, *options)
    run_tdamci(*directories, *PARTICIPANT, *options)
    assert read_sidecar(directories[1], "sub-000*")["Units"] == expected


def test_participant_qc_table_lists_the_scans_of_earlier_runs_too(directories):
    timeseries = simulate_scan()
    timeseries[[3, 20]] = np.nan
    write_timeseries_dataset(directories[0], [{"series": timeseries}])
    run_tdamci(*directories, *PARTICIPANT, "--participant-label", "000")
    table = read_tsv(directories[1] / "qc.tsv").set_index("participant_id")
    expected = {"sub-000": 0.05, "sub-001": 0, "sub-002": 0, "sub-003": 0}
    assert table["censored_fraction"].to_dict() == expected


def test_group_refuses_scans_with_different_settings(study):
    run_tdamci(*study, *PARTICIPANT, "--participant-label", "001", "--delay", "2")
    assert "--delay" in run_tdamci(*study, "group", "--models", "none", "--no-reports", code=65)


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["in", "in"], 2),
        (["in", "in/sub-001/out"], 2),
        (["absent", "out"], 66),
        (["in", "out", "--participant-label", "1"], 18),
        (["in", "out", "--task-id", "motor"], 18),
        (["in", "out/.bidsignore/below"], 73),
        (["in", "out", "--delay", "0"], 2),
        (["in", "out", "--anat-only"], 2),
    ],
)
@pytest.mark.usefixtures("directories")
def test_participant_usage_errors_have_their_exit_code(tmp_path, arguments, code):
    input_name, output_name, *options = arguments
    run_tdamci(tmp_path / input_name, tmp_path / output_name, "participant", *options, code=code)


def test_participant_leaves_a_later_format_unchanged(directories):
    edit_json(directories[1] / "dataset_description.json", TdamciFormatVersion=FORMAT_VERSION + 1)
    expected = get_modification_times(directories[1])
    run_tdamci(*directories, *PARTICIPANT, code=65)
    assert get_modification_times(directories[1]) == expected


def test_participant_refuses_more_volumes_than_the_limit(tmp_path):
    write_timeseries_dataset(tmp_path / "in", [{"series": np.tile(simulate_scan(), (126, 1))}])
    assert "limit of 5," in run_tdamci(tmp_path / "in", tmp_path / "out", *PARTICIPANT, code=1)


def test_participant_marks_the_zero_regions_of_abide_as_missing(get_real_dataset, tmp_path):
    bids_directory = get_real_dataset("abide")
    paths = sorted(bids_directory.glob("sub-*/func/*.tsv*"))
    path = next(path for path in paths if not read_tsv(path).any().all())
    options = ("--participant-label", path.parts[-3], "--min-intensity", "0")
    run_tdamci(bids_directory, tmp_path, *PARTICIPANT, *options)
    is_missing = np.isnan(read_scan_timeseries(tmp_path)).all(axis=0)
    np.testing.assert_array_equal(is_missing, ~read_tsv(path).any())
