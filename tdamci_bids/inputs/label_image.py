"""Load the atlas for BOLD images, and check a label image against its lookup table."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from tdamci_bids.atlas import DOSENBACH, Atlas
from tdamci_bids.bids.atlases import find_image_lookup_table, get_atlas_label, load_atlas
from tdamci_bids.bids.entities import parse_entities
from tdamci_bids.bids.lookup_tables import read_lookup_table
from tdamci_bids.errors import InvalidDataError
from tdamci_bids.io.files import check_file_exists
from tdamci_bids.io.nifti import read_volume
from tdamci_bids.preprocess.image import Image
from tdamci_bids.preprocess.template import MNI152_TO_2009

log = logging.getLogger("tdamci")

MAX_ROUNDING_ERROR = 0.25
_MAX_LISTED_LABELS = 10


def load_image_atlas(choice: str | None) -> Atlas:
    """Load the ``--atlas`` value ``choice``: a bundled atlas, coordinates, or a label image."""
    choice = choice or DOSENBACH
    if not choice.endswith((".nii", ".nii.gz")):
        atlas = load_atlas(choice)
        if atlas.centers is None:
            raise InvalidDataError(f"{choice}: each ROI needs x, y and z, in MNI152 millimeters")
        return atlas
    image_path = Path(choice).absolute()
    check_file_exists(image_path)
    table_path = find_image_lookup_table(image_path)
    atlas = replace(read_lookup_table(table_path, get_atlas_label(image_path)), image=image_path)
    _check_labels(atlas, table_path)
    log.info("Lookup table of %s: %s.", image_path.name, table_path)
    return atlas


def read_label_image(atlas: Atlas) -> Image:
    """Read ``atlas.image`` with integer values, and with an affine to MNI152NLin6Asym.

    An image whose ``tpl`` or ``space`` entity names a 2009 template is moved by the offset between
    the templates. Any other image is taken to be in MNI152NLin6Asym.
    """
    assert atlas.image is not None
    image = read_volume(atlas.image)
    values = np.unique(image.data)
    labels = np.unique(np.rint(values))
    # scl_slope shifts each label by one amount, whereas interpolation gives it many values.
    if len(values) > len(labels) and np.abs(values - np.rint(values)).max() > MAX_ROUNDING_ERROR:
        raise InvalidDataError(
            f"{atlas.image}: has {len(values)} distinct values, which are not integer labels; use "
            "a discrete atlas, and resample it with nearest-neighbor interpolation"
        )
    entities = parse_entities(atlas.image)
    affine = image.affine
    if "2009" in entities.get("space", entities.get("tpl", "")):
        affine = np.linalg.inv(MNI152_TO_2009) @ affine
    return Image(np.rint(image.data), affine)


def _check_labels(atlas: Atlas, table_path: Path) -> None:
    """Check that the table at ``table_path`` has a row for every label of ``atlas.image``."""
    image_labels = {int(value) for value in np.unique(read_label_image(atlas).data)} - {0}
    if not image_labels:
        raise InvalidDataError(f"{atlas.image}: has no voxel with a label other than 0")
    unlisted_labels = image_labels.difference(atlas.indices)
    if 0 in atlas.indices:
        raise InvalidDataError(
            f"{atlas.image}: its labels run from {min(image_labels)} to {max(image_labels)} and 0 "
            f"is the background, but {table_path.name} gives the index 0 to "
            f"{atlas.names[atlas.indices.index(0)]!r}; give each ROI its value in the image"
        )
    if unlisted_labels:
        raise InvalidDataError(
            f"{atlas.image}: {table_path.name} has no row for the labels "
            f"{_format_labels(unlisted_labels)}; add the rows, or correct its index column"
        )
    if absent_labels := set(atlas.indices) - image_labels:
        log.warning(
            "%s has no voxel with the labels %s; those ROIs are missing in every scan.",
            atlas.image,
            _format_labels(absent_labels),
        )


def _format_labels(labels: Iterable[int]) -> str:
    """Format the lowest of ``labels``, and the number of the others."""
    ordered = sorted(labels)
    text = ", ".join(map(str, ordered[:_MAX_LISTED_LABELS]))
    remaining_count = len(ordered) - _MAX_LISTED_LABELS
    return f"{text} and {remaining_count} more" if remaining_count > 0 else text
