"""The linear model of a test: tested columns, nuisance columns and exchangeability."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tdamci_bids.array_types import BoolArray, FloatArray, IntArray
from tdamci_bids.stats.nuisance import encode_indicators

NO_CLUSTER = -1
RANK_TOLERANCE = 1e-7  # for singular values of columns that are scaled to about 1
MIN_RELATIVE_RESIDUAL = 1e-10  # a smaller residual is rounding error


@dataclass(frozen=True)
class Design:
    """A linear model with one row per subject.

    Attributes
    ----------
    tested_columns
        Shape ``(n_subjects, k)``; the columns whose coefficients are tested.
    nuisance_columns
        Shape ``(n_subjects, q)``; stratum indicators and scaled covariates.
    strata
        Shape ``(n_subjects,)``; subjects are permuted within these codes. If None, signs are
        flipped instead.
    clusters
        Shape ``(n_subjects,)``; subjects with the same code other than `NO_CLUSTER` may be
        correlated.
    """

    tested_columns: FloatArray
    nuisance_columns: FloatArray
    strata: IntArray | None
    clusters: IntArray

    @property
    def subject_count(self) -> int:
        """The number of rows."""
        return len(self.tested_columns)

    @cached_property
    def nuisance_basis(self) -> FloatArray:
        """Orthonormal columns that span the nuisance columns."""
        return _orthonormalize_columns(self.nuisance_columns)

    @cached_property
    def tested_basis(self) -> FloatArray:
        """Orthonormal columns that span the tested columns beyond the nuisance columns."""
        return _orthonormalize_columns(self.residualize(_scale_columns(self.tested_columns)))

    @cached_property
    def model_basis(self) -> FloatArray:
        """Orthonormal columns that span the nuisance and tested columns."""
        return np.hstack([self.nuisance_basis, self.tested_basis])

    @property
    def residual_dof(self) -> int:
        """The degrees of freedom that the full model leaves."""
        return self.subject_count - int(self.model_basis.shape[1])

    @property
    def is_testable(self) -> bool:
        """Whether the adjustment leaves both a tested direction and an error term."""
        return self.tested_basis.shape[1] > 0 and self.residual_dof > 0

    def residualize(self, values: FloatArray) -> FloatArray:
        """Regress the nuisance columns out of ``values``, of shape ``(n_subjects, m)``."""
        return np.asarray(values - self.nuisance_basis @ (self.nuisance_basis.T @ values))

    def select_subjects(self, subject_mask: BoolArray) -> Design:
        """Return the design of the rows where ``subject_mask`` is True."""
        if subject_mask.all():
            return self
        return replace(
            self,
            tested_columns=self.tested_columns[subject_mask],
            nuisance_columns=self.nuisance_columns[subject_mask],
            strata=None if self.strata is None else self.strata[subject_mask],
            clusters=self.clusters[subject_mask],
        )

    def residualize_incomplete(self, values: FloatArray) -> FloatArray:
        """Residualize each column of ``values`` on its own subjects, and set its NaN to 0.

        A column that the nuisance columns explain up to rounding becomes exactly 0.
        """
        residuals = np.zeros(values.shape)
        for subject_mask, column_indices in group_columns_by_availability(values):
            block = np.ix_(np.flatnonzero(subject_mask), column_indices)
            block_residuals = self.select_subjects(subject_mask).residualize(values[block])
            is_varying = np.linalg.norm(block_residuals, axis=0) > (
                MIN_RELATIVE_RESIDUAL * np.linalg.norm(values[block], axis=0)
            )
            residuals[block] = block_residuals * is_varying
        return residuals


def build_design(
    tested_columns: FloatArray,
    strata: IntArray,
    covariates: FloatArray,
    *,
    clusters: IntArray | None = None,
) -> Design:
    """Build the design that tests groups, a trend or a continuous outcome.

    Parameters
    ----------
    tested_columns
        Shape ``(n_subjects, k)``; group indicators, or the values of the outcome.
    strata
        Shape ``(n_subjects,)``; each stratum has its own mean, and is permuted separately.
    covariates
        Shape ``(n_subjects, q)``; NaN is replaced by the column's mean.
    clusters
        Shape ``(n_subjects,)``; the site of each subject of a pooled stratum, else `NO_CLUSTER`.
    """
    is_known = ~np.isnan(covariates)
    means = covariates.sum(axis=0, where=is_known) / np.maximum(is_known.sum(axis=0), 1)
    centered = np.where(is_known, covariates - means, 0)
    is_varying = np.abs(centered).max(axis=0, initial=0) > 1e-12 * np.abs(means)
    return Design(
        tested_columns=tested_columns - tested_columns.mean(axis=0),
        nuisance_columns=np.hstack(
            [encode_indicators(strata), _scale_columns(centered[:, is_varying])]
        ),
        strata=strata,
        clusters=np.full(len(strata), NO_CLUSTER) if clusters is None else clusters,
    )


def build_mean_design(signed_covariates: FloatArray) -> Design:
    """Build the design that tests whether the mean change within subjects is 0.

    Parameters
    ----------
    signed_covariates
        Shape ``(n_subjects, q)``; covariates that change sign when the sessions are swapped, such
        as the change in motion. The mean is tested where they are 0, which also replaces NaN.
    """
    subject_count = len(signed_covariates)
    return Design(
        tested_columns=np.ones((subject_count, 1)),
        nuisance_columns=_scale_columns(np.nan_to_num(signed_covariates)),
        strata=None,
        clusters=np.full(subject_count, NO_CLUSTER),
    )


def group_columns_by_availability(values: FloatArray) -> Iterator[tuple[BoolArray, IntArray]]:
    """Yield each pattern of non-NaN rows of ``values``, with the columns that have it."""
    is_available = ~np.isnan(values)
    if is_available.all():
        yield np.ones(len(values), bool), np.arange(values.shape[1])
        return
    patterns, pattern_indices = np.unique(is_available, axis=1, return_inverse=True)
    for index, subject_mask in enumerate(patterns.T):
        if subject_mask.any():
            yield subject_mask, np.flatnonzero(pattern_indices == index)


def _scale_columns(columns: FloatArray) -> FloatArray:
    """Divide each of ``columns`` by its largest magnitude, unless that is 0."""
    magnitudes = np.abs(columns).max(axis=0, initial=0)
    return np.asarray(columns / np.where(magnitudes > 0, magnitudes, 1))


def _orthonormalize_columns(columns: FloatArray) -> FloatArray:
    """Return an orthonormal basis of the span of ``columns``."""
    vectors, singular_values, _ = np.linalg.svd(columns, full_matrices=False)
    return np.asarray(vectors[:, singular_values > RANK_TOLERANCE])
