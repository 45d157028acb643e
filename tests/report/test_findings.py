"""The report's text and arithmetic, from tables in memory."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.spatial.distance import pdist, squareform
from sklearn.decomposition import PCA

from tdamci_bids.report.group.cohort import describe_column
from tdamci_bids.report.group.distances import compute_principal_coordinates
from tdamci_bids.report.group.findings import describe_findings
from tdamci_bids.report.group.heat_maps import plot_heat_map
from tdamci_bids.report.group.topology import subtract_curves
from tdamci_bids.report.templating import format_p_value

EMPTY_ROW = dict.fromkeys(["estimate", "low", "high", "p", "p_corrected", "n"], np.nan)
EMPTY_ROW |= dict.fromkeys(["model", "filtration", "network", "dimension", "detail"], "n/a")
DIFFERENCE = {"question": "difference", "estimate": 0.05, "n": 40, "p_corrected": 0.01}
NULL_DIFFERENCE = DIFFERENCE | {"p_corrected": 0.4}
EFFECT = {"question": "effect", "filtration": "rips", "network": "DMN", "dimension": "1"}
EFFECT |= {"estimate": -0.8, "low": -1.3, "high": -0.3, "p_corrected": 0.02}
MOTION = {"question": "unadjusted_motion", "n": 40, "detail": "unknown", "p_corrected": 0.3}
PREDICTION = {"question": "prediction", "model": "linear", "p_corrected": 0.01}
GAIN = {"question": "topology_gain", "model": "fusion", "low": -1, "high": 1, "p_corrected": 0.01}


def describe_rows(
    rows, kind="groups", name="CN vs MCI", sides=(["CN"], ["MCI"]), change=(), **fields
):
    contrast = {"Name": name, "Kind": kind, "Sides": sides}
    record = {"Contrasts": [contrast], "Covariates": ["mmse"], "ColumnNames": {"mmse": "MMSE"}}
    record |= {"Strata": 1, "Grouping": {"change": change}, "Request": {"Cells": []}} | fields
    summary = pd.DataFrame([EMPTY_ROW | {"contrast": name} | row for row in rows])
    ((_, paragraphs),) = describe_findings(summary, record)
    return " ".join(paragraphs)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (
            [DIFFERENCE],
            "After adjustment for MMSE, the topological features differed between CN and MCI",
        ),
        ([NULL_DIFFERENCE], "there was no evidence that the topological features differed"),
        (
            [NULL_DIFFERENCE, {"question": "excluded_effect", "estimate": 0.61}],
            "smaller than 0.61 standard",
        ),
        ([DIFFERENCE, EFFECT], "was 0.80 SD lower in MCI than in CN (95% CI 0.30 to 1.30"),
        ([DIFFERENCE, {"question": "shape", "p_corrected": 0.01}], "went beyond amplitude"),
        ([DIFFERENCE, {"question": "shape", "p_corrected": 0.2}], "no evidence that the Rips"),
        (
            [DIFFERENCE, PREDICTION, GAIN | {"estimate": -0.1}],
            "no evidence that adding topological",
        ),
        ([DIFFERENCE, PREDICTION, GAIN | {"estimate": 0.1}], "Adding topological"),
    ],
)
def test_describe_findings_states_each_claim(rows, expected):
    assert expected in describe_rows(rows)


def test_describe_findings_puts_unknown_motion_in_the_conclusion():
    assert "motion was unknown" in describe_rows([DIFFERENCE, MOTION]).split(". ")[0]


@pytest.mark.parametrize("dimension", [0, 1])
def test_describe_findings_mentions_graph_loops_only_if_they_were_tested(dimension):
    text = describe_rows([DIFFERENCE, MOTION], Request={"Cells": [["graph", "DMN", dimension]]})
    assert ("no longer significant without the graph loops" in text) == (dimension == 1)


@pytest.mark.parametrize(
    ("covariates", "expected"),
    [
        (["mmse"], "Without adjustment for covariates, "),
        (
            ["mmse", "mean_fd", "mean_fd"],
            "After adjustment for the change in mean framewise displacement, ",
        ),
    ],
)
def test_describe_findings_adjusts_the_mean_change_only_for_changes(covariates, expected):
    text = describe_rows([DIFFERENCE], "mean_change", change=["1", "2"], Covariates=covariates)
    assert text.startswith(expected)


def test_describe_findings_compares_no_models_after_a_null_prediction():
    assert "fusion" not in describe_rows([DIFFERENCE, PREDICTION | {"p_corrected": 0.5}, GAIN])


def test_plot_heat_map_keeps_the_row_of_a_network_that_is_absent():
    axes = Figure().subplots()
    rows = pd.DataFrame({"network": ["FP"], "diagram": ["Rips H0"], "auc": [0.7]})
    plot_heat_map(
        axes, rows, "auc", networks=["DMN", "FP"], title="", colormap="Greens", limits=(0, 1)
    )
    labels = {label.get_position()[1]: label.get_text() for label in axes.get_yticklabels()}
    assert [labels[text.get_position()[1]] for text in axes.texts] == ["FP"]


def test_describe_findings_gives_no_effect_after_a_null_result():
    assert "DMN" not in describe_rows([NULL_DIFFERENCE, EFFECT])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"kind": "continuous", "name": "age", "sides": []}, "decreased by 0.80 SD per SD of age"),
        ({"kind": "trend", "sides": [["A"], ["B"], ["C"]]}, "linear trend over A, B and C"),
        (
            {"kind": "mean_change", "sides": [], "change": ["1", "2"]},
            "changed from session 1 to session 2",
        ),
    ],
)
def test_describe_findings_names_the_kind_of_outcome(options, expected):
    assert expected in describe_rows([DIFFERENCE, EFFECT], **options)


def test_describe_column_counts_alleles_by_level_with_percentages():
    cells = pd.Series(["0", "0", "1", "2", "1", "n/a"], name="apoe4")
    is_first = pd.Series([True] * 4 + [False] * 2)
    assert [row[:3] for row in describe_column(cells, "APOE4", [is_first, ~is_first])] == [
        ["APOE4: 0", "2 (50%)", "0 (0%)"],
        ["APOE4: 1", "1 (25%)", "1 (100%)"],
        ["APOE4: 2", "1 (25%)", "0 (0%)"],
    ]


def test_describe_column_gives_the_mean_and_standard_deviation_of_a_score():
    cells = pd.Series(["24", "27", "30"], name="mmse")
    assert describe_column(cells, "MMSE", [cells.notna()])[0][:2] == ["MMSE", "27.00 (3.00)"]


def test_principal_coordinates_have_the_variance_fractions_of_pca():
    points = np.random.default_rng(0).normal(size=(20, 4)) * [4, 3, 2, 1]
    _, actual = compute_principal_coordinates(squareform(pdist(points)))
    np.testing.assert_allclose(actual, PCA(2).fit(points).explained_variance_ratio_)


def test_subtract_curves_adds_standard_errors_in_quadrature():
    curves = pd.DataFrame({"group": ["A", "B"], "mean": [1, 3], "standard_error": [3, 4]})
    curves = curves.assign(filtration="rips", network="DMN", dimension="0", diagram="H0", value=1)
    assert subtract_curves(curves, "A")[["mean", "standard_error"]].to_numpy().tolist() == [[2, 5]]


def test_format_p_value_never_rounds_up_to_alpha():
    assert float(format_p_value(0.0496)) < 0.05


def test_describe_findings_gives_no_reassurance_on_unknown_motion():
    rows = [DIFFERENCE, MOTION | {"p_corrected": 0.001}]
    assert "ExDg1" not in describe_rows(rows, Request={"Cells": [["graph", "DMN", 1]]})
