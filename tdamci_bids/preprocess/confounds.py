"""Confound strategies: named sets of regressors, stored as TOML files."""

import tomllib
from pathlib import Path
from typing import NamedTuple

from tdamci_bids.errors import UsageError
from tdamci_bids.io.files import read_text

BUNDLED_STRATEGIES = {
    path.stem: path
    for path in sorted((Path(__file__).parents[1] / "data/confounds").glob("*.toml"))
}


class ConfoundStrategy(NamedTuple):
    """Regressors by fMRIPrep's column names, and a phrase for the methods text."""

    columns: tuple[str, ...]
    description: str


def read_confound_strategy(choice: str) -> ConfoundStrategy:
    """Read the bundled strategy named ``choice``, or the TOML file at that path."""
    if choice not in BUNDLED_STRATEGIES and not choice.endswith(".toml"):
        raise UsageError(
            f"--confounds must be {', '.join(BUNDLED_STRATEGIES)} or a .toml file, not {choice}"
        )
    path = BUNDLED_STRATEGIES.get(choice, Path(choice))
    try:
        document = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path}: not valid TOML ({error})") from error
    columns = document.get("columns")
    if not isinstance(columns, list) or not all(isinstance(name, str) for name in columns):
        raise UsageError(
            f'{path}: columns is {columns!r}; give a list, as in columns = ["csf", "trans_x"]'
        )
    return ConfoundStrategy(tuple(columns), str(document.get("description", ", ".join(columns))))
