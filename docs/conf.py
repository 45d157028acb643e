"""Sphinx configuration."""

from tdamci_bids import __version__

project = "tdamci"
release = __version__
copyright = "2027, the tdamci developers"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
html_theme = "furo"
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "none"
default_role = "code"
