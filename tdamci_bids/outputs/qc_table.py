"""The cohort's quality-control table, ``qc.tsv``: one row for each processed scan."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from tdamci_bids.bids.entities import get_natural_sort_key
from tdamci_bids.errors import InvalidDataError, MissingInputError
from tdamci_bids.io.files import write_json
from tdamci_bids.io.tsv import write_records
from tdamci_bids.outputs.readers import ScanDerivatives, find_scan_files

QC_COLUMNS = {
    "participant_id": "The subject.",
    "scan": "The scan's entities.",
    "atlas": "The atlas label.",
    "units": "The units of the ROI time series: percent or scanner.",
    "repetition_time": "In seconds.",
    "volumes": "The number of volumes after the dummy scans, censored ones included.",
    "censored_fraction": "The fraction of those volumes that was censored, for any reason.",
    "corrupt_volumes": "The number of empty, noise and spike volumes, which are censored.",
    "mean_fd": "Mean framewise displacement in mm, without corrupt volumes.",
    "max_fd": "Maximum framewise displacement in mm, without corrupt volumes.",
    "mean_dvars": "Mean DVARS before denoising, at a median intensity of 1000.",
    "tsnr": "Median temporal signal-to-noise ratio of the brain's voxels, before denoising.",
    "gray_matter_fraction": "The mean of the ROIs' gray-matter fractions, without missing ROIs.",
    "missing_regions": "The number of missing ROIs.",
    "dropout_regions": "The number of those that are missing because of signal dropout.",
    "t1w_to_template": "The score of the T1w's registration to the template.",
    "bold_to_t1w": "The score of the BOLD's registration to the T1w.",
    "bold_to_template": "The score of the BOLD's registration to the template, without a T1w.",
    "distortion_correction": "The method of susceptibility distortion correction.",
}


def build_qc_record(scan: ScanDerivatives) -> dict[str, Any]:
    """Return the values of `QC_COLUMNS` for ``scan``; None where one is unknown."""
    sidecar = scan.metadata
    scores = sidecar.get("RegistrationScores", {})
    return {
        "participant_id": scan.subject_id,
        "scan": scan.name,
        "atlas": scan.files.atlas,
        "units": sidecar["Units"],
        "repetition_time": scan.repetition_time,
        "volumes": sidecar["NumberOfVolumes"],
        "censored_fraction": sidecar["CensoredVolumes"] / sidecar["NumberOfVolumes"],
        "corrupt_volumes": len(sidecar["CorruptVolumes"]) if "CorruptVolumes" in sidecar else None,
        "mean_fd": sidecar.get("MeanFramewiseDisplacement"),
        "max_fd": sidecar.get("MaxFramewiseDisplacement"),
        "mean_dvars": sidecar.get("MeanDVARS"),
        "tsnr": sidecar.get("TemporalSNR"),
        "gray_matter_fraction": sidecar.get("MeanGrayMatterFraction"),
        "missing_regions": len(sidecar["MissingRegions"]),
        "dropout_regions": len(sidecar["DropoutRegions"]),
        "t1w_to_template": scores.get("T1wToTemplate"),
        "bold_to_t1w": scores.get("BOLDToT1w"),
        "bold_to_template": scores.get("BOLDToTemplate"),
        "distortion_correction": (sidecar.get("DistortionCorrection") or {}).get("Method"),
    }


def write_qc_table(output_directory: Path) -> None:
    """Write ``qc.tsv`` and ``qc.json``, and again if a concurrent job adds a scan meanwhile."""
    descriptions = {column: {"Description": text} for column, text in QC_COLUMNS.items()}
    write_json(output_directory / "qc.json", descriptions)
    written_records = None
    while (records := _read_qc_records(output_directory)) != written_records:
        write_records(output_directory / "qc.tsv", list(QC_COLUMNS), records)
        written_records = records


def _read_qc_records(output_directory: Path) -> list[dict[str, Any]]:
    """Return the record of every scan in ``output_directory``, in natural order."""
    subject_directories = [path for path in output_directory.glob("sub-*") if path.is_dir()]
    scan_files = find_scan_files(output_directory, subject_directories)
    records = []
    for files in sorted(scan_files, key=lambda files: get_natural_sort_key(files.series.name)):
        with suppress(MissingInputError, InvalidDataError):  # a concurrent job has removed it
            records.append(build_qc_record(ScanDerivatives.from_files(files)))
    return records
