import math

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import estimator_checks_generator

from benchmarks.cnn import simulate_texture
from tdamci_bids.learn import WassersteinCNN
from tdamci_bids.learn.cnn import estimator, search, training
from tdamci_bids.learn.cnn.network import FrozenNetwork, Network
from tdamci_bids.learn.cnn.training import Hyperparameters, LossHistory

SEARCH_METHODS = ["staged", "pruned", "full"]


def simulate_shifted_row(seed, n_samples):
    """Return 4 x 4 matrices whose first row differs between the classes CN and MCI."""
    labels = np.arange(n_samples) % 2
    matrices = np.random.default_rng(seed).normal(size=(n_samples, 4, 4))
    matrices[:, 0] += 2.5 * labels[:, None]
    return matrices, np.array(["CN", "MCI"])[labels]


def compute_test_auc(model, matrices, labels):
    return roc_auc_score(labels, model.predict_proba(matrices)[:, 1])


def test_network_has_the_layers_of_the_paper():
    layers = [
        tuple(module.weight.shape[:2])
        for module in Network(34).modules()
        if isinstance(module, torch.nn.Conv2d | torch.nn.Linear)
    ]
    convolutions = [(16, 1), (32, 16), (64, 32), (128, 64), (256, 128)]
    assert layers == [*convolutions, (256, 34 * 34), (128, 512), (64, 128), (32, 64), (2, 32)]


def test_frozen_network_equals_the_network_with_cached_convolutions():
    network, frozen_network = Network(5).eval(), FrozenNetwork(5).eval()
    frozen_network.load_state_dict(network.state_dict(), strict=False)
    matrices = torch.randn(3, 1, 5, 5)
    features = torch.cat([network.pool_convolutions(matrices), matrices.flatten(1)], dim=1)
    torch.testing.assert_close(frozen_network(features), network(matrices))


@pytest.mark.parametrize(
    ("training", "validation", "expected"),
    [
        ([0.7, 0.5, 0.3, 0.1], [0.69, 0.65, 0.8, 1.1], True),
        ([0.7, 0.68, 0.67, 0.65], [0.69, 0.7, 0.7, 0.71], False),
        ([0.7, 0.5, 0.2, 0.05], [0.69, 0.6, 0.4, 0.3], False),
        ([0.7, 0.1], [0.6, 0.001], True),
    ],
    ids=["overfitting", "plateau", "improving", "solved"],
)
def test_has_fitted_training_set(training, validation, expected):
    assert search.has_fitted_training_set(LossHistory(training, validation)) is expected


@pytest.mark.parametrize(
    ("validation", "expected"), [([0.7, 0.7, 0.7], True), ([0.7, 0.68, 0.66], False), ([9], False)]
)
def test_should_prune_trial_extrapolates_the_recent_rate(validation, expected):
    history = LossHistory(validation=validation)
    assert search.should_prune_trial(history, best_loss=0.6, horizon=10) is expected


@pytest.mark.parametrize(
    ("losses", "expected"),
    [([0.5, 0.6, 0.5, np.nan], True), ([0.1, 1.8, 0.2, np.nan], False), ([np.nan] * 4, False)],
    ids=["consistent", "noisy", "diverged"],
)
def test_is_clearly_lower_requires_a_consistent_gain(losses, expected):
    assert search.is_clearly_lower(np.array(losses), np.ones(4)) is expected


@pytest.mark.parametrize("parameters", [{"search": "fast"}, {"n_trials": 0}, {"max_epochs": 0}])
def test_fit_rejects_invalid_parameters(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        WassersteinCNN(**parameters).fit(*simulate_shifted_row(0, 8))


@pytest.mark.integration
@pytest.mark.parametrize("method", SEARCH_METHODS)
def test_fit_learns_a_shifted_row(method):
    model = WassersteinCNN(3, max_epochs=12, search=method).fit(*simulate_shifted_row(0, 40))
    assert compute_test_auc(model, *simulate_shifted_row(1, 100)) > 0.9


@pytest.mark.integration
@pytest.mark.parametrize("method", SEARCH_METHODS)
def test_fit_is_reproducible_on_the_cpu(method):
    matrices, labels = simulate_shifted_row(0, 16)
    model = WassersteinCNN(2, max_epochs=2, search=method, device="cpu")
    expected = model.fit(matrices, labels).predict_proba(matrices)
    np.testing.assert_array_equal(model.fit(matrices, labels).predict_proba(matrices), expected)


@pytest.mark.integration
def test_staged_search_learns_a_pattern_that_needs_the_convolutions():
    model = WassersteinCNN(n_trials=3).fit(*simulate_texture(0, 100))
    assert compute_test_auc(model, *simulate_texture(1, 100)) > 0.95


@pytest.mark.integration
def test_frozen_convolutions_do_not_learn_that_pattern(monkeypatch):
    def build_network_with_frozen_convolutions(*arguments):
        network = training.build_network(*arguments)
        network.convolutions.requires_grad_(requires_grad=False)
        return network

    monkeypatch.setattr(search, "build_network", build_network_with_frozen_convolutions)
    model = WassersteinCNN(n_trials=1).fit(*simulate_texture(0, 100))
    assert compute_test_auc(model, *simulate_texture(1, 100)) < 0.75


@pytest.mark.integration
def test_staged_search_replaces_a_baseline_that_cannot_learn(monkeypatch):
    slow_baseline = Hyperparameters(1e-4, batch_size=32, optimizer="sgd", validation_share=0.25)
    monkeypatch.setattr(search, "BASELINE_HYPERPARAMETERS", slow_baseline)
    model = WassersteinCNN(n_trials=6, max_epochs=10).fit(*simulate_shifted_row(0, 60))
    assert -model.validation_score_ < 0.3


def pad_to_square(values):
    """Append zeros to each row of ``values``, since the checks use any number of features."""
    values = values.reshape(len(values), -1)
    n_regions = max(2, math.ceil(math.sqrt(values.shape[1])))
    padded_values = np.pad(values, [(0, 0), (0, n_regions**2 - values.shape[1])])
    return padded_values.reshape(-1, n_regions, n_regions)


@pytest.mark.integration
def test_wasserstein_cnn_passes_scikit_learn_checks(monkeypatch):
    monkeypatch.setattr(estimator, "_reshape_to_square", pad_to_square)
    for model, check in estimator_checks_generator(WassersteinCNN(n_trials=1, max_epochs=3)):
        if "array_api" not in check.func.__name__:
            check(model)


def test_fit_rejects_matrices_that_are_not_square():
    with pytest.raises(ValueError, match="square"):
        WassersteinCNN().fit(np.zeros((8, 3, 4)), np.arange(8) % 2)
