"""Load a cohort's derivatives as arrays and tables."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from tdamci_bids.array_types import FloatArray
from tdamci_bids.atlas import Atlas
from tdamci_bids.errors import EmptySelectionError
from tdamci_bids.features.registry import FEATURE_SETS
from tdamci_bids.io.tsv import read_output_table
from tdamci_bids.outputs.group_files import GroupFiles
from tdamci_bids.outputs.group_readers import StoredAnalysis
from tdamci_bids.outputs.readers import ScanDerivatives, get_common_settings, load_scan_derivatives


@dataclass(frozen=True)
class Derivatives:
    """A cohort's derivatives. Every array follows the rows of ``scans``, and is read on first use.

    NaN marks a missing ROI, a censored volume, or a pair that was not computed.

    Attributes
    ----------
    atlas
        The ROIs' ``names`` and ``networks``; ``members`` maps a network to its column indices.
    scans
        One row per scan: subject, length and motion; with an analysis, also the group.
    settings
        The participant level's settings.
    tables
        The analysis's result tables by name; empty without an analysis.
    """

    atlas: Atlas
    scans: pd.DataFrame
    settings: dict[str, object]
    tables: dict[str, pd.DataFrame]
    _scan_derivatives: list[ScanDerivatives]
    _analysis: StoredAnalysis | None

    @cached_property
    def series(self) -> list[FloatArray]:
        """Each scan's time series ``(n_volumes, n_regions)``, at full length and before scaling."""
        return [scan.load_timeseries(self.atlas) for scan in self._scan_derivatives]

    @cached_property
    def wasserstein(self) -> FloatArray:
        """Shape ``(n_scans, 3, n_regions, n_regions)``: H0, H1 and H2, at full scan length."""
        dimensions = FEATURE_SETS["rips"].dimensions
        return np.array(
            [
                _read_matrices(map(scan.files.get_wasserstein_path, dimensions))
                for scan in self._scan_derivatives
            ]
        )

    @cached_property
    def graphs(self) -> FloatArray:
        """Shape ``(n_scans, n_regions, n_regions)``: the positive graphs."""
        return _read_matrices(scan.files.graph for scan in self._scan_derivatives)

    @cached_property
    def rips_diagrams(self) -> pd.DataFrame:
        """Every Rips bar, indexed by scan."""
        return _read_diagrams({scan.name: scan.files.rips for scan in self._scan_derivatives})

    @cached_property
    def graph_diagrams(self) -> pd.DataFrame:
        """Every graph bar, indexed by scan."""
        paths = {scan.name: scan.files.graph_diagrams for scan in self._scan_derivatives}
        return _read_diagrams(paths)

    @cached_property
    def features(self) -> pd.DataFrame:
        """The analysis's ``features.tsv.gz``: every usable scan's measures at the common length."""
        if self._analysis is None or self._analysis.features is None:
            raise EmptySelectionError(
                "features need load_cohort(output_dir, analysis=NAME), for a group analysis by "
                "tdamci 0.2.0 or later"
            )
        return self._analysis.features


def _read_matrices(paths: Iterable[Path]) -> FloatArray:
    """Stack the matrices in ``paths``."""
    return np.array([read_output_table(path).to_numpy(float) for path in paths])


def _read_diagrams(paths: dict[str, Path]) -> pd.DataFrame:
    """Concatenate the tables in ``paths``, indexed by their keys."""
    tables = {name: read_output_table(path, ["network"]) for name, path in paths.items()}
    return pd.concat(tables, names=["scan"]).droplevel(1)


def load_cohort(
    output_dir: str | PathLike[str], analysis: str | None = None, atlas: str | None = None
) -> Derivatives:
    """Open the derivatives of the participant level.

    Parameters
    ----------
    output_dir
        The output directory of ``tdamci``.
    analysis
        The name of a group analysis: keep only its subjects' first scans, and add its groups,
        tables and features.
    atlas
        The atlas's label; needed only if the directory holds several.
    """
    output_directory = Path(output_dir)
    stored_analysis = None
    if analysis is not None:
        stored_analysis = StoredAnalysis(GroupFiles(output_directory, analysis))
        atlas = stored_analysis.record["Atlas"]
    regions, scans = load_scan_derivatives(output_directory, None, atlas)
    if stored_analysis:
        groups = stored_analysis.subjects.set_index("scan")["group"]
        scans = [scan for scan in scans if scan.name in groups.index]
    scan_table = pd.DataFrame(
        {
            "participant_id": scan.subject_id,
            "scan": scan.name,
            "repetition_time": scan.repetition_time,
            "volumes": scan.metadata["UsableVolumes"],
            "mean_fd": scan.metadata.get("MeanFramewiseDisplacement", np.nan),
            "missing_regions": len(scan.metadata["MissingRegions"]),
        }
        for scan in scans
    )
    if stored_analysis:
        scan_table["group"] = scan_table["scan"].map(groups)
    return Derivatives(
        atlas=regions,
        scans=scan_table,
        settings=get_common_settings(scans, regions),
        tables=stored_analysis.tables if stored_analysis else {},
        _scan_derivatives=scans,
        _analysis=stored_analysis,
    )
