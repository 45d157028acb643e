"""Voxelwise quality metrics of a run: DVARS, temporal SNR, and the receive-field trend."""

from itertools import combinations_with_replacement

import numpy as np

from tdamci_bids.array_types import BoolArray, FloatArray
from tdamci_bids.preprocess.image import Image

DVARS_MEDIAN_INTENSITY = 1000  # as in fMRIPrep and MRIQC
_TREND_VOXEL_COUNT = 3000
_TREND_ITERATIONS = 10
_TREND_CAUCHY_SCALE = 0.2  # in log intensity


class VoxelStatistics:
    """Accumulates DVARS and temporal SNR in one pass over a run.

    Parameters
    ----------
    valid_mask
        Shape ``(n_volumes,)``; False for corrupt volumes, which are ignored.
    sample_mask
        Shape ``(n_volumes,)``; False for all censored volumes, which the SNR ignores too.
    """

    def __init__(self, valid_mask: BoolArray, sample_mask: BoolArray) -> None:
        self._valid_mask = valid_mask
        self._sample_mask = sample_mask
        self._rms_differences = np.full(len(valid_mask), np.nan)
        self._previous_values: FloatArray | None = None
        self._sum: FloatArray = np.zeros(1)
        self._sum_of_squares: FloatArray = np.zeros(1)

    def add_volume(self, index: int, brain_values: FloatArray) -> None:
        """Add the realigned ``brain_values`` of the volume at ``index``; call it in order."""
        if not self._valid_mask[index]:
            return
        values = brain_values.astype(float, copy=False)
        if self._previous_values is not None:
            difference = values - self._previous_values
            self._rms_differences[index] = np.sqrt(difference @ difference / len(difference))
        self._previous_values = values
        if self._sample_mask[index]:
            self._sum = self._sum + values
            self._sum_of_squares = self._sum_of_squares + values**2

    def compute_dvars(self) -> FloatArray:
        """Return DVARS (Power et al. 2012) at a median intensity of 1000; NaN where undefined."""
        median_intensity = np.median(self._sum) / self._sample_mask.sum()
        return np.asarray(self._rms_differences * DVARS_MEDIAN_INTENSITY / median_intensity)

    def compute_temporal_snr(self) -> float:
        """Return the median over voxels of the mean divided by the standard deviation."""
        means = self._sum / self._sample_mask.sum()
        variances = self._sum_of_squares / self._sample_mask.sum() - means**2
        is_varying = variances > 0
        if not is_varying.any():
            return 0.0
        return float(np.median(means[is_varying] / np.sqrt(variances[is_varying])))


def estimate_intensity_trend(reference: Image, brain: BoolArray, points: FloatArray) -> FloatArray:
    """Estimate the brain's intensity at ``points`` if it varied only with the receive field.

    The log intensity is modeled as a quadratic in space, and fitted with Cauchy weights so that
    local signal dropout does not pull it down.

    Parameters
    ----------
    reference
        A mean BOLD volume.
    brain
        The voxels to fit.
    points
        Shape ``(n_points, 3)``, in the world coordinates of ``reference``.
    """
    mask = brain & (reference.data > 0)
    step = max(1, int(mask.sum()) // _TREND_VOXEL_COUNT)
    voxel_points = reference.get_world_points(mask)[::step]
    log_intensities = np.log(reference.data[mask][::step])
    center = voxel_points.mean(axis=0)
    design = _build_quadratic_terms(voxel_points - center)
    weights = np.ones(len(design))
    for _ in range(_TREND_ITERATIONS):
        coefficients = np.linalg.lstsq(design * weights[:, None], log_intensities * weights)[0]
        residuals = log_intensities - design @ coefficients
        weights = 1 / np.sqrt(1 + (residuals / _TREND_CAUCHY_SCALE) ** 2)
    return np.asarray(np.exp(_build_quadratic_terms(points - center) @ coefficients))


def _build_quadratic_terms(points: FloatArray) -> FloatArray:
    """Return the ten monomials of degree at most two in ``points: (n_points, 3)``."""
    factors = [np.ones(len(points)), *points.T]
    return np.column_stack([a * b for a, b in combinations_with_replacement(factors, 2)])
