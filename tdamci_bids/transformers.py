"""The topological features as scikit-learn transformers.

Each takes one item per subject and is stateless, so none can leak information across a split. A
scan has shape ``(n_volumes, n_regions)``. Scans may differ in length, but diagrams depend on the
length, so crop them to a common one.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from tdamci_bids import topology
from tdamci_bids.array_types import FloatArray
from tdamci_bids.features.timeseries import get_sample_mask, get_valid_region_mask, scale_timeseries
from tdamci_bids.settings import Topology


class _StatelessTransformer(TransformerMixin, BaseEstimator):
    """A transformer that processes each subject independently."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Return the transformer unchanged; ``X`` and ``y`` are ignored."""
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        return tags


def _validate_scan(values: Any) -> FloatArray:
    """Return ``values`` as a float matrix, or raise ValueError."""
    timeseries = np.asarray(values, dtype=float)
    if timeseries.ndim != 2:
        raise ValueError(f"a scan must have shape (n_volumes, n_regions), not {timeseries.shape}")
    return timeseries


class ScanScaler(_StatelessTransformer):
    """Scale each scan as ``--scale`` does, then select some of its ROIs.

    Parameters
    ----------
    scale
        ``"scan"``, ``"region"`` or ``"none"``.
    regions
        The column indices to select, such as one network's; all by default. A selected ROI must not
        be missing.
    """

    def __init__(
        self,
        scale: Literal["scan", "region", "none"] = "scan",
        regions: Sequence[int] | None = None,
    ) -> None:
        self.scale = scale
        self.regions = regions

    def transform(self, X: Iterable[Any]) -> list[FloatArray]:
        """Return the selected columns of each scan in ``X``, after scaling."""
        columns = slice(None) if self.regions is None else np.asarray(self.regions)
        settings = Topology(scale=self.scale)
        scans = [scale_timeseries(_validate_scan(scan), settings)[:, columns] for scan in X]
        for index, scan in enumerate(scans):
            missing_columns = np.flatnonzero(~get_valid_region_mask(scan))
            if len(missing_columns):
                raise ValueError(
                    f"scan {index} lacks a region: the selected columns {missing_columns.tolist()} "
                    "are missing or constant; exclude the scan or these ROIs"
                )
        return scans


class DelayEmbedding(_StatelessTransformer):
    """Embed each ROI's time series as a point cloud.

    Parameters
    ----------
    dimension
        The paper's M: a point has ``dimension + 1`` coordinates.
    delay
        The paper's tau, in volumes.
    """

    def __init__(self, dimension: int = 2, delay: int = 1) -> None:
        self.dimension = dimension
        self.delay = delay

    def transform(self, X: Iterable[Any]) -> list[list[FloatArray]]:
        """Return, for each scan in ``X``, one point cloud per ROI."""
        return [
            [topology.delay_embedding(series, self.dimension, self.delay) for series in scan.T]
            for scan in map(_validate_scan, X)
        ]


class RipsDiagrams(_StatelessTransformer):
    """Compute the Rips diagram of each point cloud.

    Parameters
    ----------
    dimension
        The homology dimension.
    """

    def __init__(self, dimension: int = 1) -> None:
        self.dimension = dimension

    def transform(self, X: Iterable[Iterable[Any]]) -> list[list[FloatArray]]:
        """Return, for each subject in ``X``, one diagram per point cloud."""
        return [
            [topology.rips_diagrams(cloud, self.dimension)[self.dimension] for cloud in clouds]
            for clouds in X
        ]


class WassersteinMatrix(_StatelessTransformer):
    """Compute the Wasserstein distances between each subject's diagrams.

    Parameters
    ----------
    order
        The order q of the distance; ``inf`` for the bottleneck distance.
    flatten
        Return only the upper triangle of each matrix.
    """

    def __init__(self, order: float = 1, flatten: bool = False) -> None:  # noqa: FBT001, FBT002
        self.order = order
        self.flatten = flatten

    def transform(self, X: Iterable[Sequence[Any]]) -> FloatArray:
        """Return ``(n_subjects, n_regions, n_regions)``; flattened, ``(n_subjects, n_pairs)``."""
        matrices = np.stack([topology.wasserstein_matrix(diagrams, self.order) for diagrams in X])
        if not self.flatten:
            return matrices
        rows, columns = np.triu_indices(matrices.shape[1], 1)
        return matrices[:, rows, columns]


class PositiveGraph(_StatelessTransformer):
    """Compute the partial correlations where both they and the Pearson correlations are positive.

    Parameters
    ----------
    covariance
        The covariance estimator: ``"ledoit-wolf"`` or ``"empirical"``.
    """

    def __init__(self, covariance: Literal["ledoit-wolf", "empirical"] = "ledoit-wolf") -> None:
        self.covariance = covariance

    def transform(self, X: Iterable[Any]) -> FloatArray:
        """Return the graphs of the scans in ``X``, ``(n_subjects, n_regions, n_regions)``."""
        scans = (scan[get_sample_mask(scan)] for scan in ScanScaler("none").transform(X))
        return np.stack([topology.positive_graph(scan, self.covariance) for scan in scans])


class GraphLifespans(_StatelessTransformer):
    """Compute the longest lifespans of each graph's diagram.

    Parameters
    ----------
    dimension
        0 for components, 1 for loops.
    count
        The number of lifespans.
    """

    def __init__(self, dimension: int = 1, count: int = 10) -> None:
        self.dimension = dimension
        self.count = count

    def transform(self, X: Iterable[Any]) -> FloatArray:
        """Return the lifespans of the graphs in ``X``, ``(n_subjects, count)``."""
        diagrams = (topology.graph_diagrams(weights, close=True)[self.dimension] for weights in X)
        return np.stack([topology.longest_lifespans(diagram, self.count) for diagram in diagrams])
