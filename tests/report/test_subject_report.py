"""The subject report and the participant level's methods text."""

import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from selenium.webdriver.common.by import By

from tdamci_bids.outputs.readers import load_scan_derivatives, summarize_processing
from tdamci_bids.preprocess.image import Image
from tdamci_bids.report.methods import build_methods_text
from tdamci_bids.report.participant.slices import SliceGrid
from tdamci_bids.report.participant.summary import list_qc_warnings
from tdamci_bids.report.participant.svg import Canvas
from tests.support.browser import load_report, open_chromium
from tests.support.commands import find_single_file, read_tsv, run_tdamci
from tests.support.datasets import (
    SMALL_ATLAS,
    edit_json,
    write_raw_dataset,
    write_timeseries_dataset,
)

REGION_NAME = "<i>x</i> & $y$"
NETWORK_NAME = "=A&B <b>"
ATLAS = replace(
    SMALL_ATLAS,
    names=(REGION_NAME, *SMALL_ATLAS.names[1:]),
    networks=(NETWORK_NAME, *SMALL_ATLAS.networks[1:]),
)
# Decodes every image of the figures, and returns how many fail.
COUNT_BROKEN_IMAGES = """
const decoded = [...document.querySelectorAll('image')].map(
    element => Object.assign(new Image(), {src: element.href.baseVal}).decode());
return (await Promise.allSettled(decoded)).filter(result => result.status == 'rejected').length;
"""


@pytest.fixture(scope="module")
def directory(phantom, tmp_path_factory):
    """Derivatives in ``series``, whose second subject failed, and in ``images``."""
    directory = tmp_path_factory.mktemp("subject reports")
    timeseries = np.random.default_rng(0).normal(size=(60, len(ATLAS)))
    timeseries[20] = np.nan
    timeseries[:, 5] = np.nan
    write_timeseries_dataset(directory / "in", [{"series": timeseries} for _ in range(2)], ATLAS)
    find_single_file(directory / "in/sub-001", "*.tsv").write_text("<script>alert(1)</script>")
    run_tdamci(directory / "in", directory / "series", "participant", "--nprocs", "1", code=1)
    write_raw_dataset(directory / "raw", phantom)
    run_tdamci(directory / "raw", directory / "images", "participant", "--fd-thresh", "0.5")
    return directory


@pytest.fixture(scope="module")
def image_scan(directory):
    return load_scan_derivatives(directory / "images", None, None)[1][0]


@pytest.fixture(scope="module")
def browser():
    with open_chromium() as browser:
        yield browser


def get_texts(browser, selector):
    script = (
        "return [...document.querySelectorAll(arguments[0])].map(e => e.firstChild.textContent)"
    )
    return browser.execute_script(script, selector)


@pytest.mark.parametrize(
    ("name", "figure_count"),
    [("series/sub-000.html", 4), ("series/sub-001.html", 0), ("images/sub-01.html", 9)],
)
def test_report_has_all_figures_and_needs_no_network(directory, browser, name, figure_count):
    load_report(browser, directory / name)
    broken_count = browser.execute_script(COUNT_BROKEN_IMAGES)
    assert (len(browser.find_elements(By.TAG_NAME, "svg")), broken_count) == (figure_count, 0)


@pytest.mark.parametrize("name", ["series/sub-000.html", "images/sub-01.html"])
def test_report_has_no_undefined_value(directory, name):
    text = re.sub(r'base64,[^"]+', "", (directory / name).read_text())
    assert not re.search(r"nan\b|\bNone\b", text)


def test_report_labels_the_matrices_with_names_as_typed(directory, browser):
    load_report(browser, directory / "series/sub-000.html")
    assert {*ATLAS.names, *ATLAS.networks} <= set(get_texts(browser, "svg text"))


def test_report_says_that_amplitude_could_not_be_normalized(directory, browser):
    load_report(browser, directory / "series/sub-000.html")
    assert any("could not be normalized" in note for note in get_texts(browser, ".box li"))


def test_report_names_a_failed_scan(directory, browser):
    load_report(browser, directory / "series/sub-001.html")
    assert get_texts(browser, ".failed strong") == ["sub-001_task-rest failed."]


def test_report_table_agrees_with_the_qc_table(directory, browser):
    load_report(browser, directory / "images/sub-01.html")
    row = dict(zip(get_texts(browser, "th"), get_texts(browser, "td"), strict=True))
    expected = read_tsv(directory / "images/qc.tsv").loc[0, ["mean_fd", "max_fd", "bold_to_t1w"]]
    actual = [float(row[name]) for name in ("mean FD (mm)", "max FD (mm)", "BOLD to T1w")]
    assert actual == pytest.approx(expected.tolist(), abs=0.005)


def test_report_flips_a_registration_on_a_click(directory, browser):
    load_report(browser, directory / "images/sub-01.html")
    alternate = browser.find_element(By.CSS_SELECTOR, ".alternate")
    visibilities = []
    for _ in range(3):
        visibilities.append(alternate.value_of_css_property("visibility"))
        browser.find_element(By.CSS_SELECTOR, "label svg").click()
    assert visibilities == ["hidden", "visible", "hidden"]


def test_reports_only_shows_distortion_correction(directory, browser, tmp_path):
    output_directory = shutil.copytree(directory / "images", tmp_path / "images")
    (scan,) = load_scan_derivatives(output_directory, None, None)[1]
    shutil.copy(scan.files.brain_mask, scan.files.corrected_reference)
    edit_json(
        scan.files.manifest.path, DistortionCorrection={"Method": "pepolar", "MaxDisplacement": 4}
    )
    run_tdamci(tmp_path / "absent", output_directory, "participant", "--reports-only")
    load_report(browser, output_directory / "sub-01.html")
    script = "return [...arguments[0].querySelectorAll('image')].map(e => e.href.baseVal)"
    _, distortion, registration = (
        browser.execute_script(script, label)
        for label in browser.find_elements(By.TAG_NAME, "label")
    )
    # The registration shows the corrected reference; the correction flips to the uncorrected one.
    assert registration[0] == distortion[0] != distortion[1]
    assert distortion[1] in (directory / "images/sub-01.html").read_text()


@pytest.mark.parametrize(("name", "subject_id"), [("images", "sub-01"), ("series", "sub-000")])
def test_reports_only_needs_no_input(directory, tmp_path, name, subject_id):
    output_directory = shutil.copytree(directory / name, tmp_path / name)
    path = output_directory / f"{subject_id}.html"
    expected = path.read_bytes()
    path.unlink()
    run_tdamci(tmp_path / "absent", output_directory, "participant", "--reports-only")
    assert path.read_bytes() == expected


def test_no_reports_removes_a_stale_report(directory, tmp_path):
    output_directory = shutil.copytree(directory / "series", tmp_path / "series")
    options = ("--no-reports", "--participant-label", "000", "--delay", "2")
    run_tdamci(directory / "in", output_directory, "participant", *options)
    assert not (output_directory / "sub-000.html").exists()


def test_page_module_imports_no_plotting_or_imaging_library():
    code = "import sys, tdamci_bids.report.participant.page; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"matplotlib", "pandas", "nibabel"} & set(modules)


def test_slice_grid_labels_give_the_coordinates_of_their_pixels():
    grid = SliceGrid.from_brain_mask(Image(np.ones((20, 30, 25)), np.diag([3.0, 3, 3, 1])))
    for label in grid.labels:
        axis, _, coordinate = label.text.split()
        assert grid.points[label.row + 5, label.column + 5, "xyz".index(axis)] == int(coordinate)


def test_draw_line_leaves_a_gap_at_nan():
    canvas = Canvas()
    canvas.draw_line(np.array([[0, 1], [1, 1], [2, np.nan], [3, 1], [4, 1]]), "#000000")
    assert 'd="M0.0 1.0L1.0 1.0M3.0 1.0L4.0 1.0"' in canvas.render_svg(10)


@pytest.mark.parametrize(
    ("fields", "warning_count"),
    [
        ({}, 0),
        ({"MeanFramewiseDisplacement": 0.6}, 1),
        ({"CensoredVolumes": 20}, 1),
        ({"MissingRegions": ["name"] * 17}, 1),
        ({"RegistrationScores": {"BOLDToT1w": 0.3}, "RegistrationNullScore": 0.22}, 1),
        ({"RegistrationScores": {"BOLDToT1w": 0.22}, "RegistrationNullScore": 0.1}, 0),
    ],
)
def test_list_qc_warnings_applies_each_threshold(image_scan, fields, warning_count):
    sidecar = image_scan.metadata | {"UsableVolumes": 100} | fields
    assert len(list_qc_warnings(sidecar)) == warning_count


@pytest.mark.parametrize(
    ("settings", "processing", "phrase"),
    [
        ({}, {}, "expressed as percent signal change."),
        ({}, {"InPercentUnits": 0}, "left in scanner units."),
        ({"low_pass": 10}, {}, "high-pass filtered at 100 s and low-pass filtered at 10 s, after"),
        ({"high_pass": 0, "low_pass": 10}, {}, "were low-pass filtered at 10 s, after"),
        ({}, {"Count": 9, "WithCorruptVolumes": 2}, "censored (found in 2 of the 9 scans)."),
        ({"confounds": "acompcor"}, {}, "(aCompCor; Behzadi et al. 2007; Muschelli et al. 2014)."),
        ({}, {"Atlas": "Seitzman2018"}, "300 coordinates of Seitzman et al. 2020."),
        ({"engine": "fsl"}, {"FSLVersions": ["6.0.7"]}, "FSL 6.0.7 (Jenkinson et al. 2012)"),
        ({"input_type": "fmriprep"}, {}, "fMRIPrep (Esteban et al. 2019)."),
        (
            {},
            {"DistortionCorrected": 1, "DistortionMethods": ["pepolar", "phasediff"]},
            "phase encoding (Andersson et al. 2003) or a B0 field map (Jezzard and Balaban 1995).",
        ),
    ],
)
def test_methods_text_describes_what_ran_in_one_paragraph(image_scan, settings, processing, phrase):
    summary = summarize_processing([image_scan]) | processing
    summary["Settings"] = summary["Settings"] | settings
    preprocessing, _ = build_methods_text(summary).paragraphs
    assert phrase in preprocessing
