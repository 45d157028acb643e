"""L2-penalized logistic and linear regression for many more features than subjects.

The fit runs on the training set's principal components. There the leave-one-out error of ridge
regression has a closed form, which selects the penalty, and the logistic loss's Hessian has a
diagonal bound (Böhning and Lindsay 1988), which makes an iteration two matrix-vector products.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.special import expit, logit

from tdamci_bids.array_types import BoolArray, FloatArray
from tdamci_bids.learn.confounds import ConfoundDesign
from tdamci_bids.learn.serialization import register_serializable

type Target = BoolArray | FloatArray  # True for the positive class, or a continuous outcome

_RELATIVE_PENALTIES = np.logspace(-1.5, 2.5, 9)  # times the components' mean sum of squares
_STEP_TOLERANCE = 1e-3  # root-mean-square log odds
_MAX_ITERATIONS = 200
_MIN_RESIDUAL_WEIGHT = 1e-4  # the lower bound of 1 - leverage


@register_serializable("LinearModel")
@dataclass(frozen=True)
class LinearModel:
    """``coefficients``, of shape ``(n_features,)``, and an ``intercept``."""

    coefficients: FloatArray
    intercept: float

    def compute_scores(self, features: FloatArray) -> FloatArray:
        """Return log odds for equally likely classes, or deviations from the mean outcome."""
        return np.asarray(features @ self.coefficients, dtype=np.float64) + self.intercept


class LinearFit(NamedTuple):
    """A fitted model.

    Attributes
    ----------
    model
        The coefficients.
    penalty
        The selected ridge penalty. A logistic model's is this times the labels' variance.
    leave_one_out_scores
        Shape ``(n_samples,)``; each subject's score from a fit without that subject. For a
        logistic model it is approximated by ridge regression.
    """

    model: LinearModel
    penalty: float
    leave_one_out_scores: FloatArray


def is_binary(y: Target) -> bool:
    """Return whether ``y`` holds class labels, and not a continuous outcome."""
    return bool(y.dtype == np.bool_)


def fit_linear_model(features: FloatArray, y: Target, design: ConfoundDesign) -> LinearFit:
    """Fit logistic regression to a boolean ``y``, or ridge regression to a continuous one.

    Parameters
    ----------
    features
        Shape ``(n_samples, n_features)``; centered, and residualized on ``design``.
    y
        Shape ``(n_samples,)``.
    design
        The confounds. Leaving a subject out also refits their regression; otherwise the
        residuals of a subject's site, which sum to zero, would bias the leave-one-out scores.
    """
    components, squares = _compute_principal_components(features)
    residuals = design.compute_residuals(y)
    projections = components.T @ residuals
    penalty, leave_one_out_scores = _select_penalty(components, squares, residuals, design)
    loadings: FloatArray = squares / (squares + penalty) * projections
    intercept = 0.0
    if is_binary(y):
        prevalence = np.clip(y.mean(), 0.5 / len(y), 1 - 0.5 / len(y))
        label_variance = prevalence * (1 - prevalence)
        loadings, intercept = _minimize_logistic_loss(
            components,
            y,
            penalties=label_variance * penalty / squares,
            initial_loadings=loadings / label_variance,
            initial_intercept=logit(prevalence),
        )
        intercept -= float(logit(prevalence))
        leave_one_out_scores /= label_variance
    dual_coefficients = (components @ (loadings / squares)).astype(features.dtype)
    model = LinearModel(features.T @ dual_coefficients, intercept)
    return LinearFit(model, penalty, leave_one_out_scores)


def _compute_principal_components(features: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return orthonormal scores ``(n_samples, n_components)`` and their sums of squares."""
    is_wide = features.shape[1] >= len(features)
    gram = features @ features.T if is_wide else features.T @ features
    squares, eigenvectors = eigh(gram, driver="evd", check_finite=False)
    is_nonzero = squares > max(1e-5 * squares[-1], 1e-12)
    squares = squares[is_nonzero]
    components = eigenvectors[:, is_nonzero]
    if not is_wide:
        components = features @ components / np.sqrt(squares)
    return components.astype(np.float64), squares.astype(np.float64)


def _select_penalty(
    components: FloatArray, squares: FloatArray, residuals: FloatArray, design: ConfoundDesign
) -> tuple[float, FloatArray]:
    """Return the ridge penalty with the least leave-one-out error, and its left-out scores."""
    penalties = _RELATIVE_PENALTIES * max(float(squares.sum()), 1) / max(len(squares), 1)
    shrinkage = squares[:, None] / (squares[:, None] + penalties)
    fitted = components @ (shrinkage * (components.T @ residuals)[:, None])
    confound_weights = 1 - design.leverages
    residual_weights = confound_weights[:, None] - components**2 @ shrinkage
    errors = (residuals[:, None] - fitted) / np.maximum(residual_weights, _MIN_RESIDUAL_WEIGHT)
    best_index = (errors**2).sum(axis=0).argmin()
    # The score is the features' part of the prediction, without the confounds' and the mean's.
    confound_errors = residuals / np.maximum(confound_weights, _MIN_RESIDUAL_WEIGHT)
    return float(penalties[best_index]), confound_errors - errors[:, best_index]


def _minimize_logistic_loss(
    components: FloatArray,
    y: Target,
    *,
    penalties: FloatArray,
    initial_loadings: FloatArray,
    initial_intercept: float,
) -> tuple[FloatArray, float]:
    """Return the loadings and the intercept, by bound optimization with Nesterov momentum."""
    n_samples = len(y)
    basis = np.column_stack([components, np.full(n_samples, n_samples**-0.5)])
    penalties = np.append(penalties, 0)
    solution = np.append(initial_loadings, initial_intercept * n_samples**0.5)
    extrapolated = solution
    for iteration in range(_MAX_ITERATIONS):
        gradient = basis.T @ (y - expit(basis @ extrapolated)) - penalties * extrapolated
        step = gradient / (0.25 + penalties)
        previous_solution = solution
        solution = extrapolated + step
        extrapolated = solution + iteration / (iteration + 3) * (solution - previous_solution)
        if step @ step <= n_samples * _STEP_TOLERANCE**2:
            break
    return solution[:-1], float(solution[-1] / n_samples**0.5)
