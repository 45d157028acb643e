import csv
import io

import openpyxl
import pytest

from tdamci_bids.bids.participants import normalize_subject_id, read_participants
from tdamci_bids.errors import InvalidDataError
from tdamci_bids.io.table_parser import parse_number

SUBJECT_IDS = ["sub-007", "sub-010", "sub-A1"]
CLEAN = "participant_id\tgroup\tage\nsub-007\tNA\t71.5\nsub-010\tMCI é\t68\nsub-A1\tNone\tn/a\n"
EXPECTED = {"sub-007": ("NA", 71.5), "sub-010": ("MCI é", 68), "sub-A1": ("None", 0)}


def format_csv(text, delimiter, **options):
    output = io.StringIO()
    rows = (line.split("\t") for line in text.splitlines())
    csv.writer(output, delimiter=delimiter, **options).writerows(rows)
    return output.getvalue()


VARIANTS = {
    "clean": CLEAN,
    "commas": format_csv(CLEAN, ","),
    "semicolons": format_csv(CLEAN.replace(".", ","), ";"),
    "quoted": format_csv(CLEAN.replace(".", ","), ",", quoting=csv.QUOTE_ALL),
    "byte order mark": "\ufeff" + CLEAN,
    "carriage returns": CLEAN.replace("\n", "\r"),
    "title": "Study export, March\n\n" + format_csv(CLEAN, ","),
    "sep line": "sep=;\r\n" + format_csv(CLEAN, ";"),
    "empty rows": CLEAN.replace("\n", "\n\t\t\n\n"),
    "padding": CLEAN.replace("\t", " \t "),
    "trailing delimiter": CLEAN.replace("\n", "\t\n"),
    "upper-case header": CLEAN.replace("participant_id\tgroup", "PARTICIPANT ID\tGROUP"),
    "bare ids": CLEAN.replace("sub-", ""),
    "numbers": CLEAN.replace("sub-007", "7").replace("sub-010", "10.0").replace("sub-A1", "a1"),
    "r": '"participant_id" "group" "age"\n"1" "sub-007" "NA" 71.5\n'
    '"2" "sub-010" "MCI é" 68\n"3" "sub-A1" "None" n/a\n',
    "repeated row": CLEAN + "sub-007\tNA\t71.5\n",
    "redcap": CLEAN.replace("participant_id", "record_id"),
    "total row": CLEAN + "Total\t3\t139.5\nMean (SD)\t\t69.8\nN = 3\n",
    "footnote": CLEAN + "Exported on 3 March\n# checked\n",
    "row numbers under id": "id\trecord_id\tgroup\tage\n1\t007\tNA\t71.5\n2\t010\tMCI é\t68\n"
    "3\tA1\tNone\t\n",
}


def read_groups_and_ages(path):
    rows = read_participants(path, SUBJECT_IDS).rows
    return {name: (row["group"], parse_number(row.get("age", "0"))) for name, row in rows.items()}


@pytest.mark.parametrize("variant", VARIANTS)
def test_read_participants_variant_gives_the_clean_result(tmp_path, variant):
    path = tmp_path / "subjects.csv"
    path.write_bytes(VARIANTS[variant].encode())
    assert read_groups_and_ages(path) == EXPECTED


def test_read_participants_workbook_gives_the_clean_result(tmp_path):
    workbook = openpyxl.Workbook()
    rows = [["Participant ID", "Group", "Age"], [7, "NA", 71.5], [10, "MCI é", 68], ["A1", "None"]]
    for row in (["Our study"], [], *rows):
        workbook.active.append(row)
    workbook.save(tmp_path / "subjects.xlsx")
    assert read_groups_and_ages(tmp_path / "subjects.xlsx") == EXPECTED


@pytest.mark.parametrize(
    ("content", "subject_ids", "cause"),
    [
        (CLEAN.encode("utf-16"), SUBJECT_IDS, "UTF-8"),
        (CLEAN.encode("cp1252"), SUBJECT_IDS, "UTF-8"),
        (b"id,group\n7,CN\n", ["sub-007", "sub-07"], "sub-007 or sub-07"),
        (b"name,group\nx,CN\n", SUBJECT_IDS, "participant_id"),
        (b"id,group\nsub-007,CN\nsub-007,MCI\n", SUBJECT_IDS, "sub-007"),
        (b"id,group,group\nsub-007,CN,MCI\n", SUBJECT_IDS, "group"),
    ],
)
def test_read_participants_ambiguity_names_file_and_cause(tmp_path, content, subject_ids, cause):
    path = tmp_path / "subjects.csv"
    path.write_bytes(content)
    with pytest.raises(InvalidDataError, match=f"subjects.csv.*{cause}"):
        read_participants(path, subject_ids).check_unambiguous(["group"])


def test_read_participants_keeps_ids_that_start_like_a_summary_row(tmp_path):
    path = tmp_path / "subjects.csv"
    path.write_text("id,group\nSD-012,CN\nN 4,MCI\nMax,CN\n")
    assert list(read_participants(path, ["sub-Max"]).rows) == ["sub-SD-012", "sub-N 4", "sub-Max"]


@pytest.mark.parametrize(
    ("first", "second", "is_equal"),
    [
        ("sub-007", "7.0", True),
        ("Subject_07", "sub-7", True),
        ("sub-ADNI002S1261", "002_S_1261", True),
        ("sub-10", "sub-100", False),
        ("sub-P01", "sub-C01", False),
    ],
)
def test_normalize_subject_id_joins_only_spellings_of_one_id(first, second, is_equal):
    assert (normalize_subject_id(first) == normalize_subject_id(second)) == is_equal
