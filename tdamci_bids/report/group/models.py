"""One contrast's cross-validated models: overall, against the baselines, and by network."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tdamci_bids.features.registry import FEATURE_SETS
from tdamci_bids.group.outcomes import OutcomeKind
from tdamci_bids.learn.registry import MODEL_SPECS, list_baselines
from tdamci_bids.outputs.group_readers import StoredAnalysis
from tdamci_bids.outputs.group_schema import ContrastRecord
from tdamci_bids.report.colors import BLUE, GRAY
from tdamci_bids.report.elements import Table
from tdamci_bids.report.group.diagnostics import plot_classifier_diagnostics, plot_regressions
from tdamci_bids.report.group.elements import (
    R_SQUARED,
    Chart,
    ReportElement,
    add_diagram_column,
    create_figure,
    format_diagram,
    format_interval,
    format_model,
    select_overall_models,
)
from tdamci_bids.report.group.glass_brain import plot_feature_weights
from tdamci_bids.report.group.heat_maps import get_heat_map_height, plot_heat_map
from tdamci_bids.report.templating import format_number, format_p_value
from tdamci_bids.stats.permutations import ALPHA

MAX_LISTED_SELECTIONS = 2
_SELECTION_PATTERN = re.compile(r"(.+?) H(\d) \((\d+)\)(?:, |$)")  # H for every filtration


class _Metric(NamedTuple):
    """The metric that the report leads with: its column's stem and suffix, and its chance level."""

    stem: str
    suffix: str
    label: str
    chance_level: float

    @property
    def column(self) -> str:
        """The metric's column in the table of scores."""
        return self.stem + self.suffix


_ADJUSTED_AUC = _Metric("auc", "_adjusted", "Adjusted AUC", 0.5)
_ADJUSTED_CORRELATION = _Metric("r", "_adjusted", "Adjusted r", 0.0)
_FORMAT_1_AUC = _Metric("auc", "_within_strata", "AUC within strata", 0.5)


def build_model_elements(
    analysis: StoredAnalysis, contrast: ContrastRecord, file_prefix: str
) -> Iterator[ReportElement]:
    """Yield the figures and tables of the models of ``contrast``, if any ran."""
    is_classification = contrast["Kind"] == OutcomeKind.GROUPS
    table_name = "classification" if is_classification else "regression"
    scores = analysis.get_contrast_rows(table_name, contrast["Name"])
    if scores.empty:
        return
    metric = _ADJUSTED_AUC if is_classification else _ADJUSTED_CORRELATION
    if metric.column not in scores:
        metric = _FORMAT_1_AUC
    overall_scores = select_overall_models(scores)
    network_scores = scores.drop(overall_scores.index)
    overall_scores = overall_scores.sort_values(
        "model", key=lambda models: models.isin(list_baselines()), kind="stable"
    )
    yield _plot_scores(overall_scores, metric, f"{file_prefix}_models")
    yield _build_score_table(overall_scores, metric, contrast)
    yield _build_comparison_table(
        analysis.get_contrast_rows("comparisons", contrast["Name"]), metric
    )
    if len(network_scores):
        network_scores = add_diagram_column(network_scores)
        yield _plot_network_scores(network_scores, metric, f"{file_prefix}_filtrations")
        if is_classification:
            yield _build_accuracy_table(network_scores)

    predictions = analysis.get_contrast_rows("predictions", contrast["Name"]).query("repeat == 1")
    plotted_scores = overall_scores[~overall_scores.duplicated(["model", "filtration"], "last")]
    if is_classification:
        yield from plot_classifier_diagnostics(predictions, plotted_scores, contrast, file_prefix)
    else:
        yield plot_regressions(predictions, plotted_scores, contrast, file_prefix)
    if len(weights := analysis.get_contrast_rows("weights", contrast["Name"])):
        yield plot_feature_weights(f"{file_prefix}_weights", weights, analysis.atlas)


def _plot_scores(scores: pd.DataFrame, metric: _Metric, name: str) -> Chart:
    """Plot the ``metric`` of each row of ``scores`` with its interval."""
    figure = create_figure(0.55 + 0.19 * len(scores))
    axes = figure.subplots()
    positions = np.arange(len(scores))
    colors = np.where(scores["model"].isin(list_baselines()), GRAY, BLUE).tolist()
    axes.hlines(positions, scores[f"{metric.column}_low"], scores[f"{metric.column}_high"], colors)
    axes.scatter(scores[metric.column], positions, s=16, c=colors, zorder=3)
    axes.axvline(metric.chance_level, color="black", ls="--", lw=0.6)
    axes.set_yticks(positions, list(map(format_model, scores.itertuples())))
    axes.set(xlabel=metric.label, ylim=(len(scores) - 0.5, -0.5))
    caption = (
        "Performance on held-out subjects, with uncorrected 95% intervals; the dashed line is "
        "chance, and gray baselines use no topology. A selected network was chosen within each "
        "training set, by nested cross-validation."
    )
    if metric is not _FORMAT_1_AUC:
        caption += " The adjusted metric counts only what the covariates and strata do not explain."
    return Chart(name, "Models and baselines", caption, figure, scores)


def _build_score_table(scores: Any, metric: _Metric, contrast: ContrastRecord) -> Table:
    """List each model's metrics and its most often selected networks."""
    columns = {"r": "r", "r2": R_SQUARED, "mae": "mean absolute error"}
    caption = "Means over the repetitions."
    if metric is not _FORMAT_1_AUC:
        caption += (
            " The p of the primary model, which the summary names, is corrected over the "
            "contrasts; the others are exploratory, and are corrected over all models too."
        )
    if metric.stem == "auc":
        columns = {"auc": "plain AUC", "sensitivity": "sensitivity", "specificity": "specificity"}
        caption += f" Sensitivity is for {'+'.join(contrast['Sides'][1])}."
    rows = [
        [
            format_model(row),
            format_interval(row, metric.column),
            format_p_value(row.p_corrected),
            *(format_number(getattr(row, column)) for column in columns),
            _format_selections(row),
        ]
        for row in scores.itertuples()
    ]
    return Table(
        "Performance",
        caption,
        ["model", f"{metric.label} (95% CI)", "corrected p", *columns.values(), "selected (folds)"],
        rows,
        highlighted_rows=np.flatnonzero(scores["p_corrected"] < ALPHA).tolist(),
    )


def _format_selections(row: Any) -> str:
    """Shorten the list in the column ``selected_cells`` of ``row``, and name its diagrams."""
    if pd.isna(row.selected_cells):
        return ""
    diagrams = FEATURE_SETS[row.filtration].dimensions
    entries = [
        f"{network} {diagrams[int(dimension)]} ({count})"
        for network, dimension, count in _SELECTION_PATTERN.findall(row.selected_cells)
    ]
    if len(entries) > MAX_LISTED_SELECTIONS:
        entries = [*entries[:MAX_LISTED_SELECTIONS], "\N{HORIZONTAL ELLIPSIS}"]
    return ", ".join(entries)


def _build_comparison_table(comparisons: pd.DataFrame, metric: _Metric) -> Table:
    """List each topological model's paired difference from each baseline, in a fold-out."""
    comparisons = select_overall_models(comparisons[~comparisons["model"].isin(list_baselines())])
    baselines = [name for name in list_baselines() if name in set(comparisons["versus"])]
    differences: dict[str, dict[str, str]] = {}
    for row in comparisons[comparisons["versus"].isin(baselines)].itertuples():
        text = format_interval(row, f"difference{metric.suffix}")
        differences.setdefault(format_model(row), {})[str(row.versus)] = text
    return Table(
        "Models against baselines",
        f"{metric.label} of the model minus that of the baseline, with uncorrected 95% intervals.",
        ["model", *(MODEL_SPECS[name].label for name in baselines)],
        [[model, *map(texts.get, baselines)] for model, texts in differences.items()],
        is_collapsed=True,
    )


def _plot_network_scores(scores: pd.DataFrame, metric: _Metric, name: str) -> Chart:
    """Plot the ``metric`` of each network and diagram, in one panel per model."""
    models = scores.groupby("model", sort=False)
    networks = list(scores["network"].unique())
    figure = create_figure(get_heat_map_height(len(networks)))
    width_ratios = models["diagram"].nunique().tolist()
    all_axes = figure.subplots(
        1, len(models), sharey=True, squeeze=False, width_ratios=width_ratios
    )[0]
    limits = (2 * metric.chance_level - 1, 1)
    for axes, (model, rows) in zip(all_axes, models, strict=True):
        title = MODEL_SPECS[str(model)].label
        plot_heat_map(
            axes,
            rows,
            metric.column,
            networks=networks,
            title=title,
            colormap="RdBu_r",
            limits=limits,
        )
    caption = (
        f"{metric.label} of each network and diagram. The highest value is inflated by "
        'selection; quote the row "selected network" above.'
    )
    return Chart(name, "Models by network and diagram", caption, figure, scores, is_collapsed=True)


def _build_accuracy_table(scores: Any) -> Table:
    """List the accuracy of each network and diagram, as the paper does, in a fold-out."""
    cells: dict[tuple[str, str], dict[str, str]] = {}
    for row in scores.itertuples():
        diagram = format_diagram(row.filtration, row.dimension)
        labels = (MODEL_SPECS[row.model].label, row.network)
        cells.setdefault(labels, {})[diagram] = format_interval(row, "accuracy")
    diagrams = list(dict.fromkeys(scores["diagram"]))
    return Table(
        "Accuracy by network and diagram",
        "With 95% intervals; not adjusted for covariates or strata.",
        ["model", "network", *diagrams],
        [[*key, *(texts.get(name, "") for name in diagrams)] for key, texts in cells.items()],
        is_collapsed=True,
    )
