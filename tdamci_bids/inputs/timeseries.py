"""Datasets of ROI time series: those of tdamci, XCP-D, giga_connectome and HALFpipe."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tdamci_bids.array_types import FloatArray
from tdamci_bids.atlas import Atlas
from tdamci_bids.bids.atlases import get_atlas_label, load_dataset_atlas
from tdamci_bids.bids.entities import get_scan_name, parse_entities
from tdamci_bids.bids.lookup_tables import read_lookup_table
from tdamci_bids.bids.query import (
    build_entity_filter,
    list_functional_files,
    list_subject_directories,
    select_runs,
)
from tdamci_bids.bids.sidecars import SidecarIndex
from tdamci_bids.errors import InvalidDataError, TdamciError
from tdamci_bids.features.timeseries import get_sample_mask
from tdamci_bids.inputs import variants, xcpd
from tdamci_bids.inputs.base import Dataset, InputTimeseries, Scan, Source
from tdamci_bids.inputs.layouts import find_data_directory
from tdamci_bids.inputs.region_order import (
    RegionOrder,
    compute_order_evidence,
    list_region_orders,
    sample_scans,
)
from tdamci_bids.inputs.registry import TIMESERIES
from tdamci_bids.io.region_matching import MatchMethod
from tdamci_bids.io.timeseries import censor_constant_volumes, read_matched_timeseries
from tdamci_bids.io.timeseries_errors import TimeseriesError, TimeseriesErrorCode
from tdamci_bids.settings import Selection, Settings

# HALFpipe keeps each task in a subdirectory of func, and names each denoising variant a feature.
_FILE_PATTERNS = ("sub-*_timeseries.tsv*", "task-*/sub-*_timeseries.tsv*")
_HALFPIPE_ENTITY = "feature"

_MOTION_FIELDS = ("MeanFramewiseDisplacement", "FDMean")  # the second is HALFpipe's
_SCRUBBED_COUNT_FIELD = "NumberOfVolumesDiscardedByMotionScrubbing"
_GIGA_CONNECTOME_FIELDS = {
    _SCRUBBED_COUNT_FIELD,
    "NumberOfVolumesDiscardedByNonsteadyStatesDetector",
    "ICAAROMANoiseComponents",
}


def has_timeseries_files(subject_directory: Path) -> bool:
    """Return whether ``subject_directory`` holds ROI time series."""
    return bool(_list_timeseries_files([subject_directory]))


def find_timeseries_scans(settings: Settings) -> Dataset:
    """Find the selected ROI time series, all of one atlas and one denoising variant."""
    directory = find_data_directory(settings.bids_dir)
    selection, choice = settings.selection, settings.preprocessing.atlas
    all_files = _list_timeseries_files(list_subject_directories(directory, selection))
    files = select_runs(directory, all_files, selection, "*_atlas-*_timeseries.tsv")
    files_by_label = variants.group_by_atlas(files)
    label = variants.select_atlas_label(directory, files_by_label, choice)
    files = files_by_label[label]
    if choice and choice != label and Path(choice).suffix:
        atlas = read_lookup_table(Path(choice), label)
    else:
        atlas = load_dataset_atlas(directory, parse_entities(files[0]), label)

    notes = []
    concatenated_files = xcpd.find_concatenated_files(directory, files)
    if concatenated_files:
        files = [path for path in files if path not in concatenated_files]
        notes.append(f"Skipped {len(concatenated_files)} files that concatenate other runs.")
    features = _list_features(directory, files, selection)
    if features:
        hint = variants.format_filter_hint(_HALFPIPE_ENTITY, features[1])
        notes.append(
            f"Of HALFpipe's features {', '.join(features)}, {features[0]} is used; choose another "
            f"with {hint}."
        )
    scans = _build_scans(directory, files, features[0] if features else None)
    notes += _check_region_order(directory, scans, atlas)
    return Dataset(TIMESERIES, atlas, tuple(scans), notes=tuple(notes))


def load_scan_timeseries(scan: Scan, atlas: Atlas) -> InputTimeseries:
    """Load the time series of ``scan``, which are taken as already denoised."""
    source = scan.sources[0]
    fields = source.read_metadata().fields
    values = censor_constant_volumes(_read_source(source, atlas)[0])
    notes = []
    if scan.outliers:
        values = xcpd.apply_outlier_mask(values, scan.outliers)
    elif fields.get(_SCRUBBED_COUNT_FIELD):
        raise InvalidDataError(
            f"{source.path}: {fields[_SCRUBBED_COUNT_FIELD]} volumes were scrubbed and their "
            "indices are not recorded, so the embedding would span the gaps; use a denoising "
            "strategy without scrubbing"
        )
    elif censored_count := int(np.sum(~get_sample_mask(values))):
        notes.append(f"{censored_count} volumes are missing, zero or constant, and were censored.")
    if feature := parse_entities(source.path).get(_HALFPIPE_ENTITY):
        notes.append(f"The time series are HALFpipe's feature {feature}.")
    return InputTimeseries(
        values=values,
        mean_framewise_displacement=_read_mean_displacement(scan, fields),
        # Converters write giga_connectome's fields too, for time series that keep their means.
        is_zscored=bool(_GIGA_CONNECTOME_FIELDS & fields.keys()) and _is_centered(values),
        notes=tuple(notes),
    )


def _list_timeseries_files(subject_directories: Sequence[Path]) -> list[Path]:
    """List the ROI time series in ``subject_directories``; confounds name no atlas."""
    return [
        path
        for pattern in _FILE_PATTERNS
        for path in list_functional_files(subject_directories, pattern)
        if path.name.endswith((".tsv", ".tsv.gz"))
        and any(parse_entities(path).get(key) for key in ("atlas", "seg"))
    ]


def _list_features(directory: Path, files: list[Path], selection: Selection) -> list[str]:
    """List HALFpipe's features, the one to use first, if a run has several."""
    if not any(_HALFPIPE_ENTITY in parse_entities(path) for path in files):
        return []
    # Jobs for different subjects must agree, so the choice is made on all subjects.
    all_subjects = replace(selection, participant_label=())
    is_selected = build_entity_filter(selection, "bold")
    tasks = {parse_entities(path).get("task") for path in files}
    dataset_files = [
        path
        for path in _list_timeseries_files(list_subject_directories(directory, all_subjects))
        if get_atlas_label(path) == get_atlas_label(files[0])
        and parse_entities(path).get("task") in tasks
        and is_selected(path)
    ]
    return variants.list_competing_values(dataset_files, _HALFPIPE_ENTITY)


def _build_scans(directory: Path, files: list[Path], feature: str | None) -> list[Scan]:
    """Build one scan per run from ``files``; with ``feature``, from that feature's files."""
    files_by_scan = defaultdict(list)
    for path in files:
        files_by_scan[get_scan_name(path)].append(path)
    usable_files = {
        path
        for path in files
        if feature is None or parse_entities(path).get(_HALFPIPE_ENTITY, "") == feature
    }
    if 2 * len(usable_files) >= 3 * len(files_by_scan):  # else only the duplicated runs fail
        variants.check_single_variant(directory, list(usable_files))
    sidecar_index = SidecarIndex(directory)
    scans = []
    for scan_files in files_by_scan.values():
        candidates = [path for path in scan_files if path in usable_files]
        path = (candidates or scan_files)[0]
        source = Source(path, sidecar_index.find_sidecars(path))
        if len(candidates) == 1:
            scans.append(xcpd.find_xcpd_scan(source))
            continue
        message = f"{path}: this run lacks the feature {feature}, which the other runs use"
        if candidates:
            message = (
                f"{path} and {candidates[1].name} are the same run; remove one, or choose one "
                "with --bids-filter-file"
            )
        scans.append(Scan((source,), error_message=message))
    return scans


def _read_source(source: Source, atlas: Atlas) -> tuple[FloatArray, MatchMethod]:
    """Read ``source``; without a header, its sidecar or its format must label the columns."""
    columns = source.read_metadata().fields.get("Columns")
    if not isinstance(columns, list):
        is_halfpipe = _HALFPIPE_ENTITY in parse_entities(source.path)
        columns = sorted(atlas.indices) if is_halfpipe else []
    return read_matched_timeseries(source.path, atlas, list(map(str, columns)))


def _check_region_order(directory: Path, scans: list[Scan], atlas: Atlas) -> list[str]:
    """Check the order of columns that are only numbered; return notes for the console."""
    orders = list_region_orders(atlas)
    if len(orders) == 1:
        return []
    samples = []
    for scan in sample_scans(scans):
        try:
            values, method = _read_source(scan.sources[0], atlas)
        except TdamciError:  # that scan fails when it is processed
            continue
        if method is not MatchMethod.POSITION:
            break
        samples.append(censor_constant_volumes(values))
    if not samples:
        return []
    evidence = compute_order_evidence(samples, atlas, orders)
    order = evidence.find_decisive_order()
    if order is RegionOrder.TABLE or (order is None and RegionOrder.INDEX not in orders):
        return [
            f"Numbered columns are read in {RegionOrder.TABLE}: {evidence.describe_contrasts()}."
        ]
    raise TimeseriesError(
        f"{directory}: the columns are only numbered, and may be in {order or RegionOrder.INDEX} "
        f"({evidence.describe_contrasts()}); pass --atlas a lookup table whose rows and indices "
        "are in the columns' order, or use tdamci-import",
        TimeseriesErrorCode.REGION_ORDER,
    )


def _read_mean_displacement(scan: Scan, fields: dict[str, Any]) -> float | None:
    """Return the mean framewise displacement from the sidecar ``fields`` or the motion table."""
    for name in _MOTION_FIELDS:
        value = fields.get(name)
        if isinstance(value, int | float) and np.isfinite(value):
            return float(value)
    return xcpd.read_mean_displacement(scan.confounds) if scan.confounds else None


def _is_centered(values: FloatArray) -> bool:
    """Return whether the ROIs' means are small beside their fluctuations."""
    volumes = np.nan_to_num(values[get_sample_mask(values)])
    return bool(len(volumes) and np.abs(volumes.mean(axis=0)).sum() <= volumes.std(axis=0).sum())
