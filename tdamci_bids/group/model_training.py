"""The refit of a model on all subjects, and the files in which it is stored."""

from dataclasses import asdict
from pathlib import Path

import numpy as np

from tdamci_bids import __version__
from tdamci_bids.group.fit_store import FitStore, ModelResult
from tdamci_bids.group.model_files import write_model
from tdamci_bids.group.model_inputs import list_block_keys
from tdamci_bids.group.model_schema import InputFields, ModelHeader, TrainingFields
from tdamci_bids.group.model_task import PredictionTask
from tdamci_bids.group.prediction.fingerprints import (
    compute_fingerprints,
    write_fingerprints,
)
from tdamci_bids.io.format_version import FORMAT_VERSION
from tdamci_bids.io.hashing import compute_hash
from tdamci_bids.learn.calibration import fit_calibration
from tdamci_bids.learn.pipeline import fit_model
from tdamci_bids.learn.registry import ModelConfig
from tdamci_bids.learn.serialization import serialize_model
from tdamci_bids.outputs.readers import ScanDerivatives
from tdamci_bids.settings import get_plain_values
from tdamci_bids.stats.permutations import ALPHA

# The options of `Grouping` that say which scans and which column a model reads.
MODEL_GROUPING_OPTIONS = ("group_column", "outcome", "change", "label_session", "combine_runs")


def get_refit_path(store: FitStore, config: ModelConfig) -> Path:
    """Return the work file of the stored model ``config``."""
    block_keys = [list_block_keys(candidate) for candidate in config.get_candidates()]
    n_repeats = store.task.count_repeats(config.spec)
    return store.get_path("model", config, config, block_keys, n_repeats, _describe_inputs(store))


def get_fingerprints_path(store: FitStore) -> Path:
    """Return the work file that identifies the training subjects' scans."""
    content_hashes = sorted(scan.content_hash for scan in _list_training_scans(store.task))
    path = store.analysis.get_step_path("training-scans", store.outcome.key, content_hashes)
    return path.with_suffix(".json")


def write_refitted_model(store: FitStore, config: ModelConfig) -> None:
    """Fit ``config`` to all subjects, and write it with the summary of its cross-validation.

    A selection takes the candidate with the best mean validation score. Its performance and
    calibration are those of the whole selection procedure.
    """
    task = store.task
    inputs = _describe_inputs(store)
    if not (fingerprints_path := get_fingerprints_path(store)).exists():
        sampling = task.cohort.sampling
        timeseries = (
            scan.load_timeseries(sampling.atlas)[:, sampling.region_indices]
            for scan in _list_training_scans(task)
        )
        fingerprints = compute_fingerprints(timeseries, sampling.n_volumes)
        write_fingerprints(fingerprints_path, fingerprints, inputs["TrainingSetHash"])
    if get_refit_path(store, config).exists():
        return

    selected = max(config.get_candidates(), key=lambda c: _get_validation_score(store, c))
    blocks = map(store.block_loader.load_block, list_block_keys(selected))
    pipeline = fit_model(task.build_parameters(config.spec), blocks, task.confounds, task.y)
    result = store.load_result(config)
    calibration = fit_calibration(
        result.predictions,
        store.load_result(selected).log_distances,
        task.y,
        task.compute_variance_inflation(len(result.predictions)),
    )
    arrays: dict[str, np.ndarray] = {}
    header = ModelHeader(
        **inputs,
        Model={
            "Name": selected.model,
            "FeatureKeys": list(selected.feature_keys),
            "Networks": list(selected.networks),
            "Scope": selected.scope,
        },
        Training=_describe_training(task, result),
        Calibration=serialize_model(calibration, arrays),
        Pipeline=serialize_model(pipeline, arrays),
        AmplitudeDigests=[],
    )
    write_model(get_refit_path(store, config), header, arrays)


def _get_validation_score(store: FitStore, config: ModelConfig) -> float:
    """Return the mean validation score of the training sets of ``config``."""
    return float(np.nanmean([repeat.validation_scores for repeat in store.load_repeats(config)]))


def _list_training_scans(task: PredictionTask) -> list[ScanDerivatives]:
    """Return every usable scan of the training subjects, also of other sessions and runs."""
    scans = {scan.name: scan for subject in task.subjects for scan, _ in subject.scan_weights}
    subject_ids = {subject.subject_id for subject in task.subjects}
    scans |= {s.name: s for s in task.cohort.usable_scans if s.subject_id in subject_ids}
    return list(scans.values())


def _describe_inputs(store: FitStore) -> InputFields:
    """Return the header fields that say how the input of the outcome's models is built."""
    cohort = store.task.cohort
    atlas = cohort.sampling.regions
    contrast = store.outcome.contrast
    grouping = get_plain_values(store.analysis.settings.grouping)
    scans = [scan for subject in store.task.subjects for scan, _ in subject.scan_weights]
    return InputFields(
        TdamciFormatVersion=FORMAT_VERSION,
        SoftwareVersion=__version__,
        Outcome={
            "Name": store.outcome.name,
            "Kind": store.outcome.kind.value,
            "Groups": [list(labels) for labels in contrast.groups] if contrast else None,
        },
        Grouping={name: grouping[name] for name in MODEL_GROUPING_OPTIONS if grouping.get(name)},
        Atlas={
            "Label": atlas.label,
            "Indices": list(atlas.indices),
            "Names": list(atlas.names),
            "Networks": list(atlas.networks),
        },
        Topology=get_plain_values(cohort.sampling.topology),
        RepetitionTime=cohort.sampling.repetition_time,
        Volumes=cohort.sampling.n_volumes,
        ScanSettings=cohort.scan_settings,
        Covariates=[asdict(covariate) for covariate in cohort.covariates],
        Stratification=asdict(cohort.stratification),
        Strata=store.known_strata,
        TrainingSetHash=compute_hash(sorted(scan.content_hash for scan in scans)),
    )


def _describe_training(task: PredictionTask, result: ModelResult) -> TrainingFields:
    """Return the training set's size and the cross-validated metrics of ``result``."""
    metrics = task.compute_metrics(result.config.spec, result.predictions)
    class_names = task.outcome.contrast.class_names if task.outcome.contrast else []
    parameters = task.build_parameters(result.config.spec)
    return TrainingFields(
        Subjects=len(task.y),
        GroupSizes={
            name: int((task.outcome.y == index).sum()) for index, name in enumerate(class_names)
        },
        Settings={
            "cv": task.inference.cv,
            "folds": task.inference.folds,
            "repeats": len(result.predictions),
            "deconfound": "regression" if parameters.deconfound else "none",
            "harmonize": "combat" if parameters.harmonize else "none",
        },
        Metrics={name: value if np.isfinite(value) else None for name, value in metrics.items()},
        BeatsChance=bool(metrics["p"] < ALPHA),
    )
