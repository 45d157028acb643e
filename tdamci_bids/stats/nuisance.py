"""How head motion and small strata enter the nuisance model."""

import numpy as np
from scipy.stats import f as f_distribution

from tdamci_bids.array_types import BoolArray, FloatArray, IntArray

MOTION_OFFSET_MM = 0.01  # keeps the logarithm finite for a mean displacement of 0
MIN_STRATUM_SIZE = 5
MAX_STRATA_PER_SUBJECT = 0.25  # each stratum costs one degree of freedom
SITE_ASSOCIATION_ALPHA = 0.05


def expand_motion(mean_fd: FloatArray) -> FloatArray:
    """Return a fixed basis for a smooth function of head motion.

    The basis does not depend on the cohort, so a stored model can apply it to new subjects.

    Parameters
    ----------
    mean_fd
        Shape ``(n_subjects,)``; mean framewise displacement in mm, NaN where unknown.

    Returns
    -------
    array
        Shape ``(n_subjects, 3)``: the displacement, its logarithm and the square of that.
    """
    log_fd = np.log(np.maximum(mean_fd, 0) + MOTION_OFFSET_MM)
    return np.column_stack([mean_fd, log_fd, log_fd**2])


def encode_indicators(codes: IntArray) -> FloatArray:
    """Return one column of 0 and 1 for each distinct value of ``codes``."""
    return np.asarray(codes[:, None] == np.unique(codes), dtype=float)


def pool_small_strata(
    strata: IntArray, parent_strata: IntArray, sites: IntArray, outcome_columns: FloatArray
) -> BoolArray:
    """Select the subjects whose stratum is replaced by its parent, which ignores the site.

    Strata under `MIN_STRATUM_SIZE` are pooled only if the strata would cost more than
    `MAX_STRATA_PER_SUBJECT` of the degrees of freedom, and only if the outcome shows no
    association with the site among the pooled subjects. The tests then treat those sites as
    random effects.

    Parameters
    ----------
    strata
        Shape ``(n_subjects,)``; codes of the fully crossed strata.
    parent_strata
        Shape ``(n_subjects,)``; codes of the same strata without the site.
    sites
        Shape ``(n_subjects,)``; site codes.
    outcome_columns
        Shape ``(n_subjects, k)``; one indicator per group, or the continuous outcome.

    Returns
    -------
    array
        Shape ``(n_subjects,)``; True for the subjects to pool.
    """
    _, stratum_indices, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    is_small = sizes[stratum_indices] < MIN_STRATUM_SIZE
    if len(sizes) <= MAX_STRATA_PER_SUBJECT * len(strata) or not is_small.any():
        return np.zeros(len(strata), bool)
    p_value = _test_site_association(
        outcome_columns[is_small], parent_strata[is_small], sites[is_small]
    )
    return np.asarray(is_small & (p_value >= SITE_ASSOCIATION_ALPHA))


def _test_site_association(
    outcome_columns: FloatArray, parent_strata: IntArray, sites: IntArray
) -> float:
    """Return the F test's p value for ``sites`` beyond ``parent_strata``; 1 if untestable."""
    reduced_model = encode_indicators(parent_strata)
    full_model = np.hstack([reduced_model, encode_indicators(sites)])
    reduced_error, reduced_dof = _fit_least_squares(reduced_model, outcome_columns)
    full_error, full_dof = _fit_least_squares(full_model, outcome_columns)
    site_dof = reduced_dof - full_dof
    if site_dof == 0 or full_dof == 0 or reduced_error < 1e-12:
        return 1.0
    statistic = (reduced_error - full_error) / site_dof / (max(full_error, 1e-300) / full_dof)
    column_rank = np.linalg.matrix_rank(outcome_columns - outcome_columns.mean(axis=0))
    return float(f_distribution.sf(statistic, site_dof * column_rank, full_dof * column_rank))


def _fit_least_squares(model: FloatArray, values: FloatArray) -> tuple[float, int]:
    """Return the residual sum of squares of ``values`` on ``model``, and its degrees of freedom."""
    coefficients, _, rank, _ = np.linalg.lstsq(model, values)
    return float(np.sum((values - model @ coefficients) ** 2)), len(values) - int(rank)
