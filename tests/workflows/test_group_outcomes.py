"""A planted slope and a planted group-by-time effect, through the command."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.formula.api import ols

from tdamci_bids.outputs.timeseries_dataset import write_timeseries
from tests.support.commands import read_group_table, read_tsv, run_tdamci
from tests.support.datasets import SMALL_ATLAS, write_timeseries_dataset

ATLAS = SMALL_ATLAS.subset(
    np.sort(np.concatenate([indices[:5] for indices in SMALL_ATLAS.members.values()]))
)
N_SUBJECTS = 30
OPTIONS = (
    "group",
    "--permutations",
    "499",
    "--dimensions",
    "0",
    "--models",
    "linear",
    "--repeats",
    "1",
)
NETWORK_MEAN = "filtration == 'rips' and region == 'all' and measure == 'total_persistence'"


@pytest.fixture(scope="module")
def directories(tmp_path_factory):
    """The DMN's amplitude falls with the score; in session 2, the patients' FP amplitude rises."""
    rng = np.random.default_rng(0)
    directory = tmp_path_factory.mktemp("outcomes")
    table = pd.DataFrame(
        {
            "participant_id": [f"sub-{index:03d}" for index in range(N_SUBJECTS)],
            "group": ["Control", "MCI"] * (N_SUBJECTS // 2),
            "age": rng.normal(70, 5, N_SUBJECTS).round(1),
            "MMSE": rng.integers(20, 31, N_SUBJECTS),
        }
    )
    source = write_timeseries_dataset(directory / "in", [{"series": np.eye(15)}], ATLAS)
    for path in source.glob("sub-*/func/*"):
        path.unlink()
    table.to_csv(source / "participants.tsv", sep="\t", index=False)
    for subject in table.itertuples():
        amplitudes = np.ones(len(ATLAS))
        amplitudes[ATLAS.members["DMN"]] = 3 - 0.12 * (subject.MMSE - 20)
        amplitudes[ATLAS.members["FP"]] = 0.3
        for session in (1, 2):
            if session == 2 and subject.group == "MCI":
                amplitudes[ATLAS.members["FP"]] *= 1.6
            name = f"{subject.participant_id}_ses-{session}_task-rest"
            series = rng.normal(size=(60, len(ATLAS))) * amplitudes
            write_timeseries(source, name, ATLAS, series, {"RepetitionTime": 2.0})
    paths = source, directory / "out"
    run_tdamci(*paths, "participant", "--no-reports")
    run_tdamci(*paths, *OPTIONS, "--outcome", "MMSE")
    run_tdamci(*paths, *OPTIONS, "--change", "1", "2", "--analysis-name", "change")
    return paths


@pytest.mark.parametrize(
    ("analysis", "contrast", "expected"),
    [
        ("MMSE", "MMSE", {"DMN": -1}),
        ("change", "Control vs MCI", {"FP": 1}),
        ("change", "change", {"FP": 1}),
    ],
)
def test_effects_have_the_planted_network_and_sign(directories, analysis, contrast, expected):
    effects = read_group_table(directories[1], "effects", analysis).query(NETWORK_MEAN)
    found = effects[(effects["contrast"] == contrast) & (effects["p_corrected"] < 0.05)]
    assert dict(zip(found["network"], np.sign(found["estimate"]), strict=True)) == expected


def test_slope_equals_statsmodels_on_the_feature_table(directories):
    features = read_tsv(directories[1] / "group/MMSE/features.tsv.gz")
    rows = features.query(
        "session == 1 and filtration == 'rips' and network == 'DMN' and measure == 'total_persistence'"
    )
    data = read_tsv(directories[0] / "participants.tsv").merge(
        rows.groupby("participant_id", as_index=False)["value"].mean()
    )
    for column in ("value", "MMSE"):
        data[column] /= data[column].std()
    fit = ols("value ~ MMSE + age", data).fit(cov_type="HC2", use_t=True)
    actual = read_group_table(directories[1], "effects", "MMSE").query(
        f"{NETWORK_MEAN} and network == 'DMN'"
    )
    expected = [fit.params["MMSE"], *fit.conf_int().loc["MMSE"]]
    np.testing.assert_allclose(
        actual[["estimate", "low", "high"]].to_numpy()[0], expected, rtol=1e-5
    )


def test_feature_table_has_both_sessions_of_every_subject(directories):
    features = read_tsv(directories[1] / "group/MMSE/features.tsv.gz")
    assert len(features.groupby(["participant_id", "session"])) == 2 * N_SUBJECTS


def test_retest_reliability_is_high_only_where_subjects_differ(directories):
    table = read_group_table(directories[1], "reliability", "MMSE")
    icc = table.query("kind == 'retest' and measure == 'amplitude'").set_index("network")["icc"]
    assert icc["DMN"] > 0.4 > abs(icc["SM"])


def test_regression_predicts_the_planted_outcome(directories):
    summary = read_group_table(directories[1], "summary", "MMSE")
    assert summary.query("question == 'prediction'")["p_corrected"].item() < 0.05


@pytest.mark.parametrize(
    ("analysis", "figure"),
    [("MMSE", "MMSE_predictions"), ("MMSE", "MMSE_subjects"), ("change", "change_subjects")],
)
def test_report_has_the_figure_of_the_outcome(directories, analysis, figure):
    assert (
        len(read_tsv(directories[1] / "group" / analysis / "figures" / f"{figure}.tsv"))
        >= N_SUBJECTS
    )
