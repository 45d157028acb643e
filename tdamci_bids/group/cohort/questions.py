"""Decide which groups take part in an analysis, and build its outcomes."""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from tdamci_bids.errors import EmptySelectionError, InvalidDataError, UsageError
from tdamci_bids.group.cohort.subjects import (
    ExclusionCode,
    Subject,
    get_included_subjects,
    summarize_exclusions,
)
from tdamci_bids.group.outcomes import (
    CHANGE,
    Contrast,
    Outcome,
    build_continuous_outcome,
    build_group_outcome,
    build_mean_change_outcome,
    build_trend_outcome,
    make_contrasts,
    parse_classes,
)
from tdamci_bids.settings import Grouping

MIN_GROUP_SUBJECTS = 3  # in each class of a contrast or trend
MIN_SUBJECTS = 6  # for a continuous outcome or a mean change


def exclude_unused_groups(subjects: Sequence[Subject], grouping: Grouping) -> list[Subject]:
    """Exclude the ``subjects`` whose group is not requested or, if none is, too small."""
    included_subjects = get_included_subjects(subjects)
    if not included_subjects:
        raise EmptySelectionError(
            f"no subject is left to analyze: {summarize_exclusions(subjects)}"
        )
    group_sizes = Counter(subject.group for subject in included_subjects if subject.group)
    if not group_sizes:
        return list(subjects)
    if grouping.contrast or grouping.trend:
        contrasts = _parse_requested_classes(subjects, grouping)
        labels = {label for contrast in contrasts for pooled in contrast.groups for label in pooled}
        reason, code = "their group is in no contrast", ExclusionCode.GROUP_NOT_COMPARED
        if labels.isdisjoint(group_sizes):
            raise EmptySelectionError(
                f"no usable subject is labeled {' or '.join(sorted(labels))}. Excluded: "
                f"{summarize_exclusions(subjects)}"
            )
    else:
        labels = {label for label, size in group_sizes.items() if size >= MIN_GROUP_SUBJECTS}
        reason, code = "their group is too small", ExclusionCode.GROUP_TOO_SMALL
        if len(labels) < (1 if grouping.change else min(2, len(group_sizes))):
            raise InvalidDataError(
                f"a comparison needs two groups of at least {MIN_GROUP_SUBJECTS} subjects, and the "
                f"largest are {dict(group_sizes.most_common(3))}; check --group-column. "
                f"Excluded: {summarize_exclusions(subjects) or 'nobody'}"
            )
    return [s if s.group in labels else s.with_exclusion(reason, code) for s in subjects]


def build_outcomes(subjects: Sequence[Subject], grouping: Grouping) -> tuple[Outcome, ...]:
    """Build the outcomes that ``grouping`` requests, for the included ones among ``subjects``."""
    included_subjects = get_included_subjects(subjects)
    group_labels = [subject.group for subject in included_subjects]
    usable_labels = {label for label in group_labels if label}
    outcomes = [build_mean_change_outcome(len(included_subjects))] if grouping.change else []
    if grouping.change and grouping.label_column == CHANGE and not grouping.contrast:
        raise UsageError(f"--change: its own contrast is called {CHANGE}; rename that column")
    if grouping.outcome:
        values = [subject.outcome_value for subject in included_subjects]
        outcomes.append(build_continuous_outcome(grouping.outcome, values))
    elif grouping.trend:
        (order,) = _parse_requested_classes(subjects, grouping)
        outcomes.append(build_trend_outcome(grouping.group_column, order, group_labels))
    elif grouping.contrast or len(usable_labels) > 1 or not grouping.change:
        pairs = _parse_requested_classes(subjects, grouping)
        contrasts = make_contrasts(pairs, usable_labels)
        outcomes += [build_group_outcome(contrast, group_labels) for contrast in contrasts]
    for outcome in outcomes:
        _check_sample_size(outcome, subjects)
    return tuple(outcomes)


def _parse_requested_classes(subjects: Sequence[Subject], grouping: Grouping) -> list[Contrast]:
    """Parse ``--trend`` or ``--contrast``. A pooled label may have only excluded subjects."""
    labels: Collection[str] = {subject.group for subject in subjects if subject.group}
    if grouping.trend:
        return [parse_classes(grouping.trend, labels, "--trend")]
    return [parse_classes(pair, labels, "--contrast") for pair in grouping.contrast]


def _check_sample_size(outcome: Outcome, subjects: Sequence[Subject]) -> None:
    exclusions = f"Excluded: {summarize_exclusions(subjects) or 'nobody'}"
    if outcome.contrast is None and len(outcome.y) < MIN_SUBJECTS:
        raise InvalidDataError(
            f"{outcome.name}: {len(outcome.y)} subjects are usable, and {MIN_SUBJECTS} are needed. "
            + exclusions
        )
    if outcome.contrast and (outcome.is_binary or outcome.is_regression):
        for index, name in enumerate(outcome.contrast.class_names):
            if (count := np.count_nonzero(outcome.y == index)) < MIN_GROUP_SUBJECTS:
                error_type = InvalidDataError if count else EmptySelectionError
                raise error_type(
                    f"{outcome.name}: {name} has {count} usable subjects and needs "
                    f"{MIN_GROUP_SUBJECTS}. {exclusions}"
                )
