import numpy as np
import pytest

from tdamci_bids.learn.confounds import decompose_design, fit_confound_encoder
from tdamci_bids.learn.preprocessing import fit_preprocessor
from tests.support.models import build_confounds, build_empty_design

SITES = np.repeat(["a", "b", "c"], [10, 18, 2])
AGES = np.random.default_rng(0).normal(70, 8, 30)
CONFOUNDS = build_confounds(30, covariates=AGES, sites=SITES)
ENCODER = fit_confound_encoder(CONFOUNDS)
DESIGN = decompose_design(ENCODER.transform(CONFOUNDS))


@pytest.fixture
def block():
    noise = np.random.default_rng(1).normal(size=(30, 8))
    return noise + 0.2 * AGES[:, None] + 3 * (SITES == "a")[:, None]


@pytest.mark.parametrize("design", [DESIGN, build_empty_design(30)], ids=["regression", "none"])
@pytest.mark.parametrize("harmonize", [True, False])
def test_transform_reproduces_training_features_with_missing_values(block, design, harmonize):
    block[[0, 3, 12], 2] = np.nan
    preprocessor, expected = fit_preprocessor(block, SITES, design, harmonize=harmonize)
    np.testing.assert_allclose(
        preprocessor.transform(block, SITES, design.matrix), expected, atol=1e-5
    )


def test_fit_preprocessor_returns_least_squares_residuals(block):
    confounds = np.column_stack([np.ones(28), AGES[:28], SITES[:28] == "a"])
    residuals = block[:28] - confounds @ np.linalg.lstsq(confounds, block[:28])[0]
    training = CONFOUNDS.select_subjects(np.arange(28))
    design = decompose_design(fit_confound_encoder(training).transform(training))
    _, actual = fit_preprocessor(block[:28], SITES[:28], design, harmonize=False)
    np.testing.assert_allclose(actual, residuals / residuals.std(axis=0), atol=1e-4)


def test_fit_preprocessor_drops_feature_that_confounds_explain(block):
    block[:, 0] = AGES
    assert not fit_preprocessor(block, SITES, DESIGN, harmonize=False)[1][:, 0].any()


def test_fit_preprocessor_copies_missing_value_from_donor(block):
    block[0, 2] = np.nan
    _, features = fit_preprocessor(
        block, SITES, DESIGN, harmonize=False, donor_rng=np.random.default_rng(0)
    )
    assert features[0, 2] in features[1:, 2]


@pytest.mark.parametrize("site", ["unseen", "c"], ids=["unseen site", "rare site"])
def test_confound_encoder_gives_training_average_for_unknown_values(site):
    assert not ENCODER.transform(build_confounds(1, covariates=[np.nan], sites=[site])).any()
