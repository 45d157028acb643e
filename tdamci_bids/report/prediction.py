"""The report of ``tdamci-predict``, drawn from its output files."""

from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import norm

from tdamci_bids.io.files import write_text
from tdamci_bids.io.tsv import MISSING, read_output_table
from tdamci_bids.learn.calibration import MAX_SCORE
from tdamci_bids.learn.registry import ALL, MODEL_SPECS, NO_FILTRATION
from tdamci_bids.outputs.prediction_files import PredictionFiles
from tdamci_bids.report.colors import GRAY
from tdamci_bids.report.elements import Table
from tdamci_bids.report.group.elements import format_diagram, format_interval, shorten_label
from tdamci_bids.report.plotting import (
    WIDTH,
    EmbeddedFigure,
    encode_data_uri,
    encode_vector,
    get_color,
    use_report_style,
)
from tdamci_bids.report.templating import (
    MISSING_VALUE,
    format_list,
    format_number,
    format_p_value,
    render_template,
)

MAX_LABELED_SUBJECTS = 30  # the figure names each subject up to this count

_TEXT_COLUMNS = ("participant_id", "scan", "group", "reason", "note", "unlike_training", "model")

type Sidecar = Mapping[str, Any]


def write_prediction_report(files: PredictionFiles) -> None:
    """Write ``report.html`` from the sidecar and the tables in ``files``."""
    sidecar = files.manifest.read()
    # A group's name stays text even if it looks like a number.
    text_columns = [*_TEXT_COLUMNS, "predicted"] if _is_classifier(sidecar) else _TEXT_COLUMNS
    table = read_output_table(files.predictions, text_columns)
    subjects = table[table["reason"] == MISSING]
    subject_elements: list[Table | EmbeddedFigure] = [_build_subject_table(sidecar, subjects)]
    if sidecar["Calibration"] is not None and len(subjects):
        with use_report_style(11):
            subject_elements.insert(0, _draw_scores(sidecar, subjects))
    subject_elements.append(_build_exclusion_table(table[table["reason"] != MISSING]))
    sections = [("Subjects", subject_elements)]
    metrics_path = files.classification if _is_classifier(sidecar) else files.regression
    if metrics_path.name in sidecar["Outputs"]:
        metrics = read_output_table(metrics_path, _TEXT_COLUMNS)
        sections.append(("Performance on these subjects", [_build_metric_table(sidecar, metrics)]))
    html = render_template(
        "prediction.html",
        title=f"Prediction: {sidecar['Contrast']}",
        stamp=sidecar["MadeFrom"],
        beats_chance=sidecar["Training"] is not None and sidecar["Training"]["BeatsChance"],
        model_paragraphs=list(_describe_model(sidecar)),
        notes=sidecar["Notes"],
        sections=sections,
        methods=None,
    )
    write_text(files.report, html)


def _is_classifier(sidecar: Sidecar) -> bool:
    """Return whether the model predicts a group."""
    return sidecar["ProbabilityOf"] is not None


def _format_model(labels: Mapping[str, str]) -> str:
    """Name a model with the features that it reads."""
    name = MODEL_SPECS[labels["model"]].label
    if labels["filtration"] == NO_FILTRATION:
        return name
    if labels["network"] == ALL:
        return f"{name} ({labels['filtration']} features of all networks)"
    diagram = format_diagram(labels["filtration"], labels["dimension"])
    return f"{name} ({diagram} of {labels['network']})"


def _describe_model(sidecar: Sidecar) -> Iterator[str]:
    """Yield paragraphs on the model's training set and its cross-validated performance."""
    name = _format_model(sidecar["ModelLabels"])
    training = sidecar["Training"]
    if training is None:
        yield f"The model is {name}. Its file records no training size or performance."
        return
    group_sizes = [f"{size} {group}" for group, size in training["GroupSizes"].items()]
    sentences = [
        f"The model is {name}. It was trained on {training['Subjects']} subjects"
        + (f": {format_list(group_sizes)}." if group_sizes else ".")
    ]
    if sidecar["OutcomeKind"] == "trend":
        ranks = [f"{rank} for {group}" for rank, group in enumerate(sidecar["Groups"])]
        sentences.append(f"It predicts a rank: {format_list(ranks)}.")
    if training["Settings"]["deconfound"] == "regression":
        confounds = format_list([*sidecar["Covariates"], "acquisition"])
        sentences.append(f"Its features are adjusted for {confounds}.")
    yield " ".join(sentences)
    yield _describe_performance(sidecar)


def _describe_performance(sidecar: Sidecar) -> str:
    """Say whether the model beat chance on held-out training subjects, and with which metrics."""
    training = sidecar["Training"]
    values = {name: np.nan if v is None else v for name, v in training["Metrics"].items()}
    metrics = SimpleNamespace(**values)
    verdict = "It beat chance" if training["BeatsChance"] else "It did not beat chance"
    opening = (
        f"{verdict} on {metrics.n} training subjects that were held out "
        f"(p value {format_p_value(metrics.p)}). Beyond the covariates, its"
    )
    if _is_classifier(sidecar):
        return (
            f"{opening} AUC was {format_interval(metrics, 'auc_adjusted')}, where 0.5 is chance "
            f"and 1 is perfect. Sensitivity was {metrics.sensitivity:.0%} and specificity "
            f"{metrics.specificity:.0%}. Brackets hold 95% intervals."
        )
    return (
        f"{opening} predictions correlated with the outcome at r = "
        f"{format_interval(metrics, 'r_adjusted')}, where 0 is chance. The mean absolute error "
        f"was {format_interval(metrics, 'mae')}. Brackets hold 95% intervals."
    )


def _draw_scores(sidecar: Sidecar, subjects: pd.DataFrame) -> EmbeddedFigure:
    """Draw each of ``subjects`` under the distribution of the held-out training subjects."""
    row_count = min(len(subjects), MAX_LABELED_SUBJECTS)
    heights = (1.8, 0.4 + 0.2 * row_count)
    figure = Figure(figsize=(WIDTH, 0.6 + sum(heights)), layout="constrained")
    density_axes, subject_axes = figure.subplots(2, sharex=True, height_ratios=heights)
    calibration = sidecar["Calibration"]
    if _is_classifier(sidecar):
        first_group, second_group = map(shorten_label, sidecar["Groups"])
        summaries = list(zip((first_group, second_group), calibration["class_scores"], strict=True))
        grid = np.linspace(-MAX_SCORE, MAX_SCORE, 200)
        label = f"score (lower: more like {first_group}; higher: more like {second_group})"
        caption = (
            "The curves approximate the scores of the held-out training subjects in each group. "
            "Where they overlap, a score says little."
        )
    else:
        outputs = calibration["outputs"]
        summaries = [("all", outputs)]
        grid = outputs["mean"] + outputs["std"] * np.linspace(-3.5, 3.5, 200)
        label = f"predicted {shorten_label(sidecar['Contrast'])}"
        caption = (
            "The curve approximates the predictions for the held-out training subjects. "
            "Lines are 95% prediction intervals."
        )
    for index, (name, summary) in enumerate(summaries):
        density = norm.pdf(grid, summary["mean"], summary["std"])
        density_axes.fill_between(
            grid, density, alpha=0.4, color=get_color(index), label=f"training: {name}"
        )
    density_axes.set(yticks=[], ylim=(0, None))
    density_axes.spines["left"].set_visible(False)
    density_axes.legend(loc="upper left")
    _draw_subjects(subject_axes, subjects)
    subject_axes.set_xlabel(label)
    return EmbeddedFigure(
        "Each subject among the training subjects",
        f"{caption} A cross marks a scan unlike the training data.",
        encode_data_uri(encode_vector(figure, "svg"), "svg+xml"),
    )


def _draw_subjects(axes: Axes, subjects: pd.DataFrame) -> None:
    """Draw a row for each of ``subjects``, in ascending order of the score or prediction."""
    column = "score" if "score" in subjects else "predicted"
    subjects = subjects.sort_values(column, kind="stable")
    rows = np.arange(len(subjects))
    if column == "predicted":
        axes.hlines(rows, subjects["predicted_low"], subjects["predicted_high"], color=GRAY, lw=0.8)
    is_unlike = (subjects["unlike_training"] == "true").to_numpy()
    for mask, marker in ((~is_unlike, "o"), (is_unlike, "x")):
        axes.plot(subjects[column][mask], rows[mask], marker, color="black", markersize=6)
    if len(subjects) <= MAX_LABELED_SUBJECTS:
        axes.set_yticks(rows, list(map(shorten_label, subjects["participant_id"])))
        axes.grid(axis="y", color="0.9")
    else:
        axes.set(yticks=[], ylabel=f"{len(subjects)} subjects, in order")
    axes.set_ylim(len(subjects) - 0.3, -0.7)


def _format_percentiles(percentiles: pd.Series) -> list[str]:
    """Round ``percentiles`` to 1 to 99; the normal approximation supports no finer tails."""
    return [format_number(percentile, 0) for percentile in percentiles.clip(1, 99)]


def _build_subject_table(sidecar: Sidecar, subjects: pd.DataFrame) -> Table:
    """Return the table of the ``subjects`` that have a prediction."""
    columns: dict[str, Any] = {"subject": subjects["participant_id"]}
    if (subjects["group"] != MISSING).any():
        columns["known group"] = subjects["group"].replace(MISSING, MISSING_VALUE)
    if _is_classifier(sidecar):
        columns["more like"] = subjects["predicted"]
        probabilities = subjects["probability"].clip(0.01, 0.99)
        columns[f"probability of {sidecar['ProbabilityOf']}"] = probabilities.map(format_number)
        caption = "A probability (shown from 0.01 to 0.99) assumes equally common groups."
        if sidecar["Calibration"] is not None:
            for group, order in zip(sidecar["Groups"], ("first", "second"), strict=True):
                percentiles = subjects[f"percentile_{order}_group"]
                columns[f"percentile among {group}"] = _format_percentiles(percentiles)
            caption += " A percentile of 90 is a score above that of 90% of that training group."
    else:
        if subjects["observed"].notna().any():
            columns["observed"] = subjects["observed"].map(format_number)
        intervals = [format_interval(row, "predicted") for row in subjects.itertuples()]
        columns["predicted (95% interval)"] = intervals
        columns["percentile in training"] = _format_percentiles(subjects["percentile"])
        caption = "An interval shows the typical error among the held-out training subjects."
    is_unlike = subjects["unlike_training"] == "true"
    columns["caution"] = [
        "; ".join(text for text in (flag, note) if text != MISSING)
        for flag, note in zip(
            np.where(is_unlike, "unlike the training data", MISSING), subjects["note"], strict=True
        )
    ]
    return Table(
        "Predictions",
        caption,
        header=list(columns),
        rows=list(zip(*columns.values(), strict=True)),
        highlighted_rows=np.flatnonzero(is_unlike).tolist(),
        is_sortable=True,
    )


def _build_exclusion_table(subjects: pd.DataFrame) -> Table:
    """Return the table of the ``subjects`` that have no prediction."""
    rows = list(zip(subjects["participant_id"], subjects["reason"], strict=True))
    return Table("Excluded subjects", "They have no prediction.", ["subject", "reason"], rows)


def _build_metric_table(sidecar: Sidecar, metrics: pd.DataFrame) -> Table:
    """Return the ``metrics`` of the model and its baselines on the labeled subjects."""
    column, name = ("auc", "AUC") if _is_classifier(sidecar) else ("r", "r")
    rows = [
        [
            f"{row.model} (baseline)" if index else row.model,
            row.n,
            format_interval(row, column),
            format_interval(row, f"{column}_adjusted"),
            format_p_value(row.p_chance),
            format_interval(row, "difference_adjusted") if index else "",
        ]
        for index, row in enumerate(metrics.itertuples())
    ]
    header = ["model", "subjects", name, f"{name} beyond covariates", "p", "model minus baseline"]
    caption = "For the labeled subjects, with 95% intervals. The last three columns are adjusted."
    return Table("Metrics", caption, header, rows, highlighted_rows=[0])
