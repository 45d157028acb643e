"""The group command under its options for groups, folds and execution."""

import shutil

import numpy as np

from tests.support.commands import (
    QUICK_OPTIONS,
    find_single_file,
    read_group_table,
    read_table_bytes,
    read_tsv,
    run_tdamci,
)
from tests.support.group import ONE_NETWORK, STATISTICS_ONLY, set_columns


def test_participants_table_lists_every_excluded_subject(study, tmp_path):
    index = np.arange(24)
    set_columns(
        study[0],
        group=["n/a", *["MCI", "Control"] * 11, "MCI"],
        mean_fd=np.where(index == 1, 0.9, 0.1),
        phase=np.where(index == 2, "x", "y"),
    )
    with (study[0] / "participants.tsv").open("a") as file:
        file.write("sub-999\tMCI\t70\tF\t0.1\ty\n")
    (tmp_path / "rejected.txt").write_text("# moved\nsub-004_task-rest\n")
    run_tdamci(
        *study, *STATISTICS_ONLY, "--exclude", tmp_path / "rejected.txt", "--where", "phase=y"
    )
    excluded = read_group_table(study[1], "participants").query("not included")
    assert list(excluded["participant_id"]) == [f"sub-{n:03d}" for n in (1, 2, 3, 4, 999)]
    assert excluded["reason"].nunique() == 5


def test_three_groups_get_an_omnibus_test_with_labels_as_text(study):
    set_columns(study[0], group=["B", "=1/é", "0"] * 8)
    run_tdamci(*study, *ONE_NETWORK, "--models", "amplitude")
    expected = {"0 vs =1/é", "0 vs B", "'=1/é vs B", "omnibus"}
    assert set(read_group_table(study[1], "statistics")["contrast"]) == expected
    assert len(list(study[1].glob("group/group/models/*/amplitude.npz"))) == 3


def test_analysis_name_cannot_leave_the_group_directory(study):
    run_tdamci(*study, *STATISTICS_ONLY, "--analysis-name", "../outside")
    assert find_single_file(study[1], "statistics.tsv").parents[1] == study[1] / "group"


def test_four_groups_get_statistics_and_the_commands_for_classifiers(study):
    set_columns(study[0], group=list("ABCD") * 6)
    stderr = run_tdamci(*study, *ONE_NETWORK, "--covariates", "none")
    assert "--contrast A B" in stderr
    assert read_group_table(study[1], "classification").empty


def test_groups_that_share_no_stratum_are_refused(study):
    set_columns(study[0], site=["here", "there"] * 12)
    run_tdamci(*study, *STATISTICS_ONLY, code=65)


def test_site_folds_assign_each_site_to_one_fold(study):
    set_columns(study[0], site=np.arange(24) // 4 + (np.arange(24) == 23))
    run_tdamci(
        *study, *ONE_NETWORK, "--models", "connectivity", "--cv", "site", "--harmonize", "combat"
    )
    sites = read_tsv(study[0] / "participants.tsv")
    predictions = read_group_table(study[1], "predictions").merge(sites, on="participant_id")
    assert predictions.groupby(["repeat", "site"])["fold"].nunique().max() == 1


def test_paper_preset_holds_out_a_fifth(study):
    run_tdamci(*study, *ONE_NETWORK, "--models", "linear", "--preset", "paper", "--scale", "scan")
    assert set(read_group_table(study[1], "classification")["n"]) == {4}


def test_spawned_workers_and_the_linear_plugin_change_no_byte(
    study, processed, tmp_path, monkeypatch, capfd
):
    options = ("group", *QUICK_OPTIONS, "--networks", "FP", "--models", "linear", "fusion")
    run_tdamci(*study, *options, "--nprocs", "3")
    plugin = tmp_path / "plugin.yml"
    plugin.write_text("plugin: Linear")
    monkeypatch.setattr("tdamci_bids.workflows.pool.START_METHOD", "spawn")
    for name, execution in {"spawn": ("--nprocs", "1"), "linear": ("--use-plugin", plugin)}.items():
        other_directory = shutil.copytree(processed[1], tmp_path / name)
        run_tdamci(study[0], other_directory, *options, *execution)
        assert read_table_bytes(other_directory) == read_table_bytes(study[1])
    assert capfd.readouterr() == ("", "")
