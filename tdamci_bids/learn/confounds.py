"""The variables that a model must not rely on, and their design matrix."""

from dataclasses import dataclass

import numpy as np

from tdamci_bids.array_types import BoolArray, FloatArray, IntArray, StrArray
from tdamci_bids.learn.serialization import register_serializable

# The mean of fewer subjects has more error than a typical site effect that it would remove.
MIN_LEVEL_SUBJECTS = 4


@dataclass(frozen=True)
class Confounds:
    """The covariates and acquisition of some subjects.

    Attributes
    ----------
    covariates
        Shape ``(n_samples, n_covariates)``; NaN where unknown.
    factors
        Shape ``(n_samples, n_factors)``; the level of each stratification factor, such as the
        repetition time and the site. Their effects are additive.
    sites
        Shape ``(n_samples,)``; the batches of ComBat and the groups of ``--cv site``.
    strata
        Shape ``(n_samples,)``; an index from 0 for each combination of levels.
    """

    covariates: FloatArray
    factors: StrArray
    sites: StrArray
    strata: IntArray

    def select_subjects(self, subjects: BoolArray | IntArray) -> Confounds:
        """Return the rows of ``subjects``, a mask or indices."""
        return Confounds(
            covariates=self.covariates[subjects],
            factors=self.factors[subjects],
            sites=self.sites[subjects],
            strata=self.strata[subjects],
        )


@register_serializable("ConfoundEncoder")
@dataclass(frozen=True)
class ConfoundEncoder:
    """The coding of confounds as centered columns, as fitted to a training set.

    A missing covariate takes the training mean. A level that is not in ``levels`` takes the mean
    effect of those that are. Both are zeros in the design matrix.

    Attributes
    ----------
    levels
        For each factor, the levels that have an indicator column.
    means, scales
        Shape ``(n_columns,)``; the covariates come first.
    """

    levels: tuple[StrArray, ...]
    means: FloatArray
    scales: FloatArray

    def transform(self, confounds: Confounds) -> FloatArray:
        """Return the design matrix, of shape ``(n_samples, n_columns)``."""
        columns = build_confound_columns(confounds, self.levels)
        return np.nan_to_num((columns - self.means) * self.scales)


def build_confound_columns(confounds: Confounds, levels: tuple[StrArray, ...]) -> FloatArray:
    """Return the covariates and an indicator for each of ``levels``; NaN for any other level."""
    columns = [confounds.covariates]
    for values, factor_levels in zip(confounds.factors.T, levels, strict=True):
        indicators = values[:, None] == factor_levels
        columns.append(np.where(indicators.any(axis=1, keepdims=True), indicators, np.nan))
    return np.hstack(columns)


def list_factor_levels(confounds: Confounds, min_count: int) -> tuple[StrArray, ...]:
    """Return each factor's levels that have at least ``min_count`` subjects."""
    level_counts = (np.unique(values, return_counts=True) for values in confounds.factors.T)
    return tuple(levels[counts >= min_count] for levels, counts in level_counts)


def fit_confound_encoder(
    confounds: Confounds, *, min_level_count: int = MIN_LEVEL_SUBJECTS
) -> ConfoundEncoder:
    """Fit the coding of ``confounds``: standardized covariates and centered indicators."""
    levels = list_factor_levels(confounds, min_level_count)
    columns = build_confound_columns(confounds, levels)
    known_counts = np.maximum((~np.isnan(columns)).sum(axis=0), 1)
    means = np.nansum(columns, axis=0) / known_counts
    stds = np.sqrt(np.nansum((columns - means) ** 2, axis=0) / known_counts)
    is_constant = stds <= 1e-9 * np.abs(means)
    stds[confounds.covariates.shape[1] :] = 1
    return ConfoundEncoder(levels, means, 1 / np.where(is_constant, np.inf, stds))


@dataclass(frozen=True)
class ConfoundDesign:
    """A training set's design matrix, with its decomposition.

    Attributes
    ----------
    matrix
        Shape ``(n_samples, n_columns)``, centered; it has no column without deconfounding.
    basis
        Shape ``(n_samples, rank)``; an orthonormal basis of the columns.
    pseudoinverse
        Shape ``(n_columns, n_samples)``.
    """

    matrix: FloatArray
    basis: FloatArray
    pseudoinverse: FloatArray

    @property
    def leverages(self) -> FloatArray:
        """Shape ``(n_samples,)``; the diagonal of the hat matrix, including the intercept."""
        return np.asarray((self.basis**2).sum(axis=1) + 1 / len(self.basis))

    def compute_residuals(self, y: FloatArray | BoolArray) -> FloatArray:
        """Return ``y``, of shape ``(n_samples,)``, minus its least-squares fit."""
        centered = y - y.mean()
        return np.asarray(centered - self.basis @ (self.basis.T @ centered))


def decompose_design(matrix: FloatArray) -> ConfoundDesign:
    """Decompose the centered design ``matrix``, which may be rank deficient."""
    left, singular_values, right = np.linalg.svd(matrix, full_matrices=False)
    is_nonzero = singular_values > 1e-6
    basis = left[:, is_nonzero]
    pseudoinverse = (right[is_nonzero].T / singular_values[is_nonzero]) @ basis.T
    return ConfoundDesign(matrix, basis, pseudoinverse)
