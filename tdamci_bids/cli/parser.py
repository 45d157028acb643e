"""The ``tdamci`` command line, derived from the declared options."""

import argparse
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tdamci_bids import __version__
from tdamci_bids.settings import PRESETS, SECTIONS, Settings, make_settings, read_config
from tdamci_bids.settings.option import Option, list_options

LEVELS = ("participant", "group")


def build_parser() -> argparse.ArgumentParser:
    """Build the parser. An option that is not given is absent from the parsed namespace."""
    parser = argparse.ArgumentParser(
        prog="tdamci",
        usage="%(prog)s BIDS_DIR OUTPUT_DIR {participant,group} [options]",
        description="Compare groups by the topology of their resting-state fMRI.",
        argument_default=argparse.SUPPRESS,
    )
    parser.add_argument(
        "bids_dir", type=Path, help="raw BIDS dataset, fMRIPrep output or ROI time series"
    )
    parser.add_argument("output_dir", type=Path, help="directory of the derivatives")
    parser.add_argument(
        "analysis_level", choices=LEVELS, help="process each scan, or analyze the cohort"
    )
    add_version(parser)
    parser.add_argument(
        "--config-file", type=Path, metavar="FILE", help="options in TOML; flags override them"
    )
    parser.add_argument(
        "--preset", choices=PRESETS, help="the paper's pipeline; other options override it"
    )
    for section in SECTIONS.values():
        add_options(parser.add_argument_group(get_section_title(section)), list_options(section))
    return parser


def add_version(parser: argparse.ArgumentParser) -> None:
    """Add ``--version`` to ``parser``."""
    parser.add_argument("--version", action="version", version=f"tdamci {__version__}")


def get_section_title(section: type) -> str:
    """Return the first sentence of the docstring of a settings ``section``."""
    return str(section.__doc__).partition(".")[0]


def format_option_help(option: Option) -> str:
    """Return the help text of ``option``, with its default."""
    if option.default is None or option.default is False or option.default == ():
        return option.help
    default = f"{option.default:g}" if option.value_type is float else option.default
    return f"{option.help} (default: {default})"


def add_options(parser: argparse._ActionsContainer, options: Iterable[Option]) -> None:
    """Add ``options`` to a ``parser`` or an argument group."""
    for option in options:
        parser.add_argument(
            option.flag,
            *option.aliases,
            dest=option.name,
            help=format_option_help(option).replace("%", "%%"),
            **_get_argparse_keywords(option),
        )


def _get_argparse_keywords(option: Option) -> dict[str, Any]:
    """Return the action, nargs and metavar of ``option``; `Option.convert` validates the values."""
    if option.value_type is bool:
        return {"action": "store_true"}
    if option.arity == "pairs":
        return {"nargs": 2, "action": "append", "metavar": option.metavar or ("A", "B")}
    metavar = option.metavar or "{" + ",".join(map(str, option.choices)) + "}"
    if option.arity == "one":
        return {"metavar": metavar}
    nargs = option.min_values if option.min_values == option.max_values else "+"
    return {"nargs": nargs, "action": "extend", "metavar": metavar}


def parse_arguments(arguments: Sequence[str] | None) -> tuple[str, Settings]:
    """Parse ``arguments`` (``sys.argv`` if None) into the analysis level and the settings."""
    values = vars(build_parser().parse_args(arguments))
    level = values.pop("analysis_level")
    if "config_file" in values:
        values = read_config(values.pop("config_file")) | values
    default_engine = os.environ.get("TDAMCI_ENGINE")  # set in the image that includes FSL
    if default_engine and level == "participant":
        values.setdefault("engine", default_engine)
    return level, make_settings(**values)
