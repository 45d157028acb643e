"""Check the ROI order of unlabeled time series against the atlas's networks.

ROIs of one network correlate more than ROIs of different networks. This *network contrast*, the
mean within-network minus the mean between-network correlation, is largest in the true order.

Where the atlas has coordinates, only neighboring and homotopic pairs count as within-network. A
published table is sorted by position, so a wrong order can also group ROIs that correlate.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from tdamci_bids.array_types import BoolArray, FloatArray, IntArray
from tdamci_bids.atlas import Atlas, compute_nilearn_order
from tdamci_bids.features.timeseries import get_sample_mask, get_valid_region_mask

MAX_SAMPLED_SCANS = 30
# A contrast is significant if it is at least this large, in r and in standard errors.
MIN_CONTRAST = 0.02
MIN_STANDARD_ERRORS = 5.0
MAX_NEIGHBOR_DISTANCE_MM = 20.0
MIN_NEIGHBOR_PAIRS = 100


class RegionOrder(StrEnum):
    """The possible orders of unlabeled columns; the values are for messages."""

    TABLE = "the lookup table's row order"
    INDEX = "the order of the lookup table's indices"
    NILEARN = "nilearn's network-sorted order"


@dataclass(frozen=True)
class OrderEvidence:
    """The network contrast under each possible order.

    Attributes
    ----------
    contrasts
        Empty if the contrast is undefined, as with one network.
    threshold
        The smallest significant contrast.
    """

    contrasts: dict[RegionOrder, float]
    threshold: float

    def find_decisive_order(self) -> RegionOrder | None:
        """Return the order with a significant contrast that leads by half the threshold, if any."""
        for order, contrast in self.contrasts.items():
            others = [value for other, value in self.contrasts.items() if other is not order]
            margin = contrast - max(others, default=0.0)
            if contrast >= self.threshold and margin >= self.threshold / 2:
                return order
        return None

    def describe_contrasts(self) -> str:
        """Format the contrasts for a message."""
        values = ", ".join(
            f"{value:.3f} in {order}" if len(self.contrasts) > 1 else f"{value:.3f}"
            for order, value in self.contrasts.items()
        )
        return f"within-network minus between-network r is {values or 'undefined'}"


def list_region_orders(atlas: Atlas) -> dict[RegionOrder, IntArray]:
    """Return, for each order that ``atlas`` can have in a file, the file's column of each ROI."""
    orders: dict[RegionOrder, IntArray] = {RegionOrder.TABLE: np.arange(len(atlas))}
    if list(atlas.indices) != sorted(atlas.indices):
        orders[RegionOrder.INDEX] = np.argsort(np.argsort(atlas.indices))
    if (nilearn_order := compute_nilearn_order(atlas)) is not None:
        orders[RegionOrder.NILEARN] = np.argsort(nilearn_order)
    return orders


def sample_scans[T](scans: Sequence[T]) -> Sequence[T]:
    """Return at most `MAX_SAMPLED_SCANS` evenly spaced items of ``scans``."""
    return scans[:: 1 + (len(scans) - 1) // MAX_SAMPLED_SCANS] if scans else scans


def compute_order_evidence(
    scans: Iterable[FloatArray], atlas: Atlas, orders: dict[RegionOrder, IntArray]
) -> OrderEvidence:
    """Compute the network contrast of the scans' mean correlation matrix under each order.

    Parameters
    ----------
    scans
        Each of shape ``(n_volumes, n_regions)``, in the files' column order.
    atlas
        The ROIs and their networks.
    orders
        From `list_region_orders`.
    """
    correlation = _compute_mean_correlation(scans, len(atlas))
    rows, columns = np.triu_indices(len(atlas), 1)
    network_ids = np.unique(atlas.networks, return_inverse=True)[1]
    is_between = network_ids[rows] != network_ids[columns]
    is_within = _restrict_to_neighbors(~is_between, atlas)
    contrasts = {}
    standard_error = 0.0
    for order, file_columns in orders.items():
        pair_values = correlation[file_columns[rows], file_columns[columns]]
        is_known = ~np.isnan(pair_values)
        within, between = pair_values[is_known & is_within], pair_values[is_known & is_between]
        if not within.size or not between.size:
            return OrderEvidence({}, MIN_CONTRAST)
        contrasts[order] = float(within.mean() - between.mean())
        standard_error = pair_values[is_known].std() * np.sqrt(1 / within.size + 1 / between.size)
    return OrderEvidence(contrasts, max(MIN_CONTRAST, MIN_STANDARD_ERRORS * float(standard_error)))


def _restrict_to_neighbors(pair_mask: BoolArray, atlas: Atlas) -> BoolArray:
    """Keep the pairs in ``pair_mask`` that are close or homotopic, if enough of them are."""
    if atlas.centers is None:
        return pair_mask
    from scipy.spatial.distance import pdist

    mirrored_centers = np.column_stack([np.abs(atlas.centers[:, 0]), atlas.centers[:, 1:]])
    neighbor_mask: BoolArray = pair_mask & (pdist(mirrored_centers) < MAX_NEIGHBOR_DISTANCE_MM)
    return neighbor_mask if neighbor_mask.sum() >= MIN_NEIGHBOR_PAIRS else pair_mask


def _compute_mean_correlation(scans: Iterable[FloatArray], region_count: int) -> FloatArray:
    """Average the correlation matrices of ``scans``; NaN for a pair that no scan has."""
    total = np.zeros((region_count, region_count))
    counts = np.zeros((region_count, region_count))
    for timeseries in scans:
        region_mask = get_valid_region_mask(timeseries)
        if region_mask.sum() > 1:
            pairs = np.ix_(region_mask, region_mask)
            total[pairs] += np.corrcoef(timeseries[get_sample_mask(timeseries)][:, region_mask].T)
            counts[pairs] += 1
    return np.asarray(total / np.where(counts > 0, counts, np.nan))
