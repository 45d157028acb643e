import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tdamci_bids.atlas import Atlas
from tdamci_bids.errors import InvalidDataError
from tdamci_bids.io.timeseries import (
    censor_constant_volumes,
    read_output_timeseries,
    read_timeseries,
)
from tdamci_bids.io.timeseries_errors import TimeseriesError, TimeseriesErrorCode
from tdamci_bids.io.tsv import write_numbers
from tests.support.input_files import TOY_ATLAS, simulate_network_timeseries, write_file

ATLAS = Atlas("x", (1, 2, 3), ("left a", "b", "c"), ("n",) * 3)
HEADER = "left a\tb\tc\n"
BODY = "1.5\t-2.25\tn/a\n1300.5\t0.5\tn/a\n4\t5\tn/a\n0.25\t7\tn/a\n"
CLEAN = HEADER + BODY
EXPECTED = [[1.5, -2.25, np.nan], [1300.5, 0.5, np.nan], [4, 5, np.nan], [0.25, 7, np.nan]]
FRAME = pd.DataFrame(EXPECTED, columns=ATLAS.names)


def convert_delimiter(text, delimiter, **options):
    stream = io.StringIO()
    rows = (line.split("\t") for line in text.splitlines())
    csv.writer(stream, delimiter=delimiter, **options).writerows(rows)
    return stream.getvalue()


EQUIVALENT_FILES = {
    "clean": CLEAN,
    "commas": convert_delimiter(CLEAN, ","),
    "decimal commas": convert_delimiter(CLEAN.replace(".", ","), ";"),
    "quoted": convert_delimiter(CLEAN.replace(".", ","), ",", quoting=csv.QUOTE_ALL),
    "thousands commas": CLEAN.replace("1300", "1,300"),
    "thousands points": CLEAN.replace(".", ",").replace("1300", "1.300"),
    "byte order mark": "\ufeff" + CLEAN,
    "carriage returns": CLEAN.replace("\n", "\r"),
    "title": "Study export\n\n" + convert_delimiter(CLEAN, ","),
    "sep line": "sep=;\r\n" + convert_delimiter(CLEAN, ";"),
    "units row": HEADER + "a.u.\ta.u.\ta.u.\n" + BODY,
    "footnote": CLEAN + "\t\t\nExported by hand\t\t\n",
    "double spacing": CLEAN.replace("\n", "\n\t\t\n\n"),
    "padding": CLEAN.replace("\t", " \t "),
    "final delimiter": CLEAN.replace("\n", "\t\n"),
    "final delimiter in rows": HEADER + BODY.replace("\n", "\t\n"),
    "upper-case header": HEADER.upper() + BODY,
    "commented header": "# " + CLEAN,
    "reordered": FRAME[["c", "left a", "b"]].to_csv(index=False),
    "numbered": "1\t2\t3\n" + BODY,
    "pandas index": FRAME.to_csv(),
    "R names": "left.a b c\n" + BODY.replace("\t", " ").replace("n/a", "NA"),
}


@pytest.mark.parametrize("form", EQUIVALENT_FILES)
def test_read_timeseries_equivalent_forms(tmp_path, form):
    path = write_file(tmp_path / "scan.tsv", EQUIVALENT_FILES[form])
    np.testing.assert_array_equal(read_timeseries(path, ATLAS), EXPECTED)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("", "UNREADABLE"),
        (HEADER, "NOT_NUMERIC"),
        (BODY, "NO_HEADER"),
        (CLEAN.replace("\tb\t", "\tz\t"), "ATLAS_MISMATCH"),
        ("2001\t2002\t2101\n" + BODY, "ATLAS_MISMATCH"),
        ("left a\tb\tc\td\n" + BODY.replace("\n", "\t1.5\n"), "ATLAS_MISMATCH"),
        (CLEAN.replace("\t0.5", "\toops"), "NOT_NUMERIC"),
        (CLEAN.replace("\t0.5", "\t0,5"), "NOT_NUMERIC"),
        (CLEAN.replace("4\t5\tn/a", "---\t---\t---"), "NOT_NUMERIC"),
        (CLEAN.replace("\n4\t", "\n#DIV/0!\t"), "NOT_NUMERIC"),
        (HEADER + "oops\t0.5\t0.25\n" + BODY, "NOT_NUMERIC"),
        (CLEAN + CLEAN, "NOT_NUMERIC"),
        (CLEAN + "2.5\t1", "ROW_LENGTH"),
        (CLEAN.replace("4\t5\tn/a", "\t\t"), "EMPTY_ROW"),
        (HEADER + "1,450\t980\t975\n1,451\t981\t975\n", "DECIMAL_MARK"),
        (HEADER + "1\t0.5\t0.2\n0.5\t1\t0.3\n0.2\t0.3\t1\n", "CONNECTIVITY_MATRIX"),
        (HEADER + "0\t0\t0\n0.5\t0\t0\n0.2\t0.3\t0\n", "CONNECTIVITY_MATRIX"),
        (pd.concat({"s1": FRAME, "s2": FRAME}).droplevel(1).to_csv(), "SEVERAL_SCANS"),
    ],
)
def test_read_timeseries_rejects_file_with_code(tmp_path, text, code):
    with pytest.raises(TimeseriesError, match=r"scan\.tsv") as caught:
        read_timeseries(write_file(tmp_path / "scan.tsv", text), ATLAS)
    assert caught.value.code is TimeseriesErrorCode[code]


@given(
    order=st.permutations(range(12)),
    labels=st.sampled_from([TOY_ATLAS.names, TOY_ATLAS.indices, range(12)]),
    delimiter=st.sampled_from("\t,; "),
    has_index=st.booleans(),
)
def test_read_timeseries_undoes_any_column_order(
    tmp_path_factory, order, labels, delimiter, has_index
):
    values = simulate_network_timeseries(volume_count=10)
    frame = pd.DataFrame(values, columns=labels).iloc[:, order]
    text = frame.to_csv(sep=delimiter, index=has_index, index_label="volume")
    path = write_file(tmp_path_factory.getbasetemp() / "scan.txt", text)
    np.testing.assert_array_equal(read_timeseries(path, TOY_ATLAS), values)


@pytest.mark.parametrize("fill_value", [0, -999])
def test_censor_constant_volumes_censors_only_filled_rows(fill_value):
    values = simulate_network_timeseries()
    values[[0, 17]] = fill_value
    values[:, 3] = np.nan
    is_censored = np.isnan(censor_constant_volumes(values)).all(axis=1)
    assert np.flatnonzero(is_censored).tolist() == [0, 17]


def test_read_output_timeseries_inverts_write_numbers(tmp_path):
    names = ["=a", 'b\t"n/a"', "c\nd"]
    write_numbers(tmp_path / "scan.tsv", names, np.array(EXPECTED))
    np.testing.assert_array_equal(read_output_timeseries(tmp_path / "scan.tsv", names), EXPECTED)


@pytest.mark.parametrize("form", ["commas", "upper-case header", "double spacing", "numbered"])
def test_read_output_timeseries_rejects_other_forms(tmp_path, form):
    path = write_file(tmp_path / "scan.tsv", EQUIVALENT_FILES[form])
    with pytest.raises(InvalidDataError):
        read_output_timeseries(path, ATLAS.names)
