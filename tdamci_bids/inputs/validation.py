"""BIDS validation of the files that a run reads."""

from pathlib import Path

from tdamci_bids.errors import InvalidBidsError, TdamciError
from tdamci_bids.inputs.base import Dataset
from tdamci_bids.io.files import read_json

_MAX_LISTED_ERRORS = 10


def validate_dataset(bids_directory: Path, dataset: Dataset) -> list[str]:
    """Validate the dataset's description, and the names and sidecars of the selected files.

    Returns
    -------
    list of str
        Notes on violations that do not affect the results.

    Raises
    ------
    InvalidBidsError
        For any other violation.
    """
    from bids_validator import BIDSValidator

    errors = _list_description_errors(bids_directory / "dataset_description.json")
    sources = [source for scan in dataset.scans for source in scan.sources]
    for path in (*dataset.t1ws, *(source.path for source in sources)):
        if not BIDSValidator.is_bids(f"/{path.relative_to(bids_directory).as_posix()}"):
            errors.append(f"{path}: its name or directory is not valid BIDS")
    missing_task_name_count = 0
    for source in sources:
        try:
            metadata = source.read_metadata()
            if "VolumeTiming" not in metadata.fields:  # valid BIDS; only that scan fails, later
                metadata.get_repetition_time()
        except TdamciError as error:
            errors.append(str(error))
        else:
            missing_task_name_count += "TaskName" not in metadata.fields
    if errors:
        raise InvalidBidsError(_format_errors(bids_directory, list(dict.fromkeys(errors))))
    if missing_task_name_count:
        return [f"{missing_task_name_count} BOLD sidecars have no TaskName; it is not needed."]
    return []


def _list_description_errors(path: Path) -> list[str]:
    """List the errors of the ``dataset_description.json`` at ``path``."""
    try:
        description = read_json(path)
    except TdamciError as error:
        return [str(error)]
    return [f"{path}: has no {name}" for name in ("Name", "BIDSVersion") if name not in description]


def _format_errors(bids_directory: Path, errors: list[str]) -> str:
    """Format the first of ``errors`` and the remedy as one message."""
    lines = [f"{bids_directory} is not valid BIDS:", *errors[:_MAX_LISTED_ERRORS]]
    if len(errors) > _MAX_LISTED_ERRORS:
        lines.append(f"and {len(errors) - _MAX_LISTED_ERRORS} more")
    hint = "Correct this, or pass --skip-bids-validation to process what can be read."
    return "\n  ".join(lines) + f"\n{hint}"
