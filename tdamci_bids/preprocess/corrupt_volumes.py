"""Detect corrupt volumes: those without signal, and transient intensity or motion spikes."""

from collections.abc import Collection, Mapping
from enum import StrEnum

import numpy as np

from tdamci_bids.array_types import BoolArray, FloatArray, IntArray
from tdamci_bids.preprocess.image import Image
from tdamci_bids.preprocess.motion import MOTION_PARAMETERS, compute_displacement
from tdamci_bids.preprocess.records import Volumes

MIN_RELATIVE_SIGNAL = 0.5  # of the run's median intensity, and of its median spatial correlation
MAX_INTENSITY_JUMP = 0.1  # of the median intensity
MAX_TRANSIENT_DISPLACEMENT_MM = 2.0
# Before realignment a displacement is known only to within about half of its length.
MAX_APPARENT_DISPLACEMENT_MM = 1.5 * MAX_TRANSIENT_DISPLACEMENT_MM
MIN_SPIKE_RATIO = 4.0  # to the usual residual

# A slice spike has outlier voxels that fill part of one slice and are rare elsewhere, or, if the
# slices have been resampled, that nearly all have the same sign. Motion gives neither.
_MIN_OUTLIER_CHANGE = 0.05  # of the median intensity
_MIN_SLICE_OUTLIER_FRACTION = 0.25
_MIN_SLICE_CONCENTRATION = 10.0
_MIN_VOLUME_OUTLIER_FRACTION = 0.015
_MIN_SIGN_AGREEMENT = 0.95

_MEDIAN_WINDOW = 5  # volumes; a spike lasts for one or two
_REFERENCE_VOLUME_COUNT = 5
_SAMPLED_VOXEL_COUNT = 10_000
_MIN_RELATIVE_SLICE_AREA = 0.25  # a smaller slice may show little but the eyes
_THUMBNAIL = np.s_[::3, ::3, ::3]


class CorruptionReason(StrEnum):
    """Why a volume is corrupt."""

    EMPTY = "empty"
    NOISE = "noise"
    SLICE_SPIKE = "slice spike"
    INTENSITY_SPIKE = "intensity spike"
    MOTION_SPIKE = "motion spike"


def find_corrupt_volumes(volumes: Volumes) -> dict[int, CorruptionReason]:
    """Find corrupt volumes from their intensities alone, so that it can precede realignment.

    Parameters
    ----------
    volumes
        A BOLD run; it is read once.

    Returns
    -------
    dict
        The reason for each corrupt volume, by its index in ``volumes``.
    """
    reference = _compute_median_volume(volumes)
    foreground = np.flatnonzero(reference.data > max(reference.data.mean(), 0))
    if len(foreground) == 0:
        return {}
    sample_size = min(_SAMPLED_VOXEL_COUNT, len(foreground))
    voxels = np.sort(np.random.default_rng(0).choice(foreground, sample_size, replace=False))

    samples = np.empty((len(volumes), len(voxels)), np.float32)
    correlations = np.empty(len(volumes))
    reference_thumbnail = _standardize_thumbnail(reference.data)
    for index in range(len(volumes)):
        volume = volumes[index]
        samples[index] = volume.ravel()[voxels]
        correlations[index] = _standardize_thumbnail(volume) @ reference_thumbnail

    reasons = _find_volumes_without_signal(samples, correlations)
    valid_indices = np.flatnonzero(get_valid_volume_mask(len(volumes), reasons))
    if len(valid_indices) >= _MEDIAN_WINDOW:
        spikes = _find_intensity_spikes(samples[valid_indices], reference, voxels)
        reasons |= {int(valid_indices[index]): reason for index, reason in spikes.items()}
    return reasons


def find_motion_spikes(
    motion: Mapping[str, FloatArray], corrupt_indices: Collection[int]
) -> dict[int, CorruptionReason]:
    """Find the volumes in which the head is far from its position before and after.

    A lasting change of position is no spike: realignment corrects it, and it counts as motion.

    Parameters
    ----------
    motion
        The six motion parameters, each of shape ``(n_volumes,)``, in mm and radians.
    corrupt_indices
        The volumes that are known to be corrupt, whose parameters are ignored.
    """
    parameters = np.column_stack([motion[name] for name in MOTION_PARAMETERS])
    valid_indices = np.flatnonzero(get_valid_volume_mask(len(parameters), corrupt_indices))
    if len(valid_indices) < _MEDIAN_WINDOW:
        return {}
    residuals = _subtract_running_median(parameters[valid_indices])
    is_spike = compute_displacement(residuals) > MAX_TRANSIENT_DISPLACEMENT_MM
    return dict.fromkeys(valid_indices[is_spike].tolist(), CorruptionReason.MOTION_SPIKE)


def get_valid_volume_mask(volume_count: int, corrupt_indices: Collection[int]) -> BoolArray:
    """Return a mask of shape ``(volume_count,)`` that is False at ``corrupt_indices``."""
    return ~np.isin(np.arange(volume_count), list(corrupt_indices))


def _compute_median_volume(volumes: Volumes) -> Image:
    """Return the voxelwise median of a few evenly spaced ``volumes``."""
    positions = (np.arange(_REFERENCE_VOLUME_COUNT) + 0.5) / _REFERENCE_VOLUME_COUNT
    selected = [volumes[int(position * len(volumes))] for position in positions]
    return Image(_compute_median_of_five(*selected), volumes.affine)


def _compute_median_of_five(*arrays: FloatArray) -> FloatArray:
    """Return the elementwise median of five ``arrays``, without sorting."""
    first, second, third, fourth, fifth = arrays
    # The smallest and the largest of the first four cannot be the median.
    lower = np.maximum(np.minimum(first, second), np.minimum(third, fourth))
    upper = np.minimum(np.maximum(first, second), np.maximum(third, fourth))
    return np.asarray(np.clip(fifth, np.minimum(lower, upper), np.maximum(lower, upper)))


def _standardize_thumbnail(volume: FloatArray) -> FloatArray:
    """Return a subsample of ``volume`` as a centered unit vector; zero if it is constant."""
    values = volume[_THUMBNAIL].astype(float).ravel()
    values -= values.mean()
    return np.asarray(values / (np.linalg.norm(values) or 1))


def _find_volumes_without_signal(
    samples: FloatArray, correlations: FloatArray
) -> dict[int, CorruptionReason]:
    """Find the rows of ``samples`` that are dark, or whose spatial ``correlations`` are low."""
    intensities = samples.mean(axis=1)
    lacks_signal = intensities < MIN_RELATIVE_SIGNAL * np.median(intensities)
    typical_correlation = np.median(correlations)
    if typical_correlation > MIN_RELATIVE_SIGNAL:  # otherwise the run shows no head to compare
        lacks_signal |= correlations < MIN_RELATIVE_SIGNAL * typical_correlation
    return {
        index: CorruptionReason.NOISE if np.ptp(samples[index]) else CorruptionReason.EMPTY
        for index in np.flatnonzero(lacks_signal).tolist()
    }


def _find_intensity_spikes(
    samples: FloatArray, reference: Image, voxels: IntArray
) -> dict[int, CorruptionReason]:
    """Find the rows of ``samples: (n_volumes, n_voxels)`` that depart from a running median."""
    typical_intensity = float(np.median(samples.mean(axis=1)))
    residuals = _subtract_running_median(samples)
    has_jump = np.abs(residuals.mean(axis=1)) > MAX_INTENSITY_JUMP * typical_intensity
    is_increase = residuals > 0
    magnitudes = np.abs(residuals, out=residuals)

    # To first order, a displacement changes each voxel by its length times the spatial derivative.
    derivatives = np.gradient(reference.data, *reference.voxel_size)
    gradient_norms = np.linalg.norm([axis.ravel()[voxels] for axis in derivatives], axis=0)
    change_per_mm = np.sqrt(np.mean(gradient_norms**2) / 3)
    volume_rms = np.linalg.norm(magnitudes, axis=1) / np.sqrt(len(voxels))
    is_displaced = volume_rms > max(
        MAX_APPARENT_DISPLACEMENT_MM * change_per_mm, MIN_SPIKE_RATIO * np.median(volume_rms)
    )

    # An outlier is a change that neither the voxel's noise nor ordinary motion can explain.
    tolerances = np.maximum(
        MIN_SPIKE_RATIO * magnitudes.mean(axis=0) + MAX_TRANSIENT_DISPLACEMENT_MM * gradient_norms,
        _MIN_OUTLIER_CHANGE * typical_intensity,
    )
    is_outlier = magnitudes > tolerances
    outlier_counts = is_outlier.sum(axis=1)
    increase_counts = (is_outlier & is_increase).sum(axis=1)
    majority_counts = np.maximum(increase_counts, outlier_counts - increase_counts)
    has_slice_spike = majority_counts > np.maximum(
        _MIN_SIGN_AGREEMENT * outlier_counts, _MIN_VOLUME_OUTLIER_FRACTION * len(voxels)
    )
    for slice_indices in np.unravel_index(voxels, reference.data.shape):
        has_slice_spike |= _find_slice_spikes(is_outlier, slice_indices)

    reasons: dict[int, CorruptionReason] = {}
    for mask, reason in (  # a later reason replaces an earlier one
        (is_displaced, CorruptionReason.MOTION_SPIKE),
        (has_slice_spike, CorruptionReason.SLICE_SPIKE),
        (has_jump, CorruptionReason.INTENSITY_SPIKE),
    ):
        reasons |= dict.fromkeys(np.flatnonzero(mask).tolist(), reason)
    return reasons


def _subtract_running_median(samples: FloatArray) -> FloatArray:
    """Subtract from each row of ``samples`` the median of the five nearest rows."""
    residuals = np.empty_like(samples)
    for index in range(len(samples)):
        start = min(max(index - _MEDIAN_WINDOW // 2, 0), len(samples) - _MEDIAN_WINDOW)
        window = samples[start : start + _MEDIAN_WINDOW]
        residuals[index] = samples[index] - _compute_median_of_five(*window)
    return residuals


def _find_slice_spikes(is_outlier: BoolArray, slice_indices: IntArray) -> BoolArray:
    """Mark the rows of ``is_outlier: (n_volumes, n_voxels)`` with many outliers in one slice."""
    voxel_counts = np.bincount(slice_indices)
    slices = np.flatnonzero(voxel_counts >= _MIN_RELATIVE_SLICE_AREA * voxel_counts.max())
    fractions = np.array([is_outlier[:, slice_indices == index].mean(axis=1) for index in slices])
    thresholds = np.maximum(
        _MIN_SLICE_OUTLIER_FRACTION, _MIN_SLICE_CONCENTRATION * is_outlier.mean(axis=1)
    )
    return np.asarray(fractions.max(axis=0) > thresholds)
