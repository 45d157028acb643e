"""The error rate and power of the ``prediction`` question, and the coverage of the intervals."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from benchmarks import calibration_designs as designs
from benchmarks.calibration import CONTROL_COUNT, NULL_TARGET, SIMULATION_COUNT
from benchmarks.calibration_pool import (
    LONG_SCAN_OPTIONS,
    ORIGINAL,
    REPETITION_TIME,
    load_abide_pool,
)
from tdamci_bids.group.classification import build_result_tables
from tdamci_bids.group.fit_store import build_model_result
from tdamci_bids.group.model_inputs import BlockLoader, list_block_keys
from tdamci_bids.group.model_task import PredictionTask, is_predictable
from tdamci_bids.group.prediction_summary import build_prediction_summary_rows
from tdamci_bids.learn.cross_validation import predict_out_of_fold
from tdamci_bids.learn.pipeline import fit_model
from tdamci_bids.learn.registry import MODEL_SPECS, SELECTED, list_model_configs
from tdamci_bids.learn.splitters import list_test_folds
from tdamci_bids.settings import Inference
from tdamci_bids.stats.auc import compute_auc
from tdamci_bids.stats.permutations import ALPHA

COVERAGE_COUNT = 1000  # a standard error of 0.7 points
NETWORK = "DMN"  # one network, as under --networks, keeps a simulation under a second
REPEAT_COUNTS = {"linear": 5, "fusion": 1}  # the default, where it takes under a minute a design


class NullDesign(NamedTuple):
    """A design without a true effect.

    ``remove_remedy`` turns a study into its positive control, ``apply_remedy`` is a part of the
    product that precedes the cohort, and ``pool_options`` are those of `load_abide_pool`.
    """

    draw_study: Callable
    remove_remedy: Callable | None = None
    apply_remedy: Callable = lambda study: study
    pool_options: Mapping = MappingProxyType({})


_REPEATS = {"remove_remedy": lambda study: study, "apply_remedy": designs.exclude_repeated_scans}
NULL_DESIGNS = {
    "random groups": NullDesign(designs.draw_random_groups),
    "three random groups": NullDesign(designs.draw_three_groups),
    "labels from age": NullDesign(designs.draw_age_labels, designs.build_column_remover("age")),
    "labels from motion": NullDesign(
        designs.draw_motion_labels, designs.build_column_remover("mean_fd")
    ),
    "1:4 groups of unequal spread": NullDesign(designs.draw_unequal_spread),
    "50 sites in three phases": NullDesign(
        designs.draw_small_sites, designs.build_column_remover("site")
    ),
    "repetition times mixed 70/30": NullDesign(
        designs.draw_repetition_time_mix,
        partial(replace, repetition_times=REPETITION_TIME),
        pool_options=LONG_SCAN_OPTIONS,
    ),
    "8 of 160 subjects are copies": NullDesign(designs.draw_copied_scans, **_REPEATS),
    "7 of 80 subjects are second scans": NullDesign(
        designs.draw_second_scans, **_REPEATS, pool_options=LONG_SCAN_OPTIONS
    ),
    "random outcome": NullDesign(designs.draw_random_outcome),
    "outcome from age and site": NullDesign(
        designs.draw_confounded_outcome, designs.build_column_remover("age", "site")
    ),
    "random trend": NullDesign(designs.draw_random_trend),
    "random visits": NullDesign(designs.draw_random_visits),
}


def get_primary_config(model, feature_keys):
    """Return the configuration of ``model`` that answers ``prediction`` when it runs alone."""
    configs = [config for config in list_model_configs(model, feature_keys) if config.scope]
    return next((config for config in reversed(configs) if config.scope == SELECTED), configs[0])


def _load_block(study, loader, key):
    if loader.is_tangent(key):
        return study.load_correlations(loader.get_region_indices(key))[loader.subject_indices]
    return loader.load_block(key)


def cross_validate_study(study, config, inference):
    """Return the result tables of ``config`` in every outcome of ``study``."""
    cohort = study.cohort
    results = []
    for outcome in (o for o in cohort.outcomes if is_predictable(o, inference.folds)):
        task = PredictionTask(cohort, outcome, inference)
        loader = BlockLoader(
            study.load_features,
            cohort.covariate_matrix,
            outcome.subject_indices,
            cohort.sampling.regions,
            is_change="change" in study.options,
        )
        parameters = task.build_parameters(config.spec)
        blocks_by_candidate = [
            [_load_block(study, loader, key) for key in list_block_keys(candidate)]
            for candidate in config.get_candidates()
        ]
        candidates_by_repeat = [
            [
                predict_out_of_fold(parameters, blocks, task.confounds, task.y, fold_ids)
                for blocks in blocks_by_candidate
            ]
            for fold_ids in map(task.get_fold_ids, range(task.count_repeats(config.spec)))
        ]
        results.append((task, [build_model_result(task, config, candidates_by_repeat)]))
    return build_result_tables(results)


def draw_studies(pool, draw_study, count=SIMULATION_COUNT):
    """Return ``count`` seeded studies of ``pool``."""
    return [draw_study(pool, np.random.default_rng(seed)) for seed in range(count)]


def simulate_claims(studies, model, *, dimensions=(0, 1, 2), **options):
    """Return the rates of claims over ``studies``, by the rule that makes the claim.

    ``prediction`` is the product's rule. ``unadjusted`` is an interval above chance in any
    contrast, without adjustment for covariates or contrasts.
    """
    feature_keys = studies[0].pool.feature_keys
    keys = [key for key in feature_keys if key.network == NETWORK and key.dimension in dimensions]
    config = get_primary_config(model, keys)
    totals = Counter()
    for seed, study in enumerate(studies):
        tables = cross_validate_study(study, config, Inference(random_seed=seed, **options))
        summary = build_prediction_summary_rows(tables)
        totals["prediction"] += any(row["p_corrected"] < ALPHA for row in summary)
        totals["unadjusted"] += any(
            row["auc_within_strata_low"] > 0.5 for row in tables["classification"].rows
        ) or any(row["r_low"] > 0 for row in tables["regression"].rows)
        totals["estimate"] += np.mean([row["estimate"] for row in summary])
    return {name: total / len(studies) for name, total in totals.items()}


def simulate_coverage(pool, feature_name, shift, *, count, **options):
    """Return how often each AUC's interval covers the truth, and the mean true AUC.

    The second of two random groups is shifted by ``shift`` standard deviations in a random
    direction in each feature. The truth is the AUC of the folds' models on the pool's other
    scans, each of which is scored both with and without the shift.
    """
    features = pool.get_features(ORIGINAL)[feature_name]
    pool_cohort = designs.build_study(pool, np.arange(len(pool)), np.arange(len(pool)) % 2).cohort
    confounds = PredictionTask(pool_cohort, pool_cohort.outcomes[0], Inference()).confounds
    totals = Counter()
    for seed in range(count):
        rng = np.random.default_rng(seed)
        offsets = shift * features.std(axis=0) * rng.choice([-1, 1], features.shape[1])
        scan_indices = designs.draw_scan_indices(pool, rng)
        cohort = designs.build_study(pool, scan_indices, np.arange(len(scan_indices)) % 2).cohort
        task = PredictionTask(cohort, cohort.outcomes[0], Inference(random_seed=seed, **options))
        other_indices = np.tile(np.delete(np.arange(len(pool)), scan_indices), 2)
        other_y = np.arange(len(other_indices)) >= len(other_indices) // 2
        other_confounds = confounds.select_subjects(other_indices)
        predictions, other_predictions = _predict_with_other_subjects(
            task,
            features[scan_indices] + task.y[:, None] * offsets,
            features[other_indices] + other_y[:, None] * offsets,
            other_confounds,
        )
        row = task.compute_metrics(MODEL_SPECS["linear"], predictions)
        pooled_auc = compute_auc(other_predictions, other_y, 0 * other_confounds.strata).mean()
        stratified_auc = compute_auc(other_predictions, other_y, other_confounds.strata).mean()
        truths = {"auc": pooled_auc} | dict.fromkeys(
            ("auc_within_strata", "auc_adjusted"), stratified_auc
        )
        totals.update({n: int(row[f"{n}_low"] <= t <= row[f"{n}_high"]) for n, t in truths.items()})
        totals["truth"] += pooled_auc
    return {name: total / count for name, total in totals.items()}


def _predict_with_other_subjects(task, block, other_block, other_confounds):
    """Return the held-out predictions by repeat, and each fold's for the other subjects."""
    spec = MODEL_SPECS["linear"]
    predictions = np.full((task.count_repeats(spec), len(task.y)), np.nan)
    other_predictions = []
    for repeat, values in enumerate(predictions):
        fold_ids = task.get_fold_ids(repeat)
        for is_test in (fold_ids == fold for fold in list_test_folds(fold_ids)):
            training_confounds = task.confounds.select_subjects(~is_test)
            pipeline = fit_model(
                task.build_parameters(spec), [block[~is_test]], training_confounds, task.y[~is_test]
            )
            values[is_test] = pipeline.predict(
                [block[is_test]], task.confounds.select_subjects(is_test)
            )[0]
            other_predictions.append(pipeline.predict([other_block], other_confounds).values)
    return predictions, np.array(other_predictions)


def _format_rates(rates):
    return f"{rates['prediction']:.1%} (unadjusted: {rates['unadjusted']:.1%})"


def measure_false_claims(bench):
    for name, design in NULL_DESIGNS.items():
        drawn_studies = draw_studies(
            load_abide_pool(bench, **design.pool_options), design.draw_study
        )
        studies = list(map(design.apply_remedy, drawn_studies))
        for model, repeat_count in REPEAT_COUNTS.items():
            measured = _format_rates(simulate_claims(studies, model, repeats=repeat_count))
            if design.remove_remedy:
                controls = list(map(design.remove_remedy, drawn_studies[:CONTROL_COUNT]))
                rate = simulate_claims(controls, model, repeats=repeat_count)["prediction"]
                measured += f"; without the remedy {rate:.0%}"
            yield f"{name}: {model}", measured, NULL_TARGET


def measure_unknown_motion(bench):
    studies = draw_studies(load_abide_pool(bench), designs.draw_unknown_motion_labels)
    for model, repeat_count in REPEAT_COUNTS.items():
        rates = simulate_claims(studies, model, repeats=repeat_count)
        yield f"labels from motion, which is unknown: {model}", _format_rates(rates), ""


def measure_without_deconfounding(bench):
    for name in ("labels from age", "labels from motion"):
        studies = draw_studies(load_abide_pool(bench), NULL_DESIGNS[name].draw_study)
        for cv, model in product(("person", "holdout"), REPEAT_COUNTS):
            rates = simulate_claims(studies, model, deconfound="none", cv=cv, repeats=1)
            label = f"{name}: {model}, --deconfound none --cv {cv} --repeats 1"
            yield label, _format_rates(rates), NULL_TARGET


def measure_power(bench):
    studies = draw_studies(load_abide_pool(bench), designs.draw_amplitude_labels)
    for model, repeat_count in REPEAT_COUNTS.items():
        rates = simulate_claims(studies, model, repeats=repeat_count)
        yield f"labels from ten ROIs' amplitude: {model}", _format_rates(rates), ""


def measure_expensive_models(bench):
    studies = draw_studies(load_abide_pool(bench), designs.draw_age_labels, count=8)
    for model in ("stack", "cnn"):
        rates = simulate_claims(studies, model, dimensions=[1])
        measured = f"mean adjusted AUC {rates['estimate']:.3f}; {_format_rates(rates)}"
        yield f"labels from age: {model}", measured, "0.5"


def measure_coverage(bench):
    pool = load_abide_pool(bench)
    for feature_name, shifts in (("amplitude", (0, 0.1, 0.2)), (f"rips/1/{NETWORK}", (0, 0.1))):
        for shift in shifts:
            rates = simulate_coverage(pool, feature_name, shift, count=COVERAGE_COUNT)
            label = f"coverage, {feature_name}, true AUC {rates.pop('truth'):.2f}"
            yield (
                label,
                ", ".join(f"{name} {rate:.1%}" for name, rate in rates.items()),
                "93 to 98 %",
            )


MEASURES = (
    measure_false_claims,
    measure_unknown_motion,
    measure_without_deconfounding,
    measure_power,
    measure_expensive_models,
    measure_coverage,
)
