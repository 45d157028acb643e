"""The demo, the pages that start from it, and its outputs against their documentation."""

import fnmatch
import json
import re
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pandas as pd
import pytest

from tdamci_bids.atlas import load_dosenbach_atlas
from tdamci_bids.learn.registry import MODEL_SPECS
from tests.support.browser import load_report, open_chromium
from tests.support.commands import read_group_table, read_sidecar, read_tsv
from tests.support.manual import ROOT, read_code_blocks, run_documented_commands

OUTPUTS_PAGE = (ROOT / "docs/outputs.md").read_text()
GROUP_OUTPUTS_PAGE = (ROOT / "docs/group-outputs.md").read_text()
ALPHA = 0.05


def parse_documented_files(page, directory_pattern):
    """Return the columns by glob pattern, from the "file | holds | columns" tables of ``page``."""
    columns_by_pattern = {}
    tables = re.findall(r"^\| file \| holds \| columns \|\n((?:\|.*\n)+)", page, re.MULTILINE)
    for names, cell in re.findall(r"^\| (`.*`) \|.*\|(.*)\|$", "".join(tables), re.MULTILINE):
        columns = re.findall("`(.*?)`", cell)
        if cell.strip() == "the ROIs":
            columns = list(load_dosenbach_atlas().names)
        for name in re.findall("`(.*?)`", names):
            pattern = name.replace("<scan>", "<run>_atlas-Dosenbach2010")
            pattern = re.sub("<.*?>", "*", re.sub("<run>|<t1w>", "sub-*", pattern))
            columns_by_pattern[f"{directory_pattern}/{pattern}"] = columns
    return columns_by_pattern


DOCUMENTED_FILES = parse_documented_files(OUTPUTS_PAGE, "*")
DOCUMENTED_FILES |= parse_documented_files(GROUP_OUTPUTS_PAGE, "*/group/*")


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tutorial")
    (directory / "stderr.txt").write_text(run_documented_commands("tutorial", directory))
    return directory


@pytest.fixture(scope="module")
def derivatives(directory):
    return directory / "demo/derivatives"


@pytest.fixture(scope="module")
def output_paths(derivatives):
    paths = (path for path in derivatives.glob("**/*") if ".work" not in path.parts)
    return [str(path) for path in paths if path.is_file()]


@pytest.fixture(scope="module")
def example_variables(directory):
    variables = {}
    with chdir(directory):
        exec("\n".join(read_code_blocks("python", "python")), variables)
    return variables


def read_corrected_p(derivatives, analysis, question):
    summary = read_group_table(derivatives / "cohort", "summary", analysis)
    return summary.loc[summary["question"] == question, "p_corrected"].item()


def test_demo_finds_only_the_planted_network(directory):
    assert "Simulated data. Planted: DMN. Found: DMN." in (directory / "stderr.txt").read_text()


def test_demo_runs_every_model(derivatives):
    classification = read_group_table(derivatives / "cohort", "classification")
    assert set(classification["model"]) == set(MODEL_SPECS)


def test_demo_p_values_agree_with_their_intervals(derivatives):
    classification = read_group_table(derivatives / "cohort", "classification")
    is_above_chance = classification["auc_adjusted_low"] > 0.5
    assert (classification["p"] < ALPHA).tolist() == is_above_chance.tolist()


@pytest.mark.parametrize(("analysis", "question"), [("group", "shape"), ("sex", "difference")])
def test_tutorial_finds_nothing_that_was_not_planted(derivatives, analysis, question):
    assert read_corrected_p(derivatives, analysis, question) >= ALPHA


def test_tutorial_prediction_scores_only_the_men(directory):
    sexes = read_tsv(directory / "demo/cohort/participants.tsv")["sex"]
    probabilities = read_tsv(directory / "men/predictions.tsv")["probability"]
    assert probabilities.notna().tolist() == (sexes == "M").tolist()


@pytest.mark.parametrize(("name", "expected"), [("persistence", (40, 6)), ("distances", (5, 5))])
def test_python_example_has_documented_shape(example_variables, name, expected):
    assert example_variables[name].shape == expected


def test_python_example_fits_the_cnn_on_the_group_labels(example_variables):
    assert list(example_variables["cnn"].classes_) == ["Control", "MCI"]


def test_demo_reports_load_without_errors_or_network(derivatives):
    with open_chromium() as browser:
        load_report(browser, derivatives / "raw/sub-sagittal.html")
        image_count = load_report(browser, derivatives / "cohort/group/group/report.html")
    assert image_count == len(list(derivatives.glob("cohort/group/group/figures/*.svg")))


@pytest.mark.parametrize("name", ["raw", "cohort"])
def test_outputs_pass_the_bids_validator(derivatives, name):
    validator = Path(sys.executable).with_name("bids-validator-deno")
    process = subprocess.run([validator, "--json", derivatives / name], capture_output=True)
    report = json.loads(process.stdout)
    assert report["summary"]["totalFiles"] > 0
    assert [issue for issue in report["issues"]["issues"] if issue["severity"] == "error"] == []


def test_every_output_file_is_documented(output_paths):
    documented_paths = {
        path for pattern in DOCUMENTED_FILES for path in fnmatch.filter(output_paths, pattern)
    }
    assert set(output_paths) - documented_paths == set()


def test_every_documented_file_is_written(output_paths):
    unmatched_patterns = [
        pattern for pattern in DOCUMENTED_FILES if not fnmatch.filter(output_paths, pattern)
    ]
    assert unmatched_patterns == []


def test_tables_have_the_documented_columns(output_paths):
    expected = {
        path: columns
        for pattern, columns in DOCUMENTED_FILES.items()
        for path in fnmatch.filter(output_paths, pattern)
        if columns and Path(path).parent.name != "figures"
    }
    assert {path: list(pd.read_csv(path, sep="\t", nrows=0)) for path in expected} == expected


def test_sidecar_has_the_documented_fields(derivatives):
    section = OUTPUTS_PAGE.partition("## The sidecar")[2]
    first_cells = re.findall(r"^\| (`[^|]*)\|", section, re.MULTILINE)
    expected = set(re.findall(r"`(\w+)`", " ".join(first_cells))) - {"FSLVersion", "Space"}
    assert set(read_sidecar(derivatives / "raw", "sub-axial*")) == expected
