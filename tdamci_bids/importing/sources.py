"""Collect the files to import, and the directory names that may identify their subjects."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path

from tdamci_bids import limits
from tdamci_bids.bids.entities import get_natural_sort_key
from tdamci_bids.errors import EmptySelectionError
from tdamci_bids.importing.formats import EXTENSIONS
from tdamci_bids.io.files import check_file_exists

MAX_FILES = 20 * limits.MAX_SUBJECTS

# The leftovers of macOS and Excel, and what DPABI, CONN, HALFpipe, XCP-D and C-PAC write beside
# the time series.
_OTHER_FILE = re.compile(
    r"^(\.|~\$|ROICorrelation_|ROI_OrderKey_|ROI_CenterOfMass_|DATA_Subject|dROI_|_list_)"
    r"|^sub-.*_(matrix|relmat|correlations|regressors|motion|outliers|desc-confounds_timeseries)\."
)
_MAX_BIDS_DEPTH = 3  # sub-*/ses-*/func


class SkipReason(StrEnum):
    """Why a file is skipped without an error; the values are for messages."""

    NOT_TIMESERIES = "not time series"
    CONN_CONDITION = "part of a Condition000 file"
    OTHER_FORMAT = "also saved in a preferred format"


def collect_files(
    arguments: Sequence[Path], tables: Sequence[Path]
) -> tuple[list[Path], dict[Path, SkipReason]]:
    """Collect the files of time series.

    Parameters
    ----------
    arguments
        Files, and directories to search recursively.
    tables
        The participants table and the lookup table, which may lie among the files.

    Returns
    -------
    files : list of Path
        In natural order.
    skipped_files : dict
        The reason for each other file.
    """
    paths = _expand_directories(arguments)
    resolved_tables = {table.resolve() for table in tables}
    paths_by_stem = defaultdict(list)
    skipped_files = {}
    for path in sorted(paths, key=lambda path: get_natural_sort_key(str(path))):
        all_conditions = path.with_name(re.sub(r"_Condition\d+", "_Condition000", path.name))
        if _OTHER_FILE.search(path.name) or path.resolve() in resolved_tables:
            skipped_files[path] = SkipReason.NOT_TIMESERIES
        elif all_conditions != path and all_conditions in paths:
            skipped_files[path] = SkipReason.CONN_CONDITION
        else:
            paths_by_stem[path.with_suffix("")].append(path)
    files = []
    for copies in paths_by_stem.values():
        preferred, *others = sorted(copies, key=_get_extension_rank)
        files.append(preferred)
        skipped_files |= dict.fromkeys(others, SkipReason.OTHER_FORMAT)
    if not files:
        raise EmptySelectionError(f"{arguments[0]}: holds no time series ({', '.join(EXTENSIONS)})")
    return files, skipped_files


def _expand_directories(arguments: Sequence[Path]) -> set[Path]:
    """Return the files among ``arguments``, and those with `EXTENSIONS` in its directories."""
    paths: set[Path] = set()
    for argument in arguments:
        check_file_exists(argument)
        if argument.is_dir():
            paths.update(path for path in argument.rglob("*") if path.suffix.lower() in EXTENSIONS)
        else:
            paths.add(argument)
    limits.check_limit(arguments[0], len(paths), "files", MAX_FILES)
    return paths


def _get_extension_rank(path: Path) -> int:
    """Return the index of the extension of ``path`` in `EXTENSIONS`; others come last."""
    extension = path.suffix.lower()
    return EXTENSIONS.index(extension) if extension in EXTENSIONS else len(EXTENSIONS)


def get_distinguishing_directories(files: Sequence[Path]) -> dict[Path, list[str]]:
    """Return for each of ``files`` the names of its directories below the common one.

    The names run from the innermost outwards, and include common ``sub-*`` and ``ses-*`` ones.
    """
    common_depth = len(Path(os.path.commonpath([path.parent for path in files])).parts)
    return {
        path: [
            name
            for depth, name in reversed(list(enumerate(path.parent.parts)))
            if depth >= common_depth
            or (depth >= common_depth - _MAX_BIDS_DEPTH and name.startswith(("sub-", "ses-")))
        ]
        for path in files
    }
