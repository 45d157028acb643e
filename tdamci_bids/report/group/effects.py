"""One contrast's signed effects: by network, by ROI, and subject by subject."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tdamci_bids.atlas import Atlas
from tdamci_bids.group.measures import ALL_REGIONS
from tdamci_bids.group.outcomes import OutcomeKind
from tdamci_bids.outputs.group_readers import StoredAnalysis
from tdamci_bids.outputs.group_schema import AnalysisRecord, ContrastRecord
from tdamci_bids.report.colors import BLUE, GRAY
from tdamci_bids.report.elements import Table
from tdamci_bids.report.group.elements import (
    Chart,
    ReportElement,
    add_diagram_column,
    count_decimals,
    create_figure,
    shorten_label,
)
from tdamci_bids.report.group.glass_brain import MAX_NAMED_REGIONS, plot_signed_effects
from tdamci_bids.report.plotting import get_color
from tdamci_bids.report.templating import format_number, format_p_value
from tdamci_bids.stats.permutations import ALPHA

MAX_PANELS_PER_ROW = 4
MAX_SUBJECT_PANELS = 8


def build_effect_elements(
    analysis: StoredAnalysis, contrast: ContrastRecord, file_prefix: str
) -> Iterator[ReportElement]:
    """Yield the figures of the effects on total persistence; none for an omnibus contrast."""
    if "effects" not in analysis.tables:
        return
    effects = analysis.get_contrast_rows("effects", contrast["Name"])
    effects = effects[(effects["measure"] == "total_persistence") & effects["estimate"].notna()]
    if effects.empty:
        return
    effects = add_diagram_column(effects).assign(is_significant=effects["p_corrected"] < ALPHA)
    axis_label = _format_effect_axis(contrast)
    network_effects = effects[effects["region"] == ALL_REGIONS]
    yield _plot_network_effects(network_effects, axis_label, f"{file_prefix}_effects")
    yield _plot_subjects(analysis, contrast, network_effects, f"{file_prefix}_subjects")

    region_effects = effects[effects["region"] != ALL_REGIONS]
    if region_effects.empty:
        return
    diagram = region_effects.loc[region_effects["p"].idxmin(), "diagram"]
    region_effects = region_effects[region_effects["diagram"] == diagram]
    region_effects = region_effects.merge(_tabulate_coordinates(analysis.atlas))
    if analysis.atlas.centers is not None:
        caption = (
            f"The effect on each ROI's total persistence of {diagram}, the diagram with the "
            "smallest p. Large markers are significant after correction."
        )
        figure = plot_signed_effects(region_effects, axis_label)
        yield Chart(f"{file_prefix}_brain", "Effects by ROI", caption, figure, region_effects)
    yield _build_region_table(region_effects, str(diagram), axis_label)


def _format_effect_axis(contrast: ContrastRecord) -> str:
    """Name the signed effect of ``contrast`` with its unit."""
    if contrast["Kind"] == OutcomeKind.GROUPS:
        first, second = (shorten_label("+".join(labels)) for labels in contrast["Sides"])
        return f"{second} \N{MINUS SIGN} {first} (SD)"
    if contrast["Kind"] == OutcomeKind.CONTINUOUS:
        return f"Slope (SD per SD of {shorten_label(contrast['Name'])})"
    return "Slope (SD per step)" if contrast["Kind"] == OutcomeKind.TREND else "Change (SD)"


def _plot_network_effects(effects: pd.DataFrame, axis_label: str, name: str) -> Chart:
    """Plot each network's effect with its interval, in one panel per diagram."""
    networks = list(dict.fromkeys(effects["network"]))
    diagrams = effects.groupby("diagram", sort=False)
    figure = create_figure(0.9 + 0.2 * len(networks))
    all_axes = figure.subplots(1, len(diagrams), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (diagram, rows) in zip(all_axes, diagrams, strict=True):
        positions = rows["network"].map(networks.index)
        colors = np.where(rows["is_significant"], "black", GRAY)
        fills = np.where(rows["is_significant"], "black", "white")
        axes.hlines(positions, rows["low"], rows["high"], colors, lw=1)
        axes.scatter(rows["estimate"], positions, s=14, c=fills, ec=colors, lw=0.8, zorder=3)
        axes.axvline(0, color="black", ls="--", lw=0.5)
        axes.set_title(str(diagram))
    all_axes[0].set_yticks(range(len(networks)), list(map(shorten_label, networks)))
    all_axes[0].set_ylim(len(networks) - 0.5, -0.5)
    all_axes[0].locator_params(axis="x", nbins=3)
    figure.supxlabel(axis_label, fontsize="medium")
    caption = (
        "The adjusted effect on each network's mean total persistence, with uncorrected 95% "
        "intervals. Filled dots are significant after correction; effects.tsv has all measures."
    )
    return Chart(name, "Effects by network", caption, figure, effects)


def _plot_subjects(
    analysis: StoredAnalysis, contrast: ContrastRecord, effects: pd.DataFrame, name: str
) -> Chart:
    """Plot the subjects' values of the diagram with the smallest p among network ``effects``."""
    diagram = effects.loc[effects["p"].idxmin(), "diagram"]
    shown_effects = effects[effects["diagram"] == diagram].nsmallest(MAX_SUBJECT_PANELS, "p")
    data = analysis.tables["network_means"].merge(
        shown_effects[["filtration", "network", "dimension"]]
    )
    data = data.merge(analysis.subjects[["participant_id", "group", "outcome"]])
    if contrast["Sides"]:
        data = data[data["group"].isin([label for labels in contrast["Sides"] for label in labels])]
    panels = data.dropna(subset="value").groupby("network")
    row_count = math.ceil(len(panels) / MAX_PANELS_PER_ROW)
    column_count = math.ceil(len(panels) / row_count)
    figure = create_figure(0.2 + 1.5 * row_count)
    for index, (network, rows) in enumerate(panels):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        axes.locator_params(nbins=4)
        axes.set_title(shorten_label(str(network)))
        if contrast["Kind"] == OutcomeKind.CONTINUOUS:
            _plot_scatter(axes, rows, contrast["Name"])
        elif contrast["Kind"] == OutcomeKind.MEAN_CHANGE:
            _plot_pairs(axes, rows, analysis.record["Grouping"]["change"])
        else:
            _plot_classes(axes, rows, contrast, analysis.record)
    is_change = analysis.record["Grouping"].get("change")
    shows_change = is_change and contrast["Kind"] != OutcomeKind.MEAN_CHANGE
    quantity = "Change in total persistence" if shows_change else "Total persistence"
    figure.supylabel(quantity, fontsize="medium")
    caption = (
        f"Each subject's unadjusted network mean of {diagram} total persistence; this diagram has "
        "the smallest p. Black lines are "
        + ("least-squares fits." if contrast["Kind"] == OutcomeKind.CONTINUOUS else "means.")
    )
    return Chart(name, "Individual subjects", caption, figure, data)


def _plot_scatter(axes: Axes, rows: pd.DataFrame, outcome_name: str) -> None:
    """Plot the subjects' values in ``rows`` against their outcome, with a fitted line."""
    axes.scatter(rows["outcome"], rows["value"], s=6, color=BLUE, alpha=0.6, lw=0)
    limits = np.array([rows["outcome"].min(), rows["outcome"].max()])
    axes.plot(limits, np.polyval(np.polyfit(rows["outcome"], rows["value"], 1), limits), "k", lw=1)
    axes.set_xlabel(shorten_label(outcome_name))


def _plot_pairs(axes: Axes, rows: pd.DataFrame, sessions: list[str]) -> None:
    """Connect each subject's values in the two ``sessions``."""
    values = np.array([rows["baseline"], rows["baseline"] + rows["value"]])
    axes.plot([0, 1], values, color=BLUE, alpha=0.35, lw=0.5)
    axes.plot([0, 1], values.mean(axis=1), "k", marker="o", ms=3, lw=1.2)
    axes.set_xticks([0, 1], list(map(shorten_label, sessions)))
    axes.set(xlim=(-0.25, 1.25), xlabel="Session")


def _plot_classes(
    axes: Axes, rows: pd.DataFrame, contrast: ContrastRecord, record: AnalysisRecord
) -> None:
    """Plot the subjects' values in ``rows`` as one column of dots per class of ``contrast``."""
    rng = np.random.default_rng(0)
    for position, labels in enumerate(contrast["Sides"]):
        values = rows.loc[rows["group"].isin(labels), "value"]
        positions = position + rng.uniform(-0.2, 0.2, len(values))
        color = get_color(record["Groups"].index(labels[0]))
        axes.scatter(positions, values, s=8, color=color, alpha=0.6, lw=0)
        axes.hlines(values.mean(), position - 0.3, position + 0.3, color="black", lw=1)
    names = [shorten_label("+".join(labels)) for labels in contrast["Sides"]]
    axes.set_xticks(range(len(names)), names, rotation=30 if len("".join(names)) > 22 else 0)


def _tabulate_coordinates(atlas: Atlas) -> pd.DataFrame:
    """Return each ROI's name and MNI coordinates, which are NaN if ``atlas`` has none."""
    table = pd.DataFrame({"region": atlas.names})
    table[["x", "y", "z"]] = np.nan if atlas.centers is None else atlas.centers
    return table


def _build_region_table(effects: pd.DataFrame, diagram: str, axis_label: str) -> Table:
    """List the ROIs of ``effects`` with the smallest p."""
    has_coordinates = effects["x"].notna().all()
    effect_heading = f"{axis_label}, 95% CI"
    has_findings = effects["is_significant"].any()
    listed_effects: Any = effects.nsmallest(MAX_NAMED_REGIONS, "p")
    digits = count_decimals(listed_effects["estimate"].abs().max())
    rows = [
        [
            row.region,
            row.network,
            *(format_number(value, 0) for value in (row.x, row.y, row.z) if has_coordinates),
            f"{row.estimate:z.{digits}f} ({row.low:z.{digits}f} to {row.high:z.{digits}f})",
            format_p_value(row.p_corrected),
        ]
        for row in listed_effects.itertuples()
    ]
    return Table(
        "ROIs with the smallest p" + ("" if has_findings else " (none is significant)"),
        f"Effects on {diagram} total persistence; bold rows are significant after correction."
        + (" Coordinates are in MNI152 mm." if has_coordinates else ""),
        ["ROI", "network", *("xyz" if has_coordinates else ""), effect_heading, "corrected p"],
        rows,
        highlighted_rows=np.flatnonzero(listed_effects["is_significant"]).tolist(),
        is_collapsed=not has_findings,
    )
