"""The models' steps, tables and summary rows, on features in memory."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_absolute_error, r2_score, roc_auc_score

from tdamci_bids.errors import InvalidDataError
from tdamci_bids.group import evaluation, fit_store
from tdamci_bids.group.prediction_summary import build_prediction_summary_rows
from tests.support.datasets import SMALL_ATLAS
from tests.support.models import build_analysis, list_model_steps, run_models, simulate_features

N_SUBJECTS = 60
RNG = np.random.default_rng(0)
AGES = RNG.normal(70, 8, N_SUBJECTS)
GROUPS = np.tile(["Control", "MCI"], N_SUBJECTS // 2)
COLUMNS = {"group": GROUPS, "age": AGES, "site": np.repeat(["a", "b"], N_SUBJECTS // 2)}
FEATURES = simulate_features(1.5 * (GROUPS == "MCI"), RNG)
MODELS = ["covariates", "linear", "conventional", "fusion"]


def convert_tables(tables):
    frames = {"summary": pd.DataFrame(build_prediction_summary_rows(tables))}
    for name, table in tables.items():
        frames[name] = pd.DataFrame(list(table.rows), columns=table.columns)
    return frames


@pytest.fixture(scope="module")
def analysis(tmp_path_factory):
    return build_analysis(tmp_path_factory.mktemp("work"), COLUMNS, FEATURES, MODELS)


@pytest.fixture(scope="module")
def tables(analysis):
    return convert_tables(run_models(analysis))


@pytest.fixture(scope="module")
def regression_tables(tmp_path_factory):
    rng = np.random.default_rng(1)
    signal = rng.normal(size=N_SUBJECTS)
    columns = COLUMNS | {"mmse": 26 + signal + rng.normal(size=N_SUBJECTS) / 2 - AGES / 20}
    analysis = build_analysis(
        tmp_path_factory.mktemp("work"),
        columns,
        simulate_features(signal, rng),
        ["amplitude", "linear", "stack", "cnn"],
        outcome="mmse",
    )
    return convert_tables(run_models(analysis))


def average_over_repeats(predictions, compute_metric):
    return np.mean([compute_metric(repeat) for _, repeat in predictions.groupby("repeat")])


def test_build_tables_auc_matches_scikit_learn_on_predictions(tables):
    expected = average_over_repeats(
        tables["predictions"].query("model == 'conventional'"),
        lambda rows: roc_auc_score(rows["group"] == "MCI", rows["probability"]),
    )
    actual = tables["classification"].query("model == 'conventional'")["auc"].item()
    assert actual == pytest.approx(expected)


def test_build_tables_selects_planted_network_in_every_fold(tables):
    row = tables["classification"].query("filtration == 'rips' and network == 'selected'")
    assert row["selected_cells"].item() == "DMN H0 (10)"


def test_build_tables_finds_only_models_that_read_planted_features(tables):
    rows = tables["classification"].query("p_corrected < 0.05")
    assert set(rows["filtration"] + " " + rows["network"] + " " + rows["model"]) == {
        *("rips DMN linear", "rips all linear", "rips selected linear", "n/a all fusion")
    }


def test_build_tables_weights_are_largest_in_planted_network(tables):
    regions = tables["weights"].nlargest(10, "weight")["region"]
    assert set(regions) == {SMALL_ATLAS.names[index] for index in SMALL_ATLAS.members["DMN"]}


@pytest.mark.parametrize(
    "options",
    [{}, {"cv": "site"}, {"cv": "holdout", "repeats": 3}],
    ids=["person", "site", "holdout"],
)
def test_build_tables_p_agrees_with_adjusted_interval(tmp_path, options):
    features = simulate_features(0.5 * (GROUPS == "MCI"), np.random.default_rng(2))
    analysis = build_analysis(tmp_path, COLUMNS, features, ["linear"], **options)
    rows = convert_tables(run_models(analysis))["classification"]
    assert set(zip(rows["p"] < 0.05, rows["auc_adjusted_low"] > 0.5, strict=True)) == {
        *((True, True), (False, False))
    }


def test_summary_claims_prediction_and_gain_for_planted_topology(tables):
    claims = tables["summary"].query("p_corrected < 0.05")
    assert dict(zip(claims["question"], claims["model"], strict=True)) == {
        "prediction": "linear",
        "topology_gain": "fusion",
        "rips_vs_graph": "linear",
    }


def test_summary_gates_comparisons_by_prediction(tmp_path):
    features = FEATURES | {"rips/0/DMN": FEATURES["rips/0/FP"][::-1]}
    summary = convert_tables(run_models(build_analysis(tmp_path, COLUMNS, features, MODELS)))
    gain = summary["summary"].set_index("question").loc["topology_gain"]
    assert gain["p"] < 0.05 < gain["p_corrected"]


def test_summary_corrects_prediction_over_contrasts(tmp_path):
    columns = COLUMNS | {"group": np.tile(["Control", "MCI", "AD"], N_SUBJECTS // 3)}
    features = simulate_features(1.0 * (columns["group"] == "AD"), np.random.default_rng(3))
    analysis = build_analysis(tmp_path, columns, features, ["linear"], repeats=1)
    rows = convert_tables(run_models(analysis))["summary"].query("question == 'prediction'")
    assert rows["p_corrected"].min() == pytest.approx(3 * rows["p"].min())


@pytest.mark.parametrize(("deconfound", "reads_age"), [("regression", False), ("none", True)])
def test_build_tables_claims_nothing_for_labels_from_age(tmp_path, deconfound, reads_age):
    rng = np.random.default_rng(4)
    groups = np.where(AGES + 4 * rng.normal(size=N_SUBJECTS) > 70, "MCI", "Control")
    features = simulate_features(AGES / 8, rng)
    analysis = build_analysis(
        tmp_path, COLUMNS | {"group": groups}, features, ["linear"], deconfound=deconfound
    )
    rows = convert_tables(run_models(analysis))["classification"]
    assert ((rows["auc_low"] > 0.5).any(), (rows["p"] < 0.05).any()) == (reads_age, False)


@pytest.mark.parametrize(
    ("column", "compute_metric"),
    [("mae", mean_absolute_error), ("r2", r2_score), ("r", lambda x, y: x.corr(y))],
)
def test_build_tables_regression_metric_matches_predictions(
    regression_tables, column, compute_metric
):
    selection = "filtration == 'rips' and network == 'all'"
    expected = average_over_repeats(
        regression_tables["predictions"].query(selection),
        lambda rows: compute_metric(rows["observed"], rows["predicted"]),
    )
    assert regression_tables["regression"].query(selection)[column].item() == pytest.approx(
        expected
    )


def test_build_tables_regression_finds_planted_slope(regression_tables):
    rows = regression_tables["regression"].query("p_corrected < 0.05")
    assert set(rows["filtration"] + " " + rows["network"]) == {
        "rips DMN",
        "rips all",
        "rips selected",
    }


def test_build_tables_regression_omits_binary_models(regression_tables):
    assert set(regression_tables["regression"]["model"]) == {"amplitude", "linear"}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("cv", ["person", "holdout", "site"])
@pytest.mark.parametrize("outcome", [{}, {"outcome": "mmse"}], ids=["groups", "regression"])
def test_smallest_cohort_with_constant_features_gets_models_and_no_claim(tmp_path, cv, outcome):
    n_subjects = 15 if outcome else 10
    columns = {name: values[:n_subjects] for name, values in COLUMNS.items()} | {
        "site": np.resize(list("aabbccddee"), n_subjects),
        "mean_fd": np.linspace(0.1, 0.3, n_subjects),
        "mmse": np.resize([30, 30, 28], n_subjects),
    }
    features = {name: values[:n_subjects] for name, values in FEATURES.items()}
    features["amplitude"] = np.zeros_like(features["amplitude"])
    features["graph/0/DMN"] = np.full((n_subjects, 10), np.nan)
    models = ["covariates", "amplitude", "linear"]
    analysis = build_analysis(tmp_path, columns, features, models, cv=cv, repeats=1, **outcome)
    tables = run_models(analysis)
    rows = [*tables["classification"].rows, *tables["regression"].rows]
    assert [row["p"] < 0.05 for row in rows if row["model"] == "amplitude"] == [False]


def test_list_steps_is_empty_after_all_steps_ran(analysis, tables):
    assert list_model_steps(analysis) == []


@pytest.mark.parametrize(
    "option",
    [
        {"deconfound": "none"},
        {"harmonize": "combat"},
        {"folds": 4},
        {"random_seed": 1},
        {"cv": "site"},
    ],
    ids=str,
)
def test_list_steps_changed_option_repeats_fits(analysis, tables, option):
    changed = build_analysis(
        analysis.files.output_directory, COLUMNS, FEATURES, ["fusion"], **option
    )
    assert len(list_model_steps(changed)) == 2


def test_compute_fits_computes_shared_block_once(tmp_path, monkeypatch):
    block_dimensions = []
    cross_validate_block = fit_store.cross_validate_block

    def record_call(parameters, block, *arguments):
        block_dimensions.append(block.ndim)
        return cross_validate_block(parameters, block, *arguments)

    monkeypatch.setattr(fit_store, "cross_validate_block", record_call)
    run_models(build_analysis(tmp_path, COLUMNS, FEATURES, ["connectivity", "fusion"], repeats=1))
    assert block_dimensions.count(3) == 1


def test_check_folds_rejects_site_that_holds_one_group(tmp_path):
    sites = np.where((GROUPS == "MCI") | (np.arange(N_SUBJECTS) < 10), "a", "b")
    analysis = build_analysis(tmp_path, COLUMNS | {"site": sites}, FEATURES, MODELS, cv="site")
    with pytest.raises(InvalidDataError):
        evaluation.check_folds(analysis)


def test_list_modeled_outcomes_omits_contrast_with_small_group(tmp_path):
    columns = COLUMNS | {"group": np.append(GROUPS[:-4], ["AD"] * 4)}
    outcomes = evaluation.list_modeled_outcomes(build_analysis(tmp_path, columns, FEATURES, MODELS))
    assert [outcome.name for outcome in outcomes] == ["Control vs MCI"]
