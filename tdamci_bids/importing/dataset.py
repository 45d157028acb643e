"""Import loose files: identify each file's scan, read it, and write the dataset."""

import logging
import re
import shutil
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tdamci_bids import __version__
from tdamci_bids.atlas import DOSENBACH, Atlas
from tdamci_bids.bids.atlases import load_atlas, write_atlas
from tdamci_bids.bids.entities import build_scan_name
from tdamci_bids.bids.participants import ParticipantsTable, read_participants
from tdamci_bids.bids.sidecars import MAX_REPETITION_TIME
from tdamci_bids.errors import InvalidDataError, TdamciError, UsageError
from tdamci_bids.importing.identifiers import ScanIdentifier, SubjectIndex, SubjectMatchError
from tdamci_bids.importing.orientation import Orientation
from tdamci_bids.importing.reader import TimeseriesReader
from tdamci_bids.importing.sources import SkipReason, collect_files, get_distinguishing_directories
from tdamci_bids.io.files import wrap_write_errors, write_json
from tdamci_bids.io.table_parser import normalize_column_name, parse_number
from tdamci_bids.io.tsv import write_records, write_rows
from tdamci_bids.outputs.timeseries_dataset import write_timeseries

log = logging.getLogger("tdamci")

_STAGING_DIRECTORY = ".importing"


@dataclass(frozen=True)
class ImportRequest:
    """The arguments of ``tdamci-import``, under the names of its options."""

    files: list[Path]
    participants: Path
    tr: str  # seconds, or a column of the participants table
    output: Path
    atlas: str = DOSENBACH
    regions_in: str | None = None
    regions: slice = field(default_factory=lambda: slice(None))
    id_column: str | None = None
    pattern: re.Pattern[str] | None = None
    dry_run: bool = False


class ImportedScan(NamedTuple):
    """A scan's name in the dataset, its source file, and how that was read."""

    name: str
    path: Path
    description: str


@dataclass
class ImportResult:
    """What became of each file, and the subjects of the table for whom none was imported."""

    scans: list[ImportedScan] = field(default_factory=list)
    errors: dict[Path, TdamciError] = field(default_factory=dict)
    skipped_files: dict[Path, SkipReason] = field(default_factory=dict)
    subjects_without_scans: list[str] = field(default_factory=list)


def import_timeseries(request: ImportRequest) -> ImportResult:
    """Import every file that can be read. The dataset appears only when all are done."""
    _check_output_directory(request.output)
    atlas = load_atlas(request.atlas)
    participants = read_participants(request.participants, ())
    participants.check_consistent(participants.columns)
    _check_repetition_time_argument(request.tr, participants)
    tables = [request.participants, Path(request.atlas).expanduser()]
    files, skipped_files = collect_files(request.files, tables)
    identifiers, errors = _identify_scans(request, participants, files)
    result = ImportResult(errors=errors, skipped_files=skipped_files)

    regions_in = Orientation(request.regions_in) if request.regions_in else None
    reader = TimeseriesReader(identifiers, atlas, regions_in, request.regions)
    log.info("Atlas %s: %d ROIs in %d networks.", atlas.label, len(atlas), len(atlas.members))
    for line in reader.describe_decisions():
        log.info("%s", line)

    staging_directory = request.output / _STAGING_DIRECTORY
    shutil.rmtree(staging_directory, ignore_errors=True)
    subject_ids = {}
    for path, identifier in identifiers.items():
        try:
            repetition_time = _get_repetition_time(request.tr, participants, identifier.row_id)
            runs = reader.read_file(path)
        except TdamciError as error:
            result.errors[path] = error
            continue
        subject_ids[identifier.row_id] = f"sub-{identifier.label}"
        for name, timeseries in zip(_build_scan_names(identifier, len(runs)), runs, strict=True):
            timing = f"{len(timeseries)} volumes at {repetition_time:g} s"
            description = f"{timing}; {reader.describe_run(path, timeseries)}"
            result.scans.append(ImportedScan(name, path, description))
            if not request.dry_run:
                sidecar = {"RepetitionTime": repetition_time}
                write_timeseries(staging_directory, name, atlas, timeseries, sidecar)
    result.subjects_without_scans = [row for row in participants.rows if row not in subject_ids]
    if result.scans and not request.dry_run:
        _write_description(staging_directory, atlas, result.scans)
        _write_participants(staging_directory, participants, subject_ids)
        _move_to_parent(staging_directory)
    return result


def _check_output_directory(directory: Path) -> None:
    """Require ``directory`` to be absent, or to hold only an unfinished import."""
    if directory.is_file() or any(path.name != _STAGING_DIRECTORY for path in directory.glob("*")):
        raise UsageError(f"{directory}: is not empty; choose a new directory")


def _require_column(participants: ParticipantsTable, name: str, flag: str) -> str:
    """Return the key of the column ``name``, which the option ``flag`` gave."""
    column = normalize_column_name(name)
    if column not in participants.columns:
        raise InvalidDataError(
            f"{participants.path}: has no column called {name} ({flag}); its columns are "
            f"{', '.join(dict.fromkeys(participants.columns))}"
        )
    return column


def _check_repetition_time_argument(argument: str, participants: ParticipantsTable) -> None:
    """Require ``argument`` to be seconds or a column of ``participants``."""
    seconds = parse_number(argument)
    if seconds is None:
        _require_column(participants, argument, "--tr")
    elif not 0 < seconds <= MAX_REPETITION_TIME:
        raise UsageError(
            f"--tr {argument}: give the repetition time in seconds, at most {MAX_REPETITION_TIME:g}"
        )


def _get_repetition_time(argument: str, participants: ParticipantsTable, row_id: str) -> float:
    """Return the repetition time of ``row_id`` in seconds, given the value of ``--tr``."""
    if seconds := parse_number(argument):
        return seconds
    cell = participants.rows[row_id].get(normalize_column_name(argument), "")
    seconds = parse_number(cell) or 0.0
    if not 0 < seconds <= MAX_REPETITION_TIME:
        raise InvalidDataError(
            f"{participants.path}: {argument} of {row_id} is {cell!r}; write it in seconds"
        )
    return seconds


def _build_subject_index(participants: ParticipantsTable, id_column: str | None) -> SubjectIndex:
    """Index ``participants`` by the column ``id_column``; by default by their ids."""
    column = _require_column(participants, id_column, "--id-column") if id_column else None
    if column is None or column == participants.id_column:
        ids = {row_id: row_id.removeprefix("sub-") for row_id in participants.rows}
    else:
        ids = {row_id: row[column] for row_id, row in participants.rows.items() if column in row}
    return SubjectIndex(ids, is_explicit=column is not None)


def _identify_scans(
    request: ImportRequest, participants: ParticipantsTable, files: list[Path]
) -> tuple[dict[Path, ScanIdentifier], dict[Path, TdamciError]]:
    """Return the scan of each of ``files`` that has its own, and an error for each other file."""
    index = _build_subject_index(participants, request.id_column)
    identifiers = {}
    errors: dict[Path, TdamciError] = {}
    for path, directories in get_distinguishing_directories(files).items():
        try:
            if request.pattern:
                identifiers[path] = index.identify_scan_by_pattern(path, request.pattern)
            else:
                identifiers[path] = index.identify_scan(path, directories)
        except SubjectMatchError as error:
            errors[path] = error
    errors |= _find_collisions(identifiers)
    return {path: value for path, value in identifiers.items() if path not in errors}, errors


def _find_collisions(identifiers: dict[Path, ScanIdentifier]) -> dict[Path, TdamciError]:
    """Reject all files that claim one scan, or whose rows and labels are not one to one."""
    scan_counts = Counter((scan.row_id, scan.session, scan.run) for scan in identifiers.values())
    subjects = {(scan.row_id, scan.label) for scan in identifiers.values()}
    row_counts = Counter(row_id for row_id, _ in subjects)
    label_counts = Counter(label.casefold() for _, label in subjects)
    errors: dict[Path, TdamciError] = {}
    for path, scan in identifiers.items():
        if scan_counts[scan.row_id, scan.session, scan.run] > 1:
            errors[path] = SubjectMatchError(
                f"{path}: another file is also {scan.row_id}'s; put ses- or run- in the names, or "
                "pass --pattern"
            )
        elif (
            not scan.label or max(row_counts[scan.row_id], label_counts[scan.label.casefold()]) > 1
        ):
            errors[path] = SubjectMatchError(
                f"{path}: {scan.row_id} cannot be told from a similar id; write the ids in full"
            )
    return errors


def _build_scan_names(identifier: ScanIdentifier, run_count: int) -> list[str]:
    """Return the names of a file's ``run_count`` runs, which are numbered if there are several."""
    runs = [identifier.run]
    if run_count > 1:
        runs = [f"{identifier.run or ''}{number:02d}" for number in range(1, run_count + 1)]
    names = []
    for run in runs:
        entities = {"sub": identifier.label, "ses": identifier.session, "task": "rest", "run": run}
        names.append(build_scan_name({key: value for key, value in entities.items() if value}))
    return names


def _write_description(directory: Path, atlas: Atlas, scans: list[ImportedScan]) -> None:
    """Write the dataset's description, its lookup table and the list of its ``scans``."""
    description = {
        "Name": "Imported ROI time series",
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "tdamci-import", "Version": __version__}],
    }
    write_json(directory / "dataset_description.json", description)
    write_atlas(directory, atlas)
    rows = [(scan.name, str(scan.path), scan.description) for scan in scans]
    write_rows(directory / "code" / "import.tsv", ("scan", "file", "reading"), rows)


def _write_participants(
    directory: Path, participants: ParticipantsTable, subject_ids: dict[str, str]
) -> None:
    """Copy ``participants``, with the dataset's ``subject_ids`` in place of the rows' own."""
    other_columns = [name for name in participants.columns if name != participants.id_column]
    records = [
        row | {"participant_id": subject_ids.get(row_id, row_id)}
        for row_id, row in participants.rows.items()
    ]
    columns = list(dict.fromkeys(["participant_id", *other_columns]))
    write_records(directory / "participants.tsv", columns, records)


def _move_to_parent(staging_directory: Path) -> None:
    """Move the dataset out of ``staging_directory``, the participants table last."""
    paths = sorted(staging_directory.iterdir(), key=lambda path: path.name == "participants.tsv")
    with wrap_write_errors(staging_directory.parent):
        for path in paths:
            path.rename(staging_directory.parent / path.name)
        staging_directory.rmdir()
