"""Figures and HTML pages, drawn from the published outputs alone."""
