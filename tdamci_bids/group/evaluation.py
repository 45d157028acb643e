"""The steps that cross-validate and refit the models of an analysis, with their costs."""

from collections.abc import Iterator, Sequence
from pkgutil import resolve_name

from tdamci_bids.features.registry import FEATURE_SETS
from tdamci_bids.group.analysis import GroupAnalysis
from tdamci_bids.group.fit_store import FitId, FitStore, list_fit_stores
from tdamci_bids.group.model_inputs import BlockKey, list_block_keys
from tdamci_bids.group.model_training import (
    get_fingerprints_path,
    get_refit_path,
    write_refitted_model,
)
from tdamci_bids.group.outcomes import Outcome
from tdamci_bids.group.steps import Step
from tdamci_bids.learn.cost import FitCost, estimate_linear_cost
from tdamci_bids.learn.registry import ModelConfig
from tdamci_bids.learn.splitters import list_test_folds

MAX_BATCHED_REPEAT_SECONDS = 2  # faster repeats share one step, which loads their features once

# Assumed sizes of the arrays whose layout does not fix one; they affect only the estimates.
_NETWORK_VECTOR_LENGTH = 10
_VALUES_PER_REGION = 3


def list_modeled_outcomes(analysis: GroupAnalysis) -> list[Outcome]:
    """Return the outcomes that have enough subjects, and a planned model that supports them."""
    return [store.outcome for store in list_fit_stores(analysis)]


def check_folds(analysis: GroupAnalysis) -> None:
    """Raise `InvalidDataError` if a training set has too few subjects."""
    for store in list_fit_stores(analysis):
        store.task.check_folds(max(store.task.count_repeats(c.spec) for c in store.configs))


def list_steps(analysis: GroupAnalysis, model_name: str) -> Iterator[Step]:
    """Yield the missing steps of one model for every outcome, each after its dependencies."""
    for store in list_fit_stores(analysis):
        fit_steps: dict[ModelConfig, list[Step]] = {}
        for config in (config for config in store.configs if config.model == model_name):
            for candidate in config.get_candidates():
                if candidate not in fit_steps:
                    fit_steps[candidate] = list(_list_fit_steps(store, candidate))
                    yield from fit_steps[candidate]
            if config.is_stored and not _is_refitted(store, config):
                dependencies = [step for c in config.get_candidates() for step in fit_steps[c]]
                yield _build_refit_step(store, config, dependencies)


def _is_refitted(store: FitStore, config: ModelConfig) -> bool:
    """Return whether the model file of ``config`` and its training scans' file exist."""
    return get_refit_path(store, config).exists() and get_fingerprints_path(store).exists()


def _list_fit_steps(store: FitStore, config: ModelConfig) -> Iterator[Step]:
    """Yield the missing cross-validation steps of a configuration that is not a selection."""
    missing_ids = [
        fit_id
        for fit_id in store.list_fit_ids(config)
        if not store.get_fit_path(config, fit_id).exists()
    ]
    if not missing_ids:
        return
    fold_ids = store.task.get_fold_ids(0)
    n_training = _count_training_subjects(store)
    cost = _estimate_cost(store, config, _list_unshared_blocks(store, config), n_training)
    seconds = cost.seconds * (1 if config.spec.is_expensive else len(list_test_folds(fold_ids)))
    is_batched = not config.spec.is_expensive and seconds < MAX_BATCHED_REPEAT_SECONDS
    for batch in [missing_ids] if is_batched else [[fit_id] for fit_id in missing_ids]:
        yield Step(
            _compute_fits,
            (store.outcome, config, batch),
            estimated_seconds=seconds * len(batch),
            memory_gb=cost.memory_gb,
            gpu_memory_mb=cost.gpu_memory_mb,
        )


def _build_refit_step(store: FitStore, config: ModelConfig, dependencies: list[Step]) -> Step:
    """Return the step that fits ``config`` to all subjects; a selection costs its mean."""
    n_training = _count_training_subjects(store)  # a second size would repeat the timings
    costs = [
        _estimate_cost(store, candidate, list_block_keys(candidate), n_training)
        for candidate in config.get_candidates()
    ]
    return Step(
        _refit_model,
        (store.outcome, config),
        estimated_seconds=sum(cost.seconds for cost in costs) / len(costs),
        memory_gb=max(cost.memory_gb for cost in costs),
        gpu_memory_mb=max(cost.gpu_memory_mb for cost in costs),
        dependencies=dependencies,
    )


def _count_training_subjects(store: FitStore) -> int:
    """Return the size of the first fold's training set."""
    return int((store.task.get_fold_ids(0) != 0).sum())


def _compute_fits(
    analysis: GroupAnalysis, outcome: Outcome, config: ModelConfig, fit_ids: Sequence[FitId]
) -> None:
    """Cross-validate ``config`` in ``fit_ids``."""
    FitStore(analysis, outcome).compute_fits(config, fit_ids)


def _refit_model(analysis: GroupAnalysis, outcome: Outcome, config: ModelConfig) -> None:
    """Write the model file of ``config``."""
    write_refitted_model(FitStore(analysis, outcome), config)


def _list_unshared_blocks(store: FitStore, config: ModelConfig) -> list[BlockKey]:
    """Return the blocks of ``config`` whose scores no earlier linear model computes."""
    shared_keys = {
        key
        for earlier in store.configs[: store.configs.index(config)]
        if earlier.spec.estimator is None and config.spec.estimator is None
        for key in list_block_keys(earlier)
        if key.networks
    }
    return [key for key in list_block_keys(config) if key not in shared_keys]


def _estimate_cost(
    store: FitStore, config: ModelConfig, block_keys: Sequence[BlockKey], n_training: int
) -> FitCost:
    """Estimate the cost of fitting ``block_keys`` once; memory allows for every block."""
    if config.spec.cost is not None:
        options = store.task.build_parameters(config.spec).options
        n_features = _count_features(store, config, block_keys[0])
        cost: FitCost = resolve_name(config.spec.cost)(n_training, n_features, **options)
        return cost
    loader = store.block_loader
    costs = {
        key: estimate_linear_cost(
            len(store.task.y),
            _count_features(store, config, key),
            tangent_size=len(loader.get_region_indices(key)) if loader.is_tangent(key) else 0,
        )
        for key in list_block_keys(config)
    }
    return FitCost(
        seconds=sum(costs[key].seconds for key in block_keys),
        memory_gb=max(cost.memory_gb for cost in costs.values()),
    )


def _count_features(store: FitStore, config: ModelConfig, key: BlockKey) -> int:
    """Return the length of a subject's vector in the block ``key``, before it is computed."""
    loader = store.block_loader
    if config.feature_keys:
        if FEATURE_SETS[config.filtration].layout != "network_pairs":
            return _NETWORK_VECTOR_LENGTH * len(config.feature_keys)
        sizes = [len(loader.atlas.members[k.network]) for k in config.feature_keys]
        return sum(size * (size - 1) // 2 for size in sizes)
    if key.names[0] not in FEATURE_SETS:
        return int(loader.covariate_features.shape[1])
    n_regions = len(loader.get_region_indices(key))
    if FEATURE_SETS[key.names[0]].layout == "regions":
        return _VALUES_PER_REGION * n_regions
    return n_regions * (n_regions - 1) // 2
