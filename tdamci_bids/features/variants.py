"""Derived versions of a scan: its halves, for reliability, and its surrogate, for shape."""

from dataclasses import replace
from typing import Literal

import numpy as np
from scipy.fft import dct, idct

from tdamci_bids.array_types import FloatArray
from tdamci_bids.features.sample import ScanSample
from tdamci_bids.features.timeseries import find_window_starts, get_sample_mask

type Variant = Literal["original", "first_half", "second_half", "surrogate"]


def make_variant(sample: ScanSample, variant: Variant, *, seed: int) -> ScanSample:
    """Return this ``variant`` of ``sample``; ``seed`` determines a surrogate's phases."""
    if variant == "original":
        return sample
    if variant == "surrogate":
        rng = np.random.default_rng(seed)
        return replace(sample, timeseries=randomize_phases(sample.timeseries, rng))
    return _take_half(sample, is_first=variant == "first_half")


def _take_half(sample: ScanSample, *, is_first: bool) -> ScanSample:
    """Cut ``sample`` to its first or last half by embedded points, which share no volume."""
    window = sample.settings.window
    n_volumes = sample.n_volumes // 2
    point_count = n_volumes - window + 1
    window_starts = find_window_starts(sample.timeseries, window)
    if is_first:
        timeseries = sample.timeseries[: window_starts[point_count - 1] + window]
    else:
        timeseries = sample.timeseries[window_starts[-point_count] :]
    return replace(sample, timeseries=timeseries, n_volumes=n_volumes)


def randomize_phases(timeseries: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Return a surrogate with the same spectra and covariances, but random phases.

    As in Prichard and Theiler (1994), all ROIs share the random phases. Here these are the signs
    of the cosine transform: the Fourier transform would turn the jump between a scan's two ends
    into noise, more so for smoother signals, and thereby mimic a difference in shape.

    Parameters
    ----------
    timeseries
        Shape ``(n_volumes, n_regions)``. Censored volumes are left out of the transform, and
        stay censored.
    rng
        Draws one sign per frequency.
    """
    sample_mask = get_sample_mask(timeseries)
    coefficients = dct(timeseries[sample_mask], axis=0, norm="ortho")
    coefficients[1:] *= rng.choice([-1, 1], (len(coefficients) - 1, 1))  # the mean is kept
    surrogate = np.full_like(timeseries, np.nan)
    surrogate[sample_mask] = idct(coefficients, axis=0, norm="ortho")
    return surrogate
