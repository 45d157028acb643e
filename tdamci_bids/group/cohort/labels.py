"""Give each subject a group or an outcome value, and apply the conditions of ``--where``."""

from dataclasses import replace

from tdamci_bids.group.cohort.adni import compare_visit_diagnosis, is_screening_diagnosis
from tdamci_bids.group.cohort.records import CohortRecords, SubjectRecord
from tdamci_bids.group.cohort.subjects import Exclusion, ExclusionCode, Subject, get_number
from tdamci_bids.group.cohort.variables import Variables
from tdamci_bids.settings import Grouping

LAST_SESSION = "last"


def assign_label(
    subject: Subject,
    record: SubjectRecord,
    records: CohortRecords,
    variables: Variables,
    grouping: Grouping,
) -> Subject:
    """Return ``subject`` with the group or outcome value that its ``record`` has, if any."""
    column = variables.label_column
    if column is None:
        return subject
    cells = subject.phenotype
    if grouping.label_session:
        session = grouping.label_session
        if session == LAST_SESSION:
            session = _find_last_session(subject, record, records, variables) or ""
        cells = variables.catalog.clean_cells(record.sessions.get_cells(session))
    if column not in cells:
        return subject
    if grouping.outcome:
        return replace(subject, outcome_value=get_number(cells, column))
    phenotype = subject.phenotype
    if is_screening_diagnosis(column):
        phenotype = phenotype | compare_visit_diagnosis(cells[column], phenotype)
    return replace(subject, group=cells[column], phenotype=phenotype)


def explain_missing_label(
    record: SubjectRecord, records: CohortRecords, grouping: Grouping
) -> Exclusion:
    """Return the exclusion of the subject of ``record``, who has no label."""
    if not record.row and not record.sessions.rows:
        return Exclusion(f"not in {records.table.path.name}", ExclusionCode.NOT_IN_TABLE)
    reason = f"no {grouping.label_column}"
    if grouping.label_session == LAST_SESSION:
        reason += " at a session after the scan"
    elif grouping.label_session:
        reason += f" at session {grouping.label_session}"
    return Exclusion(reason, ExclusionCode.NO_LABEL)


def apply_conditions(subject: Subject, variables: Variables) -> Subject:
    """Return ``subject``, excluded if its values at the scan's session fail ``--where``."""
    for condition in variables.conditions:
        if exclusion := condition.check_phenotype(subject.phenotype):
            return subject.with_exclusion(*exclusion)
    return subject


def _find_last_session(
    subject: Subject, record: SubjectRecord, records: CohortRecords, variables: Variables
) -> str | None:
    """Return the last session with a label, if it is later than the scan of ``subject``."""
    if subject.scan is None or not subject.is_included:
        return None
    scan_cells = record.sessions.get_cells(subject.scan.session)
    other_sessions = [
        label
        for label, cells in record.sessions.rows.items()
        if cells is not scan_cells
        and variables.label_column in variables.catalog.clean_cells(cells)
    ]
    sessions = records.timeline.iterate_sessions(
        subject.subject_id,
        [*other_sessions, subject.scan.session],
        remedy="name one with --label-session",
        reverse=True,
    )
    last_session = next(sessions)
    return last_session if last_session in other_sessions else None
