"""Headless Chromium, and the checks that every report must pass in it."""

import json
import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

FLAGS = (
    *("headless", "disable-gpu", "disable-quic", "disable-background-networking"),
    *("disable-component-update", "disable-sync"),
)


def open_chromium():
    """Start the browser, or skip the test if it is not installed."""
    program = shutil.which("chromium") or shutil.which("google-chrome")
    driver = shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("needs Chromium and ChromeDriver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for flag in FLAGS:
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


def load_report(browser, path):
    """Open ``path``, assert that it has no error, request or broken image, and count its images."""
    browser.get_log("performance")
    browser.get(path.as_uri())
    assert browser.get_log("browser") == []
    events = (json.loads(entry["message"])["message"] for entry in browser.get_log("performance"))
    urls = {
        event["params"]["request"]["url"]
        for event in events
        if event["method"] == "Network.requestWillBeSent"
    }
    assert {url for url in urls if not url.startswith(("data:", "chrome"))} == {path.as_uri()}
    widths = browser.execute_script("return [...document.images].map(image => image.naturalWidth)")
    assert all(widths)
    return len(widths)


def assert_table_sorts(browser):
    """Assert that two clicks on the first heading sort the scans up, then down."""

    def list_scan_names():
        cells = browser.find_elements(By.CSS_SELECTOR, ".sortable td:first-child")
        return [cell.get_attribute("textContent") for cell in cells]

    ascending_names = list_scan_names()
    assert len(ascending_names) > 1
    for expected in (ascending_names, ascending_names[::-1]):
        browser.find_element(By.CSS_SELECTOR, ".sortable th button").click()
        assert list_scan_names() == expected
