"""Late fusion: one linear model for each feature block, joined by non-negative weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from tdamci_bids.array_types import FloatArray, IntArray
from tdamci_bids.learn.confounds import ConfoundDesign
from tdamci_bids.learn.linear import LinearModel, Target, is_binary
from tdamci_bids.learn.serialization import register_serializable
from tdamci_bids.stats.auc import compute_auc

_WEIGHT_PENALTY = 10.0  # the precision of a Gaussian prior that is centered on equal weights
_MIN_WEIGHT = 1e-3


@register_serializable("BlockCombination")
@dataclass(frozen=True)
class BlockCombination:
    """The blocks' ``weights``, and the training mean of a continuous outcome (else None)."""

    weights: FloatArray
    outcome_mean: float | None

    def predict(self, block_scores: FloatArray) -> FloatArray:
        """Return probabilities or outcomes from ``block_scores``, ``(n_samples, n_blocks)``."""
        scores = block_scores @ self.weights
        if self.outcome_mean is None:
            return np.asarray(expit(scores))
        return scores + self.outcome_mean


@register_serializable("LinearEnsemble")
@dataclass(frozen=True)
class LinearEnsemble:
    """One of ``models`` for each block, and their ``combination``."""

    models: tuple[LinearModel, ...]
    combination: BlockCombination

    def predict(self, features: Sequence[FloatArray]) -> FloatArray:
        """Return probabilities or outcomes from each block's standardized ``features``."""
        block_scores = [
            model.compute_scores(block_features)
            for model, block_features in zip(self.models, features, strict=True)
        ]
        return self.combination.predict(np.column_stack(block_scores))


class CombinationFit(NamedTuple):
    """A combination and its leave-one-out AUC within strata, or its partial correlation."""

    combination: BlockCombination
    validation_score: float


def fit_block_combination(
    leave_one_out_scores: FloatArray, y: Target, strata: IntArray, design: ConfoundDesign
) -> CombinationFit:
    """Fit the weights to the training set's ``leave_one_out_scores``, ``(n_samples, n_blocks)``."""
    n_blocks = leave_one_out_scores.shape[1]
    residuals = design.compute_residuals(y)
    weights = np.ones(1)
    if n_blocks > 1:
        compute_loss = _compute_logistic_loss if is_binary(y) else _compute_squared_loss
        weights = minimize(
            compute_loss,
            np.full(n_blocks, 1 / n_blocks),
            args=(leave_one_out_scores, y if is_binary(y) else residuals),
            jac=True,
            bounds=[(_MIN_WEIGHT, None)] * n_blocks,
        ).x
    scores = leave_one_out_scores @ weights
    if is_binary(y):
        auc = np.nan_to_num(compute_auc(scores, y.astype(bool), strata), nan=0.5)
        return CombinationFit(BlockCombination(weights, None), float(auc))
    correlation = scores @ residuals / (np.linalg.norm(scores) * np.linalg.norm(residuals) + 1e-300)
    return CombinationFit(BlockCombination(weights, float(y.mean())), float(correlation))


def _compute_prior_loss(weights: FloatArray) -> tuple[float, FloatArray]:
    """Return the penalty on unequal ``weights``, and its gradient."""
    deviations = weights - 1 / len(weights)
    return float(_WEIGHT_PENALTY / 2 * deviations @ deviations), _WEIGHT_PENALTY * deviations


def _compute_logistic_loss(
    weights: FloatArray, scores: FloatArray, y: Target
) -> tuple[float, FloatArray]:
    """Return the penalized, class-balanced logistic loss of ``weights``, and its gradient."""
    signs = np.where(y, 1.0, -1.0)
    sample_weights = np.where(y, 0.5 / y.mean(), 0.5 / (1 - y.mean()))
    margins = signs * (scores @ weights)
    prior_loss, prior_gradient = _compute_prior_loss(weights)
    loss = float(sample_weights @ np.logaddexp(0, -margins))
    return loss + prior_loss, prior_gradient - (sample_weights * signs * expit(-margins)) @ scores


def _compute_squared_loss(
    weights: FloatArray, scores: FloatArray, y: FloatArray
) -> tuple[float, FloatArray]:
    """Return the penalized Gaussian loss of ``weights`` for a centered ``y``, and its gradient."""
    errors = scores @ weights - y
    variance = y.var() + 1e-300
    prior_loss, prior_gradient = _compute_prior_loss(weights)
    loss = float(errors @ errors / (2 * variance))
    return loss + prior_loss, prior_gradient + errors @ scores / variance
