"""The time and memory of a fit, measured on random data on this processor."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np

from tdamci_bids.learn.confounds import Confounds
from tdamci_bids.learn.cross_validation import cross_validate_block
from tdamci_bids.learn.pipeline import EstimatorParameters
from tdamci_bids.learn.splitters import TRAINING_ONLY
from tdamci_bids.learn.tangent import project_to_tangent_space
from tdamci_bids.resources import measure_cpu_seconds

BASE_MEMORY_GB = 0.5

_MAX_TIMED_VALUES = 10**6  # a wider block is timed at this size, and extrapolated linearly
_PEAK_BYTES_PER_FEATURE = 24  # of each subject: six float32 copies, or three of a full matrix


class FitCost(NamedTuple):
    """The time of one fit on one core, and the peak memory of its process."""

    seconds: float
    memory_gb: float = BASE_MEMORY_GB
    gpu_memory_mb: int = 0


def estimate_linear_cost(n_samples: int, n_features: int, *, tangent_size: int = 0) -> FitCost:
    """Estimate the cost of one fold of a block's linear model.

    Parameters
    ----------
    n_samples
        The number of training and test subjects.
    n_features
        The length of a subject's vector.
    tangent_size
        The number of ROIs, if the block is projected to the tangent space.
    """
    timed_width = min(n_features, max(_MAX_TIMED_VALUES // n_samples, 4 * n_samples))
    seconds = _measure_fold_seconds(n_samples, timed_width) * n_features / timed_width
    if tangent_size:
        seconds += n_samples * _measure_projection_seconds(tangent_size)
    memory_gb = BASE_MEMORY_GB + _PEAK_BYTES_PER_FEATURE * n_samples * n_features / 1e9
    return FitCost(seconds, memory_gb)


@cache
def _measure_fold_seconds(n_samples: int, n_features: int) -> float:
    """Return the CPU seconds of one of five folds on random features."""
    rng = np.random.default_rng(0)
    indices = np.arange(n_samples)
    block = rng.random((n_samples, n_features), np.float32)
    sites = (indices % 3).astype(str)
    confounds = Confounds(rng.random((n_samples, 2)), sites[:, None], sites, indices % 3)
    fold_ids = np.where(indices % 5 == 0, 0, TRAINING_ONLY)
    parameters = EstimatorParameters(deconfound=True)
    y = indices % 2 == 0
    return measure_cpu_seconds(
        partial(cross_validate_block, parameters, block, confounds, y, fold_ids)
    )


@cache
def _measure_projection_seconds(n_regions: int) -> float:
    """Return the CPU seconds of projecting one correlation matrix of ``n_regions`` ROIs."""
    timeseries = np.random.default_rng(0).random((n_regions, 2 * n_regions))
    correlation = np.corrcoef(timeseries)
    matrix_count = max(2, 1000 // n_regions)
    correlations = np.tile(correlation.astype(np.float32), (matrix_count, 1, 1))
    project = partial(project_to_tangent_space, correlations, np.eye(n_regions, dtype=np.float32))
    return measure_cpu_seconds(project) / matrix_count
