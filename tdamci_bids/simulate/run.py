"""A BOLD run of the phantom, with known motion, slice times and ROI signals."""

from dataclasses import dataclass, field
from functools import cache

import numpy as np
from scipy.spatial import KDTree

from tdamci_bids.array_types import FloatArray
from tdamci_bids.atlas import load_dosenbach_atlas
from tdamci_bids.preprocess.image import Image
from tdamci_bids.simulate.head import VoxelGrid, build_ideal_head, build_rigid_transform

_ACTIVATION_RADIUS_MM = 7.0
_FREQUENCY_BAND_HZ = (0.02, 0.14)
_N_SINUSOIDS = 12
_N_REGIONS = 160


@dataclass(frozen=True)
class Protocol:
    """The acquisition parameters of a simulated run.

    Attributes
    ----------
    volumes
        Number of volumes.
    repetition_time
        In seconds.
    grid
        The field of view.
    slice_axis
        Axis along which slices are interleaved; None acquires all at once.
    motion
        Largest translation in mm, and largest rotation in degrees.
    activity, noise
        Standard deviations of the ROI signals and of the noise, relative to gray matter.
    """

    volumes: int = 70
    repetition_time: float = 2.0
    grid: VoxelGrid = field(default=VoxelGrid((48, 58, 48), 3.5))
    slice_axis: int | None = 2
    motion: float = 0.4
    activity: float = 0.02
    noise: float = 0.008

    @property
    def slice_times(self) -> FloatArray:
        """Acquisition time of each slice in voxel order, in seconds from the volume's onset."""
        if self.slice_axis is None:
            return np.full(1, self.repetition_time / 2)
        n_slices = self.grid.shape[self.slice_axis]
        acquisition_order = [*range(0, n_slices, 2), *range(1, n_slices, 2)]
        return np.argsort(acquisition_order) * self.repetition_time / n_slices


@dataclass(frozen=True)
class PhantomRun:
    """A simulated run and its ground truth.

    Attributes
    ----------
    protocol
        The acquisition parameters.
    image
        4-D, int16.
    signals
        Shape ``(n_volumes, 160)``; the ROI signals at the middle of each repetition time.
    poses
        Shape ``(n_volumes, 4, 4)``; affines from MNI152 to scanner coordinates.
    """

    protocol: Protocol
    image: Image
    signals: FloatArray
    poses: FloatArray


@cache
def _build_region_labels() -> Image:
    """Label each voxel with its nearest ROI, counting from 1; 0 outside the activations."""
    head = build_ideal_head("bold")
    distances, nearest = KDTree(load_dosenbach_atlas().centers).query(
        head.get_world_points(), distance_upper_bound=_ACTIVATION_RADIUS_MM
    )
    return head.with_data(np.where(np.isfinite(distances), nearest + 1, 0).reshape(head.data.shape))


def _draw_poses(initial: FloatArray, protocol: Protocol, rng: np.random.Generator) -> FloatArray:
    """Draw a random walk with occasional large steps, starting from the pose ``initial``."""
    steps = rng.normal(size=(protocol.volumes, 6))
    steps *= np.where(rng.random((protocol.volumes, 1)) < 0.05, 8, 1)
    parameters = steps.cumsum(axis=0) - steps[0]
    parameters *= protocol.motion / np.abs(parameters).max(axis=0)
    motions = [build_rigid_transform(row[:3], row[3:], np.zeros(3)) for row in parameters]
    return np.array(motions) @ initial


def simulate_bold_run(pose: FloatArray, protocol: Protocol, rng: np.random.Generator) -> PhantomRun:
    """Simulate a run of the phantom, whose first volume is in ``pose``."""
    grid = protocol.grid
    onsets = np.arange(protocol.volumes) * protocol.repetition_time
    frequencies = 2 * np.pi * rng.uniform(*_FREQUENCY_BAND_HZ, (_N_REGIONS, _N_SINUSOIDS))
    phases = rng.uniform(0, 7, (_N_REGIONS, _N_SINUSOIDS))

    def compute_signals(times: FloatArray) -> FloatArray:
        sinusoids = np.sin(times[:, None, None] * frequencies + phases)
        return np.asarray(sinusoids.sum(axis=2) * np.sqrt(2 / _N_SINUSOIDS))

    poses = _draw_poses(pose, protocol, rng)
    slice_indices: np.ndarray | int = 0
    if protocol.slice_axis is not None:
        slice_indices = np.indices(grid.shape, sparse=True)[protocol.slice_axis]
    bias_field = grid.draw_bias_field(rng)
    data = np.empty((*grid.shape, protocol.volumes), np.int16, order="F")
    for index, volume_pose in enumerate(poses):
        # Column 0 is the background, which has no signal.
        signals = np.pad(compute_signals(onsets[index] + protocol.slice_times), ((0, 0), (1, 0)))
        labels = grid.sample_image(_build_region_labels(), volume_pose, order=0)
        activation = 1 + protocol.activity * signals[slice_indices, labels]
        noise = protocol.noise * rng.standard_normal(grid.shape, np.float32)
        baseline = grid.sample_image(build_ideal_head("bold"), volume_pose) * bias_field
        data[..., index] = 8000 * np.abs(baseline * activation + noise)
    midpoint_signals = compute_signals(onsets + protocol.repetition_time / 2)
    return PhantomRun(protocol, Image(data, grid.affine), midpoint_signals, poses)
