import numpy as np
import pytest

from tdamci_bids.learn.splitters import assign_folds, compute_variance_inflation
from tests.support.models import build_confounds

Y = np.arange(100) < 30
SITES = np.random.default_rng(6).integers(0, 17, 100)


def assign_fold_ids(cv, y=Y, seed=0):
    confounds = build_confounds(100, sites=SITES)
    return assign_folds(y, confounds, cv=cv, n_folds=5, rng=np.random.default_rng(seed))


def test_assign_folds_by_subject_gives_equal_positive_counts():
    assert np.bincount(assign_fold_ids("person"), weights=Y).tolist() == [6] * 5


def test_assign_folds_by_site_keeps_each_site_in_one_fold():
    assert len(set(zip(SITES, assign_fold_ids("site"), strict=True))) == len(set(SITES))


def test_assign_folds_by_site_gives_similar_sizes():
    assert np.ptp(np.bincount(assign_fold_ids("site"))) < 10


def test_assign_folds_holdout_tests_20_percent_of_each_class():
    assert np.bincount(Y[assign_fold_ids("holdout") == 0]).tolist() == [14, 6]


def test_assign_folds_continuous_outcome_gives_similar_means():
    y = np.random.default_rng(0).permutation(100).astype(float)
    assert np.ptp(np.bincount(assign_fold_ids("person", y), weights=y) / 20) < 2


@pytest.mark.parametrize(("cv", "n_repeats"), [("person", 1), ("person", 5), ("holdout", 4)])
def test_compute_variance_inflation_matches_pair_count(cv, n_repeats):
    """Under the null hypothesis, a statistic's variance is the sum of its squared pair weights."""
    fold_ids = np.array([assign_fold_ids(cv, seed=seed) for seed in range(n_repeats)])[:, :, None]
    is_pair = (fold_ids >= 0) & (fold_ids != fold_ids.transpose(0, 2, 1))
    weights = is_pair.mean(axis=0)
    expected = ((weights + weights.T) ** 2).sum() / 2 / is_pair[0].sum()
    actual = compute_variance_inflation(cv=cv, n_folds=5, n_repeats=n_repeats)
    assert actual == pytest.approx(expected, rel=0.1)
