"""The recognition of training scans by their content.

A fingerprint is the sign of the change between consecutive volumes, in an excerpt of a few ROIs.
It does not depend on a scan's name, path or units, and it is searched for at every offset, so
added or dropped volumes do not hide it.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tdamci_bids.array_types import FloatArray
from tdamci_bids.errors import InvalidDataError
from tdamci_bids.group.cohort.duplicates import compute_change_signs
from tdamci_bids.io.files import read_json, write_json
from tdamci_bids.io.format_version import FORMAT_FIELD, FORMAT_VERSION, check_format_version

MAX_REGIONS = 32
MAX_EXCERPT_LENGTH = 64  # volumes
MIN_MATCH_SIMILARITY = 0.7  # that of two series with a correlation of 0.89

_MIN_KNOWN_FRACTION = 0.25  # an excerpt with fewer nonzero signs counts as this many
_ZERO_CHARACTER = ord("1")  # the signs -1, 0 and 1 are stored as the characters 0, 1 and 2


@dataclass(frozen=True)
class Fingerprints:
    """The ``signs`` of some scans: ``(n_scans, excerpt_length, n_regions)`` in -1, 0 and 1."""

    signs: FloatArray

    def compute_similarity(self, timeseries: FloatArray) -> float:
        """Return the largest cosine between a fingerprint and an excerpt of ``timeseries``.

        ``timeseries`` has the shape ``(n_volumes, n_regions)``, with all ROIs of the model.
        """
        n_scans, excerpt_length, _ = self.signs.shape
        signs = _compute_signs(timeseries, excerpt_length)
        windows = sliding_window_view(signs, self.signs.shape[1:]).reshape(-1, self.signs[0].size)
        stored = self.signs.reshape(n_scans, -1)
        norms = np.sqrt(np.outer(np.abs(windows).sum(axis=1), np.abs(stored).sum(axis=1)))
        min_norm = _MIN_KNOWN_FRACTION * stored.shape[1]
        return float((windows @ stored.T / np.maximum(norms, min_norm)).max())

    def is_match(self, timeseries: FloatArray) -> bool:
        """Return whether ``timeseries`` is one of the fingerprinted scans."""
        return self.compute_similarity(timeseries) >= MIN_MATCH_SIMILARITY


def compute_fingerprints(scan_timeseries: Iterable[FloatArray], n_volumes: int) -> Fingerprints:
    """Fingerprint each time series within its first ``n_volumes``, which a model reads."""
    excerpt_length = min(MAX_EXCERPT_LENGTH, n_volumes * 3 // 4)
    excerpts = []
    for timeseries in scan_timeseries:
        signs = _compute_signs(timeseries, excerpt_length)[: n_volumes - 1]
        is_known = signs.any(axis=1)
        known_counts = sliding_window_view(is_known, excerpt_length).sum(axis=1)
        least_censored_starts = np.flatnonzero(known_counts == known_counts.max())
        start = least_censored_starts[len(least_censored_starts) // 2]
        excerpts.append(signs[start : start + excerpt_length])
    return Fingerprints(np.array(excerpts))


def _compute_signs(timeseries: FloatArray, min_length: int) -> FloatArray:
    """Return the signs of the changes in ``timeseries``, padded with 0 to ``min_length``."""
    signs = compute_change_signs(timeseries, MAX_REGIONS)
    return np.pad(signs, ((0, max(min_length - len(signs), 0)), (0, 0)))


def write_fingerprints(path: Path, fingerprints: Fingerprints, training_set_hash: str) -> None:
    """Write ``fingerprints`` in sorted order, which is unrelated to the subjects' ids."""
    characters = (fingerprints.signs + _ZERO_CHARACTER).astype(np.uint8)
    document = {
        FORMAT_FIELD: FORMAT_VERSION,
        "Description": "Identifies the training scans of the models beside it. Do not share it.",
        "TrainingSetHash": training_set_hash,
        "Shape": fingerprints.signs.shape[1:],
        "Fingerprints": sorted(excerpt.tobytes().decode() for excerpt in characters),
    }
    write_json(path, document)


def read_fingerprints(path: Path, training_set_hash: str) -> Fingerprints | None:
    """Read the fingerprints at ``path``; None if absent, or of another training set."""
    if not path.exists():
        return None
    document = check_format_version(read_json(path), path)
    try:
        if document["TrainingSetHash"] != training_set_hash:
            return None
        characters = np.frombuffer("".join(document["Fingerprints"]).encode(), np.uint8)
        signs = characters.astype(np.float32) - _ZERO_CHARACTER
        return Fingerprints(signs.reshape(len(document["Fingerprints"]), *document["Shape"]))
    except (KeyError, TypeError, ValueError) as error:
        raise InvalidDataError(
            f"{path}: damaged ({error!r}); run the group level again to restore it"
        ) from error
