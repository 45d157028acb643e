"""Read the participants table, and match its ids to the subjects of a dataset."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from tdamci_bids.errors import InvalidDataError
from tdamci_bids.io.table_parser import Table, check_unique_columns, is_blank, read_table

# In order of precedence.
ID_COLUMNS = (
    "participant_id",
    "participantid",
    "participant.id",
    "participant",
    "participant_label",
    "bids_id",
    "subject_id",
    "subjectid",
    "subject.id",
    "sub_id",
    "subid",
    "subj_id",
    "subjid",
    "subject",
    "subj",
    "ptid",
    "sub",
    "patient_id",
    "patientid",
    "id",
    "study_id",
    "record_id",
)

_SUMMARY_ROW = re.compile(
    r"#.*|\W*|((grand|sub) ?)?(totals?|sum|mean|average|median|sd|std|min|max|count|n)\b.*",
    re.IGNORECASE | re.DOTALL,
)


@dataclass(frozen=True)
class ParticipantsTable:
    """A participants table.

    Attributes
    ----------
    path
        The file that it was read from.
    id_column
        The normalized name of the column of ids.
    columns
        The normalized column names, and ``participant_id``.
    rows
        For each ``sub-<label>``, its cells that are not blank.
    conflicts
        For each column in which a subject's repeated rows differ, a description of that.
    headers
        Each column's name as it is written.
    """

    path: Path
    id_column: str = "participant_id"
    columns: tuple[str, ...] = ("participant_id",)
    rows: dict[str, dict[str, str]] = field(default_factory=dict)
    conflicts: dict[str, str] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)

    def check_consistent(self, columns: Collection[str]) -> None:
        """Raise `InvalidDataError` if a subject's repeated rows differ in one of ``columns``."""
        for column in columns:
            if column in self.conflicts:
                raise InvalidDataError(f"{self.path}: {self.conflicts[column]}; keep one row")

    def check_unambiguous(self, columns: Collection[str]) -> None:
        """Raise `InvalidDataError` if one of ``columns`` has two values for a subject."""
        check_unique_columns(self.path, self.columns, columns)
        self.check_consistent(columns)


class SubjectIdIndex:
    """The subjects of a dataset, by the spellings that tables and lists use for their ids."""

    def __init__(self, subject_ids: Iterable[str]) -> None:
        self._ids_by_key: dict[str, list[str]] = defaultdict(list)
        for subject_id in sorted(subject_ids):
            self._ids_by_key[normalize_subject_id(subject_id)].append(subject_id)

    def find_matches(self, text: str) -> list[str]:
        """Return the ids that ``text`` can stand for."""
        return self._ids_by_key.get(normalize_subject_id(text), [])


def normalize_subject_id(text: str) -> str:
    """Return a key without case, punctuation, a prefix, leading zeros or a trailing ``.0``."""
    label = re.sub(r"(?<=\d)[.,]0$", "", text.strip().casefold().removeprefix("sub-"))
    label = re.sub(r"[\W_]", "", label)
    # Clinica writes ADNI's 002_S_1261 as ADNI002S1261.
    label = re.sub(r"^(sub(ject|j)?(?=\d)|adni(?=\d{3}s\d))", "", label)
    return (label.lstrip("0") or "0") if label.isdigit() else label


def add_subject_prefix(text: str) -> str:
    """Return ``text`` with exactly one ``sub-`` in front."""
    return "sub-" + (text[4:] if text[:4].casefold() == "sub-" else text)


def read_participants(path: Path, subject_ids: Collection[str]) -> ParticipantsTable:
    """Read a participants table.

    Parameters
    ----------
    path
        A table with one of `ID_COLUMNS`.
    subject_ids
        The dataset's subjects as ``sub-<label>``; a row that matches one gets that id.
    """
    table = read_table(path, ID_COLUMNS)
    index = SubjectIdIndex(subject_ids)
    id_column = _select_id_column(table, index)
    written_ids = {add_subject_prefix(row[id_column]) for row in table.rows}
    rows: dict[str, dict[str, str]] = {}
    conflicts = {}
    for row in table.rows:
        text = row[id_column]
        cells = {
            name: cell for name, cell in row.items() if name != id_column and not is_blank(cell)
        }
        is_remark = is_summary_row(text) or (" " in text and not cells)
        if is_blank(text) or (is_remark and not index.find_matches(text)):
            continue
        subject_id = _match_subject_id(path, text, index, written_ids)
        subject_cells = rows.setdefault(subject_id, {})
        for column, cell in cells.items():
            if subject_cells.setdefault(column, cell).casefold() != cell.casefold():
                conflicts[column] = (
                    f"{subject_id} is listed twice, with {column} {subject_cells[column]} "
                    f"and {cell}"
                )
    for subject_id, subject_cells in rows.items():
        subject_cells["participant_id"] = subject_id
    columns = (*table.columns, "participant_id")
    return ParticipantsTable(path, id_column, columns, rows, conflicts, table.headers)


def is_summary_row(text: str) -> bool:
    """Return whether the id cell ``text`` starts a total or a comment; ``SD-012`` is an id."""
    ends_in_number = re.fullmatch(r"[^\s=]* ?\d+", text) is not None
    return _SUMMARY_ROW.fullmatch(text) is not None and not ends_in_number


def _select_id_column(table: Table, index: SubjectIdIndex) -> str:
    """Return the first of `ID_COLUMNS` in ``table`` that matches a subject, else the first."""
    candidates = [column for column in ID_COLUMNS if column in table.columns]
    for column in candidates:
        if any(index.find_matches(row[column]) for row in table.rows):
            return column
    return candidates[0]


def _match_subject_id(path: Path, text: str, index: SubjectIdIndex, written_ids: set[str]) -> str:
    """Return the subject that the id ``text`` stands for, or ``text`` with its prefix."""
    subject_id = add_subject_prefix(text)
    matches = index.find_matches(text)
    # A bare number may have lost its zeros, unless the table has the other spellings too.
    may_lack_zeros = text.isdigit() and text[0] != "0" and not written_ids.issuperset(matches)
    if subject_id in matches and not may_lack_zeros:
        return subject_id
    if len(matches) > 1:
        raise InvalidDataError(
            f"{path}: the id {text} could be {' or '.join(matches)}; write it in full"
        )
    return matches[0] if matches and matches[0] not in written_ids else subject_id
