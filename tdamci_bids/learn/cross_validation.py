"""Outer cross-validation: every model gets the same folds, and sees training subjects only."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tdamci_bids.array_types import FloatArray, IntArray
from tdamci_bids.learn.confounds import Confounds
from tdamci_bids.learn.fusion import fit_block_combination
from tdamci_bids.learn.linear import Target, fit_linear_model
from tdamci_bids.learn.pipeline import (
    EstimatorParameters,
    build_design_matrix,
    fit_design,
    fit_model,
)
from tdamci_bids.learn.preprocessing import FeatureBlock, compute_log_distances, fit_preprocessor
from tdamci_bids.learn.splitters import list_test_folds


class OutOfFoldPredictions(NamedTuple):
    """The results of one repeat, each of shape ``(n_samples,)``; NaN where not tested.

    The field names are also the array names in ``fits/*.npz``.

    Attributes
    ----------
    values, log_distances
        As in `Predictions`.
    validation_scores
        The score, inside its training set, of the model that tested the subject.
    """

    values: FloatArray
    log_distances: FloatArray
    validation_scores: FloatArray


class BlockScores(NamedTuple):
    """One block's linear models in one repeat, which every model with that block can share.

    Attributes
    ----------
    scores
        Shape ``(n_folds, n_samples)``; each fold's scores of its test subjects, and the
        leave-one-out scores of its training subjects.
    log_distances
        Shape ``(n_samples,)``; NaN where not tested.
    """

    scores: FloatArray
    log_distances: FloatArray


def predict_out_of_fold(
    parameters: EstimatorParameters,
    blocks: Sequence[FeatureBlock],
    confounds: Confounds,
    y: Target,
    fold_ids: IntArray,
    *,
    test_folds: Iterable[int] | None = None,
) -> OutOfFoldPredictions:
    """Fit one model per fold and predict the held-out subjects.

    Parameters
    ----------
    parameters
        The estimator and its options.
    blocks, confounds
        The features and confounds of all subjects.
    y
        Shape ``(n_samples,)``; boolean for classification, float for regression.
    fold_ids
        Shape ``(n_samples,)``; ``TRAINING_ONLY`` marks subjects that are never tested.
    test_folds
        The folds to evaluate; all by default.
    """
    result = OutOfFoldPredictions(*np.full((3, len(y)), np.nan))
    for fold in list_test_folds(fold_ids) if test_folds is None else test_folds:
        is_test = fold_ids == fold
        training_blocks = (block[~is_test] for block in blocks)
        pipeline = fit_model(
            parameters, training_blocks, confounds.select_subjects(~is_test), y[~is_test]
        )
        test_blocks = (block[is_test] for block in blocks)
        predictions = pipeline.predict(test_blocks, confounds.select_subjects(is_test))
        result.values[is_test] = predictions.values
        result.log_distances[is_test] = predictions.log_distances
        result.validation_scores[is_test] = pipeline.validation_score
    return result


def cross_validate_block(
    parameters: EstimatorParameters,
    block: FeatureBlock,
    confounds: Confounds,
    y: Target,
    fold_ids: IntArray,
) -> BlockScores:
    """Fit one block's linear model in every fold; see `predict_out_of_fold` for the parameters."""
    test_folds = list_test_folds(fold_ids)
    result = BlockScores(np.empty((len(test_folds), len(y))), np.full(len(y), np.nan))
    for fold in test_folds:
        is_test = fold_ids == fold
        encoder, design = fit_design(parameters, confounds.select_subjects(~is_test))
        preprocessor, features = fit_preprocessor(
            block[~is_test],
            confounds.sites[~is_test],
            design,
            harmonize=parameters.harmonize,
        )
        fit = fit_linear_model(features, y[~is_test], design)
        test_design = build_design_matrix(encoder, confounds.select_subjects(is_test))
        features = preprocessor.transform(block[is_test], confounds.sites[is_test], test_design)
        result.scores[fold, ~is_test] = fit.leave_one_out_scores
        result.scores[fold, is_test] = fit.model.compute_scores(features)
        result.log_distances[is_test] = compute_log_distances(features)
    return result


def combine_block_scores(
    parameters: EstimatorParameters,
    block_scores: Sequence[BlockScores],
    confounds: Confounds,
    y: Target,
    fold_ids: IntArray,
) -> OutOfFoldPredictions:
    """Join the results of `cross_validate_block` into those of `predict_out_of_fold`."""
    values, validation_scores = np.full((2, len(y)), np.nan)
    for fold in list_test_folds(fold_ids):
        is_test = fold_ids == fold
        scores = np.column_stack([block.scores[fold] for block in block_scores])
        _, design = fit_design(parameters, confounds.select_subjects(~is_test))
        combination, validation_scores[is_test] = fit_block_combination(
            scores[~is_test], y[~is_test], confounds.strata[~is_test], design
        )
        values[is_test] = combination.predict(scores[is_test])
    log_distances = np.array([block.log_distances for block in block_scores], dtype=float).max(
        axis=0
    )
    return OutOfFoldPredictions(values, log_distances, validation_scores)


def select_best_candidate(
    candidates: Sequence[OutOfFoldPredictions],
) -> tuple[OutOfFoldPredictions, IntArray]:
    """Take in each fold the candidate with the best validation score, the first in a tie.

    Returns
    -------
    OutOfFoldPredictions
        The selected candidates' results.
    IntArray
        Shape ``(n_samples,)``; the index of the candidate that tested each subject.
    """
    validation_scores = np.array([candidate.validation_scores for candidate in candidates])
    selected_indices = np.nan_to_num(validation_scores, nan=-np.inf).argmax(axis=0)
    subjects = np.arange(len(selected_indices))
    selected = np.array(candidates)[selected_indices, :, subjects]
    return OutOfFoldPredictions(*selected.T), selected_indices
