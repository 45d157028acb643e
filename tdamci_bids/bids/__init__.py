"""BIDS entities, sidecars, queries and tables."""
