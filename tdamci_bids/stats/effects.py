"""Signed, adjusted effects on scalar measures, in standard deviations."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import t as t_distribution

from tdamci_bids.array_types import FloatArray, IntArray
from tdamci_bids.stats.design import NO_CLUSTER, Design, group_columns_by_availability
from tdamci_bids.stats.nuisance import encode_indicators
from tdamci_bids.stats.permanova import MIN_RESIDUAL_WEIGHT
from tdamci_bids.stats.permutations import TIE_TOLERANCE
from tdamci_bids.stats.studentized import PermutedDesign

CONFIDENCE_LEVEL = 0.95


@dataclass(frozen=True)
class Effects:
    """One entry per measure; NaN for a measure that is constant or cannot be tested.

    Attributes
    ----------
    n
        The number of subjects that have the measure.
    estimate
        The least-squares coefficient of the tested column, divided by the measure's standard
        deviation over those subjects.
    low, high, p
        Its 95 % interval and two-sided p value, from the t distribution and the
        heteroscedasticity-consistent standard error HC2.
    p_corrected
        The family-wise p value over all measures; never below ``p``.
    """

    n: IntArray
    estimate: FloatArray
    low: FloatArray
    high: FloatArray
    p: FloatArray
    p_corrected: FloatArray


def compute_effects(measures: FloatArray, permuted_design: PermutedDesign) -> Effects:
    """Estimate the effect of a design's single tested column on each measure.

    Parameters
    ----------
    measures
        Shape ``(n_subjects, n_measures)``; NaN where a subject lacks a measure.
    permuted_design
        The design and its permutations.
    """
    design = permuted_design.design
    residuals = design.residualize_incomplete(measures)
    estimates, standard_errors, dof = estimate_standardized_effects(measures, design)
    half_widths = t_distribution.ppf((1 + CONFIDENCE_LEVEL) / 2, dof) * standard_errors
    p_values = 2 * t_distribution.sf(np.abs(estimates) / np.maximum(standard_errors, 1e-300), dof)

    is_tested = ~np.isnan(estimates)
    p_corrected = np.full(len(estimates), np.nan)
    if is_tested.any():
        p_corrected[is_tested] = _correct_max_t(residuals[:, is_tested], permuted_design)
    return Effects(
        n=np.sum(~np.isnan(measures), axis=0),
        estimate=estimates,
        low=estimates - half_widths,
        high=estimates + half_widths,
        p=p_values,
        p_corrected=np.maximum(p_corrected, p_values),
    )


def estimate_standardized_effects(
    measures: FloatArray, design: Design
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return `Effects.estimate` for each of ``measures``, its standard error and its dof."""
    estimates, standard_errors, dof = np.full((3, measures.shape[1]), np.nan)
    for subject_mask, column_indices in group_columns_by_availability(measures):
        subset_design = design.select_subjects(subject_mask)
        if not subset_design.is_testable:
            continue
        values = measures[np.ix_(np.flatnonzero(subject_mask), column_indices)]
        residuals = subset_design.residualize_incomplete(values)
        is_varying = residuals.any(axis=0) & (np.ptp(values, axis=0) > 0)
        standardized = residuals[:, is_varying] / values[:, is_varying].std(axis=0, ddof=1)
        indices = column_indices[is_varying]
        estimates[indices], standard_errors[indices] = _fit_slopes(standardized, subset_design)
        dof[indices] = subset_design.residual_dof
    return estimates, standard_errors, dof


def _fit_slopes(residuals: FloatArray, design: Design) -> tuple[FloatArray, FloatArray]:
    """Return the coefficient of the tested column for adjusted measures, and its standard error."""
    predictor = design.residualize(design.tested_columns)[:, 0]
    weights = predictor / (predictor @ predictor)
    slopes = weights @ residuals
    residual_weights = np.maximum(1 - np.sum(design.model_basis**2, axis=1), MIN_RESIDUAL_WEIGHT)
    errors = residuals - np.outer(predictor, slopes)
    influences = errors * (weights / np.sqrt(residual_weights))[:, None]

    is_clustered = design.clusters != NO_CLUSTER
    cluster_influences = (
        encode_indicators(design.clusters[is_clustered]).T @ influences[is_clustered]
    )
    variances = np.sum(influences[~is_clustered] ** 2, axis=0)
    return slopes, np.sqrt(variances + np.sum(cluster_influences**2, axis=0))


def _correct_max_t(residuals: FloatArray, permuted_design: PermutedDesign) -> FloatArray:
    """Return step-down maximum-statistic p values, holding one chunk of permutations at a time."""
    chunks = permuted_design.iterate_column_statistics(residuals)
    first_chunk = next(chunks)
    ascending = np.argsort(first_chunk[:, 0], kind="stable")
    thresholds = first_chunk[ascending, :1] * (1 - TIE_TOLERANCE)

    def count_exceedances(statistics: FloatArray) -> IntArray:
        running_maxima = np.maximum.accumulate(statistics[ascending], axis=0)
        return np.asarray(np.count_nonzero(running_maxima >= thresholds, axis=1))

    counts = sum(map(count_exceedances, chunks), start=count_exceedances(first_chunk))
    corrected = np.empty(len(ascending))
    corrected[ascending[::-1]] = np.maximum.accumulate(counts[::-1])
    return corrected / (permuted_design.permutation_count + 1)
