from dataclasses import dataclass

import numpy as np
import pytest

from tdamci_bids.group import stages
from tdamci_bids.group.cohort.in_memory import build_cohort
from tdamci_bids.group.plan import build_analysis_plan
from tdamci_bids.group.steps import Step
from tdamci_bids.outputs.group_files import GroupFiles
from tdamci_bids.settings import make_settings


@dataclass(frozen=True)
class AnalysisWithoutStores:
    settings: object
    cohort: object
    plan: object


@pytest.mark.parametrize(
    ("step_seconds", "expected"),
    [
        (
            {"linear": 5, "stack": 500, "cnn": 500},
            [("linear", True), ("stack", True), ("cnn", True)],
        ),
        (
            {"linear": 5, "stack": 500, "cnn": 20},
            [("linear", True), ("stack", False), ("cnn", True)],
        ),
        ({"cnn": 500}, [("cnn", True)]),
        ({}, [("cnn", True)]),
    ],
    ids=["slow", "quick_last_model", "only_cnn_missing", "nothing_missing"],
)
def test_plan_stages_reports_only_before_a_long_wait(tmp_path, monkeypatch, step_seconds, expected):
    def list_model_steps(analysis, model):
        return [Step(print, estimated_seconds=step_seconds[model])] if model in step_seconds else []

    monkeypatch.setattr(stages, "list_feature_steps", lambda analysis: ([], []))
    monkeypatch.setattr(stages.permutation_tests, "list_steps", lambda analysis: [])
    monkeypatch.setattr(stages.evaluation, "list_steps", list_model_steps)
    settings = make_settings(tmp_path, tmp_path, models=["linear", "stack", "cnn"])
    cohort = build_cohort({"group": list("AB" * 12), "age": np.arange(60, 84)})
    plan = build_analysis_plan(settings, cohort, GroupFiles(tmp_path, "new"))
    planned = stages.plan_stages(AnalysisWithoutStores(settings, cohort, plan), worker_count=1)
    assert [(stage.title.split()[-1], stage.is_reported) for stage in planned] == expected
