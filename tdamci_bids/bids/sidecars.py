"""Collect a file's metadata by the BIDS inheritance principle."""

from pathlib import Path
from typing import Any

from tdamci_bids.bids.entities import get_suffix, parse_entities
from tdamci_bids.errors import InvalidDataError
from tdamci_bids.io.files import read_json

MAX_REPETITION_TIME = 30.0  # seconds; a larger value is taken for milliseconds


class SidecarIndex:
    """The JSON sidecars under ``bids_directory``. Each directory is listed once."""

    def __init__(self, bids_directory: Path) -> None:
        self._bids_directory = bids_directory
        self._listings: dict[Path, list[Path]] = {}

    def find_sidecars(self, path: Path) -> tuple[Path, ...]:
        """Return the sidecars that apply to ``path``, the most specific last."""
        entities = parse_entities(path).items()
        suffix = get_suffix(path)
        sidecars: list[Path] = []
        for directory in reversed(path.relative_to(self._bids_directory).parents):
            applicable = [
                sidecar
                for sidecar in self._list_sidecars(directory)
                if get_suffix(sidecar) == suffix and parse_entities(sidecar).items() <= entities
            ]
            sidecars += sorted(applicable, key=lambda sidecar: len(parse_entities(sidecar)))
        return tuple(sidecars)

    def _list_sidecars(self, directory: Path) -> list[Path]:
        """List the JSON files in the relative ``directory``."""
        if directory not in self._listings:
            self._listings[directory] = sorted(
                (self._bids_directory / directory).glob("[!.]*.json")
            )
        return self._listings[directory]


class Metadata:
    """The merged sidecars of a data file.

    Attributes
    ----------
    file
        The data file.
    fields
        The value of each field; a later sidecar overrides an earlier one.
    source
        The sidecar that gave each field.
    """

    def __init__(self, file: Path, sidecars: tuple[Path, ...]) -> None:
        self.file = file
        self.fields: dict[str, Any] = {}
        self.source: dict[str, Path] = {}
        for sidecar in sidecars:
            fields = read_json(sidecar)
            self.fields |= fields
            self.source |= dict.fromkeys(fields, sidecar)

    def get_repetition_time(self) -> float:
        """Return the repetition time in seconds, from RepetitionTime or SamplingFrequency."""
        for field in ("RepetitionTime", "SamplingFrequency"):
            if self.fields.get(field) not in (None, "TR"):
                return self._convert_to_seconds(field)
        if "VolumeTiming" in self.fields:
            raise InvalidDataError(
                f"{self.source['VolumeTiming']}: has VolumeTiming and no RepetitionTime; "
                "the delay embedding needs evenly spaced volumes"
            )
        raise InvalidDataError(f"{self.file}: no sidecar gives its RepetitionTime; add one")

    def _convert_to_seconds(self, field: str) -> float:
        """Return the repetition time that ``field`` gives, after checking its range."""
        value = self.fields[field]
        if isinstance(value, bool) or not isinstance(value, int | float) or not value > 0:
            raise InvalidDataError(
                f"{self.source[field]}: {field} is {value!r}; it must be a positive number"
            )
        # HALFpipe, whose files have a feature entity, stores seconds under SamplingFrequency.
        is_frequency = field == "SamplingFrequency" and "feature" not in parse_entities(self.file)
        repetition_time = float(1 / value if is_frequency else value)
        if repetition_time > MAX_REPETITION_TIME:
            raise InvalidDataError(
                f"{self.source[field]}: {field} is {value}, which gives a repetition time above "
                f"{MAX_REPETITION_TIME:g} s; BIDS uses seconds and hertz, not milliseconds"
            )
        return repetition_time
