"""The paper's CNN with its hyperparameter search, as a scikit-learn estimator."""

import math
from dataclasses import asdict
from typing import Self, get_args

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from tdamci_bids.array_types import FloatArray
from tdamci_bids.learn.binary import BinaryClassifier
from tdamci_bids.learn.cnn.devices import select_device
from tdamci_bids.learn.cnn.network import Network
from tdamci_bids.learn.cnn.search import SearchMethod, SearchProblem, run_search
from tdamci_bids.learn.cnn.training import TrainingOptions, compute_logits

# An entry whose standard deviation is below this fraction of its mean is treated as constant.
_MIN_RELATIVE_STD = 1e-9


class WassersteinCNN(BinaryClassifier):
    """A CNN on one Wasserstein matrix per subject, tuned on a validation set of the subjects.

    Parameters
    ----------
    n_trials
        Number of Optuna trials over learning rate, batch size, validation fraction and optimizer.
    max_epochs, patience
        A trial stops after ``max_epochs`` epochs, or after ``patience`` epochs without a lower
        validation loss.
    search
        ``"full"`` trains every trial to its end in float32, as in the paper, and keeps the network
        with the lowest validation loss. ``"pruned"`` also stops a trial that improves too slowly
        to beat the best one. ``"staged"`` trains a baseline (Adam, learning rate 0.001, batches of
        16), screens all trials with frozen convolutions, and trains the best of them in full only
        if it clearly beats the frozen baseline. The last two use bfloat16 where the device has it.
    balanced
        Give both classes equal weight in the loss, whatever their sizes.
    device
        A torch device; by default a CUDA device if one is available.
    random_state
        Seed of the search, the splits and the weights.

    Attributes
    ----------
    best_params_ : dict
        Hyperparameters of the selected trial.
    validation_score_ : float
        Its negative validation loss.
    n_epochs_ : int
        Number of epochs, over all trials, that trained the convolutions.
    """

    def __init__(
        self,
        n_trials: int = 20,
        max_epochs: int = 100,
        patience: int = 10,
        search: SearchMethod = "staged",
        balanced: bool = True,  # noqa: FBT001, FBT002
        device: str | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.n_trials = n_trials
        self.max_epochs = max_epochs
        self.patience = patience
        self.search = search
        self.balanced = balanced
        self.device = device
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Search the hyperparameters and keep the best network.

        Parameters
        ----------
        X
            Shape ``(n_samples, n_regions, n_regions)`` or ``(n_samples, n_regions**2)``.
        y
            Shape ``(n_samples,)``, with two classes.
        """
        if self.search not in get_args(SearchMethod):
            raise ValueError(f"search must be one of {get_args(SearchMethod)}, not {self.search!r}")
        self._check_counts("n_trials", "max_epochs")
        values, y = validate_data(self, X, y, allow_nd=True, dtype=np.float64)
        labels = self._encode_labels(y)
        matrices = _reshape_to_square(values)
        self.mean_ = matrices.mean(axis=0)
        std = matrices.std(axis=0)
        self.scale_ = 1 / np.where(std > _MIN_RELATIVE_STD * np.abs(self.mean_), std, np.inf)

        device = select_device(self.device)
        class_fractions = np.bincount(labels) / len(labels) if self.balanced else np.full(2, 0.5)
        problem = SearchProblem(
            matrices=_standardize_matrices(matrices, self.mean_, self.scale_).to(device),
            labels=labels,
            class_weights=torch.tensor(0.5 / class_fractions, dtype=torch.float32, device=device),
            options=TrainingOptions(
                self.max_epochs, self.patience, use_fast_kernels=self.search != "full"
            ),
            n_trials=self.n_trials,
            seed=int(check_random_state(self.random_state).randint(2**31 - 1)),
        )
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.manual_seed(problem.seed)
            (hyperparameters, result), self.n_epochs_ = run_search(problem, self.search)
        self.best_params_ = asdict(hyperparameters)
        self.weights_ = {name: value.cpu().numpy() for name, value in result.weights.items()}
        self.validation_score_ = -result.validation_loss
        return self

    def predict_proba(self, X: ArrayLike) -> FloatArray:
        """Return probabilities of shape ``(n_samples, 2)``, in the order of ``classes_``."""
        check_is_fitted(self)
        values = validate_data(self, X, reset=False, allow_nd=True, dtype=np.float64)
        matrices = _reshape_to_square(values)
        return predict_probabilities(matrices, self.mean_, self.scale_, self.weights_)


def predict_probabilities(
    matrices: FloatArray, mean: FloatArray, scale: FloatArray, weights: dict[str, FloatArray]
) -> FloatArray:
    """Apply a trained network in float64, so that the result does not depend on the batch.

    Parameters
    ----------
    matrices
        Shape ``(n_samples, n_regions, n_regions)``.
    mean, scale, weights
        The attributes ``mean_``, ``scale_`` and ``weights_`` of a fitted `WassersteinCNN`.

    Returns
    -------
    array
        Class probabilities, ``(n_samples, 2)``.
    """
    with torch.device("meta"):
        network = Network(len(mean))
    state = {name: torch.tensor(value, dtype=torch.float64) for name, value in weights.items()}
    network.load_state_dict(state, assign=True)
    logits = compute_logits(network, _standardize_matrices(matrices, mean, scale).double())
    return logits.softmax(dim=1).numpy()


def _reshape_to_square(values: FloatArray) -> FloatArray:
    """Return ``values`` with shape ``(n_samples, n_regions, n_regions)``."""
    n_regions = math.isqrt(values[0].size)
    if n_regions < 2 or values.shape[1:] not in ((n_regions, n_regions), (n_regions**2,)):
        raise ValueError(
            "X must contain a square matrix of at least two ROIs per sample, but its samples have "
            f"shape {values.shape[1:]}: {values[0].size} feature(s)"
        )
    return values.reshape(-1, n_regions, n_regions)


def _standardize_matrices(
    matrices: FloatArray, mean: FloatArray, scale: FloatArray
) -> torch.Tensor:
    """Standardize each entry of ``matrices``, and add the channel axis."""
    return torch.tensor((matrices - mean) * scale, dtype=torch.float32)[:, None]
