"""The hyperparameter searches of the CNN: staged, pruned and full."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import accumulate, chain
from typing import Literal, NamedTuple

import numpy as np
import optuna
import torch
from torch.nn.functional import cross_entropy

from tdamci_bids.array_types import BoolArray, FloatArray, IntArray
from tdamci_bids.learn.cnn.network import FrozenNetwork
from tdamci_bids.learn.cnn.training import (
    INFERENCE_BATCH_SIZE,
    DataSplit,
    Hyperparameters,
    LossHistory,
    StoppingRule,
    TrainingOptions,
    TrainingResult,
    build_network,
    train_network,
)

SearchMethod = Literal["staged", "pruned", "full"]

LEARNING_RATE_RANGE = (1e-4, 1e-1)
BATCH_SIZES = (4, 8, 16, 32)
OPTIMIZERS = ("sgd", "adam")
VALIDATION_FRACTIONS = (0.2, 0.25, 0.3)

# The first trial of the staged and pruned searches: Adam at its default learning rate.
BASELINE_HYPERPARAMETERS = Hyperparameters(
    learning_rate=1e-3, batch_size=16, optimizer="adam", validation_share=0.25
)

_PRUNING_WINDOW = 3  # epochs over which the rate of improvement is measured
# See `has_fitted_training_set`.
_OVERFIT_LOSS_RATIO = 0.5
_OVERFIT_PATIENCE = 2
_NEGLIGIBLE_LOSS = 0.01
# Standard errors by which a screened trial must beat the frozen baseline to be trained in full.
_MIN_CHALLENGER_Z = 2.0
_MAX_REPORTED_LOSS = 1e6  # replaces the infinite loss of a diverged trial for the sampler


class Trial(NamedTuple):
    """A trained point of the search space."""

    hyperparameters: Hyperparameters
    result: TrainingResult


class SearchResult(NamedTuple):
    """The selected trial, and the number of epochs that trained the convolutions."""

    best_trial: Trial
    n_epochs: int


@dataclass(frozen=True)
class SearchProblem:
    """The data and settings of one search.

    ``matrices`` is standardized, with shape ``(n_samples, 1, n_regions, n_regions)``. ``labels``
    holds 0 or 1 for each sample, and ``class_weights`` the two weights of the loss.
    """

    matrices: torch.Tensor
    labels: IntArray
    class_weights: torch.Tensor
    options: TrainingOptions
    n_trials: int
    seed: int

    def select_validation_samples(self, fraction: float) -> BoolArray:
        """Select ``fraction`` of each class. The sets are nested, so that trials are comparable."""
        order = np.random.default_rng(self.seed).permutation(len(self.labels))
        is_validation = np.zeros(len(self.labels), bool)
        for label in (0, 1):
            members = order[self.labels[order] == label]
            is_validation[members[: max(1, round(fraction * len(members)))]] = True
        return is_validation

    def split_inputs(self, inputs: torch.Tensor, fraction: float) -> DataSplit:
        """Split ``inputs``, one row per sample, with ``fraction`` of them for validation."""
        is_validation = torch.as_tensor(self.select_validation_samples(fraction))
        labels = torch.as_tensor(self.labels, device=inputs.device)
        return DataSplit(
            training_inputs=inputs[~is_validation],
            training_labels=labels[~is_validation],
            validation_inputs=inputs[is_validation],
            validation_labels=labels[is_validation],
            class_weights=self.class_weights,
        )


type TrainingFunction = Callable[[Hyperparameters, Sequence[StoppingRule]], TrainingResult]


def should_prune_trial(history: LossHistory, *, best_loss: float, horizon: int) -> bool:
    """Return whether ``horizon`` more epochs at the recent rate would not reach ``best_loss``."""
    if len(history.validation) < _PRUNING_WINDOW:
        return False
    running_minima = list(accumulate(history.validation, min))
    rate = (running_minima[-_PRUNING_WINDOW] - running_minima[-1]) / (_PRUNING_WINDOW - 1)
    return running_minima[-1] - horizon * rate > best_loss


def has_fitted_training_set(history: LossHistory) -> bool:
    """Return whether more epochs could only overfit, or the validation loss is negligible.

    A plateau in which the training loss is still high does not count: the convolutions often need
    several such epochs before they learn a pattern.
    """
    is_overfitting = (
        history.training[-1] < _OVERFIT_LOSS_RATIO * history.best_loss
        and history.n_epochs_since_best >= _OVERFIT_PATIENCE
    )
    return is_overfitting or history.best_loss < _NEGLIGIBLE_LOSS


def _train_full_network(
    problem: SearchProblem, hyperparameters: Hyperparameters, rules: Sequence[StoppingRule]
) -> TrainingResult:
    """Train all layers of a new network with ``hyperparameters``."""
    network = build_network(problem.matrices.shape[-1], problem.matrices.device, problem.options)
    split = problem.split_inputs(problem.matrices, hyperparameters.validation_share)
    return train_network(network, split, hyperparameters, problem.options, rules)


def _build_frozen_trainer(problem: SearchProblem) -> TrainingFunction:
    """Cache the output of newly initialized convolutions; return a trainer of the other layers."""
    n_regions = problem.matrices.shape[-1]
    network = build_network(n_regions, problem.matrices.device, problem.options)
    with torch.no_grad():
        batches = problem.matrices.split(INFERENCE_BATCH_SIZE)
        pooled = torch.cat([network.pool_convolutions(batch) for batch in batches])
    features = torch.cat([pooled, problem.matrices.flatten(1)], dim=1)

    def train_frozen_network(
        hyperparameters: Hyperparameters, rules: Sequence[StoppingRule]
    ) -> TrainingResult:
        split = problem.split_inputs(features, hyperparameters.validation_share)
        frozen_network = FrozenNetwork(n_regions)
        return train_network(frozen_network, split, hyperparameters, problem.options, rules)

    return train_frozen_network


def _run_trials(
    problem: SearchProblem, train: TrainingFunction, method: SearchMethod
) -> Iterator[Trial]:
    """Yield the trials of Optuna's TPE sampler; unless ``method`` is full, the baseline first."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=problem.seed))
    if method != "full":
        study.enqueue_trial(asdict(BASELINE_HYPERPARAMETERS))
    best_loss = math.inf
    for _ in range(problem.n_trials):
        trial = study.ask()
        hyperparameters = Hyperparameters(
            learning_rate=trial.suggest_float("learning_rate", *LEARNING_RATE_RANGE, log=True),
            batch_size=trial.suggest_categorical("batch_size", BATCH_SIZES),
            optimizer=trial.suggest_categorical("optimizer", OPTIMIZERS),
            validation_share=trial.suggest_categorical("validation_share", VALIDATION_FRACTIONS),
        )
        rules: list[StoppingRule] = []
        if method != "full":
            horizon = problem.options.patience
            rules.append(partial(should_prune_trial, best_loss=best_loss, horizon=horizon))
        if method == "staged":
            rules.append(has_fitted_training_set)
        result = train(hyperparameters, rules)
        study.tell(trial, min(result.validation_loss, _MAX_REPORTED_LOSS))
        best_loss = min(best_loss, result.validation_loss)
        yield Trial(hyperparameters, result)


def _select_best_trial(trials: Iterator[Trial]) -> SearchResult:
    """Return the first of ``trials`` with the lowest validation loss, discarding the others."""
    best_trial = next(trials)
    n_epochs = best_trial.result.n_epochs
    for trial in trials:
        n_epochs += trial.result.n_epochs
        if trial.result.validation_loss < best_trial.result.validation_loss:
            best_trial = trial
    return SearchResult(best_trial, n_epochs)


def _compute_sample_losses(problem: SearchProblem, trial: Trial) -> FloatArray:
    """Return each sample's weighted loss in ``trial``; NaN outside its validation set."""
    losses = np.full(len(problem.labels), np.nan)
    logits = trial.result.validation_logits
    if logits is not None:
        is_validation = problem.select_validation_samples(trial.hyperparameters.validation_share)
        labels = torch.as_tensor(problem.labels[is_validation], device=logits.device)
        weighted_losses = cross_entropy(logits, labels, problem.class_weights, reduction="none")
        losses[is_validation] = weighted_losses.cpu().numpy()
    return losses


def is_clearly_lower(losses: FloatArray, baseline_losses: FloatArray) -> bool:
    """Return whether ``losses`` beat ``baseline_losses`` in a paired test; NaN is ignored."""
    gains = baseline_losses - losses
    gains = gains[~np.isnan(gains)]
    if len(gains) < 2:
        return False
    standard_error = gains.std(ddof=1) / math.sqrt(len(gains))
    return bool(gains.mean() > _MIN_CHALLENGER_Z * standard_error)


def _screen_trials(problem: SearchProblem) -> Hyperparameters | None:
    """Run all trials with frozen convolutions; return the best if it clearly beats the baseline."""
    trials = _run_trials(problem, _build_frozen_trainer(problem), "staged")
    baseline = next(trials)
    best_trial = _select_best_trial(chain([baseline], trials)).best_trial
    losses = _compute_sample_losses(problem, best_trial)
    is_better = is_clearly_lower(losses, _compute_sample_losses(problem, baseline))
    return best_trial.hyperparameters if is_better else None


def _run_staged_trials(problem: SearchProblem) -> Iterator[Trial]:
    """Yield the fully trained baseline, then the challenger from the screening, if any."""
    train = partial(_train_full_network, problem, rules=[has_fitted_training_set])
    yield Trial(BASELINE_HYPERPARAMETERS, train(BASELINE_HYPERPARAMETERS))
    challenger = _screen_trials(problem) if problem.n_trials > 1 else None
    if challenger is not None:
        yield Trial(challenger, train(challenger))


def run_search(problem: SearchProblem, method: SearchMethod) -> SearchResult:
    """Search the hyperparameters for ``problem`` by ``method``; see `WassersteinCNN`."""
    if method == "staged":
        return _select_best_trial(_run_staged_trials(problem))
    return _select_best_trial(_run_trials(problem, partial(_train_full_network, problem), method))
