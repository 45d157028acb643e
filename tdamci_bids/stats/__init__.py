"""Permutation tests, effect estimates and intervals, as functions on arrays."""
