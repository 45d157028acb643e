"""Temporal filters. ``timeseries`` has the shape ``(n_volumes, n_signals)`` throughout."""

import numpy as np

from tdamci_bids.array_types import BoolArray, FloatArray

_BLOCK_SIZE = 256  # volumes whose filter weights are in memory at once
_BUTTERWORTH_ORDER = 5
_PADDING_LENGTH = 18  # scipy's default for that order


def apply_high_pass(timeseries: FloatArray, cutoff: float, repetition_time: float) -> FloatArray:
    """Apply FSL's high-pass: subtract a Gaussian-weighted running line, then the mean.

    ``cutoff`` is a period; it and ``repetition_time`` are in seconds.
    """
    sigma = cutoff / (2 * repetition_time)
    indices = np.arange(len(timeseries))
    centered = timeseries - timeseries.mean(axis=0)
    filtered = centered.copy()
    for start in range(0, len(timeseries), _BLOCK_SIZE):
        block = slice(start, start + _BLOCK_SIZE)
        lags = indices - indices[block, None]
        weights = np.exp(-0.5 * (lags / sigma) ** 2) * (np.abs(lags) <= int(3 * sigma))
        moments = [(weights * lags**order).sum(axis=1, keepdims=True) for order in range(3)]
        determinant = moments[0] * moments[2] - moments[1] ** 2
        intercept_weights = weights * (moments[2] - moments[1] * lags) / determinant
        filtered[block] -= intercept_weights @ centered
    return np.asarray(filtered - filtered.mean(axis=0))


def apply_low_pass(timeseries: FloatArray, cutoff: float, repetition_time: float) -> FloatArray:
    """Apply a zero-phase fifth-order Butterworth low-pass.

    ``cutoff`` is a period; it and ``repetition_time`` are in seconds.
    """
    from scipy.signal import butter, sosfiltfilt

    sections = butter(_BUTTERWORTH_ORDER, 1 / cutoff, fs=1 / repetition_time, output="sos")
    padding_length = min(_PADDING_LENGTH, len(timeseries) - 1)
    return np.asarray(sosfiltfilt(sections, timeseries, axis=0, padlen=padding_length))


def interpolate_censored_volumes(timeseries: FloatArray, sample_mask: BoolArray) -> FloatArray:
    """Interpolate linearly where ``sample_mask`` is False, so that filters spread no artifact."""
    if sample_mask.all():
        return timeseries
    retained_indices = np.flatnonzero(sample_mask)
    positions = np.interp(
        np.arange(len(timeseries)), retained_indices, np.arange(len(retained_indices))
    )
    previous = timeseries[retained_indices[np.floor(positions).astype(int)]]
    following = timeseries[retained_indices[np.ceil(positions).astype(int)]]
    interpolated = previous + (positions % 1)[:, None] * (following - previous)
    return np.asarray(interpolated, dtype=timeseries.dtype)
