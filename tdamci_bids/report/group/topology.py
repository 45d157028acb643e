"""The groups' topology: the atlas, Betti curves and barcodes."""

from collections.abc import Iterator
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tdamci_bids.outputs.group_readers import StoredAnalysis
from tdamci_bids.report.group.elements import Chart, add_diagram_column, shorten_label
from tdamci_bids.report.group.glass_brain import plot_networks
from tdamci_bids.report.plotting import DOUBLE_COLUMN_WIDTH, get_color

MAX_NETWORKS_PER_FIGURE = 8
BARCODE_LENGTH = 10
_RIPS_UNITS = {"scan": "SD of the median ROI", "region": "SD of the ROI", "none": "signal units"}


def build_topology_elements(analysis: StoredAnalysis) -> Iterator[Chart]:
    """Yield the atlas, and each group's Betti curves and barcodes."""
    if analysis.atlas.centers is not None:
        yield plot_networks(analysis.atlas, analysis.atlas.centers)
    all_curves = add_diagram_column(analysis.tables["betti"])
    all_bars = add_diagram_column(analysis.tables["barcodes"].assign(filtration="graph"))
    units = _RIPS_UNITS[analysis.record["ScanSettings"]["scale"]]
    axis_labels = {"graph": "Partial correlation", "rips": f"Edge length ({units})"}
    quantity = "change in the " if analysis.record["Grouping"].get("change") else ""
    all_networks = sorted(set(analysis.tables["statistics"]["network"]))
    for index, networks in enumerate(batched(all_networks, MAX_NETWORKS_PER_FIGURE, strict=False)):
        suffix = f"-{index * MAX_NETWORKS_PER_FIGURE}" if index else ""
        curves = _trim_curves(all_curves[all_curves["network"].isin(networks)])
        groups = analysis.record["Groups"] or list(set(curves["group"]))
        if len(curves):
            caption = (
                f"The mean {quantity}number of bars (for Rips, per ROI) at each threshold, with a "
                "band of two standard errors. The curves are not adjusted for covariates."
            )
            figure = _plot_curves(curves, groups, axis_labels)
            yield Chart(f"betti{suffix}", "Betti curves", caption, figure, curves)
        if len(groups) > 1 and len(differences := subtract_curves(curves, groups[0])):
            caption = f"Each group's curve minus that of {groups[0]}, with two standard errors."
            figure = _plot_curves(differences, groups, axis_labels)
            name = f"betti_difference{suffix}"
            yield Chart(name, "Differences of Betti curves", caption, figure, differences)
        if len(bars := all_bars[all_bars["network"].isin(networks)]):
            caption = (
                f"The {BARCODE_LENGTH} longest graph bars of each group's most typical subject "
                "(the medoid)."
            )
            figure = _plot_bars(bars, groups, axis_labels)
            yield Chart(f"barcodes{suffix}", "Barcodes", caption, figure, bars, is_collapsed=True)


def subtract_curves(curves: pd.DataFrame, reference_group: str) -> pd.DataFrame:
    """Subtract the ``curves`` of ``reference_group`` from the others, with standard errors."""
    is_reference = curves["group"] == reference_group
    keys = ["filtration", "network", "dimension", "diagram", "value"]
    pairs = curves[~is_reference].merge(curves[is_reference], on=keys, suffixes=("", "_reference"))
    return pairs[["group", *keys]].assign(
        mean=pairs["mean"] - pairs["mean_reference"],
        standard_error=np.hypot(pairs["standard_error"], pairs["standard_error_reference"]),
    )


def _trim_curves(curves: pd.DataFrame) -> pd.DataFrame:
    """Drop the filtration values beyond which no curve of a diagram changes visibly."""
    final_means = curves.groupby(["group", "network", "diagram"])["mean"].transform("last")
    deviations = (curves["mean"] - final_means).abs()
    is_changing = deviations > 0.002 * deviations.groupby(curves["diagram"]).transform("max")
    last_values = curves["value"].where(is_changing).groupby(curves["diagram"]).transform("max")
    return curves[~(curves["value"] > 1.15 * last_values + 0.02)]


def _create_grid(
    rows: pd.DataFrame, groups: list[str], axis_labels: dict[str, str]
) -> tuple[Figure, dict[Any, Any]]:
    """Return a figure with a legend, and its axes by the network and diagram of ``rows``.

    The layout is fixed, because a constrained layout of 40 panels takes seconds.
    """
    networks = sorted(set(rows["network"]))
    filtrations = dict(zip(rows["diagram"], rows["filtration"], strict=True))
    height = 0.45 + 1.2 * len(filtrations)
    figure = Figure(figsize=(DOUBLE_COLUMN_WIDTH, height))
    margins = {"left": 0.11, "right": 0.985, "top": 1 - 0.45 / height, "bottom": 0.38 / height}
    grid = figure.subplots(
        len(filtrations),
        len(networks),
        squeeze=False,
        sharex="row",
        sharey="row",
        gridspec_kw=margins | {"hspace": 0.55, "wspace": 0.18},
    )
    panels: dict[tuple[str, str], Any] = {}
    for row_axes, (diagram, filtration) in zip(grid, filtrations.items(), strict=True):
        panels |= {(name, diagram): axes for name, axes in zip(networks, row_axes, strict=True)}
        row_axes[0].locator_params(axis="x", nbins=max(3, 10 // len(networks)))
        row_axes[0].locator_params(axis="y", nbins=3)
        row_axes[0].xaxis.set_major_formatter("{x:g}")
        label_y = row_axes[0].get_position().y0 - 0.3 / height
        figure.text(0.55, label_y, axis_labels[filtration], ha="center")
    for axes, network in zip(grid[0], networks, strict=True):
        axes.set_title(shorten_label(network)[: 110 // len(networks)])
    indices = [index for index, group in enumerate(groups) if group in set(rows["group"])]
    handles = [Line2D([], [], color=get_color(index)) for index in indices]
    labels = [shorten_label(groups[index]) for index in indices]
    if len(groups) > 1:
        figure.legend(handles, labels, loc="upper center", ncols=6)
    return figure, panels


def _plot_curves(curves: pd.DataFrame, groups: list[str], axis_labels: dict[str, str]) -> Figure:
    """Plot the means of ``curves`` with bands of two standard errors."""
    figure, panels = _create_grid(curves, groups, axis_labels)
    for (group, network, diagram), rows in curves.groupby(["group", "network", "diagram"]):
        axes = panels[network, diagram]
        color = get_color(groups.index(str(group)))
        values, means, errors = rows[["value", "mean", "standard_error"]].to_numpy().T
        axes.fill_between(values, means - 2 * errors, means + 2 * errors, fc=color, alpha=0.25)
        axes.plot(values, means, color=color, lw=0.8)
    for (_, diagram), axes in panels.items():
        axes.axhline(0, color="black", lw=0.3)
        if axes.get_subplotspec().is_first_col():
            axes.set_ylabel(f"{diagram}\n(bar count)")
    return figure


def _plot_bars(bars: pd.DataFrame, groups: list[str], axis_labels: dict[str, str]) -> Figure:
    """Plot the longest of each group's ``bars``, one group below the other."""
    figure, panels = _create_grid(bars, groups, axis_labels)
    bars = bars.assign(length=(bars["death"] - bars["birth"]).abs())
    for (group, network, diagram), rows in bars.groupby(["group", "network", "diagram"]):
        index = groups.index(str(group))
        longest = rows.nlargest(BARCODE_LENGTH, "length")
        positions = -np.arange(len(longest)) - (BARCODE_LENGTH + 1) * index
        axes = panels[network, diagram]
        axes.hlines(positions, longest["birth"], longest["death"], color=get_color(index), lw=1)
    for (_, diagram), axes in panels.items():
        axes.set_yticks([])
        if axes.get_subplotspec().is_first_col():
            axes.set_ylabel(diagram)
    return figure
