"""Read the list of subjects, sessions and scans that ``--exclude`` names."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from tdamci_bids.bids.entities import SCAN_ENTITIES, parse_entities
from tdamci_bids.bids.participants import (
    ID_COLUMNS,
    SubjectIdIndex,
    add_subject_prefix,
    is_summary_row,
)
from tdamci_bids.bids.session_times import normalize_session_label
from tdamci_bids.bids.sessions import SESSION_COLUMNS
from tdamci_bids.errors import InvalidDataError
from tdamci_bids.io.table_parser import (
    MAX_TITLE_ROWS,
    Table,
    detect_delimiter,
    is_blank,
    normalize_column_name,
    read_lines,
    read_table,
    split_line,
)

type Entities = dict[str, str]

_SCAN_COLUMNS = ("scan", "filename", "file", "path", "bids_name")
_KEY_COLUMNS = (*_SCAN_COLUMNS, *ID_COLUMNS)
_ENTITY_COLUMNS = {"ses": (*SESSION_COLUMNS, "visit"), "task": ("task",), "run": ("run", "run_id")}
_ENTITY = re.compile(rf"(?i)(?<![a-z0-9])({'|'.join(SCAN_ENTITIES)})-([a-z0-9+]+)")
_SUBJECT = re.compile(r"(?i)(?<![a-z0-9])sub-([a-z0-9+]+)")
_CONJUNCTIONS = ("and", "&", "+")
_PUNCTUATION = "\"'`()[]{}.:*\N{LEFT DOUBLE QUOTATION MARK}\N{RIGHT DOUBLE QUOTATION MARK}"


def read_exclusion_list(
    path: Path, scan_names: Collection[str], subject_ids: Collection[str]
) -> set[str]:
    """Return the scans that the list in ``path`` names.

    Parameters
    ----------
    path
        A table with a header, or lines of ids, scan names or paths that may end in a remark.
    scan_names
        Every processed or failed scan.
    subject_ids
        Every known subject. Naming one who has no scan has no effect.

    Raises
    ------
    InvalidDataError
        If an entry matches nothing, or a line can be read in two ways.
    """
    parser = _ListParser(path, scan_names, subject_ids)
    lines = read_lines(path)
    header_index = parser.find_header(lines)
    if header_index is None:
        entries = parser.parse_lines(lines)
    elif _normalize_heading(lines[header_index]) in _KEY_COLUMNS:  # a list under one heading
        entries = parser.parse_lines(lines[header_index + 1 :])
    else:
        entries = parser.parse_table(read_table(path, _KEY_COLUMNS))
    return {name for entry in entries for name in parser.find_scans(entry)}


class _ListParser:
    """Turns the lines of a list into the entities of known subjects, sessions and scans."""

    def __init__(
        self, path: Path, scan_names: Collection[str], subject_ids: Collection[str]
    ) -> None:
        self._path = path
        self._scans: dict[str, dict[str, Entities]] = {subject: {} for subject in subject_ids}
        for name in scan_names:
            entities = parse_entities(name)
            self._scans.setdefault(f"sub-{entities['sub']}", {})[name] = entities
        self._index = SubjectIdIndex(self._scans)

    def find_header(self, lines: list[str]) -> int | None:
        """Return the index of a line that names a key column and precedes every entry."""
        for index, line in enumerate(lines[:MAX_TITLE_ROWS]):
            tokens = _split_tokens(line)
            if tokens and (_SUBJECT.search(tokens[0]) or self._index.find_matches(tokens[0])):
                return None
            cells = split_line(line, detect_delimiter([line])) if tokens else []
            if any(_normalize_heading(text) in _KEY_COLUMNS for text in (line, *cells)):
                return index
        return None

    def parse_table(self, table: Table) -> Iterator[Entities]:
        """Yield the entries of each row, narrowed by its session, task and run columns."""
        for row in table.rows:
            cell = _get_first_cell(row, _KEY_COLUMNS)
            if not cell:
                raise InvalidDataError(
                    f"{self._path}: the row {', '.join(row.values())!r} has no subject id; add one"
                )
            if is_summary_row(cell) and not self._index.find_matches(cell):
                continue
            narrowing = {
                key: value.removeprefix(f"{key}-")
                for key, columns in _ENTITY_COLUMNS.items()
                if (value := _get_first_cell(row, columns))
            }
            yield from (narrowing | entry for entry in self._parse_line(cell))

    def parse_lines(self, lines: list[str]) -> Iterator[Entities]:
        """Yield the entries of each of ``lines``."""
        for line in lines:
            yield from self._parse_line(line)

    def find_scans(self, entry: Entities) -> list[str]:
        """Return the scans that have all the entities of ``entry``."""
        scans = self._scans[f"sub-{entry['sub']}"]
        matches = [
            name
            for name, entities in scans.items()
            if all(
                normalize_session_label(entities.get(key, "")) == normalize_session_label(value)
                for key, value in entry.items()
            )
        ]
        if scans and not matches:
            name = "_".join(f"{key}-{entry[key]}" for key in SCAN_ENTITIES if key in entry)
            raise InvalidDataError(
                f"{self._path}: {name} matches none of that subject's scans ({', '.join(scans)}); "
                "correct the line"
            )
        return matches

    def _parse_line(self, line: str) -> list[Entities]:
        """Return the entries at the start of ``line``; the rest must be a remark."""
        tokens = _split_tokens(line)
        if not tokens:
            return []
        has_bare_ids = not _SUBJECT.search(tokens[0])
        entries = [self._parse_entry(tokens[0], line)]
        remark: list[str] = []
        for position, token in enumerate(tokens[1:], 1):
            is_bare_id = has_bare_ids and add_subject_prefix(token) in self._scans
            if _SUBJECT.search(token) or is_bare_id:
                entries.append(self._parse_entry(token, line))
            elif _ENTITY.match(token):
                if entries[-1].keys() & _parse_entities(token).keys():
                    entries.append(dict(entries[-1]))
                entries[-1] |= _parse_entities(token)
            elif token.casefold() not in _CONJUNCTIONS:
                remark = tokens[position:]
                break
        self._check_remark(remark, entries, line, has_bare_ids=has_bare_ids)
        # As in logs/failures.tsv, a subject's id beside one of its scans stands for that scan.
        return [
            entry
            for entry in entries
            if not any(entry.items() < other.items() for other in entries)
        ]

    def _check_remark(
        self, remark: list[str], entries: list[Entities], line: str, *, has_bare_ids: bool
    ) -> None:
        """Raise if ``remark`` may name further subjects than those of ``entries``."""
        labels = {entry["sub"] for entry in entries}
        for position, token in enumerate(remark):
            other_labels = set(_SUBJECT.findall(token)) - labels
            is_other_id = has_bare_ids and add_subject_prefix(token) in self._scans
            may_continue_list = position == 0 and self._index.find_matches(token)
            if other_labels or is_other_id or may_continue_list:
                raise InvalidDataError(
                    f"{self._path}: in the line {line.strip()!r}, {token} could be a subject to "
                    "exclude or part of a remark; give it its own line, or put # before the remark"
                )

    def _parse_entry(self, token: str, line: str) -> Entities:
        """Return the entities of an id, scan name or path, with the subject's own label."""
        subject_ids = self._index.find_matches(token)
        entities = {}
        if add_subject_prefix(token) in self._scans:
            subject_ids = [add_subject_prefix(token)]
        elif not subject_ids and len(set(_SUBJECT.findall(token))) < 2:
            named_token = token if _SUBJECT.search(token) else add_subject_prefix(token)
            entities = _parse_entities(named_token)
            # Anything after the label but a further entity or a file name makes it another id.
            if re.search(r"(?i)sub-[a-z0-9+]+($|[/\\.]|_[a-z])", named_token):
                subject_id = f"sub-{entities['sub']}"
                subject_ids = self._index.find_matches(subject_id)
                subject_ids = [subject_id] if subject_id in subject_ids else subject_ids
        if len(subject_ids) != 1:
            cause = f"could be {' or '.join(subject_ids)}" if subject_ids else "matches no subject"
            raise InvalidDataError(
                f"{self._path}: {token} in the line {line.strip()!r} {cause}; correct the line, "
                "or put # before a comment"
            )
        return entities | {"sub": subject_ids[0].removeprefix("sub-")}


def _normalize_heading(text: str) -> str:
    return normalize_column_name(" ".join(_split_tokens(text)))


def _split_tokens(line: str) -> list[str]:
    """Split ``line`` into words, without a bullet, a comment or surrounding punctuation."""
    text = re.sub(r"^\s*([-*\N{BULLET}]|\d+[.)](?=\s+sub-))\s+", "", line.partition("#")[0])
    tokens = (token.strip(_PUNCTUATION) for token in re.split(r"[\s,;|]+", text))
    return [token for token in tokens if token]


def _parse_entities(token: str) -> Entities:
    """Return the entities that identify a scan, from all the components of a path."""
    start = match.start() if (match := _SUBJECT.search(token)) else 0
    return {key.lower(): value for key, value in _ENTITY.findall(token[start:])}


def _get_first_cell(row: dict[str, str], columns: Collection[str]) -> str:
    return next((row[name] for name in columns if not is_blank(row.get(name, ""))), "")
