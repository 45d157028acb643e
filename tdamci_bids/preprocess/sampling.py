"""One pass over a run: realign, average, interpolate censored volumes, correct slice timing."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from tdamci_bids.array_types import BoolArray, FloatArray, IntArray
from tdamci_bids.preprocess.cubic import interpolate_cubic
from tdamci_bids.preprocess.filters import interpolate_censored_volumes
from tdamci_bids.preprocess.image import Image
from tdamci_bids.preprocess.quality import VoxelStatistics
from tdamci_bids.preprocess.records import PreparedRun, Volumes
from tdamci_bids.preprocess.regions import VoxelWeights
from tdamci_bids.preprocess.slice_timing import shift_timeseries

_MEAN_VOLUME_COUNT = 10


class _VoxelSampler:
    """Reads the flat indices ``voxels`` of the reference from each realigned volume."""

    def __init__(self, volumes: Volumes, realignment: FloatArray | None, voxels: IntArray) -> None:
        self._volumes = volumes
        self._realignment = realignment
        self._voxels = voxels
        indices = np.unravel_index(voxels, volumes.finite.shape)
        self.positions = np.column_stack(indices).astype(float)

    def read_values(self, index: int) -> FloatArray:
        """Return the voxels' values in the volume at ``index``."""
        volume = self._volumes[index]
        if self._realignment is None:
            return volume.ravel()[self._voxels]
        affine = self._volumes.affine
        voxel_transform = np.linalg.inv(affine) @ self._realignment[index] @ affine
        return interpolate_cubic(volume, self.positions, voxel_transform, use_bspline=False)


def compute_mean_volume(volumes: Volumes, realignment: FloatArray | None) -> Image:
    """Average ten evenly spaced ``volumes`` after ``realignment: (n_volumes, 4, 4)``, if any."""
    sampler = _VoxelSampler(volumes, realignment, np.arange(volumes.finite.size))
    indices = np.unique(np.linspace(0, len(volumes) - 1, _MEAN_VOLUME_COUNT).round().astype(int))
    mean = sum(sampler.read_values(index) for index in indices.tolist()) / len(indices)
    return Image(np.reshape(mean, volumes.finite.shape).astype(np.float32), volumes.affine)


def sample_run(
    run: PreparedRun,
    signals: Sequence[VoxelWeights],
    sample_mask: BoolArray,
    statistics: VoxelStatistics | None = None,
) -> FloatArray:
    """Compute weighted means of voxels over time, scaled by the run's gain.

    Each mean is summed slice by slice, so that each partial sum can be shifted by its slice time.

    Parameters
    ----------
    run
        The run.
    signals
        The weights of each mean.
    sample_mask
        Shape ``(n_volumes,)``; False for the volumes to interpolate.
    statistics
        Receives the brain voxels of every volume.

    Returns
    -------
    FloatArray
        Shape ``(n_volumes, n_signals)``.
    """
    entry_voxels = np.concatenate([signal.voxels for signal in signals])
    entry_weights = run.gain * np.concatenate([signal.weights for signal in signals])
    entry_signals = np.repeat(np.arange(len(signals)), [len(signal.voxels) for signal in signals])
    is_sampled = run.brain.flatten() if statistics else np.zeros(run.brain.size, bool)
    is_sampled[entry_voxels] = True
    voxels = np.flatnonzero(is_sampled)
    columns = np.cumsum(is_sampled)[entry_voxels] - 1
    sampler = _VoxelSampler(run.volumes, run.realignment, voxels)

    timing = run.slice_timing
    entry_slices = sampler.positions[columns, timing.axis].astype(int) if timing else 0
    row_keys, rows = np.unique(entry_slices * len(signals) + entry_signals, return_inverse=True)
    operator = csr_array((entry_weights, (rows, columns)), shape=(len(row_keys), len(voxels)))

    is_brain = run.brain.ravel()[voxels]
    partial_sums = np.empty((len(run.volumes), len(row_keys)))
    for index in range(len(run.volumes)):
        values = sampler.read_values(index)
        partial_sums[index] = operator @ values
        if statistics:
            statistics.add_volume(index, values[is_brain])

    row_slices, row_signals = np.divmod(row_keys, len(signals))
    timeseries = np.zeros((len(run.volumes), len(signals)))
    for slice_index in np.unique(row_slices):
        is_in_slice = row_slices == slice_index
        slice_sums = interpolate_censored_volumes(partial_sums[:, is_in_slice], sample_mask)
        if timing:
            slice_sums = shift_timeseries(slice_sums, float(timing.shifts[slice_index]))
        timeseries[:, row_signals[is_in_slice]] += slice_sums
    return timeseries
