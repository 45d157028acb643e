"""Persistent homology of resting-state fMRI, as a BIDS App."""

__version__ = "0.2.0"
