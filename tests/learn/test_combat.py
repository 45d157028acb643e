import numpy as np
import pandas as pd
import pytest
from neuroCombat import neuroCombat

from tdamci_bids.learn.combat import fit_combat

SITES = np.repeat(["a", "b", "c"], [8, 15, 30])


@pytest.fixture
def centered():
    rng = np.random.default_rng(0)
    site_indices = np.unique(SITES, return_inverse=True)[1]
    scales = rng.uniform(0.5, 2, (3, 40))[site_indices]
    values = scales * rng.normal(size=(len(SITES), 40)) + rng.normal(size=(3, 40))[site_indices]
    return values - values.mean(axis=0)


def test_fit_combat_matches_neurocombat(centered):
    expected = neuroCombat(centered.T, pd.DataFrame({"site": SITES}), "site")["data"].T
    fit_combat(centered, SITES).remove_site_effects(centered, SITES)
    np.testing.assert_allclose(centered, expected, atol=1e-3)


def test_fit_combat_ignores_subject_without_values(centered):
    padded = np.vstack([centered, np.full(40, np.nan)])
    actual = fit_combat(padded, np.append(SITES, "a"))
    np.testing.assert_allclose(actual.shifts, fit_combat(centered, SITES).shifts)


def test_remove_site_effects_leaves_unseen_site_unchanged(centered):
    actual = centered.copy()
    fit_combat(centered, SITES).remove_site_effects(actual, np.full(len(SITES), "new"))
    np.testing.assert_array_equal(actual, centered)


def test_fit_combat_skips_site_of_one_subject(centered):
    assert fit_combat(centered, np.append(SITES[:-1], "d")).sites.tolist() == ["a", "b", "c"]
