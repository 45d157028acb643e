"""The `difference` question, through the calibration benchmark's code on a small simulated pool."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

from benchmarks import calibration
from benchmarks import calibration_designs as designs
from benchmarks.calibration_pool import ScanPool, ScanVersion
from tdamci_bids.atlas import load_dosenbach_atlas
from tdamci_bids.group.cohort.in_memory import build_cohort
from tdamci_bids.group.difference import correct_differences, list_tested_regions
from tdamci_bids.group.summary import Question, build_summary_rows
from tdamci_bids.simulate.cohort import simulate_subject_timeseries

SCAN_COUNT = 130
SIMULATION_COUNT = 60
MAX_NULL_RATE = 0.13  # 5 % plus 2.8 standard errors
PLANTED = designs.PLANTED_NETWORK

has_claim = partial(calibration.has_claim, permutation_count=99)
list_claims = partial(calibration.list_claims, permutation_count=99)
run_tests = partial(calibration.run_tests, permutation_count=99)


def amplify_first_region(timeseries, atlas, rng):
    return timeseries * np.where(np.arange(len(atlas)) == atlas.members[PLANTED][0], 2, 1)


# Only the planted network is recomputed, so the scan scale does not carry the effect to others.
ONE_REGION = ScanVersion("one_region", amplify_first_region, (PLANTED,), changes_graphs=False)
# Five short, noisy time series need a stronger oscillation than the benchmark's.
add_oscillation = partial(designs.add_oscillation, amplitude=8)
OSCILLATION = ScanVersion("oscillation", add_oscillation, (PLANTED,))
LINEAR_OSCILLATION = ScanVersion("linear", partial(add_oscillation, is_linear=True), (PLANTED,))


@pytest.fixture(scope="module")
def pool():
    """Scans of three small networks; age and motion each scale one ROI."""
    rng = np.random.default_rng(0)
    full_atlas = load_dosenbach_atlas()
    indices = [full_atlas.members[network][:5] for network in ("CB", "DMN", PLANTED)]
    atlas = full_atlas.subset(np.concatenate(indices))
    age_scores, motion_scores = rng.normal(size=(2, SCAN_COUNT))
    timeseries = [simulate_subject_timeseries(atlas, 60, rng) for _ in range(SCAN_COUNT)]
    for scan, *scores in zip(timeseries, age_scores, motion_scores, strict=True):
        scan[:, [0, 5]] *= np.exp(0.2 * np.array(scores))
    phenotypes = pd.DataFrame(
        {
            "age": 70 + 5 * age_scores,
            "sex": rng.choice(["F", "M"], SCAN_COUNT),
            "site": rng.choice(["north", "south"], SCAN_COUNT),
            "mean_fd": 0.15 * np.exp(0.5 * motion_scores),
        }
    )
    return ScanPool(timeseries, phenotypes, atlas, n_volumes=60)


def draw_planted(pool, version, **options):
    return designs.draw_planted_groups(pool, np.random.default_rng(1), version, **options)


def summarize(study, **options):
    results = run_tests(study, 0)
    return pd.DataFrame(
        build_summary_rows(study.cohort, study.pool.feature_keys, results, **options)
    )


@pytest.mark.integration
@pytest.mark.parametrize(
    "draw_study",
    [
        designs.draw_three_groups,
        designs.draw_motion_labels,
        designs.draw_unequal_spread,
        designs.draw_small_sites,
        designs.draw_confounded_outcome,
        designs.draw_random_trend,
        designs.draw_random_visits,
    ],
)
def test_summary_rarely_makes_any_claim_in_null_design(pool, draw_study):
    def has_any_claim(study, seed):
        return bool(list_claims(study, seed))

    rate = calibration.measure_rate(pool, draw_study, has_any_claim, SIMULATION_COUNT)
    assert rate <= MAX_NULL_RATE


@pytest.mark.integration
@pytest.mark.parametrize(
    ("draw_study", "column"),
    [(designs.draw_motion_labels, "mean_fd"), (designs.draw_confounded_outcome, "age")],
)
def test_difference_is_found_without_confounding_covariate(pool, draw_study, column):
    def evaluate(study, seed):
        return has_claim(designs.replace_columns(study, **{column: None}), seed)

    assert calibration.measure_rate(pool, draw_study, evaluate, 10) >= 0.8


@pytest.fixture(scope="module")
def region_findings(pool):
    """The significant ROIs of each of 40 studies with one amplified ROI."""
    regions = None
    findings = []
    for seed in range(40):
        study = designs.draw_planted_groups(pool, np.random.default_rng(seed), ONE_REGION)
        regions = regions or list_tested_regions(study.cohort, pool.feature_keys)
        (result,) = run_tests(study, seed, include_regions=True)
        findings.append({regions[i][1] for i in np.flatnonzero(result.regions.p_corrected < 0.05)})
    return findings


@pytest.mark.integration
def test_region_tests_find_planted_region(pool, region_findings):
    planted_region = pool.atlas.names[pool.atlas.members[PLANTED][0]]
    assert all(planted_region in findings for findings in region_findings)


@pytest.mark.integration
def test_region_tests_rarely_find_region_of_another_network(pool, region_findings):
    planted_regions = {pool.atlas.names[index] for index in pool.atlas.members[PLANTED]}
    assert np.mean([bool(findings - planted_regions) for findings in region_findings]) <= 0.1


@pytest.mark.integration
@pytest.mark.parametrize(
    ("baseline", "version", "expected"),
    [
        (designs.ORIGINAL, ONE_REGION, Question.AMPLITUDE),
        (LINEAR_OSCILLATION, OSCILLATION, Question.SHAPE),
    ],
)
def test_summary_attributes_planted_difference(pool, baseline, version, expected):
    claims = list_claims(draw_planted(pool, version, baseline=baseline), 0)
    assert {row["question"] for row in claims} & {Question.AMPLITUDE, Question.SHAPE} == {expected}


@pytest.mark.integration
def test_summary_localizes_planted_network(pool):
    claims = list_claims(draw_planted(pool, ONE_REGION), 0)
    assert [row["network"] for row in claims if row["question"] == Question.NETWORK] == [PLANTED]


@pytest.mark.integration
@pytest.mark.parametrize("draw_study", [designs.draw_planted_slope, designs.draw_random_visits])
def test_signed_effect_has_planted_sign_and_network(pool, draw_study):
    study = draw_study(pool, np.random.default_rng(2), version=ONE_REGION)
    assert calibration.evaluate_signed_effect(study, 0) == (True, True)


@pytest.mark.integration
def test_gated_p_values_are_never_below_their_contrast(pool):
    study = designs.draw_three_groups(pool, np.random.default_rng(3))
    for result in run_tests(study, 0, include_regions=True):
        families = [result.amplitude, result.shape, result.networks, result.keys, result.regions]
        smallest = min(family.p_corrected.min() for family in families)
        assert smallest >= result.difference.p_corrected[0]


@pytest.mark.integration
@pytest.mark.parametrize(
    ("unknown_count", "covariates", "expected"),
    [
        (0, (), []),
        (30, (), [[30, "unknown"]]),
        (100, (), [[100, "unknown"]]),
        (0, ("age",), [[100, "not_a_covariate"]]),
    ],
)
def test_summary_counts_subjects_not_adjusted_for_motion(pool, unknown_count, covariates, expected):
    study = designs.draw_random_groups(pool, np.random.default_rng(4))
    mean_fd = np.where(np.arange(100) < unknown_count, np.nan, study.columns["mean_fd"])
    study = replace(
        designs.replace_columns(study, mean_fd=mean_fd), options={"covariates": covariates}
    )
    rows = summarize(study).query("question == 'unadjusted_motion'")
    assert rows[["n", "detail"]].to_numpy().tolist() == expected


@pytest.mark.integration
def test_summary_names_group_that_varies_more(pool):
    study = designs.draw_random_groups(pool, np.random.default_rng(5))
    factors = np.where(study.columns["group"] == "A", 3.0, 1.0)[:, None]
    mean_weights = np.full(study.weights.shape, 1 / len(pool))
    study = replace(study, weights=mean_weights + factors * (study.weights - mean_weights))
    (row,) = summarize(study).query("question == 'dispersion'").itertuples()
    assert (row.p, row.detail) == (0.01, "A")


@pytest.mark.integration
def test_summary_excluded_effect_is_largest_interval_end(pool):
    common = {"contrast": "A vs B", "filtration": "rips", "dimension": 0, "n": 100, "p": 0.5}
    common |= {"measure": "total_persistence", "p_corrected": 1, "estimate": 0.0}
    effect_rows = [
        common | {"network": "CB", "region": "all", "low": -0.6, "high": 0.2},
        common | {"network": "DMN", "region": "all", "low": -0.3, "high": 0.5},
        common | {"network": "DMN", "region": "vmPFC 1", "low": -0.9, "high": 0.9},
    ]
    study = designs.draw_random_groups(pool, np.random.default_rng(6))
    rows = summarize(study, effect_rows=effect_rows).query("question == 'excluded_effect'")
    assert rows.estimate.tolist() == [0.6]


@pytest.mark.parametrize(
    ("options", "p_values", "expected"),
    [
        ({}, [0.001, 0.5, 0.03, 0.02], [0.02, 0.5, 0.03, 0.02]),
        ({}, [0.001, 0.5, 0.03, 0.2], [0.2, 0.5, 0.2, 0.2]),
        ({"contrast": (("A", "B"),)}, [0.03], [0.03]),
        ({"contrast": (("A", "B"),), "change": ("1", "2")}, [0.01, 0.03], [0.02, 0.06]),
    ],
)
def test_correct_differences_covers_all_outcomes(options, p_values, expected):
    cohort = build_cohort({"group": list("ABC") * 5}, **options)
    np.testing.assert_allclose(correct_differences(cohort.outcomes, np.array(p_values)), expected)
