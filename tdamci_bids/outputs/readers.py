"""Read the participant level's derivatives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tdamci_bids.array_types import FloatArray
from tdamci_bids.atlas import Atlas
from tdamci_bids.bids.atlases import (
    compute_atlas_hash,
    get_atlas_label,
    get_atlas_path,
    read_output_atlas,
)
from tdamci_bids.bids.entities import get_natural_sort_key, get_subject_id, parse_entities
from tdamci_bids.bids.query import list_functional_files, list_subject_directories, select_runs
from tdamci_bids.errors import EmptySelectionError, InvalidDataError, UsageError
from tdamci_bids.io.content_hash import compute_file_hash
from tdamci_bids.io.timeseries import read_output_timeseries
from tdamci_bids.outputs.paths import ANATOMY_SUFFIX, MANIFEST_SUFFIX, AnatomyFiles, ScanFiles
from tdamci_bids.outputs.schema import ScanSidecar, migrate_scan_settings, migrate_scan_sidecar
from tdamci_bids.settings import Selection

# Settings that change neither the ROI time series nor the group level's features.
_RESULT_NEUTRAL_SETTINGS = ("rips_engine", "pairs", "write_mni_bold")
# Settings that only discard bad data. Format 1 lacks them, and is compatible with any value.
_QUALITY_CONTROL_SETTINGS = ("keep_corrupt_volumes", "min_intensity")


@dataclass(frozen=True)
class ScanDerivatives:
    """A processed scan: its files and its sidecar."""

    files: ScanFiles
    metadata: ScanSidecar

    @classmethod
    def from_files(cls, files: ScanFiles) -> ScanDerivatives:
        """Read the sidecar of ``files``, and migrate it to the current format."""
        return cls(files, migrate_scan_sidecar(files.manifest.read()))

    @property
    def name(self) -> str:
        """The scan's entities."""
        return self.files.scan

    @property
    def subject_id(self) -> str:
        """``sub-<label>``."""
        return get_subject_id(self.name)

    @property
    def session(self) -> str:
        """The session's label; empty if there is none."""
        return parse_entities(self.name).get("ses", "")

    @property
    def repetition_time(self) -> float:
        """The repetition time in seconds."""
        return float(self.metadata["RepetitionTime"])

    @property
    def lacks_normalization(self) -> bool:
        """Whether percent signal change was requested, but the input no longer had its means."""
        units = (self.metadata.get("RequestedUnits"), self.metadata.get("Units"))
        return units == ("percent", "scanner")

    @cached_property
    def content_hash(self) -> str:
        """A hash of the stored ROI time series: every value, and the ROI names.

        Raises `InvalidDataError` if the file is not the one that the sidecar describes.
        """
        return self._verify_timeseries_file()

    def load_timeseries(self, atlas: Atlas) -> FloatArray:
        """Read the time series of the ROIs of ``atlas``, of shape ``(n_volumes, n_regions)``.

        Raises `InvalidDataError` if the file is not the one that the sidecar describes.
        """
        self._verify_timeseries_file()
        return read_output_timeseries(self.files.series, atlas.names)

    def _verify_timeseries_file(self) -> str:
        """Check the time-series file against the sidecar, and return its hash."""
        path = self.files.series
        if path.exists() and path.stat().st_size == self.metadata["Outputs"][path.name]:
            file_hash = compute_file_hash(path)
            has_file_hash = self.metadata["TdamciFormatVersion"] >= 2
            if not has_file_hash or file_hash == self.metadata["SeriesDigest"]:
                return file_hash
        raise InvalidDataError(
            f"{path}: missing, damaged or changed since it was written; run the participant "
            "level again"
        )


def find_scan_files(output_directory: Path, subject_directories: list[Path]) -> list[ScanFiles]:
    """Find the finished scans in ``subject_directories`` of ``output_directory``."""
    manifest_paths = list_functional_files(subject_directories, f"sub-*_atlas-*_{MANIFEST_SUFFIX}")
    return [ScanFiles.from_path(output_directory, path) for path in sorted(manifest_paths)]


def find_anatomy_files(output_directory: Path, subject_id: str) -> list[AnatomyFiles]:
    """Find the finished T1w images of ``subject_id`` in ``output_directory``."""
    manifest_paths = (output_directory / subject_id).glob(f"**/anat/sub-*_{ANATOMY_SUFFIX}")
    return [
        AnatomyFiles(output_directory, path.name.removesuffix(f"_{ANATOMY_SUFFIX}"))
        for path in sorted(manifest_paths)
    ]


def summarize_processing(scans: Sequence[ScanDerivatives]) -> dict[str, Any]:
    """Summarize how ``scans`` were processed, for a methods text."""
    sidecars = [scan.metadata for scan in scans]
    corrections = list(filter(None, (s.get("DistortionCorrection") for s in sidecars)))
    shared_fields = ("Settings", "Preset", "PresetOverrides", "RegressorsDescription", "Parcels")
    return {
        "Count": len(scans),
        "Atlas": scans[0].files.atlas,
        **{name: sidecars[0].get(name) for name in shared_fields},
        "SoftwareVersions": sorted({sidecar["SoftwareVersion"] for sidecar in sidecars}),
        "FSLVersions": sorted({s["FSLVersion"] for s in sidecars if "FSLVersion" in s}),
        "SliceTimingCorrected": sum(s.get("SliceTimingCorrected", False) for s in sidecars),
        "WithoutT1w": sum(sidecar.get("T1w", "") is None for sidecar in sidecars),
        "DistortionCorrected": len(corrections),
        "DistortionMethods": sorted({correction["Method"] for correction in corrections}),
        "WithNullScore": sum(s.get("RegistrationNullScore") is not None for s in sidecars),
        "WithCorruptVolumes": sum(bool(sidecar.get("CorruptVolumes")) for sidecar in sidecars),
        "WithDropoutRegions": sum(bool(sidecar.get("DropoutRegions")) for sidecar in sidecars),
        "InPercentUnits": sum(sidecar.get("Units") == "percent" for sidecar in sidecars),
        "NotNormalized": sum(scan.lacks_normalization for scan in scans),
    }


def load_scan_derivatives(
    output_directory: Path, selection: Selection | None, atlas_choice: str | None
) -> tuple[Atlas, list[ScanDerivatives]]:
    """Load the sidecars of the processed scans of one atlas.

    Parameters
    ----------
    output_directory
        The derivatives.
    selection
        The subjects, sessions and runs to load; all if None.
    atlas_choice
        The value of ``--atlas``. It is needed only if the derivatives have several atlases.

    Returns
    -------
    atlas, scans
        The scans are in natural order.
    """
    scan_files = []
    if output_directory.is_dir():
        subject_directories = list_subject_directories(output_directory, selection or Selection())
        scan_files = find_scan_files(output_directory, subject_directories)
    if not scan_files:
        raise EmptySelectionError(
            f"{output_directory}: no scan is processed; run the participant level first"
        )
    atlas_label = _select_atlas_label(scan_files, atlas_choice)
    manifest_paths = sorted(
        (files.manifest.path for files in scan_files if files.atlas == atlas_label),
        key=lambda path: get_natural_sort_key(path.name),
    )
    if selection:
        manifest_paths = select_runs(output_directory, manifest_paths, selection, "processed scans")
    scans = [
        ScanDerivatives.from_files(ScanFiles.from_path(output_directory, path))
        for path in manifest_paths
    ]
    return read_output_atlas(get_atlas_path(output_directory, atlas_label)), scans


def _select_atlas_label(scan_files: Sequence[ScanFiles], atlas_choice: str | None) -> str:
    """Return the only atlas label of ``scan_files``, or the one that ``atlas_choice`` names."""
    labels = sorted({files.atlas for files in scan_files})
    if len(labels) == 1:
        return labels[0]
    if atlas_choice and (label := get_atlas_label(Path(atlas_choice))) in labels:
        return label
    raise UsageError(
        f"{scan_files[0].output_directory}: has the atlases {', '.join(labels)}; choose one "
        "with --atlas"
    )


def get_common_settings(scans: Sequence[ScanDerivatives], atlas: Atlas) -> dict[str, Any]:
    """Return the settings that all ``scans`` were processed with, their units included.

    Raises `InvalidDataError` if the settings differ, or if a scan does not follow ``atlas``.
    """
    atlas_hash = compute_atlas_hash(atlas)
    # Compare with the latest format, whose settings are a superset of the earlier ones.
    reference = max(scans, key=lambda scan: scan.metadata["TdamciFormatVersion"])
    for scan in scans:
        if scan.metadata["AtlasDigest"] != atlas_hash:
            raise InvalidDataError(
                f"{scan.files.series}: made with another table for --atlas {atlas.label}; run "
                "the participant level again"
            )
        difference = find_settings_difference(
            reference.metadata["Settings"], scan.metadata["Settings"]
        )
        if difference:
            flag, reference_value, scan_value = difference
            hint = "run the participant level on all subjects with the same settings"
            if reference.lacks_normalization or scan.lacks_normalization:
                hint += " and --units scanner, since a time series without its mean has no percent"
            raise InvalidDataError(
                f"{scan.files.output_directory}: {reference.name} was made with {flag} "
                f"{reference_value} and {scan.name} with {scan_value}; {hint}"
            )
    return dict(reference.metadata["Settings"])


def find_settings_difference(
    expected_settings: Mapping[str, Any], actual_settings: Mapping[str, Any]
) -> tuple[str, Any, Any] | None:
    """Find a setting that makes two scans, or a model and a scan, incomparable.

    Parameters
    ----------
    expected_settings, actual_settings
        The ``Settings`` fields of two sidecars, of any format.

    Returns
    -------
    flag, expected_value, actual_value
        Of the first such setting; None if there is none.
    """
    expected = _get_comparable_settings(expected_settings)
    actual = _get_comparable_settings(actual_settings)
    for name in expected | actual:
        if name in _QUALITY_CONTROL_SETTINGS and not (name in expected and name in actual):
            continue
        if expected.get(name) != actual.get(name):
            return "--" + name.replace("_", "-"), expected.get(name), actual.get(name)
    return None


def _get_comparable_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of ``settings`` that must agree within a cohort."""
    comparable = {
        name: value
        for name, value in migrate_scan_settings(settings).items()
        if name not in _RESULT_NEUTRAL_SETTINGS
    }
    if "ignore" in comparable:  # whether there is a field map varies between scans anyway
        comparable["ignore"] = sorted(set(comparable["ignore"]) - {"fieldmaps"})
    return comparable
