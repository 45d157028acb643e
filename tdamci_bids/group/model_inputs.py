"""A model's input: its feature blocks and confounds, built alike for training and prediction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tdamci_bids.array_types import FloatArray, IntArray
from tdamci_bids.atlas import Atlas
from tdamci_bids.features.registry import FEATURE_SETS
from tdamci_bids.group.cohort.covariates import Covariate, encode_covariates
from tdamci_bids.group.cohort.strata import Stratification
from tdamci_bids.group.cohort.subjects import Subject
from tdamci_bids.learn.confounds import Confounds
from tdamci_bids.learn.preprocessing import FeatureBlock
from tdamci_bids.learn.registry import COVARIATES, ModelConfig


class BlockKey(NamedTuple):
    """The identifier of a feature block.

    Attributes
    ----------
    names
        The arrays that are concatenated: feature keys, or the name of one other feature set.
    networks
        The networks whose ROIs are taken from that feature set; empty for feature keys.
    """

    names: tuple[str, ...]
    networks: tuple[str, ...] = ()


def list_block_keys(config: ModelConfig) -> list[BlockKey]:
    """Return the blocks that ``config`` reads."""
    if config.feature_keys:
        return [BlockKey(tuple(feature_key.key for feature_key in config.feature_keys))]
    return [BlockKey((name,), config.networks) for name in config.spec.feature_sets]


def build_confounds(
    subjects: Sequence[Subject], covariates: Sequence[Covariate], stratification: Stratification
) -> Confounds:
    """Encode the covariates, stratification factors, sites and strata of ``subjects``."""
    stratum_names = [stratification.format_name(subject) for subject in subjects]
    return Confounds(
        covariates=encode_covariates(covariates, subjects),
        factors=np.array([stratification.get_levels(subject) for subject in subjects]),
        sites=np.array([subject.site for subject in subjects]),
        strata=np.unique(stratum_names, return_inverse=True)[1],
    )


def build_covariate_features(
    covariate_matrix: FloatArray, stratum_names: Sequence[str], known_strata: Sequence[str]
) -> FloatArray:
    """Return the covariates and an indicator for each of ``known_strata``; NaN for any other."""
    indicators = np.array(stratum_names)[:, None] == np.array(known_strata)
    is_known = indicators.any(axis=1, keepdims=True)
    return np.hstack([covariate_matrix, np.where(is_known, indicators, np.nan)])


@dataclass(frozen=True)
class BlockLoader:
    """The source of some subjects' feature blocks.

    Attributes
    ----------
    load_features
        Returns the array of a name, with one row for each subject of a cohort.
    covariate_features
        The result of `build_covariate_features` for that cohort.
    subject_indices
        The rows to take.
    atlas
        The ROIs of the features.
    is_change
        Whether the features are differences between sessions. A difference of correlation
        matrices has no tangent projection, so its upper triangle is used.
    """

    load_features: Callable[[str], FloatArray]
    covariate_features: FloatArray
    subject_indices: IntArray
    atlas: Atlas
    is_change: bool = False

    def get_region_indices(self, key: BlockKey) -> IntArray:
        """Return the ROIs of the networks of ``key``."""
        return np.flatnonzero(np.isin(self.atlas.networks, key.networks))

    def is_tangent(self, key: BlockKey) -> bool:
        """Return whether the block holds matrices that are projected to the tangent space."""
        feature_set = FEATURE_SETS.get(key.names[0])
        is_correlation = feature_set is not None and feature_set.layout == "correlation"
        return is_correlation and not self.is_change

    def load_block(self, key: BlockKey) -> FeatureBlock:
        """Load the block ``key``."""
        rows = self.subject_indices
        if not key.networks:
            return np.hstack([self.load_features(name)[rows] for name in key.names])
        (name,) = key.names
        if name == COVARIATES:
            return self.covariate_features[rows]
        values = self.load_features(name)
        regions = self.get_region_indices(key)
        if FEATURE_SETS[name].layout == "regions":
            return np.asarray(values[np.ix_(rows, regions)]).reshape(len(rows), -1)
        if self.is_tangent(key):
            return np.asarray(values[np.ix_(rows, regions, regions)])
        first, second = np.triu_indices(len(regions), 1)
        return values[rows[:, None], regions[first], regions[second]]
