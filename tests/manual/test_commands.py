"""The commands of the pages on group analysis, prediction and importing."""

import shutil

import numpy as np
import pytest
from scipy.io import savemat

from tdamci_bids.bids.atlases import write_atlas
from tests.support.commands import QUICK_OPTIONS, read_group_table, read_scan_timeseries, read_tsv
from tests.support.datasets import SMALL_ATLAS, write_small_cohort
from tests.support.manual import run_documented_commands

OTHER_SUBJECT_COUNT = 8
IMPORTED_SUBJECT_COUNT = 10


@pytest.fixture(scope="module")
def group_directory(processed, tmp_path_factory):
    directory = tmp_path_factory.mktemp("group")
    shutil.copytree(processed[0], directory / "data")
    shutil.copytree(processed[1], directory / "derivatives")
    run_documented_commands("group", directory, *QUICK_OPTIONS)
    return directory


@pytest.fixture(scope="module")
def import_directory(processed, tmp_path_factory):
    directory = tmp_path_factory.mktemp("import")
    bids_directory, _ = processed
    (directory / "ROISignals").mkdir()
    for subject_directory in sorted(bids_directory.glob("sub-*"))[:IMPORTED_SUBJECT_COUNT]:
        label = subject_directory.name.removeprefix("sub-")
        path = directory / f"ROISignals/ROISignals_{label}.mat"
        savemat(path, {"ROISignals": read_scan_timeseries(subject_directory)})
    participants = read_tsv(bids_directory / "participants.tsv")
    participants.to_csv(directory / "participants.csv", sep=";", decimal=",")
    write_atlas(directory, SMALL_ATLAS)
    next(directory.glob("atlas-*")).rename(directory / "atlas.tsv")
    run_documented_commands("import", directory, *QUICK_OPTIONS)
    return directory


def test_group_page_extends_the_analysis_with_models(group_directory):
    models = read_group_table(group_directory / "derivatives", "classification")["model"]
    assert set(models) == {"covariates", "conventional", "linear", "fusion"}


def test_group_page_names_the_second_analysis_by_its_outcome(group_directory):
    summary = read_group_table(group_directory / "derivatives", "summary", "age")
    assert set(summary["contrast"]) == {"age"}


def test_predict_page_scores_every_subject_with_mapped_labels(group_directory):
    bids_directory = write_small_cohort(group_directory / "other", OTHER_SUBJECT_COUNT, seed=1)
    table_path = bids_directory / "participants.tsv"
    table_path.write_text(table_path.read_text().replace("Control", "CN"))
    run_documented_commands("predict", group_directory)
    metrics = read_tsv(group_directory / "predictions/classification.tsv")
    assert metrics["n"][0] == OTHER_SUBJECT_COUNT


def test_import_page_includes_every_imported_subject(import_directory):
    participants = read_group_table(import_directory / "derivatives", "participants")
    assert participants["included"].sum() == IMPORTED_SUBJECT_COUNT


def test_import_page_preserves_the_time_series(processed, import_directory):
    actual = read_scan_timeseries(import_directory / "derivatives/sub-001")
    np.testing.assert_allclose(actual, read_scan_timeseries(processed[0] / "sub-001"), rtol=1e-5)
