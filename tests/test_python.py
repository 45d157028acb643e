"""The scikit-learn transformers, and the loader of derivatives."""

import shutil

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tdamci_bids.derivatives import load_cohort
from tdamci_bids.errors import EmptySelectionError
from tdamci_bids.transformers import (
    DelayEmbedding,
    GraphLifespans,
    PositiveGraph,
    RipsDiagrams,
    ScanScaler,
    WassersteinMatrix,
)
from tests.support.commands import QUICK_OPTIONS, run_tdamci

pytestmark = pytest.mark.integration

EXCLUDED_SUBJECT = "sub-001"


@pytest.fixture(scope="module")
def cohort(processed):
    return load_cohort(processed[1])


@pytest.fixture(scope="module")
def analyzed_cohort(processed, tmp_path_factory):
    output_directory = shutil.copytree(processed[1], tmp_path_factory.mktemp("python") / "out")
    options = ["--models", "none", "--networks", "DMN"]
    options += ["--where", f"participant_id!={EXCLUDED_SUBJECT}"]
    run_tdamci(processed[0], output_directory, "group", *QUICK_OPTIONS, *options)
    return load_cohort(output_directory, "group")


def test_rips_pipeline_reproduces_the_stored_matrices(cohort):
    regions = cohort.atlas.members["FP"]
    pipeline = make_pipeline(
        ScanScaler(regions=regions), DelayEmbedding(), RipsDiagrams(1), WassersteinMatrix()
    )
    actual = clone(pipeline).fit_transform(cohort.series[:3])
    expected = cohort.wasserstein[:3, 1][:, regions][:, :, regions]
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_graph_pipeline_reproduces_the_stored_graphs(cohort):
    regions = cohort.atlas.members["FP"]
    actual = make_pipeline(ScanScaler(regions=regions), PositiveGraph()).transform(cohort.series)
    np.testing.assert_allclose(actual, cohort.graphs[:, regions][:, :, regions], atol=1e-8)


def test_graph_pipeline_classifies_the_planted_network(analyzed_cohort):
    pipeline = make_pipeline(
        ScanScaler(regions=analyzed_cohort.atlas.members["DMN"]),
        PositiveGraph(),
        GraphLifespans(),
        StandardScaler(),
        LogisticRegression(),
    )
    labels = analyzed_cohort.scans["group"]
    assert cross_val_score(pipeline, analyzed_cohort.series, labels, cv=3).mean() > 0.8


def test_positive_graph_rejects_a_missing_region():
    timeseries = np.random.default_rng(0).normal(size=(20, 4))
    timeseries[:, -1] = 0
    with pytest.raises(ValueError, match="scan 0"):
        PositiveGraph().transform([timeseries])


def test_rips_diagrams_have_one_infinite_bar_per_region(cohort):
    bars = cohort.rips_diagrams.loc["sub-001_task-rest"]
    assert np.isinf(bars["death"]).sum() == len(cohort.atlas)


def test_load_cohort_with_analysis_keeps_only_included_subjects(cohort, analyzed_cohort):
    expected = set(cohort.scans["participant_id"]) - {EXCLUDED_SUBJECT}
    assert set(analyzed_cohort.scans["participant_id"]) == expected


def test_load_cohort_with_analysis_has_its_tables(analyzed_cohort):
    assert analyzed_cohort.tables["statistics"]["network"].tolist() == ["DMN"] * 5


def test_features_agree_with_the_stored_diagrams(analyzed_cohort):
    bars = analyzed_cohort.rips_diagrams.loc["sub-002_task-rest"].query("dimension == 1")
    region_indices = analyzed_cohort.atlas.members["DMN"]
    totals = (bars["death"] - bars["birth"]).groupby(bars["region"].to_numpy()).sum()
    actual = analyzed_cohort.features.query(
        "participant_id == 'sub-002' and filtration == 'rips' and dimension == '1' "
        "and measure == 'total_persistence'"
    )
    np.testing.assert_allclose(actual["value"], totals.iloc[region_indices], rtol=1e-5)


def test_features_without_analysis_raise(cohort):
    with pytest.raises(EmptySelectionError):
        _ = cohort.features
