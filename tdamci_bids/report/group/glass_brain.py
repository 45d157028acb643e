"""ROIs on a glass brain."""

import numpy as np
import pandas as pd
from matplotlib.cm import ScalarMappable
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from tdamci_bids.array_types import FloatArray
from tdamci_bids.atlas import DOSENBACH, DOSENBACH_NETWORKS, Atlas
from tdamci_bids.report.colors import GRAY, VERMILION
from tdamci_bids.report.group.elements import Chart, shorten_label
from tdamci_bids.report.plotting import DOUBLE_COLUMN_WIDTH, get_color

MAX_NAMED_REGIONS = 12


def plot_networks(atlas: Atlas, centers: FloatArray) -> Chart:
    """Plot the ROIs of ``atlas`` at ``centers`` (MNI mm), colored by network."""
    networks = list(atlas.members)
    figure = Figure(figsize=(DOUBLE_COLUMN_WIDTH, 2.9))
    colors = [get_color(networks.index(network)) for network in atlas.networks]
    _plot_markers(figure, (0.02, 0.16, 0.96, 0.82), centers, colors, sizes=14)
    handles = [Line2D([], [], marker="o", ls="", color=get_color(k)) for k in range(len(networks))]
    labels = [f"{shorten_label(name)} ({len(indices)})" for name, indices in atlas.members.items()]
    figure.legend(handles, labels, loc="lower center", ncols=min(len(networks), 6))
    data = pd.DataFrame({"region": atlas.names, "network": atlas.networks})
    data[["x", "y", "z"]] = centers
    caption = f"The {len(atlas)} ROIs of {atlas.label}"
    if atlas.label == DOSENBACH:
        names = [f"{name} ({key})" for name, key in DOSENBACH_NETWORKS.items() if key in networks]
        caption += f": {', '.join(names)}" if names else ""
    return Chart("networks", "Networks", f"{caption}.", figure, data)


def plot_signed_effects(effects: pd.DataFrame, colorbar_label: str) -> Figure:
    """Plot the column ``estimate`` of ``effects`` at ``x, y, z``; larger if ``is_significant``."""
    figure = Figure(figsize=(DOUBLE_COLUMN_WIDTH, 2.5))
    effects = effects.sort_values("estimate", key=np.abs)
    scale = ScalarMappable(CenteredNorm(halfrange=effects["estimate"].abs().max()), "RdBu_r")
    _plot_markers(
        figure,
        (0.0, 0.02, 0.88, 0.96),
        effects[["x", "y", "z"]].to_numpy(),
        scale.to_rgba(effects["estimate"].to_numpy()),
        sizes=np.where(effects["is_significant"], 45, 10),
    )
    figure.colorbar(scale, figure.add_axes((0.9, 0.15, 0.015, 0.7)), label=colorbar_label)
    return figure


def plot_feature_weights(name: str, weights: pd.DataFrame, atlas: Atlas) -> Chart:
    """Rank the ROIs by their ``weights`` in the linear Rips model, and locate them if possible."""
    ranked = weights.sort_values("weight", ascending=False, kind="stable")
    largest = ranked.head(MAX_NAMED_REGIONS)
    figure = Figure(figsize=(DOUBLE_COLUMN_WIDTH, 2.2))
    axes = figure.add_axes((0.2, 0.18, 0.6 if atlas.centers is None else 0.13, 0.8))
    labels = list(map(shorten_label, largest["region"]))
    axes.barh(-np.arange(len(largest)), largest["weight"], color=VERMILION, tick_label=labels)
    axes.set_xlabel("Feature weight")
    axes.locator_params(axis="x", nbins=2)
    axes.xaxis.set_major_formatter("{x:g}")
    if atlas.centers is not None:
        centers = atlas.centers[[atlas.names.index(region) for region in ranked["region"]]]
        fractions = (ranked["weight"] / max(ranked["weight"].max(), 1e-30)).to_numpy()
        colors = np.where(np.arange(len(ranked)) < MAX_NAMED_REGIONS, VERMILION, GRAY).tolist()
        box = (0.35, 0.05, 0.64, 0.9)
        _plot_markers(figure, box, centers[::-1], colors[::-1], sizes=30 * fractions[::-1] ** 4)
    caption = (
        "The root-mean-square weight of each ROI's distances in the linear Rips model, refitted "
        "on all subjects. Weights are not tests, and are uninformative if the model is at chance."
    )
    return Chart(name, "Feature weights", caption, figure, ranked, is_collapsed=True)


def _plot_markers(
    figure: Figure,
    box: tuple[float, float, float, float],
    centers: FloatArray,
    colors: ArrayLike,
    *,
    sizes: ArrayLike,
) -> None:
    """Draw a glass brain in the ``box`` of ``figure``, with markers at ``centers``."""
    from nilearn.plotting import plot_glass_brain

    axes = figure.add_axes(box)
    display = plot_glass_brain(None, figure=figure, axes=axes, colorbar=False, annotate=False)
    display.annotate(size=7)
    display.add_markers(centers, colors, sizes, edgecolors=GRAY, linewidths=0.2)
