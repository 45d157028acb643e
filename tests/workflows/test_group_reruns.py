"""Stored group results are reused where they hold, and are never stale or replaced unrequested."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

from tdamci_bids.settings import OPTIONS
from tests.support.commands import (
    QUICK_OPTIONS,
    get_modification_times,
    read_group_table,
    read_table_bytes,
    run_tdamci,
)
from tests.support.datasets import SMALL_ATLAS, write_timeseries_dataset
from tests.support.group import ONE_NETWORK, STATISTICS_ONLY, set_columns

ATLAS = SMALL_ATLAS.subset(SMALL_ATLAS.members["DMN"][:5])
GROUP_OPTIONS = (
    *ONE_NETWORK,
    "--dimensions",
    "1",
    "--models",
    "amplitude",
    "linear",
    "--repeats",
    "1",
)


def write_zscored_cohort(directory, seed, repetition_time=2.0):
    """Write scans whose ROIs all have the same standard deviation, whatever the ``seed``."""
    all_series = np.random.default_rng(seed).normal(size=(14, 40, len(ATLAS)))
    subjects = [
        {
            "series": (series - series.mean(axis=0)) / series.std(axis=0),
            "tr": repetition_time,
            "group": "AB"[index % 2],
            "age": 60 + index**2 % 11,
            "site": "xy"[index // 8],
        }
        for index, series in enumerate(all_series)
    ]
    return write_timeseries_dataset(directory, subjects, ATLAS)


def run_both_levels(source, output_directory, participant_options=(), group_options=()):
    run_tdamci(
        source,
        output_directory,
        "participant",
        "--no-reports",
        "--nprocs",
        "1",
        *participant_options,
    )
    run_tdamci(source, output_directory, *GROUP_OPTIONS, "--overwrite", *group_options)
    return read_table_bytes(output_directory / "group")


def get_file_times(directory):
    return {
        path: time for path, time in get_modification_times(directory).items() if path.is_file()
    }


@pytest.fixture(scope="module")
def finished_template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished")
    run_both_levels(write_zscored_cohort(directory / "in", seed=0), directory / "out")
    return directory


@pytest.fixture
def finished(finished_template, tmp_path):
    """Copies of the input and output directories of a finished analysis, with its work files."""
    return tuple(
        shutil.copytree(finished_template / name, tmp_path / name) for name in ("in", "out")
    )


CHANGES = {
    "series": {"edit": lambda source: write_zscored_cohort(source, seed=1)},
    "repetition_time": {
        "edit": lambda source: write_zscored_cohort(source, 0, repetition_time=3.0)
    },
    "labels": {"edit": lambda source: set_columns(source, group=list("AABB" * 3 + "AB"))},
    "covariate": {"edit": lambda source: set_columns(source, age=np.arange(14) + 50)},
    "site": {"edit": lambda source: set_columns(source, site=["x"] * 6 + ["y"] * 8)},
    "delay": {"participant_options": ("--delay", "2")},
    "wasserstein_order": {"participant_options": ("--wasserstein-order", "2")},
    "n_volumes": {"group_options": ("--n-volumes", "30")},
    "where": {"group_options": ("--where", "age!=60")},
    "seed_and_permutations": {"group_options": ("--random-seed", "1", "--permutations", "99")},
    "folds": {"group_options": ("--folds", "3")},
    "harmonize": {"group_options": ("--harmonize", "combat")},
}


@pytest.mark.parametrize("change", CHANGES)
def test_rerun_after_a_change_equals_a_fresh_run(finished, tmp_path, change):
    source, output_directory = finished
    old_tables = read_table_bytes(output_directory / "group")
    options = dict(CHANGES[change])
    options.pop("edit", str)(source)
    expected = run_both_levels(source, tmp_path / "fresh", **options)
    assert expected != old_tables
    assert run_both_levels(source, output_directory, **options) == expected


def test_second_question_reuses_features_and_distances(finished):
    before = get_file_times(finished[1] / ".work" / "features")
    run_tdamci(
        *finished,
        *GROUP_OPTIONS,
        "--group-column",
        "site",
        "--strata",
        "none",
        "--where",
        "age!=60",
    )
    assert len(before) > 0
    assert get_file_times(finished[1] / ".work" / "features") == before


def test_repeated_run_writes_nothing(finished):
    before = get_file_times(finished[1] / "group")
    run_tdamci(*finished, *GROUP_OPTIONS)
    assert get_file_times(finished[1] / "group") == before


@pytest.mark.parametrize(
    ("name", "value"), [("random_seed", 1), ("covariates", "none"), ("n_volumes", 30)]
)
def test_other_settings_are_refused_without_overwrite(finished, name, value):
    before = get_file_times(finished[1] / "group")
    assert OPTIONS[name].flag in run_tdamci(
        *finished, *STATISTICS_ONLY, OPTIONS[name].flag, value, code=2
    )
    assert get_file_times(finished[1] / "group") == before


def test_stored_settings_do_not_carry_overwrite(finished):
    settings_path = finished[1] / "group" / "group" / "settings.toml"
    run_tdamci(
        *finished,
        "group",
        "--no-reports",
        "--config-file",
        settings_path,
        "--random-seed",
        "1",
        code=2,
    )


def test_analysis_is_extended_without_its_work_directory(finished):
    shutil.rmtree(finished[1] / ".work")
    run_tdamci(
        *finished, *ONE_NETWORK, "--dimensions", "0", "--models", "covariates", "--repeats", "1"
    )
    assert set(read_group_table(finished[1], "classification")["model"]) == {
        "amplitude",
        "linear",
        "covariates",
    }
    assert set(read_group_table(finished[1], "statistics")["dimension"]) == {0, 1}


def test_overwrite_removes_the_files_of_the_old_analysis(finished):
    run_tdamci(*finished, *STATISTICS_ONLY, "--dimensions", "2", "--overwrite")
    assert not list(finished[1].glob("group/group/models/*/*"))
    assert len(list(finished[1].glob("group/group/distances/*"))) == 1


def test_partial_files_of_a_killed_run_are_removed(finished):
    partial_path = finished[1] / "group" / "group" / "distances" / ".0123.partial"
    partial_path.touch()
    run_tdamci(*finished, *GROUP_OPTIONS)
    assert not partial_path.exists()


def test_group_level_needs_only_the_derivatives_and_the_table(finished, tmp_path):
    source, output_directory = finished
    expected = read_table_bytes(output_directory / "group")
    table_path = shutil.move(source / "participants.tsv", tmp_path / "table.tsv")
    for directory in (source, output_directory / "group", output_directory / ".work"):
        shutil.rmtree(directory)
    run_tdamci(*finished, *GROUP_OPTIONS, "--participants-file", table_path)
    assert read_table_bytes(output_directory / "group") == expected


def test_one_of_two_concurrent_runs_under_one_name_is_refused(finished):
    command = [sys.executable, "-m", "tdamci_bids", *finished, "group", *QUICK_OPTIONS]
    command += ["--models", "none", "--analysis-name", "same", "--random-seed"]
    processes = [subprocess.Popen([*command, seed], stderr=subprocess.DEVNULL) for seed in "12"]
    assert sorted(process.wait() for process in processes) == [0, 2]
