"""Apply a raw dataset's ``.bidsignore``."""

from collections.abc import Callable
from pathlib import Path

from tdamci_bids.errors import InvalidDataError
from tdamci_bids.io.files import read_text


def build_ignore_filter(bids_directory: Path) -> Callable[[Path], bool]:
    """Return a function that is True for the paths that ``bids_directory/.bidsignore`` lists.

    The patterns are those of ``.gitignore``. Apply them to raw datasets only: a derivative lists
    its main outputs there, because the standard does not cover them.
    """
    ignore_file = bids_directory / ".bidsignore"
    if not ignore_file.is_file():
        return lambda _path: False
    from pathspec import GitIgnoreSpec

    try:
        patterns = GitIgnoreSpec.from_lines(read_text(ignore_file).splitlines())
    except ValueError as error:
        raise InvalidDataError(f"{ignore_file}: {error}; correct that line") from error
    return lambda path: patterns.match_file(path.relative_to(bids_directory))
