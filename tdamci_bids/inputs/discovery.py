"""Detect a dataset's format, and call that format's functions."""

import logging
from pkgutil import resolve_name

from tdamci_bids.atlas import Atlas
from tdamci_bids.bids.query import list_subject_directories
from tdamci_bids.inputs.base import Dataset, InputTimeseries, Scan
from tdamci_bids.inputs.layouts import find_data_directory, read_description
from tdamci_bids.inputs.registry import INPUT_FORMATS, RAW
from tdamci_bids.settings import Settings

log = logging.getLogger("tdamci")


def find_dataset(settings: Settings) -> Dataset:
    """Find the scans that ``settings`` select, and log the choices that were made."""
    data_directory = find_data_directory(settings.bids_dir)
    input_format = INPUT_FORMATS[settings.selection.input_type or detect_input_type(settings)]
    dataset: Dataset = resolve_name(input_format.finder)(settings)
    log.info(
        "Input: %s in %s; atlas %s (%d ROIs in %d networks).",
        input_format.label,
        data_directory,
        dataset.atlas.label,
        len(dataset.atlas),
        len(set(dataset.atlas.networks)),
    )
    for note in dataset.notes:
        log.info("%s", note)
    return dataset


def detect_input_type(settings: Settings) -> str:
    """Return the format of the first selected subject that a detector recognizes, else raw."""
    data_directory = find_data_directory(settings.bids_dir)
    if read_description(data_directory).get("DatasetType") == "raw":
        return RAW
    for subject_directory in list_subject_directories(data_directory, settings.selection):
        for input_format in INPUT_FORMATS.values():
            if input_format.detector and resolve_name(input_format.detector)(subject_directory):
                return input_format.name
    return RAW


def load_timeseries(input_type: str, scan: Scan, atlas: Atlas) -> InputTimeseries:
    """Load the ROI time series of a scan.

    Parameters
    ----------
    input_type
        The name of a format that has a loader.
    scan, atlas
        From the `Dataset` that `find_dataset` returned.
    """
    loader = INPUT_FORMATS[input_type].loader
    assert loader is not None
    timeseries: InputTimeseries = resolve_name(loader)(scan, atlas)
    return timeseries
