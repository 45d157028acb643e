"""The log of failed jobs: one file for each, so that concurrent jobs never clash, and a table."""

from contextlib import suppress
from pathlib import Path

from tdamci_bids.bids.entities import get_subject_id
from tdamci_bids.errors import InvalidDataError, MissingInputError
from tdamci_bids.io.files import read_text, write_text
from tdamci_bids.io.tsv import write_rows
from tdamci_bids.outputs.paths import get_failure_figure_path


def _get_log_path(output_directory: Path, name: str) -> Path:
    """Return the file that holds the error message of the scan or T1w ``name``."""
    return output_directory / "logs" / "failed" / f"{name}.txt"


def record_failure(output_directory: Path, name: str, error_message: str) -> None:
    """Record that the scan or T1w ``name`` failed with ``error_message``."""
    write_text(_get_log_path(output_directory, name), error_message + "\n")


def clear_failure(output_directory: Path, name: str) -> None:
    """Remove any record of a failure of the scan or T1w ``name``."""
    _get_log_path(output_directory, name).unlink(missing_ok=True)
    get_failure_figure_path(output_directory, name).unlink(missing_ok=True)


def read_failures(output_directory: Path) -> dict[str, str]:
    """Return the error message of each scan or T1w whose last attempt failed, by name."""
    error_messages = {}
    for path in sorted(output_directory.glob("logs/failed/sub-*.txt")):
        with suppress(MissingInputError, InvalidDataError):  # a concurrent job has removed it
            error_messages[path.stem] = read_text(path).strip()
    return error_messages


def write_failure_table(output_directory: Path) -> None:
    """Write ``logs/failures.tsv``, and again if a concurrent job changes the log meanwhile."""
    written_messages = None
    while (error_messages := read_failures(output_directory)) != written_messages:
        rows = [
            (get_subject_id(name), name, " ".join(message.split()))
            for name, message in error_messages.items()
        ]
        table_path = output_directory / "logs" / "failures.tsv"
        write_rows(table_path, ("participant_id", "scan", "reason"), rows)
        written_messages = error_messages
