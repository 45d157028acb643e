"""A complete model: confound coding, each block's preprocessor, and an estimator."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, NamedTuple, Protocol

import numpy as np

from tdamci_bids.array_types import FloatArray
from tdamci_bids.learn.confounds import (
    ConfoundDesign,
    ConfoundEncoder,
    Confounds,
    decompose_design,
    fit_confound_encoder,
)
from tdamci_bids.learn.fusion import LinearEnsemble, fit_block_combination
from tdamci_bids.learn.linear import Target, fit_linear_model
from tdamci_bids.learn.preprocessing import (
    FeatureBlock,
    FeaturePreprocessor,
    compute_log_distances,
    fit_preprocessor,
)
from tdamci_bids.learn.serialization import register_serializable


@dataclass(frozen=True)
class EstimatorParameters:
    """Everything that a fit depends on, besides the data.

    Attributes
    ----------
    estimator
        `ModelSpec.estimator`; None for linear models that are joined by weights.
    deconfound
        Whether the confounds are regressed out of the features.
    harmonize
        Whether ComBat is applied to the features.
    seed
        The seed of the estimator and of the imputation.
    options
        The values of `ModelSpec.options`.
    """

    estimator: str | None = None
    deconfound: bool = False
    harmonize: bool = False
    seed: int = 0
    options: Mapping[str, Any] = field(default_factory=dict)


class FittedEstimator(Protocol):
    """A dataclass that is registered with `register_serializable`, and predicts."""

    def predict(self, features: Sequence[FloatArray]) -> FloatArray:
        """Return ``(n_samples,)`` predictions from each block's standardized ``features``."""


class Predictions(NamedTuple):
    """A model's output, each of shape ``(n_samples,)``.

    Attributes
    ----------
    values
        The positive class's probability if both classes are equally likely, or the outcome.
    log_distances
        The distance of the features from the training mean, in the most distant block.
    """

    values: FloatArray
    log_distances: FloatArray


@register_serializable("FittedPipeline")
@dataclass(frozen=True)
class FittedPipeline:
    """A fitted model, with its ``validation_score`` on training subjects that it held out."""

    confound_encoder: ConfoundEncoder | None
    preprocessors: tuple[FeaturePreprocessor, ...]
    estimator: FittedEstimator
    validation_score: float

    def predict(self, blocks: Iterable[FeatureBlock], confounds: Confounds) -> Predictions:
        """Apply the model to the ``blocks`` and ``confounds`` of any subjects."""
        design = build_design_matrix(self.confound_encoder, confounds)
        features = [
            preprocessor.transform(block, confounds.sites, design)
            for preprocessor, block in zip(self.preprocessors, blocks, strict=True)
        ]
        log_distances = np.array(
            [compute_log_distances(values) for values in features], dtype=float
        ).max(axis=0)
        return Predictions(self.estimator.predict(features), log_distances)


def build_design_matrix(encoder: ConfoundEncoder | None, confounds: Confounds) -> FloatArray:
    """Encode ``confounds``; without an ``encoder`` the matrix has no column."""
    return np.empty((len(confounds.sites), 0)) if encoder is None else encoder.transform(confounds)


def fit_design(
    parameters: EstimatorParameters, confounds: Confounds
) -> tuple[ConfoundEncoder | None, ConfoundDesign]:
    """Fit the coding of a training set's ``confounds``, and decompose its design matrix."""
    encoder = fit_confound_encoder(confounds) if parameters.deconfound else None
    return encoder, decompose_design(build_design_matrix(encoder, confounds))


def fit_model(
    parameters: EstimatorParameters,
    blocks: Iterable[FeatureBlock],
    confounds: Confounds,
    y: Target,
) -> FittedPipeline:
    """Fit a model to a training set.

    Parameters
    ----------
    parameters
        The estimator and its options.
    blocks
        The features. They are consumed one at a time, so a generator bounds the memory. Only
        the default estimator takes several.
    confounds
        The subjects' covariates, sites and strata.
    y
        Shape ``(n_samples,)``; boolean for classification, float for regression.
    """
    encoder, design = fit_design(parameters, confounds)
    if parameters.estimator is not None:
        (block,) = blocks
        preprocessor, features = fit_preprocessor(
            block,
            confounds.sites,
            design,
            harmonize=parameters.harmonize,
            donor_rng=np.random.default_rng(parameters.seed),
        )
        fit_estimator = resolve_name(parameters.estimator)
        estimator, validation_score = fit_estimator(
            features, y, seed=parameters.seed, **parameters.options
        )
        return FittedPipeline(encoder, (preprocessor,), estimator, validation_score)

    preprocessors = []
    fits = []
    for block in blocks:
        preprocessor, features = fit_preprocessor(
            block, confounds.sites, design, harmonize=parameters.harmonize
        )
        preprocessors.append(preprocessor)
        fits.append(fit_linear_model(features, y, design))
        del block, features  # free them before the generator loads the next block
    leave_one_out_scores = np.column_stack([fit.leave_one_out_scores for fit in fits])
    combination, validation_score = fit_block_combination(
        leave_one_out_scores, y, confounds.strata, design
    )
    ensemble = LinearEnsemble(tuple(fit.model for fit in fits), combination)
    return FittedPipeline(encoder, tuple(preprocessors), ensemble, validation_score)
