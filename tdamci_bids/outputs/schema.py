"""Schemas of the participant level's JSON sidecars, and their migration from format 1."""

from collections.abc import Mapping
from typing import Any, Literal, TypedDict, cast

type Units = Literal["percent", "scanner"]


class ManifestFields(TypedDict):
    """The fields that `Manifest.write` adds. ``TdamciFormatVersion`` is the stored format."""

    SoftwareVersion: str
    TdamciFormatVersion: int
    MadeFrom: str
    Outputs: dict[str, int]  # the size in bytes, by file name


class ProvenanceFields(TypedDict):
    """What a set of outputs was computed from."""

    Sources: list[str]  # BIDS URIs
    SourceDigests: dict[str, str]  # the content hash, by BIDS URI; empty in format 1
    Settings: dict[str, Any]


class CorruptVolume(TypedDict):
    """A volume that was censored as corrupt."""

    Volume: int  # the index in the input file, from 0
    Reason: str


class TimeseriesFields(ProvenanceFields):
    """The fields of every scan."""

    RepetitionTime: float
    Acquisition: dict[str, str | float]
    NumberOfVolumes: int
    NumberOfRegions: int
    CensoredVolumes: int
    UsableVolumes: int
    MissingRegions: list[str]
    DropoutRegions: list[str]  # a subset of MissingRegions
    ZScoredInput: bool
    Units: Units  # those that were applied; Settings["units"] is the same
    RequestedUnits: Units
    Notes: list[str]
    Preset: str | None
    PresetOverrides: list[str]
    AtlasDigest: str
    SeriesDigest: str  # of the time-series file; in format 1, of the ROIs' standard deviations


class ExtractionFields(TypedDict, total=False):
    """The fields that depend on the input format and the engine."""

    MeanFramewiseDisplacement: float
    MaxFramewiseDisplacement: float
    MeanDVARS: float
    TemporalSNR: float
    MeanGrayMatterFraction: float
    CorruptVolumes: list[CorruptVolume]
    DroppedVolumes: int
    SliceTimingCorrected: bool
    Regressors: list[str]
    RegressorsDescription: str
    Parcels: bool
    Echoes: int
    T1w: str | None
    RegistrationScores: dict[str, float]
    RegistrationNullScore: float | None
    DistortionCorrection: dict[str, Any] | None
    FSLVersion: str
    Space: str


class ScanFields(TimeseriesFields, ExtractionFields):
    """The fields of a scan's sidecar before `Manifest.write` completes them."""


class ScanSidecar(ScanFields, ManifestFields):
    """The sidecar of a scan's ROI time series."""


class AnatomySidecar(ProvenanceFields, ManifestFields):
    """The sidecar of a downsampled T1w."""

    SkullStripped: bool
    SpatialReference: str
    RegistrationScore: float


def migrate_scan_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a scan's or model's stored ``settings`` in format 2; format 1 has scanner units."""
    return {**settings, "units": settings.get("units", "scanner")}


def migrate_scan_sidecar(document: Mapping[str, Any]) -> ScanSidecar:
    """Return ``document``, a scan's sidecar of any format, with the fields of format 2."""
    format_1_values = {
        "SourceDigests": {},
        "DropoutRegions": [],
        "Units": "scanner",
        "RequestedUnits": "scanner",
    }
    settings = migrate_scan_settings(document["Settings"])
    return cast(ScanSidecar, {**format_1_values, **document, "Settings": settings})


def migrate_anatomy_sidecar(document: Mapping[str, Any]) -> AnatomySidecar:
    """Return ``document``, a T1w's sidecar of any format, with the fields of format 2."""
    return cast(AnatomySidecar, {"SourceDigests": {}, **document})
