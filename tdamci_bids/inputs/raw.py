"""Find the scans of a raw BIDS dataset.

The directories are listed directly, because importing pybids takes far longer than that listing.
pybids only reads ``--bids-database-dir``.
"""

import os
from collections import defaultdict
from pathlib import Path

from tdamci_bids.bids.entities import get_scan_name, get_subject_id, get_suffix, parse_entities
from tdamci_bids.bids.fieldmaps import FieldMapIndex
from tdamci_bids.bids.ignore import build_ignore_filter
from tdamci_bids.bids.query import (
    build_entity_filter,
    list_datatype_files,
    list_subject_directories,
    select_runs,
)
from tdamci_bids.bids.sidecars import SidecarIndex
from tdamci_bids.errors import EmptySelectionError, MissingInputError
from tdamci_bids.inputs.base import Dataset, Scan, Source
from tdamci_bids.inputs.label_image import load_image_atlas
from tdamci_bids.inputs.registry import RAW
from tdamci_bids.inputs.t1w import T1wCandidates
from tdamci_bids.settings import Selection, Settings

_SUFFIX_BY_DATATYPE = {"anat": "T1w", "func": "bold"}
_EXTENSIONS = (".nii", ".nii.gz")


def find_raw_scans(settings: Settings) -> Dataset:
    """Find the selected magnitude BOLD runs, each with its subject's T1w images."""
    bids_directory = settings.bids_dir
    atlas = load_image_atlas(settings.preprocessing.atlas)
    sidecar_index = SidecarIndex(bids_directory)
    all_images = _list_images(bids_directory, settings.selection)
    is_ignored = build_ignore_filter(bids_directory)
    images = [path for path in all_images if not is_ignored(path)]
    notes = []
    if len(images) < len(all_images):
        notes.append(f"Skipped {len(all_images) - len(images)} images that .bidsignore lists.")
    candidates = _collect_t1w_candidates(images, settings, sidecar_index)
    notes += _describe_deprioritized_t1ws(candidates)
    if settings.preprocessing.anat_only:
        return Dataset(RAW, atlas, (), _select_session_t1ws(candidates, settings), tuple(notes))

    bold_files = [path for path in images if get_suffix(path) == "bold"]
    description = "BOLD runs" if images == all_images else "BOLD runs outside .bidsignore"
    sources_by_scan = defaultdict(list)
    for path in select_runs(bids_directory, bold_files, settings.selection, description):
        sources_by_scan[get_scan_name(path)].append(Source(path, sidecar_index.find_sidecars(path)))
    fieldmap_index = FieldMapIndex(bids_directory, sidecar_index)
    use_fieldmaps = "fieldmaps" not in settings.preprocessing.ignore
    scans = []
    for name, sources in sources_by_scan.items():
        subject_candidates = candidates.get(get_subject_id(name))
        session = parse_entities(name).get("ses", "")
        scans.append(
            Scan(
                sources=tuple(sources),
                t1ws=subject_candidates.rank_images(session) if subject_candidates else (),
                fieldmap=fieldmap_index.find_fieldmap(sources[0].path) if use_fieldmaps else None,
                error_message=_describe_duplicate_run(sources),
            )
        )
    preferred_t1ws = dict.fromkeys(scan.t1w for scan in scans if scan.t1w)
    return Dataset(RAW, atlas, tuple(scans), tuple(preferred_t1ws), tuple(notes))


def _list_images(bids_directory: Path, selection: Selection) -> list[Path]:
    """List the magnitude T1w and BOLD images of the subjects in ``selection``."""
    subject_directories = list_subject_directories(bids_directory, selection)
    if selection.bids_database_dir:
        subject_ids = {directory.name for directory in subject_directories}
        relative_paths = _query_database(selection.bids_database_dir)
        paths = [bids_directory / path for path in relative_paths if path.parts[0] in subject_ids]
    else:
        paths = [
            path
            for datatype, suffix in _SUFFIX_BY_DATATYPE.items()
            for path in list_datatype_files(subject_directories, datatype, f"*_{suffix}.nii*")
        ]
    return [
        path
        for path in sorted(paths)
        if path.name.startswith("sub-")
        and path.name.endswith(_EXTENSIONS)
        and _SUFFIX_BY_DATATYPE.get(path.parent.name) == get_suffix(path)
        and parse_entities(path).get("part", "mag") == "mag"
    ]


def _query_database(database_directory: Path) -> list[Path]:
    """Return the relative paths of the T1w and BOLD images in a pybids index."""
    from bids.layout import BIDSLayout

    if not (database_directory / "layout_index.sqlite").exists():
        raise MissingInputError(
            f"{database_directory}: holds no pybids index; make one with 'pybids layout'"
        )
    layout = BIDSLayout.load(database_directory)
    files = layout.get(suffix=list(_SUFFIX_BY_DATATYPE.values()), extension=list(_EXTENSIONS))
    return [Path(os.path.relpath(file.path, layout.root)) for file in files]


def _collect_t1w_candidates(
    images: list[Path], settings: Settings, sidecar_index: SidecarIndex
) -> dict[str, T1wCandidates]:
    """Group the selected T1w files among ``images`` by subject id."""
    if "t1w" in settings.preprocessing.ignore:
        return {}
    is_selected = build_entity_filter(settings.selection, "t1w")
    paths_by_subject = defaultdict(list)
    for path in images:
        if get_suffix(path) == "T1w" and is_selected(path):
            paths_by_subject[get_subject_id(path)].append(path)
    return {
        subject_id: T1wCandidates(settings.bids_dir, paths, sidecar_index)
        for subject_id, paths in paths_by_subject.items()
    }


def _describe_deprioritized_t1ws(candidates: dict[str, T1wCandidates]) -> list[str]:
    """Return a note for each T1w that is tried after its subject's other T1w images."""
    return [
        f"{path.name} is tried after the subject's other T1w images: {reason}."
        for subject_candidates in candidates.values()
        if len(subject_candidates.unsuitability_reasons) < len(subject_candidates.paths)
        for path, reason in subject_candidates.unsuitability_reasons.items()
    ]


def _select_session_t1ws(
    candidates: dict[str, T1wCandidates], settings: Settings
) -> tuple[Path, ...]:
    """Return the preferred T1w of each selected session that has a T1w."""
    requested_sessions = settings.selection.session_label
    t1ws = dict.fromkeys(
        subject_candidates.rank_images(session)[0]
        for subject_candidates in candidates.values()
        for session in sorted(subject_candidates.sessions)
        if not requested_sessions or session in requested_sessions
    )
    if not t1ws:
        raise EmptySelectionError(
            f"{settings.bids_dir}: found no T1w for the selected subjects and sessions"
        )
    return tuple(t1ws)


def _describe_duplicate_run(sources: list[Source]) -> str | None:
    """Return an error message if two ``sources`` of one run are not different echoes."""
    echoes = {parse_entities(source.path).get("echo") for source in sources}
    if len(echoes) == len(sources):
        return None
    return f"{sources[0].path} and {sources[1].path.name} are the same run; remove one"
