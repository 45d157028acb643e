"""The transformation of a feature block before an estimator, fitted to training subjects only."""

from dataclasses import dataclass

import numpy as np

from tdamci_bids.array_types import BoolArray, FloatArray, StrArray
from tdamci_bids.learn.combat import SiteEffects, fit_combat
from tdamci_bids.learn.confounds import ConfoundDesign
from tdamci_bids.learn.serialization import register_serializable
from tdamci_bids.learn.tangent import compute_tangent_reference, project_to_tangent_space

# One kind of feature, with NaN where missing: shape (n_samples, n_features), or
# (n_samples, n_regions, n_regions) for correlation matrices to project to the tangent space.
type FeatureBlock = FloatArray


@register_serializable("FeaturePreprocessor")
@dataclass(frozen=True)
class FeaturePreprocessor:
    """Tangent projection, centering, ComBat, confound regression, imputation and scaling.

    Attributes
    ----------
    reference
        The tangent space's reference matrix, for a block of correlation matrices.
    mean
        Shape ``(n_features,)``.
    site_effects
        ComBat's parameters, under ``--harmonize combat``.
    confound_coefficients
        Shape ``(n_columns, n_features)``, for the columns of the confounds' design matrix.
    scale
        Shape ``(n_features,)``; the inverse standard deviation, or 0 for a constant feature.
    """

    reference: FloatArray | None
    mean: FloatArray
    site_effects: SiteEffects | None
    confound_coefficients: FloatArray | None
    scale: FloatArray

    def transform(self, block: FeatureBlock, sites: StrArray, design: FloatArray) -> FloatArray:
        """Return standardized float32 features, of shape ``(n_samples, n_features)``."""
        features = _convert_to_vectors(block, self.reference)
        features -= self.mean
        features = features.astype(np.float32, copy=False)
        if self.site_effects is not None:
            self.site_effects.remove_site_effects(features, sites)
        missing_mask = np.isnan(features)
        _subtract_confounds(features, missing_mask, design, self.confound_coefficients)
        features *= self.scale
        return features


def fit_preprocessor(
    block: FeatureBlock,
    sites: StrArray,
    design: ConfoundDesign,
    *,
    harmonize: bool,
    donor_rng: np.random.Generator | None = None,
) -> tuple[FeaturePreprocessor, FloatArray]:
    """Fit the preprocessor, and return it with the transformed training set.

    Parameters
    ----------
    block
        The training subjects' features.
    sites
        Shape ``(n_samples,)``; used if ``harmonize``.
    design
        The confounds that are regressed out of every feature (Snoek et al. 2019).
    harmonize
        Whether to apply ComBat first.
    donor_rng
        If given, a training subject's missing values are copied from a random other subject,
        and not set to the mean. A flexible classifier would otherwise recognize the group that
        has more missing ROIs by its exactly average values.
    """
    reference = compute_tangent_reference(block) if block.ndim == 3 else None
    features = _convert_to_vectors(block, reference)
    missing_mask = np.isnan(features)
    known_counts = np.maximum(len(features) - missing_mask.sum(axis=0), 1)
    sums = features.sum(axis=0, where=~missing_mask, dtype=float)
    mean = (sums / known_counts).astype(features.dtype)
    features -= mean
    features = features.astype(np.float32, copy=False)

    site_effects = None
    if harmonize:
        site_effects = fit_combat(features, sites)
        site_effects.remove_site_effects(features, sites)
    features[missing_mask] = 0
    raw_std = _compute_root_mean_square(features)
    coefficients = None
    if design.basis.size:
        coefficients = design.pseudoinverse.astype(np.float32) @ features
    _subtract_confounds(features, missing_mask, design.matrix, coefficients)
    if donor_rng is not None:
        _impute_from_donors(features, missing_mask, donor_rng)

    # What centering or regression leaves of a constant or fully explained feature is rounding.
    std = _compute_root_mean_square(features)
    is_constant = std <= 1e-6 * np.abs(mean) + 1e-4 * raw_std + 1e-30
    scale = (1 / np.where(is_constant, np.inf, std)).astype(np.float32)
    features *= scale
    return FeaturePreprocessor(reference, mean, site_effects, coefficients, scale), features


def compute_log_distances(features: FloatArray) -> FloatArray:
    """Return each row's log mean absolute z-score: its distance from the training mean."""
    return np.asarray(np.log(np.abs(features).mean(axis=1, dtype=float) + 1e-6))


def _convert_to_vectors(values: FloatArray, reference: FloatArray | None) -> FloatArray:
    """Return a new array ``(n_samples, n_features)``, in the tangent space at ``reference``."""
    return values.copy() if reference is None else project_to_tangent_space(values, reference)


def _compute_root_mean_square(features: FloatArray) -> FloatArray:
    """Return the root mean square of each column, without a temporary copy of ``features``."""
    return np.asarray(np.sqrt(np.einsum("ij,ij->j", features, features) / len(features)))


def _subtract_confounds(
    features: FloatArray,
    missing_mask: BoolArray,
    design: FloatArray,
    coefficients: FloatArray | None,
) -> None:
    """Subtract the confounds' fit in place, then set missing values to the mean, which is 0."""
    if coefficients is not None:
        features -= design.astype(np.float32) @ coefficients
    features[missing_mask] = 0


def _impute_from_donors(
    features: FloatArray, missing_mask: BoolArray, rng: np.random.Generator
) -> None:
    """Copy each subject's missing values from a random subject who has the most of them."""
    for subject in np.flatnonzero(missing_mask.any(axis=1)):
        missing_columns = missing_mask[subject]
        missing_counts = missing_mask[:, missing_columns].sum(axis=1)
        donor = rng.choice(np.flatnonzero(missing_counts == missing_counts.min()))
        features[subject, missing_columns] = features[donor, missing_columns]
