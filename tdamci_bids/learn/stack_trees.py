"""scikit-learn's forests, boosted trees and RFE, without their per-tree overhead.

On a few hundred samples, those estimators spend about 90 % of their time cloning and validating
each tree. These call scikit-learn's tree builder directly, with the same random numbers, and give
identical results. They support only default parameters, finite features and the labels 0 and 1.
"""

import math
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy.special import expit, logit, softmax
from sklearn._loss import HalfBinomialLoss
from sklearn.tree._criterion import MSE, Gini
from sklearn.tree._splitter import BestSplitter, RandomSplitter
from sklearn.tree._tree import DepthFirstTreeBuilder, Tree

from tdamci_bids.array_types import BoolArray, FloatArray, IntArray

N_FOREST_TREES = 100
N_BOOSTING_ROUNDS = 50
N_GRADIENT_ROUNDS = 100
GRADIENT_LEARNING_RATE = 0.1
GRADIENT_TREE_DEPTH = 3

_MIN_CURVATURE = 1e-150  # a leaf with less takes no step
_MAX_INT32 = np.iinfo(np.int32).max
_CLASS_COUNTS = np.array([2], np.intp)


class _TreeGrower:
    """Grow trees on one training set."""

    def __init__(self, features: FloatArray, labels: IntArray) -> None:
        self.features = _convert_features(features)
        self._labels = labels.astype(np.float64)[:, None]
        self._category_counts = np.full(features.shape[1], -1, np.intp)  # -1 means numeric
        self._random_state = np.random.RandomState()  # reseeding is cheaper than constructing

    def draw_bootstrap_weights(self, seed: int) -> FloatArray:
        """Return how often each sample occurs in the bootstrap sample of ``seed``."""
        n_samples = len(self._labels)
        self._random_state.seed(seed)
        indices = self._random_state.randint(0, n_samples, n_samples)
        return np.bincount(indices, minlength=n_samples).astype(np.float64)

    def grow_tree(
        self,
        seed: int,
        sample_weights: FloatArray | None,
        *,
        splitter_class: Any,
        max_features: int,
        max_depth: int = _MAX_INT32,
    ) -> Tree:
        """Grow the tree that ``DecisionTreeClassifier(random_state=seed)`` would."""
        self._random_state.seed(seed)
        splitter = _build_splitter(
            splitter_class, Gini(1, _CLASS_COUNTS), max_features, self._random_state
        )
        return self._build_tree(splitter, self._labels, sample_weights, _CLASS_COUNTS, max_depth)

    def grow_regression_tree(
        self, targets: FloatArray, random_state: np.random.RandomState, *, max_depth: int
    ) -> Tree:
        """Grow the tree that `DecisionTreeRegressor` would; it advances ``random_state``."""
        n_samples, n_features = self.features.shape
        splitter = _build_splitter(BestSplitter, MSE(1, n_samples), n_features, random_state)
        return self._build_tree(splitter, targets[:, None], None, np.ones(1, np.intp), max_depth)

    def _build_tree(
        self,
        splitter: Any,
        targets: FloatArray,
        sample_weights: FloatArray | None,
        class_counts: IntArray,
        max_depth: int,
    ) -> Tree:
        """Build a tree for ``targets``, of shape ``(n_samples, 1)``."""
        builder = DepthFirstTreeBuilder(
            splitter,
            min_samples_split=2,
            min_samples_leaf=1,
            min_weight_leaf=0.0,
            max_depth=max_depth,
            min_impurity_decrease=0.0,
        )
        tree = Tree(self.features.shape[1], class_counts, 1, self._category_counts)
        builder.build(tree, self.features, targets, sample_weights, None)
        return tree


def _build_splitter(
    splitter_class: Any, criterion: Any, max_features: int, random_state: np.random.RandomState
) -> Any:
    """Build a splitter without limits on the leaves."""
    return splitter_class(
        criterion=criterion,
        max_features=max_features,
        min_samples_leaf=1,
        min_weight_leaf=0.0,
        random_state=random_state,
        monotonic_cst=None,
    )


def _convert_features(features: FloatArray) -> FloatArray:
    """Return ``features`` as float32, the type that scikit-learn's trees require."""
    with np.errstate(over="ignore"):
        converted = np.asarray(features, np.float32)
    if not np.isfinite(converted).all():
        raise ValueError(f"X contains a value too large for float32: {np.abs(features).max():g}")
    return converted


def _draw_tree_seeds(seed: int, n_trees: int) -> list[int]:
    """Return the seeds that a scikit-learn ensemble with ``random_state=seed`` gives its trees."""
    return list(np.random.RandomState(seed).randint(_MAX_INT32, size=n_trees).tolist())


@dataclass
class Forest:
    """`RandomForestClassifier`, or with ``use_random_splits`` `ExtraTreesClassifier`."""

    seed: int
    use_random_splits: bool = False
    trees: list[Tree] = field(default_factory=list, repr=False)

    def fit(self, features: FloatArray, labels: IntArray) -> Self:
        """Grow the trees on ``features``, ``(n_samples, n_features)``, and ``labels``."""
        grower = _TreeGrower(features, labels)
        self.trees = [
            grower.grow_tree(
                seed,
                None if self.use_random_splits else grower.draw_bootstrap_weights(seed),
                splitter_class=RandomSplitter if self.use_random_splits else BestSplitter,
                max_features=math.isqrt(features.shape[1]),
            )
            for seed in _draw_tree_seeds(self.seed, N_FOREST_TREES)
        ]
        return self

    def predict_proba(self, features: FloatArray) -> FloatArray:
        """Return the mean of the trees' class fractions for ``features``, ``(n_samples, 2)``."""
        converted = _convert_features(features)
        return np.asarray(sum(tree.predict(converted) for tree in self.trees) / len(self.trees))

    def compute_feature_importances(self) -> FloatArray:
        """Return each feature's mean decrease in impurity, normalized to a sum of 1."""
        importances = [
            tree.compute_feature_importances() for tree in self.trees if tree.node_count > 1
        ]
        if not importances:
            return np.zeros(self.trees[0].n_features)
        mean_importances = np.mean(importances, axis=0)
        return np.asarray(mean_importances / mean_importances.sum())


@dataclass
class AdaBoost:
    """`AdaBoostClassifier`: SAMME on stumps. If no stump beats chance, it predicts the prior."""

    seed: int
    weighted_stumps: list[tuple[float, Tree]] = field(default_factory=list, repr=False)
    class_fractions: FloatArray = field(default_factory=lambda: np.full(2, 0.5), repr=False)

    def fit(self, features: FloatArray, labels: IntArray) -> Self:
        """Boost stumps on ``features``, ``(n_samples, n_features)``, and ``labels``."""
        grower = _TreeGrower(features, labels)
        self.class_fractions = np.bincount(labels, minlength=2) / len(labels)
        self.weighted_stumps = []
        sample_weights = np.full(len(labels), 1 / len(labels))
        for seed in _draw_tree_seeds(self.seed, N_BOOSTING_ROUNDS):
            sample_weights = np.maximum(sample_weights / sample_weights.sum(), np.finfo(float).eps)
            stump = grower.grow_tree(
                seed,
                sample_weights,
                splitter_class=BestSplitter,
                max_features=features.shape[1],
                max_depth=1,
            )
            is_incorrect = stump.predict(grower.features).argmax(axis=1) != labels
            error = np.average(is_incorrect, weights=sample_weights)
            if error <= 0:
                self.weighted_stumps.append((1.0, stump))
            if not 0 < error < 0.5:
                break
            stump_weight = np.log((1 - error) / error)
            self.weighted_stumps.append((stump_weight, stump))
            sample_weights = np.exp(np.log(sample_weights) + stump_weight * is_incorrect)
        return self

    def predict_proba(self, features: FloatArray) -> FloatArray:
        """Return the class probabilities for ``features``, ``(n_samples, 2)``."""
        if not self.weighted_stumps:
            return np.tile(self.class_fractions, (len(features), 1))
        converted = _convert_features(features)
        margins = np.zeros(len(features))
        for weight, stump in self.weighted_stumps:
            margins += np.where(stump.predict(converted).argmax(axis=1) == 1, weight, -weight)
        # scikit-learn sums a zero-padded array, whose length determines the rounding.
        weights = np.zeros(N_BOOSTING_ROUNDS)
        weights[: len(self.weighted_stumps)] = [weight for weight, _ in self.weighted_stumps]
        margins /= weights.sum()
        return np.asarray(softmax(np.column_stack([-margins, margins]), axis=1))


@dataclass
class GradientBoosting:
    """`GradientBoostingClassifier`: each leaf takes one Newton step on the logistic loss."""

    seed: int
    prior_log_odds: float = 0.0
    stages: list[tuple[Tree, FloatArray]] = field(default_factory=list, repr=False)

    def fit(self, features: FloatArray, labels: IntArray) -> Self:
        """Boost trees on ``features``, ``(n_samples, n_features)``, and ``labels``."""
        grower = _TreeGrower(features, labels)
        random_state = np.random.RandomState(self.seed)
        loss = HalfBinomialLoss()
        targets = labels.astype(np.float64)
        self.prior_log_odds = float(logit(targets.mean()))
        self.stages = []
        log_odds = np.full(len(labels), self.prior_log_odds)
        for _ in range(N_GRADIENT_ROUNDS):
            residuals = -loss.gradient(targets, log_odds)
            tree = grower.grow_regression_tree(
                residuals, random_state, max_depth=GRADIENT_TREE_DEPTH
            )
            leaf_ids = tree.apply(grower.features)
            probabilities = targets - residuals
            curvatures = np.bincount(leaf_ids, probabilities * (1 - probabilities))
            curvatures[curvatures <= _MIN_CURVATURE] = np.inf
            leaf_steps = GRADIENT_LEARNING_RATE * (np.bincount(leaf_ids, residuals) / curvatures)
            log_odds += leaf_steps[leaf_ids]
            self.stages.append((tree, leaf_steps))
        return self

    def predict_proba(self, features: FloatArray) -> FloatArray:
        """Return the class probabilities for ``features``, ``(n_samples, 2)``."""
        converted = _convert_features(features)
        log_odds = np.full(len(features), self.prior_log_odds)
        for tree, leaf_steps in self.stages:
            log_odds += leaf_steps[tree.apply(converted)]
        probabilities = expit(log_odds)
        return np.column_stack([1 - probabilities, probabilities])


def eliminate_features(
    features: FloatArray, labels: IntArray, *, n_selected: int, seed: int
) -> BoolArray:
    """Return the mask of ``n_selected`` features that `RFE` with a random forest retains."""
    is_selected = np.ones(features.shape[1], bool)
    while is_selected.sum() > n_selected:
        importances = (
            Forest(seed).fit(features[:, is_selected], labels).compute_feature_importances()
        )
        is_selected[np.flatnonzero(is_selected)[np.argmin(importances**2)]] = False
    return is_selected
