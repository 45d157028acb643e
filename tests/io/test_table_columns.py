import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tdamci_bids.io.table_columns import (
    ColumnError,
    find_level_codes,
    merge_levels,
    parse_numeric_column,
)

NAN = math.nan


def parse_values(text, **options):
    cells = text.split("|")
    column = parse_numeric_column(cells, **options)
    return [column.values[cell] for cell in cells]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,450|980", [1450, 980]),
        ("1.450|980", [1450, 980]),
        ("1,450|980.5", [1450, 980.5]),
        ("1,450|2,5", [1.45, 2.5]),
        ("71,125|68", [71.125, 68]),
        ("1.234|2.345", [1.234, 2.345]),
        ("0,125|1,450", [0.125, 1.45]),
        ("1,450,200|1,200", [1450200, 1200]),
        ("1.450,5|980", [1450.5, 980]),
        ("1 450|1'200|980", [1450, 1200, 980]),
        ("71,5|68.5", [71.5, 68.5]),
        ("89+|90 +|>89|≥90|90 or older|72 years|072Y", [89, 90, 89, 90, 90, 72, 72]),
    ],
)
def test_parse_numeric_column_reads_each_notation(text, expected):
    assert parse_values(text) == expected


@pytest.mark.parametrize(
    "code",
    [
        "999",
        "-1",
        "-4",
        "-4.0",
        "-9999",
        "99",
        "888",
        "9999",
        "-99",
        "999.9",
        ".",
        "NA",
        "NaN",
        "#N/A",
        "?",
    ],
)
def test_parse_numeric_column_missing_code_is_nan(code):
    np.testing.assert_array_equal(parse_values(f"30|24|{code}|27"), [30, 24, NAN, 27])


@pytest.mark.parametrize(
    "text",
    [
        "980|999|1450",
        "88|77|99|72",
        "-1|-2|0|3",
        "-1|1|1",
        "-4|0.5|-0.25",
        "-999|-1200|40",
    ],
)
def test_parse_numeric_column_keeps_measurements_that_resemble_codes(text):
    assert parse_values(text) == [float(cell) for cell in text.split("|")]


def test_parse_numeric_column_code_below_a_large_scale_is_nan():
    np.testing.assert_array_equal(parse_values("3100|999|4200"), [3100, NAN, 4200])


def test_parse_numeric_column_signed_column_keeps_minus_one():
    assert parse_values("-1|0|2", is_signed=True) == [-1, 0, 2]


@pytest.mark.parametrize(
    ("text", "options", "cell"),
    [
        ("1,450|2,300", {}, "1,450"),
        ("1,450|2,5|3.5", {}, "1,450"),
        ("0|1|-1|2", {}, "-1"),
        ("70|seventy", {}, "seventy"),
        ("70|20-25", {}, "20-25"),
        ("70|710", {"limits": (1, 125)}, "710"),
    ],
)
def test_parse_numeric_column_ambiguous_cell_is_named(text, options, cell):
    with pytest.raises(ColumnError) as raised:
        parse_values(text, **options)
    assert raised.value.cell == cell


@given(
    st.lists(st.integers(10_000, 10**8), min_size=1, max_size=6),
    st.sampled_from([("", "."), ("", ","), (",", "."), (".", ","), (" ", ",")]),
)
def test_parse_numeric_column_inverts_every_locale(hundredths, marks):
    values = [value / 100 + 0.01 * (value % 10 != 3) * (3 - value % 10) for value in hundredths]
    cells = [
        f"{value:,.2f}".translate({ord(","): marks[0], ord("."): marks[1]}) for value in values
    ]
    assert parse_values("|".join(cells)) == pytest.approx(values)


@pytest.mark.parametrize(
    "spellings",
    [
        ["1", "1.0", "01", "1,0"],
        ["Control", "Control.", "control", "CONTROL ;"],
        ["PD-MCI", "PD MCI", "pd_mci"],
        ["Site 1", "Site1", "site-1"],
    ],
)
def test_merge_levels_takes_the_most_common_spelling(spellings):
    assert set(merge_levels([*spellings[1:], *spellings[:1] * 2]).values()) == {spellings[0]}


@pytest.mark.parametrize(
    "levels", [["MCI+", "MCI-", "MCI"], ["1_1", "11"], ["A+T-", "A-T+"], ["+", "-"], ["None", "0"]]
)
def test_merge_levels_distinguishes_different_levels(levels):
    assert list(merge_levels(levels).values()) == levels


@pytest.mark.parametrize(("explicit_labels", "expected"), [((), ["CN"]), (["NA"], ["CN", "NA"])])
def test_merge_levels_na_is_a_level_only_if_explicit(explicit_labels, expected):
    assert list(merge_levels(["CN", "NA", "."], explicit_labels=explicit_labels)) == expected


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        (["CN", "MCI", "-4", "999"], {"-4", "999"}),
        (["1", "2", "-4", "99"], {"-4", "99"}),
        (["-1", "1"], set()),
        (["77", "88"], set()),
    ],
)
def test_find_level_codes_depends_on_the_other_levels(levels, expected):
    assert find_level_codes(levels) == expected
