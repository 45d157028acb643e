"""The columns that are used as label, covariates and strata, and how their cells are read."""

import numpy as np
import pytest

from tdamci_bids.errors import InvalidDataError, UsageError
from tdamci_bids.group.cohort.in_memory import build_cohort
from tdamci_bids.group.cohort.subjects import ExclusionCode
from tests.support.cohorts import ToyStudy, get_exclusion_codes

COLUMNS = {
    "group": ["CN", "MCI"] * 6,
    "age": list(range(70, 82)),
    "sex": ["M", "M", "F"] * 4,
    "site": [1] * 6 + [2] * 6,
    "mean_fd": np.linspace(0.1, 0.3, 12),
}


def build_edited(options=None, **first_cells):
    """Build the cohort of `COLUMNS`, with the first cells of some columns replaced."""
    edited = {name: [*cells, *COLUMNS[name][len(cells) :]] for name, cells in first_cells.items()}
    return build_cohort(COLUMNS | edited, **options or {})


def rename_column(column, name):
    return {name if key == column else key: cells for key, cells in COLUMNS.items()}


def get_design(cohort):
    return cohort.covariate_matrix.tolist(), cohort.stratum_names, cohort.outcomes[0].key


@pytest.mark.parametrize(
    ("column", "name"),
    [
        *(("site", name) for name in ["SITE_ID", "Centre", "Center No.", "ScanSite", "Hospital"]),
        *(("age", name) for name in ["AGE_AT_SCAN", "Age (years)", "AgeYrs", "age_bl", "scan.age"]),
        *(("sex", name) for name in ["PTGENDER", "Gender", "Sex (M/F)", "sex_at_birth"]),
        *(("mean_fd", name) for name in ["func_mean_fd", "FDMean", "Mean FD (mm)", "fd_mean"]),
    ],
)
def test_select_variables_alias_gives_the_clean_design(column, name):
    assert get_design(build_cohort(rename_column(column, name))) == get_design(build_edited())


def test_describe_decisions_names_the_columns_in_use():
    lines = build_cohort(rename_column("site", "SITE_ID")).describe_decisions()
    assert any(line.startswith("Strata") and "site_id" in line.lower() for line in lines)


@pytest.mark.parametrize(
    ("column", "name", "flag"),
    [
        ("site", "site_of_enrolment", "--strata"),
        ("age", "age_months", "--covariates"),
        ("sex", "reported_gender", "--covariates"),
        ("mean_fd", "motion", "--covariates"),
    ],
)
def test_select_variables_possible_alias_asks(column, name, flag):
    with pytest.raises(InvalidDataError, match=f"{name}.*{flag}"):
        build_cohort(rename_column(column, name))


def test_select_variables_two_different_site_columns_ask():
    with pytest.raises(InvalidDataError, match="site_id or centre"):
        build_cohort(rename_column("site", "SITE_ID") | {"Centre": list("abc") * 4})


def test_select_variables_two_equivalent_site_columns_are_one():
    cohort = build_cohort(rename_column("site", "SITE_ID") | {"site_name": list("aaaaaabbbbbb")})
    assert cohort.strata.tolist() == [0] * 6 + [1] * 6


def test_select_variables_explicit_strata_need_no_guess():
    columns = rename_column("site", "SITE_ID") | {"Centre": list("abc") * 4}
    assert build_cohort(columns, strata=["Centre"]).strata_columns == ("centre",)


def test_select_variables_ignores_age_at_onset():
    cohort = build_cohort(rename_column("age", "age_at_onset"))
    assert [covariate.column for covariate in cohort.covariates] == ["sex", "mean_fd"]


def test_select_variables_outcome_is_no_default_covariate():
    cohort = build_cohort(rename_column("age", "AGE_AT_SCAN"), outcome="AGE_AT_SCAN")
    assert [covariate.column for covariate in cohort.covariates] == ["sex", "mean_fd"]


def test_select_variables_outcome_as_covariate_is_refused():
    with pytest.raises(UsageError):
        build_cohort(COLUMNS, outcome="age", covariates=["age"])


@pytest.mark.parametrize("code", ["999", "-1", "-4", "-9999", "0", ".", "NA"])
def test_select_variables_missing_age_code_is_nan(code):
    ages = build_edited(age=[code]).covariate_matrix[:, 0]
    np.testing.assert_array_equal(ages, [np.nan, *range(71, 82)])


@pytest.mark.parametrize("cell", ["710", "seventy", "1950-03-01"])
def test_select_variables_impossible_age_names_the_subject(cell):
    with pytest.raises(InvalidDataError, match=f"sub-0001.*{cell}"):
        build_edited(age=[cell])


def test_select_variables_unused_column_may_be_malformed():
    assert build_edited({"covariates": ["none"]}, age=["seventy"]).covariates == ()


def test_select_variables_spellings_give_the_clean_design():
    cohort = build_edited(sex=["Male", "m", "female"], site=["1.0", "01"], group=["cn", "MCI."])
    assert get_design(cohort) == get_design(build_edited())


def test_select_variables_mixed_sex_codings_list_the_levels():
    with pytest.raises(InvalidDataError, match="1, F, M"):
        build_edited(sex=["1"])


def test_select_variables_na_label_is_missing():
    cohort = build_edited(group=["NA"] * 4)
    assert list(get_exclusion_codes(cohort).values()) == [ExclusionCode.NO_LABEL] * 4


def test_select_variables_na_label_named_by_contrast_is_a_group():
    cohort = build_edited({"contrast": [("NA", "MCI")]}, group=["NA"] * 4)
    assert cohort.outcomes[0].y.tolist() == [0] * 4 + [1] * 4


@pytest.mark.parametrize("scores", [COLUMNS["age"], [27, 28, 29, 30] * 3])
def test_select_variables_score_as_group_column_names_outcome(scores):
    with pytest.raises(InvalidDataError, match="--outcome mmse"):
        build_cohort({"mmse": scores}, group_column="mmse")


def test_select_variables_numbered_groups_are_groups():
    assert len(build_cohort({"group": [0, 0.5, 1, 2] * 3}).outcomes) == 7


def test_select_variables_accepts_an_unused_duplicated_column(tmp_path):
    study = ToyStudy(tmp_path)
    study.add_columns(note=list("ab") * 6, Note=list("cd") * 6)
    assert len(study.assemble_cohort().included_subjects) == 12


def test_select_variables_refuses_a_used_duplicated_column(tmp_path):
    study = ToyStudy(tmp_path)
    study.add_columns(age=range(60, 72), Age=range(62, 74))
    with pytest.raises(InvalidDataError, match="age"):
        study.assemble_cohort()


@pytest.mark.parametrize(
    ("conditions", "expected_ages"),
    [
        (["age<78"], range(70, 78)),
        (["age <= 78"], range(70, 79)),
        (["age>73"], range(74, 82)),
        (["age>=72", "age<80,5"], range(72, 81)),
        (["site=01"], range(70, 76)),
        (["site=1", "site=2", "age!=70.0"], range(71, 82)),
        (["sex==male"], [70, 71, 73, 74, 76, 77, 79, 80]),
    ],
)
def test_where_keeps_the_subjects_who_meet_every_condition(conditions, expected_ages):
    cohort = build_cohort(COLUMNS, where=conditions)
    assert cohort.covariate_matrix[:, 0].tolist() == list(expected_ages)


def test_where_missing_code_fails_a_comparison():
    cohort = build_edited({"where": ["age>65"]}, age=["999"])
    assert get_exclusion_codes(cohort) == {"sub-0001": ExclusionCode.WHERE}


@pytest.mark.parametrize(
    ("condition", "error_type"),
    [
        ("age", UsageError),
        ("age>old", UsageError),
        ("sex>1", InvalidDataError),
        ("x=1", InvalidDataError),
    ],
)
def test_where_invalid_condition_is_refused(condition, error_type):
    with pytest.raises(error_type):
        build_cohort(COLUMNS, where=[condition])
