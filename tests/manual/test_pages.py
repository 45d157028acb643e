"""The parts of the manual that can be checked without running an analysis."""

import re
import runpy
import shlex
import tomllib

import pytest

from tdamci_bids.cli.parser import parse_arguments
from tdamci_bids.preprocess.confounds import read_confound_strategy
from tests.support.manual import ROOT, read_code_blocks, read_shell_lines

README = ROOT / "README.md"


def test_options_page_matches_the_parsers():
    build_page = runpy.run_path(str(ROOT / "docs/update_options.py"))["build_page"]
    actual = (ROOT / "docs/options.md").read_text()
    assert actual == build_page(), "docs/options.md is out of date: run docs/update_options.py"


def test_readme_links_to_every_page():
    linked_pages = set(re.findall(r"\]\(docs/([\w-]+)\.md", README.read_text()))
    assert linked_pages == {path.stem for path in ROOT.glob("docs/*.md")} - {"index"}


def test_architecture_page_lists_the_layers_in_order():
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text())
    layers = pyproject["tool"]["importlinter"]["contracts"][0]["layers"]
    expected = [name for name in re.findall(r"\w+", " ".join(layers)) if name != "__main__"]
    section = (ROOT / "docs/architecture.md").read_text().split("\n## ")[1]
    first_cells = re.findall(r"^\| (`[^|]*)\|", section, re.MULTILINE)
    assert re.findall(r"`(\w+)`", " ".join(first_cells)) == expected


def test_example_config_file_loads(tmp_path):
    path = tmp_path / "settings.toml"
    path.write_text(*read_code_blocks("options", "toml"))
    _, settings = parse_arguments(["data", "out", "group", "--config-file", str(path)])
    assert settings.preprocessing.smoothing == 6


def test_example_confound_strategy_loads(tmp_path):
    path = tmp_path / "strategy.toml"
    path.write_text(*read_code_blocks("preprocessing", "toml"))
    assert read_confound_strategy(str(path)).columns[-1] == "csf"


@pytest.mark.parametrize("page", ["docker", "clusters", README])
def test_container_and_cluster_commands_parse(page):
    pattern = r"tdamci(?:\.sif)? (\S+ \S+ (participant|group).*)"
    commands = re.findall(pattern, "\n".join(read_shell_lines(page)))
    assert commands
    for arguments, expected_level in commands:
        level, _ = parse_arguments(shlex.split(arguments, comments=True))
        assert level == expected_level
