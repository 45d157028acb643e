"""A small, seeded version of the prediction benchmark, on features that follow age and site."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from benchmarks import calibration_designs as designs
from benchmarks.calibration_pool import ScanPool, combine_correlations
from benchmarks.prediction import draw_studies, simulate_claims, simulate_coverage
from tdamci_bids.learn.tangent import project_to_tangent_space
from tests.support.datasets import SMALL_ATLAS

pytestmark = pytest.mark.integration

N_SCANS = 300
FEATURE_NAME = "rips/0/DMN"
RNG = np.random.default_rng(0)
SITES = RNG.integers(3, size=N_SCANS)
AGE_SCORES = RNG.normal(size=N_SCANS)
FEATURES = (
    RNG.normal(size=(N_SCANS, 45))
    + 0.4 * np.outer(AGE_SCORES, RNG.normal(size=45))
    + 0.5 * RNG.normal(size=(3, 45))[SITES]
)


class SimulatedPool(ScanPool):
    def get_features(self, version, variant="original"):
        return {FEATURE_NAME: FEATURES}


POOL = SimulatedPool(
    timeseries=[None] * N_SCANS,
    phenotypes=pd.DataFrame(
        {
            "age": 70 + 6 * AGE_SCORES,
            "sex": RNG.choice(["F", "M"], N_SCANS),
            "site": np.array(["a", "b", "c"])[SITES],
            "mean_fd": RNG.lognormal(-2, 0.4, N_SCANS),
        }
    ),
    atlas=SMALL_ATLAS,
    n_volumes=100,
)


@cache
def simulate_age_labels(deconfound):
    options = {"dimensions": [0], "repeats": 1, "deconfound": deconfound}
    return simulate_claims(draw_studies(POOL, designs.draw_age_labels, 60), "linear", **options)


@pytest.mark.parametrize("deconfound", ["regression", "none"])
def test_prediction_is_rarely_claimed_for_labels_from_age(deconfound):
    assert simulate_age_labels(deconfound)["prediction"] <= 0.075


def test_unadjusted_interval_claims_labels_from_age():
    assert simulate_age_labels("none")["unadjusted"] > 0.5


def test_adjusted_auc_interval_covers_true_auc():
    coverage = simulate_coverage(POOL, FEATURE_NAME, 0.15, count=150, repeats=1)["auc_adjusted"]
    assert 0.91 <= coverage <= 0.99  # 95 % with two standard errors


def test_combine_correlations_scales_the_tangent_spread_and_keeps_the_mean():
    rng = np.random.default_rng(0)
    scans = rng.normal(size=(200, 60, 12)) + rng.normal(size=(200, 60, 1))
    matrices = np.array([np.corrcoef(scan.T) for scan in scans])
    weights = 1.25 * np.eye(len(scans)) - 0.25 / len(scans)
    original, combined = (
        project_to_tangent_space(values, matrices.mean(axis=0))
        for values in (matrices, combine_correlations(matrices, weights))
    )
    np.testing.assert_allclose(combined.std(axis=0) / original.std(axis=0), 1.25, atol=0.03)
    np.testing.assert_allclose(combined.mean(0), original.mean(0), atol=0.05 * original.std())
