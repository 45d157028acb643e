"""One outcome as a prediction task: its target, confounds, folds and estimator parameters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tdamci_bids.array_types import FloatArray, IntArray
from tdamci_bids.errors import InvalidDataError
from tdamci_bids.group.cohort.assembly import Cohort
from tdamci_bids.group.cohort.subjects import Subject
from tdamci_bids.group.metrics import EvaluationTargets, Row, compute_metrics
from tdamci_bids.group.model_inputs import build_confounds
from tdamci_bids.group.outcomes import Outcome
from tdamci_bids.learn.confounds import Confounds
from tdamci_bids.learn.linear import Target
from tdamci_bids.learn.pipeline import EstimatorParameters
from tdamci_bids.learn.registry import COVARIATES, ModelSpec
from tdamci_bids.learn.splitters import assign_folds, compute_variance_inflation, list_test_folds
from tdamci_bids.settings import Inference

DEFAULT_REPEAT_COUNT = 5
MIN_CLASS_SUBJECTS = 5
MIN_REGRESSION_SUBJECTS = 15
MIN_TRAINING_SUBJECTS = 3  # of each class; a regression needs as many as two classes


def is_predictable(outcome: Outcome, n_folds: int) -> bool:
    """Return whether ``outcome`` is binary or a regression, with enough subjects for the folds."""
    if outcome.is_regression:
        return len(outcome.y) >= max(MIN_REGRESSION_SUBJECTS, n_folds)
    if not outcome.is_binary:
        return False
    class_counts = np.bincount(outcome.y.astype(int), minlength=2)
    return bool(class_counts.min() >= max(MIN_CLASS_SUBJECTS, n_folds))


@dataclass(frozen=True)
class PredictionTask:
    """An ``outcome`` of a ``cohort``, to be cross-validated under the ``inference`` options."""

    cohort: Cohort
    outcome: Outcome
    inference: Inference

    @cached_property
    def subjects(self) -> list[Subject]:
        """The subjects that take part; every array follows their order."""
        included_subjects = self.cohort.included_subjects
        return [included_subjects[index] for index in self.outcome.subject_indices]

    @cached_property
    def y(self) -> Target:
        """Shape ``(n_subjects,)``; True for the second group, or the continuous outcome."""
        return self.outcome.y == 1 if self.outcome.is_binary else self.outcome.y

    @cached_property
    def confounds(self) -> Confounds:
        """The subjects' covariates, stratification factors, sites and strata."""
        return build_confounds(self.subjects, self.cohort.covariates, self.cohort.stratification)

    def supports_model(self, spec: ModelSpec) -> bool:
        """Return whether the model can predict this kind of outcome."""
        return self.outcome.is_binary or spec.supports_regression

    def count_repeats(self, spec: ModelSpec) -> int:
        """Return a model's number of repeats; one with fewer shares the first of the others'."""
        is_run_once = spec.is_expensive or self.inference.cv == "holdout"
        return self.inference.repeats or (1 if is_run_once else DEFAULT_REPEAT_COUNT)

    def get_fold_ids(self, repeat: int) -> IntArray:
        """Return each subject's fold id in ``repeat``, which counts from 0."""
        if repeat not in self._fold_ids_by_repeat:
            self._fold_ids_by_repeat[repeat] = assign_folds(
                self.y,
                self.confounds,
                cv=self.inference.cv,
                n_folds=self.inference.folds,
                rng=np.random.default_rng([self.inference.random_seed, repeat + 1]),
            )
        return self._fold_ids_by_repeat[repeat]

    @cached_property
    def _fold_ids_by_repeat(self) -> dict[int, IntArray]:
        return {}

    def build_parameters(self, spec: ModelSpec) -> EstimatorParameters:
        """Return how a model is fitted. A model of the covariates is not adjusted for them."""
        is_adjustable = COVARIATES not in spec.feature_sets
        return EstimatorParameters(
            estimator=spec.estimator,
            deconfound=is_adjustable and self.inference.deconfound == "regression",
            harmonize=is_adjustable and self.inference.harmonize == "combat",
            seed=self.inference.random_seed,
            options={name: getattr(self.inference, name) for name in spec.options},
        )

    def compute_variance_inflation(self, n_repeats: int) -> float:
        """Return the variance inflation of a metric that is averaged over ``n_repeats``."""
        return compute_variance_inflation(
            cv=self.inference.cv, n_folds=self.inference.folds, n_repeats=n_repeats
        )

    @cached_property
    def targets(self) -> EvaluationTargets:
        """What the held-out predictions are scored against."""
        return EvaluationTargets(
            self.y,
            self.confounds,
            compute_variance_inflation=self.compute_variance_inflation,
            get_fold_ids=self.get_fold_ids if self.inference.cv == "person" else None,
        )

    def compute_metrics(self, spec: ModelSpec, predictions: FloatArray) -> Row:
        """Score a model's ``predictions``, of shape ``(n_repeats, n_subjects)``."""
        return compute_metrics(predictions, self.targets.adapt_to_model(spec))

    def check_folds(self, n_repeats: int) -> None:
        """Raise `InvalidDataError` if a training set of the first ``n_repeats`` is too small."""
        for repeat in range(n_repeats):
            fold_ids = self.get_fold_ids(repeat)
            for fold in list_test_folds(fold_ids):
                y = self.y[fold_ids != fold]
                counts = [len(y)]
                min_count = 2 * MIN_TRAINING_SUBJECTS
                if self.outcome.is_binary:
                    counts = np.bincount(y.astype(int), minlength=2).tolist()
                    min_count = MIN_TRAINING_SUBJECTS
                if min(counts) < min_count:
                    raise InvalidDataError(
                        f"Contrast {self.outcome.name!r}: the training set of fold {fold + 1} has "
                        f"the subject counts {counts} with --cv {self.inference.cv} and --folds "
                        f"{self.inference.folds}; each must be at least {min_count}. Increase "
                        "--folds or use --cv person."
                    )
