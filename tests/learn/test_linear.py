import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

from tdamci_bids.learn.confounds import decompose_design
from tdamci_bids.learn.linear import fit_linear_model
from tests.support.models import build_empty_design


def simulate_problem(n_features):
    rng = np.random.default_rng(2)
    y = rng.normal(size=60)
    features = rng.normal(size=(60, n_features)) + 0.3 * y[:, None]
    return features - features.mean(axis=0), y


@pytest.mark.parametrize("n_features", [5, 150])
def test_fit_linear_model_matches_scikit_learn_logistic_regression(n_features):
    features, values = simulate_problem(n_features)
    y = values > 0.5
    fit = fit_linear_model(features, y, build_empty_design(60))
    # scikit-learn's alpha multiplies the penalty of the summed loss.
    expected = LogisticRegression(alpha=fit.penalty * y.var(), tol=1e-9).fit(features, y).coef_[0]
    assert np.linalg.norm(fit.model.coefficients - expected) < 0.01 * np.linalg.norm(expected)


@pytest.mark.parametrize("n_features", [5, 150])
def test_fit_linear_model_matches_scikit_learn_ridge(n_features):
    features, y = simulate_problem(n_features)
    fit = fit_linear_model(features, y, build_empty_design(60))
    expected = Ridge(alpha=fit.penalty).fit(features, y).coef_
    np.testing.assert_allclose(fit.model.coefficients, expected, atol=1e-8)


def test_fit_linear_model_leave_one_out_scores_match_explicit_refits():
    features, y = simulate_problem(80)
    confounds = np.column_stack([np.ones(60), features[:, :2] + y[:, None]])

    def remove_confounds(training):
        return features - confounds @ np.linalg.lstsq(confounds[training], features[training])[0]

    design = decompose_design(confounds[:, 1:] - confounds[:, 1:].mean(axis=0))
    fit = fit_linear_model(remove_confounds(slice(None)), y, design)
    expected = []
    for subject in range(5):
        training = np.arange(60) != subject
        residuals = remove_confounds(training)
        ridge = Ridge(alpha=fit.penalty).fit(residuals[training], y[training])
        expected.append(residuals[subject] @ ridge.coef_)
    np.testing.assert_allclose(fit.leave_one_out_scores[:5], expected, atol=1e-6)


def test_fit_linear_model_constant_features_give_even_odds():
    fit = fit_linear_model(np.zeros((20, 3)), np.arange(20) < 5, build_empty_design(20))
    np.testing.assert_allclose(fit.model.compute_scores(np.ones((1, 3))), 0, atol=1e-9)
