"""The paper's stacked ensemble (section 2.7.1)."""

from functools import cache, partial
from typing import Any, Self

import numpy as np
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from numpy.typing import ArrayLike
from sklearn import config_context
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from xgboost import XGBClassifier

from tdamci_bids.array_types import FloatArray, IntArray
from tdamci_bids.learn.binary import BinaryClassifier
from tdamci_bids.learn.stack_trees import AdaBoost, Forest, GradientBoosting, eliminate_features
from tdamci_bids.resources import measure_cpu_seconds

_MAX_NEIGHBORS = 5
_CATBOOST_ITERATIONS = 1000  # its default
_CALIBRATION_ITERATIONS = 200  # below this, CatBoost takes fewer Newton steps in each leaf


def make_learners(seed: int, n_samples: int) -> dict[str, Any]:
    """Build the ten learners with their libraries' defaults and one thread, for ``n_samples``."""
    n_neighbors = min(_MAX_NEIGHBORS, n_samples)
    return {
        "svc": make_pipeline(StandardScaler(), SVC()),
        "random_forest": Forest(seed),
        "gradient_boosting": GradientBoosting(seed),
        "xgboost": XGBClassifier(random_state=seed, n_jobs=1),
        "adaboost": AdaBoost(seed),
        "extra_trees": Forest(seed, use_random_splits=True),
        "logistic_regression": make_pipeline(StandardScaler(), LogisticRegression()),
        "nearest_neighbours": make_pipeline(StandardScaler(), KNeighborsClassifier(n_neighbors)),
        "lightgbm": LGBMClassifier(random_state=seed, n_jobs=1, verbose=-1),
        "catboost": CatBoostClassifier(
            random_seed=seed, thread_count=1, logging_level="Silent", allow_writing_files=False
        ),
    }


class StackedEnsemble(BinaryClassifier):
    """Feature elimination, ten learners ranked by accuracy, and a random forest on the best ones.

    The out-of-fold predictions that rank the learners also train the final forest.

    Parameters
    ----------
    n_features
        Number of features that recursive elimination with a random forest retains.
    n_learners
        Number of learners to stack, out of ten.
    cv
        Number of stratified folds for the ranking; at most the size of the smaller class.
    balanced
        Return probabilities for equal class priors, whatever the class sizes.
    random_state
        Seed of the folds and of every learner.

    Attributes
    ----------
    support_ : array of bool
        Mask of the retained features.
    ranking_ : dict
        Each learner's cross-validated accuracy, in descending order.
    validation_score_ : float
        Mean of that accuracy over the stacked learners.
    """

    def __init__(
        self,
        n_features: int = 5,
        n_learners: int = 5,
        cv: int = 5,
        balanced: bool = True,  # noqa: FBT001, FBT002
        random_state: int | None = 0,
    ) -> None:
        self.n_features = n_features
        self.n_learners = n_learners
        self.cv = cv
        self.balanced = balanced
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Select the features, rank the learners, and stack the best ones.

        Parameters
        ----------
        X
            Shape ``(n_samples, n_features_in)``.
        y
            Shape ``(n_samples,)``, with two classes.
        """
        self._check_counts("n_features", "n_learners")
        features, y = validate_data(self, X, y, dtype=np.float64)
        labels = self._encode_labels(y)
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        self.positive_fraction_ = labels.mean()
        self.support_ = eliminate_features(features, labels, n_selected=self.n_features, seed=seed)
        features = features[:, self.support_]
        with config_context(assume_finite=True, skip_parameter_validation=True):
            out_of_fold_scores = self._rank_learners(features, labels, seed)
            best_names = list(self.ranking_)[: self.n_learners]
            learners = make_learners(seed, len(labels))
            self.learners_ = {
                name: _fit_learner(learners[name], features, labels) for name in best_names
            }
        stacked_scores = np.column_stack([out_of_fold_scores[name] for name in best_names])
        self.final_ = Forest(seed).fit(stacked_scores, labels)
        self.validation_score_ = float(np.mean([self.ranking_[name] for name in best_names]))
        return self

    def _rank_learners(
        self, features: FloatArray, labels: IntArray, seed: int
    ) -> dict[str, FloatArray]:
        """Set ``ranking_``, and return each learner's out-of-fold scores."""
        n_folds = min(self.cv, *np.bincount(labels))
        splitter = StratifiedKFold(n_folds, shuffle=True, random_state=seed)
        out_of_fold_scores: dict[str, FloatArray] = {}
        fold_accuracies: dict[str, list[float]] = {}
        for train, test in splitter.split(features, labels):
            for name, learner in make_learners(seed, len(train)).items():
                fitted_learner = _fit_learner(learner, features[train], labels[train])
                scores, threshold = _predict_scores(fitted_learner, features[test])
                out_of_fold_scores.setdefault(name, np.empty(len(labels)))[test] = scores
                accuracy = np.mean((scores > threshold) == labels[test])
                fold_accuracies.setdefault(name, []).append(accuracy)
        accuracies = {name: float(np.mean(values)) for name, values in fold_accuracies.items()}
        self.ranking_ = dict(sorted(accuracies.items(), key=lambda item: -item[1]))
        return out_of_fold_scores

    def predict_proba(self, X: ArrayLike) -> FloatArray:
        """Return probabilities of shape ``(n_samples, 2)``, in the order of ``classes_``."""
        check_is_fitted(self)
        features = validate_data(self, X, reset=False, dtype=np.float64)[:, self.support_]
        scores = [_predict_scores(learner, features)[0] for learner in self.learners_.values()]
        probabilities = self.final_.predict_proba(np.column_stack(scores))
        if self.balanced:
            probabilities /= [1 - self.positive_fraction_, self.positive_fraction_]
        return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))


def _fit_learner(learner: Any, features: FloatArray, labels: IntArray) -> Any:
    """Fit ``learner``. CatBoost rejects constant ``features``; the class prior then replaces it."""
    if isinstance(learner, CatBoostClassifier):
        is_constant = not np.ptp(features.astype(np.float32), axis=0).any()
        if is_constant:
            return DummyClassifier().fit(features, labels)
    return learner.fit(features, labels)


def _predict_scores(learner: Any, features: FloatArray) -> tuple[FloatArray, float]:
    """Return the scores of the positive class for ``features``, and the decision threshold."""
    if isinstance(learner, LGBMClassifier):  # its wrapper warns about feature names it generated
        return np.asarray(learner.booster_.predict(features, num_threads=1)), 0.5
    if hasattr(learner, "predict_proba"):
        return learner.predict_proba(features)[:, 1], 0.5
    return learner.decision_function(features), 0.0


@cache
def estimate_fit_seconds(n_samples: int, n_features: int) -> float:
    """Estimate the CPU time of a default `StackedEnsemble.fit` by timing its learners on noise.

    The timing takes about a seventh of the estimate.

    Parameters
    ----------
    n_samples, n_features
        The shape of the training set.
    """
    stack = StackedEnsemble()
    n_fold_samples = max(4, n_samples * (stack.cv - 1) // stack.cv)
    features = np.random.default_rng(0).normal(size=(n_fold_samples, stack.n_features))
    labels = np.arange(n_fold_samples) % 2
    learners = make_learners(0, n_fold_samples)
    learners["catboost"].set_params(iterations=_CALIBRATION_ITERATIONS)
    seconds = {}
    with config_context(assume_finite=True, skip_parameter_validation=True):
        for name, learner in learners.items():
            seconds[name] = measure_cpu_seconds(partial(learner.fit, features, labels))
    seconds["catboost"] *= _CATBOOST_ITERATIONS / _CALIBRATION_ITERATIONS
    n_fits_per_learner = stack.cv + stack.n_learners / len(learners)
    n_forest_fits = max(0, n_features - stack.n_features) + 1
    return n_fits_per_learner * sum(seconds.values()) + n_forest_fits * seconds["random_forest"]
