import sys

import numpy as np
import pytest

from tdamci_bids.errors import UsageError
from tdamci_bids.settings import Topology
from tdamci_bids.topology import rips_diagrams
from tests.support.commands import read_table_bytes, run_tdamci
from tests.support.datasets import write_small_cohort

PARTICIPANT_OPTIONS = ("participant", "--no-reports", "--nprocs", "1")


@pytest.fixture
def hide_gudhi(monkeypatch):
    """Return a function that makes every import of gudhi fail until the test ends."""

    def block_imports():
        for name in ["gudhi", *(name for name in sys.modules if name.startswith("gudhi."))]:
            monkeypatch.setitem(sys.modules, name, None)

    return block_imports


def test_rips_diagrams_of_a_dense_complex_are_identical_without_gudhi(hide_gudhi):
    pytest.importorskip("gudhi")
    directions = np.random.default_rng(0).normal(size=(60, 3))
    sphere = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    expected = rips_diagrams(sphere, engine="gudhi")
    hide_gudhi()
    np.testing.assert_equal(rips_diagrams(sphere), expected)


def test_rips_diagrams_reject_the_gudhi_engine_without_gudhi(hide_gudhi):
    hide_gudhi()
    with pytest.raises(ModuleNotFoundError, match="ripser"):
        rips_diagrams(np.eye(3), engine="gudhi")


def test_check_rips_engine_rejects_gudhi_without_gudhi(hide_gudhi):
    hide_gudhi()
    with pytest.raises(UsageError, match="--rips-engine"):
        Topology(rips_engine="gudhi").check_rips_engine()


@pytest.mark.integration
@pytest.mark.parametrize("config", ["", 'format_version = 1\n[topology]\nrips_engine = "gudhi"'])
def test_participant_level_writes_identical_tables_without_gudhi(tmp_path, hide_gudhi, config):
    pytest.importorskip("gudhi")
    dataset = write_small_cohort(tmp_path / "in", 2)
    run_tdamci(dataset, tmp_path / "with", *PARTICIPANT_OPTIONS, "--rips-engine", "gudhi")
    hide_gudhi()
    config_file = tmp_path / "settings.toml"
    config_file.write_text(config)
    run_tdamci(dataset, tmp_path / "without", *PARTICIPANT_OPTIONS, "--config-file", config_file)
    expected = read_table_bytes(tmp_path / "with")
    assert any("relmat" in name for name in expected)
    assert read_table_bytes(tmp_path / "without") == expected
