"""An estimate of the duration of a CNN search, calibrated by timing a few training steps."""

import math
import time
from functools import cache

import numpy as np
import torch

from tdamci_bids.learn.cnn.devices import select_device
from tdamci_bids.learn.cnn.network import N_POOLED_FEATURES, FrozenNetwork
from tdamci_bids.learn.cnn.search import BASELINE_HYPERPARAMETERS, BATCH_SIZES, SearchMethod
from tdamci_bids.learn.cnn.training import (
    DataSplit,
    LossHistory,
    TrainingOptions,
    build_network,
    train_network,
)

# Mean amounts of training on Wasserstein matrices of real scans.
_EPOCHS_PER_TRIAL = {"staged": 8.0, "pruned": 6.0, "full": 32.0}
# A larger matrix overfits sooner: the staged search trains the convolutions for about
# _MIN_STAGED_EPOCHS + _STAGED_EPOCH_SCALE / n_regions epochs.
_MIN_STAGED_EPOCHS = 4
_STAGED_EPOCH_SCALE = 130
_MAX_STAGED_EPOCHS = 20

_N_CALIBRATION_EPOCHS = 3
_MAX_CALIBRATION_ENTRIES = 16 * 34**2  # limits the timed batch for large networks


def estimate_search_seconds(
    n_samples: int, n_regions: int, n_trials: int, search: SearchMethod
) -> float:
    """Estimate the CPU time of `WassersteinCNN.fit` on the default device.

    The first call for each ``n_regions`` trains for about a second. It initializes CUDA if there is
    a GPU, after which the process can no longer fork workers that use it.

    Parameters
    ----------
    n_samples, n_regions
        The training set has shape ``(n_samples, n_regions, n_regions)``.
    n_trials, search
        The parameters of the estimator.
    """
    n_training = n_samples * (1 - BASELINE_HYPERPARAMETERS.validation_share)
    n_baseline_steps = math.ceil(n_training / BASELINE_HYPERPARAMETERS.batch_size)
    n_mean_steps = float(np.mean([math.ceil(n_training / size) for size in BATCH_SIZES]))
    sample_seconds, step_seconds = _measure_costs(n_regions, use_fast_kernels=search != "full")
    n_trial_epochs = n_trials * _EPOCHS_PER_TRIAL[search]
    if search != "staged":
        return n_trial_epochs * (n_training * sample_seconds + n_mean_steps * step_seconds)
    n_epochs = _MIN_STAGED_EPOCHS + _STAGED_EPOCH_SCALE / n_regions
    epoch_seconds = n_training * sample_seconds + n_baseline_steps * step_seconds
    screening_seconds = n_trial_epochs * n_mean_steps * step_seconds if n_trials > 1 else 0.0
    return min(n_epochs, _MAX_STAGED_EPOCHS) * epoch_seconds + screening_seconds


@cache
def _measure_costs(n_regions: int, *, use_fast_kernels: bool) -> tuple[float, float]:
    """Return the seconds of the convolutions per sample, and of the other layers per step."""
    options = TrainingOptions(_N_CALIBRATION_EPOCHS, _N_CALIBRATION_EPOCHS, use_fast_kernels)
    batch_size = BASELINE_HYPERPARAMETERS.batch_size
    n_samples = int(np.clip(_MAX_CALIBRATION_ENTRIES // n_regions**2, 1, batch_size))
    n_frozen_steps = 4
    with torch.random.fork_rng([]):
        matrices = torch.randn(n_samples, 1, n_regions, n_regions)
        features = torch.randn(n_frozen_steps * batch_size, N_POOLED_FEATURES + n_regions**2)
        network = build_network(n_regions, select_device(), options)
        full_seconds = _measure_epoch(network, matrices, options)
        frozen_seconds = _measure_epoch(FrozenNetwork(n_regions), features, options)
    step_seconds = frozen_seconds / n_frozen_steps
    return max(full_seconds - step_seconds, 0.0) / n_samples, step_seconds


def _measure_epoch(
    network: torch.nn.Module, inputs: torch.Tensor, options: TrainingOptions
) -> float:
    """Return the CPU seconds of the fastest epoch on ``inputs``, excluding the first."""
    device = select_device()
    inputs = inputs.to(device)
    labels = torch.arange(len(inputs), device=device) % 2
    n_validation = max(1, len(inputs) // 3)
    split = DataSplit(
        training_inputs=inputs,
        training_labels=labels,
        validation_inputs=inputs[:n_validation],
        validation_labels=labels[:n_validation],
        class_weights=torch.ones(2, device=device),
    )
    timestamps = []

    def record_timestamp(_history: LossHistory) -> bool:
        timestamps.append(time.process_time())
        return False

    train_network(network, split, BASELINE_HYPERPARAMETERS, options, [record_timestamp])
    return float(np.diff(timestamps).min())
