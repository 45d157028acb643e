"""The lines in which a command says how it read the tables and which scans it chose."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from tdamci_bids.bids.entities import get_natural_sort_key
from tdamci_bids.group.cohort.adni import list_pooling_warnings
from tdamci_bids.group.cohort.covariates import Covariate
from tdamci_bids.group.cohort.lengths import ScanLengths
from tdamci_bids.group.cohort.records import CohortRecords
from tdamci_bids.group.cohort.sampling import SamplingParameters, needs_resampling
from tdamci_bids.group.cohort.strata import Stratification
from tdamci_bids.group.cohort.subjects import (
    ExclusionCode,
    Subject,
    get_included_subjects,
    summarize_exclusions,
)
from tdamci_bids.group.cohort.variables import Variables
from tdamci_bids.group.outcomes import sort_group_labels
from tdamci_bids.settings import Grouping

MAX_LISTED_ITEMS = 8


def describe_label(
    subjects: Sequence[Subject], variables: Variables, grouping: Grouping
) -> Iterator[str]:
    """Yield the label column with its groups or range, and the groups that are not compared."""
    if variables.label_column is None:
        return
    included_subjects = get_included_subjects(subjects)
    column = variables.catalog.get_header(variables.label_column)
    if grouping.label_session:
        column += f" at session {grouping.label_session}"
    if grouping.outcome:
        values = [subject.outcome_value for subject in included_subjects]
        yield f"Outcome: {column}, from {min(values):g} to {max(values):g}."
        return
    sizes = Counter(subject.group or "" for subject in included_subjects)
    yield f"Groups, from {column}: {_format_counts(sizes, sort_group_labels(sizes))}."
    unused_codes = (ExclusionCode.GROUP_NOT_COMPARED, ExclusionCode.GROUP_TOO_SMALL)
    omitted = Counter(s.group or "" for s in subjects if s.exclusion_code in unused_codes)
    if omitted:
        yield f"Groups not compared: {_format_counts(omitted, sort_group_labels(omitted))}."
    yield from list_pooling_warnings(sizes, omitted)


def describe_adjustment(
    subjects: Sequence[Subject],
    variables: Variables,
    covariates: Sequence[Covariate],
    stratification: Stratification,
) -> Iterator[str]:
    """Yield the covariates and strata of the included ``subjects``, and how cells were read."""
    catalog = variables.catalog
    descriptions = []
    for covariate in covariates:
        if not covariate.is_difference:
            details = [_format_items(covariate.levels) if covariate.levels else "numeric"]
            missing_count = sum(covariate.column not in subject.phenotype for subject in subjects)
            details += [f"{missing_count} missing"] if missing_count else []
            descriptions.append(f"{catalog.get_header(covariate.column)} ({'; '.join(details)})")
    yield f"Covariates: {', '.join(descriptions) or 'none'}."

    times = _format_items([f"{seconds:g}" for seconds in stratification.repetition_times])
    factors = [f"repetition time ({times} s)", *map(catalog.get_header, stratification.columns)]
    stratum_count = len(set(map(stratification.format_name, subjects)))
    pooled_count = sum(map(stratification.is_pooled, subjects))
    pooling = f"; the small sites of {pooled_count} subjects are pooled" if pooled_count else ""
    yield f"Strata: {stratum_count}, by {', '.join(factors)}{pooling}."

    used_columns = {
        "participant_id",
        "session_id",
        variables.label_column,
        *variables.covariate_columns,
        *variables.strata_columns,
        *(condition.column for condition in variables.conditions),
    }
    if unused := [
        catalog.get_header(name)
        for name in catalog.table_columns
        if catalog.get_key(name) not in used_columns
    ]:
        yield f"Columns that are not used: {_format_items(unused)}."
    yield from catalog.notes


def describe_scans(
    subjects: Sequence[Subject], records: CohortRecords, grouping: Grouping
) -> Iterator[str]:
    """Yield the sessions and runs that the included ``subjects`` contribute."""
    runs = f"{grouping.combine_runs} runs" if grouping.combine_runs > 1 else "run"
    sessions = Counter(subject.scan.session for subject in subjects if subject.scan)
    if grouping.change:
        first, second = grouping.change
        yield f"Scans: the first usable {runs} of session {second}, minus that of session {first}."
    elif set(sessions) == {""}:
        yield f"Scans: each subject's first usable {runs}."
    else:
        counts = _format_counts(sessions, sorted(sessions, key=get_natural_sort_key))
        yield f"Scans: the first usable {runs} of each subject's earliest session: {counts}."
    if records.session_directories:
        yield f"Sessions tables: from {_format_items(list(map(str, records.session_directories)))}."
    elif set(sessions) != {""}:
        yield (
            "Sessions tables: none found, so every value comes from the participants table. If "
            "the raw dataset has them, name its participants.tsv with --participants-file."
        )


def describe_sampling(
    subjects: Sequence[Subject],
    sampling: SamplingParameters,
    lengths: ScanLengths,
    grouping: Grouping,
) -> Iterator[str]:
    """Yield the common length and what limits it, and any resampling or dropped ROIs."""
    subject_lengths = {
        subject.subject_id: lengths.get_subject_length(subject) for subject in subjects
    }
    shortest, longest = min(subject_lengths.values()), max(subject_lengths.values())
    if grouping.n_volumes:
        limit = "as --n-volumes says"
    elif shortest == longest:
        limit = "the length of every chosen scan"
    else:
        limiting = [name for name, length in subject_lengths.items() if length == shortest]
        limit = f"limited by {_format_items(limiting)}; the longest has {longest} (see --n-volumes)"
    yield f"Common length: {sampling.n_volumes} volumes, {limit}."
    resampled_count = sum(
        needs_resampling(s.repetition_time, sampling.repetition_time) for s in subjects
    )
    if resampled_count:
        yield f"Resampled: {resampled_count} subjects, to {sampling.repetition_time:g} s."
    retained_names = set(sampling.regions.names)
    if dropped := [name for name in sampling.atlas.names if name not in retained_names]:
        yield f"ROIs that too many subjects lack are dropped: {_format_items(dropped)}."


def describe_exclusions(subjects: Sequence[Subject]) -> Iterator[str]:
    """Yield the number of ``subjects`` excluded for each reason, and every duplicate."""
    others = [s for s in subjects if s.exclusion_code is not ExclusionCode.DUPLICATE]
    if summary := summarize_exclusions(others):
        yield f"Excluded: {summary}."
    for subject in subjects:
        if subject.exclusion_code is ExclusionCode.DUPLICATE:
            yield f"Warning: {subject.subject_id} is excluded, as {subject.exclusion_reason}."


def _format_counts(counts: Counter[str], names: Iterable[str]) -> str:
    return _format_items([f"{name or 'none'} ({counts[name]})" for name in names])


def _format_items(items: Sequence[str]) -> str:
    hidden_count = len(items) - MAX_LISTED_ITEMS
    suffix = f" and {hidden_count} more" if hidden_count > 0 else ""
    return ", ".join(items[:MAX_LISTED_ITEMS]) + suffix
