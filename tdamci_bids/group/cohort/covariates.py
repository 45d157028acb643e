"""Encode the covariates of subjects as numbers, in training and in prediction."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tdamci_bids.array_types import FloatArray
from tdamci_bids.group.cohort.subjects import Subject, get_number
from tdamci_bids.stats.nuisance import expand_motion

MOTION_COLUMN = "mean_fd"
INTERVAL_COLUMN = "interval_years"  # between the sessions of --change
MIN_SUBJECTS_FOR_MOTION_BASIS = 20  # with fewer, its three columns leave too little to test

_SPELLINGS = {"male": "m", "female": "f"}


@dataclass(frozen=True)
class Covariate:
    """A phenotype column that is adjusted for.

    Attributes
    ----------
    column
        The key in `Subject.phenotype`.
    levels
        The categories, as `normalize_level` gives them; empty for a number.
    basis
        For a number: ``linear`` is the value at the first session, and ``motion`` is
        `expand_motion` of it, averaged over the sessions. With ``_change``, either is taken at
        the second session minus the first.
    """

    column: str
    levels: tuple[str, ...] = ()
    basis: Literal["linear", "motion", "linear_change", "motion_change"] = "linear"

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Covariate:
        """Rebuild a covariate from the result of `dataclasses.asdict`."""
        return cls(fields["column"], tuple(fields["levels"]), fields["basis"])

    @property
    def is_difference(self) -> bool:
        """Whether the sign changes when the two sessions are swapped."""
        return self.basis in ("linear_change", "motion_change")

    @property
    def names(self) -> list[str]:
        """The name of each encoded column, such as ``age`` or ``sex=f``."""
        names = [f"{self.column}={level}" for level in self.levels] or [self.column]
        if self.basis in ("motion", "motion_change"):
            names += [f"log {self.column}", f"squared log {self.column}"]
        return [f"change in {name}" for name in names] if self.is_difference else names

    def encode_subjects(self, subjects: Sequence[Subject]) -> FloatArray:
        """Return an array of shape ``(n_subjects, len(names))``; NaN where unknown."""
        if self.levels:
            cells = [normalize_level(s.phenotype.get(self.column, "")) for s in subjects]
            indicators = np.array(cells, dtype=str)[:, None] == np.array(self.levels)
            return np.where(indicators.any(axis=1, keepdims=True), indicators, np.nan)
        first = np.array([get_number(subject.phenotype, self.column) for subject in subjects])
        if self.basis == "linear":
            return first[:, None]
        last = np.array([get_number(s.session_phenotypes[-1], self.column) for s in subjects])
        if self.basis == "linear_change":
            return np.asarray((last - first)[:, None])
        if self.basis == "motion_change":
            return expand_motion(last) - expand_motion(first)
        return (expand_motion(first) + expand_motion(last)) / 2


def normalize_level(cell: str) -> str:
    """Return the name of a category in stratum names and model files."""
    return _SPELLINGS.get(cell.casefold(), cell.casefold())


def encode_covariates(covariates: Sequence[Covariate], subjects: Sequence[Subject]) -> FloatArray:
    """Return the columns of all ``covariates``, with a row for each of ``subjects``."""
    blocks = [covariate.encode_subjects(subjects) for covariate in covariates]
    return np.hstack([np.empty((len(subjects), 0)), *blocks])


def fit_covariates(
    subjects: Sequence[Subject], columns: Sequence[str], numeric_columns: Collection[str]
) -> tuple[Covariate, ...]:
    """Return the encoding of each of ``columns`` in which any of ``subjects`` has a value."""
    covariates = []
    for column in columns:
        cells = {subject.phenotype[column] for subject in subjects if column in subject.phenotype}
        if column == INTERVAL_COLUMN and len(cells) == 1:
            continue
        if cells and column == MOTION_COLUMN:
            covariates += _fit_motion_covariates(subjects)
        elif cells and column in numeric_columns:
            covariates.append(Covariate(column))
        elif cells:
            covariates.append(Covariate(column, tuple(sorted(set(map(normalize_level, cells))))))
    return tuple(covariates)


def _fit_motion_covariates(subjects: Sequence[Subject]) -> list[Covariate]:
    is_flexible = len(subjects) >= MIN_SUBJECTS_FOR_MOTION_BASIS
    level = Covariate(MOTION_COLUMN, basis="motion" if is_flexible else "linear")
    change = Covariate(MOTION_COLUMN, basis="motion_change" if is_flexible else "linear_change")
    return [level, change] if np.nan_to_num(change.encode_subjects(subjects)).any() else [level]
