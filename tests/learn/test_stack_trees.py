"""These tests also fail when scikit-learn changes the private tree builder that the stack calls."""

import numpy as np
import pytest
from sklearn.ensemble import (
    AdaBoostClassifier,
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.feature_selection import RFE

from tdamci_bids.learn.stack_trees import AdaBoost, Forest, GradientBoosting, eliminate_features

SEED = 7


@pytest.fixture(params=["continuous", "tied", "separable"])
def dataset(request):
    """Return 40 training samples, their labels, and 20 test samples."""
    rng = np.random.default_rng(0)
    labels = (np.arange(60) % 3 == 0).astype(int)
    features = rng.normal(size=(60, 5))
    features[:, 1] += labels * (20 if request.param == "separable" else 1)
    if request.param == "tied":
        features = features.round()
        features[:, 3:] = 0
    return features[:40], labels[:40], features[40:]


@pytest.mark.parametrize(
    ("learner", "reference"),
    [
        (Forest(SEED), RandomForestClassifier(random_state=SEED)),
        (Forest(SEED, use_random_splits=True), ExtraTreesClassifier(random_state=SEED)),
        (AdaBoost(SEED), AdaBoostClassifier(random_state=SEED)),
        (GradientBoosting(SEED), GradientBoostingClassifier(random_state=SEED)),
    ],
    ids=["random_forest", "extra_trees", "adaboost", "gradient_boosting"],
)
def test_predict_proba_is_identical_to_scikit_learn(dataset, learner, reference):
    features, labels, test_features = dataset
    expected = reference.fit(features, labels).predict_proba(test_features)
    actual = learner.fit(features, labels).predict_proba(test_features)
    np.testing.assert_array_equal(actual, expected)


def test_eliminate_features_is_identical_to_rfe(dataset):
    features, labels, _ = dataset
    expected = RFE(RandomForestClassifier(random_state=SEED), n_features_to_select=4)
    actual = eliminate_features(features, labels, n_selected=4, seed=SEED)
    np.testing.assert_array_equal(actual, expected.fit(features, labels).support_)


def test_forest_rejects_values_beyond_float32():
    with pytest.raises(ValueError, match="float32"):
        Forest(SEED).fit(np.array([[0.0], [1e300]]), np.array([0, 1]))
