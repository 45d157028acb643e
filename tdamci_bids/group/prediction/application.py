"""Stored models applied to subjects, whose features are recomputed as in training."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from tdamci_bids.array_types import BoolArray
from tdamci_bids.group.cohort.sampling import SamplingParameters
from tdamci_bids.group.cohort.subjects import Subject
from tdamci_bids.group.feature_store import FeatureRequest, combine_scans, extract_scan_features
from tdamci_bids.group.model_files import StoredModel, read_model
from tdamci_bids.group.model_inputs import (
    BlockLoader,
    build_confounds,
    build_covariate_features,
    list_block_keys,
)
from tdamci_bids.learn.confounds import Confounds
from tdamci_bids.learn.pipeline import Predictions
from tdamci_bids.learn.registry import COVARIATES, list_baselines


@dataclass(frozen=True)
class PredictionResult:
    """The output of a model and its baselines for some subjects.

    Attributes
    ----------
    predictions
        By model name, the requested model first; not calibrated.
    confounds
        The subjects' confounds, encoded as the model's.
    has_features
        Shape ``(n_subjects,)``; False if every feature of the requested model is missing.
    """

    predictions: dict[str, Predictions]
    confounds: Confounds
    has_features: BoolArray


def load_baseline_models(path: Path, model: StoredModel) -> list[StoredModel]:
    """Return the baselines beside ``path`` that share the training set and outcome of ``model``."""
    names = [name for name in list_baselines() if name != model.config.model]
    paths = [path.with_name(f"{name}.npz") for name in names]
    baselines = [read_model(baseline_path) for baseline_path in paths if baseline_path.exists()]
    return [baseline for baseline in baselines if _get_inputs(baseline) == _get_inputs(model)]


def _get_inputs(model: StoredModel) -> tuple[object, ...]:
    """Return what must be equal for models to be applied to the same features and confounds."""
    header = model.header
    return (
        *(header["TrainingSetHash"], header["Outcome"], header["Strata"], header["Atlas"]),
        *(header["Volumes"], model.covariates, model.stratification),
    )


def apply_models(
    models: Sequence[StoredModel], subjects: Sequence[Subject], sampling: SamplingParameters
) -> PredictionResult:
    """Compute the features of ``subjects`` once, and apply ``models``, which share their inputs."""
    requested_model = models[0]
    stratification = requested_model.stratification
    confounds = build_confounds(subjects, requested_model.covariates, stratification)
    scans = [scan for subject in subjects for scan, _ in subject.scan_weights]
    scan_weights = [[weight for _, weight in subject.scan_weights] for subject in subjects]
    scan_features = extract_scan_features(
        tqdm(scans, desc="Features", disable=None, delay=1, leave=False),
        _build_feature_request(models, sampling),
    )
    loader = BlockLoader(
        load_features=lambda name: combine_scans(scan_features[name], scan_weights),
        covariate_features=build_covariate_features(
            confounds.covariates,
            [stratification.format_name(subject) for subject in subjects],
            requested_model.header["Strata"],
        ),
        subject_indices=np.arange(len(subjects)),
        atlas=sampling.regions,
        is_change="change" in requested_model.header["Grouping"],
    )
    predictions = {}
    for model in models:
        blocks = map(loader.load_block, list_block_keys(model.config))
        predictions[model.config.name] = model.pipeline.predict(blocks, confounds)
    first_block = loader.load_block(list_block_keys(requested_model.config)[0])
    has_features = ~np.isnan(first_block).reshape(len(subjects), -1).all(axis=1)
    return PredictionResult(predictions, confounds, has_features)


def _build_feature_request(
    models: Sequence[StoredModel], sampling: SamplingParameters
) -> FeatureRequest:
    """Return the request for the feature sets and networks that ``models`` read."""
    networks: set[str] = set()
    feature_set_names: set[str] = set()
    for config in (model.config for model in models):
        feature_set_names |= (
            {config.filtration} if config.feature_keys else {*config.spec.feature_sets}
        )
        if not config.spec.is_baseline:  # only topology is computed by network
            networks |= {*config.networks, *(key.network for key in config.feature_keys)}
    return FeatureRequest(
        sampling, tuple(sorted(networks)), tuple(sorted(feature_set_names - {COVARIATES}))
    )
