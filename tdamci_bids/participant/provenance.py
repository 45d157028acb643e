"""Decide from the content of a job's input files whether its outputs are current.

An input that cannot be read is no evidence that outputs are stale. Outputs are removed in one
place, `start_job`, and only if everything needed to recompute them can be read.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tdamci_bids.errors import InvalidDataError, MissingInputError, TdamciError
from tdamci_bids.io.content_hash import compute_file_hash
from tdamci_bids.io.hashing import compute_hash
from tdamci_bids.outputs.dataset import get_source_uri, resolve_source_uri
from tdamci_bids.outputs.schema import ProvenanceFields
from tdamci_bids.participant.jobs import Job, ScanJob


@dataclass(frozen=True)
class Provenance:
    """What a job's outputs are computed from: a hash of it all, and the sidecar's fields."""

    input_hash: str
    fields: ProvenanceFields


def is_job_done(job: Job) -> bool:
    """Return whether ``job`` has complete outputs that no readable input contradicts."""
    sidecar = _read_stored_sidecar(job)
    if not sidecar:
        return False
    stored_hashes = sidecar.get("SourceDigests", {})
    source_hashes = _hash_readable_sources(job, [*job.source_paths, *job.rejected_paths])
    if _list_unreadable_sources(job, stored_hashes.keys() - source_hashes.keys()):
        source_hashes = stored_hashes | source_hashes
    elif job.error_message:
        return False
    if not job.files.manifest.is_current(_compute_input_hash(job, source_hashes)):
        return False
    if isinstance(job, ScanJob):
        return bool(compute_file_hash(job.files.series) == sidecar["SeriesDigest"])
    return True


def find_done_job(job: ScanJob) -> ScanJob | None:
    """Return ``job`` with the candidate T1w for which it is done; None if it is pending."""
    stored_t1w_name = _read_stored_sidecar(job).get("T1w") if job.anatomy else None
    for fallback in job.list_fallbacks():
        if fallback.anatomy and fallback.anatomy.files.name == stored_t1w_name:
            job = fallback
    return job if is_job_done(job) else None


def has_readable_sources(job: Job) -> bool:
    """Return whether every input file of ``job`` can be opened."""
    uris = [get_source_uri(job.settings, path) for path in job.source_paths]
    return not _list_unreadable_sources(job, uris)


def list_lost_sources(job: Job) -> list[Path]:
    """Return the input files of the stored outputs of ``job`` that can no longer be read."""
    return _list_unreadable_sources(job, _read_stored_sidecar(job).get("Sources", []))


def start_job(job: Job) -> Provenance:
    """Hash the inputs of ``job``, and remove its stale outputs.

    Raises
    ------
    MissingInputError
        If an input file cannot be read. Any outputs are then left as they are.
    InvalidDataError
        If discovery has found that the job cannot run.
    """
    source_hashes = {
        get_source_uri(job.settings, path): hash_source(job, path) for path in job.source_paths
    }
    _check_no_source_is_lost(job, source_hashes)
    fields: ProvenanceFields = {
        "Sources": list(source_hashes),
        "SourceDigests": source_hashes | _hash_readable_sources(job, job.rejected_paths),
        "Settings": job.used_settings,
    }
    if job.error_message:
        job.files.manifest.invalidate()
        raise InvalidDataError(job.error_message)
    input_hash = _compute_input_hash(job, fields["SourceDigests"])
    job.files.manifest.invalidate(input_hash)
    return Provenance(input_hash, fields)


def hash_source(job: Job, path: Path) -> str:
    """Hash the content of ``path``, an input file of ``job``."""
    return compute_file_hash(path, job.settings.work_dir / "hashes")


def _check_no_source_is_lost(job: Job, source_uris: Iterable[str]) -> None:
    """Refuse to replace outputs by ones from fewer inputs, unless that was asked for."""
    lost_paths = list_lost_sources(job)
    if not lost_paths:
        return
    sidecar = _read_stored_sidecar(job)
    has_new_source = not set(source_uris) <= set(sidecar["Sources"])
    newly_ignored = set(job.used_settings.get("ignore", ())) - set(
        sidecar["Settings"].get("ignore", ())
    )
    if job.error_message or not (has_new_source or newly_ignored):
        raise MissingInputError(
            f"{lost_paths[0]}: the existing outputs were computed from this file, which can no "
            f"longer be read, so they were kept. Restore it, or delete {job.files.manifest.path} "
            "to process the scan without it"
        )


def _read_stored_sidecar(job: Job) -> dict[str, Any]:
    """Return the fields of the manifest of ``job``; none if it is absent or damaged."""
    try:
        return job.files.manifest.read()
    except TdamciError:
        return {}


def _hash_readable_sources(job: Job, paths: Iterable[Path]) -> dict[str, str]:
    """Hash those of ``paths`` that can be read, by BIDS URI."""
    hashes = {}
    for path in paths:
        with suppress(MissingInputError):
            hashes[get_source_uri(job.settings, path)] = hash_source(job, path)
    return hashes


def _list_unreadable_sources(job: Job, uris: Iterable[str]) -> list[Path]:
    """Return the paths of those ``uris`` that cannot be opened."""
    unreadable_paths = []
    for uri in uris:
        path = resolve_source_uri(job.settings, uri)
        try:
            path.open("rb").close()
        except OSError:
            unreadable_paths.append(path)
    return unreadable_paths


def _compute_input_hash(job: Job, source_hashes: Mapping[str, str]) -> str:
    """Combine ``source_hashes`` with the settings of ``job``."""
    return compute_hash(source_hashes, job.compute_settings_hash())
