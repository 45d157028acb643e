"""One contrast's permutation tests, beside the reliability of their features."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from tdamci_bids.io.tsv import MISSING
from tdamci_bids.outputs.group_readers import StoredAnalysis
from tdamci_bids.report.elements import Table
from tdamci_bids.report.group.elements import (
    R_SQUARED,
    Chart,
    ReportElement,
    add_diagram_column,
    create_figure,
    format_diagram,
)
from tdamci_bids.report.group.heat_maps import get_heat_map_height, plot_heat_map
from tdamci_bids.report.templating import format_number, format_p_value
from tdamci_bids.stats.permutations import ALPHA

MAX_LISTED_REGIONS = 15
MIN_EFFECT_SIZE_LIMIT = 0.3  # of the color scale, so that chance effects stay pale
_KEY_COLUMNS = ["filtration", "network", "dimension"]


def build_statistics_elements(
    analysis: StoredAnalysis, contrast_name: str, file_prefix: str
) -> Iterator[ReportElement]:
    """Yield the heat map and the tables of the tests of ``contrast_name``."""
    tests = add_diagram_column(analysis.get_contrast_rows("statistics", contrast_name))
    tests["is_significant"] = tests["p_corrected"] < ALPHA
    yield _plot_tests(tests, analysis.tables.get("reliability"), f"{file_prefix}_statistics")
    yield _build_test_table(tests)
    yield _build_region_table(analysis.get_contrast_rows("regions", contrast_name))


def _plot_tests(tests: pd.DataFrame, reliability: pd.DataFrame | None, name: str) -> Chart:
    """Plot the effect sizes of ``tests``, and those columns of ``reliability`` that are known."""
    data = tests[[*_KEY_COLUMNS, "diagram", "effect_size", "p_corrected", "is_significant"]]
    max_effect_size = np.nanmax([MIN_EFFECT_SIZE_LIMIT, *data["effect_size"]])
    panels: dict[str, dict[str, Any]] = {
        "effect_size": {
            "title": f"Partial {R_SQUARED}",
            "colormap": "Oranges",
            "limits": (0, max_effect_size),
            "marker_column": "is_significant",
        }
    }
    caption = (
        f"Partial {R_SQUARED} is the fraction of the variance between subjects that the contrast "
        f"explains; it is above 0 by chance alone. An asterisk marks a corrected p below {ALPHA}."
    )
    if reliability is not None:
        split_half = reliability[reliability["kind"] == "split_half"]
        data = data.merge(split_half[[*_KEY_COLUMNS, "icc", "motion_correlation"]], how="left")
        if data["icc"].notna().any():
            panels["icc"] = {"title": "Split-half ICC", "colormap": "Greens", "limits": (0, 1)}
            caption += " Features with an ICC near 0 are mostly noise."
        if data["motion_correlation"].notna().any():
            title = "Correlation with motion"
            panels["motion_correlation"] = {"title": title, "colormap": "PuOr", "limits": (-1, 1)}
    networks = list(data["network"].unique())
    figure = create_figure(get_heat_map_height(len(networks)))
    all_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (column, style) in zip(all_axes, panels.items(), strict=True):
        plot_heat_map(axes, data, column, networks=networks, **style)
    return Chart(name, "Tests by network and diagram", caption, figure, data)


def _build_test_table(tests: Any) -> Table:
    """List every row of ``tests``, in a fold-out."""
    optional_columns = {
        "p_dispersion_corrected": "dispersion, corrected p",
        "p_ranksum": "rank-sum p",
    }
    p_columns = {"p": "p", "p_corrected": "corrected p"}
    p_columns |= {key: name for key, name in optional_columns.items() if tests[key].notna().any()}
    rows = [
        [
            row.network,
            row.diagram,
            row.n,
            format_number(row.statistic),
            format_number(row.effect_size, 3),
            *(format_p_value(getattr(row, column)) for column in p_columns),
        ]
        for row in tests.itertuples()
    ]
    title = "All tests"
    caption = "PERMANOVA over subjects; bold rows are significant after correction."
    if "p_ranksum" in p_columns:
        title += ", with the original method's rank-sum p"
        caption += (
            " The rank-sum p is for comparison only: it calls most random splits significant."
        )
    return Table(
        title,
        caption,
        ["network", "diagram", "n", "pseudo-F", f"partial {R_SQUARED}", *p_columns.values()],
        rows,
        highlighted_rows=np.flatnonzero(tests["is_significant"]).tolist(),
        is_collapsed=True,
    )


def _build_region_table(regions: Any) -> Table:
    """List the strongest significant rows of ``regions``, in a fold-out."""
    significant = regions[regions["p_corrected"] < ALPHA]
    rows = (
        [
            [
                row.region,
                row.network,
                format_diagram("rips", row.dimension),
                format_number(row.effect_size, 3),
                format_p_value(row.p_corrected),
            ]
            for row in significant.nlargest(MAX_LISTED_REGIONS, "effect_size").itertuples()
        ]
        if len(significant)
        else []
    )
    return Table(
        "ROIs whose Wasserstein distances show the effect",
        f"The strongest of {len(significant)} significant tests of an ROI's distances to the rest "
        "of its network; regions.tsv has all of them.",
        ["ROI", "network", "diagram", f"partial {R_SQUARED}", "corrected p"],
        rows,
        is_collapsed=True,
    )


def build_reliability_elements(analysis: StoredAnalysis) -> Iterator[ReportElement]:
    """Yield heat maps of each kind of ICC, with amplitude and connectivity for comparison."""
    table: Any = analysis.tables.get("reliability")
    if table is None or table.empty:
        return
    diagrams = [
        row.measure.replace("mean_connectivity", "Pearson r").replace("amplitude", "ROI SD")
        if row.filtration == MISSING
        else format_diagram(row.filtration, row.dimension)
        for row in table.itertuples()
    ]
    kinds = table.assign(diagram=diagrams).groupby("kind", sort=False)
    networks = list(table["network"].unique())
    figure = create_figure(get_heat_map_height(len(networks)))
    all_axes = figure.subplots(1, len(kinds), sharey=True, squeeze=False)[0]
    for axes, (kind, rows) in zip(all_axes, kinds, strict=True):
        title = f"{kind.replace('_', '-').capitalize()} ICC (n = {rows['n'].max()})"
        plot_heat_map(
            axes, rows, "icc", networks=networks, title=title, colormap="Greens", limits=(0, 1)
        )
    caption = (
        "The median ICC(2,1) of each diagram's features, within strata. For comparison, ROI SD is "
        "each ROI's amplitude, and Pearson r its mean connectivity. A split-half ICC understates "
        "that of a whole scan, which has twice the volumes."
    )
    yield Chart("reliability", "Reliability of the features", caption, figure, table)
