"""Association of BOLD runs with their field maps, by ``B0FieldIdentifier`` or ``IntendedFor``."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from tdamci_bids.bids.entities import (
    build_scan_name,
    get_natural_sort_key,
    get_subject_id,
    get_suffix,
    parse_entities,
)
from tdamci_bids.bids.ignore import build_ignore_filter
from tdamci_bids.bids.sidecars import Metadata, SidecarIndex
from tdamci_bids.errors import TdamciError


class FieldMapKind(StrEnum):
    """The kinds of field map that BIDS defines, in order of preference."""

    PEPOLAR = "pepolar"
    PHASE_DIFFERENCE = "phasediff"
    TWO_PHASES = "phases"
    DIRECT = "fieldmap"


_EPI_SUFFIXES = ("epi", "sbref", "bold")
# The suffixes that each gradient-echo kind needs, besides a magnitude image.
_PHASE_SUFFIXES = {
    FieldMapKind.PHASE_DIFFERENCE: ("phasediff",),
    FieldMapKind.TWO_PHASES: ("phase1", "phase2"),
    FieldMapKind.DIRECT: ("fieldmap",),
}
_MAGNITUDE_SUFFIXES = ("magnitude1", "magnitude", "magnitude2")


@dataclass(frozen=True)
class SourceImage:
    """An image, its sidecars, and their merged fields."""

    path: Path
    sidecars: tuple[Path, ...]
    fields: Mapping[str, Any] = field(repr=False, compare=False)

    def get_strings(self, name: str) -> list[str]:
        """Return the field ``name``, which BIDS allows to be a string or a list of strings."""
        value = self.fields.get(name)
        values = value if isinstance(value, list) else [value]
        return [item for item in values if isinstance(item, str)]


@dataclass(frozen=True)
class FieldMap:
    """The field map of one run.

    Attributes
    ----------
    kind
        None if the subject has field maps but none can be used for this run.
    images
        The EPI images; or the phase images or the field, followed by the magnitude image.
    skip_reason
        Why no field map can be used.
    """

    kind: FieldMapKind | None
    images: tuple[SourceImage, ...] = ()
    skip_reason: str | None = None

    @property
    def files(self) -> list[Path]:
        """The files on which the correction depends."""
        return [path for image in self.images for path in (image.path, *image.sidecars)]


def _get_session(path: Path) -> str | None:
    """Return the session label in the name of ``path``."""
    return parse_entities(path).get("ses")


def _is_intended_for(image: SourceImage, bold_path: Path) -> bool:
    """Return whether ``IntendedFor`` names any echo of the run, as a BIDS URI or relative path."""
    scan_name = build_scan_name(parse_entities(bold_path))
    targets = [Path(target.replace("\\", "/")) for target in image.get_strings("IntendedFor")]
    return any(
        get_suffix(target) == "bold" and build_scan_name(parse_entities(target)) == scan_name
        for target in targets
    )


def _group_images(associated: list[SourceImage], images: list[SourceImage]) -> Iterator[FieldMap]:
    """Yield the field maps of the ``associated`` images; ``images`` has their companions."""
    epis = [image for image in associated if get_suffix(image.path) in _EPI_SUFFIXES]
    for session in dict.fromkeys(_get_session(image.path) for image in epis):
        members = tuple(image for image in epis if _get_session(image.path) == session)
        yield FieldMap(FieldMapKind.PEPOLAR, members)
    for image in associated:
        entities = parse_entities(image.path)
        companions = {
            get_suffix(other.path): other
            for other in images
            if parse_entities(other.path) == entities
        }
        magnitude = next((s for s in _MAGNITUDE_SUFFIXES if s in companions), "magnitude")
        for kind, suffixes in _PHASE_SUFFIXES.items():
            if get_suffix(image.path) not in suffixes:
                continue
            required = (*suffixes, magnitude)
            if missing := [suffix for suffix in required if suffix not in companions]:
                yield FieldMap(None, (image,), f"{image.path.name} has no {missing[0]} image")
            else:
                yield FieldMap(kind, tuple(companions[suffix] for suffix in required))


def _compute_shim_distance(first: SourceImage, second: SourceImage) -> float:
    """Return the distance between two ``ShimSetting`` fields; infinity if either is unusable."""
    try:
        return math.dist(first.fields["ShimSetting"], second.fields["ShimSetting"])
    except KeyError, TypeError, ValueError:
        return math.inf


def _rank_fieldmap(fieldmap: FieldMap, bold: SourceImage) -> tuple[float, ...]:
    """Return a sort key: complete, of the run's session, with the closest shim, then by kind."""
    image = fieldmap.images[0]
    return (
        fieldmap.kind is None,
        _get_session(image.path) != _get_session(bold.path),
        _compute_shim_distance(image, bold),
        list(FieldMapKind).index(fieldmap.kind) if fieldmap.kind else 0,
    )


class FieldMapIndex:
    """The field maps of a raw dataset. Each subject's directories are listed once."""

    def __init__(self, bids_directory: Path, sidecar_index: SidecarIndex) -> None:
        self._bids_directory = bids_directory
        self._sidecar_index = sidecar_index
        self._is_ignored = build_ignore_filter(bids_directory)
        self._listings: dict[tuple[str, str], tuple[list[SourceImage], list[str]]] = {}

    def _read_image(self, path: Path) -> SourceImage:
        """Read the sidecars of ``path``."""
        sidecars = self._sidecar_index.find_sidecars(path)
        return SourceImage(path, sidecars, Metadata(path, sidecars).fields)

    def _list_images(self, subject_id: str, datatype: str) -> tuple[list[SourceImage], list[str]]:
        """Return a subject's images of ``datatype``, and the errors of unreadable sidecars."""
        if (subject_id, datatype) not in self._listings:
            directory = self._bids_directory / subject_id
            paths = [
                path
                for parent in (directory, *directory.glob("ses-*"))
                for path in parent.glob(f"{datatype}/sub-*")
                if path.name.endswith((".nii", ".nii.gz"))
                and parse_entities(path).get("part", "mag") == "mag"
                and not self._is_ignored(path)
            ]
            images, errors = [], []
            for path in sorted(paths, key=lambda path: get_natural_sort_key(path.name)):
                try:
                    images.append(self._read_image(path))
                except TdamciError as error:
                    errors.append(str(error))
            self._listings[subject_id, datatype] = images, errors
        return self._listings[subject_id, datatype]

    def _find_by_identifier(self, bold: SourceImage, images: list[SourceImage]) -> list[FieldMap]:
        """Return the field maps whose ``B0FieldIdentifier`` is in the run's ``B0FieldSource``."""
        fieldmaps: list[FieldMap] = []
        for identifier in bold.get_strings("B0FieldSource"):
            functional_images, _ = self._list_images(get_subject_id(bold.path), "func")
            members = [
                image
                for image in images + functional_images
                if identifier in image.get_strings("B0FieldIdentifier")
            ]
            fieldmaps += _group_images(members, images)
        return fieldmaps

    def find_fieldmap(self, bold_path: Path) -> FieldMap | None:
        """Return the field map of the run ``bold_path``; None if its session has no field maps.

        ``B0FieldSource`` takes precedence over ``IntendedFor``.
        """
        images, errors = self._list_images(get_subject_id(bold_path), "fmap")
        try:
            bold = self._read_image(bold_path)
        except TdamciError:  # reported when the run is processed
            return None
        fieldmaps = self._find_by_identifier(bold, images)
        if not fieldmaps:
            intended = [image for image in images if _is_intended_for(image, bold_path)]
            fieldmaps = list(_group_images(intended, images))
        if fieldmaps:
            return min(fieldmaps, key=lambda fieldmap: _rank_fieldmap(fieldmap, bold))
        if errors:
            return FieldMap(None, skip_reason=errors[0])
        has_fieldmaps = any(_get_session(image.path) == _get_session(bold_path) for image in images)
        if has_fieldmaps or bold.get_strings("B0FieldSource"):
            reason = "no field map is associated with the run by B0FieldIdentifier or IntendedFor"
            return FieldMap(None, skip_reason=reason)
        return None
