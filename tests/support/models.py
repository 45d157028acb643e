"""Confounds and analyses in memory, for the tests of the models."""

from types import SimpleNamespace

import numpy as np

from tdamci_bids.features.base import FeatureKey
from tdamci_bids.group import classification, evaluation
from tdamci_bids.group.cohort.in_memory import build_cohort
from tdamci_bids.io.hashing import compute_hash
from tdamci_bids.learn.confounds import Confounds, decompose_design
from tdamci_bids.learn.registry import list_model_configs
from tdamci_bids.outputs.group_files import GroupFiles
from tdamci_bids.settings import Grouping, Inference, build_section
from tests.support.datasets import SMALL_ATLAS

FEATURE_KEYS = [FeatureKey(name, net, 0) for name in ("graph", "rips") for net in ("DMN", "FP")]


def build_confounds(n_samples, *, covariates=None, sites=None):
    sites = np.full(n_samples, "a") if sites is None else np.asarray(sites).astype(str)
    covariates = np.empty((n_samples, 0)) if covariates is None else np.column_stack([covariates])
    return Confounds(covariates, sites[:, None], sites, np.unique(sites, return_inverse=True)[1])


def build_empty_design(n_samples):
    return decompose_design(np.empty((n_samples, 0)))


def simulate_features(signal, rng):
    """Return noise in every feature set of `SMALL_ATLAS`, with ``signal`` in the DMN's Rips and summaries."""
    n_subjects, n_regions = len(signal), len(SMALL_ATLAS)
    correlations = np.array([np.corrcoef(x) for x in rng.normal(size=(n_subjects, n_regions, 60))])
    features = dict.fromkeys(("correlation", "pearson", "gaps"), correlations.astype(np.float32))
    for name in ("amplitude", "autocorrelation", "summaries", "loops"):
        features[name] = rng.normal(size=(n_subjects, n_regions))
    for key in FEATURE_KEYS:
        features[key.key] = rng.normal(size=(n_subjects, 45 if key.filtration == "rips" else 10))
    features["rips/0/DMN"] += signal[:, None]
    features["summaries"][:, SMALL_ATLAS.members["DMN"]] += signal[:, None]
    return features


def build_analysis(directory, columns, features, models, **options):
    """Return the part of `GroupAnalysis` that the models use, over arrays."""
    grouping_options = {name: value for name, value in options.items() if hasattr(Grouping, name)}
    return SimpleNamespace(
        cohort=build_cohort(columns, atlas=SMALL_ATLAS, **grouping_options),
        cohort_hash="cohort",
        settings=SimpleNamespace(grouping=build_section(Grouping, options)),
        plan=SimpleNamespace(inference=build_section(Inference, {"repeats": 2} | options)),
        model_configs=[c for model in models for c in list_model_configs(model, FEATURE_KEYS)],
        files=GroupFiles(directory, "group"),
        load_features=features.__getitem__,
        get_step_path=lambda kind, *inputs: directory / f"{kind}-{compute_hash(*inputs)}.npz",
    )


def list_model_steps(analysis):
    models = dict.fromkeys(config.model for config in analysis.model_configs)
    return [step for model in models for step in evaluation.list_steps(analysis, model)]


def run_models(analysis):
    """Run every missing step of ``analysis``, and return its tables."""
    for step in list_model_steps(analysis):
        step.function(analysis, *step.arguments)
    return classification.build_tables(analysis)
