"""Choose each subject's scans. Training and prediction both go through `SubjectBuilder`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from tdamci_bids.bids.session_times import normalize_session_label
from tdamci_bids.errors import EmptySelectionError, UsageError
from tdamci_bids.group.cohort.covariates import INTERVAL_COLUMN
from tdamci_bids.group.cohort.labels import apply_conditions, assign_label, explain_missing_label
from tdamci_bids.group.cohort.records import CohortRecords, SubjectRecord
from tdamci_bids.group.cohort.sampling import cluster_repetition_times
from tdamci_bids.group.cohort.subjects import (
    Exclusion,
    ExclusionCode,
    Subject,
    WeightedScan,
    get_number,
)
from tdamci_bids.group.cohort.variables import Variables
from tdamci_bids.outputs.readers import ScanDerivatives
from tdamci_bids.settings import Grouping

type ScanCheck = Callable[[ScanDerivatives], Exclusion | None]
type _Runs = Sequence[ScanDerivatives]


class SubjectBuilder:
    """Turns a subject's record into a `Subject` with chosen scans, phenotype and label.

    Parameters
    ----------
    records
        The tables and scans of the cohort.
    variables
        The label column, the conditions, and the catalog that cleans the cells.
    grouping
        The options that choose sessions and runs.
    requires_label
        Whether a subject without a label is excluded.
    """

    def __init__(
        self,
        records: CohortRecords,
        variables: Variables,
        grouping: Grouping,
        *,
        requires_label: bool,
    ) -> None:
        self.records = records
        self._variables = variables
        self._grouping = grouping
        self._requires_label = requires_label
        self._repetition_time_classes = cluster_repetition_times(
            scan.repetition_time for scan in records.scans
        )
        self._phenotypes = {
            scan.name: self._read_phenotype(record, scan)
            for record in records.subjects
            for scan in record.scans
        }
        _check_change_sessions(grouping.change, records.scans)

    def check_quality(self, scan: ScanDerivatives) -> Exclusion | None:
        """Return the exclusion of ``scan`` by ``--exclude`` or ``--max-mean-fd``, if any."""
        if scan.name in self.records.excluded_scans:
            return Exclusion(ExclusionCode.EXCLUSION_LIST.value, ExclusionCode.EXCLUSION_LIST)
        mean_fd = get_number(self._phenotypes[scan.name], "mean_fd")
        if mean_fd > self._grouping.max_mean_fd:
            reason = f"mean displacement {mean_fd:.3g} mm is over {self._grouping.max_mean_fd:g} mm"
            return Exclusion(reason, ExclusionCode.MOTION)
        return None

    def build_subject(self, record: SubjectRecord, check_scan: ScanCheck | None = None) -> Subject:
        """Build the subject of ``record`` from the first scans that pass QC and ``check_scan``."""
        exclusions = {
            scan.name: self.check_quality(scan) or (check_scan and check_scan(scan))
            for scan in record.scans
        }
        usable_scans = [scan for scan in record.scans if not exclusions[scan.name]]
        session_runs = None if record.exclusion else self._select_runs(record, usable_scans)
        if session_runs:
            subject = self._build_from_runs(record, session_runs)
        else:
            subject = self._build_excluded(record, exclusions)
        return self.label_subject(subject, record)

    def label_subject(self, subject: Subject, record: SubjectRecord) -> Subject:
        """Return ``subject`` with its label, and excluded if it lacks one or fails ``--where``."""
        subject = assign_label(subject, record, self.records, self._variables, self._grouping)
        has_label = subject.group is not None or not math.isnan(subject.outcome_value)
        if self._requires_label and not has_label:
            exclusion = explain_missing_label(record, self.records, self._grouping)
            subject = subject.with_exclusion(*exclusion)
        return apply_conditions(subject, self._variables)

    def _read_phenotype(self, record: SubjectRecord, scan: ScanDerivatives) -> dict[str, str]:
        phenotype = self._variables.catalog.clean_cells(record.get_cells(scan))
        if (measured_fd := scan.metadata.get("MeanFramewiseDisplacement")) is not None:
            phenotype["mean_fd"] = str(measured_fd)
        return phenotype

    def _select_runs(self, record: SubjectRecord, usable_scans: _Runs) -> list[_Runs] | None:
        """Return the runs of the earliest possible session, or of both sessions of the change."""
        if self._grouping.change:
            sessions = [_filter_session(usable_scans, label) for label in self._grouping.change]
            return self._match_runs(sessions)
        candidates = {}
        for label in {scan.session for scan in usable_scans}:
            if runs := self._match_runs([[s for s in usable_scans if s.session == label]]):
                candidates[label] = runs
        ordered_labels = self.records.timeline.iterate_sessions(
            record.subject_id, candidates, remedy="choose one with --session-label"
        )
        return next((candidates[label] for label in ordered_labels), None)

    def _match_runs(self, sessions: list[_Runs]) -> list[_Runs] | None:
        """Return the first ``--combine-runs`` runs of each session, all of one repetition time."""
        classes, run_count = self._repetition_time_classes, self._grouping.combine_runs
        for repetition_time in dict.fromkeys(classes[scan.repetition_time] for scan in sessions[0]):
            matched: list[_Runs] = [
                [scan for scan in scans if classes[scan.repetition_time] == repetition_time]
                for scans in sessions
            ]
            if all(len(runs) >= run_count for runs in matched):
                return [runs[:run_count] for runs in matched]
        return None

    def _build_from_runs(self, record: SubjectRecord, session_runs: list[_Runs]) -> Subject:
        signs = (-1, 1) if self._grouping.change else (1,)
        scan_weights = tuple(
            WeightedScan(scan, sign / len(runs))
            for sign, runs in zip(signs, session_runs, strict=True)
            for scan in runs
        )
        first_scan = session_runs[0][0]
        subject = Subject(
            subject_id=record.subject_id,
            scan=first_scan,
            phenotype=self._average_phenotype(session_runs[0]),
            repetition_time=first_scan.repetition_time,
            scan_weights=scan_weights,
        )
        if not self._grouping.change:
            return subject
        phenotype = dict(subject.phenotype)
        timeline = self.records.timeline
        interval = timeline.compute_interval_years(record.subject_id, *self._grouping.change)
        if not math.isnan(interval):
            phenotype.setdefault(INTERVAL_COLUMN, f"{interval:.6g}")
        followup_phenotype = self._average_phenotype(session_runs[1])
        return replace(subject, phenotype=phenotype, followup_phenotype=followup_phenotype)

    def _average_phenotype(self, runs: _Runs) -> dict[str, str]:
        """Return the phenotype of the first of ``runs``, with the mean of their known motion."""
        phenotypes = [self._phenotypes[scan.name] for scan in runs]
        motion = [get_number(cells, "mean_fd") for cells in phenotypes if "mean_fd" in cells]
        if not motion:
            return phenotypes[0]
        return phenotypes[0] | {"mean_fd": str(sum(motion) / len(motion))}

    def _build_excluded(
        self, record: SubjectRecord, exclusions: dict[str, Exclusion | None]
    ) -> Subject:
        if record.exclusion and not record.scans:
            phenotype = self._variables.catalog.clean_cells(record.row)
            return Subject(record.subject_id, None, phenotype).with_exclusion(*record.exclusion)
        scan, exclusion = self._explain_no_runs(record, exclusions)
        subject = Subject(
            subject_id=record.subject_id,
            scan=scan,
            phenotype=self._phenotypes[scan.name],
            repetition_time=scan.repetition_time,
        )
        return subject.with_exclusion(*(record.exclusion or exclusion))

    def _explain_no_runs(
        self, record: SubjectRecord, exclusions: dict[str, Exclusion | None]
    ) -> tuple[ScanDerivatives, Exclusion]:
        """Return why no runs of ``record`` can be chosen, and the scan that this refers to."""
        run_count = self._grouping.combine_runs
        for label in self._grouping.change or [None]:
            scans = record.scans if label is None else _filter_session(record.scans, label)
            if not scans:
                reason = f"no processed scan in session {label}"
                return record.scans[0], Exclusion(reason, ExclusionCode.MISSING_SESSION)
            usable_sessions = [scan.session for scan in scans if not exclusions[scan.name]]
            if not usable_sessions and (exclusion := exclusions[scans[0].name]):
                return scans[0], exclusion
            if (usable_count := max(map(usable_sessions.count, usable_sessions))) < run_count:
                reason = f"{usable_count} usable runs in a session, of the {run_count} needed"
                return scans[0], Exclusion(reason, ExclusionCode.TOO_FEW_RUNS)
        times = sorted({scan.repetition_time for scan in record.scans})
        reason = f"their scans differ in repetition time ({', '.join(f'{t:g}' for t in times)} s)"
        return record.scans[0], Exclusion(reason, ExclusionCode.REPETITION_TIME_DIFFERS)


def _filter_session(scans: _Runs, label: str) -> _Runs:
    key = normalize_session_label(label)
    return [scan for scan in scans if normalize_session_label(scan.session) == key]


def _check_change_sessions(labels: Sequence[str], scans: _Runs) -> None:
    """Raise unless ``labels`` are different sessions that some of ``scans`` belong to."""
    if len(set(map(normalize_session_label, labels))) < len(labels):
        raise UsageError(f"--change {' '.join(labels)}: name two different sessions")
    for label in labels if scans else ():
        if not _filter_session(scans, label):
            sessions = sorted({scan.session or "none" for scan in scans})
            raise EmptySelectionError(
                f"--change: no selected scan is in session {label}; the sessions are "
                f"{', '.join(sessions)}"
            )
