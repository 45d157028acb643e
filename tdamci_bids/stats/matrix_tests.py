"""Tests of one feature key: its distances between subjects, their dispersion, and its ROIs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from tdamci_bids.array_types import BoolArray, FloatArray
from tdamci_bids.stats.effects import estimate_standardized_effects
from tdamci_bids.stats.families import PermutationResult
from tdamci_bids.stats.permanova import (
    adjust_inner_products,
    compute_center_distances,
    partition_variance,
    split_variance,
)
from tdamci_bids.stats.studentized import PermutedDesign


@dataclass(frozen=True)
class MatrixResult:
    """The test of one matrix of inner products, and the input of its dispersion test.

    Attributes
    ----------
    location
        The test of the centers.
    center_distances
        Shape ``(2, n_subjects)``; each subject's distance from the center that is fitted without
        the tested columns, and from the one that is fitted with them. NaN if unavailable.
    """

    location: PermutationResult
    center_distances: FloatArray


def run_matrix_test(inner_products: FloatArray, permuted_design: PermutedDesign) -> MatrixResult:
    """Test ``inner_products``, of shape ``(n_subjects, n_subjects)``, by studentized PERMANOVA.

    A subject whose diagonal entry is NaN is left out. The others are adjusted on their own, and
    keep the permutations of the whole design, so that all tests stay comparable.
    """
    subject_mask = ~np.isnan(np.diag(inner_products))
    design = permuted_design.design.select_subjects(subject_mask)
    center_distances = np.full((2, len(subject_mask)), np.nan)
    if not design.is_testable:
        return MatrixResult(PermutationResult(design.subject_count), center_distances)

    block = np.ix_(subject_mask, subject_mask)
    adjusted = adjust_inner_products(inner_products[block], design)
    padded = np.zeros(inner_products.shape)
    padded[block] = adjusted
    partition = partition_variance(adjusted, design)
    center_distances[0, subject_mask] = compute_center_distances(adjusted, design.nuisance_basis)
    center_distances[1, subject_mask] = compute_center_distances(adjusted, design.model_basis)
    location = PermutationResult(
        subject_count=design.subject_count,
        statistics=permuted_design.compute_kernel_statistics(padded),
        pseudo_f=partition.pseudo_f,
        effect_size=partition.partial_r_squared,
    )
    return MatrixResult(location, center_distances)


def run_dispersion_tests(
    matrix_results: Sequence[MatrixResult], permuted_design: PermutedDesign
) -> list[PermutationResult]:
    """Test whether the subjects' distances from their centers depend on the tested columns.

    Only distances from centers that ignore the labels can be permuted, but a shift of a small
    group increases them. The observed statistic is therefore the smaller of theirs and that of the
    distances from each group's own center. ``effect_size`` is the signed effect on the latter, in
    standard deviations, if one column is tested.
    """
    design = permuted_design.design
    if design.strata is None:  # a mean has no dispersion to compare
        return [PermutationResult(result.location.subject_count) for result in matrix_results]
    common, separate = np.stack([result.center_distances for result in matrix_results], axis=-1)
    statistics = permuted_design.compute_column_statistics(design.residualize_incomplete(common))
    separate_chunks = permuted_design.iterate_column_statistics(
        design.residualize_incomplete(separate)
    )
    statistics[:, 0] = np.minimum(statistics[:, 0], next(separate_chunks)[:, 0])
    effects = np.full(len(matrix_results), np.nan)
    if design.tested_columns.shape[1] == 1:
        effects, _, _ = estimate_standardized_effects(separate, design)
    return [
        result.location
        if result.location.statistics is None
        else PermutationResult(result.location.subject_count, row, effect_size=effect)
        for result, row, effect in zip(matrix_results, statistics, effects, strict=True)
    ]


def run_region_tests(
    pair_features: FloatArray, permuted_design: PermutedDesign
) -> list[PermutationResult]:
    """Test each ROI's row of a symmetric matrix between ROIs.

    Parameters
    ----------
    pair_features
        Shape ``(n_subjects, n_pairs)``; the upper triangles. A subject with any NaN is left out.
    permuted_design
        The design and its permutations.
    """
    membership = _build_pair_membership(pair_features.shape[1])
    subject_mask: BoolArray = np.asarray(~np.isnan(pair_features).any(axis=1))
    design = permuted_design.design.select_subjects(subject_mask)
    if not design.is_testable:
        return [PermutationResult(design.subject_count)] * membership.shape[1]

    residuals = np.zeros(pair_features.shape)
    residuals[subject_mask] = design.residualize_incomplete(pair_features[subject_mask])
    statistics = permuted_design.compute_set_statistics(residuals, membership)
    totals = np.sum(residuals**2, axis=0) @ membership
    explained = np.sum((design.tested_basis.T @ residuals[subject_mask]) ** 2, axis=0) @ membership
    results = []
    for row, region_explained, total in zip(statistics, explained, totals, strict=True):
        partition = split_variance(region_explained, total, design)
        results.append(
            PermutationResult(
                design.subject_count, row, partition.pseudo_f, partition.partial_r_squared
            )
        )
    return results


def _build_pair_membership(pair_count: int) -> csr_array:
    """Return a matrix of shape ``(pair_count, n_regions)`` with 1 at both ROIs of each pair."""
    region_count = round((1 + np.sqrt(1 + 8 * pair_count)) / 2)
    region_indices = np.concatenate(np.triu_indices(region_count, 1))
    pair_indices = np.tile(np.arange(pair_count), 2)
    return csr_array((np.ones(2 * pair_count), (pair_indices, region_indices)))
