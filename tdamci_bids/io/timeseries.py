"""Read ROI time series from text with one row per volume and one column per ROI."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tdamci_bids import limits
from tdamci_bids.array_types import FloatArray
from tdamci_bids.atlas import Atlas
from tdamci_bids.errors import InvalidDataError
from tdamci_bids.io.files import read_text
from tdamci_bids.io.numeric_table import read_numeric_table
from tdamci_bids.io.region_matching import (
    MatchMethod,
    describe_mismatch,
    match_regions,
    separate_numeric_labels,
)
from tdamci_bids.io.timeseries_errors import TimeseriesError, TimeseriesErrorCode
from tdamci_bids.io.tsv import MISSING, unescape_cell

_MIN_MATRIX_SIZE = 3
_MIN_CONSTANT_ROW_LENGTH = 5


def read_output_timeseries(path: Path, region_names: Sequence[str]) -> FloatArray:
    """Read ROI time series that tdamci wrote.

    Parameters
    ----------
    path
        A TSV file. Any deviation from the writer's format raises `InvalidDataError`.
    region_names
        The expected header.

    Returns
    -------
    FloatArray
        Shape ``(n_volumes, n_regions)``.
    """
    stream = io.StringIO(read_text(path), newline="")
    try:
        header = list(map(unescape_cell, next(csv.reader(stream, delimiter="\t"), [])))
        lines = stream.read().replace(MISSING, "nan").splitlines()
        if header != list(region_names) or not lines:
            raise ValueError("it is empty, or its header is not the atlas's")
        values = np.loadtxt(lines, delimiter="\t", ndmin=2, comments=None)
        if values.shape != (len(lines), len(header)):
            raise ValueError(f"its {len(lines)} rows do not all have {len(header)} values")
    except (ValueError, csv.Error) as error:
        raise InvalidDataError(
            f"{path}: damaged or changed ({error}); run the participant level again"
        ) from error
    return values


def read_timeseries(path: Path, atlas: Atlas, default_header: Sequence[str] = ()) -> FloatArray:
    """Read ROI time series that a user or another program wrote.

    Parameters
    ----------
    path
        Delimited text whose header names or numbers the ROIs.
    atlas
        The ROIs that the file must have, in any order.
    default_header
        The column labels if the file has no header.

    Returns
    -------
    FloatArray
        Shape ``(n_volumes, n_regions)``, in the atlas's order.
    """
    return read_matched_timeseries(path, atlas, default_header)[0]


def read_matched_timeseries(
    path: Path, atlas: Atlas, default_header: Sequence[str] = ()
) -> tuple[FloatArray, MatchMethod]:
    """Call `read_timeseries`, and also return how the columns were matched."""
    table = separate_numeric_labels(read_numeric_table(path), atlas)
    volume_count, column_count = table.values.shape
    limits.check_limit(path, volume_count, "volumes", limits.MAX_VOLUMES)
    check_not_connectivity_matrix(path, table.values)
    header = table.header or default_header
    if not header:
        raise TimeseriesError(
            f"{path}: has no header; add one with the lookup table's names or indices, list them "
            "under Columns in the sidecar, or use tdamci-import",
            TimeseriesErrorCode.NO_HEADER,
        )
    match = match_regions(header, column_count, atlas) if len(header) == column_count else None
    if match is None:
        cause = describe_mismatch(header, atlas)
        if len(header) != column_count:
            cause = f"it has no header, and {len(header)} columns were expected"
        raise TimeseriesError(
            f"{path}: its {column_count} columns do not match the {len(atlas)} ROIs of the atlas "
            f"{atlas.label}: {cause}; pass --atlas the lookup table of these ROIs",
            TimeseriesErrorCode.ATLAS_MISMATCH,
        )
    return table.values[:, match.columns], match.method


def check_not_connectivity_matrix(path: Path, values: FloatArray) -> None:
    """Raise `TimeseriesError`, naming ``path``, if ``values`` is symmetric or triangular."""
    if len(values) != values.shape[1] or len(values) < _MIN_MATRIX_SIZE:
        return
    filled = np.nan_to_num(values, posinf=0, neginf=0)
    upper, lower = np.triu(filled, 1), np.tril(filled, -1).T
    if upper.any() != lower.any() or (upper.any() and np.allclose(upper, lower, rtol=1e-3)):
        raise TimeseriesError(
            f"{path}: is a correlation or covariance matrix ({len(values)} x {len(values)}, "
            "symmetric or triangular), not time series; give the ROI time series behind it",
            TimeseriesErrorCode.CONNECTIVITY_MATRIX,
        )


def censor_constant_volumes(values: FloatArray) -> FloatArray:
    """Set to NaN the rows of ``values`` in which all ROIs are zero, or share another value.

    Programs fill scrubbed and padded volumes like this. ``values`` has the shape
    ``(n_volumes, n_regions)``.
    """
    maxima = np.fmax.reduce(values, axis=1)
    is_constant = maxima == np.fmin.reduce(values, axis=1)
    is_long = np.sum(~np.isnan(values), axis=1) >= _MIN_CONSTANT_ROW_LENGTH
    is_censored = is_constant & (is_long | (maxima == 0))
    return values if is_censored.all() else np.where(is_censored[:, None], np.nan, values)
