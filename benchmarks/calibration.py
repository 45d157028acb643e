"""False-positive rates and power of the `difference` question, on real ROI time series.

Every simulation runs the product's cohort rules, tests, gates and summary on stored per-scan
features. A finding is a corrected p value under 0.05.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks import calibration_designs as designs
from benchmarks.calibration_pool import LONG_SCAN_OPTIONS, REPETITION_TIME, load_abide_pool
from tdamci_bids.group.difference import build_outcome_design, gate_results, run_outcome_tests
from tdamci_bids.group.permutation_tests import gate_effects
from tdamci_bids.group.summary import Question, build_summary_rows
from tdamci_bids.stats.design import build_design
from tdamci_bids.stats.effects import compute_effects
from tdamci_bids.stats.matrix_tests import run_matrix_test
from tdamci_bids.stats.permanova import adjust_inner_products, compute_gower_matrix
from tdamci_bids.stats.permutations import (
    ALPHA,
    correct_westfall_young,
    generate_stratified_permutations,
)
from tdamci_bids.stats.studentized import PermutedDesign

SIMULATION_COUNT = 300
CONTROL_COUNT = 100  # simulations of a positive control
PERMUTATION_COUNT = 399
NULL_TARGET = "at most 7.5 %"


def run_tests(study, seed, *, permutation_count=PERMUTATION_COUNT, include_regions=False):
    """Return the gated results of each outcome of ``study``."""
    feature_keys = study.pool.feature_keys
    results = [
        run_outcome_tests(
            study,
            outcome,
            feature_keys,
            permutation_count=permutation_count,
            seed=seed,
            include_regions=include_regions,
        )
        for outcome in study.cohort.outcomes
    ]
    return gate_results(study.cohort, feature_keys, results)


def list_claims(study, seed, **options):
    """Return the significant rows of the summary of ``study``."""
    rows = build_summary_rows(
        study.cohort, study.pool.feature_keys, run_tests(study, seed, **options)
    )
    return [row for row in rows if row.get("p_corrected", 1) < ALPHA]


def has_claim(study, seed, question=Question.DIFFERENCE, **options):
    """Return whether the summary of ``study`` makes a claim about ``question``."""
    return any(row["question"] == question for row in list_claims(study, seed, **options))


def has_dispersion_finding(study, seed):
    """Return whether any key's dispersion differs, before the summary's gate."""
    return any(np.nanmin(r.dispersion.p_corrected) < ALPHA for r in run_tests(study, seed))


def has_uncorrected_finding(study, seed):
    """Return whether any outcome's global test is significant without the correction."""
    return any(result.difference.p[0] < ALPHA for result in run_tests(study, seed))


def has_classical_finding(study, seed):
    """Apply release 0.1.0's test: pseudo-F for each key, by Freedman-Lane, corrected over keys."""
    cohort = study.cohort
    (outcome,) = cohort.outcomes
    covariates = np.column_stack(
        [study.columns["age"], study.columns["sex"] == "M", cohort.mean_fd]
    )
    design = build_design(outcome.tested_columns, cohort.strata, covariates)
    permutations = generate_stratified_permutations(cohort.strata, PERMUTATION_COUNT, seed)
    permuted_columns = design.model_basis.T[:, permutations]
    statistics = []
    for key in study.pool.feature_keys:
        products = adjust_inner_products(compute_gower_matrix(study.load_distances(key)), design)
        explained = np.sum((permuted_columns @ products) * permuted_columns, axis=-1)
        statistics.append(explained[-1] / (np.trace(products) - explained.sum(axis=0)))
    return correct_westfall_young(np.array(statistics)).min() < ALPHA


def has_classical_dispersion_finding(study, seed):
    """Permute the distances from centers that are fitted with the labels, as 0.1.0 did."""
    design = build_outcome_design(study.cohort, study.cohort.outcomes[0])
    permuted_design = PermutedDesign(design, PERMUTATION_COUNT, seed)
    distances = [
        run_matrix_test(compute_gower_matrix(study.load_distances(key)), permuted_design)
        for key in study.pool.feature_keys
    ]
    values = np.column_stack([result.center_distances[1] for result in distances])
    statistics = permuted_design.compute_column_statistics(design.residualize_incomplete(values))
    return correct_westfall_young(statistics).min() < ALPHA


def measure_rate(pool, draw_study, evaluate_study=has_claim, count=SIMULATION_COUNT):
    """Return the mean of ``evaluate_study(study, seed)`` over ``count`` seeded studies."""
    studies = (draw_study(pool, np.random.default_rng([3, seed])) for seed in range(count))
    return np.mean([evaluate_study(study, seed) for seed, study in enumerate(studies)], axis=0)


def _format_rate(rate):
    return f"{100 * rate:.1f} %"


def _evaluate_after(change_study):
    """Return an evaluation that first applies ``change_study``."""
    return lambda study, seed: has_claim(change_study(study), seed)


def _evaluate_without(*names):
    """Return an evaluation that first removes the phenotype columns ``names``."""
    return _evaluate_after(designs.build_column_remover(*names))


def _measure_null(name, pool, draw_study, control_name, control, evaluate_study=has_claim):
    rate = measure_rate(pool, draw_study, evaluate_study)
    control_rate = measure_rate(pool, draw_study, control, CONTROL_COUNT)
    return name, f"{_format_rate(rate)}; {control_name} {_format_rate(control_rate)}", NULL_TARGET


def measure_group_nulls(bench):
    """Yield the false-positive rates of designs whose groups do not differ in the mean."""
    pool = load_abide_pool(bench)
    yield (
        "two random groups",
        _format_rate(measure_rate(pool, designs.draw_random_groups)),
        NULL_TARGET,
    )
    yield _measure_null(
        "three random groups",
        pool,
        designs.draw_three_groups,
        "uncorrected",
        has_uncorrected_finding,
    )
    yield _measure_null(
        "labels from motion",
        pool,
        designs.draw_motion_labels,
        "0.1.0's test",
        has_classical_finding,
    )
    yield _measure_null(
        "labels from age", pool, designs.draw_age_labels, "without age", _evaluate_without("age")
    )
    yield _measure_null(
        "1:4 groups, unequal spread",
        pool,
        designs.draw_unequal_spread,
        "0.1.0's test",
        has_classical_finding,
    )
    yield _measure_null(
        "dispersion, random groups",
        pool,
        designs.draw_random_groups,
        "centers fitted with the labels",
        has_classical_dispersion_finding,
        evaluate_study=has_dispersion_finding,
    )
    yield _measure_null(
        "50 small sites with their own effects and group mixes",
        pool,
        designs.draw_small_sites,
        "without site",
        _evaluate_without("site"),
    )


def measure_unknown_motion(bench):
    """Yield the rates with labels that follow motion, where the table lacks it."""

    def evaluate_study(study, seed):
        questions = [row["question"] for row in list_claims(study, seed)]
        return Question.DIFFERENCE in questions, Question.UNADJUSTED_MOTION in questions

    rates = measure_rate(load_abide_pool(bench), designs.draw_unknown_motion_labels, evaluate_study)
    yield "labels from unknown motion", "{}; without ExDg1 {}".format(*map(_format_rate, rates)), ""


def measure_acquisition_nulls(bench):
    """Yield the false-positive rates under mixed repetition times and repeated subjects."""
    long_pool = load_abide_pool(bench, **LONG_SCAN_OPTIONS)
    yield _measure_null(
        "70/30 mix of repetition times 2.0 s and 2.2 s",
        long_pool,
        designs.draw_repetition_time_mix,
        "treated as equal",
        _evaluate_after(partial(replace, repetition_times=REPETITION_TIME)),
    )
    for name, pool, draw_study in (
        ("8 of 160 subjects are copies", load_abide_pool(bench), designs.draw_copied_scans),
        ("7 of 80 subjects are second scans", long_pool, designs.draw_second_scans),
    ):
        evaluate_study = _evaluate_after(designs.exclude_repeated_scans)
        yield _measure_null(
            name, pool, draw_study, "undetected", has_claim, evaluate_study=evaluate_study
        )


def measure_outcome_nulls(bench):
    """Yield the false-positive rates of continuous outcomes, trends and changes."""
    pool = load_abide_pool(bench)
    for name, draw_study in (
        ("random outcome", designs.draw_random_outcome),
        ("random order of three groups", designs.draw_random_trend),
    ):
        yield name, _format_rate(measure_rate(pool, draw_study)), NULL_TARGET
    yield _measure_null(
        "outcome from age and site",
        pool,
        designs.draw_confounded_outcome,
        "without them",
        _evaluate_without("age", "site"),
    )
    yield _measure_null(
        "random visits and groups",
        pool,
        designs.draw_random_visits,
        "uncorrected",
        has_uncorrected_finding,
    )


def measure_power(bench):
    """Yield the power for planted effects with 100 subjects, beside that of 0.1.0's test."""
    pool = load_abide_pool(bench)
    relative_target = "at least 0.75 of 0.1.0's"
    within_site = partial(designs.draw_amplitude_labels, is_within_site=True)
    cases = [
        ("labels from the amplitude of ten ROIs", designs.draw_amplitude_labels, "at least 40 %"),
        ("the same, relative to the site's mean", within_site, "at least 40 %"),
    ]
    cases += [
        (name, partial(designs.draw_planted_groups, version=version), target)
        for name, version, target in (
            ("each ROI's amplitude 4 % up or down", designs.DIFFUSE, "at least 75 %"),
            ("one network's ROIs 10 % up or down", designs.NETWORK_AMPLITUDE, relative_target),
            ("one network's ROIs scaled at random", designs.NETWORK_HETEROGENEITY, relative_target),
            ("one network's graph alone", designs.DECOUPLED, relative_target),
        )
    ]
    for name, draw_study, target in cases:
        rate = measure_rate(pool, draw_study)
        classical_rate = measure_rate(pool, draw_study, has_classical_finding)
        yield name, f"{_format_rate(rate)}; 0.1.0's test {_format_rate(classical_rate)}", target


def measure_small_site_power(bench):
    """Yield the power with 50 sites in three phases, beside that with four sites."""
    pool = load_abide_pool(bench)
    draw_study = partial(designs.draw_amplitude_labels, is_within_site=True)
    rate = measure_rate(pool, lambda pool, rng: designs.split_sites(draw_study(pool, rng), rng))
    yield (
        "labels from amplitude, 50 sites in three phases",
        f"{_format_rate(rate)}; four sites {_format_rate(measure_rate(pool, draw_study))}",
        "at least 0.75 of four sites'",
    )


def measure_attribution(bench):
    """Yield how often planted differences are found, and attributed to amplitude or shape."""
    questions = (Question.DIFFERENCE, Question.AMPLITUDE, Question.SHAPE)

    def evaluate_study(study, seed):
        claimed = {row["question"] for row in list_claims(study, seed)}
        return [question in claimed for question in questions]

    for name, baseline, version, target in (
        ("amplitude", designs.ORIGINAL, designs.NETWORK_AMPLITUDE, "not shape"),
        ("autocorrelation", designs.ORIGINAL, designs.SMOOTHED, "not shape"),
        ("non-linear oscillation", designs.LINEAR_OSCILLATION, designs.OSCILLATION, "shape"),
    ):
        draw_study = partial(designs.draw_planted_groups, version=version, baseline=baseline)
        rates = measure_rate(load_abide_pool(bench), draw_study, evaluate_study, CONTROL_COUNT)
        measured = [f"{q} {_format_rate(rate)}" for q, rate in zip(questions, rates, strict=True)]
        yield f"planted {name}", "; ".join(measured), target


def evaluate_signed_effect(study, seed):
    """Return whether the last outcome is significant, and rises most in the planted network."""
    cohort = study.cohort
    outcome, result = cohort.outcomes[-1], run_tests(study, seed)[-1]
    members = study.pool.atlas.members
    measures = np.column_stack(
        [study.load_features(f"measures/rips/0/{name}")[:, :, 0].mean(axis=1) for name in members]
    )
    permuted_design = PermutedDesign(build_outcome_design(cohort, outcome), PERMUTATION_COUNT, seed)
    effects = gate_effects(cohort, compute_effects(measures, permuted_design), result)
    index = int(np.argmin(effects.p))
    is_planted = list(members)[index] == designs.PLANTED_NETWORK and effects.estimate[index] > 0
    return result.difference.p_corrected[0] < ALPHA, is_planted and effects.p_corrected[
        index
    ] < ALPHA


def measure_signed_effects(bench):
    """Yield how often a planted slope or interaction is found, with its sign and network."""
    for name, draw_study in (
        ("planted slope", designs.draw_planted_slope),
        ("planted group-by-time effect", designs.draw_random_visits),
    ):
        draw_planted = partial(draw_study, version=designs.NETWORK_INCREASE)
        rates = measure_rate(
            load_abide_pool(bench), draw_planted, evaluate_signed_effect, CONTROL_COUNT
        )
        yield name, "found {}; with its sign and network {}".format(*map(_format_rate, rates)), ""


MEASURES = (
    measure_group_nulls,
    measure_unknown_motion,
    measure_acquisition_nulls,
    measure_outcome_nulls,
    measure_power,
    measure_small_site_power,
    measure_attribution,
    measure_signed_effects,
)
