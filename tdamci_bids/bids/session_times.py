"""When a session took place, from its date or its label."""

import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

DAYS_PER_YEAR = 365.25

# A numeric date has two readings, and only a whole cohort may rule one out.
_FORMATS_BY_READING = {
    "day_first": ("%d %m %Y", "%d %m %y"),
    "month_first": ("%m %d %Y", "%m %d %y"),
}
_UNAMBIGUOUS_FORMATS = (
    "%Y %m %d",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%d %b %y",
    "%d%b%Y",
)
_TIME_OF_DAY = re.compile(r"[T ]\s*(\d{1,2}):(\d\d)(?::(\d\d)\S*)?\s*([AP]M)?.*", re.IGNORECASE)
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)

_DAYS_PER_UNIT = {
    "h|hrs?|hours?": 1 / 24,
    "d|days?": 1.0,
    "w|wks?|weeks?": 7.0,
    "m|mos?|mon|mths?|months?": DAYS_PER_YEAR / 12,
    "y|yrs?|years?": DAYS_PER_YEAR,
}
_FOLLOWUP = "(?:fu|followup|post|visit)?"
_SCREENING = re.compile(r"(sc|scr|screen|screening|scmri)\d*")
_BASELINE = re.compile(
    r"(bl|base|baseline|init|initial|before)\d*|pre(op|tx|test|treat|treatment|surgery)?"
)
# Labels that are in order when the rest of their text is equal.
_WORD_SEQUENCES = (
    ("pre", "mid", "post"),
    ("", "re"),
    ("before", "during", "after"),
    ("first", "second", "third", "fourth", "fifth"),
    ("one", "two", "three", "four", "five"),
)


class _NumberedLabel(NamedTuple):
    prefix: str
    number: int
    suffix: str


def normalize_session_label(label: str) -> str:
    """Return a key for ``label`` without case, ``ses-``, leading zeros or a trailing ``.0``."""
    key = label.strip().casefold().removeprefix("ses-").removesuffix(".0")
    return (key.lstrip("0") or "0") if key.isdigit() else key


def parse_date(text: str) -> dict[str, datetime]:
    """Return the date and time in ``text`` under each reading with which it is valid."""
    if re.fullmatch(r"[2-5]\d{4}(\.\d+)?", text):
        return dict.fromkeys(_FORMATS_BY_READING, _SPREADSHEET_EPOCH + timedelta(days=float(text)))
    try:
        return dict.fromkeys(_FORMATS_BY_READING, datetime.fromisoformat(text).replace(tzinfo=None))
    except ValueError:
        date_text = " ".join(re.findall(r"\w+", _TIME_OF_DAY.sub("", text)))
    dates = {}
    for reading, formats in _FORMATS_BY_READING.items():
        for date_format in (*_UNAMBIGUOUS_FORMATS, *formats):
            try:
                dates[reading] = datetime.strptime(date_text, date_format) + _parse_time(text)
            except ValueError:
                continue
    return dates


def _parse_time(text: str) -> timedelta:
    """Return the time of day in ``text``; zero if it has none."""
    if not (match := _TIME_OF_DAY.search(text)):
        return timedelta()
    hours = int(match[1])
    if match[4]:
        hours = hours % 12 + (12 if match[4].upper() == "PM" else 0)
    return timedelta(hours=hours, minutes=int(match[2]), seconds=int(match[3] or 0))


def compute_elapsed_days(
    dates: Mapping[str, Mapping[str, datetime]],
) -> dict[str, dict[str, float]]:
    """Convert one subject's dates to days since the first of them.

    Parameters
    ----------
    dates
        For each session, the result of `parse_date`.

    Returns
    -------
    dict
        For each reading under which all the dates are valid, the days of each session.
    """
    elapsed_days = {}
    for reading in _FORMATS_BY_READING:
        if dates and all(reading in readings for readings in dates.values()):
            start = min(readings[reading] for readings in dates.values())
            elapsed_days[reading] = {
                label: (readings[reading] - start) / timedelta(days=1)
                for label, readings in dates.items()
            }
    return elapsed_days


def parse_label_days(label: str) -> float | None:
    """Return the days since baseline that a normalized ``label`` such as ``6mo`` states."""
    if _BASELINE.fullmatch(label):
        return 0.0
    for unit, days in _DAYS_PER_UNIT.items():
        pattern = rf"{_FOLLOWUP}(?:(\d+)(?:{unit})|(?:{unit})(\d+)){_FOLLOWUP}"
        if match := re.fullmatch(pattern, label):
            return int(match[1] or match[2]) * days
    return None


def parse_label_number(label: str) -> int | None:
    """Return the number of a normalized ``label`` such as ``2`` or ``wave3``."""
    numbered = _parse_numbered_label(label)
    return numbered.number if numbered else None


def compare_session_labels(first: str, second: str) -> int:
    """Return -1 if the normalized label ``first`` is the earlier, 1 if the later, 0 if unknown."""
    first_rank, second_rank = _rank_phase(first), _rank_phase(second)
    if first_rank != second_rank:
        return compare_values(first_rank, second_rank)
    first_days, second_days = parse_label_days(first), parse_label_days(second)
    if first_days is not None and second_days is not None and first_days != second_days:
        return compare_values(first_days, second_days)
    first_number, second_number = _parse_numbered_label(first), _parse_numbered_label(second)
    if first_number and second_number and first_number.prefix == second_number.prefix:
        return (first_number > second_number) - (first_number < second_number)
    for words in _WORD_SEQUENCES:
        for word in words:
            sequence = [other + first.removeprefix(word) for other in words]
            if first in sequence and second in sequence:
                return compare_values(sequence.index(first), sequence.index(second))
    return 0


def compare_values(first: float, second: float) -> int:
    """Return the sign of ``first - second``; 0 if either is NaN."""
    return (first > second) - (first < second)


def _rank_phase(label: str) -> int:
    """Return 0 for a screening, 1 for a baseline and 2 for any other ``label``."""
    if _SCREENING.fullmatch(label):
        return 0
    return 1 if _BASELINE.fullmatch(label) else 2


def _parse_numbered_label(label: str) -> _NumberedLabel | None:
    """Split a ``label`` such as ``v2``, ``2b`` or ``2nd``; ``7t`` is a scanner, not a number."""
    match = re.fullmatch(r"(\D*)(\d+)(?:([a-c])|st|nd|rd|th)?", label)
    return _NumberedLabel(match[1], int(match[2]), match[3] or "") if match else None
