"""The staged CNN search: its speed against the full search, and its AUC against the pruned one."""

from functools import partial
from unittest.mock import patch

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import squareform
from scipy.stats import sem, zscore
from sklearn.metrics import roc_auc_score

from benchmarks.bench import measure_cpu_seconds
from tdamci_bids.learn import WassersteinCNN

# Both are weak effects in ABIDE, in percent signal change. All other subjects are tested.
TRAINING_SIZES = {"age_group": 384, "group": 200}
FEATURE_KEYS = [
    f"rips/{dimension}/{network}" for network in ("FP", "OP", "CB") for dimension in (0, 1)
]


def simulate_texture(seed, n_samples, n_regions=12):
    """Simulate white noise (class 0) and smoothed noise (class 1) of equal mean and variance.

    Only the correlation of adjacent entries differs, which the dense layers cannot learn from 100
    samples.
    """
    labels = np.arange(n_samples) % 2
    matrices = np.random.default_rng(seed).normal(size=(n_samples, n_regions, n_regions))
    matrices[labels == 1] = gaussian_filter(matrices[labels == 1], 1, mode="wrap", axes=(1, 2))
    return zscore(matrices, axis=(1, 2)), labels


def load_problem(analysis, feature_key, n_training, seed, labels=None):
    """Return the training set and the test set of ``feature_key``, each as matrices and labels.

    ``labels`` are by default the groups of ``analysis``.
    """
    labels = analysis.cohort.outcomes[0].y if labels is None else labels
    values = analysis.load_features(feature_key)
    matrices = np.array([squareform(row, checks=False) for row in values])
    indices = np.random.default_rng(seed).permutation(np.flatnonzero(~np.isnan(values).any(axis=1)))
    return [(matrices[part], labels[part].astype(int)) for part in np.split(indices, [n_training])]


def compute_test_auc(method, training_set, test_set, seed):
    """Search by ``method`` on the default device, and return the AUC on ``test_set``."""
    model = WassersteinCNN(search=method, random_state=seed).fit(*training_set)
    test_matrices, test_labels = test_set
    return roc_auc_score(test_labels, model.predict_proba(test_matrices)[:, 1])


def measure_speed(bench):
    analysis = bench.prepare_abide_analysis(group_column="age_group", covariates=["sex"])
    training_set, _ = load_problem(analysis, "rips/1/FP", n_training=120, seed=0)
    WassersteinCNN(n_trials=1, max_epochs=1, device="cpu").fit(*training_set)  # loads the libraries
    seconds = {}
    with patch("tdamci_bids.learn.cnn.training.has_bfloat16", return_value=False):
        for method in ("staged", "full"):
            model = WassersteinCNN(search=method, device="cpu")
            seconds[method], _ = measure_cpu_seconds(partial(model.fit, *training_set))
    speedup = seconds["full"] / seconds["staged"]
    result = f"{speedup:.0f} times as fast ({seconds['staged']:.1f} s, {seconds['full']:.0f} s)"
    n_samples, n_regions, _ = training_set[0].shape
    yield f"staged against full, {n_samples} matrices of {n_regions} ROIs, float32", result, "20"


def compare_searches(kind, problems):
    """Yield both searches' AUCs for each name, seed and problem, and then their mean difference."""
    differences = []
    for name, seed, problem in problems:
        staged_auc = compute_test_auc("staged", *problem, seed)
        pruned_auc = compute_test_auc("pruned", *problem, seed)
        differences.append(staged_auc - pruned_auc)
        yield name, f"AUC {staged_auc:.3f}; pruned {pruned_auc:.3f}"
    result = f"{np.mean(differences):+.3f} (standard error {sem(differences):.3f})"
    yield f"mean AUC of staged minus pruned, {len(differences)} {kind} problems", result, "-0.01"


def measure_weak_problems(bench):
    problems = []
    for column, n_training in TRAINING_SIZES.items():
        analysis = bench.prepare_abide_analysis(group_column=column, covariates=["sex"])
        problems += [
            (f"{column}, {key}", seed, load_problem(analysis, key, n_training, seed))
            for seed, key in enumerate(FEATURE_KEYS)
        ]
    yield from compare_searches("weak", problems)


def measure_strong_problems(bench):
    """Tell the largest site from the others, which is a strong effect."""
    analysis = bench.prepare_abide_analysis(group_column="age_group", covariates=["sex"])
    labels = analysis.cohort.sites == "nyu"
    problems = [
        (f"site, {key}", seed, load_problem(analysis, key, 200, seed, labels))
        for seed, key in enumerate(FEATURE_KEYS)
    ]
    yield from compare_searches("strong", problems)


def measure_planted_pattern(_bench):
    aucs = [
        compute_test_auc(
            "staged", simulate_texture(seed, 100), simulate_texture(seed + 1, 300), seed
        )
        for seed in range(0, 10, 2)
    ]
    yield "AUC on a texture that only the convolutions can learn", f"{np.mean(aucs):.3f}"


MEASURES = (measure_speed, measure_weak_problems, measure_strong_problems, measure_planted_pattern)
