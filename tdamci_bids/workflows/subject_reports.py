"""Writing the subject reports in parallel."""

from collections.abc import Iterable
from functools import partial

from tdamci_bids.errors import EmptySelectionError
from tdamci_bids.outputs.readers import summarize_processing
from tdamci_bids.report.methods import build_methods_text
from tdamci_bids.report.participant.inputs import find_subjects_with_outputs, load_report_inputs
from tdamci_bids.settings import Settings
from tdamci_bids.workflows.environment import configure_cache_directories
from tdamci_bids.workflows.runner import run_tasks, split_into_batches
from tdamci_bids.workflows.tasks import Task


def update_subject_reports(subject_ids: Iterable[str], settings: Settings) -> None:
    """Write the methods text and the stale reports; with ``--no-reports``, remove those instead."""
    execution = settings.execution
    reports = load_report_inputs(settings.output_dir, subject_ids)
    if scans := [scan for report in reports for scan in report.scans]:
        methods_text = build_methods_text(summarize_processing(scans))
        methods_text.write(settings.output_dir / "logs" / "CITATION")
    stale_reports = [
        report for report in reports if execution.reports_only or not report.is_current()
    ]
    if execution.no_reports:
        for report in stale_reports:
            report.report_path.unlink(missing_ok=True)
    elif stale_reports:
        from tdamci_bids.report.participant.page import write_subject_reports

        tasks = [
            Task(partial(write_subject_reports, batch), estimated_seconds=len(batch))
            for batch in split_into_batches(stale_reports, execution)
        ]
        run_tasks("Reports", tasks, settings)


def redraw_subject_reports(settings: Settings) -> None:
    """Write the reports of the selected subjects from the existing outputs."""
    available_ids = find_subjects_with_outputs(settings.output_dir)
    requested_ids = [f"sub-{label}" for label in settings.selection.participant_label]
    missing_ids = sorted(set(requested_ids) - available_ids)
    if missing_ids or not available_ids:
        raise EmptySelectionError(
            f"{settings.output_dir}: has no outputs for {', '.join(missing_ids) or 'any subject'}; "
            "run the participant level without --reports-only"
        )
    configure_cache_directories(settings.work_dir)
    update_subject_reports(requested_ids or sorted(available_ids), settings)
