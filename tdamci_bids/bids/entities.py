"""Parse and build BIDS file names.

pybids is not used here: it drops the entities that it does not know, such as ``feature``, and is
slow to import.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from tdamci_bids.io.hashing import compute_hash

# The entities that identify an acquisition, in the standard's order.
SCAN_ENTITIES = ("sub", "ses", "task", "acq", "ce", "rec", "dir", "run")

_MAX_FILE_NAME_LENGTH = 100
_TRUNCATED_FILE_NAME_LENGTH = 80


def parse_entities(name: Path | str) -> dict[str, str]:
    """Return the ``key-value`` pairs of the file name or scan name ``name``."""
    parts = Path(name).name.partition(".")[0].split("_")
    return dict(part.split("-", 1) for part in parts if "-" in part)


def get_subject_id(name: Path | str) -> str:
    """Return the ``sub-<label>`` of the file name or scan name ``name``."""
    return f"sub-{parse_entities(name)['sub']}"


def get_suffix(path: Path) -> str:
    """Return the BIDS suffix of ``path``, such as ``bold``."""
    return path.name.partition(".")[0].rpartition("_")[2]


def build_scan_name(entities: Mapping[str, str]) -> str:
    """Join the acquisition's ``entities``, as in ``sub-01_ses-M000_task-rest_run-02``."""
    return "_".join(f"{key}-{entities[key]}" for key in SCAN_ENTITIES if key in entities)


def get_scan_name(path: Path) -> str:
    """Return the name of the acquisition that the file ``path`` belongs to."""
    return build_scan_name(parse_entities(path))


def get_datatype_directory(name: str, datatype: str) -> Path:
    """Return the relative directory of the scan ``name``, such as ``sub-01/ses-M000/func``."""
    entities = parse_entities(name)
    return Path(*(f"{key}-{entities[key]}" for key in ("sub", "ses") if key in entities), datatype)


def get_natural_sort_key(text: str) -> list[tuple[float, str]]:
    """Return a key by which ``ses-2`` precedes ``ses-10``, and a baseline session precedes both."""
    text = re.sub(r"(?i)ses-(bl|baseline|pre|sc|screening)(?=_|$)", r"ses- \1", text)
    pieces = re.split(r"([0-9]+)", text)  # the digits are at the odd indices
    return [(int(piece) if index % 2 else -1, piece) for index, piece in enumerate(pieces)]


def encode_file_name(text: str) -> str:
    """Encode ``text`` as one safe path component; different texts give different names."""
    name = re.sub(r"^\.", "%2E", quote(text, safe="+"))
    if len(name) <= _MAX_FILE_NAME_LENGTH:
        return name
    return f"{name[:_TRUNCATED_FILE_NAME_LENGTH]}{compute_hash(text)}"
