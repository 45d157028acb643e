"""Per-scan features on disk, keyed by the scans' content and the sampling parameters alone.

No label or covariate enters a key, so every question about the same scans reuses the files.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import numpy as np

from tdamci_bids import __version__
from tdamci_bids.array_types import FloatArray
from tdamci_bids.features.sample import ScanSample, extract_features
from tdamci_bids.features.timeseries import check_timeseries
from tdamci_bids.features.variants import Variant, make_variant
from tdamci_bids.group.cohort.sampling import SamplingParameters
from tdamci_bids.io.hashing import compute_hash
from tdamci_bids.io.npz import read_arrays, write_arrays
from tdamci_bids.outputs.readers import ScanDerivatives
from tdamci_bids.settings import get_plain_values
from tdamci_bids.settings.option import Affects

TARGET_BATCH_COUNT = 16  # enough to share among workers, and few to open for each feature
MIN_BATCH_SIZE = 12
MAX_BATCH_SIZE = 40
MAX_BATCH_MATRIX_ENTRIES = 10**7  # scans times ROIs squared, which bounds a worker's memory


@dataclass(frozen=True)
class FeatureRequest:
    """All that a scan's features depend on, besides the scan.

    Attributes
    ----------
    sampling
        The common ROIs, repetition time, length and topology options.
    networks
        The networks whose diagrams are computed.
    feature_set_names
        Keys of `FEATURE_SETS`.
    variant
        The scan itself, one of its halves, or its surrogate.
    """

    sampling: SamplingParameters
    networks: tuple[str, ...]
    feature_set_names: tuple[str, ...]
    variant: Variant = "original"

    def compute_key(self) -> str:
        """Hash the request and the software version."""
        sampling = self.sampling
        return compute_hash(
            sampling.region_indices,
            sampling.regions.networks,
            sampling.repetition_time,
            sampling.n_volumes,
            get_plain_values(sampling.topology, affecting=Affects.TOPOLOGY),
            self.networks,
            self.feature_set_names,
            self.variant,
            __version__,
        )


@dataclass(frozen=True)
class FeatureBatch:
    """The ``scans`` whose features are to be written to ``path``."""

    path: Path
    scans: tuple[ScanDerivatives, ...]


@dataclass(frozen=True)
class FeatureStore:
    """The location of each scan's features, as found or planned by `open_feature_store`.

    Attributes
    ----------
    request
        What the features are.
    directory
        The directory of the request's files.
    locations
        The batch file and the row of each scan key.
    planned_batches
        The batches that did not exist when the store was opened.
    """

    request: FeatureRequest
    directory: Path
    locations: Mapping[str, tuple[Path, int]]
    planned_batches: tuple[FeatureBatch, ...]

    def compute_batch(self, batch: FeatureBatch) -> None:
        """Extract and write the features of one of `planned_batches`."""
        scan_keys = np.array([get_scan_key(scan) for scan in batch.scans])
        arrays = extract_scan_features(batch.scans, self.request)
        write_arrays(batch.path, {"scan_keys": scan_keys, **arrays})

    def load_array(self, name: str, scan_keys: Sequence[str]) -> FloatArray:
        """Return the array ``name`` with one row for each of ``scan_keys``."""
        locations = [self.locations[key] for key in scan_keys]
        batch_paths = dict.fromkeys(path for path, _ in locations)
        batches = {path: read_arrays(path, [name])[name] for path in batch_paths}
        return stack_rows([batches[path][row] for path, row in locations])


def open_feature_store(
    work_directory: Path, request: FeatureRequest, scans: Iterable[ScanDerivatives]
) -> FeatureStore:
    """Find the stored features of ``scans``, and plan batches for those that have none."""
    directory = work_directory / "features" / request.compute_key()
    locations = {}
    for path in sorted(directory.glob("batch-*.npz")):
        for row, key in enumerate(read_arrays(path, ["scan_keys"])["scan_keys"].tolist()):
            locations[key] = (path, row)

    scans_by_key = {get_scan_key(scan): scan for scan in scans}
    missing_keys = [key for key in scans_by_key if key not in locations]
    batch_size = min(
        max(len(missing_keys) // TARGET_BATCH_COUNT, MIN_BATCH_SIZE),
        MAX_BATCH_SIZE,
        max(MAX_BATCH_MATRIX_ENTRIES // len(request.sampling.region_indices) ** 2, 1),
    )
    planned_batches = []
    for keys in batched(missing_keys, batch_size, strict=False):
        path = directory / f"batch-{compute_hash(keys)}.npz"
        planned_batches.append(FeatureBatch(path, tuple(scans_by_key[key] for key in keys)))
        locations |= {key: (path, row) for row, key in enumerate(keys)}
    return FeatureStore(request, directory, locations, tuple(planned_batches))


def get_scan_key(scan: ScanDerivatives) -> str:
    """Identify ``scan`` by its time series and repetition time, whatever its name or path."""
    return f"{scan.content_hash}-{scan.repetition_time!r}"


def extract_scan_features(
    scans: Iterable[ScanDerivatives], request: FeatureRequest
) -> dict[str, FloatArray]:
    """Compute the requested features of ``scans``, as named arrays with one row per scan."""
    sampling = request.sampling
    atlas = sampling.regions
    scan_features = []
    for scan in scans:
        timeseries = sampling.load_timeseries(scan)
        check_timeseries(timeseries, sampling.topology, scan.files.series)
        sample = ScanSample(
            timeseries, atlas, sampling.topology, request.networks, sampling.n_volumes
        )
        seed = int(compute_hash(get_scan_key(scan)), 16)
        sample = make_variant(sample, request.variant, seed=seed)
        scan_features.append(extract_features(sample, request.feature_set_names))
    return {
        name: stack_rows([features[name] for features in scan_features])
        for name in scan_features[0]
    }


def stack_rows(rows: Sequence[FloatArray]) -> FloatArray:
    """Stack ``rows`` along a new first axis, padding shorter ones (diagrams) with NaN."""
    max_length = max(len(row) for row in rows)
    stacked = np.full((len(rows), max_length, *rows[0].shape[1:]), np.nan, rows[0].dtype)
    for index, row in enumerate(rows):
        stacked[index, : len(row)] = row
    return stacked


def combine_scans(values: FloatArray, scan_weights: Sequence[Sequence[float]]) -> FloatArray:
    """Compute each subject's weighted sum of its scans' rows.

    Parameters
    ----------
    values
        Shape ``(n_scans, ...)``, with each subject's scans in consecutive rows.
    scan_weights
        For each subject, one weight per scan.

    Returns
    -------
    array
        Shape ``(n_subjects, ...)``; NaN where any of a subject's scans has NaN.
    """
    weights = np.concatenate(scan_weights).astype(values.dtype)
    if len(weights) == len(scan_weights) and (weights == 1).all():
        return values
    first_rows = np.cumsum([0, *map(len, scan_weights[:-1])])
    return np.add.reduceat((values.T * weights).T, first_rows, axis=0)
