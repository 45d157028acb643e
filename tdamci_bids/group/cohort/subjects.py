"""A subject of a group analysis, and the reasons for excluding one."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

from tdamci_bids.io.table_parser import parse_number
from tdamci_bids.outputs.readers import ScanDerivatives

LABEL_MATCHES_VISIT = "label_matches_visit"


class ExclusionCode(StrEnum):
    """The kind of reason for which a subject is excluded; each value is a row label for reports."""

    NO_SCAN = "no processed scan"
    SCAN_FAILED = "scan failed"
    NOT_SELECTED = "not named by --participant-label"
    UNREADABLE_SESSIONS = "unreadable sessions table"
    EXCLUSION_LIST = "named by --exclude"
    MOTION = "mean FD above --max-mean-fd"
    NOT_IN_TABLE = "not in the participants table"
    NO_LABEL = "no label or outcome"
    WHERE = "filtered by --where"
    GROUP_NOT_COMPARED = "group is in no contrast"
    GROUP_TOO_SMALL = "group is too small"
    TOO_SHORT = "too few usable volumes"
    MISSING_SESSION = "no scan in a session of --change"
    TOO_FEW_RUNS = "fewer runs than --combine-runs"
    REPETITION_TIME_DIFFERS = "repetition time differs between the subject's scans"
    DUPLICATE = "duplicate of another subject"
    TRAINING_SUBJECT = "in the model's training set"
    INCOMPATIBLE_WITH_MODEL = "incompatible with the model"


class Exclusion(NamedTuple):
    """Why a scan or subject is excluded: a text with the values, and a code."""

    reason: str
    code: ExclusionCode


class WeightedScan(NamedTuple):
    """A scan, and its weight in the sum that gives its subject's features."""

    scan: ScanDerivatives
    weight: float


@dataclass(frozen=True)
class Subject:
    """A subject with the scans that are chosen and the values at their session.

    Attributes
    ----------
    subject_id
        ``sub-<label>``.
    scan
        The first chosen scan; for an excluded subject, the scan that the reason refers to.
    phenotype
        The cells of the sidecar, the participants table and the sessions table at the session
        of ``scan``, by normalized column name. A missing value has no entry.
    group, outcome_value
        The label, or the value of ``--outcome``.
    exclusion_reason, exclusion_code
        None for an included subject.
    repetition_time
        That of the chosen scans in seconds, before resampling.
    scan_weights
        The chosen scans: ``1 / N`` for each of N runs, negative in the first session of
        ``--change``.
    followup_phenotype
        Under ``--change``, the cells at the second session.
    """

    subject_id: str
    scan: ScanDerivatives | None
    phenotype: dict[str, str]
    group: str | None = None
    exclusion_reason: str | None = None
    exclusion_code: ExclusionCode | None = None
    outcome_value: float = math.nan
    repetition_time: float = math.nan
    scan_weights: tuple[WeightedScan, ...] = ()
    followup_phenotype: dict[str, str] | None = None

    @property
    def is_included(self) -> bool:
        """Whether the subject has no reason for exclusion."""
        return self.exclusion_reason is None

    @property
    def site(self) -> str:
        """The site in lower case; empty if unknown."""
        return self.phenotype.get("site", "").casefold()

    @property
    def session_phenotypes(self) -> list[dict[str, str]]:
        """``phenotype``, and under ``--change`` also ``followup_phenotype``."""
        if self.followup_phenotype is None:
            return [self.phenotype]
        return [self.phenotype, self.followup_phenotype]

    @property
    def mean_fd(self) -> float:
        """The mean framewise displacement of the chosen scans in mm; NaN if unknown."""
        values = [get_number(cells, "mean_fd") for cells in self.session_phenotypes]
        return sum(values) / len(values)

    def with_exclusion(self, reason: str, code: ExclusionCode) -> Subject:
        """Return a copy that is excluded for ``reason``, unless it is excluded already."""
        if not self.is_included:
            return self
        return replace(self, exclusion_reason=reason, exclusion_code=code)


def get_number(phenotype: Mapping[str, str], column: str) -> float:
    """Return the number in ``column`` of ``phenotype``; NaN if it is missing or text."""
    number = parse_number(phenotype.get(column, ""))
    return math.nan if number is None else number


def get_included_subjects(subjects: Iterable[Subject]) -> list[Subject]:
    """Return those of ``subjects`` that are not excluded."""
    return [subject for subject in subjects if subject.is_included]


def get_selected_scans(subjects: Iterable[Subject]) -> list[ScanDerivatives]:
    """Return the first chosen scan of each of ``subjects`` that has one."""
    return [subject.scan for subject in subjects if subject.scan]


def list_weighted_scans(subjects: Iterable[Subject]) -> list[ScanDerivatives]:
    """Return every chosen scan of ``subjects``."""
    return [scan for subject in subjects for scan, _ in subject.scan_weights]


def list_phenotype_columns(subjects: Iterable[Subject]) -> list[str]:
    """Return the columns in which any of ``subjects`` has a value."""
    return list(dict.fromkeys(column for subject in subjects for column in subject.phenotype))


def summarize_exclusions(subjects: Iterable[Subject]) -> str:
    """Count the excluded ``subjects`` by code, giving the reason itself where they share it."""
    reasons: dict[ExclusionCode | None, Counter[str]] = {}
    for subject in subjects:
        if subject.exclusion_reason is not None:
            reasons.setdefault(subject.exclusion_code, Counter())[subject.exclusion_reason] += 1
    parts = []
    for code, counts in sorted(reasons.items(), key=lambda item: -item[1].total()):
        reason = next(iter(counts))
        text = reason if len(counts) == 1 else f"{code} (such as: {reason})"
        parts.append(f"{counts.total()} x {text}")
    return "; ".join(parts)
