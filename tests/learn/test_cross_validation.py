import dataclasses
import json
from functools import cache

import numpy as np
import pytest

from tdamci_bids.learn.cross_validation import (
    OutOfFoldPredictions,
    combine_block_scores,
    cross_validate_block,
    predict_out_of_fold,
    select_best_candidate,
)
from tdamci_bids.learn.estimators import fit_stack
from tdamci_bids.learn.pipeline import EstimatorParameters, fit_model
from tdamci_bids.learn.registry import MODEL_SPECS
from tdamci_bids.learn.serialization import deserialize_model, serialize_model
from tests.support.models import build_confounds

N_SAMPLES = 30
Y = np.arange(N_SAMPLES) % 2 == 1
FOLD_IDS = np.arange(N_SAMPLES) // 2 % 5
ADJUSTED = EstimatorParameters(deconfound=True, harmonize=True)
MODELS = {
    "linear": (EstimatorParameters(), ["vector"]),
    "fusion": (ADJUSTED, ["matrix", "vector"]),
    "stack": (dataclasses.replace(ADJUSTED, estimator=MODEL_SPECS["stack"].estimator), ["vector"]),
    "cnn": (
        dataclasses.replace(
            ADJUSTED,
            estimator=MODEL_SPECS["cnn"].estimator,
            options={"cnn_trials": 1, "cnn_search": "pruned"},
        ),
        ["vector"],
    ),
}
SLOW_MODELS = [pytest.param(name, marks=pytest.mark.integration) for name in ("stack", "cnn")]


def simulate_inputs(kinds, *, outlier=None):
    rng = np.random.default_rng(0)
    common_signal = Y[:, None, None] * rng.normal(size=(N_SAMPLES, 1, 40))
    timeseries = rng.normal(size=(N_SAMPLES, 5, 40)) + common_signal
    vectors = rng.normal(size=(N_SAMPLES, 6)) + Y[:, None]
    vectors[[0, 5], 2] = np.nan
    ages = rng.normal(size=N_SAMPLES)
    if outlier is not None:
        vectors[outlier] = 100 * rng.normal(size=6)
        timeseries[outlier] = rng.normal(size=(5, 40))
        ages[outlier] = 50
    blocks = {"vector": vectors, "matrix": np.array([np.corrcoef(x) for x in timeseries])}
    confounds = build_confounds(N_SAMPLES, covariates=ages, sites=np.arange(N_SAMPLES) % 3)
    return [blocks[kind] for kind in kinds], confounds


@cache
def predict_first_fold(name):
    """Predict fold 0 as it is, and with its labels flipped and subject 1 made an outlier."""
    parameters, kinds = MODELS[name]
    return [
        predict_out_of_fold(
            parameters, *simulate_inputs(kinds, outlier=outlier), y, FOLD_IDS, test_folds=[0]
        )
        for outlier, y in ((None, Y), (1, Y ^ (FOLD_IDS == 0)))
    ]


@pytest.mark.parametrize("name", ["linear", "fusion", *SLOW_MODELS])
def test_predict_out_of_fold_outlying_test_subject_changes_no_other_prediction(name):
    original, changed = predict_first_fold(name)
    is_changed = (original.values != changed.values) & (FOLD_IDS == 0)
    assert np.flatnonzero(is_changed).tolist() == [1]


@pytest.mark.parametrize("name", ["linear", "fusion", *SLOW_MODELS])
def test_predict_out_of_fold_validation_score_ignores_test_subjects(name):
    original, changed = predict_first_fold(name)
    assert original.validation_scores[0] == changed.validation_scores[0]


@pytest.mark.parametrize("y", [Y, Y + np.linspace(0, 1, N_SAMPLES)], ids=["binary", "continuous"])
def test_combine_block_scores_equals_predict_out_of_fold(y):
    blocks, confounds = simulate_inputs(["matrix", "vector"])
    scores = [cross_validate_block(ADJUSTED, block, confounds, y, FOLD_IDS) for block in blocks]
    np.testing.assert_allclose(
        combine_block_scores(ADJUSTED, scores, confounds, y, FOLD_IDS),
        predict_out_of_fold(ADJUSTED, blocks, confounds, y, FOLD_IDS),
    )


def test_predict_out_of_fold_unequal_classes_give_equal_error_rates():
    y = np.arange(400) % 8 == 0
    block = np.random.default_rng(3).normal(size=(400, 5)) + 0.6 * y[:, None]
    fold_ids = np.arange(400) // 8 % 5
    result = predict_out_of_fold(EstimatorParameters(), [block], build_confounds(400), y, fold_ids)
    is_correct = (result.values > 0.5) == y
    assert is_correct[y].mean() == pytest.approx(is_correct[~y].mean(), abs=0.15)


@pytest.mark.parametrize("y", [Y, Y * 1.0], ids=["binary", "continuous"])
def test_fit_model_gives_informative_block_the_larger_weight(y):
    noise = np.random.default_rng(0).normal(size=(2, N_SAMPLES, 6))
    blocks = [noise[0], noise[1] + 2 * Y[:, None]]
    pipeline = fit_model(EstimatorParameters(), blocks, build_confounds(N_SAMPLES), y)
    assert pipeline.estimator.combination.weights.argmax() == 1


def test_select_best_candidate_follows_validation_score_in_each_fold():
    candidates = [
        OutOfFoldPredictions(np.full(3, value), np.zeros(3), np.array(scores))
        for value, scores in ((0.1, [0.9, 0.5, 0.7]), (0.2, [0.6, 0.8, 0.7]))
    ]
    assert select_best_candidate(candidates)[0].values.tolist() == [0.1, 0.2, 0.1]


@pytest.mark.parametrize("name", ["fusion", SLOW_MODELS[1]])
def test_deserialize_model_predicts_like_fitted_model(name):
    parameters, kinds = MODELS[name]
    inputs = simulate_inputs(kinds)
    pipeline = fit_model(parameters, *inputs, Y)
    arrays = {}
    description = json.loads(json.dumps(serialize_model(pipeline, arrays)))
    restored = deserialize_model(description, arrays)
    np.testing.assert_array_equal(restored.predict(*inputs), pipeline.predict(*inputs))


def test_serialize_model_writes_names_of_format_2():
    def collect_records(value):
        if isinstance(value, dict) and "record" in value:
            yield value["record"], " ".join(value["fields"])
        if isinstance(value, dict | list):
            for item in value.values() if isinstance(value, dict) else value:
                yield from collect_records(item)

    pipeline = fit_model(ADJUSTED, *simulate_inputs(["vector"]), Y)
    assert dict(collect_records(serialize_model(pipeline, {}))) == {
        "FittedPipeline": "confound_encoder preprocessors estimator validation_score",
        "ConfoundEncoder": "levels means scales",
        "FeaturePreprocessor": "reference mean site_effects confound_coefficients scale",
        "SiteEffects": "sites shifts scales",
        "LinearEnsemble": "models combination",
        "LinearModel": "coefficients intercept",
        "BlockCombination": "weights outcome_mean",
    }


def test_fit_stack_stores_rows_independently_of_subject_order(monkeypatch):
    class UnfittedEnsemble:
        validation_score_ = 0.5

    monkeypatch.setattr("tdamci_bids.learn.estimators.StackState.ensemble", UnfittedEnsemble)
    rng = np.random.default_rng(0)
    features = rng.normal(size=(N_SAMPLES, 4))
    orders = (np.arange(N_SAMPLES), rng.permutation(N_SAMPLES))
    states = [fit_stack(features[order], Y[order], seed=0)[0] for order in orders]
    np.testing.assert_array_equal(*(np.column_stack([s.features, s.y]) for s in states))
