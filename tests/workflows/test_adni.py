"""The commands of docs/adni.md on a simulated ADNI, from raw scans and through fMRIPrep."""

import shlex
import shutil
from contextlib import chdir

import pytest

from tdamci_bids.group.cohort.assembly import assemble_cohort
from tdamci_bids.settings import make_settings, read_config
from tests.support.adni import SUBJECTS, write_adni
from tests.support.commands import read_group_table, read_table_bytes, run_tdamci
from tests.support.manual import read_shell_lines

QUICK_OPTIONS = ("--no-reports", "--permutations", "99")
ANALYSES = ("diagnosis_sc", "MMSE", "change", "conversion")


@pytest.fixture(scope="module")
def study_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("adni")
    write_adni(directory / "adni", directory / "fmriprep")
    with chdir(directory):
        for line in read_shell_lines("adni"):
            program, *arguments = shlex.split(line)
            if program == "echo":
                text, _, name = arguments
                (directory / name).write_text(text)
            elif program == "tdamci":
                run_tdamci(*arguments, *QUICK_OPTIONS)
    return directory


def read_included(study_directory, analysis):
    subjects = read_group_table(study_directory / "derivatives", "participants", analysis)
    return subjects[subjects["included"]]


def assemble_documented_cohort(study_directory, analysis, input_name, output_name, **overrides):
    """Assemble a cohort with the stored options of ``analysis``."""
    options = read_config(study_directory / "derivatives/group" / analysis / "settings.toml")
    directories = study_directory / input_name, study_directory / output_name
    return assemble_cohort(make_settings(*directories, **options | overrides))


@pytest.mark.parametrize(
    ("analysis", "expected"),
    [
        ("diagnosis_sc", {"CN vs EMCI+LMCI+MCI": 12}),
        ("MMSE", {"MMSE": 12}),
        ("change", {"change": 10, "CN vs EMCI+LMCI+MCI": 10}),
        ("conversion", {"MCI vs AD": 8}),
    ],
)
def test_documented_command_tests_its_contrasts(study_directory, analysis, expected):
    statistics = read_group_table(study_directory / "derivatives", "statistics", analysis)
    assert statistics.dropna(subset="p").groupby("contrast")["n"].max().to_dict() == expected


def test_rejected_scan_gives_way_to_the_next_visit(study_directory):
    sessions = read_included(study_directory, "diagnosis_sc")["scan"].str.extract("ses-(M...)")[0]
    assert sessions.tolist() == ["M024"] + ["M000"] * 11


def test_strata_cross_site_phase_and_repetition_time(study_directory):
    assert set(read_included(study_directory, "diagnosis_sc")["stratum"]) == {
        "TR 3 s, site 2, current_study adni2",
        "TR 3 s, site 11, current_study adni3",
        "TR 0.607 s, site 11, current_study adni3",
    }


def test_conversion_labels_are_those_of_month_36(study_directory):
    actual = read_included(study_directory, "conversion").set_index("participant_id")["group"]
    expected = {s.subject_id: s.diagnoses[2] for s in SUBJECTS if s.diagnoses[0] == "MCI"}
    assert actual.to_dict() == expected


def test_label_matches_visit_excludes_a_changed_diagnosis(study_directory):
    cohort = assemble_documented_cohort(
        study_directory, "diagnosis_sc", "adni", "derivatives", where=["label_matches_visit=yes"]
    )
    assert [s.subject_id for s in cohort.all_subjects if not s.is_included] == ["sub-ADNI002S1263"]


@pytest.mark.parametrize("analysis", ANALYSES)
def test_fmriprep_input_gives_the_cohort_of_raw_input(study_directory, analysis):
    descriptions = []
    for names in (("adni", "derivatives"), ("fmriprep", "derivatives-fmriprep")):
        cohort = assemble_documented_cohort(study_directory, analysis, *names)
        scan_names = [scan.name for s in cohort.included_subjects for scan, _ in s.scan_weights]
        outcomes = [outcome.key for outcome in cohort.outcomes]
        descriptions.append((scan_names, outcomes, cohort.stratum_names))
    assert descriptions[0] == descriptions[1]


def test_group_level_gives_the_same_tables_with_the_input_gone(study_directory, tmp_path):
    output_directory = study_directory / "derivatives"
    table = shutil.copy(study_directory / "adni/participants.tsv", tmp_path)
    config_file = output_directory / "group/change/settings.toml"
    options = ("--config-file", config_file, "--participants-file", table, "--no-reports")
    run_tdamci(tmp_path / "gone", output_directory, "group", *options, "--analysis-name", "again")
    expected = read_table_bytes(output_directory / "group/change")
    assert read_table_bytes(output_directory / "group/again") == expected
