"""Base class of the scikit-learn estimators for exactly two classes."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets

from tdamci_bids.array_types import FloatArray, IntArray

MIN_CLASS_SIZE = 2


class BinaryClassifier(ClassifierMixin, BaseEstimator):
    """A binary classifier that predicts the class with the higher probability."""

    def predict_proba(self, X: ArrayLike) -> FloatArray:
        """Return probabilities of shape ``(n_samples, 2)``, in the order of ``classes_``."""
        raise NotImplementedError

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return the more probable class of each sample in ``X``."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])

    def _check_counts(self, *names: str) -> None:
        """Raise ValueError if one of the parameters called ``names`` is below 1."""
        for name in names:
            if getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 1, not {getattr(self, name)}")

    def _encode_labels(self, y: ArrayLike) -> IntArray:
        """Set ``classes_``, and return ``y`` as indices into it."""
        check_classification_targets(y)
        self.classes_, labels, counts = np.unique(y, return_inverse=True, return_counts=True)
        if len(counts) > 2:
            raise ValueError(
                f"Only binary classification is supported; y has {len(counts)} classes"
            )
        if len(counts) < 2:
            raise ValueError(f"y must contain two classes, but has one class: {self.classes_[0]}")
        if counts.min() < MIN_CLASS_SIZE:
            raise ValueError(
                f"each class in y needs at least {MIN_CLASS_SIZE} samples; "
                f"the class counts are {counts.tolist()}"
            )
        return np.asarray(labels)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
