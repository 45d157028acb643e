"""The error for a file of ROI time series that cannot be interpreted."""

from enum import StrEnum, auto

from tdamci_bids.errors import InvalidDataError


class TimeseriesErrorCode(StrEnum):
    """Why a file of ROI time series was rejected."""

    UNREADABLE = auto()
    NOT_NUMERIC = auto()
    ROW_LENGTH = auto()
    EMPTY_ROW = auto()
    DECIMAL_MARK = auto()
    SEVERAL_SCANS = auto()
    CONNECTIVITY_MATRIX = auto()
    NO_HEADER = auto()
    ATLAS_MISMATCH = auto()
    ORIENTATION = auto()
    WIDTH = auto()
    REGION_ORDER = auto()


class TimeseriesError(InvalidDataError):
    """A file of ROI time series is malformed or ambiguous; ``code`` gives the reason."""

    def __init__(
        self, message: str, code: TimeseriesErrorCode = TimeseriesErrorCode.UNREADABLE
    ) -> None:
        super().__init__(message)
        self.code = code
