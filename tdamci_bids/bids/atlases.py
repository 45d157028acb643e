"""Find the lookup table of an atlas, and write and read the one in tdamci's derivatives."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tdamci_bids.atlas import BUNDLED_ATLASES, Atlas, find_bundled_atlas_label
from tdamci_bids.bids.entities import get_suffix, parse_entities
from tdamci_bids.bids.lookup_tables import read_lookup_table
from tdamci_bids.errors import InvalidDataError, MissingInputError, UsageError
from tdamci_bids.io.files import read_text
from tdamci_bids.io.hashing import compute_hash
from tdamci_bids.io.tsv import MISSING, unescape_cell, write_rows

# The entities that identify a parcellation.
ATLAS_ENTITIES = ("atlas", "seg", "scale")

_OUTPUT_COLUMNS = ["index", "name", "network", "x", "y", "z"]
_TABLE_EXTENSIONS = (".tsv", ".csv")
# Where datasets keep their lookup tables, in order of precedence.
_TABLE_DIRECTORIES = (
    "",
    "atlases/*/",
    "atlas*/",
    "tpl-*/",
    "tpl-*/anat/",
    "sourcedata/atlases/",
    "sourcedata/atlases/*/",
    "sub-*/*/",
)


def get_atlas_label(path: Path) -> str:
    """Return the BIDS label of the atlas in ``path``: its entity, or the letters of its name."""
    entities = parse_entities(path)
    stem = entities.get("atlas") or entities.get("seg") or path.name.partition(".")[0]
    return re.sub("[^A-Za-z0-9]", "", stem) or "custom"


def load_atlas(choice: str) -> Atlas:
    """Load the bundled atlas that ``choice`` names, or else the lookup table at that path."""
    if label := find_bundled_atlas_label(choice):
        return BUNDLED_ATLASES[label]()
    path = Path(choice).expanduser().absolute()
    if not path.suffix and not path.exists():
        raise MissingInputError(
            f"--atlas {choice}: no such file; the bundled atlases are {', '.join(BUNDLED_ATLASES)}"
        )
    return read_lookup_table(path, get_atlas_label(path))


def find_image_lookup_table(image_path: Path) -> Path:
    """Return the lookup table of the label image ``image_path``.

    It has the image's name, or by the inheritance principle a subset of its entities: in
    TemplateFlow, a table has no ``res``.
    """
    stem = image_path.name.removesuffix(".gz").removesuffix(".nii")
    for extension in _TABLE_EXTENSIONS:
        if (path := image_path.with_name(stem + extension)).exists():
            return path
    entities = parse_entities(image_path)
    required_keys = entities.keys() & {"atlas", "seg"}
    candidates = [
        path
        for directory in image_path.parents[:3]
        for extension in _TABLE_EXTENSIONS
        for path in sorted(directory.glob(f"[!.]*{extension}"))
        if get_suffix(path) == "dseg"
        and parse_entities(path).items() <= entities.items()
        and (required_keys & parse_entities(path).keys() or not required_keys)
    ]
    if candidates and entities:
        return max(candidates, key=lambda path: len(parse_entities(path)))
    # A user's own name for the image, beside the table as tdamci writes it.
    if (path := get_atlas_path(image_path.parent, get_atlas_label(image_path))).exists():
        return path
    raise MissingInputError(f"{image_path}: its lookup table {stem}.tsv is not beside it")


def load_dataset_atlas(bids_directory: Path, entities: Mapping[str, str], label: str) -> Atlas:
    """Load the lookup table that a dataset of ROI time series keeps for one of its atlases.

    Parameters
    ----------
    bids_directory
        The dataset.
    entities
        Those of a time-series file. The table that shares the most of them is taken.
    label
        The label to give the atlas.
    """
    name = entities.get("atlas") or entities["seg"]
    for directory in _TABLE_DIRECTORIES:
        paths = sorted(bids_directory.glob(f"{directory}[!.]*-{name}_*dseg.tsv"))
        if paths := _select_matching_tables(paths, entities):
            return _read_identical_tables(paths, label)
    if bundled_label := find_bundled_atlas_label(name):
        return replace(BUNDLED_ATLASES[bundled_label](), label=label)
    raise MissingInputError(
        f"{bids_directory}: has no atlas-{name}_dseg.tsv for these files; pass --atlas a lookup "
        "table with the columns index, name and network"
    )


def _select_matching_tables(paths: Sequence[Path], entities: Mapping[str, str]) -> list[Path]:
    """Return those of ``paths`` that contradict no `ATLAS_ENTITIES` and share the most entities."""
    shared_counts = {}
    for path in paths:
        table_entities = parse_entities(path)
        shared_keys = table_entities.keys() & entities.keys() & set(ATLAS_ENTITIES)
        if all(table_entities[key] == entities[key] for key in shared_keys):
            shared_counts[path] = len(table_entities.items() & entities.items())
    max_count = max(shared_counts.values(), default=0)
    best_paths = [path for path, count in shared_counts.items() if count == max_count]
    # A table with no other entities is inherited, and so precedes those of other parcellations.
    inherited = [path for path in best_paths if len(parse_entities(path)) == max_count]
    return inherited or best_paths


def _read_identical_tables(paths: Sequence[Path], label: str) -> Atlas:
    """Read the lookup tables at ``paths``, which must all have the same ROIs."""
    atlas = read_lookup_table(paths[0], label)
    for path in paths[1:]:
        other = read_lookup_table(path, label)
        if (other.names, other.networks) != (atlas.names, atlas.networks):
            raise UsageError(
                f"{paths[0]} and {path.name} differ, and both fit the atlas {label}; pass the "
                "right one as --atlas"
            )
    return atlas


def get_atlas_path(output_directory: Path, label: str) -> Path:
    """Return the path of the lookup table of the atlas ``label`` in ``output_directory``."""
    return output_directory / f"atlas-{label}_dseg.tsv"


def compute_atlas_hash(atlas: Atlas) -> str:
    """Compute a digest of the indices, names, networks and centers of ``atlas``."""
    centers = None if atlas.centers is None else atlas.centers.round(3).tolist()
    return compute_hash(atlas.indices, atlas.names, atlas.networks, centers)


def write_atlas(output_directory: Path, atlas: Atlas) -> None:
    """Write the lookup table of ``atlas`` into ``output_directory``."""
    centers = np.full((len(atlas), 3), np.nan) if atlas.centers is None else atlas.centers
    write_rows(
        get_atlas_path(output_directory, atlas.label),
        _OUTPUT_COLUMNS,
        zip(atlas.indices, atlas.names, atlas.networks, *centers.T, strict=True),
    )


def read_output_atlas(path: Path) -> Atlas:
    """Read the lookup table that `write_atlas` wrote to ``path``; any other format is an error."""
    try:
        header, *rows = csv.reader(io.StringIO(read_text(path), newline=""), delimiter="\t")
        if header != _OUTPUT_COLUMNS:
            raise ValueError(f"its columns are not {', '.join(_OUTPUT_COLUMNS)}")
        indices, names, networks, *axes = zip(*rows, strict=True)
        return Atlas(
            label=get_atlas_label(path),
            indices=tuple(map(int, indices)),
            names=tuple(map(unescape_cell, names)),
            networks=tuple(map(unescape_cell, networks)),
            centers=None if MISSING in axes[0] else np.array(axes, float).T,
        )
    except (ValueError, IndexError, csv.Error) as error:
        raise InvalidDataError(
            f"{path}: damaged or changed ({error}); run the participant level again"
        ) from error
