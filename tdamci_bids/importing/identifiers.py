"""Find a file's subject, session and run in its name and directories."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tdamci_bids.bids.participants import normalize_subject_id
from tdamci_bids.errors import InvalidDataError

_WORD_START = "(?<![A-Za-z0-9])"
_WORD_END = "(?![A-Za-z0-9])"
_SESSION = rf"(?i){_WORD_START}(?:ses-([A-Za-z0-9]+)|(?:ses|session|visit)[ _-]?(\d+)){_WORD_END}"
_DPABI_SESSION = r"^S(\d+)_(?=Results|Fun|ROISignals)"
_RUN = rf"(?i){_WORD_START}run[ _-]?(\d+){_WORD_END}"
_OTHER_ENTITY = (
    r"(?i)Condition\d+|(?:task|acq|atlas|seg|scale|desc|space|res|reg|echo|feature)-[A-Za-z0-9]+"
)
_SUBJECT_PREFIX = "(?i)^sub(?:ject|j)?"
_MAX_ID_WORDS = 5  # 002_S_1261 has three


class SubjectMatchError(InvalidDataError):
    """A file cannot be assigned to exactly one subject and scan."""


@dataclass(frozen=True)
class ScanIdentifier:
    """The scan that a file holds.

    Attributes
    ----------
    row_id
        The subject's key in the participants table.
    label
        The subject's BIDS label.
    session, run
        BIDS labels, if the path has them.
    """

    row_id: str
    label: str
    session: str | None
    run: str | None


class _Span(NamedTuple):
    """Consecutive words of a name, and their character offsets."""

    start: int
    stop: int
    text: str

    def is_superset(self, other: _Span) -> bool:
        """Return whether ``other`` is a proper part of this span."""
        return self != other and self.start <= other.start and other.stop <= self.stop


class SubjectIndex:
    """The rows of a participants table, by the ids that file names may use for them.

    Parameters
    ----------
    ids
        For each row's key, the id to look for.
    is_explicit
        Whether the user has named the column of ``ids``.
    """

    def __init__(self, ids: Mapping[str, str], *, is_explicit: bool) -> None:
        self._is_explicit = is_explicit
        self._rows_by_label: dict[str, set[str]] = defaultdict(set)
        self._rows_by_normalized_id: dict[str, set[str]] = defaultdict(set)
        for row_id, text in ids.items():
            self._rows_by_label[_convert_cell_to_label(text).casefold()].add(row_id)
            self._rows_by_normalized_id[normalize_subject_id(text)].add(row_id)

    def identify_scan(self, path: Path, directories: Sequence[str]) -> ScanIdentifier:
        """Find exactly one subject in the name of ``path`` and the names ``directories``."""
        names = [self._get_searchable_stem(path, directories), *directories]
        session = _search_names(_SESSION, names) or _search_names(_DPABI_SESSION, names)
        run = _search_names(_RUN, names)
        for pattern in (_DPABI_SESSION, _SESSION, _RUN, _OTHER_ENTITY):
            names = [re.sub(pattern, "/", name) for name in names]
        bids_labels = {
            label
            for name in names
            for label in re.findall(f"{_WORD_START}sub-([A-Za-z0-9]+)", name)
        }
        matches: dict[str, str] = {}
        for name in bids_labels or names:
            matches |= self._find_ids(name)
        if len(matches) != 1 or len(bids_labels) > 1:
            cause = "names no subject in the table, or two subjects"
            if len(matches) > 1:
                cause = f"could be {' or '.join(sorted(matches))}"
            raise SubjectMatchError(f"{path}: {cause}; check the ids, or pass --pattern")
        ((row_id, text),) = matches.items()
        return ScanIdentifier(row_id, self._build_label(row_id, text), session, run)

    def identify_scan_by_pattern(self, path: Path, pattern: re.Pattern[str]) -> ScanIdentifier:
        """Take the groups ``sub``, ``ses`` and ``run`` that ``pattern`` finds in ``path``."""
        match = pattern.search(path.as_posix())
        if not match or not match["sub"]:
            raise SubjectMatchError(f"{path}: does not match --pattern {pattern.pattern!r}")
        row_ids = self._find_rows(match["sub"])
        if len(row_ids) != 1:
            cause = f"could be {' or '.join(sorted(row_ids))}" if row_ids else "is not in the table"
            raise SubjectMatchError(f"{path}: {match['sub']} {cause}; check the ids")
        (row_id,) = row_ids
        groups = match.groupdict(default="")
        return ScanIdentifier(
            row_id=row_id,
            label=self._build_label(row_id, match["sub"]),
            session=_convert_to_label(groups.get("ses", "")) or None,
            run=_convert_to_label(groups.get("run", "")) or None,
        )

    def _get_searchable_stem(self, path: Path, directories: Sequence[str]) -> str:
        """Return the stem of ``path``, without a number of CONN's that is not known as an id."""
        conn_match = re.match(r"ROI_(Subject\d+)_", path.name)
        if not conn_match or self._is_explicit:
            return path.stem
        if conn_match[1].casefold() in self._rows_by_label:
            return conn_match[1]
        if any(map(self._find_ids, directories)):
            return ""
        raise SubjectMatchError(
            f"{path}: CONN numbers subjects by their order in its project, not by their id; "
            "name the table's column of those numbers with --id-column"
        )

    def _find_rows(self, text: str) -> set[str]:
        """Return the rows whose id is ``text``; the same zeros take precedence."""
        label = _convert_to_label(text).casefold()
        return (
            self._rows_by_label.get(label)
            or self._rows_by_label.get(re.sub(_SUBJECT_PREFIX, "", label))
            or self._rows_by_normalized_id.get(normalize_subject_id(label), set())
        )

    def _find_ids(self, name: str) -> dict[str, str]:
        """Map each row whose id is in ``name``, and not inside a longer id, to its spelling."""
        spans = [span for span in _generate_spans(name) if self._find_rows(span.text)]
        return {
            row_id: span.text
            for span in spans
            if not any(other.is_superset(span) for other in spans)
            for row_id in self._find_rows(span.text)
        }

    def _build_label(self, row_id: str, text: str) -> str:
        """Return the label of ``row_id``, with the leading zeros that ``text`` still has."""
        label = _convert_cell_to_label(row_id.removeprefix("sub-"))
        digits = re.sub(_SUBJECT_PREFIX, "", _convert_to_label(text))
        is_same_number = label.isdigit() and digits.isdigit() and int(label) == int(digits)
        return max(label, digits, key=len) if is_same_number and not self._is_explicit else label


def _convert_to_label(text: str) -> str:
    """Return the letters and digits of ``text``, as BIDS allows them."""
    return re.sub("[^A-Za-z0-9]", "", text)


def _convert_cell_to_label(cell: str) -> str:
    """Return the label of an id ``cell`` that a spreadsheet may have saved as ``7.0``."""
    return _convert_to_label(re.sub(r"(?<=\d)[.,]0$", "", cell))


def _search_names(pattern: str, names: Sequence[str]) -> str | None:
    """Return the last group of ``pattern`` in the first of ``names`` that has it."""
    matches = (re.search(pattern, name) for name in names)
    return next((match[match.lastindex or 0] for match in matches if match), None)


def _generate_spans(name: str) -> Iterator[_Span]:
    """Yield each sequence of up to `_MAX_ID_WORDS` words in ``name`` that has no slash."""
    words = list(re.finditer("[A-Za-z0-9]+", name))
    for index, first_word in enumerate(words):
        for last_word in words[index : index + _MAX_ID_WORDS]:
            text = name[first_word.start() : last_word.end()]
            if "/" not in text:
                yield _Span(first_word.start(), last_word.end(), text)
