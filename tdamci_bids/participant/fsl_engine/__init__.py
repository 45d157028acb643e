"""The inputs and results of FSL's programs."""
