"""Select a dataset's files by subject, session, task and other entities."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from tdamci_bids import limits
from tdamci_bids.bids.entities import get_natural_sort_key, parse_entities
from tdamci_bids.errors import EmptySelectionError, UsageError
from tdamci_bids.io.files import read_json
from tdamci_bids.settings import Selection

# Filter files use pybids' names of the entities.
_ENTITY_KEYS = {
    "subject": "sub",
    "session": "ses",
    "acquisition": "acq",
    "ceagent": "ce",
    "reconstruction": "rec",
    "direction": "dir",
    "resolution": "res",
    "segmentation": "seg",
}


def list_subject_directories(bids_directory: Path, selection: Selection) -> list[Path]:
    """List the ``sub-*`` directories of ``selection.participant_label``; all by default."""
    if not selection.participant_label:
        directories = sorted(path for path in bids_directory.glob("sub-*") if path.is_dir())
        limits.check_limit(bids_directory, len(directories), "subjects", limits.MAX_SUBJECTS)
        return directories
    directories = [bids_directory / f"sub-{label}" for label in selection.participant_label]
    missing_names = [
        path.name for path in directories if path.parent != bids_directory or not path.is_dir()
    ]
    if missing_names:
        raise EmptySelectionError(f"{bids_directory}: has no {', '.join(missing_names)}")
    return directories


def list_datatype_files(
    subject_directories: Iterable[Path], datatype: str, pattern: str
) -> list[Path]:
    """List the files that match the glob ``pattern`` in every session's ``datatype`` directory."""
    return [
        path
        for subject_directory in subject_directories
        for directory in (subject_directory, *subject_directory.glob("ses-*"))
        for path in directory.glob(f"{datatype}/{pattern}")
    ]


def list_functional_files(subject_directories: Iterable[Path], pattern: str) -> list[Path]:
    """List the files that match the glob ``pattern`` in every session's ``func`` directory."""
    return list_datatype_files(subject_directories, "func", pattern)


def build_entity_filter(selection: Selection, key: str) -> Callable[[Path], bool]:
    """Return a predicate for the entry ``key`` (``bold`` or ``t1w``) of ``--bids-filter-file``."""
    filters = read_json(selection.bids_filter_file) if selection.bids_filter_file else {}
    entry = filters.get(key, {})
    if not isinstance(entry, Mapping):
        raise UsageError(
            f"{selection.bids_filter_file}: '{key}' must map entities to values, not be {entry!r}"
        )
    allowed_values = {
        _ENTITY_KEYS.get(entity) or str(entity): values if isinstance(values, list) else [values]
        for entity, values in entry.items()
        if entity not in ("datatype", "suffix", "extension")
    }

    def is_selected(path: Path) -> bool:
        entities = parse_entities(path)
        return all(
            any(_is_matching_value(entities.get(entity), value) for value in values)
            for entity, values in allowed_values.items()
        )

    return is_selected


def _is_matching_value(actual: str | None, expected: object) -> bool:
    """Return whether the entity value ``actual`` matches ``expected``; None means absent."""
    if actual is None or expected is None:
        return actual is expected
    if isinstance(expected, int):
        return actual.isdigit() and int(actual) == expected
    return expected in ("*", actual)


def select_runs(
    bids_directory: Path, files: Sequence[Path], selection: Selection, description: str
) -> list[Path]:
    """Filter functional files by ``--bids-filter-file``, session and task.

    Parameters
    ----------
    bids_directory
        The dataset, for error messages.
    files
        The functional files of the selected subjects.
    selection
        The options to apply.
    description
        What ``files`` are, such as ``"BOLD runs"``, for error messages.

    Returns
    -------
    list of Path
        At least one file, in natural order.
    """
    if not files:
        raise EmptySelectionError(
            f"{bids_directory}: found no {description} for the selected subjects"
        )
    selected = list(filter(build_entity_filter(selection, "bold"), files))
    if not selected:
        raise EmptySelectionError(
            f"{selection.bids_filter_file}: none of the {len(files)} {description} passes it"
        )
    if selection.session_label:
        selected = _select_sessions(bids_directory, selected, selection.session_label)
    available_tasks = {parse_entities(path).get("task", "") for path in selected}
    tasks = _select_tasks(bids_directory, available_tasks, selection.task_id)
    selected = [path for path in selected if parse_entities(path).get("task", "") in tasks]
    return sorted(selected, key=lambda path: get_natural_sort_key(path.name))


def _select_sessions(bids_directory: Path, files: list[Path], labels: Sequence[str]) -> list[Path]:
    """Return the ``files`` of the sessions ``labels``; there must be one."""
    selected = [path for path in files if parse_entities(path).get("ses") in labels]
    if not selected:
        available = sorted({parse_entities(path).get("ses", "none") for path in files})
        raise EmptySelectionError(
            f"{bids_directory}: no session {', '.join(labels)}; "
            f"the sessions are {', '.join(available)}"
        )
    return selected


def _select_tasks(bids_directory: Path, available: set[str], requested: str | None) -> set[str]:
    """Return the ``requested`` task, else the resting-state tasks, else the only task."""
    task_list = ", ".join(sorted(available))
    if requested is not None:
        if requested not in available:
            raise EmptySelectionError(
                f"{bids_directory}: no task {requested}; the tasks are {task_list}"
            )
        return {requested}
    resting_tasks = {task for task in available if task.casefold().startswith("rest")}
    if not resting_tasks and len(available) > 1:
        raise EmptySelectionError(
            f"{bids_directory}: no resting-state run; choose among {task_list} with --task-id"
        )
    return resting_tasks or available
