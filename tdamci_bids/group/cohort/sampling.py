"""The common repetition time, length and ROIs, on all of which persistence diagrams depend."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import chain

import numpy as np

from tdamci_bids.array_types import FloatArray, IntArray
from tdamci_bids.atlas import Atlas
from tdamci_bids.features.timeseries import (
    compute_usable_length,
    find_window_starts,
    get_sample_mask,
)
from tdamci_bids.outputs.readers import ScanDerivatives
from tdamci_bids.settings import Topology, build_section

# Relative. It covers rounding (3.0 and 3.001 s) only: the tests can detect 2.0 against 2.1 s.
REPETITION_TIME_TOLERANCE = 0.002
MAX_EXCLUDED_PERCENT = 10
# Of all subjects. It is below the limit of each group, so that the labels seldom decide which ROIs
# are kept, and different questions about the same scans have the same features.
MAX_MISSING_PERCENT = 5
MIN_LONE_LENGTH_FRACTION = 0.95  # of the next length, below which one scan is an outlier
MIN_COMPLETE_LENGTH_FRACTION = 0.5  # of the median length, below which a scan was aborted


@dataclass(frozen=True)
class SamplingParameters:
    """What every scan is matched to before its features are computed.

    Attributes
    ----------
    atlas
        The atlas of the stored time series.
    region_indices
        The columns of the ROIs that are kept.
    topology
        The options of the embedding and the filtrations.
    repetition_time
        The most common one in seconds, to which much faster scans are resampled.
    n_volumes
        The usable length that each scan is cropped to.
    """

    atlas: Atlas
    region_indices: tuple[int, ...]
    topology: Topology
    repetition_time: float
    n_volumes: int

    @cached_property
    def regions(self) -> Atlas:
        """The atlas of the kept ROIs."""
        return self.atlas.subset(np.array(self.region_indices))

    def get_repetition_time(self, scan: ScanDerivatives) -> float:
        """Return the repetition time of ``scan`` after resampling, in seconds."""
        return get_resampled_repetition_time(scan.repetition_time, self.repetition_time)

    def load_timeseries(self, scan: ScanDerivatives) -> FloatArray:
        """Load the kept ROIs of ``scan``, resampled and cropped to the common usable length."""
        timeseries = scan.load_timeseries(self.atlas)[:, self.region_indices]
        timeseries = resample_timeseries(timeseries, scan.repetition_time, self.repetition_time)
        window = self.topology.window
        window_starts = find_window_starts(timeseries, window)
        return timeseries[: window_starts[self.n_volumes - window] + window]


def is_same_repetition_time(repetition_time: float, reference: float) -> bool:
    """Return whether ``repetition_time`` equals ``reference`` up to rounding."""
    return abs(repetition_time - reference) <= REPETITION_TIME_TOLERANCE * reference


def cluster_repetition_times(repetition_times: Iterable[float]) -> dict[float, float]:
    """Map each repetition time to the most common one that equals it up to rounding.

    The largest cluster comes first in the result.
    """
    counts = Counter(repetition_times)
    centers = {}
    while counts:
        members = {a: [b for b in counts if is_same_repetition_time(b, a)] for a in counts}
        center = max(counts, key=lambda a: (sum(counts[b] for b in members[a]), counts[a], a))
        for repetition_time in (center, *members[center]):
            centers[repetition_time] = center
            counts.pop(repetition_time, None)
    return centers


def needs_resampling(repetition_time: float, common_repetition_time: float) -> bool:
    """Return whether a scan is sampled at least twice as fast as the cohort, up to rounding."""
    return 2 * repetition_time <= common_repetition_time * (1 + REPETITION_TIME_TOLERANCE)


def get_resampled_repetition_time(repetition_time: float, common_repetition_time: float) -> float:
    """Return the repetition time that `resample_timeseries` leaves a scan with."""
    if needs_resampling(repetition_time, common_repetition_time):
        return common_repetition_time
    return repetition_time


def resample_timeseries(
    timeseries: FloatArray, repetition_time: float, common_repetition_time: float
) -> FloatArray:
    """Low-pass and resample a scan if `needs_resampling`; else return it unchanged.

    Parameters
    ----------
    timeseries
        Shape ``(n_volumes, n_regions)``. A new volume next to a censored one is censored too.
    repetition_time, common_repetition_time
        The scan's and the cohort's, in seconds.
    """
    if not needs_resampling(repetition_time, common_repetition_time):
        return timeseries
    from scipy.signal import resample_poly

    ratio = Fraction(repetition_time / common_repetition_time).limit_denominator(200)
    sample_mask = get_sample_mask(timeseries)
    volume_indices = np.arange(len(timeseries))
    interpolated = np.column_stack(
        [
            np.interp(volume_indices, volume_indices[sample_mask], column[sample_mask])
            for column in timeseries.T
        ]
    )
    means = interpolated.mean(axis=0)
    resampled = means + resample_poly(
        interpolated - means, ratio.numerator, ratio.denominator, padtype="symmetric"
    )
    source_positions = np.arange(len(resampled)) / float(ratio)
    resampled[np.interp(source_positions, volume_indices, sample_mask) < 1] = np.nan
    return np.asarray(resampled)


def count_usable_volumes(
    scan: ScanDerivatives, atlas: Atlas, topology: Topology, common_repetition_time: float
) -> int:
    """Return the usable length of ``scan`` after resampling, for the embedding of ``topology``."""
    has_same_window = build_section(Topology, scan.metadata["Settings"]).window == topology.window
    if has_same_window and not needs_resampling(scan.repetition_time, common_repetition_time):
        return int(scan.metadata["UsableVolumes"])
    timeseries = scan.load_timeseries(atlas)
    resampled = resample_timeseries(timeseries, scan.repetition_time, common_repetition_time)
    return compute_usable_length(resampled, topology)


def compute_common_length(volume_counts: IntArray, group_labels: Sequence[str]) -> int:
    """Return the largest length that excludes at most 10 % of each group, or its outliers.

    In a group that is too small for 10 % to cover them, the outliers are one scan that is
    clearly the shortest, or two aborted scans. Both arguments have one entry per subject.
    """
    labels = np.asarray(group_labels)
    group_limits = []
    for label in np.unique(labels):
        counts = np.sort(volume_counts[labels == label])
        excluded_count = len(counts) * MAX_EXCLUDED_PERCENT // 100
        if len(counts) > 2 and counts[0] < MIN_LONE_LENGTH_FRACTION * counts[1]:
            excluded_count = max(excluded_count, 1)
        if len(counts) > 4 and counts[1] < MIN_COMPLETE_LENGTH_FRACTION * np.median(counts):
            excluded_count = max(excluded_count, 2)
        group_limits.append(counts[excluded_count])
    return int(min(group_limits))


def find_common_regions(
    atlas: Atlas, missing_regions: Sequence[Collection[str]], group_labels: Sequence[str]
) -> tuple[int, ...]:
    """Return the indices of the ROIs that at most 5 % of all subjects and 10 % of a group lack.

    ``missing_regions`` and ``group_labels`` have one entry per subject.
    """
    group_sizes = Counter(group_labels)
    missing_counts = Counter(
        (label, region)
        for regions, label in zip(missing_regions, group_labels, strict=True)
        for region in regions
    )
    dropped_regions = {
        region
        for (label, region), count in missing_counts.items()
        if 100 * count > MAX_EXCLUDED_PERCENT * group_sizes[label]
    }
    dropped_regions.update(
        region
        for region, count in Counter(chain.from_iterable(missing_regions)).items()
        if 100 * count > MAX_MISSING_PERCENT * len(group_labels)
    )
    return tuple(index for index, name in enumerate(atlas.names) if name not in dropped_regions)
