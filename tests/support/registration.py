"""Phantom images and error measures for the registration tests."""

from functools import cache

import numpy as np
from scipy import ndimage

from tdamci_bids.atlas import load_dosenbach_atlas
from tdamci_bids.preprocess.anatomy import fit_anatomy
from tdamci_bids.preprocess.image import Image, apply_affine
from tdamci_bids.simulate.head import build_rigid_transform, draw_random_pose, simulate_t1w

CENTERS = load_dosenbach_atlas().centers
POSE = draw_random_pose(np.random.default_rng(3))


@cache
def get_phantom_t1w():
    return simulate_t1w(POSE, np.random.default_rng(4)).downsample(0)


@cache
def get_phantom_anatomy():
    return fit_anatomy(get_phantom_t1w(), nonlinear=True)


def build_motion(degrees=(0, 0, 0), translation=(0, 0, 0)):
    return build_rigid_transform(np.array(translation), np.array(degrees), np.zeros(3))


def move_header(image, motion):
    """Return ``image`` with the affine ``motion`` applied to its header."""
    return Image(image.data, motion @ image.affine)


def compute_distances(actual, expected):
    return np.linalg.norm(np.asarray(actual) - expected, axis=1)


def compute_center_errors(actual_matrix, expected_matrix):
    """Return the distance between the ROI centers under two affines from MNI152."""
    return compute_distances(
        apply_affine(actual_matrix, CENTERS), apply_affine(expected_matrix, CENTERS)
    )


def compute_dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def deform_images(images, seed):
    """Give the symmetric phantom's ``images``, on one grid, an asymmetric anatomy from ``seed``.

    The displacements are about the width of a gyrus, so two seeds have unrelated sulci.
    """
    noise = np.random.default_rng(seed).normal(size=(3, 16, 16, 16))
    points = images[0].get_world_points()
    knots = points.T / 18 + 8
    shifts = [ndimage.map_coordinates(component, knots, order=1) for component in noise]
    displaced = points + 8 * np.column_stack(shifts)
    shape = images[0].data.shape
    return [image.with_data(image.sample_points(displaced).reshape(shape)) for image in images]
