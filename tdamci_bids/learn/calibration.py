"""The calibration of a stored model, from summaries of its held-out predictions."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit, ndtr

from tdamci_bids.array_types import BoolArray, FloatArray
from tdamci_bids.learn.linear import Target, is_binary
from tdamci_bids.learn.serialization import register_serializable
from tdamci_bids.stats.auc import CRITICAL_Z

MAX_SCORE = 3.0  # scores approach this bound, so that an outlying scan cannot imply certainty
MAX_TYPICAL_DISTANCE = 3.0  # standard deviations of the held-out subjects' log distances

_MIN_PROBABILITY = 1e-6
_MIN_SLOPE = 1e-3  # keeps the probabilities in the order of the scores
_MIN_STD = 1e-9


@register_serializable("NormalSummary")
@dataclass(frozen=True)
class NormalSummary:
    """The ``mean`` and standard deviation ``std`` of a sample."""

    mean: float
    std: float

    def compute_z_scores(self, values: FloatArray) -> FloatArray:
        """Return the z-scores of ``values``."""
        return (values - self.mean) / self.std

    def compute_percentiles(self, values: FloatArray) -> FloatArray:
        """Return the percentiles of ``values`` in the normal distribution with these moments."""
        return np.asarray(100 * ndtr(self.compute_z_scores(values)))


@register_serializable("Calibration")
@dataclass(frozen=True)
class Calibration:
    """What is kept of the held-out predictions: moments, and no subject's value.

    Attributes
    ----------
    outputs
        Of a classifier's log odds, or of a regression's predictions.
    log_distances
        Of the features' distances from the training mean.
    class_scores
        For a classifier: of each class's scores, the negative class first.
    slope, intercept
        For a classifier: Platt's (1999) map from a score to log odds, for equally likely classes.
    errors
        For a regression: of the observed minus the predicted outcome.
    """

    outputs: NormalSummary
    log_distances: NormalSummary
    class_scores: tuple[NormalSummary, ...] = ()
    slope: float = 1.0
    intercept: float = 0.0
    errors: NormalSummary | None = None

    def compute_scores(self, probabilities: FloatArray) -> FloatArray:
        """Return a classifier's standardized log odds, bounded by `MAX_SCORE`."""
        return _bound_scores(self.outputs.compute_z_scores(_compute_log_odds(probabilities)))

    def calibrate_probabilities(self, probabilities: FloatArray) -> FloatArray:
        """Return the calibrated form of a classifier's ``probabilities``."""
        return np.asarray(expit(self.slope * self.compute_scores(probabilities) + self.intercept))

    def compute_prediction_intervals(self, predictions: FloatArray) -> FloatArray:
        """Return a regression's 95 % prediction intervals, of shape ``(2, n_samples)``."""
        error_size = np.hypot(self.errors.mean, self.errors.std) if self.errors else np.nan
        return np.asarray(predictions + CRITICAL_Z * error_size * np.array([[-1], [1]]))


def fit_calibration(
    predictions: FloatArray, log_distances: FloatArray, y: Target, variance_inflation: float
) -> Calibration:
    """Summarize held-out predictions, and fit the calibration of a classifier.

    Parameters
    ----------
    predictions, log_distances
        Shape ``(n_repeats, n_samples)``; NaN where a subject was not tested.
    y
        Shape ``(n_samples,)``; boolean for classification, float for regression.
    variance_inflation
        The factor by which the tested subjects overstate the effective sample size.
    """
    is_tested = ~np.isnan(predictions)
    values = predictions[is_tested]
    targets = np.broadcast_to(y, predictions.shape)[is_tested]
    distance_summary = _summarize_sample(log_distances[is_tested])
    if not is_binary(y):
        errors = _summarize_sample(targets.astype(float) - values)
        return Calibration(_summarize_sample(values), distance_summary, errors=errors)
    is_positive = targets.astype(bool)
    log_odds = _compute_log_odds(values)
    outputs = _summarize_sample(log_odds)
    scores = _bound_scores(outputs.compute_z_scores(log_odds))
    effective_size = is_tested.any(axis=0).sum() / variance_inflation
    slope, intercept = _fit_platt_scaling(scores, is_positive, effective_size)
    class_scores = (_summarize_scores(scores[~is_positive]), _summarize_scores(scores[is_positive]))
    return Calibration(outputs, distance_summary, class_scores, slope, intercept)


def _summarize_sample(values: FloatArray) -> NormalSummary:
    """Return the moments of ``values``."""
    return NormalSummary(float(values.mean()), max(float(values.std(ddof=1)), _MIN_STD))


def _summarize_scores(scores: FloatArray) -> NormalSummary:
    """Return the moments of one class's ``scores``, of which a holdout split may have only one.

    The variance includes one pseudo-observation with that of all scores, which is about 1.
    """
    return NormalSummary(float(scores.mean()), float(np.sqrt(scores.var() + 1 / len(scores))))


def _compute_log_odds(probabilities: FloatArray) -> FloatArray:
    """Return finite log odds that increase strictly with ``probabilities``, even at 0 and 1."""
    return np.asarray(logit(_MIN_PROBABILITY + (1 - 2 * _MIN_PROBABILITY) * probabilities))


def _bound_scores(z_scores: FloatArray) -> FloatArray:
    """Map ``z_scores`` monotonically into the range of `MAX_SCORE`; near 0 they are unchanged."""
    return np.asarray(z_scores / np.sqrt(1 + (z_scores / MAX_SCORE) ** 2))


def _fit_platt_scaling(
    scores: FloatArray, y: BoolArray, effective_size: float
) -> tuple[float, float]:
    """Fit a class-balanced logistic regression with a standard normal prior on the slope."""
    weights = effective_size * np.where(y, 0.5 / y.sum(), 0.5 / (~y).sum())
    design = np.column_stack([scores, np.ones(len(scores))])

    def compute_loss(parameters: FloatArray) -> tuple[float, FloatArray]:
        log_odds = design @ parameters
        loss = weights @ (np.logaddexp(0, log_odds) - y * log_odds) + parameters[0] ** 2 / 2
        gradient = (weights * (expit(log_odds) - y)) @ design + np.array([parameters[0], 0])
        return float(loss), gradient

    bounds = [(_MIN_SLOPE, None), (None, None)]
    slope, intercept = minimize(compute_loss, [1.0, 0.0], jac=True, bounds=bounds, tol=1e-12).x
    return float(slope), float(intercept)
