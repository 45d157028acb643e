"""The exclusion of subjects that a model was trained on."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

from tdamci_bids.array_types import FloatArray
from tdamci_bids.errors import InvalidDataError
from tdamci_bids.group.cohort.sampling import SamplingParameters
from tdamci_bids.group.model_files import FINGERPRINTS_FILE_NAME, StoredModel
from tdamci_bids.group.model_migration import compute_amplitude_digest
from tdamci_bids.group.prediction.fingerprints import read_fingerprints
from tdamci_bids.outputs.readers import ScanDerivatives


class OverlapCheck(StrEnum):
    """How far the scans were compared with the training scans."""

    CHECKED = "checked"
    IDENTICAL_SCANS_ONLY = "identical scans only"
    NOT_CHECKED = "not checked"


OVERLAP_NOTES = {
    OverlapCheck.IDENTICAL_SCANS_ONLY: (
        "Overlap with the training subjects was not checked, except for identical scans: the "
        "model is from release 0.1.0. Run the group level again for a complete check."
    ),
    OverlapCheck.NOT_CHECKED: (
        f"Overlap with the training subjects was not checked: the model's {FINGERPRINTS_FILE_NAME} "
        "is not beside it. Results for any training subject are too optimistic."
    ),
}


def find_training_subjects(
    model: StoredModel,
    model_path: Path,
    scans: Sequence[ScanDerivatives],
    sampling: SamplingParameters,
) -> tuple[set[str], OverlapCheck]:
    """Return the ids of the subjects of whom any of ``scans`` is a training subject's scan.

    Parameters
    ----------
    model, model_path
        The model, and the file beside which the fingerprints are looked for.
    scans
        All scans of the subjects, also those that the model is not applied to.
    sampling
        The model's ROIs in the atlas of ``scans``.
    """
    fingerprints = read_fingerprints(
        model_path.with_name(FINGERPRINTS_FILE_NAME), model.header["TrainingSetHash"]
    )
    if fingerprints is not None:
        subject_ids = {
            subject_id
            for subject_id, timeseries in _load_readable_scans(scans, sampling)
            if fingerprints.is_match(timeseries[:, sampling.region_indices])
        }
        return subject_ids, OverlapCheck.CHECKED
    # All z-scored scans have the same amplitudes, so their digest identifies nothing.
    comparable_scans = [scan for scan in scans if not scan.metadata["ZScoredInput"]]
    digests = set(model.header["AmplitudeDigests"])
    if not digests or not comparable_scans:
        return set(), OverlapCheck.NOT_CHECKED
    subject_ids = {
        subject_id
        for subject_id, timeseries in _load_readable_scans(comparable_scans, sampling)
        if compute_amplitude_digest(timeseries) in digests
    }
    return subject_ids, OverlapCheck.IDENTICAL_SCANS_ONLY


def _load_readable_scans(
    scans: Sequence[ScanDerivatives], sampling: SamplingParameters
) -> Iterator[tuple[str, FloatArray]]:
    """Yield each subject id and time series; a damaged scan is an error only if it is predicted."""
    for scan in scans:
        with suppress(InvalidDataError):
            yield scan.subject_id, scan.load_timeseries(sampling.atlas)
