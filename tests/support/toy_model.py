"""A model in one file: the nearest class centroid of the ROIs' amplitudes."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from tdamci_bids.learn.registry import ModelSpec
from tdamci_bids.learn.serialization import register_serializable

MODEL_SPEC = ModelSpec(
    name="centroid",
    label="Toy centroid",
    feature_sets=("amplitude",),
    methods_text="A toy model assigned each subject to the nearest centroid.",
    estimator=f"{__name__}:fit_centroids",
)


@register_serializable("CentroidState")
@dataclass(frozen=True)
class CentroidState:
    direction: np.ndarray

    def predict(self, features):
        return expit(features[0] @ self.direction)


def fit_centroids(features, y, *, seed):
    direction = features[y].mean(axis=0) - features[~y].mean(axis=0)
    return CentroidState(direction / len(direction)), float(np.linalg.norm(direction))
