"""Format a matrix as TSV in a kernel.

Python's ``%g`` took a seventh of the participant level's time on ROI time series. The text is the
same, except that a value within a rounding error of a tie may differ in its last digit.
"""

import math
from collections.abc import Sequence

import numpy as np

from tdamci_bids.array_types import FloatArray, IntArray
from tdamci_bids.io.tsv import MISSING
from tdamci_bids.jit import jit_cached, jit_inline

_MAX_EXTRA_CHARACTERS = 8  # besides the digits, as in "-1.e-308\t"
_MIN_FIXED_EXPONENT = -4
_POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(200)])
_ZERO, _POINT, _PLUS, _MINUS, _EXPONENT, _TAB, _NEWLINE = b"0.+-e\t\n"
_MISSING_TEXT = tuple(MISSING.encode())
_INFINITY_TEXT = tuple(b"inf")


def format_matrix(values: FloatArray, digits: int | Sequence[int]) -> bytes:
    """Format ``values`` like ``%.{digits}g``, with tabs between columns and ``n/a`` for NaN.

    Parameters
    ----------
    values
        Shape ``(n_rows, n_columns)``.
    digits
        The number of significant digits, from 1 to 15; one number, or one for each column.
    """
    column_digits = np.full(values.shape[1], digits, np.int64)
    buffer = np.empty(len(values) * (column_digits + _MAX_EXTRA_CHARACTERS).sum(), np.uint8)
    length = _write_rows(np.ascontiguousarray(values, np.float64), column_digits, buffer)
    return buffer[:length].tobytes()


@jit_cached
def _write_rows(values: FloatArray, column_digits: IntArray, buffer: IntArray) -> int:
    """Write ``values`` to ``buffer``, and return the number of bytes."""
    position = 0
    for row in range(values.shape[0]):
        for column in range(values.shape[1]):
            value = values[row, column]
            if value < 0:
                buffer[position] = _MINUS
                position += 1
            if not math.isfinite(value):
                for character in _MISSING_TEXT if math.isnan(value) else _INFINITY_TEXT:
                    buffer[position] = character
                    position += 1
            elif value == 0:
                position = _write_integer(buffer, position, 0, 1)
            else:
                position = _write_number(buffer, position, abs(value), column_digits[column])
            buffer[position] = _TAB if column < values.shape[1] - 1 else _NEWLINE
            position += 1
    return position


@jit_inline
def _write_number(buffer: IntArray, position: int, value: float, digit_count: int) -> int:
    """Write the positive, finite ``value`` at ``position``, and return the next position."""
    exponent = math.floor(math.log10(value))
    mantissa = _round_scaled(value, digit_count - 1 - exponent)
    if mantissa >= _POWERS_OF_TEN[digit_count]:  # rounding has carried into another digit
        exponent += 1
        mantissa //= 10
    is_scientific = not _MIN_FIXED_EXPONENT <= exponent < digit_count
    decimal_count = digit_count - 1 if is_scientific else digit_count - 1 - exponent
    while decimal_count > 0 and mantissa % 10 == 0:
        mantissa //= 10
        decimal_count -= 1

    integer_part, decimals = divmod(mantissa, int(_POWERS_OF_TEN[decimal_count]))
    position = _write_integer(buffer, position, integer_part, 1)
    if decimal_count > 0:
        buffer[position] = _POINT
        position = _write_integer(buffer, position + 1, decimals, decimal_count)
    if is_scientific:
        buffer[position] = _EXPONENT
        buffer[position + 1] = _MINUS if exponent < 0 else _PLUS
        position = _write_integer(buffer, position + 2, abs(exponent), 2)
    return position


@jit_inline
def _round_scaled(value: float, exponent: int) -> int:
    """Round ``value`` times ten to the ``exponent``; two factors avoid overflow."""
    first = _POWERS_OF_TEN[abs(exponent) // 2]
    second = _POWERS_OF_TEN[abs(exponent) - abs(exponent) // 2]
    scaled_value: float = value * first * second if exponent >= 0 else value / first / second
    return round(scaled_value)


@jit_inline
def _write_integer(buffer: IntArray, position: int, value: int, min_length: int) -> int:
    """Write ``value``, padded with zeros to ``min_length``, and return the next position."""
    length = min_length
    while value >= _POWERS_OF_TEN[length]:
        length += 1
    for offset in range(length - 1, -1, -1):
        buffer[position + offset] = _ZERO + value % 10
        value //= 10
    return position + length
