"""Susceptibility distortion correction: field estimation, and its application to a run."""
