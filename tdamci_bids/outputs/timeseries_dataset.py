"""Write scans to a dataset of ROI time series, which the participant level reads as input."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tdamci_bids.array_types import FloatArray
from tdamci_bids.atlas import Atlas
from tdamci_bids.io.files import write_json
from tdamci_bids.io.tsv import write_numbers
from tdamci_bids.outputs.paths import ScanFiles


def write_timeseries(
    bids_directory: Path,
    scan_name: str,
    atlas: Atlas,
    timeseries: FloatArray,
    fields: Mapping[str, Any],
) -> None:
    """Add one scan to a time-series dataset.

    Parameters
    ----------
    bids_directory
        The dataset.
    scan_name
        The scan's entities, such as ``sub-01_task-rest``.
    atlas
        The ROIs of the columns.
    timeseries
        Shape ``(n_volumes, n_regions)``.
    fields
        The JSON sidecar; it needs ``RepetitionTime``.
    """
    path = ScanFiles(bids_directory, scan_name, atlas.label).series
    write_numbers(path, atlas.names, timeseries, digits=15)
    write_json(path.with_suffix(".json"), fields)
