"""The stack against a separate ranking followed by scikit-learn's StackingClassifier."""

from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import numpy as np
from catboost import CatBoostClassifier
from sklearn.ensemble import (
    AdaBoostClassifier,
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
)
from sklearn.feature_selection import RFE
from sklearn.model_selection import StratifiedKFold, cross_val_score

from benchmarks.bench import measure_cpu_seconds
from tdamci_bids.learn import StackedEnsemble
from tdamci_bids.learn.stack import make_learners

FEATURE_KEYS = [
    f"graph/{dimension}/{network}" for network in ("DMN", "FP", "SM") for dimension in (0, 1)
]
TRAINING_SIZES = (80, 380)


def fit_reference_stack(features, labels, random_state):
    """Fit the stack with library classes only, and return its ``predict_proba``.

    It uses the estimator's seed and folds, so that both stack the same learners.
    """
    seed = int(np.random.RandomState(random_state).randint(2**31 - 1))
    forest = RandomForestClassifier(random_state=seed)
    learners = make_learners(seed, len(labels)) | {
        "random_forest": forest,
        "gradient_boosting": GradientBoostingClassifier(random_state=seed),
        "adaboost": AdaBoostClassifier(random_state=seed),
        "extra_trees": ExtraTreesClassifier(random_state=seed),
    }
    splitter = StratifiedKFold(shuffle=True, random_state=seed)
    selector = RFE(forest, n_features_to_select=5).fit(features, labels)
    selected_features = selector.transform(features)
    accuracies = {
        name: cross_val_score(learner, selected_features, labels, cv=splitter).mean()
        for name, learner in learners.items()
    }
    best_learners = sorted(learners.items(), key=lambda item: -accuracies[item[0]])[:5]
    stack = StackingClassifier(best_learners, forest, cv=splitter).fit(selected_features, labels)
    return lambda test_features: stack.predict_proba(selector.transform(test_features))


@contextmanager
def record_catboost_seconds():
    """Yield a list that receives the CPU seconds of each CatBoost fit."""
    durations = []
    fit = CatBoostClassifier.fit

    def fit_with_timer(*arguments):
        seconds, result = measure_cpu_seconds(partial(fit, *arguments))
        durations.append(seconds)
        return result

    with patch.object(CatBoostClassifier, "fit", fit_with_timer):
        yield durations


def compare_stacks(feature_arrays, labels, n_training):
    """Describe the speedup and the largest difference in probability over ``feature_arrays``."""
    timings = []
    max_difference = 0
    for seed, features in enumerate(feature_arrays):
        complete_indices = np.flatnonzero(~np.isnan(features[:, 0]))
        shuffled_indices = np.random.default_rng(seed).permutation(complete_indices)
        train, test = np.split(shuffled_indices, [n_training])
        stack = StackedEnsemble(balanced=False, random_state=seed)
        with record_catboost_seconds() as catboost_seconds:
            seconds, _ = measure_cpu_seconds(partial(stack.fit, features[train], labels[train]))
        reference_seconds, predict_reference = measure_cpu_seconds(
            partial(fit_reference_stack, features[train], labels[train], seed)
        )
        timings.append((seconds, reference_seconds, sum(catboost_seconds)))
        differences = stack.predict_proba(features[test]) - predict_reference(features[test])
        max_difference = max(max_difference, np.abs(differences).max())
    seconds, reference_seconds, catboost_seconds = np.transpose(timings)
    speedups = reference_seconds / seconds
    return (
        f"{reference_seconds.sum() / seconds.sum():.2f} times as fast ({seconds.mean():.1f} s, "
        f"{reference_seconds.mean():.1f} s; {speedups.min():.2f} to {speedups.max():.2f} by "
        f"feature set); {catboost_seconds.sum() / seconds.sum():.0%} of it inside CatBoost; "
        f"probabilities within {max_difference:.0e}"
    )


def measure_fit(bench):
    analysis = bench.prepare_abide_analysis(group_column="age_group", covariates=["sex"])
    labels = analysis.cohort.outcomes[0].y.astype(int)
    feature_arrays = [analysis.load_features(key) for key in FEATURE_KEYS]
    for n_training in TRAINING_SIZES:
        result = compare_stacks(feature_arrays, labels, n_training)
        yield f"a stack of {n_training} subjects, {len(FEATURE_KEYS)} feature sets", result, "3"


MEASURES = (measure_fit,)
