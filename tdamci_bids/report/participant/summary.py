"""The table of a subject's runs, and each run's processing notes and QC warnings."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tdamci_bids.outputs.qc_table import build_qc_record
from tdamci_bids.outputs.readers import ScanDerivatives
from tdamci_bids.outputs.schema import ScanSidecar
from tdamci_bids.report.elements import Link, Table
from tdamci_bids.report.templating import MISSING_VALUE, format_list
from tdamci_bids.settings import Grouping

_MAX_CENSORED_FRACTION = 0.25
_MAX_MISSING_FRACTION = 0.1
_MIN_USABLE_VOLUMES = 100
# Scores that pass, but are lower than those seen in correct registrations.
_MIN_REGISTRATION_SCORES = {
    "T1wToTemplate": (0.58, "T1w to the template"),
    "BOLDToTemplate": (0.5, "BOLD to the template"),
    "BOLDToT1w": (0.25, "BOLD to the T1w"),
}
_MIN_NULL_MARGIN = 0.1
_CONCLUSIVE_SCORE = 0.5  # needs no margin
_MAX_LISTED_REGIONS = 30

# The heading and the format of each value of `build_qc_record` that the table shows.
_TABLE_COLUMNS = {
    "repetition_time": ("TR (s)", "g"),
    "volumes": ("volumes", "d"),
    "censored_fraction": ("censored", ".0%"),
    "mean_fd": ("mean FD (mm)", ".2f"),
    "max_fd": ("max FD (mm)", ".2f"),
    "mean_dvars": ("mean DVARS", ".1f"),
    "tsnr": ("tSNR", ".0f"),
    "gray_matter_fraction": ("gray matter", ".0%"),
    "missing_regions": ("missing ROIs", "d"),
    "t1w_to_template": ("T1w to template", ".2f"),
    "bold_to_template": ("BOLD to template", ".2f"),
    "bold_to_t1w": ("BOLD to T1w", ".2f"),
    "null_score": ("mirrored null", ".2f"),
}


class RunSummary(NamedTuple):
    """Sentences about one run."""

    notes: list[str]
    qc_warnings: list[str]


def build_run_table(scans: Sequence[ScanDerivatives]) -> Table:
    """Tabulate the QC metrics of ``scans``, without the columns that none of them has."""
    records = [
        build_qc_record(scan) | {"null_score": scan.metadata.get("RegistrationNullScore")}
        for scan in scans
    ]
    columns = [key for key in _TABLE_COLUMNS if any(r[key] is not None for r in records)]
    has_several_atlases = len({scan.files.atlas for scan in scans}) > 1
    rows: list[list[Any]] = []
    for number, (scan, record) in enumerate(zip(scans, records, strict=True), 1):
        label = scan.name.removeprefix(f"{scan.subject_id}_").replace("_", " ")
        if has_several_atlases:
            label += f" ({scan.files.atlas})"
        cells = [
            MISSING_VALUE if record[key] is None else format(record[key], _TABLE_COLUMNS[key][1])
            for key in columns
        ]
        rows.append([Link(label, f"#scan{number}"), *cells])

    caption = "A bold row has a QC warning."
    if "mean_fd" in columns:
        caption += " FD is framewise displacement."
    if any(scan.metadata.get("RegistrationScores") for scan in scans):
        caption += " Registration scores are local correlations."
    if "null_score" in columns:
        caption += " The null is the score of the left-right mirrored run, and should be far lower."
    return Table(
        "Quality control",
        caption,
        ["run", *(_TABLE_COLUMNS[key][0] for key in columns)],
        rows,
        highlighted_rows=[i for i, scan in enumerate(scans) if list_qc_warnings(scan.metadata)],
    )


def summarize_run(scan: ScanDerivatives) -> RunSummary:
    """Describe how ``scan`` was processed, and what should be checked."""
    sidecar = scan.metadata
    notes = [_describe_processing(sidecar)]
    if sidecar["Units"] == "percent":
        notes.append("The ROI time series are in percent signal change.")
    elif not scan.lacks_normalization:
        notes.append("The ROI time series are in scanner units.")
    dropout_names = sidecar["DropoutRegions"]
    other_names = [name for name in sidecar["MissingRegions"] if name not in dropout_names]
    for label, names in (
        ("Missing ROIs", other_names),
        ("Missing in signal dropout", dropout_names),
    ):
        if names:
            notes.append(f"{label} ({len(names)}): {format_list(names, _MAX_LISTED_REGIONS)}.")
    notes += sidecar["Notes"]
    if sidecar["PresetOverrides"]:
        notes.append(f"The preset was overridden by {format_list(sidecar['PresetOverrides'])}.")
    return RunSummary(notes, list_qc_warnings(sidecar))


def _describe_processing(sidecar: ScanSidecar) -> str:
    """Return one sentence on the steps that ``sidecar`` records."""
    if "Regressors" not in sidecar:
        return "The input was ROI time series, so no preprocessing or denoising ran."
    denoising = f"Denoising regressed out {sidecar['RegressorsDescription']}."
    if sidecar["DroppedVolumes"]:
        denoising = f"Initial volumes dropped: {sidecar['DroppedVolumes']}. {denoising}"
    if "Space" in sidecar:
        return f"The input was fMRIPrep's output in {sidecar['Space']} space. {denoising}"
    engine = f"FSL {sidecar['FSLVersion']}" if "FSLVersion" in sidecar else "The built-in engine"
    steps = ["motion correction"]
    if sidecar["Echoes"] > 1:
        steps.insert(0, f"the combination of {sidecar['Echoes']} echoes")
    if sidecar["SliceTimingCorrected"]:
        steps.append("slice-timing correction")
    if sidecar.get("DistortionCorrection"):
        steps.append("distortion correction")
    steps.append(f"registration through {sidecar['T1w']}_T1w" if sidecar["T1w"] else "registration")
    return f"{engine} ran {format_list(steps)}. {denoising}"


def list_qc_warnings(sidecar: ScanSidecar) -> list[str]:
    """Return what to check before trusting the scan of ``sidecar``, as lowercase clauses."""
    qc_warnings = []
    max_mean_fd = Grouping().max_mean_fd
    if sidecar.get("MeanFramewiseDisplacement", 0) > max_mean_fd:
        qc_warnings.append(f"mean FD exceeds {max_mean_fd:g} mm, the default for exclusion")
    if sidecar["CensoredVolumes"] > _MAX_CENSORED_FRACTION * sidecar["NumberOfVolumes"]:
        qc_warnings.append(f"over {_MAX_CENSORED_FRACTION:.0%} of the volumes are censored")
    if len(sidecar["MissingRegions"]) > _MAX_MISSING_FRACTION * sidecar["NumberOfRegions"]:
        qc_warnings.append(f"over {_MAX_MISSING_FRACTION:.0%} of the ROIs are missing")
    if sidecar["UsableVolumes"] < _MIN_USABLE_VOLUMES:
        qc_warnings.append(
            f"fewer than {_MIN_USABLE_VOLUMES} usable volumes give noisy diagrams and correlations"
        )
    null_score = sidecar.get("RegistrationNullScore")
    for name, score in sidecar.get("RegistrationScores", {}).items():
        min_score, description = _MIN_REGISTRATION_SCORES[name]
        if name == "BOLDToT1w" and null_score is not None:
            min_score = min(null_score + _MIN_NULL_MARGIN, _CONCLUSIVE_SCORE)
        if score < min_score:
            qc_warnings.append(f"the registration of the {description} scores low ({score:.2f})")
    return qc_warnings
