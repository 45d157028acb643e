import shutil

import pytest

from tdamci_bids.bids.session_store import STORE_DIRECTORY, store_sessions
from tdamci_bids.errors import MissingInputError
from tdamci_bids.io.files import write_json, write_text
from tests.support.cohorts import ToyStudy

PRIVATE_CELLS = {
    "acq_time": "1987-03-14",
    "seen_on": "14/03/1987",
    "Last Name": "Surname",
    "notes": "Private remark",
    "contact": "subject@example.org",
}


def write_sessions(study, directory=None, diagnoses=("CN", "MCI")):
    """Write sessions whose dates alone say that ses-b precedes ses-a."""
    for index, subject_id in enumerate(study.subject_ids):
        columns = {name: [cell, cell] for name, cell in PRIVATE_CELLS.items()}
        columns |= {
            "acq_time": ["1988-03-14", "1987-03-14"],
            "diagnosis": ["AD", diagnoses[index % 2]],
        }
        study.write_sessions(subject_id, directory, session_id=["ses-a", "ses-b"], **columns)


def get_choices(study, **options):
    cohort = study.assemble_cohort(group_column="diagnosis", **options)
    return [(subject.scan.session, subject.group) for subject in cohort.included_subjects]


EXPECTED = [("b", "CN"), ("b", "MCI")] * 6


@pytest.fixture
def study(tmp_path):
    return ToyStudy(tmp_path, ["ses-a_task-rest", "ses-b_task-rest"])


@pytest.fixture
def stored_study(study):
    write_sessions(study)
    store_sessions(study.make_settings(), study.subject_ids)
    return study


def test_load_sessions_with_the_input_gone(stored_study, tmp_path):
    table = shutil.copy(stored_study.bids_directory / "participants.tsv", tmp_path)
    shutil.rmtree(stored_study.bids_directory)
    assert get_choices(stored_study, participants_file=table) == EXPECTED


def test_find_participants_file_with_the_input_gone_asks_for_it(stored_study):
    shutil.rmtree(stored_study.bids_directory)
    with pytest.raises(MissingInputError, match="--participants-file"):
        get_choices(stored_study)


def test_store_sessions_keeps_the_copy_of_a_dangling_link(stored_study):
    for path in stored_study.bids_directory.glob("sub-*/*_sessions.tsv"):
        path.unlink()
        path.symlink_to("dropped")
    store_sessions(stored_study.make_settings(), stored_study.subject_ids)
    assert get_choices(stored_study) == EXPECTED


def test_load_sessions_prefers_a_corrected_table_to_the_copy(stored_study):
    write_sessions(stored_study, diagnoses=("MCI", "CN"))
    assert get_choices(stored_study) == EXPECTED[::-1]


def test_store_sessions_removes_the_copy_of_a_deleted_table(stored_study):
    directory = stored_study.bids_directory / "sub-01"
    (directory / "sub-01_sessions.tsv").rename(directory / "sub-01_T1w.json")
    store_sessions(stored_study.make_settings(), stored_study.subject_ids)
    assert not (stored_study.output_directory / STORE_DIRECTORY / "sub-01.json").exists()


def test_store_sessions_stores_no_date_name_or_note(stored_study):
    text = (stored_study.output_directory / STORE_DIRECTORY / "sub-01.json").read_text()
    assert [cell for cell in (*PRIVATE_CELLS.values(), "198") if cell in text] == []


def test_load_sessions_beside_the_participants_file(study, tmp_path):
    write_sessions(study, tmp_path / "raw")
    table = shutil.move(study.bids_directory / "participants.tsv", tmp_path / "raw")
    assert get_choices(study, participants_file=table) == EXPECTED


@pytest.mark.parametrize("notation", ["relative", "absolute", "uri"])
def test_load_sessions_through_two_dataset_links(study, tmp_path, notation):
    raw_directory = tmp_path / "raw data"
    write_sessions(study, raw_directory)
    shutil.move(study.bids_directory / "participants.tsv", raw_directory)
    link = {
        "relative": "../raw data",
        "absolute": str(raw_directory),
        "uri": raw_directory.as_uri(),
    }
    write_json(
        tmp_path / "fmriprep/dataset_description.json", {"DatasetLinks": {"raw": link[notation]}}
    )
    write_json(
        study.bids_directory / "dataset_description.json",
        {"DatasetLinks": {"preprocessed": "../fmriprep"}},
    )
    assert get_choices(study) == EXPECTED


def test_load_sessions_takes_dates_from_scans_tables(study):
    for subject_id in study.subject_ids:
        for label, date in {"a": "2020-09-01T10:00:00", "b": "2020-03-01T10:00:00"}.items():
            name = f"{subject_id}_ses-{label}"
            path = study.bids_directory / subject_id / f"ses-{label}" / f"{name}_scans.tsv"
            write_text(path, f"filename\tacq_time\nfunc/{name}_task-rest_bold.nii.gz\t{date}\n")
    assert {scan.session for scan in study.assemble_cohort().scans} == {"b"}
