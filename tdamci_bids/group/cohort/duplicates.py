"""Recognize one scan, or one subject, under two ids."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tdamci_bids import __version__
from tdamci_bids.array_types import FloatArray
from tdamci_bids.atlas import Atlas
from tdamci_bids.features.timeseries import get_sample_mask
from tdamci_bids.group.cohort.subjects import ExclusionCode, Subject
from tdamci_bids.io.files import read_json, write_json
from tdamci_bids.io.hashing import compute_hash
from tdamci_bids.outputs.readers import ScanDerivatives

SIGN_REGION_COUNT = 16
PROBE_SIZE = 96  # signs in the excerpt that is searched for in the other scans
MIN_PROBE_CORRELATION = 0.7
MIN_COPY_CORRELATION = 0.8  # of the signs; that is 0.95 for the values
MIN_COPY_SIGNS = 200

MAX_FINGERPRINT_REGIONS = 200
MIN_FINGERPRINT_REGIONS = 50
MIN_FINGERPRINT_SCANS = 20  # to estimate how similar two different subjects are
MAD_TO_STD = 1.4826
CORRELATION_RIDGE = 1.0
MIN_SIMILARITY_GAP = 5.0  # standard deviations above the next most similar scan


def find_duplicate_scans(scans: Iterable[FloatArray]) -> list[tuple[int, int]]:
    """Find the pairs of scans that hold the same measurements.

    Scans are compared by the sign of each ROI's change from one volume to the next, at any lag.
    So a copy is found whatever its scale, offset, rounding, start and length.

    Parameters
    ----------
    scans
        Arrays of shape ``(n_volumes, n_regions)`` for the same ROIs, with NaN where censored.

    Returns
    -------
    list of tuple
        The indices of each pair, in ascending order.
    """
    return _match_signs([compute_change_signs(timeseries) for timeseries in scans])


def _match_signs(signs: Sequence[FloatArray]) -> list[tuple[int, int]]:
    """Search for an excerpt of each scan's ``signs`` in the others, and verify each match."""
    if not signs:
        return []
    window = min(math.ceil(PROBE_SIZE / signs[0].shape[1]), *map(len, signs))
    starts = [_find_probe_start(scan_signs, window) for scan_signs in signs]
    probes = np.array(
        [s[start : start + window].ravel() for s, start in zip(signs, starts, strict=True)]
    )
    min_matches = MIN_PROBE_CORRELATION * np.maximum(np.abs(probes).sum(axis=1), 1)
    pairs = set()
    for index, scan_signs in enumerate(signs):
        excerpts = sliding_window_view(scan_signs, (window, scan_signs.shape[1]))
        matches = probes @ excerpts.reshape(len(excerpts), -1).T
        for other in np.flatnonzero(matches.max(axis=1) >= min_matches).tolist():
            lag = int(matches[other].argmax()) - starts[other]
            if other != index and _is_copy(scan_signs[max(lag, 0) :], signs[other][max(-lag, 0) :]):
                pairs.add((min(index, other), max(index, other)))
    return sorted(pairs)


def compute_change_signs(
    timeseries: FloatArray, region_count: int = SIGN_REGION_COUNT
) -> FloatArray:
    """Return the signs of the median-centered differences of evenly spaced ROIs; 0 where unknown.

    The stored fingerprints of a model's training scans depend on this result.

    Parameters
    ----------
    timeseries
        Shape ``(n_volumes, n_regions)``.
    region_count
        The most ROIs to keep. The result has ``n_volumes - 1`` rows.
    """
    step = math.ceil(timeseries.shape[1] / region_count)
    differences = np.diff(timeseries[:, ::step], axis=0)
    differences[:, np.isnan(differences).all(axis=0)] = 0
    signs = np.sign(differences - np.nanmedian(differences, axis=0))
    return np.asarray(np.nan_to_num(signs), dtype=np.float32)


def _find_probe_start(signs: FloatArray, window: int) -> int:
    """Return the start of the most central window among those with the most known signs."""
    known_counts = np.convolve(np.abs(signs).sum(axis=1), np.ones(window), "valid")
    starts = np.flatnonzero(known_counts == known_counts.max())
    return int(starts[len(starts) // 2])


def _is_copy(first: FloatArray, second: FloatArray) -> bool:
    """Return whether the signs ``first`` and ``second`` agree from their first volume on."""
    length = min(len(first), len(second))
    products = first[:length] * second[:length]
    known_count = np.count_nonzero(products)
    return bool(
        known_count >= MIN_COPY_SIGNS and products.sum() >= MIN_COPY_CORRELATION * known_count
    )


def find_same_subject_scans(scans: Iterable[FloatArray]) -> list[tuple[int, int]]:
    """Find the pairs of scans whose connectivity is as similar as that of one subject.

    This is connectome fingerprinting (Finn et al. 2015) on regularized partial correlations. A
    pair is reported only if each scan is far more similar to the other than to any third one,
    so some true pairs are missed, and all of them in a small cohort or with few ROIs.

    Parameters
    ----------
    scans
        One for each subject id, as for `find_duplicate_scans`.
    """
    return _match_fingerprints(np.array([_compute_fingerprint(series) for series in scans]))


def _match_fingerprints(fingerprints: FloatArray) -> list[tuple[int, int]]:
    """Return the mutual nearest neighbors among ``fingerprints`` that stand out from the rest."""
    min_edge_count = MIN_FINGERPRINT_REGIONS * (MIN_FINGERPRINT_REGIONS - 1) // 2
    if len(fingerprints) < MIN_FINGERPRINT_SCANS or fingerprints.shape[1] < min_edge_count:
        return []
    fingerprints = _standardize_columns(fingerprints)
    fingerprints /= np.maximum(np.linalg.norm(fingerprints, axis=1, keepdims=True), 1e-12)
    similarities = fingerprints @ fingerprints.T
    np.fill_diagonal(similarities, -1)
    deviations = np.abs(similarities - np.median(similarities, axis=1, keepdims=True))
    row_std = MAD_TO_STD * np.median(deviations, axis=1)
    row_std = np.maximum(row_std, max(np.median(row_std), fingerprints.shape[1] ** -0.5))
    nearest = similarities.argmax(axis=1)
    second_highest, highest = np.sort(similarities, axis=1)[:, -2:].T
    stands_out = highest - second_highest >= MIN_SIMILARITY_GAP * row_std
    return [
        (index, other)
        for index, other in enumerate(nearest.tolist())
        if index < other and nearest[other] == index and stands_out[index] and stands_out[other]
    ]


def _compute_fingerprint(timeseries: FloatArray) -> FloatArray:
    """Return the scaled partial correlations of evenly spaced ROIs; NaN for a missing ROI."""
    timeseries = timeseries[:, :: math.ceil(timeseries.shape[1] / MAX_FINGERPRINT_REGIONS)]
    scores = _standardize_columns(timeseries[get_sample_mask(timeseries)])
    identity = np.eye(scores.shape[1])
    precision = np.linalg.inv(scores.T @ scores / len(scores) + CORRELATION_RIDGE * identity)
    scales = np.where(scores.any(axis=0), np.sqrt(np.diag(precision)), np.nan)
    edges = (-precision / np.outer(scales, scales))[np.triu_indices_from(precision, 1)]
    standardized_edges = _standardize_columns(edges[:, None])[:, 0]
    return np.where(np.isnan(edges), np.nan, standardized_edges).astype(np.float32)


def _standardize_columns(values: FloatArray) -> FloatArray:
    """Return the z scores of each column of ``values``; 0 for NaN and in constant columns."""
    is_known = ~np.isnan(values)
    counts = np.maximum(is_known.sum(axis=0), 1).astype(values.dtype)
    centered = np.where(is_known, values - np.nansum(values, axis=0) / counts, 0)
    std = np.sqrt((centered**2).sum(axis=0) / counts)
    return np.asarray(centered / np.where(std > 0, std, 1))


def exclude_duplicates(
    subjects: Sequence[Subject],
    scans: Sequence[ScanDerivatives],
    atlas: Atlas,
    work_directory: Path,
) -> list[Subject]:
    """Exclude the included ``subjects`` whom ``scans`` show to be another included subject.

    The first of the two is kept if their labels agree. Otherwise it is unknown which label is
    right, and both are excluded. The search is cached in ``work_directory``.
    """
    key = compute_hash([(scan.name, scan.content_hash) for scan in scans], __version__)
    cache_path = work_directory / "duplicates" / f"{key}.json"
    if not cache_path.exists():
        write_json(cache_path, {"Pairs": _find_pairs(scans, atlas)})
    subjects_by_id = {subject.subject_id: subject for subject in subjects}
    included_ids = {subject.subject_id for subject in subjects if subject.is_included}
    for first_id, second_id, reason in read_json(cache_path)["Pairs"]:
        if first_id == second_id or not included_ids >= {first_id, second_id}:
            continue
        first, second = subjects_by_id[first_id], subjects_by_id[second_id]
        if (first.group, str(first.outcome_value)) != (second.group, str(second.outcome_value)):
            reason += ", with different labels"
            subjects_by_id[first_id] = first.with_exclusion(reason, ExclusionCode.DUPLICATE)
        subjects_by_id[second_id] = second.with_exclusion(reason, ExclusionCode.DUPLICATE)
    return list(subjects_by_id.values())


def _find_pairs(scans: Sequence[ScanDerivatives], atlas: Atlas) -> list[tuple[str, str, str]]:
    """Return the two subject ids and the evidence of each duplicate among ``scans``."""
    signs = []
    first_scans: dict[str, ScanDerivatives] = {}
    fingerprints = []
    for scan in scans:
        timeseries = scan.load_timeseries(atlas)
        signs.append(compute_change_signs(timeseries))
        if first_scans.setdefault(scan.subject_id, scan) is scan:
            fingerprints.append(_compute_fingerprint(timeseries))
    searches = (
        (scans, _match_signs(signs), "are the same scan"),
        (
            list(first_scans.values()),
            _match_fingerprints(np.array(fingerprints)),
            "have the connectivity of one subject",
        ),
    )
    return [
        (
            searched[i].subject_id,
            searched[j].subject_id,
            f"{searched[i].name} and {searched[j].name} {evidence}",
        )
        for searched, pairs, evidence in searches
        for i, j in pairs
    ]
