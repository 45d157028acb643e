"""Locate a dataset's subject directories, and explain the layouts that cannot be read."""

import re
from pathlib import Path
from typing import Any

from tdamci_bids.bids.query import list_functional_files
from tdamci_bids.errors import EmptySelectionError, InvalidDataError, TdamciError
from tdamci_bids.io.files import read_json

_HALFPIPE_DERIVATIVES = Path("derivatives", "halfpipe")
_MAX_SUGGESTIONS = 5


def read_description(bids_directory: Path) -> dict[str, Any]:
    """Return ``dataset_description.json``; nothing if it is invalid, which validation reports."""
    try:
        return read_json(bids_directory / "dataset_description.json")
    except TdamciError:
        return {}


def is_generated_by(bids_directory: Path, pattern: str) -> bool:
    """Return whether the first name in GeneratedBy matches the regular expression ``pattern``."""
    programs = read_description(bids_directory).get("GeneratedBy")
    if not isinstance(programs, list) or not programs or not isinstance(programs[0], dict):
        return False
    return bool(re.match(pattern, str(programs[0].get("Name")), re.IGNORECASE))


def find_data_directory(bids_directory: Path) -> Path:
    """Return the directory that holds the ``sub-*`` directories.

    That is ``bids_directory`` itself, or the derivatives in a working directory of HALFpipe.
    """
    if _is_cpac_output(bids_directory):
        raise InvalidDataError(
            f"{bids_directory}: C-PAC's output cannot be read in place. Run tdamci-import on its "
            "*_desc-Mean_timeseries.1D files of one atlas and one nuisance regression"
        )
    for directory in (bids_directory, bids_directory / _HALFPIPE_DERIVATIVES):
        if _find_subject_directory(directory):
            return directory
    nested_datasets = [
        str(directory)
        for pattern in ("*/", "derivatives/*/")  # such as fMRIPrep's legacy layout
        for directory in sorted(bids_directory.glob(pattern))
        if not directory.name.startswith(".")
        and directory.name != "freesurfer"
        and _find_subject_directory(directory)
    ]
    hint = " or ".join(nested_datasets[:_MAX_SUGGESTIONS]) or "the top directory of a BIDS dataset"
    raise EmptySelectionError(f"{bids_directory}: has no sub-* directories; give {hint}")


def _find_subject_directory(directory: Path) -> Path | None:
    """Return any ``sub-*`` directory in ``directory``."""
    return next(directory.glob("sub-*/"), None)


def _is_cpac_output(directory: Path) -> bool:
    """Return whether ``directory`` is, or contains, a pipeline directory of C-PAC."""
    if is_generated_by(directory, "c-?pac"):
        return True
    subject_directory = _find_subject_directory(directory)
    if subject_directory is None:
        directories = ("pipeline_*/", "output/pipeline_*/", "cpac_*/", "output/cpac_*/")
        return any(any(directory.glob(pattern)) for pattern in directories)
    patterns = ("*_desc-Mean*_timeseries.1D", "*_space-template_*", "*_reg-*_desc-preproc_bold.*")
    return any(subject_directory.glob("roi_timeseries/")) or any(
        list_functional_files([subject_directory], pattern) for pattern in patterns
    )
