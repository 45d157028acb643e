"""Numerical summaries of persistence diagrams."""

from collections.abc import Sequence

import numpy as np
from scipy.special import xlogy

from tdamci_bids.array_types import FloatArray

# The filtration values of the Betti curves: partial correlations for the graph, and edge lengths
# in median ROI standard deviations for Rips.
BETTI_VALUES = {
    "graph": np.linspace(0, 1, 81),
    "rips": np.concatenate([np.linspace(0, 3, 61), np.geomspace(3.2, 25, 24)]),
}


def summarize_diagrams(diagrams: Sequence[FloatArray]) -> FloatArray:
    """Compute the `DIAGRAM_MEASURES` of each diagram, over its finite bars of positive length.

    Parameters
    ----------
    diagrams
        Each of shape ``(n_bars, 2)``: birth and death, in either order.

    Returns
    -------
    array
        Shape ``(n_diagrams, 4)``: total persistence, maximum persistence, persistence entropy in
        nats (Chintakunta et al. 2015) and the number of bars; all 0 for an empty diagram.
    """
    diagram_count = len(diagrams)
    bars = np.concatenate([np.empty((0, 2)), *diagrams])
    diagram_indices = np.repeat(np.arange(diagram_count), [len(diagram) for diagram in diagrams])
    lengths = np.abs(bars[:, 1] - bars[:, 0])
    bar_mask = np.isfinite(lengths) & (lengths > 0)
    lengths = lengths[bar_mask]
    diagram_indices = diagram_indices[bar_mask]

    totals = np.bincount(diagram_indices, lengths, diagram_count)
    maxima = np.zeros(diagram_count)
    np.maximum.at(maxima, diagram_indices, lengths)
    fractions = lengths / totals[diagram_indices]
    entropies = np.bincount(diagram_indices, -xlogy(fractions, fractions), diagram_count)
    bar_counts = np.bincount(diagram_indices, minlength=diagram_count)
    return np.column_stack([totals, maxima, entropies, bar_counts])


def compute_betti_curve(bars: FloatArray, filtration_values: FloatArray) -> FloatArray:
    """Count the ``bars``, of shape ``(n_bars, 2)``, that span each of ``filtration_values``."""
    started_counts = np.searchsorted(np.sort(bars.min(axis=1)), filtration_values, "right")
    ended_counts = np.searchsorted(np.sort(bars.max(axis=1)), filtration_values, "right")
    return np.asarray(started_counts - ended_counts, dtype=float)
