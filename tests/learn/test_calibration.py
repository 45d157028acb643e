import numpy as np
import pytest
from scipy.special import expit

from tdamci_bids.learn.calibration import fit_calibration


def calibrate_overconfident_model(separation, n_samples):
    """Fit to log odds that are three times too large, with one subject in four positive."""
    rng = np.random.default_rng(0)
    y = np.arange(n_samples) % 4 == 0
    scores = rng.normal(size=n_samples) + separation * (y - 0.5)
    return fit_calibration(expit(3 * scores)[None], rng.normal(size=(1, n_samples)), y, 1.0)


def test_calibrate_probabilities_recovers_probabilities_for_equal_priors():
    scores = np.linspace(-1.5, 1.5, 7)
    actual = calibrate_overconfident_model(1.0, 5000).calibrate_probabilities(expit(3 * scores))
    np.testing.assert_allclose(actual, expit(scores), atol=0.03)


def test_calibrate_probabilities_uninformative_model_stays_near_one_half():
    actual = calibrate_overconfident_model(0.0, 100).calibrate_probabilities(
        np.array([0, 0.99998, 1])
    )
    np.testing.assert_allclose(actual, 0.5, atol=0.25)


@pytest.mark.parametrize("separation", [-1.0, 1.0])
def test_calibrate_probabilities_preserves_order(separation):
    calibration = calibrate_overconfident_model(separation, 100)
    assert (np.diff(calibration.calibrate_probabilities(expit(np.linspace(-20, 20, 41)))) > 0).all()


def test_compute_prediction_intervals_cover_95_percent():
    rng = np.random.default_rng(1)
    predictions = rng.normal(size=2000)
    y = predictions + 2 * rng.normal(size=2000)
    calibration = fit_calibration(predictions[None, :1000], np.ones((1, 1000)), y[:1000], 1.0)
    low, high = calibration.compute_prediction_intervals(predictions[1000:])
    assert np.mean((low < y[1000:]) & (y[1000:] < high)) == pytest.approx(0.95, abs=0.02)
