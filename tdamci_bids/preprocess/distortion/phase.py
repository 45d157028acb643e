"""Field estimation from gradient-echo phase images, and preparation of direct field maps."""

import numpy as np
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree

from tdamci_bids.array_types import BoolArray, FloatArray
from tdamci_bids.errors import InvalidDataError
from tdamci_bids.preprocess.distortion.estimate import FieldEstimate
from tdamci_bids.preprocess.image import Image, compute_foreground_mask, get_largest_component

_SMOOTHING_FWHM_MM = 4.0
_EXTRAPOLATION_FWHM_MM = 10.0
_FOREGROUND_FRACTION = 0.15
_MIN_MASK_VOXELS = 1000


def wrap_phase(phase: FloatArray) -> FloatArray:
    """Wrap ``phase`` to the interval from -pi to pi."""
    return np.asarray((phase + np.pi) % (2 * np.pi) - np.pi)


def convert_to_radians(phase: FloatArray) -> FloatArray:
    """Rescale ``phase`` from scanner units, whose range spans one cycle; radians are unchanged."""
    if np.abs(phase).max() <= 2 * np.pi + 0.01:
        return phase
    # Signed formats span -max to max, and unsigned ones 0 to max.
    cycle = np.abs(phase).max() * (2 if phase.min() < 0 else 1)
    return np.asarray(phase * (2 * np.pi / cycle))


def unwrap_phase(phase: FloatArray, mask: BoolArray, magnitude: FloatArray) -> FloatArray:
    """Unwrap ``phase`` along a minimum spanning tree (Dymerska et al. 2021).

    Edges between voxels of similar phase and high ``magnitude`` are used first, so that noise does
    not propagate. ``mask`` must be connected; the result is zero outside it.
    """
    values = phase[mask].astype(float)
    signal = np.clip(magnitude[mask] / np.median(magnitude[mask]), 0, 1)
    node_ids = np.full(mask.shape, -1)
    node_ids[mask] = np.arange(len(values))
    edges = []
    for axis in range(3):
        rows = np.moveaxis(node_ids, axis, 0)
        is_edge = (rows[:-1] >= 0) & (rows[1:] >= 0)
        edges.append([rows[:-1][is_edge], rows[1:][is_edge]])
    sources, targets = np.hstack(edges)
    coherence = 1 - np.abs(wrap_phase(values[sources] - values[targets])) / np.pi
    costs = 2 - coherence * np.minimum(signal[sources], signal[targets])
    graph = coo_array((costs, (sources, targets)), shape=(len(values), len(values)))
    _, ancestors = breadth_first_order(minimum_spanning_tree(graph), 0, directed=False)
    ancestors[0] = 0
    # Pointer jumping sums the wrapped differences along each voxel's path to the root.
    offsets = wrap_phase(values - values[ancestors])
    while ancestors.any():
        offsets += offsets[ancestors]
        ancestors = ancestors[ancestors]
    unwrapped = np.zeros(mask.shape)
    unwrapped[mask] = values[0] + offsets
    return unwrapped


def _compute_reliable_mask(magnitude: Image) -> BoolArray:
    """Return the largest region of ``magnitude`` with enough signal to measure the phase."""
    foreground = compute_foreground_mask(magnitude, _FOREGROUND_FRACTION)
    # Opening disconnects the scalp, whose fat has another resonance frequency.
    core = get_largest_component(ndimage.binary_erosion(foreground, border_value=1))
    if core.sum() < _MIN_MASK_VOXELS:
        raise InvalidDataError(
            f"the magnitude image has signal in {core.sum()} connected voxels; at least "
            f"{_MIN_MASK_VOXELS} are needed"
        )
    return np.asarray(ndimage.binary_dilation(core) & foreground)


def _fill_from_nearest(image: Image, mask: BoolArray) -> Image:
    """Give each voxel outside ``mask`` the value of the nearest one inside it."""
    nearest = ndimage.distance_transform_edt(
        ~mask, image.voxel_size, return_distances=False, return_indices=True
    )
    return image.with_data(image.data[tuple(nearest)].astype(np.float32))


def _regularize_field(field: Image, mask: BoolArray) -> Image:
    """Despike and smooth ``field`` within ``mask``, and extrapolate it smoothly outside."""
    filled = _fill_from_nearest(field, mask).data
    despiked = ndimage.median_filter(filled, footprint=ndimage.generate_binary_structure(3, 1))
    extended = _fill_from_nearest(field.with_data(despiked), mask)
    extrapolated = extended.smooth_gaussian(_EXTRAPOLATION_FWHM_MM).data
    combined = field.with_data(np.where(mask, despiked, extrapolated))
    return combined.smooth_gaussian(_SMOOTHING_FWHM_MM)


def estimate_phase_field(
    phase_difference: Image, magnitude: Image, echo_time_difference: float
) -> FieldEstimate:
    """Estimate the field from a gradient-echo acquisition.

    Parameters
    ----------
    phase_difference
        Wrapped phase of the second echo minus that of the first, in radians.
    magnitude
        Magnitude image, on any grid.
    echo_time_difference
        Second echo time minus the first, in seconds.

    Returns
    -------
    FieldEstimate
        The field has median zero, because unwrapping determines it only up to a constant.
    """
    magnitude = magnitude.resample_to(phase_difference, np.eye(4))
    mask = _compute_reliable_mask(magnitude)
    unwrapped = unwrap_phase(phase_difference.data, mask, magnitude.data)
    frequencies = (unwrapped - np.median(unwrapped[mask])) / (2 * np.pi * echo_time_difference)
    return FieldEstimate(_regularize_field(magnitude.with_data(frequencies), mask), magnitude)


def prepare_direct_field(field: Image, magnitude: Image) -> FieldEstimate:
    """Denoise and extrapolate a ``field`` in Hz, which may have been masked with zeros."""
    magnitude = magnitude.resample_to(field, np.eye(4))
    mask = _compute_reliable_mask(magnitude)
    measured = mask & ndimage.binary_fill_holes(field.data != 0)
    return FieldEstimate(_regularize_field(field, measured if measured.any() else mask), magnitude)
