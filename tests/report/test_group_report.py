"""The group report, in a real browser."""

import re
import shutil

import pytest
from selenium.webdriver.common.by import By

from tests.support.browser import assert_table_sorts, load_report, open_chromium
from tests.support.commands import read_tsv, run_tdamci
from tests.support.datasets import write_small_cohort
from tests.support.group import STATISTICS_ONLY

LABEL = "<i>MCI</i> & co $x_$"
FIGURE_TITLES = {
    *("Distributions", "Tests by network and diagram", "Effects by network", "Individual subjects"),
    *("Effects by ROI", "Distances between subjects", "Models and baselines"),
    *("Models by network and diagram", "ROC and calibration", "Confusion matrices"),
    *("Feature weights", "Reliability of the features", "Networks", "Betti curves"),
    *("Differences of Betti curves", "Barcodes"),
}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    source = write_small_cohort(directory / "in", 17)
    table_path = source / "participants.tsv"
    table_path.write_text(table_path.read_text().replace("MCI", LABEL))
    next(source.glob("sub-017/func/*.tsv")).write_text("<script>alert(1)</script>")
    run_tdamci(source, directory / "out", "participant", code=1)
    options = ("--permutations", "499", "--networks", "DMN", "FP", "--repeats", "1")
    run_tdamci(source, directory / "out", "group", *options, "--models", "linear", "amplitude")
    return directory


@pytest.fixture(scope="module")
def analysis_directory(directory):
    return directory / "out" / "group" / "group"


@pytest.fixture(scope="module")
def browser():
    with open_chromium() as driver:
        yield driver


@pytest.fixture
def report(browser, analysis_directory):
    load_report(browser, analysis_directory / "report.html")
    return browser


def test_report_has_every_figure(report):
    assert {
        image.get_attribute("alt") for image in report.find_elements(By.TAG_NAME, "img")
    } == FIGURE_TITLES


def test_report_opens_with_the_planted_difference(report):
    text = report.find_element(By.CLASS_NAME, "box").text
    assert f"differed between Control and {LABEL} (n = 16" in text
    assert "significant in one network: DMN" in text


def test_report_defines_the_diagrams(report):
    terms = report.find_element(By.CLASS_NAME, "terms").text
    assert all(name in terms for name in ("H0", "H1", "H2", "Dg0", "ExDg1"))


def test_selected_graph_diagrams_have_their_own_names(report):
    text = report.find_element(By.XPATH, "//td[.='linear, graph, selected network']/..").text
    assert re.search(r"(DMN|FP) (Dg0|ExDg1) \(\d\)", text)


def test_report_shows_labels_as_text(report, analysis_directory):
    assert report.find_elements(By.TAG_NAME, "i") == []
    assert (
        "&lt;i&gt;MCI&lt;/i&gt; &amp; co $x_$"
        in (analysis_directory / "figures/betti.svg").read_text()
    )


def test_rank_sum_column_is_in_a_fold_out(report):
    heading = report.find_element(By.XPATH, "//th[text()='rank-sum p']")
    assert not heading.is_displayed()
    heading.find_element(By.XPATH, "ancestor::details/summary").click()
    assert heading.is_displayed()


def test_quality_table_sorts_and_links_to_the_failed_scan(report):
    assert_table_sorts(report)
    report.find_element(By.CSS_SELECTOR, ".sortable td a").click()
    assert "sub-017_task-rest" in report.find_element(By.CLASS_NAME, "failed").text


def test_each_figure_is_a_pdf_180_mm_wide_beside_its_data(analysis_directory):
    paths = sorted(analysis_directory.glob("figures/*.pdf"))
    assert len(paths) == len(FIGURE_TITLES)
    for path in paths:
        width_in_points = float(re.search(rb"MediaBox \[ 0 0 (\S+)", path.read_bytes())[1])
        assert width_in_points / 72 * 25.4 == pytest.approx(180)
        assert len(read_tsv(path.with_suffix(".tsv"))) > 0


@pytest.mark.parametrize(
    ("suffix", "expected"), [("md", "499 permutations"), ("bib", "@article{anderson2001")]
)
def test_methods_text_is_in_the_logs(directory, suffix, expected):
    assert expected in (directory / f"out/logs/CITATION_group-group.{suffix}").read_text()


def test_reports_only_redraws_the_same_bytes_without_the_input(
    directory, analysis_directory, tmp_path
):
    ignore = shutil.ignore_patterns(".work", "report.html", "figures")
    copy = shutil.copytree(directory / "out", tmp_path / "out", ignore=ignore)
    run_tdamci(tmp_path / "absent", copy, "group", "--reports-only")
    expected = (analysis_directory / "report.html").read_bytes()
    assert (copy / "group/group/report.html").read_bytes() == expected


def test_run_without_reports_removes_the_stale_report(directory, tmp_path):
    copy = shutil.copytree(directory / "out", tmp_path / "out")
    run_tdamci(directory / "in", copy, *STATISTICS_ONLY, "--overwrite")
    assert not [*copy.glob("group/group/report.html"), *copy.glob("group/group/figures/*")]


def test_table_with_gaps_in_every_column_gets_a_report(study):
    lines = ["participant_id,group,age,sex,site,mean_fd,MMSE,empty"]
    for number in range(1, 25):
        cells = [
            ["0", "1", "2"][number % 3],
            60 + number,
            "FM"[number % 2],
            "ab"[number // 13],
            number / 100,
            25 + number % 5,
        ]
        cells = ["" if index == number else cell for index, cell in enumerate(cells, 1)]
        lines.append(",".join(map(str, [number, *cells])))
    (study[0] / "participants.tsv").write_text("\n".join(lines))
    options = (
        "--permutations",
        "19",
        "--describe",
        "MMSE",
        "--networks",
        "FP",
        "--dimensions",
        "2",
    )
    run_tdamci(*study, "group", *options, "--models", "covariates", "--cv", "holdout")
    html = re.sub(r"base64,[^\"]+", "", (study[1] / "group/group/report.html").read_text())
    assert html.index("All groups (omnibus)") < html.index("0 vs 1") < html.index("<td>MMSE</td>")
    assert not re.search(r"\b(nan|None|n/a)\b", html)
