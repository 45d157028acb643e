"""The settings of a run, merged from a preset, a config file and the command line."""

import math
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from tdamci_bids.errors import MissingInputError, UsageError
from tdamci_bids.settings.execution import Execution
from tdamci_bids.settings.grouping import Grouping
from tdamci_bids.settings.inference import Inference
from tdamci_bids.settings.option import Affects, Option, list_options
from tdamci_bids.settings.preprocessing import Preprocessing
from tdamci_bids.settings.selection import Selection
from tdamci_bids.settings.topology import Topology

SETTINGS_FORMAT_VERSION = 2
PRESETS = {path.stem: path for path in (Path(__file__).parents[1] / "data/presets").glob("*.toml")}
SECTIONS: dict[str, Any] = {
    "selection": Selection,
    "preprocessing": Preprocessing,
    "topology": Topology,
    "grouping": Grouping,
    "inference": Inference,
    "execution": Execution,
}
OPTIONS: dict[str, Option] = {
    option.name: option for section in SECTIONS.values() for option in list_options(section)
}


@dataclass(frozen=True)
class Settings:
    """The arguments of a run. ``explicit`` names the options that the user, not a preset, set."""

    bids_dir: Path
    output_dir: Path
    selection: Selection
    preprocessing: Preprocessing
    topology: Topology
    grouping: Grouping
    inference: Inference
    execution: Execution
    preset: str | None
    explicit: frozenset[str]

    @property
    def work_dir(self) -> Path:
        """The directory of intermediate files."""
        return self.execution.work_dir or self.output_dir / ".work"

    @property
    def preset_overrides(self) -> list[str]:
        """The flags whose values differ from those of the preset."""
        preset_values = read_config(PRESETS[self.preset]) if self.preset else {}
        values = get_plain_values(*(getattr(self, section) for section in SECTIONS))
        return [
            OPTIONS[name].flag for name, value in preset_values.items() if values[name] != value
        ]


def make_settings(
    bids_dir: Path, output_dir: Path, preset: str | None = None, **options: Any
) -> Settings:
    """Validate the arguments of a run.

    Parameters
    ----------
    bids_dir, output_dir
        The positional arguments of ``tdamci``.
    preset
        A key of `PRESETS`.
    **options
        Values by option name. They take precedence over those of the preset.
    """
    if unknown_names := options.keys() - OPTIONS.keys():
        raise UsageError(f"unknown option {min(unknown_names)!r}")
    if preset is not None and preset not in PRESETS:
        raise UsageError(f"--preset must be one of {', '.join(PRESETS)}, not {preset!r}")
    values = (read_config(PRESETS[preset]) if preset else {}) | options
    settings = Settings(
        bids_dir.resolve(),
        output_dir.resolve(),
        preset=preset,
        explicit=frozenset(options),
        **{name: build_section(section, values) for name, section in SECTIONS.items()},
    )
    settings.topology.check_rips_engine()
    return settings


def build_section[T](section: type[T], values: Mapping[str, Any]) -> T:
    """Instantiate ``section`` from those ``values`` that belong to it, with defaults elsewhere."""
    options = [option for option in list_options(section) if option.name in values]
    return section(**{option.name: option.convert(values[option.name]) for option in options})


def get_plain_values(*sections: Any, affecting: Affects | None = None) -> dict[str, Any]:
    """Return option values in the types of JSON and TOML, omitting those that are None.

    Parameters
    ----------
    *sections
        Instances of the classes in `SECTIONS`.
    affecting
        Keep only the options that affect at least one of these results, as for a cache key.
    """
    return {
        option.name: _convert_to_plain(getattr(section, option.name))
        for section in sections
        for option in list_options(section)
        if getattr(section, option.name) is not None
        and (affecting is None or option.affects & affecting)
    }


def _convert_to_plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_convert_to_plain(item) for item in value]
    return str(value) if isinstance(value, Path) or value == math.inf else value


def migrate_format_1_options(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the current option values that mean what ``values`` meant in format 1.

    A section that has no option in ``values`` is left out, and other keys are kept.
    """
    migrated = dict(values)
    for section in SECTIONS.values():
        options = list(list_options(section))
        if not any(option.name in values for option in options):
            continue
        for option in options:
            if option.from_format_1:
                stored = option.convert(values.get(option.name, option.default))
                migrated[option.name] = _convert_to_plain(option.from_format_1(stored))
    return migrated


def read_config(path: Path) -> dict[str, Any]:
    """Read option values by name from a TOML file, flat or in sections.

    A file with a ``format_version`` was stored by tdamci: it is migrated to the current format,
    and its actions, such as ``overwrite``, are ignored.
    """
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise MissingInputError(f"{path}: cannot be read ({error.strerror})") from error
    except ValueError as error:
        raise UsageError(f"{path}: not valid TOML ({error})") from error
    format_version = document.pop("format_version", None)
    if format_version is None:
        return _flatten_sections(document, path)
    if format_version not in range(1, SETTINGS_FORMAT_VERSION + 1):
        raise UsageError(
            f"{path}: has format_version {format_version!r}, and this release reads versions 1 to "
            f"{SETTINGS_FORMAT_VERSION}; upgrade tdamci"
        )
    values = _remove_actions(_flatten_sections(document, path))
    return migrate_format_1_options(values) if format_version == 1 else values


def _flatten_sections(document: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """Merge the tables of ``document``, and reject unknown option names."""
    values = {}
    for key, entry in document.items():
        table = entry if isinstance(entry, dict) else {key: entry}
        for name, value in table.items():
            if name.replace("-", "_") not in (*OPTIONS, "preset"):
                raise UsageError(f"{path}: unknown option {name!r}; see tdamci --help")
            values[name.replace("-", "_")] = value
    return values


def _remove_actions(values: Mapping[str, Any]) -> dict[str, Any]:
    action_names = {option.name for option in OPTIONS.values() if option.is_action}
    return {name: value for name, value in values.items() if name not in action_names}


def format_toml(settings: Settings, *section_names: str) -> str:
    """Format the named sections, without their actions, as a file for ``--config-file``."""
    document: dict[str, Any] = {"format_version": SETTINGS_FORMAT_VERSION}
    if settings.preset:
        document["preset"] = settings.preset
    for name in section_names:
        document[name] = _remove_actions(get_plain_values(getattr(settings, name)))
    return tomli_w.dumps(document)
