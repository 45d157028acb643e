"""Affine and non-linear image registration."""
