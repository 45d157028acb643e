"""The usable lengths of a cohort's scans, and the common length that they allow."""

import statistics
from collections.abc import Sequence
from functools import partial

import numpy as np

from tdamci_bids.atlas import Atlas
from tdamci_bids.group.cohort.records import SubjectRecord
from tdamci_bids.group.cohort.sampling import compute_common_length, count_usable_volumes
from tdamci_bids.group.cohort.selection import SubjectBuilder
from tdamci_bids.group.cohort.subjects import Exclusion, ExclusionCode, Subject
from tdamci_bids.outputs.readers import ScanDerivatives
from tdamci_bids.settings import Topology

# A scan under this fraction of the typical length gives way to a later, longer one.
MIN_PREFERRED_LENGTH_FRACTION = 0.8


class ScanLengths:
    """The usable length of each scan at ``repetition_time``, computed once."""

    def __init__(self, atlas: Atlas, topology: Topology, repetition_time: float) -> None:
        self._arguments = atlas, topology, repetition_time
        self._lengths: dict[str, int] = {}

    def get_length(self, scan: ScanDerivatives) -> int:
        """Return the usable volumes of ``scan`` after any resampling."""
        if scan.name not in self._lengths:
            self._lengths[scan.name] = count_usable_volumes(scan, *self._arguments)
        return self._lengths[scan.name]

    def get_subject_length(self, subject: Subject) -> int:
        """Return the length of the shortest chosen scan of ``subject``."""
        return min(self.get_length(scan) for scan, _ in subject.scan_weights)

    def check_length(self, scan: ScanDerivatives, min_length: int) -> Exclusion | None:
        """Return the exclusion of ``scan`` if it is shorter than ``min_length``."""
        if (length := self.get_length(scan)) >= min_length:
            return None
        reason = f"{length} usable volumes, short of the {min_length} needed"
        return Exclusion(reason, ExclusionCode.TOO_SHORT)


def choose_common_length(
    builder: SubjectBuilder, subjects: Sequence[Subject], lengths: ScanLengths
) -> int:
    """Return the common length of ``subjects``, whose scans were chosen regardless of length.

    Each subject counts with the first scan of about the typical length, else with the longest.
    So an aborted run does not crop the cohort, and a longer protocol at a later visit does not
    displace the baseline.
    """
    records = {record.subject_id: record for record in builder.records.subjects}
    typical_length = statistics.median_low(
        max(
            lengths.get_length(scan)
            for scan in records[subject.subject_id].scans
            if subject.scan and scan.session == subject.scan.session
        )
        for subject in subjects
    )
    preferred_length = round(MIN_PREFERRED_LENGTH_FRACTION * typical_length)
    volume_counts = [
        _find_attainable_length(builder, records[subject.subject_id], lengths, preferred_length)
        if lengths.get_subject_length(subject) < preferred_length
        else lengths.get_subject_length(subject)
        for subject in subjects
    ]
    return compute_common_length(np.array(volume_counts), [s.group or "" for s in subjects])


def _find_attainable_length(
    builder: SubjectBuilder, record: SubjectRecord, lengths: ScanLengths, preferred_length: int
) -> int:
    """Return the length of the first choice that has ``preferred_length``, else of the longest."""
    thresholds = {min(lengths.get_length(scan), preferred_length) for scan in record.scans}
    choices = (
        builder.build_subject(record, partial(lengths.check_length, min_length=threshold))
        for threshold in sorted(thresholds, reverse=True)
    )
    return next(lengths.get_subject_length(choice) for choice in choices if choice.is_included)
