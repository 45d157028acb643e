"""Split an analysis into stages, so that quick results are written before slow models start."""

import logging
from dataclasses import dataclass, replace

from tqdm import tqdm

from tdamci_bids.group import evaluation, permutation_tests
from tdamci_bids.group.analysis import GroupAnalysis
from tdamci_bids.group.feature_steps import list_feature_steps
from tdamci_bids.group.steps import Step
from tdamci_bids.learn.registry import MODEL_SPECS
from tdamci_bids.resources import measure_cpu_seconds

log = logging.getLogger("tdamci")

STATISTICS = "features and statistics"
MIN_STAGE_SECONDS = 60  # a quicker model is written together with the results before it

OUTPUTS = "tables and report"
_TABLE_LOOPS_PER_OUTCOME = 50
_REPORT_LOOPS = 500
_REPORT_LOOPS_PER_OUTCOME = 100
_MODELED_OUTCOME_WEIGHT = 4  # models add their metrics, comparisons and figures


@dataclass(frozen=True)
class Stage:
    """Steps after which the results of ``analysis`` can be written.

    Each list in ``phases`` starts when the one before it is done. With ``is_reported``, the report
    is drawn after the stage: it is the last one, or the others take long.
    """

    title: str
    analysis: GroupAnalysis
    phases: list[list[Step]]
    is_reported: bool


def plan_stages(analysis: GroupAnalysis, worker_count: int) -> list[Stage]:
    """Log the estimated times on ``worker_count`` workers, and return the stages in order."""
    feature_steps, distance_steps = list_feature_steps(analysis)
    steps = {STATISTICS: list(permutation_tests.list_steps(analysis))}
    for model in analysis.plan.models:
        steps[model] = list(evaluation.list_steps(analysis, model))

    seconds = {name: _sum_seconds(part) / worker_count for name, part in steps.items()}
    seconds[STATISTICS] += _sum_seconds(feature_steps + distance_steps) / worker_count

    groups = [[STATISTICS]]
    for model in analysis.plan.models:
        if seconds[model] > (0 if MODEL_SPECS[model].is_expensive else MIN_STAGE_SECONDS):
            groups.append([])
        groups[-1].append(model)

    stages = []
    for index, names in enumerate(groups):
        later_models = [model for group in groups[index + 1 :] for model in group]
        phases = [feature_steps, distance_steps] if index == 0 else []
        phases.append([step for name in names for step in steps[name]])
        if later_models and not any(phases):
            continue  # the next stage writes the same results
        title = names[0] if len(names) == 1 else f"{names[0]} to {names[-1]}"
        stage_analysis = replace(analysis, plan=analysis.plan.defer_models(later_models))
        is_slow = sum(seconds[model] for model in later_models) > MIN_STAGE_SECONDS
        stages.append(Stage(title, stage_analysis, phases, is_slow or not later_models))

    seconds[OUTPUTS] = _estimate_output_seconds(analysis, stages)
    log.info("Plan, with estimated times on %d workers:", worker_count)
    for name, duration in [*seconds.items(), ("total", sum(seconds.values()))]:
        log.info("  %-24s %s", name, tqdm.format_interval(duration))
    return stages


def _estimate_output_seconds(analysis: GroupAnalysis, stages: list[Stage]) -> float:
    """Return the time of writing the tables and reports of ``stages``, which is not parallel.

    It is spent in the interpreter, so it is counted in runs of a short loop that is timed here.
    """
    loop_seconds = measure_cpu_seconds(lambda: sorted(f"{index:g}" for index in range(50_000)))
    outcome_weight = _MODELED_OUTCOME_WEIGHT if analysis.plan.models else 1
    outcome_count = outcome_weight * len(analysis.cohort.outcomes)
    table_loops = _TABLE_LOOPS_PER_OUTCOME * outcome_count + len(analysis.cohort.included_subjects)
    loop_count = len(stages) * table_loops
    if not analysis.settings.execution.no_reports:
        report_loops = _REPORT_LOOPS + _REPORT_LOOPS_PER_OUTCOME * outcome_count
        loop_count += report_loops * sum(stage.is_reported for stage in stages)
    return loop_seconds * loop_count


def _sum_seconds(steps: list[Step]) -> float:
    """Return the estimated CPU seconds of ``steps``."""
    return sum(step.estimated_seconds for step in steps)
