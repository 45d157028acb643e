"""One task's cross-validation in work files, which are computed in any process and any order."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tdamci_bids.array_types import FloatArray
from tdamci_bids.group.analysis import GroupAnalysis
from tdamci_bids.group.model_inputs import (
    BlockKey,
    BlockLoader,
    build_covariate_features,
    list_block_keys,
)
from tdamci_bids.group.model_task import PredictionTask, is_predictable
from tdamci_bids.group.outcomes import Outcome
from tdamci_bids.io.npz import read_arrays, write_arrays
from tdamci_bids.learn.cross_validation import (
    BlockScores,
    OutOfFoldPredictions,
    combine_block_scores,
    cross_validate_block,
    predict_out_of_fold,
    select_best_candidate,
)
from tdamci_bids.learn.registry import ModelConfig
from tdamci_bids.learn.splitters import TRAINING_ONLY, list_test_folds


class FitId(NamedTuple):
    """A ``repeat`` from 0, and one ``fold`` of it, or None for all of its folds."""

    repeat: int
    fold: int | None = None


@dataclass(frozen=True)
class ModelResult:
    """The cross-validation of one configuration.

    Attributes
    ----------
    config
        The model and its input.
    predictions, log_distances
        Shape ``(n_repeats, n_subjects)``; NaN where a subject was not tested.
    selection_counts
        The number of folds that selected each candidate, by its index.
    """

    config: ModelConfig
    predictions: FloatArray
    log_distances: FloatArray
    selection_counts: Counter[int]


def build_model_result(
    task: PredictionTask,
    config: ModelConfig,
    candidates_by_repeat: Sequence[Sequence[OutOfFoldPredictions]],
) -> ModelResult:
    """Select among the candidates of ``config`` in every fold of every repeat."""
    repeats = []
    selection_counts: Counter[int] = Counter()
    for repeat, candidates in enumerate(candidates_by_repeat):
        selected, candidate_indices = select_best_candidate(candidates)
        repeats.append(selected)
        folds, first_subjects = np.unique(task.get_fold_ids(repeat), return_index=True)
        selection_counts.update(candidate_indices[first_subjects[folds != TRAINING_ONLY]].tolist())
    return ModelResult(
        config,
        predictions=np.array([selected.values for selected in repeats]),
        log_distances=np.array([selected.log_distances for selected in repeats]),
        selection_counts=selection_counts,
    )


@dataclass(frozen=True)
class FitStore:
    """The fits of one ``outcome`` of an ``analysis``."""

    analysis: GroupAnalysis
    outcome: Outcome

    @cached_property
    def task(self) -> PredictionTask:
        """The target, confounds and folds."""
        return PredictionTask(self.analysis.cohort, self.outcome, self.analysis.plan.inference)

    @cached_property
    def configs(self) -> list[ModelConfig]:
        """The planned configurations that support the outcome."""
        return [c for c in self.analysis.model_configs if self.task.supports_model(c.spec)]

    @cached_property
    def known_strata(self) -> list[str]:
        """The strata that have a column in the covariate features."""
        return sorted(set(self.analysis.cohort.stratum_names))

    @cached_property
    def block_loader(self) -> BlockLoader:
        """The source of the subjects' features."""
        cohort = self.analysis.cohort
        return BlockLoader(
            load_features=self.analysis.load_features,
            covariate_features=build_covariate_features(
                cohort.covariate_matrix, cohort.stratum_names, self.known_strata
            ),
            subject_indices=self.outcome.subject_indices,
            atlas=cohort.sampling.regions,
            is_change=bool(self.analysis.settings.grouping.change),
        )

    def get_path(self, kind: str, config: ModelConfig, *inputs: object) -> Path:
        """Return a work file that depends on the task, the parameters of ``config``, and more."""
        inference = self.task.inference
        parameters = vars(self.task.build_parameters(config.spec))
        return self.analysis.get_step_path(
            kind, self._task_key, inference.cv, inference.folds, parameters, *inputs
        )

    @cached_property
    def _task_key(self) -> object:
        # The file name must identify the cohort too: expensive fits are copied to the outputs.
        return self.analysis.cohort_hash, self.outcome.key

    def get_fit_path(self, config: ModelConfig, fit_id: FitId) -> Path:
        """Return the file of one fit of a configuration that is not a selection."""
        return self.get_path(config.model, config, config, list_block_keys(config), fit_id)

    def list_fit_ids(self, config: ModelConfig) -> list[FitId]:
        """Return the fits of ``config``: one for each fold if it is expensive, else each repeat."""
        repeats = range(self.task.count_repeats(config.spec))
        if not config.spec.is_expensive:
            return [FitId(repeat) for repeat in repeats]
        return [
            FitId(repeat, fold)
            for repeat in repeats
            for fold in list_test_folds(self.task.get_fold_ids(repeat))
        ]

    def compute_fits(self, config: ModelConfig, fit_ids: Sequence[FitId]) -> None:
        """Cross-validate ``config`` in ``fit_ids``, and write each result."""
        task = self.task
        parameters = task.build_parameters(config.spec)
        block_keys = list_block_keys(config)
        if parameters.estimator is None and not config.spec.is_expensive:
            scores = [self._get_block_scores(config, key, fit_ids) for key in block_keys]
            for fit_id, *block_scores in zip(fit_ids, *scores, strict=True):
                fold_ids = task.get_fold_ids(fit_id.repeat)
                result = combine_block_scores(
                    parameters, block_scores, task.confounds, task.y, fold_ids
                )
                write_arrays(self.get_fit_path(config, fit_id), result._asdict())
            return
        blocks = [self.block_loader.load_block(key) for key in block_keys]
        for fit_id in fit_ids:
            result = predict_out_of_fold(
                parameters,
                blocks,
                task.confounds,
                task.y,
                task.get_fold_ids(fit_id.repeat),
                test_folds=None if fit_id.fold is None else [fit_id.fold],
            )
            write_arrays(self.get_fit_path(config, fit_id), result._asdict())

    def get_block_path(self, config: ModelConfig, key: BlockKey, repeat: int) -> Path:
        """Return the file of a block's scores, which all models with that block share."""
        return self.get_path("block", config, key, repeat)

    def _get_block_scores(
        self, config: ModelConfig, key: BlockKey, fit_ids: Sequence[FitId]
    ) -> list[BlockScores]:
        """Read the scores of the block ``key`` in each repeat, or compute and write them."""
        task = self.task
        block = None
        results = []
        for repeat, _ in fit_ids:
            path = self.get_block_path(config, key, repeat)
            if path.exists():
                results.append(BlockScores(**read_arrays(path)))
                continue
            if block is None:
                block = self.block_loader.load_block(key)
            parameters = task.build_parameters(config.spec)
            fold_ids = task.get_fold_ids(repeat)
            results.append(
                cross_validate_block(parameters, block, task.confounds, task.y, fold_ids)
            )
            if key.networks:  # a filtration's vectors belong to one configuration
                write_arrays(path, results[-1]._asdict())
        return results

    def load_repeats(self, config: ModelConfig) -> list[OutOfFoldPredictions]:
        """Read each repeat of a configuration that is not a selection, merging its folds."""
        parts_by_repeat: dict[int, list[FloatArray]] = {}
        for fit_id in self.list_fit_ids(config):
            part = OutOfFoldPredictions(**read_arrays(self.get_fit_path(config, fit_id)))
            parts_by_repeat.setdefault(fit_id.repeat, []).append(np.array(part))
        return [OutOfFoldPredictions(*np.fmax.reduce(parts)) for parts in parts_by_repeat.values()]

    def load_result(self, config: ModelConfig) -> ModelResult:
        """Read the cross-validation of ``config``."""
        candidates = [self.load_repeats(candidate) for candidate in config.get_candidates()]
        return build_model_result(self.task, config, list(zip(*candidates, strict=True)))


def list_fit_stores(analysis: GroupAnalysis) -> list[FitStore]:
    """Return a store for each outcome that a planned model predicts."""
    stores = [
        FitStore(analysis, outcome)
        for outcome in analysis.cohort.outcomes
        if is_predictable(outcome, analysis.plan.inference.folds)
    ]
    return [store for store in stores if store.configs]
