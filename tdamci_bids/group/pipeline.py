"""A group analysis from top to bottom: cohort, plan, steps, tables and report."""

import logging
import shlex
from collections.abc import Callable
from pathlib import Path

from tdamci_bids.group import classification, evaluation, permutation_tests
from tdamci_bids.group.analysis import GroupAnalysis, get_analysis_files, plan_analysis
from tdamci_bids.group.cohort.assembly import assemble_cohort
from tdamci_bids.group.descriptive_tables import build_descriptive_tables
from tdamci_bids.group.effects import build_effect_tables
from tdamci_bids.group.plan import has_many_groups
from tdamci_bids.group.record import compute_input_hash
from tdamci_bids.group.reliability import build_reliability_table
from tdamci_bids.group.results import restore_stored_fits, write_results
from tdamci_bids.group.stages import Stage, plan_stages
from tdamci_bids.group.steps import ResultTable
from tdamci_bids.group.summary import build_summary_table
from tdamci_bids.io.files import remove_partial_files
from tdamci_bids.io.locks import lock_directory
from tdamci_bids.outputs.group_files import GroupFiles
from tdamci_bids.settings import Settings

log = logging.getLogger("tdamci")


def run_analysis(
    settings: Settings,
    *,
    worker_count: int,
    run_stage: Callable[[Stage], None],
    update_report: Callable[[GroupFiles], None],
) -> None:
    """Compute and write whatever is missing of the analysis that ``settings`` request.

    Parameters
    ----------
    settings
        The options of the run.
    worker_count
        The number of steps that run at once, for the printed time estimates.
    run_stage
        Runs all steps of a stage.
    update_report
        Writes the report and the methods text from the output files, if they are missing.
    """
    files = get_analysis_files(settings)
    cohort = assemble_cohort(settings)
    # A concurrent run under the same name waits here, and is then checked against the results.
    with lock_directory(files.directory):
        remove_partial_files(files.directory, recursive=True)
        analysis = plan_analysis(settings, cohort)
        permutation_tests.check_testable(analysis)
        evaluation.check_folds(analysis)
        _log_decisions(analysis)

        if not files.manifest.is_current(compute_input_hash(analysis)):
            restore_stored_fits(analysis)
            paths: list[Path] = []
            for stage in plan_stages(analysis, worker_count):
                run_stage(stage)
                paths = write_results(stage.analysis, build_tables(stage.analysis), paths)
                if stage.is_reported and stage.analysis.plan.pending_models:
                    update_report(files)
                    log.info("The results so far are in %s", files.directory)
        update_report(files)


def build_tables(analysis: GroupAnalysis) -> dict[str, ResultTable]:
    """Return every result table of ``analysis`` by name; its steps must be done."""
    tables = build_descriptive_tables(analysis)
    tables["reliability"] = build_reliability_table(analysis)
    tables |= permutation_tests.build_tables(analysis)
    tables |= classification.build_tables(analysis)
    tables |= build_effect_tables(analysis)
    tables["summary"] = build_summary_table(analysis, tables)
    return tables


def _log_decisions(analysis: GroupAnalysis) -> None:
    """Log who is analyzed and how, and why a contrast gets no model."""
    cohort = analysis.cohort
    settings = analysis.settings
    included_count = len(cohort.included_subjects)
    log.info(
        "%d subjects are analyzed at %d volumes and %d ROIs; %d are excluded.",
        included_count,
        cohort.sampling.n_volumes,
        len(cohort.sampling.region_indices),
        len(cohort.all_subjects) - included_count,
    )
    for line in cohort.describe_decisions():
        log.info("%s", line)

    contrasts = [outcome.contrast for outcome in cohort.outcomes if outcome.is_binary]
    if has_many_groups(settings, cohort) and "none" not in settings.inference.models:
        log.info("With more than three groups only the statistics run. For the classifiers:")
        for contrast in filter(None, contrasts):
            command = ["tdamci", str(settings.bids_dir), str(settings.output_dir), "group"]
            command += ["--config-file", str(analysis.files.settings)]
            command += ["--contrast", *contrast.class_names, "--analysis-name", contrast.name]
            log.info("  %s", shlex.join(command))
    modeled_outcomes = evaluation.list_modeled_outcomes(analysis)
    for outcome in cohort.outcomes:
        is_predictable = outcome.is_binary or outcome.is_regression
        if analysis.plan.models and is_predictable and outcome not in modeled_outcomes:
            log.warning("%s: too few subjects to cross-validate; no model runs.", outcome.name)
