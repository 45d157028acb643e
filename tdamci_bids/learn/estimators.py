"""The stack and the CNN as the registry's estimators: their fitted state, fit and cost."""

import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy.interpolate import RegularGridInterpolator
from scipy.spatial.distance import num_obs_y, squareform

from tdamci_bids.array_types import BoolArray, FloatArray
from tdamci_bids.learn.cost import FitCost
from tdamci_bids.learn.serialization import register_serializable
from tdamci_bids.resources import START_METHOD

if TYPE_CHECKING:
    from tdamci_bids.learn.cnn.search import SearchMethod
    from tdamci_bids.learn.stack import StackedEnsemble

# The CNN's time is estimated at these sizes, and interpolated or extrapolated linearly.
_TIMED_SAMPLE_COUNTS = (8, 32, 128, 512)
_TIMED_REGION_COUNTS = (12, 30)
_MIN_SEARCH_SECONDS = 0.1


@register_serializable("StackState")
@dataclass(frozen=True)
class StackState:
    """A stack's training set and seed; its ten learners share no safe file format."""

    features: FloatArray
    y: BoolArray
    seed: int

    @cached_property
    def ensemble(self) -> StackedEnsemble:
        """The estimator, which is fitted on first use."""
        from tdamci_bids.learn.stack import StackedEnsemble

        return StackedEnsemble(random_state=self.seed).fit(self.features, self.y)

    def predict(self, features: Sequence[FloatArray]) -> FloatArray:
        """Return the positive class's probability from the one block of ``features``."""
        return np.asarray(self.ensemble.predict_proba(features[0])[:, 1])


def fit_stack(features: FloatArray, y: BoolArray, *, seed: int) -> tuple[StackState, float]:
    """Fit the stacked ensemble.

    Parameters
    ----------
    features
        Shape ``(n_samples, n_features)``; standardized, without NaN.
    y
        Shape ``(n_samples,)``; True for the positive class.
    seed
        The value of ``--random-seed``. Any `ModelSpec.options` follow as keyword arguments.

    Returns
    -------
    StackState
        The fitted estimator, which is written to the model file.
    float
        A validation score, by which one network and dimension is selected; higher is better.
    """
    # The rows are stored, so they are sorted by value: their order must not reveal subject ids.
    order = np.lexsort((y, *features.T))
    state = StackState(features[order], y[order], seed)
    return state, float(state.ensemble.validation_score_)


def estimate_stack_cost(n_samples: int, n_features: int) -> FitCost:
    """Estimate the cost of one fit; any `ModelSpec.options` follow as keyword arguments."""
    from tdamci_bids.learn.stack import estimate_fit_seconds

    return FitCost(estimate_fit_seconds(n_samples, n_features))


@register_serializable("CNNState")
@dataclass(frozen=True)
class CNNState:
    """A trained CNN's input ``mean`` and ``scale``, and its ``weights`` by parameter name."""

    mean: FloatArray
    scale: FloatArray
    weights: dict[str, FloatArray]

    def predict(self, features: Sequence[FloatArray]) -> FloatArray:
        """Return the positive class's probability from the matrices' upper triangles."""
        from tdamci_bids.learn.cnn.estimator import predict_probabilities

        matrices = _build_matrices(features[0])
        return predict_probabilities(matrices, self.mean, self.scale, self.weights)[:, 1]


def fit_cnn(
    features: FloatArray, y: BoolArray, *, seed: int, cnn_trials: int, cnn_search: SearchMethod
) -> tuple[CNNState, float]:
    """Fit the CNN to the upper triangles in ``features``; see `fit_stack`."""
    from tdamci_bids.learn.cnn.estimator import WassersteinCNN

    cnn = WassersteinCNN(n_trials=cnn_trials, search=cnn_search, random_state=seed)
    cnn.fit(_build_matrices(features), y)
    return CNNState(cnn.mean_, cnn.scale_, cnn.weights_), float(cnn.validation_score_)


def estimate_cnn_cost(
    n_samples: int, n_features: int, *, cnn_trials: int, cnn_search: SearchMethod
) -> FitCost:
    """Estimate the cost of one search on matrices with ``n_features`` pairs of ROIs."""
    n_regions = num_obs_y(np.empty(n_features))
    seconds = _measure_search_times(cnn_trials, cnn_search)((n_samples, n_regions**2))
    return FitCost(
        seconds=max(float(seconds), _MIN_SEARCH_SECONDS),
        memory_gb=0.9,
        gpu_memory_mb=1000 + n_regions**2 // 20,  # the CUDA context, and a batch's activations
    )


@cache
def _measure_search_times(n_trials: int, search: SearchMethod) -> RegularGridInterpolator:
    """Return a search's seconds as a function of the sample count and the matrix's entries.

    The timing runs in a subprocess: after it has initialized CUDA, forked workers could not.
    """
    context = multiprocessing.get_context(START_METHOD)
    with ProcessPoolExecutor(max_workers=1, mp_context=context) as executor:
        seconds = executor.submit(_estimate_search_grid, n_trials, search).result()
    grid = (_TIMED_SAMPLE_COUNTS, np.square(_TIMED_REGION_COUNTS))
    return RegularGridInterpolator(grid, seconds, bounds_error=False, fill_value=None)


def _estimate_search_grid(n_trials: int, search: SearchMethod) -> list[list[float]]:
    """Return the estimated seconds for each of the timed sample counts and ROI counts."""
    from tdamci_bids.learn.cnn.cost import estimate_search_seconds

    return [
        [
            estimate_search_seconds(n_samples, size, n_trials, search)
            for size in _TIMED_REGION_COUNTS
        ]
        for n_samples in _TIMED_SAMPLE_COUNTS
    ]


def _build_matrices(triangles: FloatArray) -> FloatArray:
    """Return the symmetric matrices whose upper ``triangles`` are given."""
    return np.stack([squareform(triangle) for triangle in triangles])
