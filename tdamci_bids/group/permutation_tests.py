"""The steps that run an analysis's permutation tests, and the tables of their results."""

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from tdamci_bids.array_types import FloatArray
from tdamci_bids.errors import InvalidDataError
from tdamci_bids.features.base import FeatureKey
from tdamci_bids.features.registry import FEATURE_SETS
from tdamci_bids.group.analysis import GroupAnalysis
from tdamci_bids.group.cohort.assembly import Cohort
from tdamci_bids.group.difference import (
    build_outcome_design,
    count_contrasts,
    gate_results,
    list_tested_regions,
    run_outcome_tests,
)
from tdamci_bids.group.outcomes import Outcome
from tdamci_bids.group.steps import ResultTable, Step
from tdamci_bids.io.npz import read_arrays, write_arrays
from tdamci_bids.resources import measure_cpu_seconds
from tdamci_bids.stats.difference import ContrastResult
from tdamci_bids.stats.effects import Effects, compute_effects
from tdamci_bids.stats.families import FamilyResult
from tdamci_bids.stats.permutations import ALPHA
from tdamci_bids.stats.ranksum import compute_ranksum_p_value
from tdamci_bids.stats.studentized import PermutedDesign

_TEST_COLUMNS = ("n", "statistic", "effect_size", "p", "p_corrected")
STATISTICS_COLUMNS = (
    *("contrast", "filtration", "network", "dimension", *_TEST_COLUMNS, "p_ranksum"),
    *("p_dispersion", "p_dispersion_corrected", "dispersion_effect", "more_variable_group"),
)
REGION_COLUMNS = ("contrast", "network", "dimension", "region", *_TEST_COLUMNS, "filtration")

_SORTS_PER_TEST = 10  # the work on each test's permuted statistics, in sorts of them


def check_testable(analysis: GroupAnalysis) -> None:
    """Raise `InvalidDataError` if the adjustment leaves nothing of an outcome to test."""
    cohort = analysis.cohort
    for outcome in cohort.outcomes:
        if not build_outcome_design(cohort, outcome).is_testable:
            covariates = ", ".join(covariate.column for covariate in cohort.covariates)
            raise InvalidDataError(
                f"{outcome.name}: nothing is left to test after adjusting {len(outcome.y)} "
                f"subjects for {len(np.unique(cohort.strata[outcome.subject_indices]))} strata "
                f"and {covariates or 'no covariate'}; name fewer --covariates or --strata"
            )


def list_steps(analysis: GroupAnalysis) -> Iterator[Step]:
    """Yield a step for each outcome whose tests are not stored yet."""
    for index, outcome in enumerate(analysis.cohort.outcomes):
        if not get_tests_path(analysis, outcome).exists():
            seconds, memory_gb = _estimate_cost(analysis, outcome)
            yield Step(compute_tests, (index,), estimated_seconds=seconds, memory_gb=memory_gb)


def get_tests_path(analysis: GroupAnalysis, outcome: Outcome) -> Path:
    """Return the work file with the test results of ``outcome``."""
    plan = analysis.plan
    return analysis.get_step_path(
        "tests",
        outcome.key,
        plan.feature_keys,
        plan.inference.permutations,
        plan.inference.random_seed,
    )


def compute_tests(analysis: GroupAnalysis, outcome_index: int) -> None:
    """Run and store the tests of the outcome at ``outcome_index``."""
    plan = analysis.plan
    outcome = analysis.cohort.outcomes[outcome_index]
    result = run_outcome_tests(
        analysis,
        outcome,
        plan.feature_keys,
        permutation_count=plan.inference.permutations,
        seed=plan.inference.random_seed,
    )
    arrays = {
        f"{family_name}/{name}": values
        for family_name, family in vars(result).items()
        for name, values in vars(family).items()
    }
    arrays["p_ranksum"] = [_run_ranksum_test(analysis, outcome, key) for key in plan.feature_keys]
    write_arrays(get_tests_path(analysis, outcome), arrays)


def load_gated_results(analysis: GroupAnalysis) -> list[ContrastResult]:
    """Return the stored results of each outcome, corrected and gated by `gate_results`."""
    results = []
    for outcome in analysis.cohort.outcomes:
        arrays = read_arrays(get_tests_path(analysis, outcome))
        families = {
            family.name: FamilyResult(
                **{
                    field.name: arrays[f"{family.name}/{field.name}"]
                    for field in fields(FamilyResult)
                }
            )
            for family in fields(ContrastResult)
        }
        results.append(ContrastResult(**families))
    return gate_results(analysis.cohort, analysis.plan.feature_keys, results)


def build_tables(analysis: GroupAnalysis) -> dict[str, ResultTable]:
    """Return the tables ``statistics`` and ``regions``."""
    feature_keys = analysis.plan.feature_keys
    tested_regions = list_tested_regions(analysis.cohort, feature_keys)
    key_rows: list[dict[str, Any]] = []
    region_rows: list[dict[str, Any]] = []
    for outcome, result in zip(analysis.cohort.outcomes, load_gated_results(analysis), strict=True):
        ranksum_p_values = read_arrays(get_tests_path(analysis, outcome))["p_ranksum"]
        key_rows += _build_key_rows(outcome, result, feature_keys, ranksum_p_values)
        region_rows += [
            {"contrast": outcome.name, **feature_keys[key_index]._asdict(), "region": region}
            | result.regions.get_row(index)
            for index, (key_index, region) in enumerate(tested_regions)
            if not np.isnan(result.regions.p[index])
        ]
    return {
        "statistics": ResultTable(STATISTICS_COLUMNS, key_rows),
        "regions": ResultTable(REGION_COLUMNS, region_rows),
    }


def compute_gated_effects(
    analysis: GroupAnalysis, outcome: Outcome, measures: FloatArray
) -> Effects:
    """Estimate the signed effects of ``outcome``, with p values that obey its `difference` test.

    Parameters
    ----------
    analysis
        An analysis whose steps from `list_steps` have finished.
    outcome
        One of its outcomes other than the omnibus.
    measures
        Shape ``(n_included_subjects, n_measures)``, NaN where missing; one corrected family.
    """
    cohort = analysis.cohort
    inference = analysis.plan.inference
    design = build_outcome_design(cohort, outcome)
    effects = compute_effects(
        measures[outcome.subject_indices].astype(float),
        PermutedDesign(design, inference.permutations, inference.random_seed),
    )
    result = load_gated_results(analysis)[cohort.outcomes.index(outcome)]
    return gate_effects(cohort, effects, result)


def gate_effects(cohort: Cohort, effects: Effects, gated_result: ContrastResult) -> Effects:
    """Correct ``effects`` over the outcomes of ``cohort``, and gate them by their global test."""
    corrected = np.minimum(count_contrasts(cohort.outcomes) * effects.p_corrected, 1)
    return replace(effects, p_corrected=np.maximum(corrected, gated_result.difference.p_corrected))


def describe_direction(outcome: Outcome, effect: float) -> str | None:
    """Name the group with the higher value or the sign of the slope; None if ``effect`` is NaN."""
    if np.isnan(effect):
        return None
    if outcome.is_binary and outcome.contrast is not None:
        return outcome.contrast.class_names[int(effect > 0)]
    return "increase" if effect > 0 else "decrease"


def _build_key_rows(
    outcome: Outcome,
    result: ContrastResult,
    feature_keys: Sequence[FeatureKey],
    ranksum_p_values: FloatArray,
) -> Iterator[dict[str, Any]]:
    """Yield the rows of ``statistics.tsv`` for ``outcome``."""
    for index, feature_key in enumerate(feature_keys):
        dispersion = result.dispersion.get_row(index)
        direction = describe_direction(outcome, dispersion["effect_size"])
        yield {
            "contrast": outcome.name,
            **feature_key._asdict(),
            **result.keys.get_row(index),
            "p_ranksum": float(ranksum_p_values[index]),
            "p_dispersion": dispersion["p"],
            "p_dispersion_corrected": dispersion["p_corrected"],
            "dispersion_effect": dispersion["effect_size"],
            "more_variable_group": direction if dispersion["p_corrected"] < ALPHA else None,
        }


def _run_ranksum_test(analysis: GroupAnalysis, outcome: Outcome, feature_key: FeatureKey) -> float:
    """Return the paper's p value for ``feature_key``; NaN unless two groups are compared."""
    if not outcome.is_binary:
        return np.nan
    rows = outcome.subject_indices
    distances = analysis.load_distances(feature_key)[np.ix_(rows, rows)]
    return compute_ranksum_p_value(distances, outcome.y == 1)


def _estimate_cost(analysis: GroupAnalysis, outcome: Outcome) -> tuple[float, float]:
    """Return the approximate seconds and gigabytes that the tests of ``outcome`` need."""
    plan = analysis.plan
    members = analysis.cohort.sampling.regions.members
    subject_count, direction_count = outcome.tested_columns.shape
    region_counts = [
        len(members[key.network])
        for key in plan.feature_keys
        if FEATURE_SETS[key.filtration].layout == "network_pairs"
    ]
    pair_counts = [count * (count - 1) // 2 for count in region_counts]
    matrix_count = len(plan.feature_keys) + 3 * (len(plan.networks) + 1)
    test_count = sum(region_counts) + 4 * matrix_count
    direction_values = plan.inference.permutations * direction_count * subject_count
    multiplications = direction_values * (sum(pair_counts) + matrix_count * subject_count)
    multiplication_seconds, sorting_seconds = _measure_unit_costs()
    sorted_value_count = _SORTS_PER_TEST * test_count * plan.inference.permutations
    seconds = multiplication_seconds * multiplications + sorting_seconds * sorted_value_count
    stored_bytes = (
        8 * direction_values
        + 8 * test_count * plan.inference.permutations
        + 48 * subject_count * max([2 * subject_count, *pair_counts])
    )
    return seconds, 0.3 + stored_bytes / 1e9


@cache
def _measure_unit_costs() -> tuple[float, float]:
    """Return the CPU seconds of one multiplication in a matrix product, and of sorting a value."""
    values = np.random.default_rng(0).random((200, 2000), np.float32)
    product_seconds = measure_cpu_seconds(partial(np.matmul, values[:, :200], values))
    sort_seconds = measure_cpu_seconds(values.argsort)
    return product_seconds / (len(values) * values.size), sort_seconds / values.size
