"""Frozen, typed settings. Importing them loads no numerical library."""

from tdamci_bids.settings.execution import Execution
from tdamci_bids.settings.grouping import Grouping
from tdamci_bids.settings.inference import Inference
from tdamci_bids.settings.option import Affects
from tdamci_bids.settings.preprocessing import Preprocessing
from tdamci_bids.settings.selection import Selection
from tdamci_bids.settings.store import (
    OPTIONS,
    PRESETS,
    SECTIONS,
    Settings,
    build_section,
    format_toml,
    get_plain_values,
    make_settings,
    migrate_format_1_options,
    read_config,
)
from tdamci_bids.settings.topology import Topology

__all__ = [
    "OPTIONS",
    "PRESETS",
    "SECTIONS",
    "Affects",
    "Execution",
    "Grouping",
    "Inference",
    "Preprocessing",
    "Selection",
    "Settings",
    "Topology",
    "build_section",
    "format_toml",
    "get_plain_values",
    "make_settings",
    "migrate_format_1_options",
    "read_config",
]
