import re

import numpy as np
import pytest
from scipy.io import savemat

from tdamci_bids.atlas import load_seitzman_atlas
from tdamci_bids.bids.atlases import load_atlas
from tdamci_bids.errors import UsageError
from tdamci_bids.importing.dataset import ImportRequest, import_timeseries
from tdamci_bids.importing.identifiers import SubjectIndex, SubjectMatchError
from tdamci_bids.importing.sources import SkipReason, collect_files
from tdamci_bids.io.timeseries import read_timeseries
from tdamci_bids.io.timeseries_errors import TimeseriesError
from tests.support.commands import (
    QUICK_OPTIONS,
    get_modification_times,
    read_scan_timeseries,
    read_sidecar,
    read_table_bytes,
    read_tsv,
    run_command,
    run_tdamci,
)
from tests.support.input_files import TOY_TABLE, simulate_network_timeseries, write_file

VALUES = simulate_network_timeseries()
PARTICIPANTS = "ID;Group;TR;conn\n7;CN;2,5;2\n12;MCI;3;1\n002_S_1261;MCI;3;3\n"


@pytest.fixture
def import_files(tmp_path):
    """Return a function that saves the same time series under each name and imports them."""

    def run_import(*names, **options):
        for name in names:
            np.save(write_file(tmp_path / "files" / name), VALUES)
        defaults = {
            "files": [tmp_path / "files"],
            "participants": write_file(tmp_path / "subjects.csv", PARTICIPANTS),
            "atlas": str(write_file(tmp_path / "toy.tsv", TOY_TABLE)),
            "tr": "2",
            "output": tmp_path / "dataset",
        }
        return import_timeseries(ImportRequest(**defaults | options))

    return run_import


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("007/visit2/run_12.npy", "sub-007_ses-2_task-rest_run-12"),
        ("12/ses-M000/roi.npy", "sub-12_ses-M000_task-rest"),
        ("adni/002_S_1261_rest.npy", "sub-002S1261_task-rest"),
        ("S2_Results/ROISignals_Sub_007.npy", "sub-007_ses-2_task-rest"),
        ("Site_1_0000007_rois_dosenbach160.npy", "sub-0000007_task-rest"),
        ("sub-12_atlas-7_timeseries.npy", "sub-12_task-rest"),
        ("sub-007/ROI_Subject012_Condition000.npy", "sub-007_task-rest"),
    ],
)
def test_import_timeseries_names_scan_from_path(import_files, name, expected):
    assert [scan.name for scan in import_files(name, "unknown/x.npy").scans] == [expected]


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("7_batch_12.npy", {"pattern": re.compile(r"(?P<sub>\d+)_batch")}, "sub-7_task-rest"),
        ("ROI_Subject001_Condition000.npy", {"id_column": "conn"}, "sub-12_task-rest"),
    ],
)
def test_import_timeseries_option_resolves_ambiguous_name(import_files, name, options, expected):
    assert list(map(type, import_files(name).errors.values())) == [SubjectMatchError]
    assert [scan.name for scan in import_files(**options).scans] == [expected]


def test_identify_scan_rejects_id_that_lost_its_zeros(tmp_path):
    index = SubjectIndex({"sub-007": "007", "sub-07": "07"}, is_explicit=False)
    with pytest.raises(SubjectMatchError):
        index.identify_scan(tmp_path / "7.npy", [])


def test_import_timeseries_writes_values(import_files, tmp_path):
    import_files("7.npy")
    np.testing.assert_array_equal(read_scan_timeseries(tmp_path / "dataset"), VALUES)


def test_import_timeseries_takes_repetition_time_from_column(import_files, tmp_path):
    import_files("7.npy", tr="TR")
    assert read_sidecar(tmp_path / "dataset")["RepetitionTime"] == 2.5


def test_import_timeseries_writes_dataset_ids_to_participants(import_files, tmp_path):
    import_files("007.npy", "002_S_1261.npy")
    actual = read_tsv(tmp_path / "dataset/participants.tsv")["participant_id"].tolist()
    assert actual == ["sub-007", "sub-12", "sub-002S1261"]


def test_import_timeseries_dry_run_writes_nothing(import_files, tmp_path):
    assert import_files("7.npy", dry_run=True).scans
    assert not (tmp_path / "dataset").exists()


def test_import_timeseries_leaves_input_unchanged(import_files, tmp_path):
    import_files("7.npy", dry_run=True)
    expected = get_modification_times(tmp_path / "files")
    import_files()
    assert get_modification_times(tmp_path / "files") == expected


def test_import_timeseries_rejects_used_output_directory(import_files):
    import_files("7.npy")
    with pytest.raises(UsageError):
        import_files()


def test_import_timeseries_bad_files_fail_alone(import_files, tmp_path):
    np.save(write_file(tmp_path / "files/12_run1.npy"), np.array([{"a": 1}]), allow_pickle=True)
    write_file(tmp_path / "files/12_run2.mat", "MATLAB 5.0" + "\0" * 40)
    result = import_files("7.npy", "99.npy", "002_S_1261_a.npy", "002_S_1261_b.npy")
    assert {path.stem: type(error) for path, error in result.errors.items()} == {
        "12_run1": TimeseriesError,
        "12_run2": TimeseriesError,
        "99": SubjectMatchError,
        "002_S_1261_a": SubjectMatchError,
        "002_S_1261_b": SubjectMatchError,
    }
    assert [scan.name for scan in result.scans] == ["sub-7_task-rest"]


def test_collect_files_gives_skip_reasons(tmp_path):
    expected = {
        "ROICorrelation_7.mat": SkipReason.NOT_TIMESERIES,
        "sub-7_feature-a_desc-correlation_matrix.tsv": SkipReason.NOT_TIMESERIES,
        "ROISignals_7.txt": SkipReason.OTHER_FORMAT,
        "ROI_Subject001_Condition001.mat": SkipReason.CONN_CONDITION,
    }
    for name in (*expected, "ROISignals_7.mat", "ROI_Subject001_Condition000.mat"):
        write_file(tmp_path / name)
    _, skipped_files = collect_files([tmp_path], [])
    assert {path.name: reason for path, reason in skipped_files.items()} == expected


@pytest.mark.integration
def test_import_command_reads_part_of_file_as_bundled_atlas(tmp_path):
    values = simulate_network_timeseries(load_seitzman_atlas())
    np.save(tmp_path / "7.npy", np.c_[VALUES, values])
    options = ["--tr", "2", "--atlas", "Seitzman2018", "--regions", "13-312"]
    table = write_file(tmp_path / "subjects.csv", PARTICIPANTS)
    run_command("importing", tmp_path, "--participants", table, *options, "-o", tmp_path / "out")
    np.testing.assert_array_equal(read_scan_timeseries(tmp_path / "out"), values)


@pytest.mark.integration
@pytest.mark.parametrize(("names", "code"), [(["7.npy", "99.npy"], 1), (["99.npy"], 65)])
def test_import_command_exit_code(import_files, tmp_path, names, code):
    import_files(*names, dry_run=True)
    tables = ["--participants", tmp_path / "subjects.csv", "--atlas", tmp_path / "toy.tsv"]
    options = [*tables, "--tr", "2", "-o", tmp_path / "dataset"]
    assert "99.npy" in run_command("importing", tmp_path / "files", *options, code=code)


@pytest.mark.integration
def test_import_command_dpabi_files_give_same_group_tables(get_real_dataset, tmp_path):
    source = get_real_dataset("parkinson-mci")
    table_path = source / "atlas-AAL_dseg.tsv"
    subjects = read_tsv(source / "participants.tsv").query("group != 'PD-NC'")
    subjects = subjects.groupby("group").head(5)
    for subject_id in subjects["participant_id"]:
        path = next(source.glob(f"{subject_id}/func/*.tsv*"))
        variables = {"ROISignals": read_timeseries(path, load_atlas(str(table_path)))}
        savemat(write_file(tmp_path / f"files/ROISignals_{subject_id[4:]}.mat"), variables)
    subjects.assign(participant_id=subjects["participant_id"].str[4:]).to_csv(
        tmp_path / "subjects.csv", sep=";", decimal=",", index=False
    )
    options = ["--participants", tmp_path / "subjects.csv", "--tr", "2", "--atlas", table_path]
    run_command("importing", tmp_path / "files", *options, "-o", tmp_path / "dataset")
    options = ["--participant-label", *subjects["participant_id"], *QUICK_OPTIONS]
    group_options = ["--contrast", "Control", "PD-MCI", "--models", "amplitude"]
    for dataset, output in ((source, tmp_path / "a"), (tmp_path / "dataset", tmp_path / "b")):
        run_tdamci(dataset, output, "participant", *options)
        run_tdamci(dataset, output, "group", *options, *group_options)
        (output / "group/group/participants.tsv").unlink()  # the source's lists more subjects
    assert read_table_bytes(tmp_path / "b/group") == read_table_bytes(tmp_path / "a/group")
