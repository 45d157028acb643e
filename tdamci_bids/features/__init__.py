"""Per-scan features, computed from ROI time series."""
