import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter1d

from tdamci_bids.group.cohort.duplicates import find_duplicate_scans, find_same_subject_scans


def simulate_scans(seed, count=20, n_regions=12):
    """Return smooth scans with a global signal, which share a drift and a spike."""
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(count, 100, n_regions)) + rng.normal(size=(count, 100, 1))
    shared = np.linspace(0, 300, 100) + 100 * (np.arange(100) == 50)
    return list(1000 + gaussian_filter1d(noise, 1, axis=1) + shared[:, None])


def censor_middle(timeseries):
    return np.where((np.abs(np.arange(len(timeseries)) - 50) < 8)[:, None], np.nan, timeseries)


COPIES = {
    "rounded": lambda x: x.round(2),
    "percent": lambda x: 100 * (x / x.mean(axis=0) - 1),
    "z-scored": lambda x: (x - x.mean(axis=0)) / x.std(axis=0),
    "dummy scans dropped": lambda x: x[4:],
    "non-steady volumes added": lambda x: np.vstack([x[:1] * 3, x[:1] * 2, x]),
    "first part": lambda x: x[:40],
    "last part": lambda x: x[-40:],
    "censored": censor_middle,
    "missing region": lambda x: np.where(np.arange(12) == 3, np.nan, x),
}


@pytest.mark.parametrize("copy", COPIES)
def test_find_duplicate_scans_finds_an_edited_copy(copy):
    scans = simulate_scans(0)
    assert find_duplicate_scans([*scans, COPIES[copy](scans[3])]) == [(3, 20)]


@pytest.mark.parametrize("n_regions", [4, 12, 160])
def test_find_duplicate_scans_shared_artifacts_are_no_copy(n_regions):
    assert find_duplicate_scans(simulate_scans(1, 150, n_regions)) == []


def simulate_subject_scans(subject_indices, seed):
    """Return a scan for each index, from a common connectivity plus that subject's own."""
    rng = np.random.default_rng(seed)
    mixing = rng.normal(size=(10, 60)) + 0.6 * rng.normal(size=(max(subject_indices) + 1, 10, 60))
    return [
        rng.normal(size=(150, 10)) @ mixing[index] + 2 * rng.normal(size=(150, 60))
        for index in subject_indices
    ]


def test_find_same_subject_scans_finds_a_second_scan():
    assert find_same_subject_scans(simulate_subject_scans([*range(30), 4], 0)) == [(4, 30)]


def test_find_same_subject_scans_shared_missing_regions_are_no_match():
    scans = simulate_subject_scans(range(30), 1)
    for scan in scans[:2]:
        scan[:, :20] = np.nan
    assert find_same_subject_scans(scans) == []


@pytest.mark.integration
def test_find_same_subject_scans_on_real_retest_scans(get_real_dataset):
    paths = sorted(get_real_dataset("retest").glob("sub-*/ses-*/func/*_timeseries.tsv.gz"))
    pairs = find_same_subject_scans(pd.read_csv(path, sep="\t").to_numpy() for path in paths)
    is_same = [paths[first].parents[2] == paths[second].parents[2] for first, second in pairs]
    assert is_same == [True] * max(len(pairs), 37 // 2)
