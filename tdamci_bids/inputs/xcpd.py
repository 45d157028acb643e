"""Read what XCP-D keeps beside a run's time series: repetition time, motion and censoring."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tdamci_bids.array_types import FloatArray
from tdamci_bids.bids.entities import get_scan_name, parse_entities
from tdamci_bids.errors import InvalidDataError, TdamciError
from tdamci_bids.inputs.base import Scan, Source
from tdamci_bids.inputs.layouts import is_generated_by
from tdamci_bids.io.numeric_table import read_named_columns, read_numeric_table

# XCP-D's --combine-runs joins the files that differ only in these entities.
_CONCATENATED_ENTITIES = {"run", "dir"}
# Since --censor-between, "denoising" holds the mask that was applied. The exact_N columns are
# random subsamples for connectivity matrices.
_OUTLIER_COLUMNS = ("denoising", "framewise_displacement")


def find_xcpd_scan(source: Source) -> Scan:
    """Build the scan of ``source``; it inherits from the sidecar of the denoised BOLD."""
    siblings = sorted(
        path for path in source.path.parent.glob("sub-*") if get_scan_name(path) == source.name
    )
    bold_sidecar = _find_file(siblings, "_desc-denoised_bold.json", "_desc-interpolated_bold.json")
    if bold_sidecar:
        source = replace(source, sidecars=(bold_sidecar, *source.sidecars))
    return Scan(
        sources=(source,),
        confounds=_find_file(siblings, "_motion.tsv"),
        outliers=_find_file(siblings, "_outliers.tsv"),
    )


def _find_file(paths: Sequence[Path], *suffixes: str) -> Path | None:
    """Return the first of ``paths`` that ends in one of ``suffixes``."""
    return next((path for path in paths if path.name.endswith(suffixes)), None)


def find_concatenated_files(bids_directory: Path, paths: Sequence[Path]) -> set[Path]:
    """Return those of the time-series files ``paths`` that join other ones.

    Such a file has the entities of its parts except ``run`` and ``dir``. Unless XCP-D generated
    ``bids_directory``, it must also be as long as two or more parts together.
    """
    groups = defaultdict(list)
    for path in paths:
        entities = parse_entities(path).items()
        groups[frozenset(e for e in entities if e[0] not in _CONCATENATED_ENTITIES)].append(path)
    is_xcpd = is_generated_by(bids_directory, "xcp")
    concatenated_files = set()
    for group in groups.values():
        for path in group:
            entities = parse_entities(path).items()
            parts = [other for other in group if entities < parse_entities(other).items()]
            if parts and (is_xcpd or _has_total_length(path, parts)):
                concatenated_files.add(path)
    return concatenated_files


def _has_total_length(path: Path, parts: list[Path]) -> bool:
    """Return whether ``path`` has as many rows as the two or more files ``parts`` together."""
    try:
        row_count, *part_counts = (len(read_numeric_table(file).values) for file in (path, *parts))
    except TdamciError:  # that scan fails when it is processed
        return False
    return len(parts) > 1 and row_count == sum(part_counts)


def read_mean_displacement(path: Path) -> float | None:
    """Return the mean framewise displacement in mm of the motion table ``path``, if it has one."""
    displacement = read_named_columns(path).get("framewise_displacement")
    if displacement is None or np.isnan(displacement[1:]).all():
        return None
    return round(float(np.nanmean(displacement[1:])), 6)


def apply_outlier_mask(values: FloatArray, path: Path) -> FloatArray:
    """Give ``values`` a row of NaN for each outlier, whether XCP-D removed or interpolated it.

    Parameters
    ----------
    values
        Shape ``(n_volumes, n_regions)``.
    path
        The run's ``*_outliers.tsv``.
    """
    columns = read_named_columns(path)
    name = next((name for name in _OUTLIER_COLUMNS if name in columns), None)
    if name is None:
        raise InvalidDataError(f"{path}: has no framewise_displacement column of outlier flags")
    sample_mask = columns[name] == 0
    if len(values) not in (len(sample_mask), sample_mask.sum()):
        raise InvalidDataError(
            f"{path}: keeps {sample_mask.sum()} of {len(sample_mask)} volumes, but the time series "
            f"has {len(values)}; check that both are from one run of XCP-D"
        )
    censored = np.full((len(sample_mask), values.shape[1]), np.nan)
    censored[sample_mask] = values[sample_mask] if len(values) == len(sample_mask) else values
    return censored
