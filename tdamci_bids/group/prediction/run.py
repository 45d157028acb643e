"""The pipeline of ``tdamci-predict``, from the model file to the written tables."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tdamci_bids.errors import EmptySelectionError
from tdamci_bids.group.cohort.sampling import SamplingParameters
from tdamci_bids.group.cohort.subjects import (
    ExclusionCode,
    Subject,
    get_included_subjects,
    summarize_exclusions,
)
from tdamci_bids.group.metrics import Row
from tdamci_bids.group.model_files import StoredModel, read_model
from tdamci_bids.group.prediction.application import apply_models, load_baseline_models
from tdamci_bids.group.prediction.overlap import OVERLAP_NOTES, OverlapCheck, find_training_subjects
from tdamci_bids.group.prediction.subjects import (
    apply_model_grouping,
    get_model_sampling,
    select_subjects,
)
from tdamci_bids.group.prediction.tables import (
    build_metric_rows,
    build_prediction_rows,
    get_observed_values,
    is_scorable,
    list_metric_columns,
    list_subject_columns,
)
from tdamci_bids.io.content_hash import compute_file_hash
from tdamci_bids.io.hashing import compute_hash
from tdamci_bids.io.tsv import write_records
from tdamci_bids.learn.calibration import MAX_TYPICAL_DISTANCE
from tdamci_bids.outputs.prediction_files import NOTICE, PredictionFiles
from tdamci_bids.outputs.readers import ScanDerivatives, load_scan_derivatives
from tdamci_bids.settings import Settings, get_plain_values


@dataclass(frozen=True)
class PredictionSummary:
    """The results of one prediction.

    Attributes
    ----------
    model
        The applied model.
    subjects, subject_rows
        Every subject, excluded or not, and its row of predictions.tsv.
    metric_rows
        The metrics of the model and its baselines; empty without enough labels.
    overlap_check
        How far the scans were compared with the training scans.
    """

    model: StoredModel
    subjects: Sequence[Subject]
    subject_rows: Sequence[Row]
    metric_rows: Sequence[Row]
    overlap_check: OverlapCheck

    @property
    def notes(self) -> list[str]:
        """The caveats that accompany the predictions."""
        return [NOTICE, *_describe_model_caveats(self.model), *_describe_scan_caveats(self)]


def run_prediction(
    model_path: Path, settings: Settings, label_map: Mapping[str, str], files: PredictionFiles
) -> PredictionSummary:
    """Apply a stored model to the derivatives in ``settings.output_dir``, and write ``files``.

    Parameters
    ----------
    model_path
        A file under ``group/<analysis>/models/``.
    settings
        The selection of scans and subjects, and any overrides of the model's columns.
    label_map
        The model's label for each label of the participants table that differs.
    files
        The output paths.
    """
    model = read_model(model_path)
    settings = apply_model_grouping(settings, model)
    input_hash = compute_hash(
        compute_file_hash(model_path),
        str(settings.output_dir),
        label_map,
        get_plain_values(settings.selection, replace(settings.grouping, overwrite=False)),
    )
    subjects, sampling, overlap_check = _assemble_subjects(model, model_path, settings, label_map)
    files.check_writable(input_hash, overwrite=settings.grouping.overwrite)

    included_subjects = get_included_subjects(subjects)
    models = [model]
    if is_scorable(model, get_observed_values(model, included_subjects)):
        models += load_baseline_models(model_path, model)
    result = apply_models(models, included_subjects, sampling)
    rows = build_prediction_rows(model, included_subjects, result)
    rows_by_id = {
        included_subjects[index].subject_id: rows[index]
        for index in np.flatnonzero(result.has_features)
    }
    subjects = [
        subject if subject.subject_id in rows_by_id else _exclude_without_features(subject)
        for subject in subjects
    ]
    summary = PredictionSummary(
        model=model,
        subjects=subjects,
        subject_rows=_build_subject_rows(model, subjects, rows_by_id),
        metric_rows=build_metric_rows(models, included_subjects, result),
        overlap_check=overlap_check,
    )
    sources = {
        "Model": str(model_path),
        "Derivatives": str(settings.output_dir),
        "LabelMap": dict(label_map),
    }
    _write_outputs(summary, files, input_hash, sources)
    return summary


def _assemble_subjects(
    model: StoredModel, model_path: Path, settings: Settings, label_map: Mapping[str, str]
) -> tuple[list[Subject], SamplingParameters, OverlapCheck]:
    """Select each subject's scans, and exclude the subjects that the model was trained on."""
    derivatives = settings.output_dir
    atlas_choice = settings.preprocessing.atlas or model.sampling.atlas.label
    atlas, scans = load_scan_derivatives(derivatives, settings.selection, atlas_choice)
    sampling = get_model_sampling(model, atlas, derivatives)
    subjects = select_subjects(settings, scans, model, sampling, label_map)

    # A training subject is recognized by any scan, also one outside the selected sessions.
    subject_ids = {scan.subject_id for scan in scans}
    all_scans: list[ScanDerivatives] = [
        scan
        for scan in load_scan_derivatives(derivatives, None, atlas_choice)[1]
        if scan.subject_id in subject_ids
    ]
    training_ids, overlap_check = find_training_subjects(model, model_path, all_scans, sampling)
    subjects = [
        replace(
            subject,
            exclusion_reason="the model was trained on this subject",
            exclusion_code=ExclusionCode.TRAINING_SUBJECT,
        )
        if subject.subject_id in training_ids
        else subject
        for subject in subjects
    ]
    if not get_included_subjects(subjects):
        raise EmptySelectionError(
            f"{derivatives}: no subject is left for this model: {summarize_exclusions(subjects)}"
        )
    return subjects, sampling, overlap_check


def _exclude_without_features(subject: Subject) -> Subject:
    """Exclude a ``subject`` that has no prediction, unless it is excluded already."""
    return subject.with_exclusion(
        "every feature of the model is missing, such as by a missing ROI of its network",
        ExclusionCode.INCOMPATIBLE_WITH_MODEL,
    )


def _build_subject_rows(
    model: StoredModel, subjects: Sequence[Subject], rows_by_id: Mapping[str, Row]
) -> list[Row]:
    """Return the rows of predictions.tsv; ``rows_by_id`` has the predicted columns."""
    return [
        {
            "participant_id": subject.subject_id,
            "scan": subject.scan.name if subject.scan else None,
            "group": subject.group,
            "observed": observed,
            "reason": subject.exclusion_reason,
            **rows_by_id.get(subject.subject_id, {}),
        }
        for subject, observed in zip(subjects, get_observed_values(model, subjects), strict=True)
    ]


def _describe_model_caveats(model: StoredModel) -> list[str]:
    """Return what limits every prediction of ``model``."""
    training = model.header["Training"]
    if training is None:
        return ["The model is from release 0.1.0, so its probabilities are not calibrated."]
    if not training["BeatsChance"]:
        return [
            "The model did not beat chance in cross-validation, so its predictions are not "
            "evidence about any subject."
        ]
    return []


def _describe_scan_caveats(summary: PredictionSummary) -> list[str]:
    """Return what limits the predictions for these scans."""
    notes = []
    if summary.overlap_check in OVERLAP_NOTES:
        notes.append(OVERLAP_NOTES[summary.overlap_check])
    model_type = summary.model.header["ScanSettings"]["input_type"]
    scans = [subject.scan for subject in summary.subjects if subject.scan]
    if other_types := {scan.metadata["Settings"]["input_type"] for scan in scans} - {model_type}:
        notes.append(
            f"The model's scans were {model_type} input and these are {min(other_types)} input, "
            "so their preprocessing may differ."
        )
    if unlike_count := sum(row.get("unlike_training", False) for row in summary.subject_rows):
        notes.append(
            f"Scans unlike the training data: {unlike_count}. Their predictions are "
            "extrapolations, and may be wrong however certain they look."
        )
    return notes


def _write_outputs(
    summary: PredictionSummary, files: PredictionFiles, input_hash: str, sources: dict[str, Any]
) -> None:
    """Replace the tables, and write the sidecar last."""
    model = summary.model
    files.remove_outputs(input_hash)
    write_records(files.predictions, list_subject_columns(model), summary.subject_rows)
    written_paths = [files.predictions]
    if summary.metric_rows:
        written_paths.append(files.classification if model.is_classifier else files.regression)
        write_records(written_paths[-1], list_metric_columns(model), summary.metric_rows)
    class_names = model.contrast.class_names if model.contrast else []
    fields = {
        "Notes": summary.notes,
        **sources,
        "ModelName": model.config.name,
        "ModelLabels": model.config.labels,
        "Contrast": model.header["Outcome"]["Name"],
        "OutcomeKind": model.header["Outcome"]["Kind"],
        "Groups": class_names,
        "ProbabilityOf": class_names[1] if model.is_classifier else None,
        "Covariates": [covariate.column for covariate in model.covariates],
        "Training": model.header["Training"],
        "Calibration": asdict(model.calibration) if model.calibration else None,
        "MaxTypicalDistance": MAX_TYPICAL_DISTANCE,
        "OverlapCheck": summary.overlap_check.value,
    }
    files.manifest.write(input_hash, written_paths, fields)
