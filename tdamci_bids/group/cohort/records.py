"""Gather all that is recorded about each subject, before anything is chosen or interpreted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from tdamci_bids.bids.entities import get_natural_sort_key, get_subject_id
from tdamci_bids.bids.participants import ParticipantsTable, read_participants
from tdamci_bids.bids.session_store import find_participants_file, load_sessions
from tdamci_bids.bids.sessions import SubjectSessions, Timeline
from tdamci_bids.errors import MissingInputError
from tdamci_bids.group.cohort.exclusion_list import read_exclusion_list
from tdamci_bids.group.cohort.subjects import Exclusion, ExclusionCode
from tdamci_bids.io.table_parser import normalize_column_name
from tdamci_bids.outputs.failures import read_failures
from tdamci_bids.outputs.readers import ScanDerivatives, find_scan_files
from tdamci_bids.settings import Settings


class SourceRow(NamedTuple):
    """A subject's cells from one file, which ``source`` names in error messages."""

    subject_id: str
    source: str
    cells: dict[str, str]


@dataclass(frozen=True)
class SubjectRecord:
    """A subject's row of the participants table, sessions and selected scans.

    ``exclusion`` is set if no scan of the subject can be used, whatever the question.
    """

    subject_id: str
    row: dict[str, str]
    scans: tuple[ScanDerivatives, ...] = ()
    sessions: SubjectSessions = field(default_factory=SubjectSessions)
    exclusion: Exclusion | None = None

    def get_cells(self, scan: ScanDerivatives) -> dict[str, str]:
        """Return the cells for ``scan``: its session's override the table's, then the sidecar's."""
        return _get_acquisition_cells(scan) | self.row | self.sessions.get_cells(scan.session)


@dataclass(frozen=True)
class CohortRecords:
    """The records of every subject in the participants table or in the derivatives.

    Attributes
    ----------
    table
        The participants table.
    subjects
        In natural order of their ids.
    excluded_scans
        The names of the scans that ``--exclude`` lists.
    session_directories
        The datasets, or the store, that sessions were read from.
    """

    table: ParticipantsTable
    subjects: tuple[SubjectRecord, ...]
    excluded_scans: frozenset[str] = frozenset()
    session_directories: tuple[Path, ...] = ()

    @cached_property
    def timeline(self) -> Timeline:
        """The order of each subject's sessions."""
        return Timeline(
            {record.subject_id: record.sessions for record in self.subjects},
            {
                record.subject_id: {scan.session for scan in record.scans}
                for record in self.subjects
            },
        )

    @property
    def scans(self) -> list[ScanDerivatives]:
        """The selected scans of all subjects."""
        return [scan for record in self.subjects for scan in record.scans]

    def iterate_table_rows(self, *, all_sessions: bool) -> Iterator[SourceRow]:
        """Yield the table rows of the usable subjects, for sessions with a scan or for all."""
        for record in self.subjects:
            if record.exclusion is None:
                yield SourceRow(record.subject_id, str(self.table.path), record.row)
                labels = record.sessions.rows if all_sessions else [s.session for s in record.scans]
                for label in dict.fromkeys(labels):
                    source = f"{record.subject_id}_sessions.tsv"
                    yield SourceRow(record.subject_id, source, record.sessions.get_cells(label))

    def iterate_sidecar_rows(self) -> Iterator[SourceRow]:
        """Yield the acquisition fields of each selected scan."""
        for scan in self.scans:
            yield SourceRow(scan.subject_id, scan.name, _get_acquisition_cells(scan))


def load_records(
    settings: Settings, scans: Sequence[ScanDerivatives], *, requires_table: bool = True
) -> CohortRecords:
    """Read the tables and the exclusion list that ``settings`` name for the selected ``scans``."""
    scans_by_subject: dict[str, list[ScanDerivatives]] = {}
    for scan in scans:
        scans_by_subject.setdefault(scan.subject_id, []).append(scan)
    output_directory = settings.output_dir
    failed_scans = set(read_failures(output_directory))
    subject_directories = [path for path in output_directory.glob("sub-*") if path.is_dir()]
    failed_ids = set(map(get_subject_id, failed_scans))
    known_ids = {*failed_ids, *scans_by_subject, *(path.name for path in subject_directories)}
    table = _read_table(settings, known_ids, requires_table=requires_table)

    excluded_scans: set[str] = set()
    if settings.grouping.exclude:
        processed = {files.scan for files in find_scan_files(output_directory, subject_directories)}
        scan_names = sorted({*processed, *failed_scans, *(scan.name for scan in scans)})
        excluded_scans = read_exclusion_list(
            settings.grouping.exclude, scan_names, {*known_ids, *table.rows}
        )

    located = load_sessions(settings, scans_by_subject)
    records = []
    for subject_id in sorted(
        {*table.rows, *scans_by_subject, *failed_ids}, key=get_natural_sort_key
    ):
        subject_scans = tuple(scans_by_subject.get(subject_id, ()))
        sessions = located[subject_id].sessions if subject_scans else SubjectSessions()
        exclusion = None
        if not subject_scans:
            exclusion = _explain_missing_scan(settings, subject_id, failed_ids)
        elif all(scan.name in excluded_scans for scan in subject_scans):
            exclusion = Exclusion(ExclusionCode.EXCLUSION_LIST.value, ExclusionCode.EXCLUSION_LIST)
        elif sessions.error_message:
            exclusion = Exclusion(sessions.error_message, ExclusionCode.UNREADABLE_SESSIONS)
        row = table.rows.get(subject_id, {})
        records.append(SubjectRecord(subject_id, row, subject_scans, sessions, exclusion))
    directories = dict.fromkeys(item.directory for item in located.values() if item.directory)
    return CohortRecords(table, tuple(records), frozenset(excluded_scans), tuple(directories))


def _read_table(
    settings: Settings, subject_ids: set[str], *, requires_table: bool
) -> ParticipantsTable:
    try:
        path = find_participants_file(settings)
    except MissingInputError:
        if requires_table:
            raise
        return ParticipantsTable(settings.bids_dir / "participants.tsv")
    return read_participants(path, subject_ids)


def _explain_missing_scan(settings: Settings, subject_id: str, failed_ids: set[str]) -> Exclusion:
    requested_labels = settings.selection.participant_label
    if requested_labels and subject_id.removeprefix("sub-") not in requested_labels:
        return Exclusion(ExclusionCode.NOT_SELECTED.value, ExclusionCode.NOT_SELECTED)
    if subject_id in failed_ids:
        return Exclusion("their scan failed (logs/failures.tsv)", ExclusionCode.SCAN_FAILED)
    return Exclusion(ExclusionCode.NO_SCAN.value, ExclusionCode.NO_SCAN)


def _get_acquisition_cells(scan: ScanDerivatives) -> dict[str, str]:
    fields = scan.metadata["Acquisition"]
    return {normalize_column_name(name): str(value) for name, value in fields.items()}
