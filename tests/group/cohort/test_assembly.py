"""The choice of each subject's scans, in training and in prediction."""

import pytest

from tdamci_bids.errors import EmptySelectionError, InvalidDataError
from tdamci_bids.group.cohort.prediction import assemble_prediction_subjects
from tdamci_bids.group.cohort.subjects import ExclusionCode
from tdamci_bids.io.files import write_text
from tdamci_bids.outputs.failures import record_failure
from tests.support.cohorts import ToyStudy, get_exclusion_codes, get_weights

TWO_SESSIONS = ["ses-1_task-rest", "ses-2_task-rest"]


@pytest.fixture
def study(tmp_path):
    return ToyStudy(tmp_path, ["task-rest_run-1"])


@pytest.fixture
def longitudinal_study(tmp_path):
    return ToyStudy(tmp_path, TWO_SESSIONS)


@pytest.mark.parametrize("aborted_length", [20, 50, 72])
@pytest.mark.parametrize("aborted_ids", [["sub-01"], ["sub-01", "sub-02"]])
def test_select_cohort_skips_an_aborted_run(study, aborted_length, aborted_ids):
    for subject_id in aborted_ids:
        study.add_scan(f"{subject_id}_task-rest_run-1", n_volumes=aborted_length)
        study.add_scan(f"{subject_id}_task-rest_run-2")
    cohort = study.assemble_cohort()
    assert (cohort.scans[0].name, cohort.sampling.n_volumes) == ("sub-01_task-rest_run-2", 80)


def test_select_cohort_skips_aborted_runs_of_most_subjects(study):
    for subject_id in study.subject_ids[:8]:
        study.add_scan(f"{subject_id}_task-rest_run-1", n_volumes=20)
        study.add_scan(f"{subject_id}_task-rest_run-2")
    assert study.assemble_cohort().sampling.n_volumes == 80


def test_select_cohort_skips_a_short_first_visit(longitudinal_study):
    longitudinal_study.add_scan("sub-01_ses-1_task-rest", n_volumes=40)
    assert [scan.session for scan in longitudinal_study.assemble_cohort().scans] == ["2"] + [
        "1"
    ] * 11


def test_select_cohort_keeps_the_baseline_when_every_later_visit_is_longer(longitudinal_study):
    for subject_id in longitudinal_study.subject_ids:
        longitudinal_study.add_scan(f"{subject_id}_ses-2_task-rest", n_volumes=200)
    assert {scan.session for scan in longitudinal_study.assemble_cohort().scans} == {"1"}


def test_select_cohort_excludes_a_subject_whose_only_scan_is_short(study):
    study.add_scan("sub-01_task-rest_run-1", n_volumes=60)
    assert get_exclusion_codes(study.assemble_cohort()) == {"sub-01": ExclusionCode.TOO_SHORT}


def test_describe_decisions_names_the_subject_who_limits_the_length(study):
    study.add_scan("sub-05_task-rest_run-1", n_volumes=78)
    (line,) = (
        line for line in study.assemble_cohort().describe_decisions() if "78 volumes" in line
    )
    assert "sub-05" in line


def test_select_cohort_unknown_session_order_asks_for_a_session(tmp_path):
    with pytest.raises(InvalidDataError, match="--session-label"):
        ToyStudy(tmp_path, ["ses-on_task-rest", "ses-off_task-rest"]).assemble_cohort()


def test_select_cohort_gives_each_exclusion_its_code(tmp_path):
    study = ToyStudy(tmp_path, n_subjects=18)
    study.add_columns(
        participant_id=[*study.subject_ids[:-1], "sub-98"],
        group=["n/a", "AD", *study.columns["group"][2:]],
        phase=["x", "x", "y", *"x" * 15],
    )
    study.add_scan("sub-04_task-rest", MeanFramewiseDisplacement=0.9)
    write_text(tmp_path / "exclude.txt", "sub-05")
    write_text(study.bids_directory / "sub-06/sub-06_sessions.tsv", "no header")
    record_failure(study.output_directory, "sub-99_task-rest", "damaged")
    cohort = study.assemble_cohort(where=["phase=x"], exclude=tmp_path / "exclude.txt")
    assert get_exclusion_codes(cohort) == {
        "sub-01": ExclusionCode.NO_LABEL,
        "sub-02": ExclusionCode.GROUP_TOO_SMALL,
        "sub-03": ExclusionCode.WHERE,
        "sub-04": ExclusionCode.MOTION,
        "sub-05": ExclusionCode.EXCLUSION_LIST,
        "sub-06": ExclusionCode.UNREADABLE_SESSIONS,
        "sub-18": ExclusionCode.NOT_IN_TABLE,
        "sub-98": ExclusionCode.NO_SCAN,
        "sub-99": ExclusionCode.SCAN_FAILED,
    }


def test_select_cohort_refuses_mixed_units(study):
    study.add_scan("sub-07_task-rest_run-1", Settings={"units": "scanner"})
    with pytest.raises(InvalidDataError, match="--units"):
        study.assemble_cohort()


def test_usable_scans_are_those_that_pass_quality_control(longitudinal_study):
    longitudinal_study.add_scan("sub-01_ses-2_task-rest", n_volumes=40)
    longitudinal_study.add_scan("sub-02_ses-2_task-rest", MeanFramewiseDisplacement=0.9)
    longitudinal_study.add_scan("sub-03_ses-2_task-rest", Settings={"units": "scanner"})
    usable_names = {scan.name for scan in longitudinal_study.assemble_cohort().usable_scans}
    assert longitudinal_study.scans.keys() - usable_names == {
        f"sub-0{number}_ses-2_task-rest" for number in "123"
    }


@pytest.mark.parametrize(
    ("copy_id", "expected"), [("sub-03", ["sub-03"]), ("sub-04", ["sub-01", "sub-04"])]
)
def test_select_cohort_excludes_a_copy_or_both_if_labels_differ(study, copy_id, expected):
    timeseries = study.scans["sub-01_task-rest_run-1"].timeseries.round(3)
    study.add_scan(f"{copy_id}_task-rest_run-1", timeseries=timeseries)
    assert get_exclusion_codes(study.assemble_cohort()) == dict.fromkeys(
        expected, ExclusionCode.DUPLICATE
    )


def test_select_cohort_finds_a_copy_that_replaces_a_scan_of_an_earlier_run(study):
    study.assemble_cohort()
    study.add_scan(
        "sub-03_task-rest_run-1", timeseries=study.scans["sub-01_task-rest_run-1"].timeseries
    )
    assert get_exclusion_codes(study.assemble_cohort()) == {"sub-03": ExclusionCode.DUPLICATE}


def test_scan_weights_under_combine_runs_skip_a_rejected_run(tmp_path):
    study = ToyStudy(tmp_path, [f"task-rest_run-{run}" for run in "1234"])
    study.add_scan("sub-01_task-rest_run-2", MeanFramewiseDisplacement=0.9)
    weights = get_weights(study.assemble_cohort(combine_runs=2).included_subjects[0])
    assert weights == {"sub-01_task-rest_run-1": 0.5, "sub-01_task-rest_run-3": 0.5}


def test_combine_runs_averages_motion(tmp_path):
    study = ToyStudy(tmp_path, ["task-rest_run-1", "task-rest_run-2"])
    study.add_scan("sub-01_task-rest_run-1", MeanFramewiseDisplacement=0.1)
    study.add_scan("sub-01_task-rest_run-2", MeanFramewiseDisplacement=0.3)
    assert study.assemble_cohort(combine_runs=2).mean_fd[0] == pytest.approx(0.2)


def test_combine_runs_never_joins_sessions(tmp_path):
    study = ToyStudy(
        tmp_path, ["ses-1_task-rest_run-1", "ses-1_task-rest_run-2", "ses-2_task-rest"]
    )
    del study.scans["sub-01_ses-1_task-rest_run-2"]
    assert get_exclusion_codes(study.assemble_cohort(combine_runs=2)) == {
        "sub-01": ExclusionCode.TOO_FEW_RUNS
    }


def test_scan_weights_under_change_are_negative_for_the_session_named_first(longitudinal_study):
    subject = longitudinal_study.assemble_cohort(change=["ses-2", "01"]).included_subjects[0]
    assert get_weights(subject) == {"sub-01_ses-2_task-rest": -1, "sub-01_ses-1_task-rest": 1}


def test_change_excludes_subjects_without_two_comparable_scans(longitudinal_study):
    del longitudinal_study.scans["sub-01_ses-2_task-rest"]
    longitudinal_study.add_scan("sub-02_ses-2_task-rest", repetition_time=2.2)
    longitudinal_study.add_scan("sub-03_ses-2_task-rest", n_volumes=30)
    assert get_exclusion_codes(longitudinal_study.assemble_cohort(change=["1", "2"])) == {
        "sub-01": ExclusionCode.MISSING_SESSION,
        "sub-02": ExclusionCode.REPETITION_TIME_DIFFERS,
        "sub-03": ExclusionCode.TOO_SHORT,
    }


def test_change_unknown_session_is_refused(longitudinal_study):
    with pytest.raises(EmptySelectionError):
        longitudinal_study.assemble_cohort(change=["1", "3"])


def test_change_adjusts_for_the_interval(longitudinal_study):
    for years, subject_id in enumerate(longitudinal_study.subject_ids, 1):
        dates = ["2000-01-01", f"{2000 + years}-01-01"]
        longitudinal_study.write_sessions(subject_id, session_id=[1, 2], acq_time=dates)
    cohort = longitudinal_study.assemble_cohort(change=["1", "2"])
    assert cohort.covariate_matrix[:, 0] == pytest.approx(range(1, 13), abs=0.01)


@pytest.fixture
def conversion_study(tmp_path):
    """Everyone has MCI at the scan, but for sub-01. Sub-02 has no follow-up."""
    study = ToyStudy(tmp_path, ["ses-M000_task-rest"])
    for index, subject_id in enumerate(study.subject_ids):
        diagnoses = ["MCI" if index else "CN", "MCI", "Dementia" if index % 2 else "MCI", "n/a"]
        diagnoses[1:] = ["n/a"] * 3 if index == 1 else diagnoses[1:]
        sessions = ["ses-M000", "ses-M006", "ses-M024", "ses-M108"]
        study.write_sessions(subject_id, session_id=sessions, diagnosis=diagnoses)
    return study


@pytest.mark.parametrize("session", ["M024", "last"])
def test_label_session_takes_the_later_diagnosis(conversion_study, session):
    cohort = conversion_study.assemble_cohort(
        group_column="diagnosis", label_session=session, where=["diagnosis=MCI"]
    )
    assert [subject.group for subject in cohort.included_subjects] == ["MCI", "Dementia"] * 5


def test_label_session_last_excludes_a_subject_without_follow_up(conversion_study):
    cohort = conversion_study.assemble_cohort(group_column="diagnosis", label_session="last")
    assert get_exclusion_codes(cohort) == {"sub-02": ExclusionCode.NO_LABEL}


def assemble_for_prediction(study, cohort):
    return assemble_prediction_subjects(
        study.make_settings(),
        study.list_scans(),
        cohort.sampling,
        covariates=cohort.covariates,
        stratification=cohort.stratification,
    )


@pytest.fixture
def multiband_study(study):
    study.add_columns(SITE_ID=["1", "1.0", "2"] * 4, AGE_AT_SCAN=[999, *range(61, 72)])
    study.add_scan("sub-01_task-rest_run-1", n_volumes=20)
    study.add_scan("sub-01_task-rest_run-2")
    study.add_scan("sub-02_task-rest_run-1", n_volumes=320, repetition_time=0.5)
    return study


def test_assemble_prediction_subjects_equal_those_of_training(multiband_study):
    cohort = multiband_study.assemble_cohort()
    subjects = assemble_for_prediction(multiband_study, cohort)
    assert [(s.scan.name, s.phenotype, s.group) for s in subjects] == [
        (s.scan.name, s.phenotype, s.group) for s in cohort.included_subjects
    ]


def test_assemble_prediction_subjects_name_the_stratum_before_resampling(multiband_study):
    cohort = multiband_study.assemble_cohort()
    subject = assemble_for_prediction(multiband_study, cohort)[1]
    assert (
        cohort.stratification.format_name(subject) == cohort.stratum_names[1] == "TR 0.5 s, site 1"
    )


def test_assemble_prediction_subjects_need_no_table(study):
    cohort = study.assemble_cohort()
    (study.bids_directory / "participants.tsv").unlink()
    assert [subject.is_included for subject in assemble_for_prediction(study, cohort)] == [
        True
    ] * 12


def test_assemble_prediction_subjects_exclude_an_unseen_repetition_time(study):
    cohort = study.assemble_cohort()
    study.add_scan("sub-01_task-rest_run-1", repetition_time=2.1)
    codes = get_exclusion_codes(assemble_for_prediction(study, cohort))
    assert codes == {"sub-01": ExclusionCode.INCOMPATIBLE_WITH_MODEL}


def test_assemble_prediction_subjects_refuse_another_coding_of_sex(study):
    study.add_columns(sex=list("FFM") * 4)
    cohort = study.assemble_cohort()
    study.add_columns(sex=[2, 2, 1] * 4)
    with pytest.raises(InvalidDataError):
        assemble_for_prediction(study, cohort)
