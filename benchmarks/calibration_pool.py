"""Per-scan features that are computed once, and simulated studies that are drawn from them."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.spatial.distance import pdist, squareform

from tdamci_bids.atlas import Atlas, load_dosenbach_atlas
from tdamci_bids.features.base import list_feature_keys
from tdamci_bids.features.graph import compute_graph_distances
from tdamci_bids.features.registry import FEATURE_SETS
from tdamci_bids.features.sample import ScanSample, extract_features
from tdamci_bids.features.variants import make_variant
from tdamci_bids.group.cohort.in_memory import build_cohort
from tdamci_bids.settings import Topology
from tdamci_bids.stats.permanova import compute_gower_matrix

REPETITION_TIME = 2.0
ABIDE_SITES = ("NYU", "UM_1", "UM_2", "USM")  # the largest sites with that repetition time
LONG_SCAN_OPTIONS = {"n_volumes": 115, "min_length": 230}  # scans of twice the common length


@dataclass(frozen=True)
class ScanVersion:
    """A transformation of every scan of a pool.

    ``transform(timeseries, atlas, rng)`` receives a scan in percent signal change, at the common
    length unless ``needs_uncropped_scan``. Network features are recomputed in ``networks`` alone
    (all if empty), and graph distances only if ``changes_graphs``; the others are the original's.
    """

    name: str
    transform: Callable
    networks: tuple[str, ...] = ()
    changes_graphs: bool = True
    needs_uncropped_scan: bool = False


ORIGINAL = ScanVersion("original", lambda timeseries, atlas, rng: timeseries)


@dataclass(eq=False)
class ScanPool:
    """Scans with their phenotypes. Features are kept in ``cache_directory``, if there is one."""

    timeseries: list[np.ndarray]
    phenotypes: pd.DataFrame
    atlas: Atlas
    n_volumes: int
    cache_directory: Path | None = None
    _results: dict = field(default_factory=dict, repr=False)

    def __len__(self):
        return len(self.timeseries)

    @cached_property
    def feature_keys(self):
        """Every filtration, network and dimension, sorted as in an analysis."""
        return sorted(list_feature_keys(list(self.atlas.members), ()))

    def get_timeseries(self, version, index):
        """Return ``version`` of the scan at ``index``, at the common length."""
        rng = np.random.default_rng(index)
        timeseries = self.timeseries[index][
            : None if version.needs_uncropped_scan else self.n_volumes
        ]
        return version.transform(timeseries, self.atlas, rng)[: self.n_volumes]

    def get_features(self, version, variant="original"):
        """Return the arrays of ``version`` by name, with one row per scan."""
        name = f"features-{version.name}-{variant}"
        return self._get_cached(name, lambda: self._extract_features(version, variant))

    def get_graph_products(self, versions):
        """Return each graph key's inner products between the scans of ``versions``, in turn."""
        name = "graphs-" + "-".join(version.name for version in versions)
        return self._get_cached(name, lambda: self._compute_graph_products(versions))

    def _get_cached(self, name, compute):
        if name not in self._results:
            path = self.cache_directory and self.cache_directory / f"{name}.pickle"
            if path and path.exists():
                self._results[name] = pickle.loads(path.read_bytes())
            else:
                self._results[name] = compute()
                if path:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(pickle.dumps(self._results[name]))
        return self._results[name]

    def _extract_features(self, version, variant):
        networks = version.networks or tuple(self.atlas.members)
        names = list(FEATURE_SETS) if variant == "original" else ["summaries"]
        scan_arrays = []
        for index in range(len(self)):
            timeseries = self.get_timeseries(version, index)
            sample = ScanSample(timeseries, self.atlas, Topology(), networks, self.n_volumes)
            scan_arrays.append(extract_features(make_variant(sample, variant, seed=index), names))
        arrays = {
            name: (list if name.startswith("bars/") else np.stack)([a[name] for a in scan_arrays])
            for name in scan_arrays[0]
        }
        if not version.networks:
            return arrays
        original = self.get_features(ORIGINAL, variant)
        summaries = np.where(
            np.isnan(arrays["summaries"]), original["summaries"], arrays["summaries"]
        )
        return original | arrays | {"summaries": summaries}

    def _compute_graph_products(self, versions):
        products = {}
        for key in (key for key in self.feature_keys if key.filtration == "graph"):
            is_changed = any(
                version.changes_graphs and key.network in (version.networks or [key.network])
                for version in versions
                if version is not ORIGINAL
            )
            if not is_changed and versions != (ORIGINAL,):
                original = self.get_graph_products((ORIGINAL,))[key]
                products[key] = np.tile(original, (len(versions), len(versions)))
                continue
            diagrams = [bars for v in versions for bars in self.get_features(v)[f"bars/{key.key}"]]
            pair_indices = np.array(np.triu_indices(len(diagrams), 1))
            distances = compute_graph_distances(
                lambda _, diagrams=diagrams: diagrams, key, pair_indices, Topology()
            )
            products[key] = compute_gower_matrix(squareform(distances))
        return products


@cache
def load_abide_pool(bench, *, n_volumes=175, min_length=175):
    """Load the complete scans of `ABIDE_SITES` with ``min_length`` volumes or more."""
    dataset_directory = bench.get_dataset("abide")
    phenotypes = pd.read_csv(dataset_directory / "participants.tsv", sep="\t")
    scans = {}
    for index, subject_id in phenotypes.participant_id[phenotypes.site.isin(ABIDE_SITES)].items():
        (path,) = (dataset_directory / subject_id).glob("func/*_timeseries.tsv.gz")
        values = pd.read_csv(path, sep="\t").to_numpy(float)
        if len(values) >= min_length and values.std(axis=0).all():
            scans[index] = 100 * (values / values.mean(axis=0) - 1)
    return ScanPool(
        timeseries=list(scans.values()),
        phenotypes=phenotypes.loc[list(scans)].reset_index(drop=True),
        atlas=load_dosenbach_atlas(),
        n_volumes=n_volumes,
        cache_directory=bench.work / f"pool-{n_volumes}-{min_length}",
    )


def _map_eigenvalues(function, matrices):
    """Apply ``function`` to the eigenvalues of each of the symmetric ``matrices``."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrices)
    return (eigenvectors * function(eigenvalues)[..., None, :]) @ eigenvectors.mT


def combine_correlations(matrices, weights):
    """Combine correlation ``matrices`` by each row of ``weights``, in the tangent space."""
    root = _map_eigenvalues(np.sqrt, matrices.mean(axis=0, dtype=float))
    whitening = np.linalg.inv(root)
    logarithms = _map_eigenvalues(np.log, whitening @ matrices @ whitening)
    combined = (weights @ logarithms.reshape(len(matrices), -1)).reshape(-1, *root.shape)
    covariances = root @ _map_eigenvalues(np.exp, combined) @ root
    stds = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
    return covariances / (stds[:, :, None] * stds[:, None, :])


@dataclass(frozen=True)
class SimulatedStudy:
    """Subjects drawn from a pool, with the interface of `GroupAnalysis` for loading features.

    Attributes
    ----------
    weights
        Shape ``(n_subjects, len(versions) * len(pool))``. A subject's features are this linear
        combination of the scans' features, which is usually a single scan.
    columns, repetition_times, options
        The arguments of `build_cohort`.
    """

    pool: ScanPool
    versions: tuple[ScanVersion, ...]
    weights: csr_array
    columns: dict
    repetition_times: float | np.ndarray = REPETITION_TIME
    options: dict = field(default_factory=dict)

    @cached_property
    def cohort(self):
        """The cohort, whose covariates, strata and outcomes the product selects."""
        return build_cohort(
            self.columns,
            repetition_times=self.repetition_times,
            atlas=self.pool.atlas,
            **self.options,
        )

    def load_features(self, name, variant="original"):
        """Return the array ``name`` of ``variant``, with one row per subject."""
        combined = 0
        for version, weights in zip(self.versions, self._version_weights, strict=True):
            values = self.pool.get_features(version, variant)[name]
            combined = combined + weights @ values.reshape(len(values), -1)
        return combined.reshape(-1, *values.shape[1:])

    def load_correlations(self, region_indices):
        """Return each subject's correlation matrix of ``region_indices``, for the tangent space.

        Scans are combined in the tangent space at the pool's mean, where the model is linear.
        Extrapolating the matrices themselves would leave most of them indefinite, which both
        shifts their mean in that space and doubles their spread.
        """
        block = np.ix_(range(len(self.pool)), region_indices, region_indices)
        matrices = np.concatenate(
            [self.pool.get_features(version)["correlation"][block] for version in self.versions]
        )
        if self.weights.nnz == self.weights.shape[0]:
            return matrices[self.weights.indices]
        return combine_correlations(matrices, self.weights)

    def load_inner_products(self, feature_key):
        """Return the subjects' inner products under the distance of a graph key."""
        products = self.pool.get_graph_products(self.versions)[feature_key]
        return self.weights @ (self.weights @ products).T

    def load_distances(self, feature_key):
        """Return the distances between the subjects."""
        if feature_key.filtration != "graph":
            return squareform(pdist(self.load_features(feature_key.key)))
        products = self.load_inner_products(feature_key)
        norms = np.diag(products)
        return np.sqrt(np.maximum(norms[:, None] + norms - 2 * products, 0))

    @cached_property
    def _version_weights(self):
        starts = range(0, self.weights.shape[1], len(self.pool))
        return [self.weights[:, start : start + len(self.pool)] for start in starts]
