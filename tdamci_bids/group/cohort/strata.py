"""Strata: the acquisition conditions within which subjects are compared."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tdamci_bids.array_types import FloatArray, IntArray
from tdamci_bids.group.cohort.covariates import normalize_level
from tdamci_bids.group.cohort.sampling import cluster_repetition_times, is_same_repetition_time
from tdamci_bids.group.cohort.subjects import Subject
from tdamci_bids.io.tsv import MISSING
from tdamci_bids.stats.nuisance import encode_indicators, pool_small_strata

SITE_COLUMN = "site"
POOLED_SITES = "small sites"


@dataclass(frozen=True)
class Stratification:
    """The rule that names a subject's stratum, in training and in prediction.

    Attributes
    ----------
    columns
        The phenotype columns that divide the subjects, besides the repetition time.
    repetition_times
        The distinct repetition times of the training scans in seconds, before resampling.
    pooled_strata
        The names of the strata that are too small to keep their own site.
    """

    columns: tuple[str, ...]
    repetition_times: tuple[float, ...]
    pooled_strata: tuple[str, ...] = ()

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Stratification:
        """Rebuild a stratification from the result of `dataclasses.asdict`."""
        return cls(**{name: tuple(values) for name, values in fields.items()})

    def get_levels(self, subject: Subject) -> tuple[str, ...]:
        """Return the level of ``subject`` in each factor, such as ``("TR 3 s", "site pitt")``."""
        levels = self._get_unpooled_levels(subject)
        if self.is_pooled(subject):
            levels[1 + self.columns.index(SITE_COLUMN)] = POOLED_SITES
        return tuple(levels)

    def format_name(self, subject: Subject) -> str:
        """Return the name of the stratum of ``subject``, such as ``TR 3 s, site pitt``."""
        return ", ".join(self.get_levels(subject))

    def is_pooled(self, subject: Subject) -> bool:
        """Return whether the stratum of ``subject`` is pooled with those of other small sites."""
        return ", ".join(self._get_unpooled_levels(subject)) in self.pooled_strata

    def _get_unpooled_levels(self, subject: Subject) -> list[str]:
        nearest = min(self.repetition_times, key=lambda known: abs(known - subject.repetition_time))
        is_known = is_same_repetition_time(subject.repetition_time, nearest)
        levels = [f"TR {nearest if is_known else subject.repetition_time:g} s"]
        for column in self.columns:
            # A subject whose level differs between the sessions of --change is in neither stratum.
            cells = [phenotype.get(column, MISSING) for phenotype in subject.session_phenotypes]
            levels.append(f"{column} {' to '.join(dict.fromkeys(map(normalize_level, cells)))}")
        return levels


def fit_stratification(subjects: Sequence[Subject], columns: Sequence[str]) -> Stratification:
    """Stratify ``subjects`` by repetition time and ``columns``, pooling small sites."""
    clusters = cluster_repetition_times(subject.repetition_time for subject in subjects)
    stratification = Stratification(tuple(columns), tuple(sorted(set(clusters.values()))))
    outcome_columns = _encode_outcome(subjects)
    if SITE_COLUMN not in columns or not np.ptp(outcome_columns, axis=0).any():
        return stratification
    parent = replace(stratification, columns=tuple(c for c in columns if c != SITE_COLUMN))
    names = [stratification.format_name(subject) for subject in subjects]
    is_pooled = pool_small_strata(
        encode_names(names),
        encode_names([parent.format_name(subject) for subject in subjects]),
        encode_names([subject.site for subject in subjects]),
        outcome_columns,
    )
    pooled_strata = {name for name, pooled in zip(names, is_pooled, strict=True) if pooled}
    return replace(stratification, pooled_strata=tuple(sorted(pooled_strata)))


def encode_names(names: Sequence[str]) -> IntArray:
    """Return the index of each of ``names`` among their sorted distinct values."""
    return np.unique(names, return_inverse=True)[1]


def _encode_outcome(subjects: Sequence[Subject]) -> FloatArray:
    """Return the continuous outcome as a column, or an indicator column for each group."""
    values = np.array([subject.outcome_value for subject in subjects])
    if not np.isnan(values).any():
        return values[:, None]
    return encode_indicators(encode_names([subject.group or "" for subject in subjects]))
