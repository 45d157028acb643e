"""The geometry of PERMANOVA (Anderson 2001): inner products, effect sizes and dispersion."""

from dataclasses import dataclass

import numpy as np

from tdamci_bids.array_types import FloatArray
from tdamci_bids.stats.design import MIN_RELATIVE_RESIDUAL, Design

MIN_RESIDUAL_WEIGHT = 1e-6  # one minus a subject's leverage; below it, the model fits it exactly


@dataclass(frozen=True)
class VariancePartition:
    """The classical pseudo-F, and the tested columns' fraction of the adjusted variance."""

    pseudo_f: float
    partial_r_squared: float


def compute_gower_matrix(distances: FloatArray) -> FloatArray:
    """Return the centered inner products that have these ``distances``.

    A subject whose diagonal entry is NaN is left out of the centering, and stays NaN.
    """
    inner_products = -0.5 * distances**2
    subject_mask = ~np.isnan(np.diag(distances))
    if not subject_mask.any():
        return inner_products
    inner_products -= inner_products[subject_mask].mean(axis=0)
    return np.asarray(inner_products - inner_products[:, subject_mask].mean(axis=1, keepdims=True))


def adjust_inner_products(inner_products: FloatArray, design: Design) -> FloatArray:
    """Regress the nuisance columns of ``design`` out of the rows and columns of a matrix."""
    adjusted = design.residualize(design.residualize(inner_products).T)
    is_rounding_error = np.trace(adjusted) <= MIN_RELATIVE_RESIDUAL * np.abs(inner_products).max()
    return np.zeros_like(adjusted) if is_rounding_error else adjusted


def partition_variance(adjusted_products: FloatArray, design: Design) -> VariancePartition:
    """Split the trace of ``adjusted_products`` between the tested columns and the error."""
    basis = design.tested_basis
    explained = np.sum(basis * (adjusted_products @ basis))
    return split_variance(explained, np.trace(adjusted_products), design)


def split_variance(explained: float, total: float, design: Design) -> VariancePartition:
    """Return the partition of an adjusted ``total`` sum of squares with this ``explained`` part."""
    r_squared = float(explained / total) if total > 0 else 0.0
    mean_error = max(1 - r_squared, 1e-12) / design.residual_dof
    return VariancePartition(r_squared / design.tested_basis.shape[1] / mean_error, r_squared)


def compute_center_distances(adjusted_products: FloatArray, basis: FloatArray) -> FloatArray:
    """Return each subject's distance from its fitted center (Anderson 2006).

    Each distance is corrected for the subject's leverage, which would shrink a small group's.

    Parameters
    ----------
    adjusted_products
        Shape ``(n_subjects, n_subjects)``.
    basis
        Shape ``(n_subjects, q)``; orthonormal columns from which the centers are fitted.

    Returns
    -------
    array
        Shape ``(n_subjects,)``; NaN for a subject that the model fits exactly.
    """
    projected = adjusted_products @ basis
    squared_distances = np.diag(adjusted_products) + np.sum(
        basis * (basis @ (basis.T @ projected) - 2 * projected), axis=1
    )
    weights = 1 - np.sum(basis**2, axis=1)
    weights[weights < MIN_RESIDUAL_WEIGHT] = np.nan
    return np.asarray(np.sqrt(np.abs(squared_distances) / weights))
