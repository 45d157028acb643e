import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tdamci_bids.outputs.number_format import format_matrix


def format_with_python(values, digits):
    rows = ("\t".join(f"{value:z.{digits}g}" for value in row) + "\n" for row in values.tolist())
    return "".join(rows).replace("nan", "n/a").encode()


@pytest.mark.parametrize("digits", [1, 9, 10])
def test_format_matrix_agrees_with_python_at_every_magnitude(digits):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(630, 10)) * 10.0 ** np.arange(-323, 307)[:, None]
    assert format_matrix(values, digits) == format_with_python(values, digits)


def test_format_matrix_agrees_with_python_on_special_values():
    powers = 10.0 ** np.arange(-30, 30)
    neighbors = [np.nextafter(powers, 0), np.nextafter(powers, np.inf), powers * (1 - 1e-10)]
    special = [0, -0.0, np.nan, np.inf, -np.inf, 1200, 0.5, 5e-324, -np.finfo(float).max]
    values = np.concatenate([powers, *neighbors, special])[:, None]
    assert format_matrix(values, 9) == format_with_python(values, 9)


@given(st.floats(-1e308, 1e308, allow_subnormal=False))
def test_format_matrix_is_within_half_a_digit(value):
    assert float(format_matrix(np.array([[value]]), 9)) == pytest.approx(value, rel=5.1e-9, abs=0)


def test_format_matrix_takes_digits_by_column():
    assert format_matrix(np.array([[12345678901.0, np.pi]]), (12, 3)) == b"12345678901\t3.14\n"
