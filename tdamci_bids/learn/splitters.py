"""Outer folds of subjects. A subject's fold id is an index from 0, or `TRAINING_ONLY`."""

import numpy as np

from tdamci_bids.array_types import BoolArray, FloatArray, IntArray
from tdamci_bids.learn.confounds import Confounds
from tdamci_bids.learn.linear import Target, is_binary

TRAINING_ONLY = -1
HOLDOUT_FOLD_COUNT = 5  # the paper tests on 20 % of the subjects


def assign_folds(
    y: Target, confounds: Confounds, *, cv: str, n_folds: int, rng: np.random.Generator
) -> IntArray:
    """Return each subject's fold id in one repeat.

    Parameters
    ----------
    y
        Shape ``(n_samples,)``; boolean for classification, float for regression.
    confounds
        The subjects' sites and strata.
    cv, n_folds
        The values of ``--cv`` and ``--folds``.
    rng
        The source of this repeat's randomness.
    """
    if cv == "site":
        site_indices = np.unique(confounds.sites, return_inverse=True)[1]
        return assign_site_folds(site_indices, n_folds=n_folds, rng=rng)
    if cv == "holdout":
        fold_ids = assign_folds(y, confounds, cv="person", n_folds=HOLDOUT_FOLD_COUNT, rng=rng)
        # The middle fold's size is the nearest to a fifth of each class.
        return np.where(fold_ids == HOLDOUT_FOLD_COUNT // 2, 0, TRAINING_ONLY)
    if is_binary(y):
        return assign_stratified_folds(y.astype(bool), confounds.strata, n_folds=n_folds, rng=rng)
    return assign_quantile_folds(y.astype(float), n_folds=n_folds, rng=rng)


def assign_stratified_folds(
    y: BoolArray, strata: IntArray, *, n_folds: int, rng: np.random.Generator
) -> IntArray:
    """Assign each class round-robin in stratum order, so that folds match in class and stratum.

    Subjects of one stratum and opposite classes are paired first, and share a fold. Otherwise
    holding out a subject shifts the class ratio of that site's training subjects in the other
    direction, which biases the AUC below 0.5.
    """
    order = np.lexsort((rng.random(len(y)), rng.permutation(strata.max() + 1)[strata]))
    pair_counts = np.minimum(np.bincount(strata, ~y), np.bincount(strata, y))
    fold_ids = np.empty(len(y), np.int64)
    for label in (False, True):
        subjects = order[y[order] == label]
        _, first_indices, inverse = np.unique(
            strata[subjects], return_index=True, return_inverse=True
        )
        indices_in_stratum = np.arange(len(subjects)) - first_indices[inverse]
        is_unpaired = indices_in_stratum >= pair_counts[strata[subjects]]
        paired_first = subjects[np.argsort(is_unpaired, kind="stable")]
        fold_ids[paired_first] = np.arange(len(subjects)) % n_folds
    return fold_ids


def assign_quantile_folds(y: FloatArray, *, n_folds: int, rng: np.random.Generator) -> IntArray:
    """Put every ``n_folds`` subjects with adjacent ``y`` in different folds, at random.

    The folds then have nearly equal means; unequal ones bias the pooled correlation below 0.
    """
    order = np.lexsort((rng.random(len(y)), y))
    n_bins = -(-len(y) // n_folds)
    permutations = rng.permuted(np.tile(np.arange(n_folds), (n_bins, 1)), axis=1)
    fold_ids = np.empty(len(y), np.int64)
    fold_ids[order] = permutations.ravel()[: len(y)]
    return fold_ids


def assign_site_folds(sites: IntArray, *, n_folds: int, rng: np.random.Generator) -> IntArray:
    """Assign whole ``sites``, roughly the largest first, each to the smallest fold so far."""
    _, site_indices, site_sizes = np.unique(sites, return_inverse=True, return_counts=True)
    site_fold_ids = np.empty(len(site_sizes), np.int64)
    fold_sizes = np.zeros(min(n_folds, len(site_sizes)))
    for site in np.argsort(-site_sizes * rng.uniform(0.5, 1, len(site_sizes))):
        site_fold_ids[site] = np.argmin(fold_sizes)
        fold_sizes[site_fold_ids[site]] += site_sizes[site]
    return site_fold_ids[site_indices]


def list_test_folds(fold_ids: IntArray) -> range:
    """Return the ids of the folds that are tested."""
    return range(int(fold_ids.max()) + 1)


def compute_variance_inflation(*, cv: str, n_folds: int, n_repeats: int) -> float:
    """Return the variance of a mean cross-validated metric, relative to that of one test set.

    Under the null hypothesis, a linear model's statistic is a sum over the pairs of a training
    subject and a test subject. K-fold cross-validation has each pair in both orders, which
    doubles the variance that independent test subjects would give. Two repeats are correlated
    by the probability that both separate a pair.
    """
    if cv == "holdout":
        test_fraction = 1 / HOLDOUT_FOLD_COUNT
        single_inflation, correlation = 1.0, 2 * test_fraction * (1 - test_fraction)
    else:
        single_inflation, correlation = 2.0, 1.0 if cv == "site" else 1 - 1 / n_folds
    return single_inflation * (correlation + (1 - correlation) / n_repeats)
