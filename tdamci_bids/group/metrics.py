"""The metrics of held-out predictions, as the columns of the models' tables."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tdamci_bids.array_types import BoolArray, FloatArray, IntArray
from tdamci_bids.learn.adjusted_metrics import (
    NullModel,
    compare_adjusted_auc,
    compare_partial_correlations,
    compute_adjusted_auc,
    compute_partial_correlation,
    fit_null_model,
)
from tdamci_bids.learn.confounds import Confounds
from tdamci_bids.learn.linear import Target, is_binary
from tdamci_bids.learn.registry import COVARIATES, ModelSpec
from tdamci_bids.stats.auc import (
    CRITICAL_Z,
    Estimate,
    compute_auc,
    compute_auc_interval,
    compute_null_variance,
    compute_paired_auc_difference,
    compute_superiority_p_value,
    compute_wald_interval,
    compute_wilson_interval,
    rank_within_groups,
)

type Row = dict[str, Any]


def _list_interval_columns(name: str) -> tuple[str, str, str]:
    """Return the columns of the estimate ``name`` and of its 95 % interval."""
    return name, f"{name}_low", f"{name}_high"


CLASSIFICATION_COLUMNS = (
    *("n", "accuracy", "balanced_accuracy", "sensitivity", "specificity"),
    *("auc", "auc_within_strata", "auc_low", "auc_high"),
    *("auc_within_strata_low", "auc_within_strata_high", "accuracy_low", "accuracy_high"),
    *_list_interval_columns("auc_adjusted"),
)
REGRESSION_COLUMNS = (
    "n",
    *_list_interval_columns("r"),
    *_list_interval_columns("r2"),
    *_list_interval_columns("mae"),
    *_list_interval_columns("r_adjusted"),
)
COMPARISON_COLUMNS = (
    *(*_list_interval_columns("difference"), "p"),
    *(*_list_interval_columns("difference_within_strata"), "p_within_strata"),
    *(*_list_interval_columns("difference_adjusted"), "p_adjusted"),
)


@dataclass(frozen=True)
class EvaluationTargets:
    """What predictions are scored against.

    Attributes
    ----------
    y
        Shape ``(n_subjects,)``; boolean for classification, float for regression.
    confounds
        What the adjusted metrics are adjusted for.
    compute_variance_inflation
        Maps the number of repeats to the variance of a mean metric, relative to that of one
        independent test set. The default is for subjects that no model was trained on.
    get_fold_ids
        Maps a repeat to the subjects' fold ids, if the folds are stratified by class.
    """

    y: Target
    confounds: Confounds
    compute_variance_inflation: Callable[[int], float] = lambda n_repeats: 1.0
    get_fold_ids: Callable[[int], IntArray] | None = None

    @cached_property
    def null_model(self) -> NullModel:
        """The regression of ``y`` on the confounds."""
        return fit_null_model(self.y, self.confounds)

    @cached_property
    def intercept_model(self) -> NullModel:
        """The regression of ``y`` on a constant, for unadjusted metrics."""
        factors = self.confounds.factors[:, :0]
        return fit_null_model(self.y, replace(self._drop_covariates().confounds, factors=factors))

    def adapt_to_model(self, spec: ModelSpec) -> EvaluationTargets:
        """Return the targets of a model; one that reads the covariates is not adjusted for them."""
        return self._drop_covariates() if COVARIATES in spec.feature_sets else self

    def _drop_covariates(self) -> EvaluationTargets:
        covariates = self.confounds.covariates[:, :0]
        return replace(self, confounds=replace(self.confounds, covariates=covariates))

    def select_subjects(self, subject_mask: BoolArray) -> EvaluationTargets:
        """Return the targets of the subjects in ``subject_mask``."""
        if subject_mask.all():
            return self
        return replace(
            self, y=self.y[subject_mask], confounds=self.confounds.select_subjects(subject_mask)
        )

    def normalize_folds(self, probabilities: FloatArray) -> FloatArray:
        """Replace ``probabilities``, ``(n_repeats, n_subjects)``, by their quantiles in each fold.

        The folds' models differ in scale, so an AUC that pools their outputs is biased downward
        (Forman and Scholz 2010), by about 0.02 with 100 subjects.
        """
        if self.get_fold_ids is None:
            return probabilities
        quantiles = np.empty(probabilities.shape)
        for repeat, values in enumerate(probabilities):
            fold_ids = self.get_fold_ids(repeat)
            fold_sizes = np.bincount(fold_ids)[fold_ids]
            quantiles[repeat] = (rank_within_groups(values, fold_ids) - 0.5) / fold_sizes
        return quantiles

    def list_stratifications(self) -> list[tuple[str, IntArray]]:
        """Return the column suffix and the strata of the pooled and the stratified AUC."""
        return [("", np.zeros(len(self.y), int)), ("_within_strata", self.confounds.strata)]


def compute_metrics(predictions: FloatArray, targets: EvaluationTargets) -> Row:
    """Compute the metrics of one model, averaged over the repeats.

    Parameters
    ----------
    predictions
        Shape ``(n_repeats, n_subjects)``; probabilities or outcomes, NaN where not tested.
    targets
        The true values and the confounds.

    Returns
    -------
    dict
        `CLASSIFICATION_COLUMNS` or `REGRESSION_COLUMNS`, and ``p``: the p value of the adjusted
        metric, which is below 0.05 exactly if its interval is above chance.
    """
    variance_inflation = targets.compute_variance_inflation(len(predictions))
    compute_row = _compute_class_metrics if is_binary(targets.y) else _compute_regression_metrics
    rows = [
        compute_row(test_predictions, test_targets, variance_inflation)
        for test_targets, test_predictions in _split_by_test_set(targets, predictions)
    ]
    row = _average_rows(rows)
    if len(rows) > 1:
        name, chance = ("auc_adjusted", 0.5) if is_binary(targets.y) else ("r_adjusted", 0.0)
        row["p"] = compute_superiority_p_value(_infer_z_score(row, name, chance))
    return {"n": int((~np.isnan(predictions[0])).sum()), **row}


def compare_predictions(
    predictions: FloatArray, other_predictions: FloatArray, targets: EvaluationTargets
) -> Row:
    """Return `COMPARISON_COLUMNS`: one model's AUC or r minus another's, on shared repeats."""
    n_repeats = min(len(predictions), len(other_predictions))
    variance_inflation = targets.compute_variance_inflation(n_repeats)
    compute_row = _compare_classifiers if is_binary(targets.y) else _compare_regressions
    test_sets = _split_by_test_set(targets, predictions[:n_repeats], other_predictions[:n_repeats])
    rows = [
        compute_row(first, second, test_targets, variance_inflation)
        for test_targets, first, second in test_sets
    ]
    row = _average_rows(rows)
    if len(rows) > 1:
        for suffix in (name.removeprefix("p") for name in rows[0] if name.startswith("p")):
            z_score = _infer_z_score(row, f"difference{suffix}", 0.0)
            row[f"p{suffix}"] = compute_superiority_p_value(abs(z_score))
    return row


def _split_by_test_set(
    targets: EvaluationTargets, *predictions: FloatArray
) -> Iterator[tuple[Any, ...]]:
    """Yield the targets and each of ``predictions`` for every distinct set of test subjects."""
    is_tested = ~np.isnan(predictions[0])
    for subject_mask in np.unique(is_tested, axis=0):
        repeat_mask = (is_tested == subject_mask).all(axis=1)
        selection = np.ix_(repeat_mask, subject_mask)
        yield targets.select_subjects(subject_mask), *(values[selection] for values in predictions)


def _average_rows(rows: Sequence[Row]) -> Row:
    """Average the ``rows`` of the test sets; only repeated holdout splits have several."""
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}


def _infer_z_score(row: Row, name: str, null_value: float) -> float:
    """Return the z-score that the interval of ``name`` implies for ``null_value``."""
    bound = row[f"{name}_low"] if row[name] > null_value else row[f"{name}_high"]
    return float(CRITICAL_Z * (row[name] - null_value) / max(abs(row[name] - bound), 1e-12))


def _name_interval(name: str, estimate: Estimate) -> Row:
    """Return the columns of ``estimate`` under ``name``."""
    return dict(zip(_list_interval_columns(name), estimate, strict=True))


def _compute_class_metrics(
    probabilities: FloatArray, targets: EvaluationTargets, variance_inflation: float
) -> Row:
    """Return a classifier's metrics on one test set."""
    y = targets.y.astype(bool)
    is_correct = (probabilities > 0.5) == y
    sensitivity = float(is_correct[:, y].mean())
    specificity = float(is_correct[:, ~y].mean())
    accuracy = compute_wilson_interval(float(is_correct.mean()), len(y) / variance_inflation)
    scores = targets.normalize_folds(probabilities)
    adjusted_auc, p_value = compute_adjusted_auc(scores, targets.null_model, variance_inflation)
    row = {
        "balanced_accuracy": (sensitivity + specificity) / 2,
        "sensitivity": sensitivity,
        "specificity": specificity,
        **_name_interval("accuracy", accuracy),
        **_name_interval("auc_adjusted", adjusted_auc),
        "p": p_value,
    }
    for suffix, strata in targets.list_stratifications():
        # The estimate is that of the probabilities; its interval allows for their pooling bias.
        auc = float(compute_auc(probabilities, y, strata).mean())
        _, low, high = compute_auc_interval(
            float(compute_auc(scores, y, strata).mean()),
            compute_null_variance(y, strata),
            variance_inflation,
        )
        row |= _name_interval(f"auc{suffix}", Estimate(auc, min(low, auc), max(high, auc)))
    return row


def _compute_regression_metrics(
    predictions: FloatArray, targets: EvaluationTargets, variance_inflation: float
) -> Row:
    """Return a regression's metrics on one test set; the intervals are by the delta method."""
    y = targets.y.astype(float)
    r, _ = compute_partial_correlation(predictions, targets.intercept_model, variance_inflation)
    adjusted_r, p_value = compute_partial_correlation(
        predictions, targets.null_model, variance_inflation
    )
    absolute_errors = np.abs(predictions - y)
    mae_variance = absolute_errors.var(axis=1, ddof=1).mean() / len(y)
    mae, _ = compute_wald_interval(absolute_errors.mean(), variance_inflation * mae_variance)

    total_squares = (y - y.mean()) ** 2
    outcome_variance = total_squares.mean() or np.nan
    error_ratios = (absolute_errors**2).mean(axis=1, keepdims=True) / outcome_variance
    influences = (absolute_errors**2 - error_ratios * total_squares) / outcome_variance
    r2_variance = influences.var(axis=1, ddof=1).mean() / len(y)
    r2, _ = compute_wald_interval(1 - error_ratios.mean(), variance_inflation * r2_variance)
    return {
        **_name_interval("r", r),
        **_name_interval("r2", r2._replace(high=min(r2.high, 1.0))),
        **_name_interval("mae", mae._replace(low=max(mae.low, 0.0))),
        **_name_interval("r_adjusted", adjusted_r),
        "p": p_value,
    }


def _compare_classifiers(
    first: FloatArray, second: FloatArray, targets: EvaluationTargets, variance_inflation: float
) -> Row:
    """Return the differences in AUC between ``first`` and ``second`` on one test set."""
    y = targets.y.astype(bool)
    differences = {
        suffix: compute_paired_auc_difference(first, second, y, strata, variance_inflation)
        for suffix, strata in targets.list_stratifications()
    }
    differences["_adjusted"] = compare_adjusted_auc(
        targets.normalize_folds(first),
        targets.normalize_folds(second),
        targets.null_model,
        variance_inflation,
    )
    return _name_differences(differences)


def _compare_regressions(
    first: FloatArray, second: FloatArray, targets: EvaluationTargets, variance_inflation: float
) -> Row:
    """Return the differences in correlation between ``first`` and ``second`` on one test set."""
    null_models = {"": targets.intercept_model, "_adjusted": targets.null_model}
    return _name_differences(
        {
            suffix: compare_partial_correlations(first, second, null_model, variance_inflation)
            for suffix, null_model in null_models.items()
        }
    )


def _name_differences(differences: dict[str, tuple[Estimate, float]]) -> Row:
    """Return the columns of the estimates and p values in ``differences``, by column suffix."""
    row: Row = {}
    for suffix, (estimate, p_value) in differences.items():
        row |= _name_interval(f"difference{suffix}", estimate) | {f"p{suffix}": p_value}
    return row
