"""The distances between subjects, as a matrix and as principal coordinates."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tdamci_bids.array_types import FloatArray
from tdamci_bids.group.outcomes import OutcomeKind
from tdamci_bids.io.tsv import read_output_table
from tdamci_bids.outputs.group_readers import StoredAnalysis
from tdamci_bids.outputs.group_schema import ContrastRecord
from tdamci_bids.report.group.elements import Chart, create_figure, format_diagram, shorten_label
from tdamci_bids.report.plotting import get_color
from tdamci_bids.stats.permanova import compute_gower_matrix


def build_distance_elements(
    analysis: StoredAnalysis, contrast: ContrastRecord, file_prefix: str
) -> Iterator[Chart]:
    """Yield the distances of the feature key with the smallest p; none for the mean change."""
    tests = analysis.get_contrast_rows("statistics", contrast["Name"]).dropna(subset="p")
    if tests.empty or contrast["Kind"] == OutcomeKind.MEAN_CHANGE:
        return
    test: Any = tests.sort_values(["p", "effect_size"], ascending=[True, False]).iloc[0]
    path = analysis.files.get_distances_path(test.filtration, test.network, test.dimension)
    distances = read_output_table(path).to_numpy(float)
    subjects = analysis.subjects[~np.isnan(np.diag(distances))]
    groups = [label for labels in contrast["Sides"] for label in labels]
    if groups:
        subjects = pd.concat(subjects[subjects["group"] == group] for group in groups)
    else:
        subjects = subjects.dropna(subset="outcome").sort_values("outcome", kind="stable")
    distances = distances[np.ix_(subjects.index, subjects.index)]
    coordinates, variance_fractions = compute_principal_coordinates(distances)
    data = subjects[["participant_id", "group" if groups else "outcome"]]
    data = data.assign(first=coordinates[:, 0], second=coordinates[:, 1])

    figure = create_figure(3.0)
    matrix_axes, scatter_axes = figure.subplots(1, 2, gridspec_kw={"wspace": 0.12})
    image = matrix_axes.imshow(distances, vmax=np.percentile(distances, 99), interpolation="none")
    figure.colorbar(image, label="Distance")
    if groups:
        _label_groups(matrix_axes, data, groups)
        _scatter_groups(scatter_axes, data, groups, analysis.record["Groups"])
    else:
        outcome_name = shorten_label(contrast["Name"])
        matrix_axes.set(xticks=[], yticks=[], xlabel=f"Subjects by increasing {outcome_name}")
        dots = scatter_axes.scatter(data["first"], data["second"], s=9, c=data["outcome"], lw=0)
        figure.colorbar(dots, label=outcome_name)
    scatter_axes.set(
        xlabel=f"Principal coordinate 1 ({variance_fractions[0]:.0%} of variance)",
        ylabel=f"Principal coordinate 2 ({variance_fractions[1]:.0%})",
    )
    caption = (
        f"Unadjusted distances for {format_diagram(test.filtration, test.dimension)} in the "
        f"{test.network} network. This test has the smallest p, so the figure overstates the "
        "typical effect."
    )
    yield Chart(f"{file_prefix}_distances", "Distances between subjects", caption, figure, data)


def compute_principal_coordinates(distances: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the first two principal coordinates of ``distances``, and their variance fractions.

    The fractions are relative to the sum of the positive eigenvalues.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(compute_gower_matrix(distances))
    variances = np.maximum(eigenvalues[::-1], 0)
    coordinates = eigenvectors[:, ::-1][:, :2] * np.sqrt(variances[:2])
    return coordinates, variances[:2] / max(variances.sum(), 1e-300)


def _label_groups(axes: Axes, subjects: pd.DataFrame, groups: list[str]) -> None:
    """Mark the blocks of ``groups`` in a matrix that follows the rows of ``subjects``."""
    sizes = np.array([(subjects["group"] == group).sum() for group in groups])
    edges = sizes.cumsum() - 0.5
    labels = list(map(shorten_label, groups))
    axes.set_xticks(edges - sizes / 2, labels)
    axes.set_yticks(edges - sizes / 2, labels, rotation=90, va="center")
    for edge in edges[:-1]:
        axes.axhline(edge, color="white", lw=0.8)
        axes.axvline(edge, color="white", lw=0.8)


def _scatter_groups(
    axes: Axes, subjects: pd.DataFrame, groups: list[str], all_groups: list[str]
) -> None:
    """Plot the coordinates of ``subjects``; a group's color is its index in ``all_groups``."""
    handles = []
    for group in groups:
        rows = subjects[subjects["group"] == group]
        index = all_groups.index(group)
        style: Any = {"color": get_color(index), "marker": "o^sD"[index % 4], "alpha": 0.7}
        handles.append(axes.scatter(rows["first"], rows["second"], s=10, lw=0, **style))
    labels = list(map(shorten_label, groups))
    axes.legend(handles, labels, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
