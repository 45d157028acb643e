"""The intermediate results that the steps of a scan's pipeline pass to each other."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tdamci_bids.array_types import BoolArray, FloatArray
from tdamci_bids.outputs.schema import Units

if TYPE_CHECKING:  # ROI time-series input loads no imaging library
    from tdamci_bids.participant.run_info import RunInfo
    from tdamci_bids.preprocess.corrupt_volumes import CorruptionReason
    from tdamci_bids.preprocess.extraction import RegionSignals
    from tdamci_bids.preprocess.records import PreparedRun


@dataclass(frozen=True)
class ImageResults:
    """The results of preprocessing a BOLD run and extracting its ROIs."""

    run_info: RunInfo
    run: PreparedRun
    signals: RegionSignals
    corrupt_volumes: dict[int, CorruptionReason] | None  # by index after the dummy scans
    fsl_version: str | None


@dataclass(frozen=True)
class ScanTimeseries:
    """A scan's ROI time series as they are stored.

    Attributes
    ----------
    values
        Shape ``(n_volumes, n_regions)``; NaN for censored volumes and missing ROIs.
    units
        The units of ``values``.
    dropout_mask
        Shape ``(n_regions,)``; the ROIs that are missing because of signal dropout.
    is_zscored
        Whether the input's ROIs or voxels had been scaled to unit variance.
    """

    values: FloatArray
    units: Units
    dropout_mask: BoolArray
    is_zscored: bool
