"""The outcomes that the options request, and the strata and covariates that go with them."""

import dataclasses
import json

import numpy as np
import pytest

from tdamci_bids.errors import EmptySelectionError, InvalidDataError, UsageError
from tdamci_bids.group.cohort.in_memory import build_cohort
from tdamci_bids.group.cohort.strata import Stratification
from tdamci_bids.group.outcomes import OutcomeKind, build_continuous_outcome
from tdamci_bids.stats.nuisance import expand_motion

GROUPS = {"group": ["LMCI", "CN", "EMCI"] * 4}
SESSIONS = ("1", "2")


def get_names(cohort):
    return [outcome.name for outcome in cohort.outcomes]


def test_build_outcomes_every_pair_and_omnibus_with_controls_first():
    expected = ["CN vs EMCI", "CN vs LMCI", "EMCI vs LMCI", "omnibus"]
    assert get_names(build_cohort(GROUPS)) == expected


def test_build_outcomes_pair_has_only_its_subjects():
    assert build_cohort(GROUPS).outcomes[0].subject_indices.tolist() == [1, 2, 4, 5, 7, 8, 10, 11]


def test_tested_columns_of_the_omnibus_are_indicators():
    assert build_cohort(GROUPS).outcomes[-1].tested_columns.tolist() == [[0, 1], [0, 0], [1, 0]] * 4


def test_build_outcomes_pooled_contrast():
    (outcome,) = build_cohort(GROUPS, contrast=[("cn", "EMCI+LMCI")]).outcomes
    assert (outcome.name, outcome.y.tolist()) == ("CN vs EMCI+LMCI", [1, 0, 1] * 4)


def test_build_outcomes_trend_follows_the_given_order():
    (outcome,) = build_cohort(GROUPS, trend=["EMCI", "LMCI", "CN"]).outcomes
    assert (outcome.kind, outcome.y.tolist()) == (OutcomeKind.TREND, [1, 2, 0] * 4)


def test_build_outcomes_continuous_omits_missing_values():
    (outcome,) = build_cohort({"MMSE": [30, -4, 28, None, 27, 26, 25, 24]}, outcome="MMSE").outcomes
    assert (outcome.name, outcome.y.tolist()) == ("MMSE", [30, 28, 27, 26, 25, 24])


@pytest.mark.parametrize(
    ("columns", "options", "expected"),
    [
        ({"age": range(70, 78)}, {}, ["change"]),
        ({"group": ["patient"] * 8}, {}, ["change"]),
        ({"group": ["CN", "MCI"] * 4}, {}, ["change", "CN vs MCI"]),
        ({"age": range(70, 78)}, {"outcome": "age"}, ["change", "age"]),
    ],
)
def test_build_outcomes_under_change(columns, options, expected):
    assert get_names(build_cohort(columns, change=SESSIONS, **options)) == expected


@pytest.mark.parametrize(
    ("columns", "options", "error_type"),
    [
        ({"group": ["CN"] * 8}, {}, EmptySelectionError),
        ({"group": ["CN"] * 8 + ["MCI"] * 2}, {}, InvalidDataError),
        (GROUPS, {"contrast": [("CN", "AD")]}, EmptySelectionError),
        (GROUPS, {"contrast": [("CN", "CN+EMCI")]}, UsageError),
        (GROUPS, {"trend": ["CN", "EMCI"]}, UsageError),
        (GROUPS, {"trend": ["CN", "EMCI", "LMCI"], "outcome": "group"}, UsageError),
        (GROUPS, {"outcome": "group"}, InvalidDataError),
        ({"mmse": [30] * 8}, {"outcome": "mmse"}, InvalidDataError),
        ({"mmse": [30, 29, 28]}, {"outcome": "mmse"}, InvalidDataError),
        ({"group": list("ab") * 4, "site": list("xy") * 4}, {}, InvalidDataError),
    ],
)
def test_build_cohort_untestable_question_is_refused(columns, options, error_type):
    with pytest.raises(error_type):
        build_cohort(columns, **options)


def test_describe_decisions_warns_when_adni3_patients_are_left_out():
    cohort = build_cohort(
        {"group": ["CN", "EMCI", "LMCI", "MCI"] * 3}, contrast=[("CN", "EMCI+LMCI")]
    )
    assert any("EMCI+LMCI+MCI" in line for line in cohort.describe_decisions())


def test_stratification_labels_of_a_continuous_outcome_are_quartiles():
    outcome = build_continuous_outcome("age", np.arange(12.0))
    assert outcome.stratification_labels.tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3]


@pytest.mark.parametrize(("other", "expected"), [(2.2, 2), (2.1, 2), (2.01, 2), (2.001, 1)])
def test_strata_separate_repetition_times_that_differ(other, expected):
    cohort = build_cohort({"group": list("ab") * 6}, repetition_times=np.repeat([2.0, other], 6))
    assert len(set(cohort.strata)) == expected


def test_build_cohort_groups_at_different_repetition_times_are_refused():
    with pytest.raises(InvalidDataError):
        build_cohort({"group": list("ab") * 6}, repetition_times=np.tile([2.0, 2.1], 6))


def test_strata_separate_subjects_whose_site_changes_between_sessions():
    cohort = build_cohort(
        {"site": ["x"] * 8}, followup_columns={"site": list("xxxxyyyy")}, change=SESSIONS
    )
    assert cohort.strata.tolist() == [0] * 4 + [1] * 4


@pytest.fixture(scope="module")
def small_sites_cohort():
    """One site of 10 subjects, and 15 sites of two."""
    sites = ["large"] * 10 + [f"s{index // 2}" for index in range(30)]
    return build_cohort({"group": list("ab") * 20, "site": sites})


def test_strata_pool_small_sites(small_sites_cohort):
    expected = ("TR 2 s, site large",) * 10 + ("TR 2 s, small sites",) * 30
    assert small_sites_cohort.stratum_names == expected


def test_clusters_keep_the_sites_of_pooled_subjects(small_sites_cohort):
    _, counts = np.unique(small_sites_cohort.clusters, return_counts=True)
    assert counts.tolist() == [10] + [2] * 15


def test_stratification_survives_json(small_sites_cohort):
    stratification = small_sites_cohort.stratification
    fields = json.loads(json.dumps(dataclasses.asdict(stratification)))
    assert Stratification.from_json(fields) == stratification


def test_covariate_matrix_expands_motion():
    mean_fd = np.linspace(0.05, 0.4, 24)
    cohort = build_cohort({"group": list("ab") * 12, "mean_fd": mean_fd})
    np.testing.assert_allclose(cohort.covariate_matrix, expand_motion(mean_fd))


def test_difference_matrix_is_the_second_sessions_motion_minus_the_first():
    first, second = np.linspace(0.05, 0.4, 8), np.full(8, 0.2)
    cohort = build_cohort({"mean_fd": first}, followup_columns={"mean_fd": second}, change=SESSIONS)
    np.testing.assert_allclose(cohort.difference_matrix[:, 0], second - first, atol=1e-12)
