import numpy as np
import pytest
from statsmodels.regression.linear_model import OLS

from tdamci_bids.stats import studentized
from tdamci_bids.stats.design import build_design, build_mean_design
from tdamci_bids.stats.effects import compute_effects
from tdamci_bids.stats.studentized import PermutedDesign

SUBJECT_COUNT = 40
STRATA = np.arange(SUBJECT_COUNT) % 3
GROUPS = (np.arange(SUBJECT_COUNT) % 4 == 0).astype(float)
COVARIATES = np.random.default_rng(0).normal(size=(SUBJECT_COUNT, 2))
NUISANCE = np.column_stack([np.eye(3)[STRATA], COVARIATES])


def permute_outcome(outcome):
    return PermutedDesign(build_design(outcome[:, None], STRATA, COVARIATES), 99, 0)


def draw_measures(count, seed=1):
    return np.random.default_rng(seed).normal(size=(SUBJECT_COUNT, count)) + COVARIATES[:, :1]


@pytest.mark.parametrize(
    ("permuted_design", "model"),
    [
        (permute_outcome(GROUPS), np.column_stack([GROUPS, NUISANCE])),
        (permute_outcome(np.arange(40.0)), np.column_stack([np.arange(40), NUISANCE])),
        (
            PermutedDesign(build_mean_design(COVARIATES), 99, 0),
            np.column_stack([np.ones(SUBJECT_COUNT), COVARIATES]),
        ),
    ],
    ids=["groups", "slope", "mean"],
)
def test_effects_match_statsmodels(permuted_design, model):
    measures = 7 * draw_measures(3) + 2
    measures[:5, 1] = np.nan
    effects = compute_effects(measures, permuted_design)
    for index, values in enumerate(measures.T):
        standardized = values / np.nanstd(values, ddof=1)
        fit = OLS(standardized, model, missing="drop").fit(cov_type="HC2", use_t=True)
        np.testing.assert_allclose(
            [getattr(effects, name)[index] for name in ("n", "estimate", "low", "high", "p")],
            [fit.nobs, fit.params[0], *fit.conf_int()[0], fit.pvalues[0]],
        )


@pytest.mark.parametrize("value", [0.0, 0.1, np.nan])
def test_effects_of_constant_or_missing_measure_are_nan(value):
    measures = draw_measures(2)
    measures[:, 0] = value
    effects = compute_effects(measures, permute_outcome(GROUPS))
    assert np.isnan(effects.p_corrected).tolist() == [True, False]


def test_effects_find_planted_measure_alone():
    measures = draw_measures(50)
    measures[:, 7] -= 4 * GROUPS
    effects = compute_effects(measures, permute_outcome(GROUPS))
    assert np.flatnonzero(effects.p_corrected < 0.05).tolist() == [7]


def test_effects_control_family_wise_error_rate():
    permuted_design = permute_outcome(GROUPS)
    results = [compute_effects(draw_measures(30, seed), permuted_design) for seed in range(150)]
    corrected_rate = np.mean([effects.p_corrected.min() <= 0.05 for effects in results])
    uncorrected_rate = np.mean([effects.p.min() <= 0.05 for effects in results])
    assert corrected_rate <= 0.1 < uncorrected_rate


def test_effects_are_independent_of_chunk_size(monkeypatch):
    permuted_design = permute_outcome(GROUPS)
    expected = compute_effects(draw_measures(20), permuted_design).p_corrected
    monkeypatch.setattr(studentized, "MAX_CHUNK_VALUES", 300)
    actual = compute_effects(draw_measures(20), permuted_design).p_corrected
    np.testing.assert_array_equal(actual, expected)
