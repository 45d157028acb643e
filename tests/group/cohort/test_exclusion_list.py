import openpyxl
import pytest

from tdamci_bids.errors import InvalidDataError
from tdamci_bids.group.cohort.exclusion_list import read_exclusion_list

SCANS = [f"sub-0{subject}_ses-{session}_task-rest" for subject in "123" for session in "12"]


def read_list(tmp_path, text):
    """Return the excluded scans as subject and session digits, such as ``"11 12"``."""
    path = tmp_path / "exclude.txt"
    path.write_text(text)
    return " ".join(
        name[5] + name[11] for name in sorted(read_exclusion_list(path, SCANS, ["sub-04"]))
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sub-01, sub-02; sub-03", "11 12 21 22 31 32"),
        ("sub-01 and sub-03", "11 12 31 32"),
        ("01 03", "11 12 31 32"),
        ("['sub-01', 'sub-03']", "11 12 31 32"),
        ("1\nSUB-03\n", "11 12 31 32"),
        ("- sub-01: moved 3 mm\n2. sub-03", "11 12 31 32"),
        ("# rejected\nsub-01 # duplicate of sub-02", "11 12"),
        ("sub-01/func", "11 12"),
        ("/data/sub-01/ses-2/func/", "12"),
        (
            "C:\\data\\sub-01\\ses-2\\sub-01_ses-2_task-rest_space-MNI_desc-preproc_bold.nii.gz",
            "12",
        ),
        ("sub-01.html", "11 12"),
        ("sub-01 ses-2", "12"),
        ("sub-01_ses-02,sub-02_ses-1", "12 21"),
        ("sub-01\tsub-01_ses-2_task-rest\tsub-01_bold.nii is damaged", "12"),
        ("participant_id\nsub-01\nsub-02, sub-03", "11 12 21 22 31 32"),
        ("Rejected scans\nSubject,Session,Reason\n1,2,like sub-02\n3,,motion", "12 31 32"),
        ("participant_id\tscan\treason\nsub-01\tsub-01_ses-2_task-rest\tfailed", "12"),
        ("subject,reason\nsub-01,motion\nTotal,1", "11 12"),
        ("sub-04", ""),
        ("", ""),
    ],
)
def test_read_exclusion_list_gives_every_entry(tmp_path, text, expected):
    assert read_list(tmp_path, text) == expected


@pytest.mark.parametrize(
    "line",
    [
        "sub-01 duplicate of sub-02_task-rest",
        "sub-01 motion, sub-02 artifact",
        "01 motion, 02 artifact",
        "sub-01 - sub-03",
        "sub-01-03",
        "sub-01/sub-02",
        "sub-01, 2",
        "moved: sub-01",
        "sub-09",
        "subject,reason\n,motion",
        "sub-01_ses-3",
        "sub-",
    ],
)
def test_read_exclusion_list_unclear_line_is_refused(tmp_path, line):
    with pytest.raises(InvalidDataError, match=r"exclude\.txt"):
        read_list(tmp_path, line)


def test_read_exclusion_list_workbook(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["sub-02_ses-1", "motion"])
    workbook.save(tmp_path / "exclude.xlsx")
    assert read_exclusion_list(tmp_path / "exclude.xlsx", SCANS, []) == {SCANS[2]}
