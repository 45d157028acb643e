import csv

from hypothesis import given
from hypothesis import strategies as st

from tdamci_bids.io.tsv import read_output_table, write_rows

TEXT = st.text("=+-@'\"\t\n,/.é1aN<", min_size=1, max_size=8)


@given(TEXT)
def test_read_output_table_restores_text(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "text.tsv"
    write_rows(path, ["label", "n"], [(text, 1)])
    assert read_output_table(path, ["label"])["label"].item() == text


@given(TEXT)
def test_write_rows_starts_no_formula(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "text.tsv"
    write_rows(path, ["label", "n"], [(text, 1)])
    with path.open(newline="") as file:
        cell = list(csv.reader(file, delimiter="\t"))[1][0]
    assert cell[0] not in "=@"
    assert not (cell[0] in "+-" and cell[1:].strip("1."))
