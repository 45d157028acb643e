"""The plan of an analysis: what this run requests, merged with what is already stored."""

from dataclasses import dataclass, field, replace
from typing import Any

from tdamci_bids.bids.atlases import compute_atlas_hash
from tdamci_bids.errors import UsageError
from tdamci_bids.features.base import FeatureKey, list_feature_keys, select_networks
from tdamci_bids.group.cohort.assembly import Cohort
from tdamci_bids.group.feature_store import get_scan_key
from tdamci_bids.io.format_version import FORMAT_VERSION
from tdamci_bids.io.hashing import compute_hash
from tdamci_bids.learn.registry import MODEL_SPECS
from tdamci_bids.outputs.group_files import GroupFiles
from tdamci_bids.outputs.group_schema import AnalysisRecord, PlanRecord
from tdamci_bids.settings import OPTIONS, Inference, Settings, build_section, get_plain_values
from tdamci_bids.settings.option import Affects, list_options

MAX_GROUPS_WITH_MODELS = 3

type ModelFeatureKeys = dict[str, tuple[FeatureKey, ...]]


@dataclass(frozen=True)
class AnalysisPlan:
    """What an analysis is to contain.

    Attributes
    ----------
    feature_keys
        The feature keys to test, sorted.
    models
        The feature keys of each model, in the order of `MODEL_SPECS`.
    inference
        The other options of the tests and models.
    stored_models
        The same as ``models``, for the results of an earlier run.
    pending_models
        Requested models that are left to a later stage.
    """

    feature_keys: tuple[FeatureKey, ...]
    models: ModelFeatureKeys
    inference: Inference
    stored_models: ModelFeatureKeys = field(default_factory=dict)
    pending_models: tuple[str, ...] = ()

    @property
    def networks(self) -> tuple[str, ...]:
        """The networks of the feature keys."""
        return tuple(sorted({feature_key.network for feature_key in self.feature_keys}))

    @property
    def options(self) -> dict[str, Any]:
        """The options of ``inference`` that the planned results depend on."""
        results = Affects.STATISTICS | Affects.MODELS if self.models else Affects.STATISTICS
        names = [option.name for option in list_options(Inference) if option.affects & results]
        for model in self.models:
            names += MODEL_SPECS[model].options
        return {name: getattr(self.inference, name) for name in names}

    def defer_models(self, deferred_models: list[str]) -> AnalysisPlan:
        """Return the plan of a stage in which ``deferred_models`` keep their stored results."""
        models = {}
        pending_models = []
        for model, feature_keys in self.models.items():
            if model in deferred_models and feature_keys != self.stored_models.get(model):
                pending_models.append(model)
                feature_keys = self.stored_models.get(model, ())
            if feature_keys:
                models[model] = feature_keys
        return replace(self, models=models, pending_models=tuple(pending_models))

    def to_record(self) -> PlanRecord:
        """Return the plan as ``analysis.json`` stores it."""
        return {
            "Cells": list(self.feature_keys),
            "Models": {model: list(keys) for model, keys in self.models.items()},
            "Settings": self.options,
        }


def compute_cohort_hash(cohort: Cohort) -> str:
    """Hash all that the tests and models read of ``cohort``, including the scans' content."""
    subjects = [
        (
            subject.subject_id,
            subject.group,
            [(scan.name, get_scan_key(scan), weight) for scan, weight in subject.scan_weights],
        )
        for subject in cohort.included_subjects
    ]
    sampling = cohort.sampling
    return compute_hash(
        subjects,
        [outcome.key for outcome in cohort.outcomes],
        cohort.stratum_names,
        cohort.sites.tolist(),
        cohort.clusters.tolist(),
        cohort.covariate_names,
        cohort.covariate_matrix.tolist(),
        compute_atlas_hash(sampling.regions),
        sampling.n_volumes,
        sampling.repetition_time,
        {name: value for name, value in cohort.scan_settings.items() if OPTIONS[name].affects},
    )


def has_many_groups(settings: Settings, cohort: Cohort) -> bool:
    """Return whether every pair of more than three groups is tested, without ``--contrast``."""
    groups = {subject.group for subject in cohort.included_subjects}
    has_pairs = any(outcome.is_binary for outcome in cohort.outcomes)
    return has_pairs and not settings.grouping.contrast and len(groups) > MAX_GROUPS_WITH_MODELS


def build_analysis_plan(settings: Settings, cohort: Cohort, files: GroupFiles) -> AnalysisPlan:
    """Plan the run that ``settings`` request, as an extension of any analysis in ``files``.

    Raises
    ------
    UsageError
        If the stored analysis has another cohort or other options, without ``--overwrite``.
    """
    plan = _build_requested_plan(settings, cohort)
    if settings.grouping.overwrite or not files.manifest.path.exists():
        return plan
    record = files.read_record()
    if conflict := _find_conflict(record, plan, settings, cohort):
        raise UsageError(
            f"{files.directory}: holds a finished analysis {conflict}; pass --analysis-name to "
            "keep both, or --overwrite to replace it"
        )
    return merge_plans(_parse_plan(record["Request"]), plan)


def merge_plans(stored_plan: AnalysisPlan, requested_plan: AnalysisPlan) -> AnalysisPlan:
    """Return the union of both plans; options that only stored models use keep their values."""
    models = {}
    for model in MODEL_SPECS:
        keys = {*stored_plan.models.get(model, ()), *requested_plan.models.get(model, ())}
        if keys:
            models[model] = tuple(sorted(keys))
    return AnalysisPlan(
        feature_keys=tuple(sorted({*stored_plan.feature_keys, *requested_plan.feature_keys})),
        models=models,
        inference=replace(
            requested_plan.inference, **(stored_plan.options | requested_plan.options)
        ),
        stored_models=stored_plan.models,
    )


def _build_requested_plan(settings: Settings, cohort: Cohort) -> AnalysisPlan:
    """Return the plan of ``settings`` alone."""
    inference = settings.inference
    if "none" in inference.models and len(inference.models) > 1:
        raise UsageError(f"--models {' '.join(inference.models)}: none excludes other models")
    networks = select_networks(cohort.sampling.atlas, cohort.sampling.regions, inference.networks)
    feature_keys = tuple(sorted(list_feature_keys(networks, inference.dimensions)))
    models = [model for model in MODEL_SPECS if model in inference.models or not inference.models]
    if not any(outcome.is_binary for outcome in cohort.outcomes):
        binary_models = [model for model in models if not MODEL_SPECS[model].supports_regression]
        if binary_models and inference.models:
            raise UsageError(
                f"--models {binary_models[0]}: this model needs two groups, and the analysis "
                f"tests {cohort.outcomes[-1].name}; leave it out"
            )
        models = [model for model in models if model not in binary_models]
    if has_many_groups(settings, cohort):
        models = []
    return AnalysisPlan(feature_keys, dict.fromkeys(models, feature_keys), inference)


def _parse_plan(record: PlanRecord) -> AnalysisPlan:
    """Invert `AnalysisPlan.to_record`."""
    options = {name: value for name, value in record["Settings"].items() if value is not None}
    return AnalysisPlan(
        feature_keys=tuple(FeatureKey(*key) for key in record["Cells"]),
        models={
            model: tuple(FeatureKey(*key) for key in keys)
            for model, keys in record["Models"].items()
        },
        inference=build_section(Inference, options),
    )


def _find_conflict(
    record: AnalysisRecord, plan: AnalysisPlan, settings: Settings, cohort: Cohort
) -> str | None:
    """Describe the first difference that keeps ``plan`` from extending the stored ``record``."""
    if record["TdamciFormatVersion"] != FORMAT_VERSION:
        return f"by tdamci {record['SoftwareVersion']}, whose tests differ"
    for name, stored_value in record["Request"]["Settings"].items():
        if plan.options.get(name, stored_value) != stored_value:
            return f"with {OPTIONS[name].flag} {stored_value}, not {plan.options[name]}"
    if record["CohortDigest"] == compute_cohort_hash(cohort):
        return None
    values = get_plain_values(settings.grouping) | cohort.scan_settings
    stored_values = record["Grouping"] | record["ScanSettings"]
    for name in sorted(values.keys() | stored_values.keys()):
        if OPTIONS[name].affects and values.get(name) != stored_values.get(name):
            return f"with another {OPTIONS[name].flag} ({stored_values.get(name) or 'the default'})"
    return "of other subjects, scans, labels or covariates"
