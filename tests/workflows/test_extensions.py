"""A model and a feature set from outside the package reach the tables and the report."""

import shutil

import pytest

from tdamci_bids.features.registry import FEATURE_SETS
from tdamci_bids.learn.registry import MODEL_SPECS
from tests.support import toy_feature_set, toy_model
from tests.support.commands import read_group_table, run_tdamci


@pytest.fixture(scope="module")
def output_directory(processed, tmp_path_factory):
    directory = shutil.copytree(processed[1], tmp_path_factory.mktemp("toy") / "out")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setitem(FEATURE_SETS, "moments", toy_feature_set.FEATURE_SET)
        monkeypatch.setitem(MODEL_SPECS, "centroid", toy_model.MODEL_SPEC)
        options = ("--permutations", "99", "--networks", "DMN", "--dimensions", "0")
        run_tdamci(
            processed[0],
            directory,
            "group",
            *options,
            "--models",
            "centroid",
            "linear",
            "--use-plugin",
            write_linear_plugin(directory),
        )
    return directory


def write_linear_plugin(directory):
    """Run in this process, so that the registrations hold where workers are not forked."""
    path = directory.parent / "plugin.yml"
    path.write_text("plugin: Linear")
    return path


@pytest.mark.parametrize("table", ["statistics", "classification", "reliability"])
def test_toy_feature_set_is_in_the_table(output_directory, table):
    assert "moments" in set(read_group_table(output_directory, table)["filtration"])


def test_toy_model_is_in_the_table(output_directory):
    assert "centroid" in set(read_group_table(output_directory, "classification")["model"])


@pytest.mark.parametrize("label", [toy_feature_set.FEATURE_SET.label, toy_model.MODEL_SPEC.label])
def test_toy_label_is_in_the_report(output_directory, label):
    assert label in (output_directory / "group" / "group" / "report.html").read_text()
