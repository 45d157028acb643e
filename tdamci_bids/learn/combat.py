"""ComBat (Johnson, Li and Rabinovic 2007): each site's shift and scale, by empirical Bayes.

It uses no label and no test subject. A site with fewer than two training subjects cannot be
estimated, and its subjects are left unchanged.
"""

from dataclasses import dataclass

import numpy as np

from tdamci_bids.array_types import FloatArray, IntArray, StrArray
from tdamci_bids.learn.serialization import register_serializable

MIN_SITE_SUBJECTS = 2
_ITERATION_COUNT = 30


@register_serializable("SiteEffects")
@dataclass(frozen=True)
class SiteEffects:
    """The ``shifts`` and ``scales`` of ``sites``, of shape ``(n_sites, n_features)``."""

    sites: StrArray
    shifts: FloatArray
    scales: FloatArray

    def remove_site_effects(self, centered: FloatArray, sites: StrArray) -> None:
        """Harmonize ``centered``, ``(n_samples, n_features)``, in place; NaN stays NaN."""
        for site, shift, scale in zip(self.sites, self.shifts, self.scales, strict=True):
            centered[sites == site] = (centered[sites == site] - shift) / scale


def fit_combat(centered: FloatArray, sites: StrArray) -> SiteEffects:
    """Estimate the site effects of a training set.

    Parameters
    ----------
    centered
        Shape ``(n_samples, n_features)``; each column has mean zero, and NaN where missing.
    sites
        Shape ``(n_samples,)``.
    """
    site_names, subject_counts = np.unique(sites, return_counts=True)
    site_names = site_names[subject_counts >= MIN_SITE_SUBJECTS]
    shape = (len(site_names), centered.shape[1])
    counts = np.zeros(shape, int)
    means = np.zeros(shape)
    squares = np.zeros(shape)
    for index, site in enumerate(site_names):
        values = centered[sites == site]
        counts[index] = (~np.isnan(values)).sum(axis=0)
        means[index] = np.nansum(values, axis=0) / np.maximum(counts[index], 1)
        squares[index] = np.nansum((values - means[index]) ** 2, axis=0)
    pooled_std = np.sqrt(squares.sum(axis=0) / np.maximum(counts.sum(axis=0), 1))

    shifts = np.zeros(shape)
    scales = np.ones(shape)
    for index in range(len(site_names)):
        is_estimable = (pooled_std > 1e-9) & (counts[index] >= MIN_SITE_SUBJECTS)
        if len(site_names) > 1 and is_estimable.sum() > 1:
            unit = pooled_std[is_estimable]
            shift, variance = _compute_posterior(
                counts[index, is_estimable],
                means[index, is_estimable] / unit,
                squares[index, is_estimable] / unit**2,
            )
            shifts[index, is_estimable] = shift * unit
            scales[index, is_estimable] = np.sqrt(variance)
    return SiteEffects(site_names, shifts, scales)


def _compute_posterior(
    counts: IntArray, means: FloatArray, squares: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Shrink a site's means and variances to normal and inverse-gamma priors over features."""
    variances = np.maximum(squares / (counts - 1), 1e-6)
    prior_mean = means.mean()
    prior_weight = counts * means.var(ddof=1)
    prior_shape = 2 + variances.mean() ** 2 / max(variances.var(ddof=1), 1e-12)
    prior_rate = variances.mean() * (prior_shape - 1)
    shift = means
    variance = variances
    for _ in range(_ITERATION_COUNT):
        shift = (prior_weight * means + variance * prior_mean) / (prior_weight + variance)
        residual_squares = (counts - 1) * variances + counts * (means - shift) ** 2
        variance = (residual_squares / 2 + prior_rate) / (counts / 2 + prior_shape - 1)
    return shift, variance
