"""Distances between scans, stored by the scans' content, and between subjects."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
from scipy.spatial.distance import pdist, squareform

from tdamci_bids.array_types import FloatArray
from tdamci_bids.features.base import FeatureKey
from tdamci_bids.features.registry import FEATURE_SETS
from tdamci_bids.group.feature_store import FeatureStore
from tdamci_bids.io.hashing import compute_hash
from tdamci_bids.io.npz import read_arrays, write_arrays
from tdamci_bids.learn.cost import BASE_MEMORY_GB
from tdamci_bids.topology.plane_matching import MAX_CACHED_COSTS

PAIRS_PER_PART = 50_000
# A graph of n ROIs has about n**2 / 4 loops, and matching two takes about n**4 steps. A larger
# network than this has fewer pairs in a part, so that a part takes a minute or two.
_FULL_PART_REGION_COUNT = 40
_SCAN_LIST_NAME = "scans.npz"


@dataclass(frozen=True)
class DistanceStore:
    """The non-Euclidean distances between all pairs of ``scan_keys``, in parts.

    ``scan_keys`` are sorted, so that no distance depends on the order of a cohort.
    """

    feature_store: FeatureStore
    scan_keys: tuple[str, ...]

    @property
    def directory(self) -> Path:
        """The directory of the parts."""
        return self.feature_store.directory / f"distances-{compute_hash(self.scan_keys)}"

    @property
    def pair_count(self) -> int:
        """The number of pairs of scans."""
        return len(self.scan_keys) * (len(self.scan_keys) - 1) // 2

    def list_missing_parts(self, feature_key: FeatureKey) -> list[range]:
        """Return the pair indices of each part of ``feature_key`` that is not stored yet."""
        return [
            part
            for part in self._list_parts(feature_key)
            if not self._get_part_path(feature_key, part).exists()
        ]

    def estimate_memory_gb(self, feature_key: FeatureKey) -> float:
        """Return the peak memory of a process that runs `compute_part` for ``feature_key``."""
        bar_count = self._count_regions(feature_key) ** 2 / 4
        # The padded diagrams are held about four times, as two float64 values a bar.
        diagram_bytes = 64 * bar_count * len(self.scan_keys)
        return BASE_MEMORY_GB + (8 * min(bar_count**2, MAX_CACHED_COSTS) + diagram_bytes) / 1e9

    def compute_part(self, feature_key: FeatureKey, part: range) -> None:
        """Write the distances of the pairs in ``part``; NaN where a scan lacks the features."""
        scan_mask = ~np.isnan(self._load_features(feature_key.key)).any(axis=1)
        pair_indices = np.array(np.triu_indices(len(self.scan_keys), 1))[:, part.start : part.stop]
        pair_mask = scan_mask[pair_indices].all(axis=0)
        compute_distances = resolve_name(FEATURE_SETS[feature_key.filtration].distance or "")
        distances = np.full(len(part), np.nan)
        distances[pair_mask] = compute_distances(
            self._load_features,
            feature_key,
            pair_indices[:, pair_mask],
            self.feature_store.request.sampling.topology,
        )
        write_arrays(self.directory / _SCAN_LIST_NAME, {"scan_keys": np.array(self.scan_keys)})
        write_arrays(self._get_part_path(feature_key, part), {"distances": distances})

    def load_matrix(self, feature_key: FeatureKey, scan_keys: Sequence[str]) -> FloatArray:
        """Return the square matrix of distances between ``scan_keys``, with a zero diagonal."""
        paths = [self._get_part_path(feature_key, part) for part in self._list_parts(feature_key)]
        parts = [read_arrays(path)["distances"] for path in paths]
        indices = np.searchsorted(self.scan_keys, scan_keys)
        matrix = squareform(np.concatenate([np.empty(0), *parts]))
        return np.asarray(matrix[np.ix_(indices, indices)])

    def _load_features(self, name: str) -> FloatArray:
        """Load the array ``name`` for this store's scans."""
        return self.feature_store.load_array(name, self.scan_keys)

    def _list_parts(self, feature_key: FeatureKey) -> list[range]:
        """Split the pair indices; a Euclidean ``feature_key`` has no stored part."""
        if FEATURE_SETS[feature_key.filtration].distance is None:
            return []
        relative_cost = max(self._count_regions(feature_key) / _FULL_PART_REGION_COUNT, 1) ** 4
        part_size = math.ceil(PAIRS_PER_PART / relative_cost)
        return [
            range(start, min(start + part_size, self.pair_count))
            for start in range(0, self.pair_count, part_size)
        ]

    def _count_regions(self, feature_key: FeatureKey) -> int:
        """Return the number of ROIs in the network of ``feature_key``."""
        return len(self.feature_store.request.sampling.regions.members[feature_key.network])

    def _get_part_path(self, feature_key: FeatureKey, part: range) -> Path:
        """Return the file of one ``part`` of ``feature_key``."""
        return self.directory / f"part-{compute_hash(feature_key, part.start, part.stop)}.npz"


def open_distance_store(
    feature_store: FeatureStore, scan_keys: Collection[str], feature_keys: Collection[FeatureKey]
) -> DistanceStore:
    """Return a complete store that includes ``scan_keys`` if there is one, else their own."""
    for path in sorted(feature_store.directory.glob(f"distances-*/{_SCAN_LIST_NAME}")):
        store = DistanceStore(feature_store, tuple(read_arrays(path)["scan_keys"].tolist()))
        has_all_scans = set(scan_keys) <= set(store.scan_keys)
        if has_all_scans and not any(map(store.list_missing_parts, feature_keys)):
            return store
    return DistanceStore(feature_store, tuple(sorted(set(scan_keys))))


def compute_euclidean_distances(feature_key: FeatureKey, features: FloatArray) -> FloatArray:
    """Return the square matrix of distances between the rows of ``features``.

    For the upper triangles of matrices this is the Frobenius distance, in which each entry
    counts twice.
    """
    is_triangle = FEATURE_SETS[feature_key.filtration].layout == "network_pairs"
    return np.asarray(squareform(pdist(features) * np.sqrt(2 if is_triangle else 1)))


def compute_inner_products(scan_distances: FloatArray, weights: FloatArray) -> FloatArray:
    """Compute the inner products between linear combinations of scans from their distances.

    Parameters
    ----------
    scan_distances
        Shape ``(n_scans, n_scans)``; NaN counts as 0, so mask those subjects afterwards.
    weights
        Shape ``(n_subjects, n_scans)``. Where each row sums to 0, as for a change, the result is
        exact; otherwise it is exact up to the choice of an origin.

    Returns
    -------
    array
        Shape ``(n_subjects, n_subjects)``.
    """
    return np.asarray(-0.5 * weights @ np.nan_to_num(scan_distances) ** 2 @ weights.T)


def convert_to_distances(inner_products: FloatArray) -> FloatArray:
    """Return the distances that the square matrix ``inner_products`` implies.

    A Wasserstein distance is not Euclidean, so a squared distance can be negative; it counts as 0.
    """
    norms = np.diag(inner_products)
    squared_distances = norms[:, None] + norms - inner_products - inner_products.T
    return np.asarray(np.sqrt(np.maximum(squared_distances, 0)))
