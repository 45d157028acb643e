"""Slice-timing correction with a short windowed sinc, as in FSL's slicetimer."""

from dataclasses import dataclass

import numpy as np

from tdamci_bids.array_types import FloatArray

_KERNEL_RADIUS = 3  # volumes


@dataclass(frozen=True)
class SliceTiming:
    """The acquisition times of a volume's slices.

    Attributes
    ----------
    axis
        The slice axis, in RAS voxel order.
    shifts
        Shape ``(n_slices,)``; from each slice's acquisition to the volume's middle, in volumes.
    """

    axis: int
    shifts: FloatArray


def shift_timeseries(timeseries: FloatArray, shift: float) -> FloatArray:
    """Interpolate ``timeseries: (n_volumes, n_signals)`` at ``shift`` volumes later.

    The kernel is truncated at the ends of the run, and normalized to sum to one.
    """
    volume_count = len(timeseries)
    weighted_sum = np.zeros_like(timeseries)
    weight_sum = np.zeros(volume_count)
    for offset in range(-_KERNEL_RADIUS, _KERNEL_RADIUS + 1):
        distance = offset - shift
        if abs(distance) < _KERNEL_RADIUS:
            weight = np.sinc(distance) * (1 + np.cos(np.pi * distance / _KERNEL_RADIUS)) / 2
            targets = slice(max(-offset, 0), max(volume_count - offset, 0))
            sources = slice(max(offset, 0), max(volume_count + offset, 0))
            weighted_sum[targets] += weight * timeseries[sources]
            weight_sum[targets] += weight
    return weighted_sum / weight_sum[:, None].astype(timeseries.dtype)
