"""Each ROI's second-order statistics: amplitude and autocorrelation."""

import numpy as np

from tdamci_bids.features.sample import FeatureArrays, ScanSample

AUTOCORRELATION_LAGS = (1, 2, 3, 5)  # volumes


def extract_log_amplitude(sample: ScanSample) -> FeatureArrays:
    """Return ``amplitude``, of shape ``(n_regions,)``: the log standard deviation after scaling."""
    return {"amplitude": np.log(sample.region_std)}


def extract_autocorrelation(sample: ScanSample) -> FeatureArrays:
    """Return ``autocorrelation``, of shape ``(n_regions, n_lags)``, from uncensored pairs."""
    timeseries = sample.timeseries[:, sample.region_mask]
    z_scores = (timeseries - np.nanmean(timeseries, axis=0)) / np.nanstd(timeseries, axis=0)
    autocorrelation = np.full((len(sample.atlas), len(AUTOCORRELATION_LAGS)), np.nan)
    for column, lag in enumerate(AUTOCORRELATION_LAGS):
        products = z_scores[lag:] * z_scores[:-lag]
        products = products[~np.isnan(products).any(axis=1)]
        if len(products):
            autocorrelation[sample.region_mask, column] = products.mean(axis=0)
    return {"autocorrelation": autocorrelation}
