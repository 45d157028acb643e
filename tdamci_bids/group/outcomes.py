"""The outcomes of an analysis: contrasts of groups, a continuous value, a trend or a change."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import combinations

import numpy as np

from tdamci_bids.array_types import FloatArray, IntArray
from tdamci_bids.bids.entities import get_natural_sort_key
from tdamci_bids.errors import EmptySelectionError, InvalidDataError, UsageError
from tdamci_bids.io.table_columns import get_level_key

OMNIBUS = "omnibus"
CHANGE = "change"
MAX_GROUPS = 12
QUANTILE_BIN_COUNT = 4  # bins of a continuous outcome that the folds are balanced over

# These labels sort first, so that sensitivity and probabilities refer to the patients.
_CONTROL_LABELS = frozenset(
    {"control", "controls", "hc", "cn", "nc", "ctl", "ctrl", "healthy", "normal", "td"}
)


class OutcomeKind(StrEnum):
    """What `Outcome.y` holds."""

    GROUPS = "groups"
    CONTINUOUS = "continuous"
    TREND = "trend"
    MEAN_CHANGE = "mean_change"


@dataclass(frozen=True)
class Contrast:
    """Classes of group labels in order. A class pools one label or several."""

    groups: tuple[tuple[str, ...], ...]

    @property
    def is_pair(self) -> bool:
        """Whether there are exactly two classes."""
        return len(self.groups) == 2

    @property
    def class_names(self) -> list[str]:
        """The name of each class, such as ``EMCI+LMCI``."""
        return ["+".join(labels) for labels in self.groups]

    @property
    def name(self) -> str:
        """``A vs B``, or ``omnibus`` for more than two classes."""
        return " vs ".join(self.class_names) if self.is_pair else OMNIBUS

    def encode_groups(self, group_labels: Sequence[str | None]) -> IntArray:
        """Return the class index of each of ``group_labels``, or -1 if it is in no class."""
        class_indices = {
            label: index for index, labels in enumerate(self.groups) for label in labels
        }
        return np.array([class_indices.get(label or "", -1) for label in group_labels], dtype=int)


@dataclass(frozen=True, eq=False)
class Outcome:
    """A variable that the features are tested against and that the models predict.

    Attributes
    ----------
    name
        The value of the ``contrast`` column in the result tables.
    kind
        What ``y`` holds.
    subject_indices
        Shape ``(n_subjects,)``, ascending: the rows of `Cohort.included_subjects` that take part.
    y
        Shape ``(n_subjects,)``: the class index from 0 (groups and trend), the value in the
        column's units (continuous), or ones (mean change).
    contrast
        The labels of each class, for groups and trend.
    """

    name: str
    kind: OutcomeKind
    subject_indices: IntArray
    y: FloatArray
    contrast: Contrast | None = None

    @property
    def is_binary(self) -> bool:
        """Whether two groups are compared, so that classifiers apply."""
        return (
            self.kind is OutcomeKind.GROUPS and self.contrast is not None and self.contrast.is_pair
        )

    @property
    def is_regression(self) -> bool:
        """Whether ``y`` has a slope, so that regression models apply."""
        return self.kind in (OutcomeKind.CONTINUOUS, OutcomeKind.TREND)

    @property
    def key(self) -> tuple[object, ...]:
        """A JSON-serializable value that changes with the name, kind, subjects or ``y``."""
        return self.name, self.kind.value, self.subject_indices.tolist(), self.y.tolist()

    @property
    def tested_columns(self) -> FloatArray:
        """The design columns under test, of shape ``(n_subjects, n_columns)``, not centered.

        Groups have an indicator for each class after the first. Other kinds have ``y``.
        """
        if self.kind is OutcomeKind.GROUPS:
            return np.asarray(self.y[:, None] == np.unique(self.y)[1:], dtype=float)
        return self.y[:, None]

    @property
    def stratification_labels(self) -> IntArray:
        """Shape ``(n_subjects,)``: the class, or the quantile bin, to balance the folds over."""
        values = self.y
        if self.kind is OutcomeKind.CONTINUOUS:
            edges = np.quantile(values, np.linspace(0, 1, QUANTILE_BIN_COUNT + 1)[1:-1])
            # A value that equals an edge gets its own bin, so that a ceiling does not merge bins.
            values = np.sign(values[:, None] - edges).sum(axis=1)
        return np.unique(values, return_inverse=True)[1]


def build_group_outcome(contrast: Contrast, group_labels: Sequence[str | None]) -> Outcome:
    """Build the outcome of ``contrast`` from each subject's label."""
    return _build_class_outcome(contrast.name, OutcomeKind.GROUPS, contrast, group_labels)


def build_trend_outcome(name: str, order: Contrast, group_labels: Sequence[str | None]) -> Outcome:
    """Build the outcome whose ``y`` is the rank of each subject's class in ``order``."""
    return _build_class_outcome(name, OutcomeKind.TREND, order, group_labels)


def build_continuous_outcome(name: str, values: Sequence[float] | FloatArray) -> Outcome:
    """Build an outcome from each subject's value; those with NaN take no part."""
    y = np.asarray(values, dtype=float)
    subject_indices = np.flatnonzero(~np.isnan(y))
    return Outcome(name, OutcomeKind.CONTINUOUS, subject_indices, y[subject_indices])


def build_mean_change_outcome(n_subjects: int) -> Outcome:
    """Build the outcome that tests whether the mean change of ``n_subjects`` is zero."""
    return Outcome(CHANGE, OutcomeKind.MEAN_CHANGE, np.arange(n_subjects), np.ones(n_subjects))


def _build_class_outcome(
    name: str, kind: OutcomeKind, contrast: Contrast, group_labels: Sequence[str | None]
) -> Outcome:
    class_indices = contrast.encode_groups(group_labels)
    subject_indices = np.flatnonzero(class_indices >= 0)
    y = class_indices[subject_indices].astype(float)
    return Outcome(name, kind, subject_indices, y, contrast)


def sort_group_labels(labels: Collection[str]) -> list[str]:
    """Sort ``labels`` in natural order, with the controls first."""
    return sorted(
        labels,
        key=lambda label: (label.casefold() not in _CONTROL_LABELS, get_natural_sort_key(label)),
    )


def make_contrasts(requested: Sequence[Contrast], labels: Collection[str]) -> list[Contrast]:
    """Return the ``requested`` pairs or every pair of ``labels``, then any omnibus contrast."""
    if requested:
        contrasts = list(dict.fromkeys(requested))
    elif 2 <= len(labels) <= MAX_GROUPS:
        label_pairs = combinations(sort_group_labels(labels), 2)
        contrasts = [Contrast(((first,), (second,))) for first, second in label_pairs]
    else:
        error_type = EmptySelectionError if len(labels) < 2 else InvalidDataError
        raise error_type(
            f"the usable subjects form {len(labels)} groups "
            f"({', '.join(sort_group_labels(labels)[:5])}), and 2 to {MAX_GROUPS} can be "
            "compared; check --group-column, or name a --contrast or an --outcome"
        )
    used_labels = sort_group_labels(
        {label for contrast in contrasts for pooled in contrast.groups for label in pooled}
        & set(labels)
    )
    if len(contrasts) > 1 and len(used_labels) > 2:
        contrasts.append(Contrast(tuple((label,) for label in used_labels)))
    return contrasts


def parse_classes(arguments: Sequence[str], labels: Collection[str], flag: str) -> Contrast:
    """Resolve the ``arguments`` of ``flag``, such as ``CN EMCI+LMCI``, to classes of ``labels``."""
    contrast = Contrast(tuple(_parse_class(argument, labels, flag) for argument in arguments))
    used_labels = [label for pooled in contrast.groups for label in pooled]
    for label in used_labels:
        if used_labels.count(label) > 1:
            raise UsageError(f"{flag} {' '.join(arguments)}: {label} is named twice")
    return contrast


def _parse_class(argument: str, labels: Collection[str], flag: str) -> tuple[str, ...]:
    spellings = {get_level_key(label): label for label in labels}
    parts = [argument] if get_level_key(argument) in spellings else argument.split("+")
    keys = [get_level_key(part.strip()) for part in parts]
    for part, key in zip(parts, keys, strict=True):
        if key not in spellings:
            raise EmptySelectionError(
                f"{flag}: no subject is labeled {part}; "
                f"the groups are {', '.join(sort_group_labels(labels))}"
            )
    return tuple(dict.fromkeys(spellings[key] for key in keys))
