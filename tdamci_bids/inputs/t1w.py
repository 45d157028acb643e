"""Order a subject's T1w images, so that the whole-head image without contrast agent is first."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tdamci_bids import limits
from tdamci_bids.bids.entities import get_natural_sort_key, get_subject_id, parse_entities
from tdamci_bids.bids.sessions import estimate_session_times
from tdamci_bids.bids.sidecars import Metadata, SidecarIndex
from tdamci_bids.errors import TdamciError
from tdamci_bids.io.nifti import open_image

MIN_FIELD_OF_VIEW_MM = 120.0  # along every axis; an adult brain is at least this large
MAX_VOXEL_SIZE_MM = 3.5  # thicker slices are those of localizers and clinical 2-D scans

_UNSUITABLE_LABEL = re.compile(
    r"(?<!head)(?<!head.)neck|spine|spinal|cervical|locali[sz]|^loc\d*$|scout|survey|setter"
    r"|(?<!no)(?<!non)(?<!pre)(?<!no.)(?<!non.)(?<!pre.)(?:contrast|gad)|postcon|^(?:post)?gd$",
    re.IGNORECASE,
)
_NO_CONTRAST_AGENT = re.compile(r"no|pre|native|unenhanced|off|false|n/a|$", re.IGNORECASE)


class T1wCandidates:
    """The T1w images of one subject.

    Attributes
    ----------
    paths
        The images.
    sessions
        Their session labels; ``""`` stands for none.
    unsuitability_reasons
        For each image that is probably no plain T1w of the whole head, the evidence.
    """

    def __init__(
        self, bids_directory: Path, paths: Sequence[Path], sidecar_index: SidecarIndex
    ) -> None:
        self._bids_directory = bids_directory
        self.paths = tuple(paths)
        self.sessions = {_get_session(path) for path in paths}
        self.unsuitability_reasons: dict[Path, str] = {}
        if len(paths) > 1:
            for path in paths:
                if reason := _find_unsuitability_reason(path, sidecar_index):
                    self.unsuitability_reasons[path] = reason

    def rank_images(self, session: str) -> tuple[Path, ...]:
        """Return the images in the order in which to try them for a run of ``session``.

        Suitable images precede the others. Among those, the nearest session is first, the earlier
        of two, and then the name with the fewest entities.
        """
        labels = self.sessions | {session}
        times = dict.fromkeys(labels, 0.0)
        if len(labels) > 1:
            times = estimate_session_times(
                self._bids_directory, get_subject_id(self.paths[0]), labels
            )
        return tuple(
            sorted(
                self.paths,
                key=lambda path: (
                    path in self.unsuitability_reasons,
                    _get_session(path) != session,
                    abs(times[_get_session(path)] - times[session]),
                    times[_get_session(path)],
                    len(parse_entities(path)),
                    get_natural_sort_key(path.name),
                ),
            )
        )


def _get_session(path: Path) -> str:
    """Return the session label of ``path``, or an empty string."""
    return parse_entities(path).get("ses", "")


def _find_unsuitability_reason(path: Path, sidecar_index: SidecarIndex) -> str | None:
    """Return what the name, sidecars or header of ``path`` show against it, if anything."""
    try:
        fields = Metadata(path, sidecar_index.find_sidecars(path)).fields
    except TdamciError:  # registration does not read the sidecars of a T1w
        fields = {}
    labels = {key: str(value) for key, value in (parse_entities(path) | fields).items()}
    for key in ("ce", "ContrastBolusIngredient", "ContrastBolusAgent"):
        if not _NO_CONTRAST_AGENT.match(labels.get(key, "")):
            return f"its {key} is {labels[key]!r}"
    for key in ("acq", "rec", "SeriesDescription", "BodyPart", "BodyPartExamined"):
        if _UNSUITABLE_LABEL.search(labels.get(key, "")):
            return f"its {key} is {labels[key]!r}"
    return _find_geometry_error(path)


def _find_geometry_error(path: Path) -> str | None:
    """Return why the grid of the image ``path`` cannot resolve a whole brain, if it cannot."""
    try:
        image = open_image(path, limits.MAX_ANATOMICAL_VOXELS)
    except TdamciError as error:
        return str(error).removeprefix(f"{path}: ")
    voxel_size = np.linalg.norm(image.affine[:3, :3], axis=0)
    field_of_view = voxel_size * image.shape[:3]
    if field_of_view.min() < MIN_FIELD_OF_VIEW_MM:
        return f"it spans only {field_of_view.min():.0f} mm along one axis"
    if voxel_size.max() > MAX_VOXEL_SIZE_MM:
        return f"its slices are {voxel_size.max():.1f} mm apart"
    return None
