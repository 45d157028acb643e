"""Paths, schemas, writers and readers of the derivatives."""
