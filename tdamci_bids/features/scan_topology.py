"""One scan's diagrams and distances from its ROI time series, for both analysis levels."""

from collections.abc import Collection

import numpy as np

from tdamci_bids.array_types import FloatArray, IntArray
from tdamci_bids.atlas import Atlas
from tdamci_bids.errors import InvalidDataError
from tdamci_bids.features.timeseries import get_sample_mask, get_valid_region_mask, scale_timeseries
from tdamci_bids.settings import Topology
from tdamci_bids.topology import (
    delay_embedding,
    graph_diagrams,
    positive_graph,
    rips_diagrams_of_many,
    wasserstein_matrix,
)
from tdamci_bids.topology.record import GraphPersistence, RegionDiagrams, ScanTopology

MAX_RIPS_DIMENSION = 2


def compute_scan_topology(
    timeseries: FloatArray,
    atlas: Atlas,
    settings: Topology,
    *,
    networks: Collection[str] | None = None,
    n_volumes: int | None = None,
    rips: RegionDiagrams | None = None,
) -> ScanTopology:
    """Compute the Rips and graph persistence of one scan.

    Parameters
    ----------
    timeseries
        Shape ``(n_rows, n_regions)``, before scaling; NaN for censored volumes and missing ROIs.
    atlas
        The ROIs of the columns.
    settings
        The embedding, scaling and distance options.
    networks
        The networks to compute; all by default. The scale is always that of the whole scan.
    n_volumes
        The number of uncensored volumes from which the graphs are estimated; all by default.
    rips
        The result of `compute_region_diagrams` for these arguments, if it is known.
    """
    if rips is None:
        rips = compute_region_diagrams(timeseries, atlas, settings, networks)
    network_regions = _select_network_regions(timeseries, atlas, networks)
    blocks = (
        [np.array(list(rips), int)] if settings.pairs == "all" else list(network_regions.values())
    )
    wasserstein = _compute_region_distances(rips, blocks, len(atlas), settings.wasserstein_order)

    graph = np.full((len(atlas), len(atlas)), np.nan)
    graph_persistence = {}
    volumes = scale_timeseries(timeseries, settings)[get_sample_mask(timeseries)][:n_volumes]
    for network, region_indices in network_regions.items():
        try:
            weights = positive_graph(volumes[:, region_indices], settings.covariance)
        except np.linalg.LinAlgError as error:
            raise InvalidDataError(
                f"network {network}: {error}; use --covariance ledoit-wolf"
            ) from error
        graph[np.ix_(region_indices, region_indices)] = weights
        components, _ = graph_diagrams(weights)
        closed_components, loops = graph_diagrams(weights, close=True)
        graph_persistence[network] = GraphPersistence(components, closed_components, loops)
    return ScanTopology(rips, wasserstein, graph, graph_persistence)


def compute_region_diagrams(
    timeseries: FloatArray, atlas: Atlas, settings: Topology, networks: Collection[str] | None
) -> RegionDiagrams:
    """Compute the Rips diagrams of the valid ROIs; see `compute_scan_topology`."""
    scaled_timeseries = scale_timeseries(timeseries, settings)
    network_regions = _select_network_regions(timeseries, atlas, networks)
    region_indices = np.sort(np.concatenate([np.empty(0, int), *network_regions.values()]))
    clouds = (
        delay_embedding(scaled_timeseries[:, index], settings.embedding_dimension, settings.delay)
        for index in region_indices
    )
    diagrams = rips_diagrams_of_many(clouds, MAX_RIPS_DIMENSION, settings.rips_engine)
    return dict(zip(region_indices.tolist(), diagrams, strict=True))


def _select_network_regions(
    timeseries: FloatArray, atlas: Atlas, networks: Collection[str] | None
) -> dict[str, IntArray]:
    """Return the indices of the valid ROIs in each of ``networks``, by default all."""
    region_mask = get_valid_region_mask(timeseries)
    return {
        network: region_indices[region_mask[region_indices]]
        for network, region_indices in atlas.members.items()
        if networks is None or network in networks
    }


def _compute_region_distances(
    rips: RegionDiagrams, blocks: list[IntArray], region_count: int, order: float
) -> FloatArray:
    """Compute the Wasserstein distances of this ``order`` inside each of the ROI ``blocks``."""
    matrices = np.full((MAX_RIPS_DIMENSION + 1, region_count, region_count), np.nan)
    for dimension, matrix in enumerate(matrices):
        for block in blocks:
            diagrams = [rips[index][dimension] for index in block.tolist()]
            matrix[np.ix_(block, block)] = wasserstein_matrix(diagrams, order)
    return matrices
