"""The prediction report, from stored files with known values."""

import html
import re

import pytest

from tdamci_bids.io.tsv import write_records
from tdamci_bids.outputs.prediction_files import NOTICE, PredictionFiles
from tdamci_bids.report.prediction import write_prediction_report

METRICS = {
    **{"n": 50, "p": 0.002, "sensitivity": 0.7, "specificity": 0.8},
    **{"auc_adjusted": 0.81, "auc_adjusted_low": 0.62, "auc_adjusted_high": 0.92},
    **{"r_adjusted": 0.5, "r_adjusted_low": 0.2, "r_adjusted_high": 0.7},
    **{"mae": 1.5, "mae_low": 1.1, "mae_high": 1.9},
}
TRAINING = {
    "Subjects": 50,
    "GroupSizes": {"Control": 30, "MCI": 20},
    "Settings": {"deconfound": "regression"},
    "Metrics": METRICS,
    "BeatsChance": True,
}
SIDECAR = {
    "Notes": [NOTICE],
    "ModelLabels": {"model": "cnn", "filtration": "rips", "network": "DMN", "dimension": "1"},
    "Contrast": "Control vs MCI",
    "OutcomeKind": "groups",
    "Groups": ["Control", "MCI"],
    "ProbabilityOf": "MCI",
    "Covariates": ["age"],
    "Training": TRAINING,
    "Calibration": {
        "outputs": {"mean": 26, "std": 2},
        "class_scores": [{"mean": -0.5, "std": 0.8}, {"mean": 0.6, "std": 0.7}],
    },
}
SUBJECT = {"participant_id": "sub-01", "group": None, "reason": None, "note": None}
CLASSIFIED = SUBJECT | {
    **{"probability": 0.731, "predicted": "MCI", "score": 0.9, "unlike_training": False},
    **{"percentile_first_group": 96.0, "percentile_second_group": 66.6},
}
REGRESSED = SUBJECT | {
    **{"observed": None, "predicted": 24.5, "predicted_low": 20.5, "predicted_high": 28.5},
    **{"percentile": 22.7, "unlike_training": False},
}


def render_report(directory, rows, **fields):
    files = PredictionFiles(directory)
    write_records(files.predictions, list(rows[0]), rows)
    files.manifest.write("hash", [files.predictions], SIDECAR | fields)
    write_prediction_report(files)
    return files.report.read_text().replace("\N{NO-BREAK SPACE}", " ")


def get_cells(page, subject_id):
    row = re.search(f"<td>{subject_id}</td>(.*?)</tr>", page)[1]
    return [html.unescape(cell) for cell in re.findall("<td>(.*?)</td>", row)]


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    rows = [
        CLASSIFIED,
        CLASSIFIED | {"participant_id": "sub-02", "unlike_training": True},
        {"participant_id": "sub-03", "reason": "too short"},
    ]
    return render_report(tmp_path_factory.mktemp("report"), rows)


@pytest.mark.parametrize(
    "text",
    ["50 subjects: 30 Control and 20 MCI", "0.81 (0.62 to 0.92)", "It beat chance", NOTICE, "<img"],
)
def test_write_prediction_report_shows_model_summary(page, text):
    assert text in page


@pytest.mark.parametrize(
    ("subject_id", "expected"),
    [
        ("sub-01", ["MCI", "0.73", "96", "67", ""]),
        ("sub-02", ["MCI", "0.73", "96", "67", "unlike the training data"]),
        ("sub-03", ["too short"]),
    ],
)
def test_write_prediction_report_shows_subject_row(page, subject_id, expected):
    assert get_cells(page, subject_id) == expected


def test_write_prediction_report_warns_of_model_at_chance(tmp_path):
    page = render_report(tmp_path, [CLASSIFIED], Training=TRAINING | {"BeatsChance": False})
    assert 'class="box doubt" id="model"' in page


def test_write_prediction_report_shows_regression_interval(tmp_path):
    fields = {"OutcomeKind": "continuous", "ProbabilityOf": None, "Groups": []}
    page = render_report(tmp_path, [REGRESSED], **fields)
    assert get_cells(page, "sub-01") == ["24.50 (20.50 to 28.50)", "23", ""]


def test_write_prediction_report_without_calibration_shows_probability_alone(tmp_path):
    page = render_report(tmp_path, [CLASSIFIED], Training=None, Calibration=None)
    assert get_cells(page, "sub-01") == ["MCI", "0.73", ""]


def test_write_prediction_report_escapes_group_names(tmp_path):
    group = "<b>$x$</b>"
    rows = [CLASSIFIED | {"predicted": group}]
    assert group not in render_report(
        tmp_path, rows, Groups=["Control", group], ProbabilityOf=group
    )
