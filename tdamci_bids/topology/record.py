"""Containers for the topology of one scan."""

from dataclasses import dataclass
from typing import NamedTuple

from tdamci_bids.array_types import FloatArray

type RegionDiagrams = dict[int, list[FloatArray]]  # H0, H1 and H2 by ROI index


class GraphPersistence(NamedTuple):
    """The diagrams of one network's graph, each of shape ``(n_bars, 2)``."""

    components: FloatArray
    closed_components: FloatArray  # the same rows, with finite deaths
    loops: FloatArray


@dataclass(frozen=True)
class ScanTopology:
    """One scan's diagrams and matrices; NaN marks missing ROIs and pairs that were not computed."""

    rips: RegionDiagrams  # missing ROIs are absent
    wasserstein: FloatArray  # (3, n_regions, n_regions)
    graph: FloatArray  # (n_regions, n_regions)
    graph_persistence: dict[str, GraphPersistence]  # by network
