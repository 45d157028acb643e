"""The participant level: from a scan to its derivatives."""
