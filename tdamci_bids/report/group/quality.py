"""The QC table of all scans."""

from typing import Any
from urllib.parse import quote

import pandas as pd

from tdamci_bids.bids.entities import get_natural_sort_key, get_subject_id
from tdamci_bids.outputs.failures import read_failures
from tdamci_bids.outputs.group_readers import StoredAnalysis
from tdamci_bids.outputs.paths import get_subject_report_path
from tdamci_bids.outputs.qc_table import build_qc_record
from tdamci_bids.outputs.readers import ScanDerivatives, find_scan_files
from tdamci_bids.report.elements import Link, Table
from tdamci_bids.report.participant.summary import list_qc_warnings
from tdamci_bids.report.templating import MISSING_VALUE

# The heading and the format of each column of qc.tsv; a column that no scan has is omitted.
_COLUMNS = {
    "volumes": ("volumes", ".0f"),
    "censored_fraction": ("censored", ".0%"),
    "mean_fd": ("mean FD (mm)", ".2f"),
    "max_fd": ("max FD (mm)", ".2f"),
    "mean_dvars": ("DVARS", ".1f"),
    "tsnr": ("tSNR", ".0f"),
    "missing_regions": ("missing ROIs", ".0f"),
    "t1w_to_template": ("T1w to template", ".2f"),
    "bold_to_t1w": ("BOLD to T1w", ".2f"),
    "bold_to_template": ("BOLD to template", ".2f"),
}


def build_quality_table(analysis: StoredAnalysis) -> Table:
    """List every processed or failed scan, with a link to its subject's report."""
    directory = analysis.files.output_directory
    participants = {
        row["participant_id"]: row for row in analysis.tables["participants"].to_dict("records")
    }
    statuses = {name: f"failed: {cause}" for name, cause in read_failures(directory).items()}
    records = {}
    for files in find_scan_files(directory, sorted(directory.glob("sub-*/"))):
        if files.atlas != analysis.record["Atlas"]:
            continue
        scan = ScanDerivatives.from_files(files)
        participant = participants.get(scan.subject_id, {})
        record = records[scan.name] = build_qc_record(scan)
        if record["mean_fd"] is None and participant.get("scan") == scan.name:
            record["mean_fd"] = participant["mean_fd"]  # from the user's participants table
        status = _describe_status(scan.name, participant, analysis.record["Grouping"])
        statuses[scan.name] = "; ".join([status, *list_qc_warnings(scan.metadata)])

    columns = [key for key in _COLUMNS if any(pd.notna(row[key]) for row in records.values())]
    rows = []
    for name in sorted(statuses, key=get_natural_sort_key):
        report_path = get_subject_report_path(directory, get_subject_id(name))
        label = Link(name, f"../../{quote(report_path.name)}") if report_path.exists() else name
        values = records.get(name, {})
        texts = [
            format(values[key], _COLUMNS[key][1]) if pd.notna(values.get(key)) else MISSING_VALUE
            for key in columns
        ]
        rows.append([label, *texts, statuses[name]])
    header = ["scan", *(_COLUMNS[key][0] for key in columns), "status"]
    caption = (
        "Click a heading to sort; qc.tsv has all measures. Groups are not shown, so that scans "
        "can be judged blind; list rejected ones in a file for --exclude."
    )
    return Table("All scans", caption, header, rows, is_sortable=True)


def _describe_status(scan_name: str, participant: dict[Any, Any], grouping: dict[str, Any]) -> str:
    """Describe a scan's part in the analysis, from its subject's row of participants.tsv."""
    if not participant:
        return "not selected"
    is_named_scan = participant["scan"] == scan_name
    if not participant["included"]:
        return f"{'excluded' if is_named_scan else 'subject excluded'}: {participant['reason']}"
    if grouping.get("change") or grouping.get("combine_runs", 1) > 1:
        return "subject included"  # participants.tsv names only the first of the chosen scans
    return "included" if is_named_scan else "another scan of the subject was used"
