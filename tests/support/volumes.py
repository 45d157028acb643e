"""A small BOLD run in memory, for tests of the steps after registration."""

import numpy as np
from scipy import ndimage

from tdamci_bids.atlas import Atlas
from tdamci_bids.preprocess.image import Image
from tdamci_bids.preprocess.motion import MOTION_PARAMETERS
from tdamci_bids.preprocess.records import PreparedRun

SHAPE = (28, 32, 24)
AFFINE = np.array([[3.0, 0, 0, -42], [0, 3, 0, -48], [0, 0, 3, -36], [0, 0, 0, 1]])
POINTS = Image(np.zeros(SHAPE), AFFINE).get_world_points().reshape(*SHAPE, 3)
BRAIN = np.linalg.norm(POINTS / [36, 42, 30], axis=-1) < 1
CENTERS = np.array([[-18.0, 0, 0], [18, 0, 0], [0, -24, 0], [0, 24, 0]])
ATLAS = Atlas("Toy", (1, 2, 3, 4), ("a", "b", "c", "d"), ("net",) * 4, CENTERS)


class ArrayVolumes:
    """The `Volumes` protocol over an array of shape ``(n_volumes, *SHAPE)``."""

    def __init__(self, data):
        self.data = np.ascontiguousarray(data, np.float32)
        self.affine = AFFINE
        self.finite = np.ones(SHAPE, bool)

    def __len__(self):
        return len(self.data)

    def __getitem__(self, index):
        return self.data[index]


def simulate_volumes(volume_count=40, seed=0):
    """Return a textured ellipsoid with 1 % noise, of shape ``(n_volumes, *SHAPE)``."""
    rng = np.random.default_rng(seed)
    texture = ndimage.gaussian_filter(rng.normal(size=SHAPE), 1.5)
    head = 1000 * ndimage.gaussian_filter(BRAIN * (1 + 0.1 * texture / texture.std()), 0.6)
    return np.abs(head + 10 * rng.standard_normal((volume_count, *SHAPE), np.float32))


def simulate_motion(volume_count=40):
    """Return motion parameters whose framewise displacement is about 0.05 mm."""
    steps = (
        np.random.default_rng(1).normal(size=(6, volume_count))
        * np.repeat([1e-2, 2e-4], 3)[:, None]
    )
    return dict(zip(MOTION_PARAMETERS, steps.cumsum(axis=1), strict=True))


def build_run(data, **fields):
    """Return ``data`` as a run in MNI152 space that needs no realignment."""
    reference = Image(np.median(data[::8], axis=0).astype(np.float32), AFFINE)
    fields = {"confounds": simulate_motion(len(data)), "lattice": reference} | fields
    return PreparedRun(ArrayVolumes(data), reference, BRAIN, np.eye(4), **fields)
