import numpy as np
import pytest

from tdamci_bids.errors import EmptySelectionError, UsageError
from tdamci_bids.features.base import FeatureKey
from tdamci_bids.group.cohort.in_memory import build_cohort
from tdamci_bids.group.plan import (
    AnalysisPlan,
    build_analysis_plan,
    compute_cohort_hash,
    merge_plans,
)
from tdamci_bids.learn.registry import MODEL_SPECS
from tdamci_bids.outputs.group_files import GroupFiles
from tdamci_bids.settings import Inference, make_settings

DMN = (FeatureKey("rips", "DMN", 0),)
FP = (FeatureKey("rips", "FP", 0),)
COLUMNS = {"group": list("AB" * 12), "age": np.arange(60, 84), "site": list("xxyy" * 6)}


def build_plan(directory, columns=COLUMNS, outcome=None, **options):
    grouping = {"outcome": outcome} if outcome else {}
    settings = make_settings(directory, directory, **options, **grouping)
    return build_analysis_plan(
        settings, build_cohort(columns, **grouping), GroupFiles(directory, "new")
    )


def test_build_analysis_plan_defaults_to_every_model(tmp_path):
    assert list(build_plan(tmp_path).models) == list(MODEL_SPECS)


def test_build_analysis_plan_omits_binary_models_for_an_outcome(tmp_path):
    assert MODEL_SPECS.keys() - build_plan(tmp_path, outcome="age").models.keys() == {
        "stack",
        "cnn",
    }


def test_build_analysis_plan_has_no_model_for_four_groups(tmp_path):
    assert build_plan(tmp_path, {"group": list("ABCD" * 6)}).models == {}


def test_build_analysis_plan_matches_networks_in_any_case(tmp_path):
    assert build_plan(tmp_path, networks=["dmn"]).networks == ("DMN",)


@pytest.mark.parametrize(
    ("options", "error_type"),
    [
        ({"models": ["none", "linear"]}, UsageError),
        ({"models": ["cnn"], "outcome": "age"}, UsageError),
        ({"networks": ["absent"]}, EmptySelectionError),
    ],
)
def test_build_analysis_plan_rejects_impossible_requests(tmp_path, options, error_type):
    with pytest.raises(error_type):
        build_plan(tmp_path, **options)


def test_merge_plans_keeps_the_options_of_stored_models():
    stored = AnalysisPlan(DMN, {"cnn": DMN}, Inference(cnn_trials=2))
    merged = merge_plans(stored, AnalysisPlan(FP, {"linear": FP}, Inference()))
    assert (merged.models, merged.inference.cnn_trials) == ({"linear": FP, "cnn": DMN}, 2)


def test_defer_models_keeps_their_stored_feature_keys():
    models = dict.fromkeys(["linear", "stack", "cnn"], DMN + FP)
    plan = AnalysisPlan(DMN + FP, models, Inference(), stored_models={"cnn": DMN})
    stage = plan.defer_models(["stack", "cnn"])
    assert (stage.models, stage.pending_models) == (
        {"linear": DMN + FP, "cnn": DMN},
        ("stack", "cnn"),
    )


@pytest.mark.parametrize("column", COLUMNS)
def test_compute_cohort_hash_changes_with_each_column(column):
    changed = COLUMNS | {column: np.roll(COLUMNS[column], 1)}
    assert compute_cohort_hash(build_cohort(changed)) != compute_cohort_hash(build_cohort(COLUMNS))
