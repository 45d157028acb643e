"""Figures that follow one scan from its ROI time series to its diagrams, matrices and graphs."""

import csv
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tdamci_bids.array_types import FloatArray, IntArray
from tdamci_bids.atlas import Atlas
from tdamci_bids.features.scan_topology import MAX_RIPS_DIMENSION
from tdamci_bids.features.timeseries import scale_timeseries
from tdamci_bids.io.files import read_text, wrap_read_errors
from tdamci_bids.io.timeseries import read_output_timeseries
from tdamci_bids.io.tsv import unescape_cell
from tdamci_bids.outputs.readers import ScanDerivatives
from tdamci_bids.report.colors import BLUE, GRAY, GREEN, VERMILION
from tdamci_bids.report.participant.svg import (
    WIDTH,
    Axes,
    Box,
    Canvas,
    LegendEntry,
    SvgFigure,
    compute_limits,
    create_heatmap,
    truncate_text,
)
from tdamci_bids.settings import Topology, build_section
from tdamci_bids.topology import delay_embedding

BAR_COUNT = 10
_DIMENSIONS = range(MAX_RIPS_DIMENSION + 1)
_DIMENSION_COLORS = (BLUE, VERMILION, GREEN)
_VIRIDIS = ("#440154", "#3B528B", "#21918C", "#5EC962", "#FDE725")
# Orthographic view of three coordinates; SVG's y axis points down.
_PROJECTION = np.array([[0.94, 0.16], [0.34, -0.42], [0.0, -0.89]])
_LABEL_WIDTH = 160
_MATRIX_SIZE = 270
_MAX_CELL_SIZE = 16
_MIN_LABEL_SIZE = 7.5
_GRAPHS_PER_ROW = 6
_OPACITY_LEVELS = 8


def draw_topology_figures(scan: ScanDerivatives, atlas: Atlas) -> list[SvgFigure]:
    """Draw the four figures of ``scan``; the example ROI is the first of the largest network."""
    settings = build_section(Topology, scan.metadata["Settings"])
    timeseries = scale_timeseries(scan.load_timeseries(atlas), settings)
    networks = atlas.members
    columns = np.concatenate(sorted(networks.values(), key=len, reverse=True))
    column = int(columns[np.isfinite(timeseries).any(axis=0)[columns]][0])
    diagrams = _read_region_diagrams(scan.files.rips, atlas.indices[column])
    matrices = [
        read_output_timeseries(scan.files.get_wasserstein_path(dimension), atlas.names)
        for dimension in _DIMENSIONS
    ]
    graph = read_output_timeseries(scan.files.graph, atlas.names)
    region_label = f"{atlas.names[column]} ({atlas.networks[column]})"
    return [
        _draw_example_region(region_label, timeseries[:, column], diagrams, settings),
        _draw_matrices(matrices, atlas.names, networks),
        _draw_graphs(graph, networks),
        _draw_graph_barcodes(_read_graph_diagrams(scan.files.graph_diagrams), list(networks)),
    ]


def _read_region_diagrams(path: Path, region_index: int) -> list[FloatArray]:
    """Read the finite Rips bars of one ROI by dimension, without parsing the other ROIs' rows."""
    text = read_text(path)
    row_prefix = f"\n{region_index}\t"
    with wrap_read_errors(path):
        start = text.index(row_prefix)
        stop = text.index("\n", text.rindex(row_prefix) + 1)
        rows = np.array(text[start:stop].split(), float).reshape(-1, 4)
    rows = rows[np.isfinite(rows[:, 3])]
    return [rows[rows[:, 1] == dimension, 2:] for dimension in _DIMENSIONS]


def _read_graph_diagrams(path: Path) -> dict[tuple[str, int], FloatArray]:
    """Read the births and closed deaths at ``path``, by network and dimension."""
    bars: dict[tuple[str, str], list[tuple[str, str]]] = {}
    _, *rows = csv.reader(read_text(path).splitlines(), delimiter="\t")
    with wrap_read_errors(path):
        for network, dimension, birth, _, closed_death in rows:
            bars.setdefault((network, dimension), []).append((birth, closed_death))
        return {
            (unescape_cell(network), int(dimension)): np.array(values, float)
            for (network, dimension), values in bars.items()
        }


def _select_longest_bars(diagram: FloatArray) -> FloatArray:
    """Return the `BAR_COUNT` longest bars of ``diagram: (n_bars, 2)``, the longest first."""
    return diagram[np.argsort(-np.abs(diagram[:, 1] - diagram[:, 0]))[:BAR_COUNT]]


def _draw_bars(axes: Axes, diagram: FloatArray, first_row: float, color: str) -> None:
    """Draw the longest bars of ``diagram``, one per unit of y from ``first_row``."""
    births, deaths = _select_longest_bars(diagram).T
    rows = first_row + np.arange(len(births), dtype=float)
    starts = axes.to_points(births, rows)
    axes.canvas.draw_segments(starts, axes.to_points(deaths, rows), color, width=2)


def _draw_example_region(
    label: str, values: FloatArray, diagrams: Sequence[FloatArray], settings: Topology
) -> SvgFigure:
    """Draw one ROI's time series ``values``, its delay embedding and its ``diagrams``."""
    canvas = Canvas()
    centered = values - np.nanmean(values)
    trace = Axes(canvas, Box(60, 8, 925, 90), (0, len(values) - 1), compute_limits(centered))
    canvas.draw_line(trace.to_points(np.arange(len(values), dtype=float), centered), GRAY)
    trace.draw_x_axis("volume")
    trace.draw_y_axis("signal")
    _draw_embedding(canvas, centered, settings)

    limits = compute_limits(*diagrams)
    scatter = Axes(canvas, Box(410, 155, 230, 230), limits, limits)
    canvas.draw_line(scatter.to_points(np.array(limits), np.array(limits)), GRAY, width=0.6)
    rows_per_dimension = BAR_COUNT + 1
    barcode = Axes(canvas, Box(700, 155, 285, 230), limits, (len(diagrams) * rows_per_dimension, 0))
    for dimension, (diagram, color) in enumerate(zip(diagrams, _DIMENSION_COLORS, strict=True)):
        canvas.draw_dots(scatter.to_points(diagram[:, 0], diagram[:, 1]), color)
        _draw_bars(barcode, diagram, dimension * rows_per_dimension, color)
    scatter.draw_x_axis("birth")
    scatter.draw_y_axis("death")
    barcode.draw_x_axis("edge length")
    labels = ("H0 (components)", "H1 (loops)", "H2 (voids)")
    return SvgFigure(
        "From a time series to its persistence diagram",
        f"{label}: the scaled time series, its delay embedding, and the Vietoris-Rips persistence "
        f"of that point cloud, as a diagram and as a barcode of the {BAR_COUNT} longest finite "
        "bars of each dimension.",
        canvas.render_svg(425),
        list(map(LegendEntry, labels, _DIMENSION_COLORS, strict=True)),
    )


def _draw_embedding(canvas: Canvas, centered: FloatArray, settings: Topology) -> None:
    """Draw the first three coordinates of the delay embedding of ``centered``."""
    cloud = delay_embedding(centered, settings.embedding_dimension, settings.delay)[:, :3]
    projection = _PROJECTION[: cloud.shape[1]]
    projected = cloud @ projection
    center = np.array([165.0, 285.0])
    points = center + 125 * projected / np.abs(projected).max()
    canvas.draw_line(points, GRAY, width=0.25)
    canvas.draw_dots(points, GRAY)
    for index, direction in enumerate(projection):
        tip = center + 140 * direction / np.linalg.norm(direction)
        canvas.draw_line(np.array([center, tip]), "#000000", width=0.5)
        name = f"x(t + {index * settings.delay})" if index else "x(t)"
        canvas.draw_text(tip[0] + 4, tip[1], name, anchor="start", size=11)


def _draw_matrices(
    matrices: Sequence[FloatArray], names: Sequence[str], networks: dict[str, IntArray]
) -> SvgFigure:
    """Draw each network's block of the Wasserstein ``matrices``, with the ROIs' ``names``."""
    canvas = Canvas()
    column_width = (WIDTH - _LABEL_WIDTH) / len(matrices)
    lefts = [_LABEL_WIDTH + dimension * column_width for dimension in _DIMENSIONS]
    maxima = [float(np.percentile(matrix[np.isfinite(matrix)], 99)) or 1.0 for matrix in matrices]
    gradient = create_heatmap(np.linspace(0, 1, 64)[None], (0, 1), _VIRIDIS)
    for dimension, (left, maximum) in enumerate(zip(lefts, maxima, strict=True)):
        canvas.draw_text(left, 12, f"H{dimension}", anchor="start", size=14)
        canvas.draw_text(left + 56, 12, "0", anchor="end", size=11)
        canvas.draw_raster(Box(left + 60, 6, 150, 12), gradient)
        canvas.draw_text(left + 214, 12, f"{maximum:.3g}", anchor="start", size=11)

    top = 28.0
    for network, columns in networks.items():
        canvas.draw_text(_LABEL_WIDTH, top + 12, network, anchor="start", size=13)
        top += 24
        cell_size = min(_MAX_CELL_SIZE, _MATRIX_SIZE / len(columns))
        size = cell_size * len(columns)
        label_step = math.ceil(_MIN_LABEL_SIZE / cell_size)
        font_size = round(min(11, cell_size * label_step), 1)
        for row in range(0, len(columns), label_step):
            name = names[columns[row]]
            label = truncate_text(name, _LABEL_WIDTH - 6, font_size)
            y = top + (row + 0.5) * cell_size
            canvas.draw_text(_LABEL_WIDTH - 5, y, label, anchor="end", size=font_size, tooltip=name)
        for matrix, left, maximum in zip(matrices, lefts, maxima, strict=True):
            heatmap = create_heatmap(matrix[np.ix_(columns, columns)], (0, maximum), _VIRIDIS)
            canvas.draw_raster(Box(left, top, size, size), heatmap, css_class="cells")
        top += size + 4
    return SvgFigure(
        "Wasserstein matrices",
        "Distances between the persistence diagrams of each network's ROIs; the columns are in "
        "the order of the rows. A bright cross is an ROI that differs from the others, most often "
        "in amplitude. Missing ROIs are blank.",
        canvas.render_svg(top),
    )


def _draw_graphs(weights: FloatArray, networks: dict[str, IntArray]) -> SvgFigure:
    """Draw each network's graph on a circle, with opacity in proportion to ``weights``."""
    canvas = Canvas()
    panel_size = WIDTH / _GRAPHS_PER_ROW
    row_height = panel_size + 20
    levels = np.ceil(_OPACITY_LEVELS * np.nan_to_num(weights) / (np.nanmax(weights) or 1))
    for index, (network, columns) in enumerate(networks.items()):
        row, column = divmod(index, _GRAPHS_PER_ROW)
        center = np.array([(column + 0.5) * panel_size, (row + 1) * row_height - panel_size / 2])
        angles = np.linspace(0, 2 * np.pi, len(columns), endpoint=False)
        nodes = center + 0.45 * panel_size * np.column_stack([np.sin(angles), -np.cos(angles)])
        network_levels = np.triu(levels[np.ix_(columns, columns)], 1)
        for level in np.unique(network_levels[network_levels > 0]).tolist():
            sources, targets = np.nonzero(network_levels == level)
            opacity = (level - 0.5) / _OPACITY_LEVELS
            canvas.draw_segments(nodes[sources], nodes[targets], "#000000", opacity=opacity)
        canvas.draw_dots(nodes, BLUE, diameter=5)
        label = truncate_text(network, panel_size, 12)
        canvas.draw_text(center[0], row * row_height + 12, label, tooltip=network)
    return SvgFigure(
        "Positive graphs",
        "Two ROIs are connected where both their Pearson and their partial correlation are "
        "positive; darker edges have a higher partial correlation. ROIs run clockwise from the "
        "top, in the order of the matrices.",
        canvas.render_svg(math.ceil(len(networks) / _GRAPHS_PER_ROW) * row_height),
    )


def _draw_graph_barcodes(
    diagrams: dict[tuple[str, int], FloatArray], networks: Sequence[str]
) -> SvgFigure:
    """Draw the longest bars of the graph ``diagrams`` of each of ``networks``."""
    canvas = Canvas()
    rows_per_network = BAR_COUNT + 4
    network_height = 48
    height = network_height * len(networks)
    limits = compute_limits(*diagrams.values())
    for index, network in enumerate(networks):
        label = truncate_text(network, _LABEL_WIDTH - 12, 12)
        y = 30 + (index + 0.35) * network_height
        canvas.draw_text(_LABEL_WIDTH - 12, y, label, anchor="end", tooltip=network)
    for dimension, title in enumerate(("Components (Dg0)", "Loops (ExDg1)")):
        box = Box(_LABEL_WIDTH + 425 * dimension, 30, 400, height)
        axes = Axes(canvas, box, limits, (rows_per_network * len(networks), 0))
        canvas.draw_text(box.left + box.width / 2, 12, title, size=13)
        axes.draw_x_axis("partial correlation")
        for index, network in enumerate(networks):
            diagram = diagrams.get((network, dimension), np.empty((0, 2)))
            _draw_bars(axes, diagram, index * rows_per_network, _DIMENSION_COLORS[dimension])
    return SvgFigure(
        "Barcodes of the graphs",
        f"The {BAR_COUNT} longest bars of each network, which are the features of the stacked "
        "classifier.",
        canvas.render_svg(height + 70),
    )
