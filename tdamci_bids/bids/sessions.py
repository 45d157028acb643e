"""Read a subject's sessions and scans tables, and order the sessions of a cohort."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cmp_to_key, partial
from itertools import permutations
from pathlib import Path

from tdamci_bids.bids.entities import get_natural_sort_key, parse_entities
from tdamci_bids.bids.session_times import (
    DAYS_PER_YEAR,
    compare_session_labels,
    compare_values,
    compute_elapsed_days,
    normalize_session_label,
    parse_date,
    parse_label_days,
    parse_label_number,
)
from tdamci_bids.errors import InvalidDataError, TdamciError
from tdamci_bids.io.table_parser import is_blank, parse_number, read_table

SESSION_COLUMNS = ("session_id", "session", "ses", "session_label")
MAX_AGE_YEARS = 125

# In order of precedence; the scans tables come after the first.
_DATE_COLUMNS = (
    "acq_time",
    "acq_date",
    "scan_date",
    "session_date",
    "visit_date",
    "examination_date",
    "examdate",
    "date",
)

type _Dates = dict[str, dict[str, datetime]]


@dataclass(frozen=True)
class SubjectSessions:
    """What is recorded about one subject's sessions, keyed by `normalize_session_label`.

    Attributes
    ----------
    rows
        The cells of each session that are not blank.
    elapsed_days
        The result of `compute_elapsed_days` for the sessions that have a date.
    error_message
        Why the sessions table cannot be read, if so.
    """

    rows: dict[str, dict[str, str]] = field(default_factory=dict)
    elapsed_days: dict[str, dict[str, float]] = field(default_factory=dict)
    error_message: str | None = None

    def get_cells(self, label: str) -> dict[str, str]:
        """Return the cells of the session ``label``; none if the table lacks it."""
        return self.rows.get(normalize_session_label(label), {})


def list_session_tables(directory: Path, subject_id: str) -> list[Path]:
    """List the sessions and scans tables of ``subject_id``, dangling links included."""
    patterns = ("sub-*_sessions.tsv", "sub-*_scans.tsv", "ses-*/sub-*_scans.tsv")
    return [path for pattern in patterns for path in sorted((directory / subject_id).glob(pattern))]


def read_subject_sessions(paths: Sequence[Path]) -> SubjectSessions:
    """Read one subject's tables, as `list_session_tables` gives them. This never raises."""
    sessions_paths = [path for path in paths if path.name.endswith("_sessions.tsv")]
    try:
        rows = _read_session_rows(sessions_paths[0]) if sessions_paths else {}
    except TdamciError as error:
        return SubjectSessions(error_message=str(error))
    column_dates = [
        {label: dates for label, row in rows.items() if (dates := parse_date(row.get(column, "")))}
        for column in _DATE_COLUMNS
    ]
    scan_dates = _read_scan_dates(path for path in paths if path not in sessions_paths)
    # Different sources may be shifted differently for anonymity, so they are never mixed.
    session_dates = max([column_dates[0], scan_dates, *column_dates[1:]], key=len)
    return SubjectSessions(rows, compute_elapsed_days(session_dates))


def _read_session_rows(path: Path) -> dict[str, dict[str, str]]:
    table = read_table(path, SESSION_COLUMNS)
    label_column = next(column for column in SESSION_COLUMNS if column in table.columns)
    rows: dict[str, dict[str, str]] = {}
    for row in table.rows:
        cells = {column: cell for column, cell in row.items() if not is_blank(cell)}
        label = normalize_session_label(row[label_column])
        if label and rows.setdefault(label, cells) != cells:
            raise InvalidDataError(
                f"{path}: {row[label_column]} is listed twice with different values; keep one row"
            )
    return rows


def _read_scan_dates(paths: Iterable[Path]) -> _Dates:
    """Return the first valid ``acq_time`` of each session, that of a BOLD run if there is one."""
    dates: _Dates = {}
    for path in paths:
        with suppress(TdamciError):  # The order is then taken from other evidence, or refused.
            rows = read_table(path, ["filename"]).rows
            for row in sorted(rows, key=lambda row: "_bold" not in row["filename"]):
                label = (parse_entities(row["filename"]) | parse_entities(path)).get("ses")
                if label and (readings := parse_date(row.get("acq_time", ""))):
                    dates.setdefault(normalize_session_label(label), readings)
    return dates


class Timeline:
    """The order of each subject's sessions, and the time between them.

    The evidence, in order of precedence: the subject's dates, the subject's ages, an order that
    the dates of all other subjects agree on, and the labels.

    Parameters
    ----------
    sessions
        The records of each subject.
    scanned_labels
        The labels of the sessions in which each subject has a scan.
    """

    def __init__(
        self, sessions: Mapping[str, SubjectSessions], scanned_labels: Mapping[str, Collection[str]]
    ) -> None:
        self._sessions = sessions
        readings = [set(record.elapsed_days) for record in sessions.values() if record.elapsed_days]
        self._common_readings = set.intersection(*readings) if readings else set()
        self._pair_counts = Counter[tuple[str, str]]()
        self._dated_order_counts = Counter[tuple[str, str]]()
        for subject_id, labels in scanned_labels.items():
            for first, second in permutations(set(map(normalize_session_label, labels)), 2):
                self._pair_counts[first, second] += 1
                if self._compare_dates(subject_id, first, second) < 0:
                    self._dated_order_counts[first, second] += 1

    def compare_sessions(self, subject_id: str, first: str, second: str) -> int:
        """Return -1 if the session ``first`` is the earlier, 1 if the later, 0 if unknown."""
        first, second = normalize_session_label(first), normalize_session_label(second)
        return (
            self._compare_dates(subject_id, first, second)
            or compare_values(self._get_age(subject_id, first), self._get_age(subject_id, second))
            or self._compare_in_cohort(first, second)
            or compare_session_labels(first, second)
        )

    def iterate_sessions(
        self, subject_id: str, labels: Iterable[str], *, remedy: str, reverse: bool = False
    ) -> Iterator[str]:
        """Yield ``labels`` from the earliest on, or from the latest with ``reverse``.

        `InvalidDataError`, ending in ``remedy``, is raised on reaching sessions of unknown order.
        """
        remaining = sorted(set(labels), key=get_natural_sort_key)
        sign = 1 if reverse else -1
        while remaining:
            for label in remaining:
                others = (other for other in remaining if other != label)
                if all(self.compare_sessions(subject_id, label, other) == sign for other in others):
                    break
            else:
                raise InvalidDataError(
                    f"{subject_id}: neither dates nor labels give the order of the sessions "
                    f"{', '.join(remaining)}; {remedy}, or write each acq_time as YYYY-MM-DD in "
                    f"{subject_id}_sessions.tsv"
                )
            yield label
            remaining.remove(label)

    def compute_interval_years(self, subject_id: str, first: str, second: str) -> float:
        """Return the years from the session ``first`` to ``second``; NaN if unknown."""
        first, second = normalize_session_label(first), normalize_session_label(second)
        day_counts = set(self._list_day_counts(subject_id, first, second))
        if len(day_counts) == 1:
            return day_counts.pop() / DAYS_PER_YEAR
        first_days, second_days = parse_label_days(first), parse_label_days(second)
        if first_days is not None and second_days is not None:
            return (second_days - first_days) / DAYS_PER_YEAR
        return self._get_age(subject_id, second) - self._get_age(subject_id, first)

    def _list_day_counts(self, subject_id: str, first: str, second: str) -> list[float]:
        """Return the days from ``first`` to ``second`` under each possible reading of the dates."""
        elapsed_days = self._sessions[subject_id].elapsed_days
        return [
            days[second] - days[first]
            for reading, days in elapsed_days.items()
            if reading in (self._common_readings or elapsed_days) and {first, second} <= days.keys()
        ]

    def _compare_dates(self, subject_id: str, first: str, second: str) -> int:
        signs = {
            compare_values(0, days) for days in self._list_day_counts(subject_id, first, second)
        }
        return signs.pop() if len(signs) == 1 else 0

    def _get_age(self, subject_id: str, label: str) -> float:
        age = parse_number(self._sessions[subject_id].get_cells(label).get("age", ""))
        return age if age is not None and 0 < age < MAX_AGE_YEARS else math.nan

    def _compare_in_cohort(self, first: str, second: str) -> int:
        """Compare by the subjects with dates, if they are at least half and all agree."""
        forward = self._dated_order_counts[first, second]
        backward = self._dated_order_counts[second, first]
        if (forward and backward) or 2 * (forward + backward) < self._pair_counts[first, second]:
            return 0
        return compare_values(backward, forward)


def estimate_session_times(
    directory: Path, subject_id: str, labels: Collection[str]
) -> dict[str, float]:
    """Return a time for each of ``labels``, to find the session that is nearest to another.

    The times are days where dates or labels give them, else the labels' numbers, else ranks.
    Sessions of unknown order are in natural order, so this never raises.
    """
    sessions = read_subject_sessions(list_session_tables(directory, subject_id))
    timeline = Timeline({subject_id: sessions}, {})
    ordered = sorted(labels, key=get_natural_sort_key)
    ordered.sort(key=cmp_to_key(partial(timeline.compare_sessions, subject_id)))
    years = [timeline.compute_interval_years(subject_id, ordered[0], label) for label in ordered]
    numbers = [parse_label_number(normalize_session_label(label)) for label in ordered]
    for times in ([value * DAYS_PER_YEAR for value in years], numbers):
        known_times = [time for time in times if time is not None and not math.isnan(time)]
        if len(known_times) == len(ordered) and known_times == sorted(set(known_times)):
            return dict(zip(ordered, known_times, strict=True))
    return {label: rank for rank, label in enumerate(ordered)}
