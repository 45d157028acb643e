"""Options that select the input scans."""

from dataclasses import dataclass
from pathlib import Path

from tdamci_bids.inputs.registry import list_input_types
from tdamci_bids.settings.option import Affects, declare_option


@dataclass(frozen=True)
class Selection:
    """Which scans to read."""

    participant_label: tuple[str, ...] = declare_option(
        (),
        "subjects to process, with or without 'sub-' (default: all)",
        aliases=("--participant_label",),
        metavar="LABEL",
        normalize=lambda label: label.removeprefix("sub-"),
        affects=Affects.COHORT,
    )
    session_label: tuple[str, ...] = declare_option(
        (),
        "sessions to use, with or without 'ses-' (default: all)",
        aliases=("--session_label",),
        metavar="LABEL",
        normalize=lambda label: label.removeprefix("ses-"),
        affects=Affects.COHORT,
    )
    task_id: str | None = declare_option(
        None,
        "the task to use (default: those that start with 'rest', or the only one)",
        aliases=("-t",),
        metavar="TASK",
        normalize=lambda label: label.removeprefix("task-"),
        affects=Affects.COHORT,
    )
    input_type: str | None = declare_option(
        None,
        "the input format (default: detected from the files)",
        list_choices=list_input_types,
        affects=Affects.SCANS,
    )
    bids_filter_file: Path | None = declare_option(
        None,
        "JSON with BIDS entities under 'bold' and 't1w' that files must have",
        metavar="FILE",
        affects=Affects.COHORT,
    )
    bids_database_dir: Path | None = declare_option(
        None,
        "an existing pybids index of the raw dataset",
        metavar="DIR",
        affects=Affects.NOTHING,
    )
    skip_bids_validation: bool = declare_option(
        False,
        "do not validate raw input",
        aliases=("--skip_bids_validator",),
        affects=Affects.NOTHING,
    )
