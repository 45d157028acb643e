"""Schedule image jobs: each T1w once, each run after its T1w, and the next T1w if one fails."""

import logging
from collections.abc import Sequence
from functools import partial
from math import prod

from tdamci_bids.errors import TdamciError
from tdamci_bids.inputs.bold import open_bold
from tdamci_bids.io.files import write_bytes
from tdamci_bids.outputs.failures import clear_failure, read_failures, record_failure
from tdamci_bids.outputs.paths import get_failure_figure_path
from tdamci_bids.participant.anatomical import process_anatomy
from tdamci_bids.participant.fsl_engine.results import FslOutputs
from tdamci_bids.participant.jobs import (
    AnatomyJob,
    Job,
    ScanJob,
    capture_job_errors,
    list_anatomy_jobs,
)
from tdamci_bids.participant.pipeline import process_scan
from tdamci_bids.participant.provenance import has_readable_sources, is_job_done
from tdamci_bids.report.participant.failure import plot_on_registration_error
from tdamci_bids.settings import Settings
from tdamci_bids.workflows.runner import run_tasks
from tdamci_bids.workflows.tasks import Task

log = logging.getLogger("tdamci")


def run_images(
    anatomy_jobs: Sequence[AnatomyJob], scan_jobs: Sequence[ScanJob], settings: Settings
) -> None:
    """Run ``anatomy_jobs`` and ``scan_jobs`` with the engine that ``settings`` names."""
    _run_jobs(anatomy_jobs, scan_jobs, settings)
    retried_jobs = [job for job in scan_jobs if _should_try_next_t1w(job)]
    if retried_jobs:
        _try_next_t1ws(retried_jobs, scan_jobs, settings)


def run_image_job(job: Job, fsl_outputs: FslOutputs | None = None) -> None:
    """Process the T1w or the scan of ``job``, from ``fsl_outputs`` if FSL has preprocessed it."""
    figure_path = get_failure_figure_path(job.settings.output_dir, job.name)
    with capture_job_errors(job), plot_on_registration_error(figure_path):
        if isinstance(job, AnatomyJob):
            process_anatomy(job, fsl_outputs)
        else:
            process_scan(job, fsl_outputs)


def _should_try_next_t1w(job: ScanJob) -> bool:
    """Return whether ``job`` has failed because of its T1w, and has another candidate."""
    if not job.anatomy or not job.list_fallbacks() or is_job_done(job):
        return False
    has_failed_registration = get_failure_figure_path(job.settings.output_dir, job.name).exists()
    return has_readable_sources(job) and (has_failed_registration or not is_job_done(job.anatomy))


def _try_next_t1ws(
    failed_jobs: Sequence[ScanJob], all_jobs: Sequence[ScanJob], settings: Settings
) -> None:
    """Rerun ``failed_jobs`` with each further T1w; if all fail, keep the first one's failure."""
    output_directory = settings.output_dir
    first_messages = read_failures(output_directory)
    figure_paths = {
        job.name: get_failure_figure_path(output_directory, job.name) for job in failed_jobs
    }
    first_figures = {
        name: path.read_bytes() for name, path in figure_paths.items() if path.exists()
    }

    tried_t1ws = {job.source: job for job in list_anatomy_jobs(all_jobs)}
    pending_jobs = list(failed_jobs)
    while pending_jobs:
        log.info("Trying the next T1w for %d scans.", len(pending_jobs))
        next_jobs = [job.list_fallbacks()[0] for job in pending_jobs]
        new_t1ws = [job for job in list_anatomy_jobs(next_jobs) if job.source not in tried_t1ws]
        tried_t1ws |= {job.source: job for job in new_t1ws}
        _run_jobs([job for job in new_t1ws if not is_job_done(job)], next_jobs, settings)
        pending_jobs = [job for job in next_jobs if _should_try_next_t1w(job)]

    final_messages = read_failures(output_directory)
    for job in failed_jobs:
        if job.name in final_messages:
            clear_failure(output_directory, job.name)
            message = f"{first_messages[job.name]}. The subject's other T1w images failed too"
            record_failure(output_directory, job.name, message)
            if job.name in first_figures:
                write_bytes(figure_paths[job.name], first_figures[job.name])
    # A T1w that another has replaced for all of its scans is a note in their sidecars.
    needed_t1ws = {path for job in all_jobs if job.name in final_messages for path in job.scan.t1ws}
    for path, anatomy_job in tried_t1ws.items():
        if anatomy_job.name in final_messages and path not in needed_t1ws:
            log.warning("Another T1w was used instead of %s", final_messages[anatomy_job.name])
            clear_failure(output_directory, anatomy_job.name)


def _run_jobs(
    anatomy_jobs: Sequence[AnatomyJob], scan_jobs: Sequence[ScanJob], settings: Settings
) -> None:
    """Run each of ``anatomy_jobs`` and ``scan_jobs`` once."""
    is_raw = all(job.input_format.is_raw for job in scan_jobs)
    if is_raw and settings.preprocessing.engine == "fsl":
        from tdamci_bids.workflows.fsl.graph import run_fsl

        run_fsl(anatomy_jobs, scan_jobs, settings)
        return
    anatomy_tasks = {
        job.source: Task(partial(run_image_job, job), estimated_seconds=1.5, mem_gb=0.7)
        for job in anatomy_jobs
    }
    tasks = list(anatomy_tasks.values())
    for job in scan_jobs:
        anatomy_task = anatomy_tasks.get(job.anatomy.source) if job.anatomy else None
        estimated_seconds, mem_gb = _estimate_cost(job)
        tasks.append(
            Task(
                partial(run_image_job, job),
                estimated_seconds=estimated_seconds,
                mem_gb=mem_gb,
                dependencies=[anatomy_task] if anatomy_task else [],
            )
        )
    run_tasks("Scans", tasks, settings)


def _estimate_cost(job: ScanJob) -> tuple[float, float]:
    """Estimate the seconds and the gigabytes that ``job`` takes."""
    try:
        shape = open_bold(job.source).shape
    except TdamciError:  # the task will record the error
        return 0.1, 0.3
    voxel_count = prod(shape[:3])
    volume_count = shape[3]
    estimated_seconds = 1 + voxel_count * volume_count * 3e-8 + volume_count**2 * 1e-5
    mem_gb = 0.5 + voxel_count * 5e-7 + volume_count * 1e-4
    if job.settings.preprocessing.write_mni_bold:
        mem_gb += voxel_count * volume_count * 2e-9
    return estimated_seconds, mem_gb
