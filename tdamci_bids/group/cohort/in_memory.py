"""Build a cohort from arrays, with no dataset on disk, for simulations and unit tests."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tdamci_bids.array_types import FloatArray
from tdamci_bids.atlas import Atlas, load_dosenbach_atlas
from tdamci_bids.bids.participants import ParticipantsTable
from tdamci_bids.group.cohort.assembly import Cohort, complete_cohort
from tdamci_bids.group.cohort.questions import exclude_unused_groups
from tdamci_bids.group.cohort.records import CohortRecords, SubjectRecord
from tdamci_bids.group.cohort.sampling import SamplingParameters, cluster_repetition_times
from tdamci_bids.group.cohort.selection import SubjectBuilder
from tdamci_bids.group.cohort.subjects import Subject
from tdamci_bids.group.cohort.variables import select_variables
from tdamci_bids.io.table_parser import normalize_column_name
from tdamci_bids.settings import Grouping, Topology, build_section

DEFAULT_VOLUME_COUNT = 100

type Columns = Mapping[str, Iterable[Any]]


def build_cohort(
    columns: Columns,
    *,
    repetition_times: float | FloatArray = 2.0,
    atlas: Atlas | None = None,
    followup_columns: Columns | None = None,
    **options: Any,
) -> Cohort:
    """Build a cohort whose subjects have no scans, so that none is excluded by quality control.

    Columns, labels, outcomes, covariates and strata are handled as for a dataset on disk.

    Parameters
    ----------
    columns
        The columns of a participants table without ids; None and NaN are missing values.
    repetition_times
        In seconds; one for all subjects, or of shape ``(n_subjects,)``.
    atlas
        Dosenbach's by default.
    followup_columns
        With the option ``change``, the values that differ at the second session.
    **options
        Fields of `Grouping`.
    """
    grouping = build_section(Grouping, options)
    atlas = atlas or load_dosenbach_atlas()
    rows = {f"sub-{number:04d}": row for number, row in enumerate(_list_rows(columns), 1)}
    followup_rows = _list_rows(followup_columns) if followup_columns else [{}] * len(rows)
    times = np.broadcast_to(repetition_times, len(rows)).tolist()
    header = tuple(map(normalize_column_name, columns))
    records = CohortRecords(
        ParticipantsTable(Path("participants.tsv"), columns=header, rows=rows),
        tuple(SubjectRecord(subject_id, row) for subject_id, row in rows.items()),
    )
    variables = select_variables(records, grouping)
    requires_label = variables.label_column is not None
    builder = SubjectBuilder(records, variables, grouping, requires_label=requires_label)
    subjects = []
    for record, followup_row, repetition_time in zip(
        records.subjects, followup_rows, times, strict=True
    ):
        followup_phenotype = variables.catalog.clean_cells(record.row | followup_row)
        subject = Subject(
            subject_id=record.subject_id,
            scan=None,
            phenotype=variables.catalog.clean_cells(record.row),
            repetition_time=repetition_time,
            followup_phenotype=followup_phenotype if grouping.change else None,
        )
        subjects.append(builder.label_subject(subject, record))
    sampling = SamplingParameters(
        atlas=atlas,
        region_indices=tuple(range(len(atlas))),
        topology=Topology(),
        repetition_time=next(iter(cluster_repetition_times(times))),
        n_volumes=grouping.n_volumes or DEFAULT_VOLUME_COUNT,
    )
    return complete_cohort(exclude_unused_groups(subjects, grouping), variables, grouping, sampling)


def _list_rows(columns: Columns) -> list[dict[str, str]]:
    names = [normalize_column_name(name) for name in columns]
    return [
        {
            name: str(value)
            for name, value in zip(names, values, strict=True)
            if value is not None and str(value) not in ("", "nan")
        }
        for values in zip(*columns.values(), strict=True)
    ]
