"""Embedding, Rips and graph persistence, and Wasserstein distances: arrays in, arrays out."""

from tdamci_bids.topology.connectivity import positive_graph
from tdamci_bids.topology.embedding import delay_embedding
from tdamci_bids.topology.graph import graph_diagrams, longest_lifespans
from tdamci_bids.topology.rips import rips_diagrams, rips_diagrams_of_many
from tdamci_bids.topology.wasserstein import wasserstein_matrix, wasserstein_pairs

__all__ = [
    "delay_embedding",
    "graph_diagrams",
    "longest_lifespans",
    "positive_graph",
    "rips_diagrams",
    "rips_diagrams_of_many",
    "wasserstein_matrix",
    "wasserstein_pairs",
]
