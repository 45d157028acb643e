"""A planned group analysis, through which its steps reach the features and each other's files."""

import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from tdamci_bids import __version__
from tdamci_bids.array_types import FloatArray
from tdamci_bids.errors import UsageError
from tdamci_bids.features.base import FeatureKey
from tdamci_bids.features.registry import FEATURE_SETS, list_filtrations
from tdamci_bids.features.timeseries import MIN_EMBEDDED_POINTS
from tdamci_bids.features.variants import Variant
from tdamci_bids.group.cohort.assembly import Cohort
from tdamci_bids.group.cohort.subjects import list_weighted_scans
from tdamci_bids.group.distances import (
    DistanceStore,
    compute_euclidean_distances,
    compute_inner_products,
    convert_to_distances,
    open_distance_store,
)
from tdamci_bids.group.feature_store import (
    FeatureRequest,
    FeatureStore,
    combine_scans,
    get_scan_key,
    open_feature_store,
)
from tdamci_bids.group.plan import AnalysisPlan, build_analysis_plan, compute_cohort_hash
from tdamci_bids.io.files import write_bytes
from tdamci_bids.io.hashing import compute_hash
from tdamci_bids.learn.registry import ModelConfig, list_model_configs
from tdamci_bids.outputs.group_files import GroupFiles
from tdamci_bids.outputs.readers import ScanDerivatives
from tdamci_bids.settings import Settings

# With 100 subjects, the standard error of an ICC is at most 0.1.
MAX_SPLIT_HALF_SUBJECTS = 100


@dataclass(frozen=True)
class GroupAnalysis:
    """The cohort and plan of an analysis, with its stores.

    Attributes
    ----------
    settings, cohort, plan, files
        The run's options, its subjects, the results to compute, and their output paths.
    cohort_hash
        The value of `compute_cohort_hash`.
    feature_stores
        The store of each variant that the analysis needs.
    distance_store
        The non-Euclidean distances between the subjects' scans.
    """

    settings: Settings
    cohort: Cohort
    plan: AnalysisPlan
    files: GroupFiles
    cohort_hash: str
    feature_stores: Mapping[Variant, FeatureStore]
    distance_store: DistanceStore

    @cached_property
    def scans(self) -> list[ScanDerivatives]:
        """Every scan that enters a subject's features, in the order of the subjects."""
        return list_weighted_scans(self.cohort.included_subjects)

    @cached_property
    def scan_keys(self) -> list[str]:
        """The store key of each entry in `scans`."""
        return list(map(get_scan_key, self.scans))

    @cached_property
    def scan_weights(self) -> list[list[float]]:
        """The weights of each subject's consecutive entries in `scans`."""
        subjects = self.cohort.included_subjects
        return [[weight for _, weight in subject.scan_weights] for subject in subjects]

    @property
    def model_configs(self) -> list[ModelConfig]:
        """The configurations of all planned models."""
        return [
            config
            for model, feature_keys in self.plan.models.items()
            for config in list_model_configs(model, feature_keys)
        ]

    def get_step_path(self, kind: str, *inputs: object) -> Path:
        """Return the work file of a step of this cohort.

        A file that exists is reused, so ``inputs`` must hold all else that its content depends on.
        """
        directory = self.settings.work_dir / "group" / compute_hash(self.cohort_hash, __version__)
        return directory / f"{kind}-{compute_hash(*inputs)}.npz"

    def load_features(self, name: str, variant: Variant = "original") -> FloatArray:
        """Return the array ``name`` of ``variant``, with one row per included subject.

        A subject's runs are averaged, and under ``--change`` its sessions are subtracted.
        """
        values = self.feature_stores[variant].load_array(name, self.scan_keys)
        return combine_scans(values, self.scan_weights)

    def load_distances(self, feature_key: FeatureKey) -> FloatArray:
        """Return the distances between subjects, of shape ``(n_subjects, n_subjects)``.

        The row and column of a subject that lacks the features are NaN, also on the diagonal.
        """
        features = self.load_features(feature_key.key)
        if FEATURE_SETS[feature_key.filtration].distance is None:
            distances = compute_euclidean_distances(feature_key, features)
        elif len(self.scans) == len(features):
            distances = self.distance_store.load_matrix(feature_key, self.scan_keys)
        else:
            distances = convert_to_distances(self.load_inner_products(feature_key))
        return _mask_subjects(distances, features)

    def load_inner_products(self, feature_key: FeatureKey) -> FloatArray:
        """Return the subjects' uncentered inner products under a non-Euclidean distance.

        The shape and the NaN entries are those of `load_distances`.
        """
        scan_distances = self.distance_store.load_matrix(feature_key, self.scan_keys)
        weight_matrix = combine_scans(np.eye(len(self.scans)), self.scan_weights)
        inner_products = compute_inner_products(scan_distances, weight_matrix)
        return _mask_subjects(inner_products, self.load_features(feature_key.key))

    def write_pickle(self, path: Path) -> None:
        """Write the analysis to ``path``, for this job's workers on any node."""
        write_bytes(path, pickle.dumps(self))


def _mask_subjects(matrix: FloatArray, features: FloatArray) -> FloatArray:
    """Set the rows and columns of ``matrix`` to NaN for subjects with NaN ``features``."""
    missing_mask = np.isnan(features).any(axis=1)
    return np.where(missing_mask[:, None] | missing_mask, np.nan, matrix)


@lru_cache(maxsize=1)
def load_analysis(path: Path) -> GroupAnalysis:
    """Read the analysis that this job saved at ``path``."""
    analysis: GroupAnalysis = pickle.loads(path.read_bytes())
    return analysis


def get_analysis_files(settings: Settings) -> GroupFiles:
    """Return the output paths of the analysis that ``settings`` name."""
    return GroupFiles(settings.output_dir, settings.grouping.effective_analysis_name)


def select_split_half_subjects(cohort: Cohort) -> list[int]:
    """Return the indices of evenly spaced subjects; none if half a scan cannot be analyzed."""
    sampling = cohort.sampling
    min_length = sampling.topology.window - 1 + MIN_EMBEDDED_POINTS
    if sampling.topology.covariance == "empirical":
        min_length = max(min_length, 1 + max(map(len, sampling.regions.members.values())))
    if sampling.n_volumes // 2 < min_length:
        return []
    n_subjects = len(cohort.included_subjects)
    indices = np.linspace(0, n_subjects - 1, min(n_subjects, MAX_SPLIT_HALF_SUBJECTS))
    return [round(index) for index in indices.tolist()]


def plan_analysis(settings: Settings, cohort: Cohort) -> GroupAnalysis:
    """Plan the analysis of ``cohort`` that ``settings`` request, and open its stores."""
    files = get_analysis_files(settings)
    plan = build_analysis_plan(settings, cohort, files)
    inference = plan.inference
    needs_sites = inference.cv == "site" or inference.harmonize != "none"
    if plan.models and needs_sites and len(set(cohort.sites)) < 2:
        raise UsageError(
            f"--cv {inference.cv} with --harmonize {inference.harmonize} needs a site column "
            "with at least two sites; the included subjects have one or none"
        )
    feature_stores = _open_feature_stores(settings.work_dir, cohort, plan.networks)
    scan_keys = list(map(get_scan_key, list_weighted_scans(cohort.included_subjects)))
    return GroupAnalysis(
        settings=settings,
        cohort=cohort,
        plan=plan,
        files=files,
        cohort_hash=compute_cohort_hash(cohort),
        feature_stores=feature_stores,
        distance_store=open_distance_store(
            feature_stores["original"], scan_keys, plan.feature_keys
        ),
    )


def _open_feature_stores(
    work_directory: Path, cohort: Cohort, networks: tuple[str, ...]
) -> dict[Variant, FeatureStore]:
    """Open the store of each variant, for the scans and feature sets that it serves."""
    weighted_scans = list_weighted_scans(cohort.included_subjects)
    first_scans = cohort.scans
    split_scans = [first_scans[index] for index in select_split_half_subjects(cohort)]
    filtrations = [filtration.name for filtration in list_filtrations()]
    reliability_sets = [*filtrations, "amplitude", "mean_connectivity"]
    contents: dict[Variant, tuple[Sequence[str], Sequence[ScanDerivatives]]] = {
        "original": (list(FEATURE_SETS), [*weighted_scans, *cohort.usable_scans]),
        "surrogate": (["summaries"], weighted_scans),
        "first_half": (reliability_sets, split_scans),
        "second_half": (reliability_sets, split_scans),
    }
    stores = {}
    for variant, (names, scans) in contents.items():
        request = FeatureRequest(cohort.sampling, networks, tuple(names), variant)
        stores[variant] = open_feature_store(work_directory, request, scans)
    return stores
