"""``tdamci-import``: convert loose files of ROI time series into a dataset."""
