"""The caveats that limit every finding of an analysis."""

from collections.abc import Iterator

from tdamci_bids.group.cohort.subjects import LABEL_MATCHES_VISIT
from tdamci_bids.group.outcomes import OutcomeKind
from tdamci_bids.outputs.group_readers import StoredAnalysis
from tdamci_bids.outputs.group_schema import AnalysisRecord
from tdamci_bids.report.templating import format_list


def list_caveats(analysis: StoredAnalysis) -> list[str]:
    """Return the caveats of ``analysis``, as sentences."""
    record = analysis.record
    caveats = [
        *_list_run_caveats(record),
        *_list_contrast_caveats(record),
        *_list_scan_caveats(record),
    ]
    if LABEL_MATCHES_VISIT in analysis.subjects:
        mismatch_count = (analysis.subjects[LABEL_MATCHES_VISIT] == "no").sum()
        if mismatch_count:
            caveats.append(
                f"For {mismatch_count} subjects, the diagnosis at the scan's visit differs from "
                f"the label; --where {LABEL_MATCHES_VISIT}=yes excludes them."
            )
    return caveats


def _list_run_caveats(record: AnalysisRecord) -> Iterator[str]:
    """Yield the caveats that follow from the version, progress and options in ``record``."""
    if record["TdamciFormatVersion"] == 1:
        yield (
            f"This analysis was computed by tdamci {record['SoftwareVersion']}, which had no "
            "global test and gave false findings in several common designs. Its results are "
            "shown as stored; run the group level again with --overwrite before you quote them."
        )
    if record["Pending"]:
        yield f"Still running: {format_list(record['Pending'])}. This report will be redrawn."
    if record["Request"]["Settings"].get("cv") == "holdout":
        yield (
            "The models were tested on one split, with a fifth of the subjects, so the best of "
            "many networks reflects selection bias. Quote the selected network and its interval."
        )
    if record["PresetOverrides"]:
        overrides = format_list(record["PresetOverrides"])
        yield f"The preset {record['Preset']} was overridden by {overrides}."


def _list_contrast_caveats(record: AnalysisRecord) -> Iterator[str]:
    """Yield the caveats of single contrasts in ``record``."""
    for contrast in record["Contrasts"]:
        if 2 * contrast["SharingAStratum"] < contrast["People"]:
            yield (
                f"{contrast['Name']}: only {contrast['SharingAStratum']} of {contrast['People']} "
                "subjects are in a stratum that allows a comparison, and the tests rest on them."
            )
        is_predictable = contrast["Kind"] != OutcomeKind.MEAN_CHANGE and (
            contrast["Kind"] != OutcomeKind.GROUPS or len(contrast["Sides"]) == 2
        )
        if record["Request"]["Models"] and is_predictable and not contrast["Classified"]:
            yield f"{contrast['Name']}: there are too few subjects to cross-validate a model."


def _list_scan_caveats(record: AnalysisRecord) -> Iterator[str]:
    """Yield the caveats on the scans' amplitude in ``record``."""
    processing = record["Processing"]  # that of format 1 has no counts of units
    scanner_unit_count = processing["Count"] - processing.get("InPercentUnits", 0)
    if record["ZScored"] or record["ScanSettings"]["scale"] == "region":
        yield (
            "Each ROI's time series was z-scored. The Rips features mostly reflect amplitude, so "
            "they carry little signal here."
        )
    elif scanner_unit_count:
        cause = "The ROI time series were left in scanner units."
        if processing.get("NotNormalized"):
            cause = (
                "The ROI time series could not be expressed as percent signal change, because "
                "their means had been removed."
            )
        yield (
            f"{cause} Unless their amplitude was normalized beforehand, the Rips features also "
            "reflect image brightness, such as the receive coil's sensitivity."
        )
