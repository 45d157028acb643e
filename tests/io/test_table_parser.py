import pytest

from tdamci_bids.errors import InvalidDataError
from tdamci_bids.io.table_parser import detect_delimiter, read_table

HEADER = "id,group,note\n"


def read_text_table(tmp_path, text):
    path = tmp_path / "table.csv"
    path.write_text(text)
    return read_table(path, ["id"])


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["1,5;2,5", "3,5;4"], ";"),
        (['"a;b",c', '"d;e",f'], ","),
        (["A title; with a semicolon", "1\t2", "3\t4"], "\t"),
        (["1 2", "3 4"], " "),
    ],
)
def test_detect_delimiter_ignores_decimal_commas_quotes_and_titles(lines, expected):
    assert detect_delimiter(lines) == expected


@pytest.mark.parametrize(
    "body",
    [
        '1,CN,ok\n2,MCI,"moved\n3,CN,ok\n',
        '1,CN,ok\n2,MCI,"moved\n3,CN,"ok"\n',
        '1,CN,ok\n2,MCI,"moved\n3,CN,late"\n4,MCI,ok\n',
        '1,CN,ok\n2,"MCI,moved',
    ],
)
def test_read_table_unclosed_quote_names_the_line(tmp_path, body):
    with pytest.raises(InvalidDataError, match="line 3 "):
        read_text_table(tmp_path, HEADER + body)


@pytest.mark.parametrize("note", ['"moved,\nthen slept"', "5'6\" tall", '"said ""no"""'])
def test_read_table_valid_quotes_keep_every_row(tmp_path, note):
    table = read_text_table(tmp_path, f"{HEADER}1,CN,{note}\n2,MCI,ok\n")
    assert [row["id"] for row in table.rows] == ["1", "2"]


def test_read_table_extra_cell_names_the_line(tmp_path):
    with pytest.raises(InvalidDataError, match="line 4,"):
        read_text_table(tmp_path, "Title\nid,age\n1,70\n2,71,5\n")


def test_read_table_keeps_both_copies_of_a_duplicated_column(tmp_path):
    table = read_text_table(tmp_path, "id,note,Note\n1,a,b\n")
    assert table.rows == ({"id": "1", "note": "a", "note_(2)": "b"},)


def test_read_table_merges_identical_columns(tmp_path):
    assert read_text_table(tmp_path, "id,age,age\n1,70,70\n").columns == ("id", "age")


def test_read_table_duplicated_key_column_is_rejected(tmp_path):
    with pytest.raises(InvalidDataError):
        read_text_table(tmp_path, "id,id\n1,2\n")


@pytest.mark.parametrize("suffix", [".xls", ".ods", ".sav"])
def test_read_table_unsupported_format_is_named(tmp_path, suffix):
    path = tmp_path / f"table{suffix}"
    path.write_bytes(b"\xd0\xcf\x11\xe0")
    with pytest.raises(InvalidDataError, match=rf"\({suffix}\)"):
        read_table(path, ["id"])
