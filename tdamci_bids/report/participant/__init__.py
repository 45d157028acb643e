"""The subject report."""
