"""The tables of the models: their metrics, held-out predictions, comparisons and weights."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy.spatial.distance import squareform

from tdamci_bids.group.analysis import GroupAnalysis
from tdamci_bids.group.fit_store import FitStore, ModelResult, list_fit_stores
from tdamci_bids.group.metrics import (
    CLASSIFICATION_COLUMNS,
    COMPARISON_COLUMNS,
    REGRESSION_COLUMNS,
    Row,
    compare_predictions,
)
from tdamci_bids.group.model_files import FINGERPRINTS_FILE_NAME, read_model
from tdamci_bids.group.model_task import PredictionTask
from tdamci_bids.group.model_training import get_fingerprints_path, get_refit_path
from tdamci_bids.group.prediction_summary import RIPS_VERSUS_GRAPH, add_corrected_p_values
from tdamci_bids.group.steps import ResultTable
from tdamci_bids.learn.fusion import LinearEnsemble
from tdamci_bids.learn.registry import SELECTED
from tdamci_bids.learn.splitters import TRAINING_ONLY

CONFIG_COLUMNS = ("contrast", "model", "filtration", "network", "dimension")
PREDICTION_COLUMNS = (
    *CONFIG_COLUMNS,
    *("repeat", "fold", "participant_id", "group", "probability", "observed", "predicted"),
)
_TEST_COLUMNS = ("p", "p_corrected", "selected_cells")
_WEIGHTED_MODEL = "linear-rips"  # the model of weights.tsv

type TaskResults = tuple[PredictionTask, Sequence[ModelResult]]


def build_tables(analysis: GroupAnalysis) -> dict[str, ResultTable]:
    """Return the tables of the models, by file name without the extension."""
    stores = list_fit_stores(analysis)
    results = [(store.task, list(map(store.load_result, store.configs))) for store in stores]
    weight_rows = [row for store in stores for row in _build_weight_rows(store)]
    return {
        **build_result_tables(results),
        "weights": ResultTable(("contrast", "region", "weight"), weight_rows),
    }


def build_result_tables(results: Sequence[TaskResults]) -> dict[str, ResultTable]:
    """Return the tables that follow from each task's held-out predictions alone."""
    classification_rows: list[Row] = []
    regression_rows: list[Row] = []
    for task, model_results in results:
        rows = classification_rows if task.outcome.is_binary else regression_rows
        rows += [_build_metric_row(task, result) for result in model_results]
    add_corrected_p_values([*classification_rows, *regression_rows])
    return {
        "classification": ResultTable(
            (*CONFIG_COLUMNS, *CLASSIFICATION_COLUMNS, *_TEST_COLUMNS), classification_rows
        ),
        "regression": ResultTable(
            (*CONFIG_COLUMNS, *REGRESSION_COLUMNS, *_TEST_COLUMNS), regression_rows
        ),
        "comparisons": ResultTable(
            (*CONFIG_COLUMNS, "versus", *COMPARISON_COLUMNS),
            [row for task_results in results for row in _build_comparison_rows(*task_results)],
        ),
        "predictions": ResultTable(
            PREDICTION_COLUMNS,
            (row for task_results in results for row in _build_prediction_rows(*task_results)),
        ),
    }


def list_stored_files(analysis: GroupAnalysis) -> Iterator[tuple[Path, Path]]:
    """Yield the work file and the output file of each stored model and each expensive fit."""
    files = analysis.files
    for store in list_fit_stores(analysis):
        model_directories = set()
        for config in store.configs:
            if config.spec.is_expensive and config.scope != SELECTED:
                for fit_id in store.list_fit_ids(config):
                    fit_path = store.get_fit_path(config, fit_id)
                    yield fit_path, files.get_fit_path(fit_path.name)
            if config.is_stored:
                model_path = files.get_model_path(store.outcome.name, config.name)
                model_directories.add(model_path.parent)
                yield get_refit_path(store, config), model_path
        for directory in model_directories:
            yield get_fingerprints_path(store), directory / FINGERPRINTS_FILE_NAME


def _get_labels(task: PredictionTask, result: ModelResult) -> Row:
    """Return the values of `CONFIG_COLUMNS`."""
    return {"contrast": task.outcome.name, **result.config.labels}


def _build_metric_row(task: PredictionTask, result: ModelResult) -> Row:
    """Return one row of classification.tsv or regression.tsv, without ``p_corrected``."""
    row = _get_labels(task, result) | task.compute_metrics(result.config.spec, result.predictions)
    if result.config.scope == SELECTED:
        keys = result.config.feature_keys
        row["selected_cells"] = ", ".join(
            f"{keys[index].network} H{keys[index].dimension} ({count})"
            for index, count in result.selection_counts.most_common()
        )
    return row


def _build_prediction_rows(task: PredictionTask, results: Sequence[ModelResult]) -> Iterator[Row]:
    """Yield every held-out prediction, with repeats and folds counted from 1."""
    is_binary = task.outcome.is_binary
    subject_columns = [
        {
            "participant_id": subject.subject_id,
            "group": subject.group,
            "observed": None if is_binary else y,
        }
        for subject, y in zip(task.subjects, task.y.tolist(), strict=True)
    ]
    value_column = "probability" if is_binary else "predicted"
    for result in results:
        labels = _get_labels(task, result)
        for repeat, values in enumerate(result.predictions.tolist()):
            fold_ids = task.get_fold_ids(repeat).tolist()
            for columns, fold, value in zip(subject_columns, fold_ids, values, strict=True):
                if fold != TRAINING_ONLY:
                    position = {"repeat": repeat + 1, "fold": fold + 1}
                    yield {**labels, **position, **columns, value_column: value}


def _build_comparison_rows(task: PredictionTask, results: Sequence[ModelResult]) -> Iterator[Row]:
    """Yield each model against each baseline, and Rips against the graph filtration."""
    for result in results:
        config = result.config
        others = [o for o in results if o.config.spec.is_baseline and o is not result]
        others += [
            other
            for other in results
            if other.config.name == RIPS_VERSUS_GRAPH.get(config.name)
            and other.config.scope == config.scope
            and config.scope is not None
        ]
        for other in others:
            differences = compare_predictions(result.predictions, other.predictions, task.targets)
            yield {**_get_labels(task, result), "versus": other.config.name, **differences}


def _build_weight_rows(store: FitStore) -> Iterator[Row]:
    """Yield each ROI's root-mean-square coefficient, over its pairs, in the linear Rips model."""
    atlas = store.task.cohort.sampling.regions
    for config in (c for c in store.configs if c.is_stored and c.name == _WEIGHTED_MODEL):
        estimator = read_model(get_refit_path(store, config)).pipeline.estimator
        assert isinstance(estimator, LinearEnsemble)
        remaining_coefficients = estimator.models[0].coefficients
        squares = np.zeros(len(atlas))
        pair_counts = np.zeros(len(atlas))
        for feature_key in config.feature_keys:
            regions = atlas.members[feature_key.network]
            coefficients, remaining_coefficients = np.split(
                remaining_coefficients, [len(regions) * (len(regions) - 1) // 2]
            )
            squares[regions] += squareform(coefficients**2).sum(axis=1)
            pair_counts[regions] += len(regions) - 1
        for index in np.flatnonzero(pair_counts):
            weight = np.sqrt(squares[index] / pair_counts[index])
            yield {"contrast": store.outcome.name, "region": atlas.names[index], "weight": weight}
