"""One contrast's held-out predictions: ROC, calibration, confusion, and observed values."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix, roc_curve

from tdamci_bids.array_types import IntArray
from tdamci_bids.learn.registry import list_baselines
from tdamci_bids.outputs.group_schema import ContrastRecord
from tdamci_bids.report.colors import BLUE
from tdamci_bids.report.group.elements import MODEL_COLUMNS, Chart, create_figure, format_model
from tdamci_bids.report.plotting import get_color

PANELS_PER_ROW = 5
CALIBRATION_BIN_COUNT = 5
MAX_CLASS_NAME_LENGTH = 9


def plot_classifier_diagnostics(
    predictions: pd.DataFrame, scores: pd.DataFrame, contrast: ContrastRecord, file_prefix: str
) -> Iterator[Chart]:
    """Yield the curves and the confusion matrices of the models in ``scores``."""
    predictions = predictions.assign(y=predictions["group"].isin(contrast["Sides"][1]))
    model_predictions = _split_by_model(predictions, scores)
    class_names = ["+".join(labels) for labels in contrast["Sides"]]
    yield _plot_curves(model_predictions, class_names[1], f"{file_prefix}_curves")

    topological_scores = scores[~scores["model"].isin(list_baselines())]
    if len(topological_scores):
        model_predictions = _split_by_model(predictions, topological_scores)
    figure, all_axes = _create_panels(list(model_predictions))
    counts = []
    for axes, (model, rows) in zip(all_axes, model_predictions.items(), strict=True):
        matrix = confusion_matrix(rows["y"], rows["probability"] > 0.5, labels=[False, True])
        _plot_confusion_matrix(axes, matrix, class_names)
        counts += [
            (model, class_names[i], class_names[j], matrix[i, j]) for i, j in np.ndindex(2, 2)
        ]
    figure.supxlabel("Predicted group", fontsize="medium")
    all_axes[0].set_ylabel("True group")
    data = pd.DataFrame(counts, columns=["model", "true", "predicted", "people"])
    caption = "Numbers of held-out subjects in the first repetition."
    yield Chart(
        f"{file_prefix}_confusion", "Confusion matrices", caption, figure, data, is_collapsed=True
    )


def plot_regressions(
    predictions: pd.DataFrame, scores: pd.DataFrame, contrast: ContrastRecord, file_prefix: str
) -> Chart:
    """Plot the ``predictions`` of each model in ``scores`` against the observed values."""
    model_predictions = _split_by_model(predictions, scores)
    figure, all_axes = _create_panels(list(model_predictions))
    for axes in all_axes[1:]:
        axes.sharey(all_axes[0])
    for axes, rows in zip(all_axes, model_predictions.values(), strict=True):
        axes.scatter(rows["observed"], rows["predicted"], s=5, color=BLUE, alpha=0.6, lw=0)
        limits = [rows["observed"].min(), rows["observed"].max()]
        axes.plot(limits, limits, color="black", ls="--", lw=0.5)
    outcome_name = "rank of the group" if contrast["Sides"] else contrast["Name"]
    figure.supxlabel(f"Observed {outcome_name}", fontsize="medium")
    all_axes[0].set_ylabel("Predicted")
    data = pd.concat(model_predictions.values())
    data = data[[*MODEL_COLUMNS, "participant_id", "observed", "predicted"]]
    caption = "Held-out predictions in the first repetition; the dashed line is the identity."
    return Chart(f"{file_prefix}_predictions", "Predicted against observed", caption, figure, data)


def _split_by_model(predictions: pd.DataFrame, scores: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return the rows of ``predictions`` by the name of each model in ``scores``."""
    return {
        format_model(row): predictions.merge(scores.iloc[[index]][MODEL_COLUMNS])
        for index, row in enumerate(scores.itertuples())
    }


def _create_panels(titles: list[str]) -> tuple[Figure, list[Axes]]:
    """Return a figure with a small panel for each of ``titles``."""
    row_count = math.ceil(len(titles) / PANELS_PER_ROW)
    column_count = math.ceil(len(titles) / row_count)
    figure = create_figure(0.25 + 1.55 * row_count)
    if column_count < PANELS_PER_ROW - 1:  # keep few panels square, in the figure's center
        width = (column_count + 0.2) / PANELS_PER_ROW
        figure.set_layout_engine("constrained", rect=((1 - width) / 2, 0, width, 1))
    all_axes = []
    for index, title in enumerate(titles):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        axes.set_title(title.replace(" (", "\n(").replace(", selected", ",\nselected"))
        all_axes.append(axes)
    return figure, all_axes


def _plot_curves(model_predictions: dict[str, pd.DataFrame], class_name: str, name: str) -> Chart:
    """Plot each model's ROC curve, and its calibration for the positive ``class_name``."""
    figure = create_figure(2.6)
    roc_axes, calibration_axes = figure.subplots(1, 2)
    points = []
    for index, (model, rows) in enumerate(model_predictions.items()):
        is_baseline = rows["model"].iloc[0] in list_baselines()
        style: Any = {"color": get_color(index), "ls": ":" if is_baseline else "-", "lw": 1}
        false_positive_rates, sensitivities, _ = roc_curve(rows["y"], rows["probability"])
        roc_axes.plot(false_positive_rates, sensitivities, label=model, **style)
        # The stored probabilities assume equal priors; convert them to the cohort's prevalence.
        positive_weights = rows["probability"] * rows["y"].mean()
        negative_weights = (1 - rows["probability"]) * (1 - rows["y"].mean())
        observed, predicted = calibration_curve(
            rows["y"],
            positive_weights / (positive_weights + negative_weights),
            n_bins=CALIBRATION_BIN_COUNT,
            strategy="quantile",
        )
        calibration_axes.plot(predicted, observed, marker=".", alpha=1 - 0.6 * is_baseline, **style)
        points += [(model, "roc", x, y) for x, y in np.c_[false_positive_rates, sensitivities]]
        points += [(model, "calibration", x, y) for x, y in np.c_[predicted, observed]]
    for axes in (roc_axes, calibration_axes):
        axes.plot([0, 1], [0, 1], color="black", ls="--", lw=0.5)
    roc_axes.set(xlabel="1 \N{MINUS SIGN} specificity", ylabel="Sensitivity")
    calibration_axes.set(xlabel=f"Predicted fraction of {class_name}", ylabel="Observed fraction")
    figure.legend(loc="outside right center")
    caption = "From the first repetition, not adjusted. A calibrated model follows the diagonal."
    data = pd.DataFrame(points, columns=["model", "curve", "x", "y"])
    return Chart(name, "ROC and calibration", caption, figure, data)


def _plot_confusion_matrix(axes: Axes, matrix: IntArray, class_names: list[str]) -> None:
    """Print the counts of ``matrix`` over each row's fractions."""
    fractions = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    axes.pcolormesh(fractions, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.ndindex(2, 2):
        color = "white" if fractions[row, column] > 0.55 else "black"
        text = str(matrix[row, column])
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=color)
    labels = [name[:MAX_CLASS_NAME_LENGTH] for name in class_names]
    axes.set_xticks([0.5, 1.5], labels)
    axes.set_yticks([0.5, 1.5], labels, rotation=90, va="center")
    axes.set_ylim(2, 0)
