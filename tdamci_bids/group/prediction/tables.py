"""The rows that ``tdamci-predict`` writes: one for each subject, and one for each model."""

from collections.abc import Sequence

import numpy as np

from tdamci_bids.array_types import FloatArray
from tdamci_bids.group.cohort.subjects import Subject
from tdamci_bids.group.metrics import (
    CLASSIFICATION_COLUMNS,
    COMPARISON_COLUMNS,
    REGRESSION_COLUMNS,
    EvaluationTargets,
    Row,
    compare_predictions,
    compute_metrics,
)
from tdamci_bids.group.model_files import StoredModel
from tdamci_bids.group.prediction.application import PredictionResult
from tdamci_bids.learn.calibration import MAX_TYPICAL_DISTANCE

MIN_SCORED_OUTCOMES = 4  # a correlation of fewer values has no interval

_QUALITY_COLUMNS = ("distance", "unlike_training", "note")
_CLASSIFIER_COLUMNS = (
    *("participant_id", "scan", "group", "probability", "predicted", "reason"),
    *("score", "percentile_first_group", "percentile_second_group", *_QUALITY_COLUMNS),
)
_REGRESSION_MODEL_COLUMNS = (
    *("participant_id", "scan", "group", "observed", "predicted", "reason"),
    *("predicted_low", "predicted_high", "percentile", *_QUALITY_COLUMNS),
)


def list_subject_columns(model: StoredModel) -> Sequence[str]:
    """Return the columns of predictions.tsv."""
    return _CLASSIFIER_COLUMNS if model.is_classifier else _REGRESSION_MODEL_COLUMNS


def list_metric_columns(model: StoredModel) -> Sequence[str]:
    """Return the columns of classification.tsv or regression.tsv."""
    metric_columns = CLASSIFICATION_COLUMNS if model.is_classifier else REGRESSION_COLUMNS
    return ("model", *metric_columns, "p_chance", *COMPARISON_COLUMNS)


def get_observed_values(model: StoredModel, subjects: Sequence[Subject]) -> FloatArray:
    """Return each subject's class index or outcome; NaN if unknown, or in no class of the model."""
    if model.contrast is None:
        return np.array([subject.outcome_value for subject in subjects])
    class_indices = model.contrast.encode_groups([subject.group for subject in subjects])
    return np.where(class_indices >= 0, class_indices, np.nan)


def calibrate_predictions(model: StoredModel, values: FloatArray) -> FloatArray:
    """Return the calibrated probabilities of a classifier that has a calibration."""
    if model.is_classifier and model.calibration is not None:
        return model.calibration.calibrate_probabilities(values)
    return values


def build_prediction_rows(
    model: StoredModel, subjects: Sequence[Subject], result: PredictionResult
) -> list[Row]:
    """Return the predicted columns of predictions.tsv for each of ``subjects``."""
    values, log_distances = result.predictions[model.config.name]
    build_columns = _build_classifier_columns if model.is_classifier else _build_regression_columns
    columns = build_columns(model, values)
    if model.calibration is not None:
        columns["distance"] = model.calibration.log_distances.compute_z_scores(log_distances)
        columns["unlike_training"] = columns["distance"] > MAX_TYPICAL_DISTANCE
    return [
        {name: column[index].item() for name, column in columns.items()}
        | {"note": _describe_imputation(model, subject)}
        for index, subject in enumerate(subjects)
    ]


def _build_classifier_columns(model: StoredModel, values: FloatArray) -> dict[str, np.ndarray]:
    """Return the probabilities and groups, and the scores' percentiles in the training groups."""
    assert model.contrast is not None
    probabilities = calibrate_predictions(model, values)
    negative_name, positive_name = model.contrast.class_names
    columns = {
        "probability": probabilities,
        "predicted": np.where(probabilities > 0.5, positive_name, negative_name),
    }
    if model.calibration is not None:
        scores = model.calibration.compute_scores(values)
        negative_scores, positive_scores = model.calibration.class_scores
        columns["score"] = scores
        columns["percentile_first_group"] = negative_scores.compute_percentiles(scores)
        columns["percentile_second_group"] = positive_scores.compute_percentiles(scores)
    return columns


def _build_regression_columns(model: StoredModel, values: FloatArray) -> dict[str, np.ndarray]:
    """Return the predictions, their intervals, and their percentiles among the training set's."""
    assert model.calibration is not None  # format 1 had no regression
    low, high = model.calibration.compute_prediction_intervals(values)
    return {
        "predicted": values,
        "predicted_low": low,
        "predicted_high": high,
        "percentile": model.calibration.outputs.compute_percentiles(values),
    }


def _describe_imputation(model: StoredModel, subject: Subject) -> str | None:
    """Return which confounds of ``subject`` were replaced by the training average, if any."""
    encoder = model.pipeline.confound_encoder
    if encoder is None:
        return None
    names = [c.column for c in model.covariates if np.isnan(c.encode_subjects([subject])).any()]
    levels = zip(model.stratification.get_levels(subject), encoder.levels, strict=True)
    names += [level for level, known_levels in levels if level not in known_levels]
    return f"training average used for: {', '.join(names)}" if names else None


def build_metric_rows(
    models: Sequence[StoredModel], subjects: Sequence[Subject], result: PredictionResult
) -> list[Row]:
    """Score ``models`` on the labeled ``subjects``; the first is compared with each other one."""
    observed = get_observed_values(models[0], subjects)
    is_scored = ~np.isnan(observed) & result.has_features
    if not is_scorable(models[0], observed[is_scored]):
        return []
    y = observed[is_scored] == 1 if models[0].is_classifier else observed[is_scored]
    targets = EvaluationTargets(y, result.confounds.select_subjects(is_scored))
    predictions = [
        calibrate_predictions(model, result.predictions[model.config.name].values)[None, is_scored]
        for model in models
    ]
    rows = []
    for model, values in zip(models, predictions, strict=True):
        metrics = compute_metrics(values, targets.adapt_to_model(model.config.spec))
        row = {"model": model.config.name, "p_chance": metrics.pop("p"), **metrics}
        if model is not models[0]:
            row |= compare_predictions(predictions[0], values, targets)
        rows.append(row)
    return rows


def is_scorable(model: StoredModel, observed: FloatArray) -> bool:
    """Return whether the ``observed`` values, with NaN for unknown ones, allow the metrics."""
    known_values = observed[~np.isnan(observed)]
    has_enough = model.is_classifier or len(known_values) >= MIN_SCORED_OUTCOMES
    return has_enough and len(np.unique(known_values)) > 1
