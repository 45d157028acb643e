"""The Boutiques descriptor, derived from the declared options. ``python -m`` prints it."""

import json
import math
from pathlib import Path
from typing import Any

from tdamci_bids import __version__
from tdamci_bids.cli.parser import LEVELS, build_parser, format_option_help
from tdamci_bids.errors import TdamciError
from tdamci_bids.settings import OPTIONS, PRESETS
from tdamci_bids.settings.option import Option

_TYPE_NAMES = {bool: "Flag", int: "Number", float: "Number", Path: "File", str: "String"}
# A Boutiques File must exist, so a path that the command creates is a String.
_CREATED_PATH_OPTIONS = ("work_dir",)


def _build_input(name: str, type_name: str, description: str, flag: str | None) -> dict[str, Any]:
    """Describe one input; it is positional and required if ``flag`` is None."""
    entry: dict[str, Any] = {
        "id": name,
        "name": name,
        "type": type_name,
        "description": description,
        "value-key": f"[{name.upper()}]",
    }
    if flag:
        entry["command-line-flag"] = flag
    entry["optional"] = flag is not None
    return entry


def _build_option_input(option: Option) -> dict[str, Any]:
    type_name = "String" if option.name in _CREATED_PATH_OPTIONS else _TYPE_NAMES[option.value_type]
    entry = _build_input(option.name, type_name, format_option_help(option), option.flag)
    if option.choices:
        entry["value-choices"] = list(option.choices)
    elif type_name == "Number" and math.isfinite(option.minimum):
        entry["minimum"] = option.minimum
    if option.value_type is int:
        entry["integer"] = True
    if option.arity != "one":
        entry["list"] = True
    if option.arity == "pairs":
        entry |= {"min-list-entries": 2, "max-list-entries": 2}
    if option.min_values > 1:
        entry["min-list-entries"] = option.min_values
    if option.max_values is not None:
        entry["max-list-entries"] = option.max_values
    return entry


def _build_inputs() -> list[dict[str, Any]]:
    descriptions = {action.dest: str(action.help) for action in build_parser()._actions}

    def build_argument(name: str, type_name: str, flag: str | None = None) -> dict[str, Any]:
        return _build_input(name, type_name, descriptions[name], flag)

    return [
        build_argument("bids_dir", "File"),
        build_argument("output_dir", "String"),
        build_argument("analysis_level", "String") | {"value-choices": list(LEVELS)},
        build_argument("config_file", "File", "--config-file"),
        build_argument("preset", "String", "--preset") | {"value-choices": list(PRESETS)},
        *map(_build_option_input, OPTIONS.values()),
    ]


def _list_error_codes() -> list[dict[str, Any]]:
    descriptions = {1: "Some scans failed, and the others were processed."}
    for error_class in TdamciError.__subclasses__():
        descriptions.setdefault(error_class.exit_code, str(error_class.__doc__))
    return [{"code": code, "description": text} for code, text in sorted(descriptions.items())]


def build_descriptor() -> dict[str, Any]:
    """Build the descriptor of the ``tdamci`` command."""
    inputs = _build_inputs()
    return {
        "name": "tdamci",
        "description": build_parser().description,
        "tool-version": __version__,
        "schema-version": "0.5",
        "command-line": " ".join(["tdamci", *(entry["value-key"] for entry in inputs)]),
        "inputs": inputs,
        "output-files": [
            {"id": "derivatives", "name": "derivatives", "path-template": "[OUTPUT_DIR]"}
        ],
        "error-codes": _list_error_codes(),
        "tags": {"domain": ["neuroinformatics", "fmri"]},
    }


if __name__ == "__main__":
    print(json.dumps(build_descriptor(), indent=2))
