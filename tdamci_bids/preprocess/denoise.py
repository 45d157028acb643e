"""Temporal denoising, which every engine and image input shares: censor, filter, regress."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tdamci_bids.array_types import BoolArray, FloatArray
from tdamci_bids.errors import InvalidDataError
from tdamci_bids.preprocess.filters import (
    apply_high_pass,
    apply_low_pass,
    interpolate_censored_volumes,
)

MIN_RESIDUAL_DOF = 10  # degrees of freedom that must remain after the regression
_MIN_SINGULAR_VALUE = 1e-8


def check_run_length(volume_count: int, regressor_count: int, cause: str) -> None:
    """Raise `InvalidDataError` if ``cause`` left too few volumes for the regression."""
    min_volume_count = regressor_count + 1 + MIN_RESIDUAL_DOF
    if volume_count < min_volume_count:
        raise InvalidDataError(
            f"too short: {max(volume_count, 0)} volumes are left after {cause}, and "
            f"{regressor_count} regressors need {min_volume_count}"
        )


def build_regressor(
    confounds: Mapping[str, FloatArray], name: str, valid_mask: BoolArray, sample_mask: BoolArray
) -> FloatArray:
    """Build one regressor of shape ``(n_volumes,)``.

    Parameters
    ----------
    confounds
        Time series by fMRIPrep's column names.
    name
        One of them, with the optional suffixes ``_derivative1`` and ``_power2``.
    valid_mask
        False for corrupt volumes, whose values are never used.
    sample_mask
        False for all censored volumes, at which the regressor is interpolated.
    """
    unsquared_name = name.removesuffix("_power2")
    base_name = unsquared_name.removesuffix("_derivative1")
    if base_name not in confounds:
        raise InvalidDataError(f"there is no confound called {base_name}; choose other --confounds")
    values = np.array(confounds[base_name], dtype=float)[valid_mask]
    if np.isnan(values[0]):  # the first row of a difference, such as framewise_displacement
        values[0] = values[1]
    if not np.isfinite(values[sample_mask[valid_mask]]).all():
        raise InvalidDataError(
            f"the confound {base_name} has missing values; choose other --confounds"
        )
    if unsquared_name != base_name:
        values = np.diff(values, prepend=2 * values[0] - values[1])
    regressor = np.zeros((len(valid_mask), 1))
    regressor[valid_mask, 0] = values**2 if name != unsquared_name else values
    return interpolate_censored_volumes(regressor, sample_mask)[:, 0]


@dataclass(frozen=True)
class TemporalFilter:
    """A band-pass filter. All fields are in seconds; a cutoff period of 0 disables that side."""

    high_pass: float
    low_pass: float
    repetition_time: float

    def __post_init__(self) -> None:
        for flag, cutoff in (("--high-pass", self.high_pass), ("--low-pass", self.low_pass)):
            if 0 < cutoff <= 2 * self.repetition_time:
                raise InvalidDataError(
                    f"{flag} {cutoff:g} s is not above twice the repetition time "
                    f"({self.repetition_time:g} s); raise it"
                )

    def apply_to(self, timeseries: FloatArray) -> FloatArray:
        """Filter ``timeseries: (n_volumes, n_signals)``, whose censored rows are interpolated."""
        if self.high_pass:
            timeseries = apply_high_pass(timeseries, self.high_pass, self.repetition_time)
        if self.low_pass:
            timeseries = apply_low_pass(timeseries, self.low_pass, self.repetition_time)
        return timeseries


def regress_confounds(
    timeseries: FloatArray, regressors: FloatArray, sample_mask: BoolArray
) -> FloatArray:
    """Return the residuals of a least-squares fit with an intercept.

    Parameters
    ----------
    timeseries
        Shape ``(n_volumes, n_signals)``.
    regressors
        Shape ``(n_volumes, n_regressors)``; they may be collinear.
    sample_mask
        Shape ``(n_volumes,)``; the volumes to fit. The residuals of the others are NaN.
    """
    design = regressors[sample_mask] - regressors[sample_mask].mean(axis=0)
    norms = np.linalg.norm(design, axis=0)
    normalized_design = design / np.where(norms > 0, norms, 1)
    vectors, singular_values, _ = np.linalg.svd(normalized_design, full_matrices=False)
    basis = vectors[:, singular_values > _MIN_SINGULAR_VALUE]
    centered = timeseries[sample_mask] - timeseries[sample_mask].mean(axis=0)
    residuals = np.full_like(timeseries, np.nan)
    residuals[sample_mask] = centered - basis @ (basis.T @ centered)
    return residuals


@dataclass(frozen=True)
class DenoisingPipeline:
    """The denoising of one run, applicable to any of its signals."""

    temporal_filter: TemporalFilter  # without a high-pass that the engine has applied
    regressors: FloatArray  # (n_volumes, n_regressors), filtered
    sample_mask: BoolArray

    def denoise_signals(self, timeseries: FloatArray) -> FloatArray:
        """Filter and regress ``timeseries: (n_volumes, n_signals)``; censored rows become NaN."""
        filtered = self.temporal_filter.apply_to(timeseries)
        return regress_confounds(filtered, self.regressors, self.sample_mask)
