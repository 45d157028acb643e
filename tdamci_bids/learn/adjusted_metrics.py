"""How well held-out predictions follow the outcome beyond the confounds, without any refit.

For two classes this is the score test of the predictions' ranks in a logistic regression of the
label on the confounds. Its statistic is scaled to an AUC between classes that are weighted to have
equal confounds; without covariates, that is the AUC within strata under van Elteren's weights. For
a continuous outcome it is the partial correlation.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from tdamci_bids.array_types import BoolArray, FloatArray, IntArray
from tdamci_bids.learn.confounds import Confounds, fit_confound_encoder
from tdamci_bids.learn.linear import Target, is_binary
from tdamci_bids.stats.auc import (
    UNDEFINED_ESTIMATE,
    Estimate,
    compute_auc_interval,
    compute_superiority_p_value,
    compute_wald_interval,
    count_concordant_pairs,
    count_partners,
    rank_within_groups,
)

# Smaller strata are ranked together, and adjusted for by their additive factors.
MIN_RANKED_STRATUM_SIZE = 10

_LOGISTIC_PENALTY = 0.1  # keeps the coefficients finite if the confounds separate the classes
_LINEAR_PENALTY = 1e-6  # resolves collinear columns
_MAX_NEWTON_ITERATIONS = 50
_MIN_LABEL_VARIANCE = 1e-9
_MIN_RESIDUAL_WEIGHT = 1e-3  # the lower bound of 1 - leverage


@dataclass(frozen=True)
class NullModel:
    """The regression of the outcome on the confounds alone.

    Attributes
    ----------
    y, residuals, weights, leverages
        Shape ``(n_samples,)``. The weights are the fitted Bernoulli variances, or ones.
    design, projector
        Shapes ``(n_samples, n_columns)`` and its transpose; their product is the hat matrix.
    rank_groups
        Shape ``(n_samples,)``; the groups inside which predictions are ranked.
    """

    y: Target
    residuals: FloatArray
    weights: FloatArray
    leverages: FloatArray
    design: FloatArray
    projector: FloatArray
    rank_groups: IntArray

    def remove_confounds(self, values: FloatArray) -> FloatArray:
        """Return ``values``, of shape ``(..., n_samples)``, minus their weighted fit."""
        return np.asarray(values - values @ self.projector.T @ self.design.T)

    @cached_property
    def auc_scale(self) -> float:
        """The factor that converts the score statistic of the ranks to the AUC minus 0.5."""
        return float(1 / (self.residuals @ self.remove_confounds(self.y.astype(float))))

    def compute_ranks(self, scores: FloatArray, weights: FloatArray) -> FloatArray:
        """Return the fraction of a rank group's ``weights`` below each score, minus 0.5."""
        groups = self.rank_groups
        group_weights = np.bincount(groups, weights)
        group_centers = np.cumsum(group_weights) - group_weights / 2
        # Twice a mid-rank is an integer, so these keys order the subjects and keep their ties.
        sort_keys = 2 * (groups * len(groups) + rank_within_groups(scores, groups))
        cumulative_weights = np.empty(scores.shape)
        for repeat, keys in enumerate(sort_keys.astype(int)):
            key_weights = np.bincount(keys, weights)
            cumulative_weights[repeat] = (np.cumsum(key_weights) - key_weights / 2)[keys]
        return np.asarray((cumulative_weights - group_centers[groups]) / group_weights[groups])

    def compute_auc(self, scores: FloatArray) -> FloatArray:
        """Return each repeat's AUC under overlap weights (Li, Morgan and Zaslavsky 2018).

        A subject's weight is its probability of being in the other class, which balances the
        confounds between the classes.
        """
        overlap_weights = np.abs(self.residuals) + _MIN_LABEL_VARIANCE
        ranks = self.remove_confounds(self.compute_ranks(scores, overlap_weights))
        return np.asarray(0.5 + ranks @ self.residuals * self.auc_scale)


def fit_null_model(y: Target, confounds: Confounds) -> NullModel:
    """Regress ``y`` on ``confounds``: logistic if it is boolean, and linear otherwise."""
    columns = fit_confound_encoder(confounds, min_level_count=1).transform(confounds)
    design = np.column_stack([np.ones(len(y)), columns])
    penalty = np.eye(design.shape[1]) * (_LOGISTIC_PENALTY if is_binary(y) else _LINEAR_PENALTY)
    penalty[0, 0] = 0
    weights = np.ones(len(y))
    if is_binary(y):
        propensities = _fit_propensities(design, y, penalty)
        weights = np.maximum(propensities * (1 - propensities), _MIN_LABEL_VARIANCE)
    projector = np.linalg.solve(design.T * weights @ design + penalty, design.T * weights)
    fitted = propensities if is_binary(y) else design @ (projector @ y)
    is_large_stratum = np.bincount(confounds.strata) >= MIN_RANKED_STRATUM_SIZE
    return NullModel(
        y=y,
        residuals=y - fitted,
        weights=weights,
        leverages=np.minimum(np.einsum("ij,ji->i", design, projector), 1 - _MIN_RESIDUAL_WEIGHT),
        design=design,
        projector=projector,
        rank_groups=np.where(is_large_stratum[confounds.strata], confounds.strata + 1, 0),
    )


def _fit_propensities(design: FloatArray, y: Target, penalty: FloatArray) -> FloatArray:
    """Return the probabilities of a penalized logistic regression, by Newton's method."""
    coefficients = np.zeros(design.shape[1])
    for _ in range(_MAX_NEWTON_ITERATIONS):
        propensities = expit(design @ coefficients)
        gradient = design.T @ (y - propensities) - penalty @ coefficients
        hessian = design.T * (propensities * (1 - propensities)) @ design + penalty
        step = np.linalg.solve(hessian, gradient)
        coefficients += step
        if np.abs(step).max() < 1e-8:
            break
    return np.asarray(expit(design @ coefficients))


def compute_adjusted_auc(
    scores: FloatArray, null_model: NullModel, variance_inflation: float
) -> tuple[Estimate, float]:
    """Compute the AUC beyond the confounds, and its p value against chance.

    Parameters
    ----------
    scores
        Shape ``(n_repeats, n_samples)``; held-out scores, which are averaged as AUCs.
    null_model
        From `fit_null_model`, for the same subjects.
    variance_inflation
        From `tdamci_bids.learn.splitters.compute_variance_inflation`.

    Returns
    -------
    Estimate
        The AUC with its 95 % interval.
    float
        The p value, which is below 0.05 exactly if the interval is above 0.5.
    """
    auc = float(np.clip(null_model.compute_auc(scores).mean(), 0, 1))
    ranks = null_model.remove_confounds(null_model.compute_ranks(scores, null_model.weights))
    # A fitted variance is too small by the factor 1 - leverage.
    label_variances = null_model.weights / (1 - null_model.leverages)
    null_variance = float(null_model.auc_scale**2 * (ranks**2 @ label_variances).mean())
    if null_variance < 1e-12:  # constant scores
        return Estimate(0.5, 0.0, 1.0), 1.0
    z_score = (auc - 0.5) / np.sqrt(null_variance * variance_inflation)
    interval = compute_auc_interval(auc, null_variance, variance_inflation)
    return interval, compute_superiority_p_value(z_score)


def compare_adjusted_auc(
    scores: FloatArray, other_scores: FloatArray, null_model: NullModel, variance_inflation: float
) -> tuple[Estimate, float]:
    """Return the difference of two adjusted AUCs, and its two-sided p value.

    The variance is DeLong's, with each subject weighted as in the adjusted AUC.
    """
    y: BoolArray = null_model.y.astype(bool)
    groups = null_model.rank_groups
    differences = null_model.compute_auc(scores) - null_model.compute_auc(other_scores)
    gains = count_concordant_pairs(scores, y, groups)
    gains -= count_concordant_pairs(other_scores, y, groups)
    placement_differences = gains / np.maximum(count_partners(y, groups), 1)
    auc_weights = null_model.residuals * null_model.auc_scale
    influences = auc_weights * (placement_differences - differences[:, None])
    variance = (influences**2 / (1 - null_model.leverages)).sum(axis=1).mean()
    min_variance = 1 / (y.sum() * (~y).sum()) ** 2
    estimate, p_value = compute_wald_interval(
        float(differences.mean()), variance_inflation * max(variance, min_variance)
    )
    return Estimate(*np.clip(estimate, -1, 1).tolist()), p_value


def compute_partial_correlation(
    predictions: FloatArray, null_model: NullModel, variance_inflation: float
) -> tuple[Estimate, float]:
    """Compute the correlation beyond the confounds; see `compute_adjusted_auc` for the details.

    The variance of Fisher's z is the larger of the normal-theory one and a sandwich estimate,
    because the spread of the outcome and of the predictions can both depend on the site.
    """
    dof = (1 - null_model.leverages).sum() - 2
    if dof < 1:
        return UNDEFINED_ESTIMATE, np.nan
    correlations, influences = _compute_correlation_influences(predictions, null_model)
    correlation = float(np.clip(correlations.mean(), -1 + 1e-9, 1 - 1e-9))
    sandwich_variance = (influences**2).sum(axis=1).mean() / (1 - correlation**2) ** 2
    variance = variance_inflation * max(sandwich_variance, 1 / dof)
    fisher_z, _ = compute_wald_interval(float(np.arctanh(correlation)), variance)
    p_value = compute_superiority_p_value(fisher_z.value / np.sqrt(variance))
    return Estimate(*np.tanh(fisher_z).tolist()), p_value


def compare_partial_correlations(
    predictions: FloatArray,
    other_predictions: FloatArray,
    null_model: NullModel,
    variance_inflation: float,
) -> tuple[Estimate, float]:
    """Return the difference of two partial correlations, and its two-sided p value."""
    correlations, influences = _compute_correlation_influences(predictions, null_model)
    other_correlations, other_influences = _compute_correlation_influences(
        other_predictions, null_model
    )
    variance = ((influences - other_influences) ** 2).sum(axis=1).mean()
    difference = float((correlations - other_correlations).mean())
    return compute_wald_interval(difference, variance_inflation * variance)


def _compute_correlation_influences(
    predictions: FloatArray, null_model: NullModel
) -> tuple[FloatArray, FloatArray]:
    """Return each repeat's partial correlation, and each subject's influence on it."""
    outcomes = null_model.residuals / (np.linalg.norm(null_model.residuals) + 1e-300)
    centered = predictions - predictions.mean(axis=1, keepdims=True)
    adjusted = null_model.remove_confounds(centered)
    adjusted /= np.linalg.norm(adjusted, axis=1, keepdims=True) + 1e-300
    correlations = adjusted @ outcomes
    influences = adjusted * outcomes - correlations[:, None] * (adjusted**2 + outcomes**2) / 2
    return correlations, influences / np.sqrt(1 - null_model.leverages)
