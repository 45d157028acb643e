import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import estimator_checks_generator

from benchmarks.stack import fit_reference_stack
from tdamci_bids.learn import StackedEnsemble, stack

pytestmark = pytest.mark.integration


def simulate_features(seed, n_samples):
    """Return ten features, of which only the first differs between the two classes."""
    labels = np.arange(n_samples) % 2
    features = np.random.default_rng(seed).normal(size=(n_samples, 10))
    features[:, 0] += 2.5 * labels
    return features, labels


@pytest.fixture(scope="module")
def fitted_stack():
    return StackedEnsemble(balanced=False).fit(*simulate_features(0, 40))


def test_fit_retains_the_planted_feature(fitted_stack):
    assert fitted_stack.support_[0]


def test_fit_retains_five_features(fitted_stack):
    assert fitted_stack.support_.sum() == 5


def test_fit_ranks_ten_learners(fitted_stack):
    assert len(fitted_stack.ranking_) == 10


def test_predict_proba_separates_planted_classes(fitted_stack):
    features, labels = simulate_features(1, 200)
    assert roc_auc_score(labels, fitted_stack.predict_proba(features)[:, 1]) > 0.85


def test_predict_proba_equals_scikit_learn_stacking(fitted_stack):
    predict_reference = fit_reference_stack(*simulate_features(0, 40), random_state=0)
    features, _ = simulate_features(1, 200)
    np.testing.assert_allclose(fitted_stack.predict_proba(features), predict_reference(features))


def test_predict_proba_is_near_one_half_for_constant_features():
    model = StackedEnsemble().fit(np.zeros((30, 10)), np.arange(30) % 3 == 0)
    np.testing.assert_allclose(model.predict_proba(np.zeros((2, 10))), 0.5, atol=0.05)


def test_stacked_ensemble_passes_scikit_learn_checks(monkeypatch):
    make_all_learners = stack.make_learners

    def make_two_learners(seed, n_samples):
        learners = make_all_learners(seed, n_samples)
        return {name: learners[name] for name in ("svc", "adaboost")}

    monkeypatch.setattr(stack, "make_learners", make_two_learners)
    for estimator, check in estimator_checks_generator(StackedEnsemble(n_features=10, cv=2)):
        if "array_api" not in check.func.__name__:
            check(estimator)
