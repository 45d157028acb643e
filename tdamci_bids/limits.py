"""Input size limits, which are checked before any processing."""

from tdamci_bids.errors import InvalidDataError

MAX_VOLUMES = 5_000
MAX_REGIONS = 1_100
MAX_SUBJECTS = 10_000
MAX_BOLD_VOXELS = 256**3  # per volume
MAX_ANATOMICAL_VOXELS = 640**3
MAX_TEXT_BYTES = 200 * 2**20  # per table or time series file, decompressed


def check_limit(source: object, count: int, unit: str, limit: int) -> None:
    """Raise `InvalidDataError` if ``source`` has a ``count`` of ``unit`` above ``limit``."""
    if count > limit:
        raise InvalidDataError(f"{source}: {count:,} {unit} exceed the limit of {limit:,}")
