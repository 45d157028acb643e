"""A continuous outcome and a change between sessions in real cohorts, against statsmodels."""

import shutil

import numpy as np
import pandas as pd
import pytest
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm

from tests.support.commands import QUICK_OPTIONS, read_group_table, read_tsv, run_tdamci

GROUP_OPTIONS = ("group", *QUICK_OPTIONS, "--models", "none", "--dimensions", "0")
TOTAL_PERSISTENCE = "filtration == 'rips' and measure == 'total_persistence'"
RETEST_SUBJECT_IDS = [f"sub-{number:03d}" for number in range(2, 14)]
RETEST_REGION_COUNT = 8


@pytest.fixture(scope="module")
def lifespan(get_real_dataset, tmp_path_factory):
    """Return the input and output directories of every other subject's analysis of age."""
    paths = get_real_dataset("lifespan"), tmp_path_factory.mktemp("lifespan")
    subject_ids = read_tsv(paths[0] / "participants.tsv")["participant_id"][::2]
    selection = ("--participant-label", *subject_ids)
    run_tdamci(*paths, "participant", "--no-reports", *selection)
    run_tdamci(*paths, *GROUP_OPTIONS, "--outcome", "age", *selection)
    return paths


@pytest.fixture(scope="module")
def retest_directory(get_real_dataset, tmp_path_factory):
    """Return the output directory of an analysis of change in a few subjects and ROIs."""
    source = get_real_dataset("retest")
    directory = tmp_path_factory.mktemp("retest")
    bids_directory = directory / "in"
    for subject_id in RETEST_SUBJECT_IDS:
        shutil.copytree(
            source / subject_id, bids_directory / subject_id, copy_function=shutil.copyfile
        )
    shutil.copyfile(
        source / "dataset_description.json", bids_directory / "dataset_description.json"
    )
    subjects = read_tsv(source / "participants.tsv").query("participant_id in @RETEST_SUBJECT_IDS")
    subjects.to_csv(bids_directory / "participants.tsv", sep="\t", index=False)
    (atlas_path,) = source.glob("atlas-*_dseg.tsv")
    regions = read_tsv(atlas_path).head(RETEST_REGION_COUNT)
    regions.to_csv(bids_directory / atlas_path.name, sep="\t", index=False, na_rep="n/a")
    for path in bids_directory.glob("**/*_timeseries.tsv.gz"):
        read_tsv(path)[regions["name"]].to_csv(path, sep="\t", index=False, na_rep="n/a")
    paths = bids_directory, directory / "out"
    run_tdamci(*paths, "participant", "--no-reports")
    run_tdamci(*paths, *GROUP_OPTIONS, "--change", "1", "2", "--analysis-name", "change")
    return paths[1]


def compute_icc_by_anova(rows):
    """Compute ICC(2,1) of two sessions from the mean squares of a two-way ANOVA."""
    fit = ols("value ~ C(participant_id) + C(session)", rows).fit()
    subjects, sessions, error = anova_lm(fit)["mean_sq"]
    subject_count = rows["participant_id"].nunique()
    return (subjects - error) / (subjects + error + 2 * (sessions - error) / subject_count)


def test_lifespan_slopes_equal_statsmodels_on_the_feature_table(lifespan):
    rows = read_tsv(lifespan[1] / "group/age/features.tsv.gz").query(TOTAL_PERSISTENCE)
    means = rows.groupby("participant_id", as_index=False)["value"].mean().assign(region="all")
    data = pd.concat([rows, means]).merge(read_tsv(lifespan[0] / "participants.tsv"))
    expected = {}
    for region, region_rows in data.groupby("region"):
        fit = ols("I(value / value.std()) ~ I(age / age.std())", region_rows).fit(
            cov_type="HC2", use_t=True
        )
        expected[region] = [fit.params.iloc[1], *fit.conf_int().iloc[1], fit.pvalues.iloc[1]]
    actual = read_group_table(lifespan[1], "effects", "age").query(TOTAL_PERSISTENCE)
    assert len(actual) == len(expected) == 21
    np.testing.assert_allclose(
        actual[["estimate", "low", "high", "p"]],
        [expected[region] for region in actual["region"]],
        rtol=1e-4,
    )


def test_lifespan_topology_is_associated_with_age(lifespan):
    summary = read_group_table(lifespan[1], "summary", "age")
    assert summary.query("question == 'difference'")["p_corrected"].item() < 0.05


def test_retest_has_a_retest_row_for_every_split_half_row(retest_directory):
    table = read_group_table(retest_directory, "reliability", "change")
    counts = table.groupby("kind")["icc"].count().to_dict()
    assert counts == {"retest": 4, "split_half": 4}  # graph, Rips, amplitude and connectivity


def test_retest_icc_of_amplitude_equals_anova_on_the_feature_table(retest_directory):
    features = read_tsv(retest_directory / "group/change/features.tsv.gz")
    amplitudes = features.query("measure == 'amplitude'")
    log_amplitudes = amplitudes.assign(value=np.log(amplitudes["value"]))
    expected = log_amplitudes.groupby("region").apply(compute_icc_by_anova).median()
    table = read_group_table(retest_directory, "reliability", "change")
    actual = table.query("kind == 'retest' and measure == 'amplitude'")["icc"].item()
    assert actual == pytest.approx(expected, rel=1e-5)
