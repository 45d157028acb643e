"""The participant level: each T1w once, then each scan, then the cohort's tables and reports."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tdamci_bids.bids.atlases import write_atlas
from tdamci_bids.bids.entities import get_subject_id
from tdamci_bids.bids.session_store import store_sessions
from tdamci_bids.errors import MissingInputError, UsageError
from tdamci_bids.inputs.base import Dataset
from tdamci_bids.inputs.discovery import find_dataset
from tdamci_bids.inputs.registry import INPUT_FORMATS
from tdamci_bids.inputs.validation import validate_dataset
from tdamci_bids.io.files import remove_partial_files, write_text
from tdamci_bids.outputs.dataset import apply_default_units, check_directories, write_description
from tdamci_bids.outputs.failures import (
    clear_failure,
    read_failures,
    record_failure,
    write_failure_table,
)
from tdamci_bids.outputs.qc_table import write_qc_table
from tdamci_bids.outputs.topology_writers import write_shared_sidecars
from tdamci_bids.participant.fsl_engine.installation import find_fsl
from tdamci_bids.participant.jobs import (
    AnatomyJob,
    Job,
    ScanJob,
    capture_job_errors,
    list_anatomy_jobs,
)
from tdamci_bids.participant.pipeline import process_scan
from tdamci_bids.participant.provenance import find_done_job, is_job_done, list_lost_sources
from tdamci_bids.preprocess.confounds import read_confound_strategy
from tdamci_bids.settings import Settings, format_toml
from tdamci_bids.workflows.crashes import CrashError
from tdamci_bids.workflows.environment import configure_cache_directories
from tdamci_bids.workflows.runner import run_tasks, split_into_batches
from tdamci_bids.workflows.subject_reports import update_subject_reports
from tdamci_bids.workflows.tasks import Task

log = logging.getLogger("tdamci")


def run_participants(settings: Settings) -> dict[str, str]:
    """Process the scans that ``settings`` select, unless their outputs are current.

    Returns
    -------
    dict
        The error message of each scan or T1w that failed, by name.
    """
    settings = _check_directories_and_units(settings)
    configure_cache_directories(settings.work_dir)
    dataset = find_dataset(settings)
    _check_options(settings, dataset)

    done_scans, pending_scans = _partition_scan_jobs(settings, dataset)
    anatomy_jobs = list_anatomy_jobs([*done_scans, *pending_scans])
    if settings.preprocessing.anat_only:
        anatomy_jobs = [AnatomyJob(path, settings) for path in dataset.t1ws]
    pending_anatomy = [job for job in anatomy_jobs if not is_job_done(job)]
    _validate_pending_inputs(settings, dataset, pending_anatomy, pending_scans)
    log.info(
        "%d scans (%s input), %d to process.",
        len(dataset.scans),
        dataset.input_type,
        len(pending_scans),
    )
    _warn_about_lost_sources(done_scans)

    all_jobs: list[Job] = [*anatomy_jobs, *done_scans, *pending_scans]
    job_names = {job.name for job in all_jobs}
    subject_ids = sorted({get_subject_id(name) for name in job_names})
    _write_dataset_files(settings, dataset, subject_ids)
    for name in job_names & read_failures(settings.output_dir).keys():
        clear_failure(settings.output_dir, name)
    _run_jobs(pending_anatomy, pending_scans, settings)

    write_failure_table(settings.output_dir)
    write_qc_table(settings.output_dir)
    update_subject_reports(subject_ids, settings)
    remove_partial_files(settings.output_dir)
    for name in ("logs", *subject_ids):
        remove_partial_files(settings.output_dir / name, recursive=True)
    failures = read_failures(settings.output_dir)
    return {name: message for name, message in failures.items() if name in job_names}


def _check_directories_and_units(settings: Settings) -> Settings:
    """Check the directories of ``settings``, and return it with the output directory's units."""
    if not settings.bids_dir.is_dir():
        raise MissingInputError(f"{settings.bids_dir}: no such directory")
    check_directories(settings)
    updated_settings = apply_default_units(settings)
    if updated_settings.preprocessing.units != settings.preprocessing.units:
        log.info("These derivatives are from tdamci 0.1 and stay in scanner units; see --units.")
    return updated_settings


def _check_options(settings: Settings, dataset: Dataset) -> None:
    """Refuse options that would fail every scan of ``dataset``, before anything is written."""
    preprocessing = settings.preprocessing
    input_format = INPUT_FORMATS[dataset.input_type]
    if preprocessing.anat_only and not input_format.is_raw:
        raise UsageError(f"{settings.bids_dir}: --anat-only needs a raw dataset")
    if input_format.has_images:
        read_confound_strategy(preprocessing.confounds)
    if input_format.is_raw and preprocessing.engine == "fsl":
        find_fsl()


def _partition_scan_jobs(
    settings: Settings, dataset: Dataset
) -> tuple[list[ScanJob], list[ScanJob]]:
    """Return the jobs of ``dataset`` that are done, and those that are pending."""
    done_jobs = []
    pending_jobs = []
    for scan in dataset.scans:
        job = ScanJob(scan, dataset.input_type, dataset.atlas, settings)
        if done_job := find_done_job(job):
            done_jobs.append(done_job)
        else:
            pending_jobs.append(job)
    return done_jobs, pending_jobs


def _validate_pending_inputs(
    settings: Settings,
    dataset: Dataset,
    anatomy_jobs: Sequence[AnatomyJob],
    scan_jobs: Sequence[ScanJob],
) -> None:
    """Validate the files of a raw ``dataset`` that these jobs will read."""
    is_raw = INPUT_FORMATS[dataset.input_type].is_raw
    if is_raw and (anatomy_jobs or scan_jobs) and not settings.selection.skip_bids_validation:
        pending_dataset = replace(
            dataset,
            scans=tuple(job.scan for job in scan_jobs),
            t1ws=tuple(job.source for job in anatomy_jobs),
        )
        for note in validate_dataset(settings.bids_dir, pending_dataset):
            log.info(note)


def _warn_about_lost_sources(done_jobs: Sequence[ScanJob]) -> None:
    """Log how many of ``done_jobs`` could not be checked against all of their inputs."""
    lost_sources = [paths[0] for job in done_jobs if (paths := list_lost_sources(job))]
    if lost_sources:
        log.warning(
            "The outputs of %d scans were kept although an input can no longer be read, such as "
            "%s. To process a scan without that input, delete its outputs.",
            len(lost_sources),
            lost_sources[0],
        )


def _write_dataset_files(settings: Settings, dataset: Dataset, subject_ids: Sequence[str]) -> None:
    """Write the files that describe the derivatives and the sessions of ``subject_ids``."""
    write_description(settings)
    write_atlas(settings.output_dir, dataset.atlas)
    write_shared_sidecars(settings.output_dir)
    settings_text = format_toml(settings, "preprocessing", "topology")
    write_text(settings.output_dir / "logs" / "settings.toml", settings_text)
    for note in store_sessions(settings, subject_ids):
        log.info(note)


def _run_jobs(
    anatomy_jobs: Sequence[AnatomyJob], scan_jobs: Sequence[ScanJob], settings: Settings
) -> None:
    """Run the jobs, and record a failure for each whose worker crashed."""
    try:
        if anatomy_jobs or any(job.input_format.has_images for job in scan_jobs):
            from tdamci_bids.workflows.images import run_images

            run_images(anatomy_jobs, scan_jobs, settings)
        else:
            _run_timeseries_jobs(scan_jobs, settings)
    except CrashError as crash:
        failures = read_failures(settings.output_dir)
        jobs: list[Job] = [*anatomy_jobs, *(job for job in scan_jobs if not find_done_job(job))]
        for job in jobs:
            if job.name not in failures and not is_job_done(job):
                record_failure(settings.output_dir, job.name, f"{job.source}: {crash}")


def _run_timeseries_jobs(jobs: Sequence[ScanJob], settings: Settings) -> None:
    """Run ``jobs`` in batches; after a crash, run the rest singly to isolate its cause."""
    try:
        _run_batches(split_into_batches(jobs, settings.execution), settings)
    except CrashError:
        _run_batches([[job] for job in jobs if not is_job_done(job)], settings)


def _run_batches(batches: Sequence[Sequence[ScanJob]], settings: Settings) -> None:
    """Run each of ``batches`` as one task."""
    tasks = [Task(partial(_process_batch, batch), len(batch)) for batch in batches]
    run_tasks("Scans", tasks, settings)


def _process_batch(jobs: Sequence[ScanJob]) -> None:
    """Process those ``jobs`` that no concurrent run has completed meanwhile."""
    for job in jobs:
        with capture_job_errors(job):
            if not is_job_done(job):
                process_scan(job)
