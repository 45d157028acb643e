"""Build a scan's JSON sidecar."""

import re

import numpy as np

from tdamci_bids.array_types import BoolArray
from tdamci_bids.bids.atlases import compute_atlas_hash
from tdamci_bids.bids.entities import parse_entities
from tdamci_bids.features.timeseries import (
    compute_usable_length,
    get_sample_mask,
    get_valid_region_mask,
)
from tdamci_bids.inputs.base import InputTimeseries
from tdamci_bids.io.content_hash import compute_file_hash
from tdamci_bids.outputs.schema import CorruptVolume, ExtractionFields, ScanFields
from tdamci_bids.participant.jobs import ScanJob
from tdamci_bids.participant.provenance import Provenance
from tdamci_bids.participant.results import ImageResults, ScanTimeseries

# Only fields that describe the acquisition are copied, since others can identify the subject.
_ACQUISITION_FIELD_PATTERN = re.compile(
    "Manufacturer|Magnetic|Institution(Name|alDep)|StationName|DeviceSerial|SoftwareVersions|"
    "ReceiveCoil|Echo|FlipAngle|Multiband|Parallel|PhaseEncoding|Slice|Spacing|Sequence|"
    "Protocol|Scanner|Site|Eyes"
)
_ZSCORED_NOTE = (
    "Every ROI has the same variance, as after z-scoring. Rips distances mostly reflect regional "
    "amplitude, so they will carry little signal."
)
_NOT_NORMALIZED_NOTE = (
    "Amplitude could not be normalized to percent signal change, because the time series no "
    "longer have their means. They are in the input's units, in which the Rips features can "
    "follow image brightness."
)


def build_scan_sidecar(
    job: ScanJob,
    provenance: Provenance,
    extraction: ImageResults | InputTimeseries,
    timeseries: ScanTimeseries,
) -> ScanFields:
    """Build the sidecar of a scan whose other outputs have been written.

    Parameters
    ----------
    job, provenance
        The scan, its settings and the hashes of its input files.
    extraction
        The results of preprocessing, or the input's own ROI time series.
    timeseries
        The ROI time series that were stored.
    """
    metadata = job.scan.sources[0].read_metadata()
    requested_units = job.settings.preprocessing.units
    region_mask = get_valid_region_mask(timeseries.values)
    extraction_fields: ExtractionFields = {}
    if isinstance(extraction, ImageResults):
        extraction_fields = _build_image_fields(job, extraction, region_mask)
        notes = _list_image_notes(job, extraction)
    else:
        if extraction.mean_framewise_displacement is not None:
            extraction_fields["MeanFramewiseDisplacement"] = extraction.mean_framewise_displacement
        notes = list(extraction.notes)
    if timeseries.is_zscored or job.settings.topology.scale == "region":
        notes.append(_ZSCORED_NOTE)
    if requested_units == "percent" and timeseries.units != "percent":
        notes.append(_NOT_NORMALIZED_NOTE)
    return {
        "RepetitionTime": metadata.get_repetition_time(),
        "Acquisition": {
            name: value
            for name, value in metadata.fields.items()
            if _ACQUISITION_FIELD_PATTERN.match(name) and isinstance(value, str | int | float)
        },
        "NumberOfVolumes": len(timeseries.values),
        "NumberOfRegions": len(job.atlas),
        "CensoredVolumes": int((~get_sample_mask(timeseries.values)).sum()),
        "UsableVolumes": compute_usable_length(timeseries.values, job.settings.topology),
        "MissingRegions": _select_region_names(job, ~region_mask),
        "DropoutRegions": _select_region_names(job, timeseries.dropout_mask),
        "ZScoredInput": timeseries.is_zscored,
        "Units": timeseries.units,
        "RequestedUnits": requested_units,
        **extraction_fields,
        "Notes": notes,
        "Sources": provenance.fields["Sources"],
        "SourceDigests": provenance.fields["SourceDigests"],
        "Settings": provenance.fields["Settings"] | {"units": timeseries.units},
        "Preset": job.settings.preset,
        "PresetOverrides": job.settings.preset_overrides,
        "AtlasDigest": compute_atlas_hash(job.atlas),
        "SeriesDigest": compute_file_hash(job.files.series),
    }


def _select_region_names(job: ScanJob, mask: BoolArray) -> list[str]:
    """Return the names of the ROIs of ``job`` for which ``mask`` is True."""
    return [job.atlas.names[index] for index in np.flatnonzero(mask)]


def _build_image_fields(
    job: ScanJob, results: ImageResults, region_mask: BoolArray
) -> ExtractionFields:
    """Describe the preprocessing and the quality of a run; ``region_mask`` marks its valid ROIs."""
    run = results.run
    signals = results.signals
    scores = dict(run.scores)
    if run.anatomy:
        scores["T1wToTemplate"] = run.anatomy.score
    displacement = signals.confounds["framewise_displacement"]
    fields: ExtractionFields = {
        "DroppedVolumes": results.run_info.dropped_volume_count,
        "SliceTimingCorrected": results.run_info.slice_timing is not None,
        "MeanFramewiseDisplacement": round(float(np.nanmean(displacement)), 6),
        "MaxFramewiseDisplacement": round(float(np.nanmax(displacement)), 6),
        "MeanDVARS": round(float(np.nanmean(signals.confounds["dvars"])), 4),
        "TemporalSNR": round(signals.temporal_snr, 4),
        "Regressors": list(signals.regressor_names),
        "RegressorsDescription": results.run_info.strategy.description,
        "Parcels": job.atlas.image is not None,
        "Echoes": len(job.scan.sources),
        "T1w": job.anatomy.files.name if job.anatomy else None,
        "RegistrationScores": {name: round(score, 4) for name, score in scores.items()},
        "RegistrationNullScore": None if run.null_score is None else round(run.null_score, 4),
        "DistortionCorrection": dict(run.distortion.get_metadata()) if run.distortion else None,
    }
    if results.corrupt_volumes is not None:
        fields["CorruptVolumes"] = _list_corrupt_volumes(results)
    gray_matter_fraction = float(signals.gray_matter_fractions[region_mask].mean())
    if not np.isnan(gray_matter_fraction):
        fields["MeanGrayMatterFraction"] = round(gray_matter_fraction, 4)
    if results.fsl_version:
        fields["FSLVersion"] = results.fsl_version
    if not job.input_format.is_raw:
        input_fields = job.scan.sources[0].read_metadata().fields
        fields["SliceTimingCorrected"] = input_fields.get("SliceTimingCorrected") is True
        fields["Space"] = parse_entities(job.source)["space"]
    return fields


def _list_corrupt_volumes(results: ImageResults) -> list[CorruptVolume]:
    """Return the corrupt volumes of ``results``, by their index in the input file."""
    return [
        {"Volume": results.run_info.dropped_volume_count + index, "Reason": reason.value}
        for index, reason in sorted((results.corrupt_volumes or {}).items())
    ]


def _list_image_notes(job: ScanJob, results: ImageResults) -> list[str]:
    """Return the messages about the preprocessing of ``job``."""
    notes = [*results.run_info.notes, *results.run.notes]
    if job.anatomy and job.rejected_paths:
        rejected_names = ", ".join(path.name for path in job.rejected_paths)
        notes.append(
            f"Registration failed with {rejected_names}; {job.anatomy.source.name} was used."
        )
    if corrupt_volumes := _list_corrupt_volumes(results):
        listing = ", ".join(f"{entry['Volume']} ({entry['Reason']})" for entry in corrupt_volumes)
        notes.append(f"Censored as corrupt, counting the input's volumes from 0: {listing}.")
    return notes
