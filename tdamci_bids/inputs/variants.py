"""Choose one atlas and one denoising variant for a whole dataset of ROI time series."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from tdamci_bids.atlas import DOSENBACH, find_bundled_atlas_label
from tdamci_bids.bids.atlases import ATLAS_ENTITIES, get_atlas_label
from tdamci_bids.bids.entities import get_natural_sort_key, get_scan_name, parse_entities
from tdamci_bids.errors import EmptySelectionError, UsageError


def group_by_atlas(paths: Sequence[Path]) -> dict[str, list[Path]]:
    """Group time-series files by their atlas's label.

    The label is the ``atlas`` or ``seg`` entity. If that does not tell the parcellations apart, it
    is followed by the other `ATLAS_ENTITIES`, as in ``Schaefer100``.
    """
    paths_by_name: dict[str, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for path in paths:
        entities = parse_entities(path)
        full_label = "".join(entities.get(key, "") for key in ATLAS_ENTITIES)
        paths_by_name[entities.get("atlas") or entities["seg"]][full_label].append(path)
    return {
        name if len(parcellations) == 1 else full_label: files
        for name, parcellations in sorted(paths_by_name.items())
        for full_label, files in parcellations.items()
    }


def select_atlas_label(
    bids_directory: Path, paths_by_label: dict[str, list[Path]], choice: str | None
) -> str:
    """Return the key of ``paths_by_label`` that the ``--atlas`` value ``choice`` selects."""
    labels = list(paths_by_label)
    if choice in labels:
        return str(choice)
    if choice and not Path(choice).suffix:
        matches = _match_atlas_name(paths_by_label, choice)
        if not matches:
            raise EmptySelectionError(
                f"{bids_directory}: no atlas {choice}; it has {', '.join(labels)}"
            )
    elif len(labels) == 1:
        matches = labels
    elif choice:
        matches = _match_lookup_table(paths_by_label, Path(choice))
    else:
        matches = _match_atlas_name(paths_by_label, DOSENBACH)
    if len(matches) != 1:
        raise UsageError(
            f"{bids_directory}: has the atlases {', '.join(labels)}; choose one with --atlas, by "
            "its label or by a lookup table that is called atlas-<label>_dseg.tsv"
        )
    return matches[0]


def _match_atlas_name(paths_by_label: dict[str, list[Path]], name: str) -> list[str]:
    """Return the labels whose entity is ``name``, or another spelling of that bundled atlas."""
    bundled_label = find_bundled_atlas_label(name)
    return [
        label
        for label, paths in paths_by_label.items()
        if name.casefold() in (label.casefold(), get_atlas_label(paths[0]).casefold())
        or (bundled_label and find_bundled_atlas_label(label) == bundled_label)
    ]


def _match_lookup_table(paths_by_label: dict[str, list[Path]], table_path: Path) -> list[str]:
    """Return the labels whose files have the atlas entities of ``table_path``."""
    table_entities = parse_entities(table_path)
    name = get_atlas_label(table_path)
    if name in paths_by_label:
        return [name]
    return [
        label
        for label in _match_atlas_name(paths_by_label, name)
        if all(
            table_entities.get(key, value) == value
            for key, value in parse_entities(paths_by_label[label][0]).items()
            if key in ATLAS_ENTITIES
        )
    ]


def list_competing_values(paths: Sequence[Path], entity: str) -> list[str]:
    """List the values of ``entity``, most frequent first, if any run has several; else none."""
    pairs = {(get_scan_name(path), parse_entities(path).get(entity, "")) for path in paths}
    if len(pairs) == len({scan_name for scan_name, _ in pairs}):
        return []
    counts = Counter(value for _, value in pairs)
    return sorted(counts, key=lambda value: (-counts[value], get_natural_sort_key(value)))


def check_single_variant(bids_directory: Path, paths: Sequence[Path]) -> None:
    """Raise `UsageError` if a run among ``paths`` has files that differ in ``desc`` or the like."""
    entities = {key for path in paths for key in parse_entities(path)}
    for entity in sorted(entities):
        if values := list_competing_values(paths, entity):
            variants = ", ".join(re.sub("-$", "-<none>", f"{entity}-{value}") for value in values)
            raise UsageError(
                f"{bids_directory}: the same run exists as {variants}; choose one with "
                f"{format_filter_hint(entity, values[0])}"
            )


def format_filter_hint(entity: str, value: str) -> str:
    """Format the option that selects the files whose ``entity`` is ``value``."""
    return f"a --bids-filter-file that holds {json.dumps({'bold': {entity: value or None}})}"
