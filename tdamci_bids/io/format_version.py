"""The format version of stored JSON documents."""

from pathlib import Path
from typing import Any

from tdamci_bids.errors import InvalidDataError

FORMAT_FIELD = "TdamciFormatVersion"
FORMAT_VERSION = 2


def check_format_version(document: dict[str, Any], path: Path) -> dict[str, Any]:
    """Return ``document``, read from ``path``, if its format is the current one or an earlier one.

    The caller migrates a document whose ``FORMAT_FIELD`` is below ``FORMAT_VERSION``.
    """
    if FORMAT_FIELD not in document:
        raise InvalidDataError(f"{path}: has no {FORMAT_FIELD}, so it was not written by tdamci")
    if document[FORMAT_FIELD] not in range(1, FORMAT_VERSION + 1):
        raise InvalidDataError(
            f"{path}: has format version {document[FORMAT_FIELD]!r}, and this release reads "
            f"versions 1 to {FORMAT_VERSION}; upgrade tdamci"
        )
    return document
