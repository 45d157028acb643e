"""Decide once for a whole import whether the ROIs are the columns or the rows of its files."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import numpy as np

from tdamci_bids.array_types import FloatArray
from tdamci_bids.atlas import Atlas
from tdamci_bids.io.numeric_table import NumericTable
from tdamci_bids.io.region_matching import (
    MatchMethod,
    RegionMatch,
    describe_mismatch,
    is_region_labels,
    match_regions,
)
from tdamci_bids.io.timeseries_errors import TimeseriesError, TimeseriesErrorCode

# Thresholds of `infer_orientation`, as ratios to the variance that is left after centering both
# axes. A global signal has a ratio of about 0.01 to 3, far from both.
MIN_BASELINE_VARIANCE_RATIO = 30.0
MAX_CENTERED_VARIANCE_RATIO = 1e-6
# Lag-1 autocorrelations. Along the ROI axis, adjacent homotopic ROIs reach about 0.6.
MIN_TEMPORAL_AUTOCORRELATION = 0.65
MIN_AUTOCORRELATION_DIFFERENCE = 0.4
_MIN_INFERENCE_SIZE = 8

_REGIONS_IN_HINT = "pass --regions-in columns or --regions-in rows"


class Orientation(StrEnum):
    """The axis of a file's matrix that runs over the ROIs: the values of ``--regions-in``."""

    COLUMNS = "columns"
    ROWS = "rows"


@dataclass(frozen=True)
class FileLayout:
    """How one file's matrix can be read.

    Attributes
    ----------
    shape
        The numbers of rows and columns, without labels.
    matches
        The orientations that fit the atlas, each with its match of the ROIs within ``--regions``.
    is_settled
        Whether the format, the labels or ``--regions-in`` leave only one orientation.
    inferred_orientation
        The result of `infer_orientation`.
    mismatch
        Why the labels do not fit the atlas, if they do not.
    """

    shape: tuple[int, ...]
    matches: dict[Orientation, RegionMatch]
    is_settled: bool
    inferred_orientation: Orientation | None
    mismatch: str = ""

    def get_width(self, orientation: Orientation) -> int:
        """Return the length of the ROI axis under ``orientation``."""
        return self.shape[1 if orientation is Orientation.COLUMNS else 0]

    def get_volume_count(self, orientation: Orientation) -> int:
        """Return the length of the time axis under ``orientation``."""
        return self.shape[0 if orientation is Orientation.COLUMNS else 1]

    def describe_shape(self) -> str:
        """Format the shape for a message."""
        return f"{self.shape[0]} rows and {self.shape[1]} columns"


def orient_values(values: FloatArray, orientation: Orientation) -> FloatArray:
    """Return ``values`` with one row per volume."""
    return values if orientation is Orientation.COLUMNS else values.T


def inspect_layout(
    table: NumericTable, atlas: Atlas, requested: Orientation | None, span: slice
) -> FileLayout:
    """Match both axes of ``table`` to ``atlas``.

    ``requested`` is the value of ``--regions-in``, and ``span`` that of ``--regions``.
    """
    labels = {Orientation.COLUMNS: table.header, Orientation.ROWS: table.row_names}
    candidates = [requested] if requested else _list_possible_orientations(table)
    matches = {}
    for orientation in candidates:
        axis_labels = labels[orientation]
        match = match_regions(
            axis_labels and axis_labels[span],
            orient_values(table.values, orientation)[:, span].shape[1],
            atlas,
            allow_extra_columns=True,
            allow_offset=bool(span.start),
        )
        if match is not None:
            matches[orientation] = match
    labeled = [key for key, match in matches.items() if match.method is not MatchMethod.POSITION]
    labeled.sort(key=lambda key: matches[key].method is not MatchMethod.NAME)
    is_settled = len(candidates) == 1 or bool(labeled)
    mismatched_labels = labels[candidates[0]]
    return FileLayout(
        shape=table.values.shape,
        matches={labeled[0]: matches[labeled[0]]} if labeled else matches,
        is_settled=is_settled,
        inferred_orientation=None if is_settled else infer_orientation(table.values),
        mismatch="" if matches else describe_mismatch(mismatched_labels, atlas),
    )


def _list_possible_orientations(table: NumericTable) -> list[Orientation]:
    """List the orientations that the format and the kind of labels of ``table`` allow."""
    has_region_header = is_region_labels(table.header)
    has_region_row_names = is_region_labels(table.row_names)
    if table.has_region_columns or (has_region_header and not has_region_row_names):
        return [Orientation.COLUMNS]
    if has_region_row_names and not has_region_header:
        return [Orientation.ROWS]
    return list(Orientation)


def infer_orientation(values: FloatArray) -> Orientation | None:
    """Infer the ROI axis of the matrix ``values`` from the numbers; None if they do not show it.

    ROIs either have very different means or are all centered, and unlike the ROI axis, the time
    axis of filtered data is smooth.
    """
    values = values[np.nan_to_num(values).any(axis=1)]
    values = values[:, np.nan_to_num(values).any(axis=0) & np.isfinite(values).all(axis=0)]
    if min(values.shape) < _MIN_INFERENCE_SIZE:
        return None
    residuals = values - values.mean(axis=0)
    residuals -= residuals.mean(axis=1, keepdims=True)
    variance = residuals.var()
    if not variance > 0:
        return None
    ratios = {key: orient_values(values, key).mean(axis=0).var() / variance for key in Orientation}
    has_baselines = [key for key, ratio in ratios.items() if ratio > MIN_BASELINE_VARIANCE_RATIO]
    is_centered = [key for key, ratio in ratios.items() if ratio < MAX_CENTERED_VARIANCE_RATIO]
    for orientations in (has_baselines, is_centered):
        if len(orientations) == 1:
            return orientations[0]
    down_columns = np.mean(residuals[1:] * residuals[:-1]) / variance
    along_rows = np.mean(residuals[:, 1:] * residuals[:, :-1]) / variance
    is_smooth = max(down_columns, along_rows) >= MIN_TEMPORAL_AUTOCORRELATION
    if not is_smooth or abs(down_columns - along_rows) < MIN_AUTOCORRELATION_DIFFERENCE:
        return None
    return Orientation.COLUMNS if down_columns > along_rows else Orientation.ROWS


def select_orientations(
    layouts: Mapping[Path, FileLayout], atlas: Atlas
) -> tuple[dict[Path, Orientation], dict[Path, TimeseriesError]]:
    """Give the files that are not settled one orientation, and all unnamed columns one width.

    Returns
    -------
    orientations : dict
        For each file that can be read, a key of its ``matches``.
    errors : dict
        For each other file, why it cannot.
    """
    common_orientation, doubt = _select_common_orientation(layouts.values())
    orientations, errors = {}, {}
    for path, layout in layouts.items():
        if not layout.matches:
            errors[path] = _build_mismatch_error(path, layout, atlas)
        elif layout.is_settled:
            (orientations[path],) = layout.matches
        elif common_orientation in layout.matches and not doubt:
            orientations[path] = common_orientation
        else:
            cause = doubt or (
                f"the other files have the {len(atlas)} ROIs in {common_orientation}; check this "
                "file's ROIs, or transpose it"
            )
            errors[path] = TimeseriesError(
                f"{path}: has {layout.describe_shape()}, but {cause}",
                TimeseriesErrorCode.ORIENTATION,
            )
    errors |= _check_widths(layouts, orientations)
    return {path: value for path, value in orientations.items() if path not in errors}, errors


def _select_common_orientation(layouts: Collection[FileLayout]) -> tuple[Orientation, str]:
    """Return the orientation that most files need, and why it is in doubt, if it is."""
    supporters = {
        orientation: [layout for layout in layouts if list(layout.matches) == [orientation]]
        for orientation in Orientation
    }
    votes = [each.inferred_orientation for each in layouts if each.matches and not each.is_settled]
    inferred = next((key for key in Orientation if 2 * votes.count(key) > len(votes)), None)
    best = max(
        Orientation,
        key=lambda key: (
            bool(supporters[key]) and key is inferred,
            len(supporters[key]),
            sum(layout.get_volume_count(key) for layout in supporters[key]),
        ),
    )
    if not supporters[best]:
        return best, f"either axis could be the ROIs; {_REGIONS_IN_HINT}"
    if inferred is best:
        return best, ""
    # Files that fit both ways, or that have another number of ROIs on the other axis.
    volume_counts = {layout.get_volume_count(best) for layout in supporters[best]}
    doubt_count = sum(
        len(layout.matches) > 1
        or (not layout.matches and layout.get_volume_count(best) in volume_counts)
        for layout in layouts
    )
    min_margin = 0 if best is Orientation.COLUMNS else 1
    if inferred is None and len(supporters[best]) - doubt_count >= min_margin:
        return best, ""
    return best, (
        f"the {best}, whose number fits the atlas, may be volumes, judging by the values and the "
        f"other files; pass the right --atlas, or --regions-in {best} if they are ROIs"
    )


def _check_widths(
    layouts: Mapping[Path, FileLayout], orientations: Mapping[Path, Orientation]
) -> dict[Path, TimeseriesError]:
    """Reject unlabeled files of an unusual width, in which ``--regions`` selects other ROIs."""
    widths = {
        path: layouts[path].get_width(orientation)
        for path, orientation in orientations.items()
        if layouts[path].matches[orientation].method is MatchMethod.POSITION
    }
    counts = Counter(widths.values())
    summary = ", ".join(f"{count} with {width}" for width, count in counts.most_common())
    return {
        path: TimeseriesError(
            f"{path}: has {width} ROIs, and the files differ in that ({summary}), so --regions may "
            "select other ROIs in it; import the files of each width separately",
            TimeseriesErrorCode.WIDTH,
        )
        for path, width in widths.items()
        if 2 * counts[width] <= len(widths)
    }


def _build_mismatch_error(path: Path, layout: FileLayout, atlas: Atlas) -> TimeseriesError:
    """Build the error for a file that fits ``atlas`` in no orientation."""
    regions = f"the {len(atlas)} ROIs of the atlas {atlas.label}"
    cause = f"neither axis matches {regions}"
    if layout.mismatch:
        cause = f"its labels do not match {regions}: {layout.mismatch}"
    elif layout.is_settled:
        cause = f"its ROI axis, which its format or --regions-in gives, does not match {regions}"
    return TimeseriesError(
        f"{path}: has {layout.describe_shape()}, and {cause}; pass the lookup table of the file's "
        "ROIs as --atlas, or choose --regions FIRST-LAST",
        TimeseriesErrorCode.ATLAS_MISMATCH,
    )
