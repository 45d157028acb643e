"""Masks, lengths and scaling of ROI time series.

``timeseries`` has the shape ``(n_volumes, n_regions)`` throughout. A censored volume is a row of
NaN, and a missing ROI is a column that is constant or not finite.
"""

import numpy as np

from tdamci_bids.array_types import BoolArray, FloatArray, IntArray
from tdamci_bids.errors import InvalidDataError
from tdamci_bids.settings import Topology
from tdamci_bids.topology import delay_embedding

MIN_EMBEDDED_POINTS = 8
MIN_RELATIVE_RANGE = 1e-12  # below it, an ROI is constant up to rounding
MAX_ZSCORED_STD_RATIO = 1.02


def get_sample_mask(timeseries: FloatArray) -> BoolArray:
    """Return a mask of shape ``(n_volumes,)`` that is False for censored volumes."""
    return np.asarray(~np.isnan(timeseries).all(axis=1))


def find_window_starts(timeseries: FloatArray, window: int) -> IntArray:
    """Return the indices at which ``window`` consecutive uncensored volumes start."""
    uncensored_counts = np.convolve(get_sample_mask(timeseries), np.ones(window, int), "valid")
    return np.flatnonzero(uncensored_counts == window)


def get_valid_region_mask(timeseries: FloatArray) -> BoolArray:
    """Return a mask of shape ``(n_regions,)`` that is False for missing ROIs."""
    volumes = timeseries[get_sample_mask(timeseries)]
    if len(volumes) == 0:
        return np.zeros(timeseries.shape[1], bool)
    with np.errstate(invalid="ignore", over="ignore"):
        is_varying = np.ptp(volumes, axis=0) > MIN_RELATIVE_RANGE * np.abs(volumes).max(axis=0)
        return np.asarray(is_varying & np.isfinite(volumes.std(axis=0)))


def compute_usable_length(timeseries: FloatArray, settings: Topology) -> int:
    """Return the length of an uncensored scan with as many embedded points as ``timeseries``."""
    marker = np.where(get_sample_mask(timeseries), 0.0, np.nan)
    point_count = len(delay_embedding(marker, settings.embedding_dimension, settings.delay))
    return point_count + settings.window - 1 if point_count else 0


def compute_region_std(timeseries: FloatArray) -> FloatArray:
    """Return each ROI's standard deviation (ddof 0) over uncensored volumes; NaN if missing."""
    region_std = np.full(timeseries.shape[1], np.nan)
    region_mask = get_valid_region_mask(timeseries)
    region_std[region_mask] = timeseries[get_sample_mask(timeseries)][:, region_mask].std(axis=0)
    return region_std


def is_zscored(timeseries: FloatArray) -> bool:
    """Return whether all ROIs have the same standard deviation, up to rounding."""
    region_std = compute_region_std(timeseries)
    return bool(np.nanmax(region_std) < MAX_ZSCORED_STD_RATIO * np.nanmin(region_std))


def scale_timeseries(timeseries: FloatArray, settings: Topology) -> FloatArray:
    """Divide ``timeseries`` as ``settings.scale`` says, and set missing ROIs to NaN."""
    region_std = compute_region_std(timeseries)
    divisors = {"scan": np.nanmedian(region_std), "region": region_std, "none": 1.0}
    return np.asarray(np.where(np.isnan(region_std), np.nan, timeseries) / divisors[settings.scale])


def check_timeseries(timeseries: FloatArray, settings: Topology, source: object) -> None:
    """Raise `InvalidDataError`, naming ``source``, if the scan is too short or has no signal."""
    usable_length = compute_usable_length(timeseries, settings)
    min_length = settings.window - 1 + MIN_EMBEDDED_POINTS
    if usable_length < min_length:
        raise InvalidDataError(
            f"{source}: too short, with {usable_length} usable volumes; --embedding-dimension "
            f"{settings.embedding_dimension} and --delay {settings.delay} need {min_length}"
        )
    if not get_valid_region_mask(timeseries).any():
        raise InvalidDataError(
            f"{source}: every ROI of the {timeseries.shape[1]} is constant, empty or not finite"
        )
