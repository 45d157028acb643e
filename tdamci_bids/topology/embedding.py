"""The sliding-window (Takens) embedding of a time series."""

import numpy as np
from numpy.typing import ArrayLike

from tdamci_bids.array_types import FloatArray


def delay_embedding(series: ArrayLike, dimension: int = 2, delay: int = 1) -> FloatArray:
    """Return the points ``(x[t], x[t + delay], ..., x[t + dimension * delay])``.

    Parameters
    ----------
    series
        Shape ``(n_volumes,)``. NaN marks a censored volume; a window that spans one is omitted.
    dimension
        The paper's M: a point has ``dimension + 1`` coordinates.
    delay
        The paper's tau, in volumes.

    Returns
    -------
    array
        Shape ``(n_volumes - dimension * delay, dimension + 1)``; no rows if ``series`` is shorter
        than one window.
    """
    values = np.asarray(series, dtype=np.float64)
    if values.ndim != 1:
        raise ValueError(f"series must have shape (n_volumes,), not {values.shape}")
    if dimension < 1 or delay < 1:
        raise ValueError(f"dimension and delay must be at least 1, not {dimension} and {delay}")
    window_length = dimension * delay + 1
    window_starts = np.arange(len(values) - window_length + 1)
    windows: FloatArray = values[window_starts[:, None] + np.arange(window_length)]
    return windows[~np.isnan(windows).any(axis=1), ::delay]
