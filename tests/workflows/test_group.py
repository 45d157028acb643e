"""The group command's tables, on a cohort with a planted difference."""

import numpy as np
import pandas as pd
import pytest
from persim.persistent_entropy import persistent_entropy
from sklearn.metrics import roc_auc_score

from tdamci_bids.derivatives import load_cohort
from tdamci_bids.learn.registry import MODEL_SPECS, list_baselines
from tdamci_bids.simulate.cohort import simulate_subject_timeseries
from tests.support.commands import find_single_file, read_group_table, read_tsv, run_tdamci
from tests.support.datasets import SMALL_ATLAS, write_timeseries_dataset

MODEL_COLUMNS = ["model", "filtration", "network", "dimension"]
PLANTED_INDEX = SMALL_ATLAS.members["DMN"][0]


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    """Age-matched patients differ in the DMN's connectivity and in its first ROI's amplitude."""
    rng = np.random.default_rng(0)
    subjects = []
    for index in range(24):
        is_patient = index % 2
        series = simulate_subject_timeseries(SMALL_ATLAS, 100, rng, "DMN" if is_patient else None)
        series[:, PLANTED_INDEX] *= 1 + is_patient
        group = ("Control", "MCI")[is_patient]
        subjects.append({"series": series, "group": group, "age": rng.normal(70)})
    for control, patient in zip(subjects[::2], subjects[1::2], strict=True):
        patient["age"] = control["age"]
    directory = tmp_path_factory.mktemp("group")
    paths = write_timeseries_dataset(directory / "in", subjects), directory / "out"
    run_tdamci(*paths, "participant", "--no-reports")
    options = ("group", "--no-reports", "--permutations", "2999", "--folds", "2")
    cheap_models = [name for name, spec in MODEL_SPECS.items() if not spec.is_expensive]
    run_tdamci(*paths, *options, "--models", *cheap_models)
    one_key = ("--networks", "DMN", "--dimensions", "0", "--cnn-trials", "2")
    run_tdamci(*paths, *options, "--models", "stack", "cnn", *one_key)
    return paths[1]


@pytest.fixture(scope="module")
def scores(output_directory):
    table = read_group_table(output_directory, "classification").fillna({"filtration": "-"})
    return table.set_index(MODEL_COLUMNS).sort_index()


def test_statistics_find_only_the_planted_network(output_directory):
    tests = read_group_table(output_directory, "statistics")
    assert set(tests.query("p_corrected < 0.05")["network"]) == {"DMN"}


def test_statistics_have_a_row_for_each_feature_key(output_directory):
    assert len(read_group_table(output_directory, "statistics")) == 3 * 5


def test_regions_rank_the_planted_roi_first(output_directory):
    regions = read_group_table(output_directory, "regions").query("p_corrected < 0.01")
    assert regions.nlargest(1, "effect_size")["region"].item() == SMALL_ATLAS.names[PLANTED_INDEX]


def test_classification_has_every_model(scores):
    assert set(scores.index.get_level_values("model")) == set(MODEL_SPECS)


@pytest.mark.parametrize(
    "labels",
    [
        ("linear", "rips", "selected", "selected"),
        ("cnn", "rips", "selected", "selected"),
        ("fusion", "-", "all", "all"),
    ],
)
def test_topological_models_classify_the_planted_groups(scores, labels):
    assert scores.loc[labels, "auc"] > 0.8


def test_covariates_model_does_not_beat_chance(scores):
    assert scores.loc[("covariates", "-", "all", "all"), "auc_low"] < 0.5


def test_comparisons_set_the_cnn_against_the_baselines_and_the_stack(output_directory):
    comparisons = read_group_table(output_directory, "comparisons").query("model == 'cnn'")
    assert set(comparisons["versus"]) == {*list_baselines(), "stack"}


def test_models_share_their_folds(output_directory):
    predictions = read_group_table(output_directory, "predictions")
    assert predictions.groupby(["repeat", "participant_id"])["fold"].nunique().max() == 1


def test_auc_equals_scikit_learn_on_the_predictions(output_directory, scores):
    predictions = read_group_table(output_directory, "predictions").fillna({"filtration": "-"})
    aucs = predictions.groupby([*MODEL_COLUMNS, "repeat"]).apply(
        lambda rows: roc_auc_score(rows["group"] == "MCI", rows["probability"])
    )
    expected = aucs.groupby(MODEL_COLUMNS).mean()
    pd.testing.assert_series_equal(scores["auc"], expected, check_names=False, atol=0.004)


def test_subject_distances_follow_from_the_stored_diagrams(output_directory):
    wasserstein = pytest.importorskip("gudhi.wasserstein")
    bars = load_cohort(output_directory).graph_diagrams.query("network == 'FP' and dimension == 1")
    first, second = (
        bars.loc[f"sub-00{k}_task-rest", ["death", "birth"]].to_numpy() for k in (0, 1)
    )
    expected = wasserstein.wasserstein_distance(first, second, order=1, internal_p=np.inf)
    path = find_single_file(output_directory, "filtration-graph_network-FP_dimension-1*")
    assert read_tsv(path).iloc[0, 1] == pytest.approx(expected, rel=1e-5)


def test_feature_table_follows_from_the_stored_diagrams(output_directory):
    cohort = load_cohort(output_directory, analysis="group")
    bars = cohort.rips_diagrams.loc["sub-005_task-rest"]
    bars = bars[(bars["region"] == SMALL_ATLAS.indices[7]) & (bars["dimension"] == 1)]
    lengths = bars["death"] - bars["birth"]
    expected = {
        "total_persistence": lengths.sum(),
        "max_persistence": lengths.max(),
        "persistence_entropy": persistent_entropy(bars[["birth", "death"]].to_numpy())[0],
        "bar_count": len(bars),
        "mean_wasserstein": np.nansum(cohort.wasserstein[5, 1, 7]) / 9,
    }
    rows = cohort.features.query("participant_id == 'sub-005' and dimension == '1'")
    actual = rows[rows["region"] == SMALL_ATLAS.names[7]].set_index("measure")["value"].to_dict()
    assert actual == pytest.approx(expected, rel=1e-5)


def test_reliability_of_h2_is_near_zero_for_gaussian_series(output_directory):
    table = read_group_table(output_directory, "reliability")
    assert table.query("filtration == 'rips' and dimension == 2")["icc"].abs().max() < 0.3
