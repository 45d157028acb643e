"""The JSON sidecar that is written last, and marks a set of output files as complete."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tdamci_bids import __version__
from tdamci_bids.errors import TdamciError
from tdamci_bids.io.files import read_json, remove_partial_files, wrap_write_errors, write_json
from tdamci_bids.io.format_version import FORMAT_FIELD, FORMAT_VERSION, check_format_version


@dataclass(frozen=True)
class Manifest:
    """A JSON file that lists output files, and a hash of the inputs and settings behind them."""

    path: Path

    def read(self) -> dict[str, Any]:
        """Read the fields, in the format in which they were stored."""
        return check_format_version(read_json(self.path), self.path)

    def is_current(self, input_hash: str) -> bool:
        """Return whether it records ``input_hash``, and every listed file has its listed size."""
        try:
            fields = self.read()
            return fields["MadeFrom"] == input_hash and all(
                (self.path.parent / name).stat().st_size == size
                for name, size in fields["Outputs"].items()
            )
        except TdamciError, OSError:
            return False

    def invalidate(self, input_hash: str | None = None) -> None:
        """Remove the manifest and then its files, unless it records ``input_hash``.

        In that case a concurrent job may have just written them, and they will only be replaced
        by identical files.
        """
        remove_partial_files(self.path.parent)
        try:
            fields = self.read()
        except TdamciError:
            fields = {"MadeFrom": None, "Outputs": {}}
        if input_hash is None or fields["MadeFrom"] != input_hash:
            self.remove_files([self.path.name, *fields["Outputs"]])

    def remove_files(self, names: Iterable[str]) -> None:
        """Remove the files with these relative ``names``, but none outside the directory."""
        for name in names:
            if not name.startswith("/") and ".." not in Path(name).parts:
                with wrap_write_errors(self.path.parent / name):
                    (self.path.parent / name).unlink(missing_ok=True)

    def write(self, input_hash: str, paths: Iterable[Path], fields: Mapping[str, Any]) -> None:
        """Write ``fields``, ``input_hash`` and the sizes of ``paths``, which must all exist."""
        sizes = {str(path.relative_to(self.path.parent)): path.stat().st_size for path in paths}
        manifest_fields = {
            "SoftwareVersion": __version__,
            FORMAT_FIELD: FORMAT_VERSION,
            "MadeFrom": input_hash,
            "Outputs": sizes,
        }
        write_json(self.path, {**fields, **manifest_fields})
