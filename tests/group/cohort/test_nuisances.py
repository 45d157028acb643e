"""Groups that differ only in how they were acquired give no finding; a planted effect does."""

import numpy as np
import pytest

from tdamci_bids.simulate.cohort import simulate_subject_timeseries
from tests.support.commands import QUICK_OPTIONS, read_group_table, run_tdamci
from tests.support.datasets import SMALL_ATLAS, write_timeseries_dataset

pytestmark = pytest.mark.integration


def acquire_scan(nuisance, timeseries, group, index):
    """Return the scan of subject ``index`` of ``group``, whose acquisition has ``nuisance``."""
    is_patient = group == "B"
    if nuisance == "length":
        return {"series": timeseries[: 60 if is_patient else 160]}
    if nuisance == "gain":
        return {"series": timeseries[:70] * (9 if is_patient else 1)}
    if nuisance == "regions":
        is_missing = (np.arange(30) == (0 if index % 2 else index)) & is_patient & (index < 12)
        return {"series": np.where(is_missing, np.nan, timeseries[:70])}
    if nuisance == "repetition time":
        is_slow = (index % 4 == 0) != is_patient
        return {"series": timeseries[::2], "tr": 2.2} if is_slow else {"series": timeseries[:80]}
    is_multiband = is_patient and index < 14
    return {"series": timeseries, "tr": 1.0} if is_multiband else {"series": timeseries[::2]}


def run_study(directory, nuisance, planted_network=None):
    rng = np.random.default_rng(0)
    subjects = []
    for index in range(24):
        for group, network in (("A", None), ("B", planted_network)):
            timeseries = simulate_subject_timeseries(SMALL_ATLAS, 160, rng, network)
            subjects.append(acquire_scan(nuisance, timeseries, group, index) | {"group": group})
    directories = write_timeseries_dataset(directory / "in", subjects), directory / "out"
    run_tdamci(*directories, "participant", "--no-reports")
    run_tdamci(*directories, "group", *QUICK_OPTIONS, "--models", "linear")
    return directory / "out"


@pytest.fixture(
    scope="module", params=["length", "gain", "regions", "repetition time", "multiband"]
)
def null_study(request, tmp_path_factory):
    return run_study(tmp_path_factory.mktemp("nuisance"), request.param)


@pytest.fixture(scope="module")
def planted_study(tmp_path_factory):
    return run_study(tmp_path_factory.mktemp("planted"), "length", planted_network="DMN")


def has_difference(output_directory):
    return read_group_table(output_directory, "statistics")["p_corrected"].min() <= 0.05


def has_prediction(output_directory):
    models = read_group_table(output_directory, "classification")
    overall_models = models[models["dimension"].isin(["all", "selected"])]
    return overall_models["auc_within_strata_low"].max() >= 0.5


@pytest.mark.parametrize("has_finding", [has_difference, has_prediction])
def test_group_level_nuisance_alone_gives_no_finding(null_study, has_finding):
    assert not has_finding(null_study)


@pytest.mark.parametrize("has_finding", [has_difference, has_prediction])
def test_group_level_finds_an_effect_beside_a_nuisance(planted_study, has_finding):
    assert has_finding(planted_study)
