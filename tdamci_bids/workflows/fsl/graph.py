"""The FSL engine's graph: a workflow for each T1w and its runs, cached in the work directory."""

import fcntl
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from math import prod
from pathlib import Path

from nipype import Workflow

from tdamci_bids import __version__, limits
from tdamci_bids.bids.entities import get_subject_id
from tdamci_bids.errors import InvalidDataError
from tdamci_bids.inputs.bold import open_bold
from tdamci_bids.io.files import wrap_write_errors
from tdamci_bids.io.hashing import compute_hash
from tdamci_bids.io.nifti import open_image
from tdamci_bids.outputs.failures import record_failure
from tdamci_bids.participant.fsl_engine.installation import FslInstallation, find_fsl
from tdamci_bids.participant.fsl_engine.results import ANATOMY_OUTPUT_NAMES, FslOutputs
from tdamci_bids.participant.fsl_engine.staging import stage_run, stage_t1w
from tdamci_bids.participant.jobs import AnatomyJob, Job, ScanJob, capture_job_errors
from tdamci_bids.participant.provenance import hash_source, is_job_done, start_job
from tdamci_bids.participant.run_info import inspect_run
from tdamci_bids.settings import Settings
from tdamci_bids.workflows.crashes import CrashError
from tdamci_bids.workflows.fsl.feat import (
    SINGLE_VOLUME_GB,
    NodeOutputs,
    add_anatomy_nodes,
    add_registration_nodes,
    add_run_nodes,
)
from tdamci_bids.workflows.fsl.node_builder import NodeBuilder
from tdamci_bids.workflows.images import run_image_job
from tdamci_bids.workflows.runner import run_workflow
from tdamci_bids.workflows.tasks import Task, add_task_node

_ANATOMY_PREFIX = "t1w"
_GB_PER_VOXEL = 4e-9  # as float32
_MIN_VOXEL_SIZE_MM = 0.99  # a finer T1w is resampled to 1 mm


def run_fsl(
    anatomy_jobs: Sequence[AnatomyJob], scan_jobs: Sequence[ScanJob], settings: Settings
) -> None:
    """Run ``anatomy_jobs`` and ``scan_jobs``. A node that crashes fails only its dependents."""
    fsl = find_fsl()
    os.environ.update(fsl.environment)
    top_workflow = Workflow("fsl", base_dir=str(settings.work_dir))
    dependent_jobs: dict[tuple[str, str], list[Job]] = {}  # by workflow name and node prefix
    with _lock_cache_directories(settings.work_dir / top_workflow.name) as lock_cache:
        for anatomy_job, run_jobs in _group_runs_by_t1w(anatomy_jobs, scan_jobs):
            name = lock_cache(_build_workflow_name(anatomy_job or run_jobs[0], fsl))
            workflow = build_workflow(name, anatomy_job, run_jobs, fsl)
            if workflow.list_node_names():
                top_workflow.add_nodes([workflow])
            if anatomy_job:
                dependent_jobs[name, _ANATOMY_PREFIX] = [anatomy_job, *run_jobs]
            dependent_jobs |= {(name, _get_node_prefix(job)): [job] for job in run_jobs}
        try:
            if top_workflow.list_node_names():
                run_workflow("FSL", top_workflow, settings)
        except CrashError as crash:
            for node_path, cause in crash.causes.items():
                *_, workflow_name, node_name = node_path.split(".")
                prefix, _, step_name = node_name.partition("_")
                for job in dependent_jobs[workflow_name, prefix]:
                    if not is_job_done(job):
                        message = f"{job.source}: FSL's step {step_name} failed: {cause}"
                        record_failure(settings.output_dir, job.name, message)


def _group_runs_by_t1w(
    anatomy_jobs: Sequence[AnatomyJob], scan_jobs: Sequence[ScanJob]
) -> list[tuple[AnatomyJob | None, list[ScanJob]]]:
    """Pair each T1w with its runs; a run without one is a group of its own."""
    groups: dict[Path, tuple[AnatomyJob | None, list[ScanJob]]] = {
        job.source: (job, []) for job in anatomy_jobs
    }
    for job in scan_jobs:
        groups.setdefault((job.anatomy or job).source, (job.anatomy, []))[1].append(job)
    return list(groups.values())


def _build_workflow_name(job: Job, fsl: FslInstallation) -> str:
    """Name the cache directory of the workflow that ``job`` leads."""
    subject_id = re.sub("[^A-Za-z0-9]", "_", get_subject_id(job.name))
    return f"{subject_id}_{compute_hash(job.source, fsl.version, __version__)[:8]}"


def _get_node_prefix(job: ScanJob) -> str:
    """Return the start of the names of the nodes of ``job``."""
    return f"run{compute_hash(job.name)[:6]}"


def build_workflow(
    name: str, anatomy_job: AnatomyJob | None, scan_jobs: Sequence[ScanJob], fsl: FslInstallation
) -> Workflow:
    """Build the workflow ``name`` of one T1w and its runs; an unreadable image gets no nodes."""
    workflow = Workflow(name)
    anatomy = None
    anatomy_nodes = []
    if anatomy_job:
        with capture_job_errors(anatomy_job):
            if not is_job_done(anatomy_job):
                start_job(anatomy_job)
            anatomy = _add_t1w(NodeBuilder(workflow, _ANATOMY_PREFIX, fsl, 0), anatomy_job)
            inputs = {name: anatomy[name] for name in ANATOMY_OUTPUT_NAMES}
            task = _build_writing_task(anatomy_job, fsl)
            anatomy_nodes.append(add_task_node(workflow, f"{_ANATOMY_PREFIX}_write", task, inputs))
    for job in scan_jobs:
        with capture_job_errors(job):
            start_job(job)
            if anatomy_job and not anatomy:
                raise InvalidDataError(f"{job.source}: its T1w {anatomy_job.source} is unusable")
            prefix = _get_node_prefix(job)
            inputs = _add_run(NodeBuilder(workflow, prefix, fsl, 0), job, anatomy)
            task = _build_writing_task(job, fsl)
            add_task_node(workflow, f"{prefix}_write", task, inputs, anatomy_nodes)
    return workflow


def _add_t1w(builder: NodeBuilder, job: AnatomyJob) -> NodeOutputs:
    """Add the nodes of the T1w of ``job``."""
    image = open_image(job.source, limits.MAX_ANATOMICAL_VOXELS)
    builder = builder.with_image_size(prod(image.shape) * _GB_PER_VOXEL)
    cache_key = hash_source(job, job.source)
    t1w = builder.add_function("stage", stage_t1w, cache_key=cache_key, path=str(job.source))
    is_finer = min(image.header.get_zooms()[:3]) < _MIN_VOXEL_SIZE_MM
    return add_anatomy_nodes(builder, t1w, resample_to_1mm=is_finer)


def _add_run(builder: NodeBuilder, job: ScanJob, anatomy: NodeOutputs | None) -> NodeOutputs:
    """Add the nodes of the run of ``job``, which follow those of its ``anatomy``."""
    settings = job.settings.preprocessing
    run_info = inspect_run(job)
    paths = [source.path for source in job.scan.sources]
    staged = builder.add_function(
        "stage",
        stage_run,
        cache_key=compute_hash([hash_source(job, path) for path in paths]),
        paths=[str(path) for path in paths],
        echo_times=list(run_info.echo_times),
        dropped_volume_count=run_info.dropped_volume_count,
        keep_corrupt_volumes=settings.keep_corrupt_volumes,
    )
    run_builder = builder.with_image_size(prod(open_bold(job.source).shape) * _GB_PER_VOXEL)
    outputs = add_run_nodes(run_builder, staged, run_info, settings)
    volume_builder = builder.with_image_size(SINGLE_VOLUME_GB)
    reference = outputs["reference"]
    return outputs | add_registration_nodes(
        volume_builder, reference, anatomy, settings.bold2anat_dof
    )


def _build_writing_task(job: Job, fsl: FslInstallation) -> Task:
    """Return the task that completes ``job`` from the outputs of FSL's programs."""
    return Task(partial(_complete_job, job, fsl), estimated_seconds=2, mem_gb=1)


def _complete_job(job: Job, fsl: FslInstallation, **output_paths: str) -> None:
    """Run the rest of ``job`` on the ``output_paths`` of its nodes, unless it is done."""
    if not is_job_done(job):
        paths = {name: Path(path) for name, path in output_paths.items()}
        run_image_job(job, FslOutputs(fsl, paths))


@contextmanager
def _lock_cache_directories(directory: Path) -> Iterator[Callable[[str], str]]:
    """Yield a function that locks a cache in ``directory`` by name, and returns the name to use.

    It never waits: if another process holds the lock, it returns the name of a temporary cache.
    The operating system releases the locks when the process ends.
    """
    temporary_names: list[str] = []

    def lock_cache(name: str) -> str:
        byte_offset = int(compute_hash(name)[:7], 16)
        try:
            fcntl.lockf(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte_offset)
        except OSError:
            temporary_names.append(f"{name}_{uuid.uuid4().hex[:8]}")
            return temporary_names[-1]
        return name

    with wrap_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        lock_file = (directory / "locks").open("a")
    try:
        yield lock_cache
    finally:
        lock_file.close()
        for name in temporary_names:
            shutil.rmtree(directory / name, ignore_errors=True)
