"""Read every file of an import with one orientation and one ROI order."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path

import numpy as np

from tdamci_bids import limits
from tdamci_bids.array_types import FloatArray
from tdamci_bids.atlas import Atlas
from tdamci_bids.errors import TdamciError
from tdamci_bids.features.timeseries import get_sample_mask
from tdamci_bids.importing.formats import read_runs
from tdamci_bids.importing.orientation import (
    FileLayout,
    Orientation,
    inspect_layout,
    orient_values,
    select_orientations,
)
from tdamci_bids.inputs.region_order import (
    RegionOrder,
    compute_order_evidence,
    list_region_orders,
    sample_scans,
)
from tdamci_bids.io.numeric_table import NumericTable
from tdamci_bids.io.region_matching import MatchMethod, RegionMatch, separate_numeric_labels
from tdamci_bids.io.timeseries import censor_constant_volumes, check_not_connectivity_matrix
from tdamci_bids.io.timeseries_errors import TimeseriesError, TimeseriesErrorCode


class TimeseriesReader:
    """The files of an import. Construction reads them all, to decide how to interpret them.

    Parameters
    ----------
    paths
        The files.
    atlas
        The ROIs that they must have.
    regions_in
        The value of ``--regions-in``.
    span
        The value of ``--regions``.
    """

    def __init__(
        self, paths: Collection[Path], atlas: Atlas, regions_in: Orientation | None, span: slice
    ) -> None:
        self._atlas = atlas
        self._span = span
        self._errors: dict[Path, TdamciError] = {}
        self._layouts: dict[Path, FileLayout] = {}
        for path in paths:
            try:
                table = self._read_tables(path)[0]
                check_not_connectivity_matrix(path, table.values)
                self._layouts[path] = inspect_layout(table, atlas, regions_in, span)
            except TdamciError as error:
                self._errors[path] = error
        self._orientations, orientation_errors = select_orientations(self._layouts, atlas)
        self._errors |= orientation_errors
        self._orders = list_region_orders(atlas)
        unlabeled_paths = [path for path in self._orientations if self._is_unlabeled(path)]
        self._evidence = compute_order_evidence(
            (self._read_matched_runs(path)[0] for path in sample_scans(unlabeled_paths)),
            atlas,
            self._orders,
        )
        self._order = self._evidence.find_decisive_order() or RegionOrder.TABLE

    def read_file(self, path: Path) -> list[FloatArray]:
        """Return the runs in ``path``, each ``(n_volumes, n_regions)`` in the atlas's order."""
        if path in self._errors:
            raise self._errors[path]
        runs = self._read_matched_runs(path)
        for timeseries in runs:
            limits.check_limit(path, len(timeseries), "volumes", limits.MAX_VOLUMES)
        if not self._is_unlabeled(path):
            return runs
        if len(self._orders) > 1:
            self._check_order(path, runs)
        return [timeseries[:, self._orders[self._order]] for timeseries in runs]

    def describe_run(self, path: Path, timeseries: FloatArray) -> str:
        """Describe how ``timeseries``, a run of ``path``, was read."""
        orientation = self._orientations[path]
        method = self._get_match(path).method
        order = f"in {self._order}" if method is MatchMethod.POSITION else method
        text = f"ROIs in {orientation}, {order}"
        if unused_count := self._layouts[path].get_width(orientation) - len(self._atlas):
            text += f"; {unused_count} other {orientation} not used"
        if censored_count := np.sum(~get_sample_mask(timeseries)):
            text += f"; {censored_count} missing, zero or constant volumes censored"
        return text

    def describe_decisions(self) -> list[str]:
        """Describe the orientation and the ROI order of the files that can be read."""
        counts = Counter(
            (orientation, self._get_match(path).method)
            for path, orientation in self._orientations.items()
        )
        lines = [
            f"Orientation: ROIs in {orientation}, matched {method} ({count} of the files)."
            for (orientation, method), count in counts.items()
        ]
        if any(method is MatchMethod.POSITION for _, method in counts):
            line = f"ROI order: {self._order} ({self._evidence.describe_contrasts()})."
            if self._evidence.contrasts and self._evidence.find_decisive_order() is None:
                line += " The data do not confirm this order; check it."
            lines.append(line)
        return lines

    def _read_tables(self, path: Path) -> list[NumericTable]:
        """Read the runs in ``path``, without numeric labels among the values."""
        return [separate_numeric_labels(table, self._atlas) for table in read_runs(path)]

    def _get_match(self, path: Path) -> RegionMatch:
        """Return the match of ``path`` under its orientation."""
        return self._layouts[path].matches[self._orientations[path]]

    def _is_unlabeled(self, path: Path) -> bool:
        """Return whether only their positions identify the ROIs of ``path``."""
        return self._get_match(path).method is MatchMethod.POSITION

    def _read_matched_runs(self, path: Path) -> list[FloatArray]:
        """Read the matched columns of each run in ``path``, before any reordering."""
        runs = []
        for table in self._read_tables(path):
            values = orient_values(table.values, self._orientations[path])[:, self._span]
            runs.append(censor_constant_volumes(values[:, self._get_match(path).columns]))
        return runs

    def _check_order(self, path: Path, runs: list[FloatArray]) -> None:
        """Reject ``runs`` if the import's ROI order is ambiguous, or clearly not theirs."""
        evidence = compute_order_evidence(runs, self._atlas, self._orders)
        file_order = evidence.find_decisive_order()
        if file_order not in (None, self._order):
            raise TimeseriesError(
                f"{path}: appears to be in {file_order}, unlike the other files "
                f"({evidence.describe_contrasts()}); add a header of ROI names",
                TimeseriesErrorCode.REGION_ORDER,
            )
        if RegionOrder.INDEX in self._orders and self._evidence.find_decisive_order() is None:
            raise TimeseriesError(
                f"{path}: its ROIs have no names, and the lookup table is not sorted by index, so "
                "either order could be the file's; sort the table by index, or delete its index "
                "column if its rows are in the file's order",
                TimeseriesErrorCode.REGION_ORDER,
            )
