"""Tissue segmentation of a T1w: a gray-matter map, and conservative masks for confounds."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from tdamci_bids.array_types import BoolArray, FloatArray
from tdamci_bids.preprocess.image import Image
from tdamci_bids.preprocess.template import load_template

# The priors are mixed with a uniform distribution, because older subjects' ventricles extend far
# beyond the template's.
_PRIOR_WEIGHT = 0.6
_EM_ITERATIONS = 12
_EM_SAMPLE_SIZE = 20_000
_MIN_CSF_VOXELS = 20


class Segmentation(NamedTuple):
    """Tissue maps on the grid of the T1w. ``csf`` covers the ventricles only."""

    gray_probability: FloatArray
    white: BoolArray
    csf: BoolArray


def _build_polynomial_basis(mni_points: FloatArray) -> FloatArray:
    """Return the 20 monomials of degree up to 3 at ``mni_points``, shape ``(20, n_points)``."""
    scaled = (mni_points.T / 80).astype(np.float32)
    x, y, z = (np.stack([np.ones_like(axis), axis, axis**2, axis**2 * axis]) for axis in scaled)
    exponents = [powers for powers in product(range(4), repeat=3) if sum(powers) <= 3]
    return np.stack([x[i] * y[j] * z[k] for i, j, k in exponents])


def _compute_posteriors(
    values: FloatArray, priors: FloatArray, means: FloatArray, variance: float
) -> FloatArray:
    """Return the class posteriors of ``values`` under Gaussians with a common ``variance``."""
    distances = (values - means[:, None]) ** 2 / (2 * variance)
    joint = priors * np.exp(distances.min(axis=0) - distances)
    return np.asarray(joint / joint.sum(axis=0))


def _classify_voxels(values: FloatArray, mni_points: FloatArray, priors: FloatArray) -> FloatArray:
    """Return the posteriors ``(3, n_voxels)`` of CSF, gray matter and white matter.

    The model is a Gaussian mixture under a cubic bias field, fitted to a subsample by EM.
    """
    basis = _build_polynomial_basis(mni_points)
    priors = _PRIOR_WEIGHT * priors + (1 - _PRIOR_WEIGHT) / 3
    stride = max(1, len(values) // _EM_SAMPLE_SIZE)
    sample_values = values[::stride]
    sample_basis = basis[:, ::stride].astype(float)
    sample_priors = priors[:, ::stride]
    corrected = sample_values
    posteriors = sample_priors**4
    for _ in range(_EM_ITERATIONS):
        means = posteriors @ corrected / posteriors.sum(axis=1)
        variance = (posteriors * (corrected - means[:, None]) ** 2).sum() / posteriors.sum()
        variance = max(variance, 1e-4 * means[2] ** 2)
        posteriors = _compute_posteriors(corrected, sample_priors, means, variance)
        # CSF has too little signal to estimate the bias field, so its voxels get no weight.
        weights = np.sqrt(1 - posteriors[0])
        design = sample_basis * (means @ posteriors * weights)
        coefficients = np.linalg.lstsq(design @ design.T, design @ (sample_values * weights))[0]
        corrected = sample_values / np.maximum(coefficients @ sample_basis, 0.2)
    bias = np.maximum(coefficients.astype(np.float32) @ basis, 0.2)
    return _compute_posteriors(values / bias, priors, means, variance)


def _unmask_values(values: np.ndarray, mask: BoolArray) -> np.ndarray:
    """Return a volume with ``values`` in ``mask`` and zeros elsewhere."""
    volume = np.zeros(mask.shape, values.dtype)
    volume[mask] = values
    return volume


def segment_tissues(t1w: Image, brain: BoolArray, mni_points: FloatArray) -> Segmentation:
    """Segment the brain of a T1w.

    Parameters
    ----------
    t1w
        The image, without bias correction.
    brain
        Brain mask on the grid of ``t1w``.
    mni_points
        Shape ``(n_brain_voxels, 3)``; MNI152 coordinates of the voxels of ``brain``, in C order.
    """
    template = load_template()
    tissues = (template.csf, template.gray, template.white)
    priors = np.stack([tissue.sample_points(mni_points) for tissue in tissues])
    p_csf, p_gray, p_white = _classify_voxels(t1w.data[brain], mni_points, priors)
    white = ndimage.binary_erosion(_unmask_values((p_white > 0.9) & (priors[2] > 0.5), brain))

    all_csf = _unmask_values(p_csf > 0.9, brain)
    ventricles = _unmask_values(template.ventricles.sample_points(mni_points) > 0.5, brain)
    proximity = template.ventricles.smooth_gaussian(12).sample_points(mni_points)
    near_ventricles = _unmask_values(proximity > 0.02, brain)
    labels, _ = ndimage.label(ndimage.binary_erosion(all_csf) & near_ventricles)
    csf = np.isin(labels, np.unique(labels[ventricles & (labels > 0)]))
    if csf.sum() < _MIN_CSF_VOXELS:  # erosion can remove the narrow ventricles of a young brain
        csf = all_csf & ventricles
    return Segmentation(_unmask_values(p_gray.astype(np.float32), brain), white, csf)
