"""The steps that fill the feature and distance stores, with times measured on two scans."""

import time
from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name

import numpy as np

from tdamci_bids.array_types import IntArray
from tdamci_bids.features.base import FeatureKey
from tdamci_bids.features.registry import FEATURE_SETS
from tdamci_bids.features.variants import Variant
from tdamci_bids.group.analysis import GroupAnalysis
from tdamci_bids.group.feature_store import FeatureBatch, extract_scan_features
from tdamci_bids.group.steps import Step
from tdamci_bids.resources import measure_cpu_seconds
from tdamci_bids.settings import Topology

# The time of a variant relative to the original scan; persistence is about quadratic in length.
RELATIVE_COSTS = {"original": 1.0, "surrogate": 0.7, "first_half": 0.45, "second_half": 0.45}
TIMED_SCAN_COUNT = 2
TIMED_PAIR_COUNT = 5
MAX_CALL_OVERHEAD_SECONDS = 0.01


def list_feature_steps(analysis: GroupAnalysis) -> tuple[list[Step], list[Step]]:
    """Return the missing steps of the features, and those of the distances that follow them."""
    batches = [
        (variant, batch)
        for variant, store in analysis.feature_stores.items()
        for batch in store.planned_batches
        if not batch.path.exists()
    ]
    parts = [
        (feature_key, part)
        for feature_key in analysis.plan.feature_keys
        for part in analysis.distance_store.list_missing_parts(feature_key)
    ]
    if not batches and not parts:
        return [], []
    scan_seconds, pair_seconds = _measure_costs(analysis)
    feature_steps = [
        Step(
            _compute_batch,
            (variant, batch),
            estimated_seconds=len(batch.scans) * scan_seconds * RELATIVE_COSTS[variant],
        )
        for variant, batch in batches
    ]
    distance_steps = [
        Step(
            _compute_distances,
            (feature_key, part),
            estimated_seconds=len(part) * pair_seconds[feature_key],
            memory_gb=analysis.distance_store.estimate_memory_gb(feature_key),
        )
        for feature_key, part in parts
    ]
    return feature_steps, distance_steps


def _compute_batch(analysis: GroupAnalysis, variant: Variant, batch: FeatureBatch) -> None:
    """Write one ``batch`` of the store of ``variant``."""
    analysis.feature_stores[variant].compute_batch(batch)


def _compute_distances(analysis: GroupAnalysis, feature_key: FeatureKey, part: range) -> None:
    """Write one ``part`` of the distances of ``feature_key``."""
    analysis.distance_store.compute_part(feature_key, part)


def _measure_costs(analysis: GroupAnalysis) -> tuple[float, dict[FeatureKey, float]]:
    """Measure the CPU seconds of one scan's features, and of one pair's distance by key.

    The first call of each kind is not timed: it loads the kernels, which forked workers inherit.
    """
    request = analysis.feature_stores["original"].request
    scans = analysis.scans[:TIMED_SCAN_COUNT]
    extract_scan_features(scans[:1], request)
    start_time = time.process_time()
    features = extract_scan_features(scans, request)
    scan_seconds = (time.process_time() - start_time) / len(scans)

    pair_seconds = {}
    for feature_key in analysis.plan.feature_keys:
        if distance := FEATURE_SETS[feature_key.filtration].distance:
            compute_distances = partial(resolve_name(distance), features.get, feature_key)
            pair_seconds[feature_key] = _measure_pair_seconds(
                compute_distances, request.sampling.topology
            )
    return scan_seconds, pair_seconds


def _measure_pair_seconds(
    compute_distances: Callable[[IntArray, Topology], object], settings: Topology
) -> float:
    """Return the CPU seconds of the distance between two scans, without a call's overhead."""

    def measure_pairs(pair_count: int) -> float:
        pair_indices = np.repeat([[0], [1]], pair_count, axis=1)
        return measure_cpu_seconds(partial(compute_distances, pair_indices, settings))

    single_seconds = measure_pairs(1)
    if single_seconds > MAX_CALL_OVERHEAD_SECONDS:
        return single_seconds
    return max(measure_pairs(TIMED_PAIR_COUNT) - single_seconds, 0) / (TIMED_PAIR_COUNT - 1)
