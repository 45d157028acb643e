"""ROI time series of simulated subjects, with a group difference planted in one network."""

import numpy as np

from tdamci_bids.array_types import FloatArray
from tdamci_bids.atlas import Atlas

_BURN_IN_VOLUMES = 30
_PAIR_COUPLING = 0.7
_AR_COEFFICIENT_INCREASE = 0.3
_MEDIAN_AMPLITUDE = 40


def simulate_subject_timeseries(
    atlas: Atlas, n_volumes: int, rng: np.random.Generator, affected_network: str | None = None
) -> FloatArray:
    """Simulate AR(1) signals that share a latent factor within each network.

    Parameters
    ----------
    atlas
        The ROIs and their networks.
    n_volumes
        The length of the time series.
    rng
        The source of randomness.
    affected_network
        The network whose ROIs are coupled in pairs, with a higher AR coefficient in every other
        pair. The standard deviations of the time series do not depend on it.

    Returns
    -------
    FloatArray
        Shape ``(n_volumes, n_regions)``, with zero mean.
    """
    n_samples = n_volumes + _BURN_IN_VOLUMES
    signals = rng.normal(size=(n_samples, len(atlas)))
    ar_coefficients = rng.uniform(0.35, 0.55, len(atlas))
    for network, columns in atlas.members.items():
        signals[:, columns] += rng.uniform(0.4, 0.6) * rng.normal(size=(n_samples, 1))
        if network == affected_network:
            pair_indices = np.arange(len(columns)) // 2
            pair_factors = rng.normal(size=(n_samples, len(columns)))
            signals[:, columns] += _PAIR_COUPLING * pair_factors[:, pair_indices]
            ar_coefficients[columns[pair_indices % 2 == 0]] += _AR_COEFFICIENT_INCREASE
    for index in range(1, n_samples):
        signals[index] += ar_coefficients * signals[index - 1]
    timeseries = signals[_BURN_IN_VOLUMES:] - signals[_BURN_IN_VOLUMES:].mean(axis=0)
    amplitudes = _MEDIAN_AMPLITUDE * np.exp(rng.normal(0, 0.2) + rng.normal(0, 0.08, len(atlas)))
    return np.asarray(timeseries / timeseries.std(axis=0) * amplitudes)
