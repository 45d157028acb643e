"""The input of the feature extractors, and the extraction of several feature sets from it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pkgutil import resolve_name

import numpy as np

from tdamci_bids.array_types import BoolArray, FloatArray
from tdamci_bids.atlas import Atlas
from tdamci_bids.features.registry import FEATURE_SETS
from tdamci_bids.features.scan_topology import compute_region_diagrams, compute_scan_topology
from tdamci_bids.features.timeseries import (
    compute_region_std,
    get_sample_mask,
    get_valid_region_mask,
    scale_timeseries,
)
from tdamci_bids.settings import Topology
from tdamci_bids.topology.connectivity import compute_correlation
from tdamci_bids.topology.record import RegionDiagrams, ScanTopology

type FeatureArrays = dict[str, FloatArray]
type FeatureLoader = Callable[[str], FloatArray]


@dataclass(frozen=True)
class ScanSample:
    """One scan at the common sampling parameters, with the results that extractors share.

    Attributes
    ----------
    timeseries
        Shape ``(n_rows, n_regions)``, unscaled; NaN for censored volumes and missing ROIs.
    atlas
        The ROIs of the columns.
    settings
        The embedding, scaling and distance options.
    networks
        The networks whose diagrams are computed.
    n_volumes
        The number of uncensored volumes from which correlations are estimated.
    """

    timeseries: FloatArray
    atlas: Atlas
    settings: Topology
    networks: tuple[str, ...]
    n_volumes: int

    @cached_property
    def region_mask(self) -> BoolArray:
        """Shape ``(n_regions,)``; False for a missing ROI."""
        return get_valid_region_mask(self.timeseries)

    @cached_property
    def scaled_timeseries(self) -> FloatArray:
        """The time series under ``--scale``."""
        return scale_timeseries(self.timeseries, self.settings)

    @cached_property
    def region_std(self) -> FloatArray:
        """Shape ``(n_regions,)``; the standard deviations after scaling."""
        return compute_region_std(self.scaled_timeseries)

    @cached_property
    def valid_volumes(self) -> FloatArray:
        """Shape ``(n_volumes, n_valid_regions)``; scaled, without NaN."""
        volumes = self.scaled_timeseries[get_sample_mask(self.scaled_timeseries)]
        return volumes[: self.n_volumes][:, self.region_mask]

    @cached_property
    def valid_pearson(self) -> FloatArray:
        """Shape ``(n_valid_regions, n_valid_regions)``; Pearson correlations."""
        return compute_correlation(self.valid_volumes, "empirical")

    @cached_property
    def rips(self) -> RegionDiagrams:
        """The Rips diagrams of the valid ROIs of ``networks``."""
        return compute_region_diagrams(self.timeseries, self.atlas, self.settings, self.networks)

    @cached_property
    def topology(self) -> ScanTopology:
        """The diagrams and Wasserstein matrices of ``networks``."""
        return compute_scan_topology(
            self.timeseries,
            self.atlas,
            self.settings,
            networks=self.networks,
            n_volumes=self.n_volumes,
            rips=self.rips,
        )

    def expand_matrix(self, compute_matrix: Callable[[], FloatArray]) -> FloatArray:
        """Return a matrix between valid ROIs as float32 ``(n_regions, n_regions)``.

        Missing ROIs are NaN. ``compute_matrix`` is called only with two valid ROIs or more.
        """
        matrix = np.full((len(self.atlas), len(self.atlas)), np.nan, np.float32)
        if self.region_mask.sum() > 1:
            matrix[np.ix_(self.region_mask, self.region_mask)] = compute_matrix()
        return matrix

    def is_complete(self, network: str) -> bool:
        """Return whether no ROI of ``network`` is missing."""
        return bool(self.region_mask[self.atlas.members[network]].all())


def extract_features(sample: ScanSample, feature_set_names: Iterable[str]) -> FeatureArrays:
    """Run the extractors of ``feature_set_names`` on ``sample``, and merge their arrays."""
    arrays: FeatureArrays = {}
    for name in feature_set_names:
        arrays |= resolve_name(FEATURE_SETS[name].extractor)(sample)
    return arrays
