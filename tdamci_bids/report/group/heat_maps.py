"""Heat maps of networks by diagrams."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Normalize

from tdamci_bids.report.group.elements import shorten_label
from tdamci_bids.report.templating import format_number

_MIN_LUMINANCE_FOR_BLACK_TEXT = 0.5
_LUMINANCE_WEIGHTS = (0.299, 0.587, 0.114)


def get_heat_map_height(network_count: int) -> float:
    """Return the height in inches of a figure with a row for each network."""
    return 0.6 + 0.2 * network_count


def plot_heat_map(
    axes: Axes,
    rows: pd.DataFrame,
    column: str,
    *,
    networks: list[str],
    title: str,
    colormap: str,
    limits: tuple[float, float],
    marker_column: str | None = None,
) -> None:
    """Plot and print ``column`` of ``rows`` by their ``network`` and ``diagram``.

    Parameters
    ----------
    axes, rows, column, title
        Where to draw, the table, its column of values, and the panel's title.
    networks
        The map's rows, which the panels of one figure share; ``rows`` may lack some.
    colormap, limits
        A matplotlib colormap, and the values at its ends.
    marker_column
        A boolean column of ``rows``; its true values are bold and get an asterisk.
    """
    diagrams = list(dict.fromkeys(rows["diagram"]))
    values = rows.pivot_table(column, "network", "diagram", dropna=False)
    values = values.reindex(index=networks, columns=diagrams).to_numpy(float)
    mesh = axes.pcolormesh(values, cmap=colormap, norm=Normalize(*limits), ec="white", lw=0.5)
    row: Any
    for row in rows.itertuples():
        value = getattr(row, column)
        is_marked = bool(marker_column and getattr(row, marker_column))
        luminance = np.dot(mesh.to_rgba(np.array(value))[:3], _LUMINANCE_WEIGHTS)
        is_dark = luminance < _MIN_LUMINANCE_FOR_BLACK_TEXT and not np.isnan(value)
        axes.text(
            diagrams.index(row.diagram) + 0.5,
            networks.index(row.network) + 0.5,
            format_number(value).replace("-", "\N{MINUS SIGN}") + ("*" if is_marked else ""),
            ha="center",
            va="center",
            color="white" if is_dark else "black",
            weight="bold" if is_marked else "normal",
            in_layout=False,
        )
    axes.set_xticks(np.arange(len(diagrams)) + 0.5, [name.replace(" ", "\n") for name in diagrams])
    axes.set_yticks(np.arange(len(networks)) + 0.5, list(map(shorten_label, networks)))
    axes.set(title=title, ylim=(len(networks), 0))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
