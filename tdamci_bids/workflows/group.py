"""The group level as nipype workflows: one for each stage of the analysis."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tdamci_bids.group.analysis import get_analysis_files, load_analysis
from tdamci_bids.group.pipeline import run_analysis
from tdamci_bids.group.stages import Stage
from tdamci_bids.group.steps import Step
from tdamci_bids.outputs.dataset import check_directories
from tdamci_bids.outputs.group_files import GroupFiles
from tdamci_bids.report.methods import build_methods_text
from tdamci_bids.settings import Settings
from tdamci_bids.workflows.environment import configure_cache_directories
from tdamci_bids.workflows.runner import get_worker_count, run_tasks
from tdamci_bids.workflows.scratch import create_scratch_directory
from tdamci_bids.workflows.tasks import Task


def run_group(settings: Settings) -> GroupFiles:
    """Run the group level, and return the paths of its outputs."""
    files = get_analysis_files(settings)
    if settings.execution.reports_only:
        configure_cache_directories(settings.work_dir)
        _write_report(files)
        return files
    check_directories(settings)
    configure_cache_directories(settings.work_dir)
    run_analysis(
        settings,
        worker_count=get_worker_count(settings.execution),
        run_stage=_run_stage,
        update_report=partial(_update_report, with_html=not settings.execution.no_reports),
    )
    return files


def _run_stage(stage: Stage) -> None:
    """Run the steps of ``stage`` as one workflow."""
    settings = stage.analysis.settings
    with create_scratch_directory(settings) as directory:
        analysis_path = directory / "analysis.pickle"
        stage.analysis.write_pickle(analysis_path)
        run_tasks(stage.title, _build_tasks(stage.phases, analysis_path), settings)


def _build_tasks(phases: list[list[Step]], analysis_path: Path) -> list[Task]:
    """Convert the steps to tasks, with an empty task as a barrier before each later phase."""
    all_tasks: list[Task] = []
    tasks: dict[Step, Task] = {}
    for steps in filter(None, phases):
        barriers = [Task(bool, 0, dependencies=list(tasks.values()))] if tasks else []
        tasks = {}
        for step in steps:
            tasks[step] = Task(
                partial(_run_step, analysis_path, step.function, step.arguments),
                estimated_seconds=step.estimated_seconds,
                mem_gb=step.memory_gb,
                dependencies=[*barriers, *(tasks[earlier] for earlier in step.dependencies)],
                gpu_mb=step.gpu_memory_mb,
            )
        all_tasks += [*barriers, *tasks.values()]
    return all_tasks


def _run_step(
    analysis_path: Path, function: Callable[..., None], arguments: tuple[Any, ...]
) -> None:
    """Call a step's ``function`` on the analysis saved at ``analysis_path``."""
    function(load_analysis(analysis_path), *arguments)


def _update_report(files: GroupFiles, *, with_html: bool) -> None:
    """Write the methods text, and with ``with_html`` the report if it is missing."""
    record = files.read_record()
    build_methods_text(record["Processing"], record).write(files.methods)
    if with_html and not files.report.exists():
        _write_report(files)


def _write_report(files: GroupFiles) -> None:
    """Draw the report; matplotlib is imported only here."""
    from tdamci_bids.report.group.page import write_group_report

    write_group_report(files)
