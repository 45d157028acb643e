"""The ``tdamci-import`` command."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tdamci_bids.cli.error_handling import log, run_with_error_handling
from tdamci_bids.cli.parser import add_version
from tdamci_bids.errors import InvalidDataError

_MAX_LISTED_FILES = 4
_MAX_LISTED_SUBJECTS = 20


def _parse_path(text: str) -> Path:
    """Return ``text`` as an absolute path."""
    return Path(text).expanduser().absolute()


def _parse_span(text: str) -> slice:
    """Convert ``FIRST-LAST``, counted from 1 and inclusive, to a slice."""
    match = re.fullmatch(r"([1-9]\d*)[-:](\d+)", text)
    if not match or int(match[1]) > int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not FIRST-LAST, counting from 1")
    return slice(int(match[1]) - 1, int(match[2]))


def _parse_pattern(text: str) -> re.Pattern[str]:
    """Compile the regular expression ``text``, which must have a group called ``sub``."""
    try:
        pattern = re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(str(error)) from error
    if "sub" not in pattern.groupindex:
        raise argparse.ArgumentTypeError("needs a group called sub, as in 'P(?P<sub>[0-9]+)'")
    return pattern


def build_parser() -> argparse.ArgumentParser:
    """Build the parser of ``tdamci-import``."""
    parser = argparse.ArgumentParser(
        prog="tdamci-import",
        description="Convert loose files of ROI time series into a dataset that tdamci reads.",
        argument_default=argparse.SUPPRESS,
    )
    parser.add_argument(
        "files",
        nargs="+",
        type=_parse_path,
        help=".csv, .tsv, .txt, .1D, .npy or .mat files, or directories",
    )
    parser.add_argument(
        "--participants",
        required=True,
        type=_parse_path,
        metavar="TABLE",
        help="the participants table",
    )
    parser.add_argument(
        "--tr",
        required=True,
        metavar="SECONDS",
        help="the repetition time, or the table's column of them",
    )
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        type=_parse_path,
        metavar="DATASET",
        help="a new or empty directory",
    )
    parser.add_argument(
        "--atlas",
        metavar="NAME_OR_TABLE",
        help="Dosenbach2010 (the default), Seitzman2018, or a lookup table with a network column",
    )
    parser.add_argument(
        "--regions-in",
        choices=("columns", "rows"),
        help="the axis of the ROIs, where the files do not show it",
    )
    parser.add_argument(
        "--regions",
        type=_parse_span,
        metavar="FIRST-LAST",
        help="the atlas's part of a file that joins several atlases",
    )
    parser.add_argument(
        "--id-column", metavar="COLUMN", help="the table's column of the ids that file names use"
    )
    parser.add_argument(
        "--pattern",
        type=_parse_pattern,
        metavar="REGEX",
        help="finds the groups sub, ses and run in each path",
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="show what is matched, and write nothing"
    )
    add_version(parser)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with ``arguments``, and return its exit code."""
    options = vars(build_parser().parse_args(arguments))
    return run_with_error_handling("tdamci-import", lambda: _run_import(options))


def _run_import(options: dict[str, Any]) -> int:
    """Import with the parsed ``options``, log the result, and return the exit code."""
    from tdamci_bids.importing.dataset import ImportRequest, import_timeseries
    from tdamci_bids.report.templating import format_list

    request = ImportRequest(**options)
    result = import_timeseries(request)
    for scan in result.scans:
        log.info("%s -> %s (%s)", scan.path, scan.name, scan.description)
    for reason in dict.fromkeys(result.skipped_files.values()):
        names = [path.name for path, other in result.skipped_files.items() if other is reason]
        log.info("Skipped (%s): %s", reason, format_list(names, _MAX_LISTED_FILES))
    if result.subjects_without_scans and result.scans:
        subject_list = format_list(result.subjects_without_scans, _MAX_LISTED_SUBJECTS)
        log.info("In the table, with no time series: %s", subject_list)
    for error in result.errors.values():
        log.error("Not imported: %s", error)
    if not result.scans:
        raise InvalidDataError(f"none of the {len(result.errors)} files could be imported")
    log.info(
        "%s %d scans into %s; %d files failed.",
        "Would import" if request.dry_run else "Imported",
        len(result.scans),
        request.output,
        len(result.errors),
    )
    return 1 if result.errors else 0
