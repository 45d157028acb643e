"""The units of ROI time series, and the ROIs whose signal is too weak to have any."""

from dataclasses import dataclass

import numpy as np

from tdamci_bids.array_types import BoolArray, FloatArray
from tdamci_bids.features.timeseries import compute_region_std, get_sample_mask

# The ratio of mean to standard deviation is over 30 in BOLD data, and near 0 after demeaning.
MIN_TEMPORAL_SNR = 5.0
PERCENT = 100.0
_MAX_CONSTANT_MEAN_VARIATION = 0.005  # means that agree this well were added after demeaning


@dataclass(frozen=True)
class Baseline:
    """The signal level of each ROI; both arrays have the shape ``(n_regions,)``.

    Attributes
    ----------
    means
        The mean over time before denoising, in the units of the time series.
    relative_intensities
        ``means`` as a fraction of what is expected without signal dropout.
    """

    means: FloatArray
    relative_intensities: FloatArray


def estimate_baseline(timeseries: FloatArray) -> Baseline | None:
    """Return the baseline of ``timeseries: (n_volumes, n_regions)``; None if it was removed.

    Intensities are relative to the median ROI. Means that all equal 100 are those of time series
    that are in percent already; any other common mean says nothing about the ROIs' brightness.
    """
    region_std = compute_region_std(timeseries)
    region_mask = ~np.isnan(region_std)
    means = np.full(len(region_std), np.nan)
    means[region_mask] = timeseries[get_sample_mask(timeseries)][:, region_mask].mean(axis=0)
    if np.nanmedian(means / region_std) < MIN_TEMPORAL_SNR:
        return None
    median = np.nanmedian(means)
    tolerance = _MAX_CONSTANT_MEAN_VARIATION * median
    has_common_mean = region_mask.sum() > 1 and np.nanmax(np.abs(means - median)) < tolerance
    if has_common_mean and abs(median - PERCENT) > tolerance:
        return None
    return Baseline(means, means / median)


def find_dropout_regions(baseline: Baseline, min_intensity: float) -> BoolArray:
    """Mark the ROIs whose relative intensity in ``baseline`` is at most ``min_intensity``."""
    return baseline.relative_intensities <= min_intensity


def convert_to_percent(timeseries: FloatArray, means: FloatArray) -> FloatArray:
    """Convert ``timeseries: (n_volumes, n_regions)`` to percent change from the ROIs' ``means``."""
    centered = timeseries - timeseries[get_sample_mask(timeseries)].mean(axis=0)
    return np.asarray(PERCENT * centered / means)
