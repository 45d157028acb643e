"""A known off-resonance field, and the images that a scanner would acquire in it.

The forward model moves the signal of sub-voxel samples, so it shares no code with the correction.
"""

import json

import nibabel
import numpy as np
from nibabel.orientations import axcodes2ornt, ornt_transform

from tdamci_bids.preprocess.image import Image, apply_affine
from tdamci_bids.simulate.head import VoxelGrid, build_ideal_head

GRID = VoxelGrid((50, 58, 50), 3.5)
READOUT_TIME = 0.04
ECHO_TIMES = (0.005, 0.0125)  # the phase difference wraps every 133 Hz

# MNI152 center, standard deviation in mm, and amplitude in Hz.
_BLOBS = (((0, 40, -18), 22, 90), ((-52, -20, -25), 20, -60), ((50, -28, -20), 24, -50))
_OVERSAMPLING = 4


def compute_field(points, pose):
    """Return the field in Hz at scanner ``points``, for the phantom in ``pose``."""
    mni_points = apply_affine(np.linalg.inv(pose), points)
    return sum(
        amplitude * np.exp(-((mni_points - center) ** 2).sum(axis=-1) / (2 * sigma**2))
        for center, sigma, amplitude in _BLOBS
    )


def displace_points(points, pose, axis, polarity):
    """Return where scanner ``points`` appear in an EPI on `GRID`."""
    shifts = compute_field(points, pose) * polarity * READOUT_TIME * GRID.voxel_size
    return points + np.outer(shifts, np.eye(3)[axis])


def add_noise(data, rng):
    """Return ``data`` as a magnitude image in scanner units."""
    return (8000 * np.abs(data + rng.normal(0, 0.008, data.shape))).astype(np.float32)


def simulate_epi(pose, axis, polarity):
    """Return a noiseless EPI of the phantom on `GRID`; a ``polarity`` of 0 is undistorted."""
    shape = np.array(GRID.shape)
    shape[axis] *= _OVERSAMPLING
    indices = np.indices(shape, float).reshape(3, -1).T
    indices[:, axis] = (indices[:, axis] + 0.5) / _OVERSAMPLING - 0.5
    points = apply_affine(GRID.affine, indices)
    signal = build_ideal_head("bold").sample_points(apply_affine(np.linalg.inv(pose), points))
    indices[:, axis] += compute_field(points, pose) * polarity * READOUT_TIME
    # Each sample is an interval, whose signal is divided between the voxels that it overlaps.
    start = indices[:, axis] + 0.5 - 0.5 / _OVERSAMPLING
    overflow = np.clip((start % 1) * _OVERSAMPLING + 1 - _OVERSAMPLING, 0, 1)
    data = np.zeros(np.prod(GRID.shape))
    for offset, weights in ((0, 1 - overflow), (1, overflow)):
        indices[:, axis] = np.floor(start) + offset
        voxels = np.ravel_multi_index(indices.astype(int).T, GRID.shape, mode="wrap")
        data += np.bincount(voxels, signal * weights / _OVERSAMPLING, len(data))
    return Image(data.reshape(GRID.shape).astype(np.float32), GRID.affine)


def simulate_gradient_echo(pose, rng):
    """Return the magnitude, the two wrapped phases in radians, and the true field, on `GRID`."""
    magnitude = Image(GRID.sample_image(build_ideal_head("bold"), pose), GRID.affine)
    points = magnitude.get_world_points()
    field = compute_field(points, pose).reshape(GRID.shape)
    coil_phase = (points[:, 0] / 20).reshape(GRID.shape)
    phases = []
    for echo_time in ECHO_TIMES:
        signal = magnitude.data * np.exp(1j * (coil_phase + 2 * np.pi * field * echo_time))
        noise = rng.normal(0, 0.02, GRID.shape) + 1j * rng.normal(0, 0.02, GRID.shape)
        phases.append(np.angle(signal + noise).astype(np.float32))
    return magnitude.with_data(add_noise(magnitude.data, rng)), phases, field


def write_source_image(path, data, voxel_order="RAS", encoding=None, **fields):
    """Write ``data`` from `GRID` in ``voxel_order``, with a sidecar.

    ``encoding`` is the RAS axis and polarity of the phase encoding.
    """
    orientation = ornt_transform(axcodes2ornt("RAS"), axcodes2ornt(voxel_order))
    image = nibabel.Nifti1Image(data, GRID.affine).as_reoriented(orientation)
    if encoding:
        axis, polarity = encoding
        toward = ("RAS" if polarity > 0 else "LPI")[axis]
        away = ("LPI" if polarity > 0 else "RAS")[axis]
        if toward in voxel_order:
            direction = "ijk"[voxel_order.index(toward)]
        else:
            direction = "ijk"[voxel_order.index(away)] + "-"
        fields = {"PhaseEncodingDirection": direction, "TotalReadoutTime": READOUT_TIME} | fields
    path.parent.mkdir(parents=True, exist_ok=True)
    image.to_filename(path)
    fields = {name: value for name, value in fields.items() if value is not None}
    path.with_suffix(".json").write_text(json.dumps(fields))
    return path


def write_fieldmap(directory, kind, pose, encoding, voxel_order="RAS"):
    """Write a field map of ``kind`` for the run ``sub-01_task-rest``, which has ``encoding``."""
    rng = np.random.default_rng(5)
    axis, polarity = encoding

    def write_file(name, data, **fields):
        path = directory / f"sub-01/fmap/sub-01_{name}.nii"
        intended_for = "bids::sub-01/func/sub-01_task-rest_bold.nii"
        write_source_image(path, data, voxel_order, IntendedFor=intended_for, **fields)

    if kind in ("pepolar", "single-epi"):
        polarities = {"reverse": -polarity} | ({"same": polarity} if kind == "pepolar" else {})
        for label, sign in polarities.items():
            data = add_noise(simulate_epi(pose, axis, sign).data, rng)
            write_file(f"dir-{label}_epi", data, encoding=(axis, sign))
        return
    magnitude, phases, field = simulate_gradient_echo(pose, rng)
    write_file("magnitude" if kind == "fieldmap" else "magnitude1", magnitude.data)
    if kind == "fieldmap":
        masked = np.where(magnitude.data > 2000, 2 * np.pi * field, 0)
        write_file("fieldmap", masked.astype(np.float32), Units="rad/s")
    elif kind == "phasediff":  # in Siemens's units
        difference = np.angle(np.exp(1j * (phases[1] - phases[0]))) * 4096 / np.pi
        echo_times = {"EchoTime1": ECHO_TIMES[0], "EchoTime2": ECHO_TIMES[1]}
        write_file("phasediff", difference.astype(np.int16), **echo_times)
    else:
        for index, (phase, echo_time) in enumerate(zip(phases, ECHO_TIMES, strict=True), 1):
            write_file(f"phase{index}", phase, EchoTime=echo_time)
