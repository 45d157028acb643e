"""Anatomical CompCor (Behzadi et al. 2007), under fMRIPrep's column names."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from tdamci_bids.array_types import BoolArray, FloatArray
from tdamci_bids.preprocess.filters import interpolate_censored_volumes

# The tissues of each column prefix.
COMPCOR_TISSUES = {
    "w_comp_cor": ("white_matter",),
    "c_comp_cor": ("csf",),
    "a_comp_cor": ("white_matter", "csf"),
}
_PREFIX_BY_FMRIPREP_MASK = {"WM": "w_comp_cor", "CSF": "c_comp_cor", "combined": "a_comp_cor"}
_COLUMN_PATTERN = re.compile(r"([wca]_comp_cor)_(\d+)")
_MIN_RELATIVE_SINGULAR_VALUE = 1e-6


def count_compcor_components(regressor_names: Iterable[str]) -> dict[str, int]:
    """Return how many components ``regressor_names`` need, by column prefix."""
    counts: dict[str, int] = {}
    for name in regressor_names:
        if match := _COLUMN_PATTERN.match(name):
            counts[match[1]] = max(counts.get(match[1], 0), int(match[2]) + 1)
    return counts


def compute_compcor(
    voxel_timeseries: FloatArray, sample_mask: BoolArray, component_count: int
) -> FloatArray:
    """Compute the principal components of variance-normalized voxel time series.

    Parameters
    ----------
    voxel_timeseries
        Shape ``(n_volumes, n_voxels)``; already filtered.
    sample_mask
        Shape ``(n_volumes,)``; the volumes to decompose. The others are interpolated.
    component_count
        The number of components to return, if the rank allows.

    Returns
    -------
    FloatArray
        Shape ``(n_volumes, n_components)``; of unit norm over ``sample_mask``.
    """
    retained = voxel_timeseries[sample_mask] - voxel_timeseries[sample_mask].mean(axis=0)
    voxel_std = retained.std(axis=0)
    standardized = retained / np.where(voxel_std > 0, voxel_std, 1)
    vectors, singular_values, _ = np.linalg.svd(standardized, full_matrices=False)
    vectors = vectors[:, singular_values > _MIN_RELATIVE_SINGULAR_VALUE * singular_values[0]]
    components = np.zeros((len(sample_mask), min(component_count, vectors.shape[1])))
    components[sample_mask] = vectors[:, :component_count]
    return interpolate_censored_volumes(components, sample_mask)


def rename_fmriprep_components(
    confounds: Mapping[str, FloatArray], column_metadata: Mapping[str, Any]
) -> dict[str, FloatArray]:
    """Name the aCompCor columns of ``confounds`` as fMRIPrep does since version 21.

    Earlier versions number all masks' components as ``a_comp_cor``, and give each one's ``Mask``
    only in ``column_metadata``, the JSON sidecar.
    """
    matches = filter(None, map(_COLUMN_PATTERN.fullmatch, confounds))
    renamed = dict(confounds)
    components: dict[str, list[FloatArray]] = {}
    for match in sorted(matches, key=lambda match: int(match[2])):
        mask_name = column_metadata.get(match[0], {}).get("Mask")
        prefix = _PREFIX_BY_FMRIPREP_MASK.get(mask_name, match[1])
        components.setdefault(prefix, []).append(renamed.pop(match[0]))
    for prefix, columns in components.items():
        renamed |= name_components(prefix, columns)
    return renamed


def name_components(prefix: str, components: Iterable[FloatArray]) -> dict[str, FloatArray]:
    """Return ``components`` by their column names, such as ``w_comp_cor_00``."""
    return {f"{prefix}_{index:02d}": component for index, component in enumerate(components)}


def drop_surplus_components(
    regressor_names: Iterable[str], confound_names: Collection[str]
) -> tuple[str, ...]:
    """Drop the components that a tissue lacks, provided that it has at least one.

    fMRIPrep stores only as many as explain half of the variance, which can be fewer than five.
    """

    def is_surplus(name: str) -> bool:
        match = _COLUMN_PATTERN.match(name)
        if match is None:
            return False
        return match[0] not in confound_names and f"{match[1]}_00" in confound_names

    return tuple(name for name in regressor_names if not is_surplus(name))
