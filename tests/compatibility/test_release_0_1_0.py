"""Files written by release 0.1.0, opened through the commands and the documented Python API."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tdamci_bids.derivatives import load_cohort
from tests.support.commands import read_group_table, read_tsv, run_command, run_tdamci

ARCHIVE = Path(__file__).with_name("release-0.1.0.tar.xz")
LINEAR_MODELS = ("covariates", "amplitude", "connectivity", "linear-rips", "linear-graph", "fusion")
STORED_MODELS = [("group", model) for model in (*LINEAR_MODELS, "stack", "cnn")]
STORED_MODELS += [("combat", model) for model in LINEAR_MODELS]
FEATURE_COLUMNS = ["filtration", "network", "dimension"]


def extract_archive(directory):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """The extracted archive, for tests that only read it."""
    return extract_archive(tmp_path_factory.mktemp("release"))


@pytest.fixture
def writable(stored, tmp_path):
    return shutil.copytree(stored, tmp_path / "study")


def test_load_cohort_reads_timeseries(stored):
    cohort = load_cohort(stored / "derivatives/cohort")
    expected = [read_tsv(path) for path in sorted(stored.glob("cohort/sub-*/func/*.tsv"))]
    np.testing.assert_allclose(cohort.series, expected)


def test_load_cohort_reads_topology(stored):
    cohort = load_cohort(stored / "derivatives/cohort")
    assert cohort.wasserstein.shape == (24, 3, 16, 16)
    assert cohort.graphs.shape == (24, 16, 16)
    assert len(cohort.rips_diagrams.index.unique()) == 24
    assert len(cohort.graph_diagrams.index.unique()) == 24


def test_load_cohort_reads_image_derivatives(stored):
    assert load_cohort(stored / "derivatives/raw").series[0].shape == (35, 160)


@pytest.mark.parametrize("analysis", ["group", "combat"])
def test_load_cohort_reads_analysis_tables(stored, analysis):
    derivatives = stored / "derivatives/cohort"
    tables = load_cohort(derivatives, analysis=analysis).tables
    for name, column in (("statistics", "p_corrected"), ("classification", "auc")):
        expected = read_group_table(derivatives, name, analysis)[column]
        np.testing.assert_array_equal(tables[name][column], expected)


@pytest.mark.parametrize(("dataset", "subject"), [("cohort", "sub-001"), ("raw", "sub-01")])
def test_reports_only_draws_subject_report(writable, dataset, subject):
    derivatives = writable / "derivatives" / dataset
    options = ["--reports-only", "--participant-label", subject]
    run_tdamci(writable / dataset, derivatives, "participant", *options)
    assert f"{subject}_task-rest" in (derivatives / f"{subject}.html").read_text()


@pytest.mark.parametrize("analysis", ["group", "combat"])
def test_reports_only_draws_group_report(writable, analysis):
    derivatives = writable / "derivatives/cohort"
    options = ["--reports-only", "--analysis-name", analysis]
    run_tdamci(writable / "cohort", derivatives, "group", *options)
    assert "Control vs MCI" in (derivatives / "group" / analysis / "report.html").read_text()


def test_stored_participant_settings_reproduce_matrices(stored, tmp_path):
    derivatives = stored / "derivatives/other"
    options = ["--config-file", derivatives / "logs/settings.toml", "--no-reports"]
    run_tdamci(stored / "other", tmp_path, "participant", *options)
    actual, expected = load_cohort(tmp_path), load_cohort(derivatives)
    np.testing.assert_allclose(actual.wasserstein, expected.wasserstein, rtol=1e-5, atol=1e-8)
    np.testing.assert_allclose(actual.graphs, expected.graphs, rtol=1e-5, atol=1e-8)


def test_stored_group_settings_reproduce_effect_sizes(writable):
    derivatives = writable / "derivatives/cohort"
    options = ["--config-file", derivatives / "group/combat/settings.toml", "--no-reports"]
    options += ["--analysis-name", "repeated", "--models", "none"]
    run_tdamci(writable / "cohort", derivatives, "group", *options)
    actual, expected = (
        read_group_table(derivatives, "statistics", analysis).set_index(FEATURE_COLUMNS)
        for analysis in ("repeated", "combat")
    )
    pd.testing.assert_series_equal(
        actual["effect_size"].loc[expected.index], expected["effect_size"], rtol=1e-5
    )


@pytest.mark.parametrize(("analysis", "model"), STORED_MODELS)
def test_stored_model_predicts_same_probabilities(stored, tmp_path, analysis, model):
    models = stored / "derivatives/cohort/group" / analysis / "models/Control_vs_MCI"
    options = ["--participants-file", stored / "other/participants.tsv", "-o", tmp_path]
    run_command("predict", models / f"{model}.npz", stored / "derivatives/other", *options)
    actual = read_tsv(tmp_path / "predictions.tsv")
    expected = read_tsv(stored / "predictions" / analysis / model / "predictions.tsv")
    assert list(actual["participant_id"]) == list(expected["participant_id"])
    np.testing.assert_allclose(actual["probability"], expected["probability"], atol=1e-5)
