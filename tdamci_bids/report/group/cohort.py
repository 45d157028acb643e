"""The cohort: inclusion, Table 1, acquisition and distributions."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import stats

from tdamci_bids.group.cohort.covariates import normalize_level
from tdamci_bids.io.table_parser import is_blank, parse_number
from tdamci_bids.outputs.group_readers import StoredAnalysis
from tdamci_bids.outputs.group_schema import AnalysisRecord
from tdamci_bids.report.elements import Table
from tdamci_bids.report.group.elements import Chart, ReportElement, create_figure, shorten_label
from tdamci_bids.report.methods import describe_strata
from tdamci_bids.report.plotting import get_color
from tdamci_bids.report.templating import MISSING_VALUE, format_list, format_number, format_p_value

MAX_LEVELS = 60
MAX_PANELS_PER_ROW = 3
MAX_COUNTED_INTEGER = 3  # small counts and codes, such as APOE4 alleles, are counted by level
_IDENTIFYING_COLUMNS = ("participant_id", "group", "scan", "included", "reason", "stratum")
_ACQUISITION_LABELS = {
    "mean_fd": "Mean FD (mm)",
    "repetition_time": "Repetition time (s)",
    "volumes": "Usable volumes",
    "missing_regions": "Missing ROIs",
    "current_study": "Study phase",
    "site": "Site",
}
_CATEGORICAL_COLUMNS = ("site", "sex", "gender", "current_study")


def build_cohort_elements(analysis: StoredAnalysis) -> Iterator[ReportElement]:
    """Yield the tables and the figure that describe the subjects."""
    record = analysis.record
    subjects = analysis.subjects.dropna(axis="columns", how="all")
    acquisition_columns = [column for column in _ACQUISITION_LABELS if column in subjects]
    demographic_columns = [
        column for column in subjects if column not in (*_IDENTIFYING_COLUMNS, *_ACQUISITION_LABELS)
    ]
    labels = [_get_column_label(column, record).casefold() for column in demographic_columns]
    outcome_label = (record["Grouping"].get("outcome") or "").casefold()
    if "outcome" in demographic_columns and labels.count(outcome_label) != 1:  # unset or repeated
        demographic_columns.remove("outcome")
    yield _build_inclusion_table(analysis)

    caption = "Mean (SD) or n (%)."
    if len(record["Groups"]) > 1:
        caption += " P values are from Welch's or the chi-squared test, and are not corrected."
    yield _build_summary_table("Demographics", caption, subjects, demographic_columns, record)
    caption = "Mean (SD) or n (%), before the scans were cut to one length."
    if record["Strata"] > 1:
        factors = format_list(describe_strata(record))
        caption += f" Subjects were compared within {record['Strata']} strata of {factors}."
    yield _build_summary_table(
        "Motion and acquisition", caption, subjects, acquisition_columns, record
    )
    measurements = {
        _get_column_label(column, record): values
        for column in [*demographic_columns, "mean_fd"]
        if column in subjects and (values := parse_measurements(subjects[column])) is not None
    }
    if measurements:
        yield _plot_distributions(subjects, measurements, record)


def parse_measurements(cells: pd.Series) -> pd.Series | None:
    """Return ``cells`` as numbers, or None if the column is categorical or empty."""
    numbers = [parse_number(str(cell)) for cell in cells]
    if None in numbers or cells.name in _CATEGORICAL_COLUMNS:
        return None
    values = pd.Series(numbers, index=cells.index, dtype=float)
    is_count = values.dropna().isin(range(MAX_COUNTED_INTEGER + 1)).all()
    return None if is_count and cells.name not in _ACQUISITION_LABELS else values


def describe_column(cells: pd.Series, label: str, group_masks: list[pd.Series]) -> list[list[str]]:
    """Return the rows of Table 1 for ``cells``: a label, a cell per group, and a p value."""
    values = parse_measurements(cells)
    if values is not None:
        samples = [values[mask].dropna() for mask in group_masks]
        is_testable = len(samples) > 1 and all(sample.nunique() > 1 for sample in samples)
        p_value = stats.f_oneway(*samples, equal_var=False).pvalue if is_testable else np.nan
        return [[label, *map(_format_sample, samples), format_p_value(p_value)]]

    cells = cells.dropna().astype(str)
    cells = cells[~cells.map(is_blank).astype(bool)]
    levels = cells.map(normalize_level)
    spellings = dict(sorted(zip(levels, cells, strict=True)))
    counts = np.array(
        [[((levels == key) & mask).sum() for mask in group_masks] for key in spellings]
    )
    if len(counts) == 0:
        return []
    totals = counts.sum(axis=0)
    is_testable = min(counts.shape) > 1 and bool(totals.all())
    p_value = stats.chi2_contingency(counts).pvalue if is_testable else np.nan
    rows: list[list[str]] = []
    for spelling, level_counts in zip(spellings.values(), counts[:MAX_LEVELS], strict=False):
        texts = [
            f"{count} ({count / total:.0%})" if total else MISSING_VALUE
            for count, total in zip(level_counts, totals, strict=True)
        ]
        rows.append([f"{label}: {spelling}", *texts, "" if rows else format_p_value(p_value)])
    return rows


def _format_sample(values: pd.Series) -> str:
    """Format the mean and standard deviation of ``values``, or their only value."""
    if values.nunique() == 1:
        return f"{values.iloc[0]:g}"
    return f"{format_number(values.mean())} ({format_number(values.std())})"


def _get_column_label(column: str, record: AnalysisRecord) -> str:
    """Return the user's spelling of ``column``, or the label of one of tdamci's own."""
    labels = record["ColumnNames"] | _ACQUISITION_LABELS
    labels["outcome"] = record["Grouping"].get("outcome") or "outcome"
    return labels.get(column, column)


def _get_group_masks(subjects: pd.DataFrame, record: AnalysisRecord) -> dict[str, pd.Series]:
    """Return each group's mask over ``subjects``; one mask of all if there are no groups."""
    masks = {group: subjects["group"] == group for group in record["Groups"]}
    return masks or {"All": subjects["included"]}


def _build_summary_table(
    title: str, caption: str, subjects: pd.DataFrame, columns: list[str], record: AnalysisRecord
) -> Table:
    """Describe ``columns`` of ``subjects`` by group; one group gets no p values."""
    masks = _get_group_masks(subjects, record)
    header = ["", *(f"{group} (n = {mask.sum()})" for group, mask in masks.items())]
    if len(masks) > 1:
        header.append("p")
    rows = []
    for column in columns:
        label = _get_column_label(column, record)
        rows += describe_column(subjects[column], label, list(masks.values()))
    return Table(title, caption, header, [row[: len(header)] for row in rows])


def _build_inclusion_table(analysis: StoredAnalysis) -> Table:
    """Count the included subjects, and the excluded ones by the kind of reason."""
    record = analysis.record
    excluded = analysis.tables["participants"].query("not included")
    exclusions = record["Exclusions"] or {  # format 1 has only the individual reasons
        str(reason): list(ids) for reason, ids in excluded.groupby("reason")["participant_id"]
    }
    rows = [("Included subjects", len(analysis.subjects), "")]
    for reason, ids in sorted(exclusions.items(), key=lambda item: -len(item[1])):
        rows.append((f"Excluded: {reason}", len(ids), format_list(ids, 12)))
    if dropped_names := record["DroppedRegions"]:
        label = "ROIs dropped for all, as too many subjects lack them"
        rows.append((label, len(dropped_names), format_list(dropped_names, MAX_LEVELS)))
    caption = f"Features were computed from {record['Volumes']} volumes of each scan"
    if record["Resampled"]:
        caption += f", after resampling {record['Resampled']} of the scans"
    caption += ". participants.tsv lists every subject, with any reason for exclusion."
    return Table("Inclusion", caption, ["", "n", ""], rows, highlighted_rows=[0])


def _plot_distributions(
    subjects: pd.DataFrame, measurements: dict[str, pd.Series], record: AnalysisRecord
) -> Chart:
    """Plot each of ``measurements`` by group, and by site where there are several."""
    groups = list(_get_group_masks(subjects, record))
    factors = {"group": subjects["group"].where(subjects["group"].isin(groups), groups[0])}
    levels = {"group": groups}
    if "site" in subjects and 1 < subjects["site"].nunique() <= MAX_LEVELS:
        factors["site"] = subjects["site"]
        levels["site"] = sorted(set(subjects["site"]))
    # With sites, each measurement takes a whole row.
    column_count = 2 if "site" in factors else MAX_PANELS_PER_ROW
    row_count = math.ceil(len(measurements) * len(factors) / column_count)
    figure = create_figure(0.3 + 1.4 * row_count)
    grid = figure.add_gridspec(
        row_count, column_count, width_ratios=[1, 3] if "site" in factors else None
    )
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(subjects))
    colors = [get_color(groups.index(group)) for group in factors["group"]]
    panels = itertools.product(measurements.items(), factors.items())
    for index, ((label, values), (factor, cells)) in enumerate(panels):
        axes = figure.add_subplot(grid[index], ylabel=shorten_label(label))
        positions = cells.map(levels[factor].index)
        axes.scatter(positions + jitter, values, s=3 + 250 / len(cells), c=colors, alpha=0.6, lw=0)
        medians = values.groupby(positions).median()
        axes.hlines(medians, medians.index - 0.35, medians.index + 0.35, color="black", lw=1)
        tick_labels = list(map(shorten_label, levels[factor]))
        is_crowded = len("".join(tick_labels)) > (24 if factor == "group" else 60)
        axes.set_xticks(range(len(tick_labels)), tick_labels, rotation=90 * is_crowded)
    data = pd.DataFrame({"participant_id": subjects["participant_id"], **factors, **measurements})
    caption = "One dot per subject, and a line at the median. --describe adds columns."
    return Chart("distributions", "Distributions", caption, figure, data)
