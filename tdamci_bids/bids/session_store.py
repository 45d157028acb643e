"""Find the tables that belong to a dataset, and keep a copy of the sessions in the derivatives.

The group level reads the original tables wherever they can be found, so that corrections take
effect. It falls back on the copy only when they are gone.
"""

import json
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlparse

from tdamci_bids.bids.sessions import SubjectSessions, list_session_tables, read_subject_sessions
from tdamci_bids.errors import InvalidDataError, MissingInputError, TdamciError
from tdamci_bids.io.files import read_json, write_json, write_text
from tdamci_bids.settings import Settings

STORE_DIRECTORY = Path("sourcedata", "sessions")
MAX_STORED_CELL_LENGTH = 60  # longer cells are free text

_README = """\
Values from each subject's sessions table, such as diagnoses, ages and scores, and the days
between the sessions. The group level reads them only if the original tables are gone.

Dates, free text and columns with names or contact details are left out, but these are still
clinical data. Delete this directory from any copy that is shared with someone who may not see them.
"""
_IDENTIFYING_COLUMN = re.compile(
    r"(^|_)(dob|birth\w*|address|zip|zipcode|postcode|phone|telephone|e?mail|mrn|ssn|nhs|initials|"
    r"notes?|comments?|remarks?|operator|physician|accession|surname|date|acq_time)(_|$)|"
    r"^((first|last|full|given|family|patient|subject|participant)_?)?name$|"
    r"^((patient|hospital|record|subject|participant)_?(id|number)|ptid|rid)$"
)
_IDENTIFYING_CELL = re.compile(r"@|\d{1,4}[-/. ](\d{1,2}|[A-Za-z]{3,9})[-/. ]\d{2,4}")


@dataclass(frozen=True)
class LocatedSessions:
    """A subject's sessions, and the dataset or store that they were read from, if any."""

    sessions: SubjectSessions
    directory: Path | None = None


def list_table_directories(settings: Settings) -> list[Path]:
    """List the datasets that may hold the subjects' tables, in order of precedence.

    They are the directory of ``--participants-file``, the input, and the datasets that the input
    was derived from, as fMRIPrep and XCP-D record them.
    """
    directories = [settings.bids_dir]
    for directory in directories:  # The list grows, to follow links of links.
        directories += [
            path for path in _list_source_datasets(directory) if path not in directories
        ]
    if participants_file := settings.grouping.participants_file:
        directories.insert(0, participants_file.parent.resolve())
    return list(dict.fromkeys(directories))


def _list_source_datasets(directory: Path) -> list[Path]:
    """List the local datasets that ``directory`` links to, or is nested in as a derivative."""
    links: object = {}
    with suppress(TdamciError, OSError):
        links = read_json(directory / "dataset_description.json").get("DatasetLinks")
    paths = []
    for link in links.values() if isinstance(links, dict) else ():
        if isinstance(link, str) and link.startswith("file:"):
            paths.append(directory / unquote(urlparse(link).path))
        elif isinstance(link, str) and "://" not in link:
            paths.append(directory / link)
    if directory.parent.name == "derivatives":
        paths.append(directory.parent.parent)
    return [path.resolve() for path in paths if os.path.isdir(path)]  # noqa: PTH112


def find_participants_file(settings: Settings) -> Path:
    """Return ``--participants-file``, else the table of the input or of its source dataset."""
    if settings.grouping.participants_file:
        return settings.grouping.participants_file
    for directory in list_table_directories(settings):
        if (path := directory / "participants.tsv").exists():
            return path
    raise MissingInputError(
        f"{settings.bids_dir / 'participants.tsv'}: no such file, or a link without content; name "
        "the participants table with --participants-file"
    )


def load_sessions(settings: Settings, subject_ids: Iterable[str]) -> dict[str, LocatedSessions]:
    """Read the sessions of ``subject_ids`` from their tables, else from the stored copy."""
    directories = list_table_directories(settings)
    return {
        subject_id: _load_subject_sessions(settings, directories, subject_id)
        for subject_id in subject_ids
    }


def store_sessions(settings: Settings, subject_ids: Iterable[str]) -> list[str]:
    """Copy what the group level needs of the sessions of ``subject_ids`` to the derivatives.

    A copy is removed only if its table was deleted from a dataset that is still there.

    Returns
    -------
    list of str
        A line for the console if any values are stored, else nothing.
    """
    store = settings.output_dir / STORE_DIRECTORY
    has_values = False
    for subject_id, located in load_sessions(settings, subject_ids).items():
        path = store / f"{subject_id}.json"
        if located.directory == store or located.sessions.error_message:
            continue
        rows = {label: _remove_identifiers(cells) for label, cells in located.sessions.rows.items()}
        if located.directory is None or not (rows or located.sessions.elapsed_days):
            path.unlink(missing_ok=True)
            continue
        document = {
            "Source": os.path.relpath(located.directory, settings.bids_dir),
            "Sessions": rows,
            "ElapsedDays": located.sessions.elapsed_days,
        }
        if not _has_content(path, document):
            write_json(path, document)
        has_values = True
    if not has_values:
        return []
    if not (store / "README").exists():
        write_text(store / "README", _README)
    return [
        f"The sessions tables are copied to {store}, without dates; see its README before sharing."
    ]


def _has_content(path: Path, document: object) -> bool:
    with suppress(OSError, ValueError):
        return bool(json.loads(path.read_bytes()) == document)
    return False


def _remove_identifiers(cells: dict[str, str]) -> dict[str, str]:
    """Return ``cells`` without dates, free text, names or contact details."""
    return {
        column: cell
        for column, cell in cells.items()
        if not _IDENTIFYING_COLUMN.search(column)
        and not _IDENTIFYING_CELL.search(cell)
        and len(cell) <= MAX_STORED_CELL_LENGTH
    }


def _load_subject_sessions(
    settings: Settings, directories: Sequence[Path], subject_id: str
) -> LocatedSessions:
    tables = {directory: list_session_tables(directory, subject_id) for directory in directories}
    # The first dataset with a sessions table, else the first with scans tables.
    directory = max(
        tables,
        key=lambda directory: (
            any(path.name.endswith("_sessions.tsv") for path in tables[directory]),
            bool(tables[directory]),
        ),
    )
    paths = tables[directory]
    stored_path = settings.output_dir / STORE_DIRECTORY / f"{subject_id}.json"
    is_readable = bool(paths) and all(os.access(path, os.R_OK) for path in paths)
    if not is_readable and stored_path.exists():
        source, sessions = _read_stored_sessions(stored_path)
        source_directory = settings.bids_dir / source
        has_files = any((source_directory / subject_id).glob("**/sub-*.*"))
        was_deleted = has_files and not list_session_tables(source_directory, subject_id)
        if not was_deleted:
            return LocatedSessions(sessions, stored_path.parent)
    return LocatedSessions(read_subject_sessions(paths), directory if paths else None)


def _read_stored_sessions(path: Path) -> tuple[str, SubjectSessions]:
    """Return the source dataset, relative to the input, and the sessions stored in ``path``."""
    document = read_json(path)
    try:
        return document["Source"], SubjectSessions(document["Sessions"], document["ElapsedDays"])
    except KeyError as error:
        raise InvalidDataError(
            f"{path}: lacks the field {error}; run the participant level again"
        ) from error
