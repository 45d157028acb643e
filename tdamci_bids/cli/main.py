"""The ``tdamci`` command."""

import logging
from collections.abc import Sequence

from tdamci_bids.cli.error_handling import log, run_with_error_handling, wrap_os_errors
from tdamci_bids.cli.parser import parse_arguments
from tdamci_bids.resources import limit_threads
from tdamci_bids.settings import Settings
from tdamci_bids.workflows.scratch import remove_stale_scratch_directories


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with ``arguments`` (``sys.argv`` if None), and return the exit code."""
    return run_with_error_handling("tdamci", lambda: run_level(*parse_arguments(arguments)))


def run_level(level: str, settings: Settings) -> int:
    """Run the ``"participant"`` or ``"group"`` ``level``, and return the exit code."""
    if settings.execution.verbose:
        log.setLevel(logging.DEBUG)
    limit_threads(settings.execution.omp_nthreads)
    run = _run_participant_level if level == "participant" else _run_group_level
    with wrap_os_errors(settings.output_dir, settings.work_dir):
        exit_code = run(settings)
        remove_stale_scratch_directories(settings.work_dir)
    return exit_code


def _run_participant_level(settings: Settings) -> int:
    from tdamci_bids.workflows.participant import run_participants
    from tdamci_bids.workflows.subject_reports import redraw_subject_reports

    if settings.execution.reports_only:
        redraw_subject_reports(settings)
        return 0
    failures = run_participants(settings)
    if failures:
        log.error("%d failed (see %s):", len(failures), settings.output_dir / "logs/failures.tsv")
        for name, error_message in failures.items():
            log.error("  %s: %s", name, error_message)
    log.info("The outputs are in %s", settings.output_dir)
    return 1 if failures else 0


def _run_group_level(settings: Settings) -> int:
    from tdamci_bids.workflows.group import run_group

    files = run_group(settings)
    log.info("The outputs are in %s", files.directory)
    return 0
