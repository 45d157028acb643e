import numpy as np
import pytest
from sklearn.covariance import LedoitWolf

from tdamci_bids.topology import positive_graph


@pytest.mark.parametrize("n_volumes", [15, 200])
def test_positive_graph_equals_scikit_learn_ledoit_wolf(n_volumes):
    rng = np.random.default_rng(0)
    series = rng.normal(size=(n_volumes, 20)) @ (np.eye(20) + 0.2 * rng.normal(size=(20, 20))) + 50
    precision = LedoitWolf().fit(series / series.std(axis=0)).precision_
    partial = -precision / np.sqrt(np.outer(np.diag(precision), np.diag(precision)))
    expected = np.where((partial > 0) & (np.corrcoef(series.T) > 0), partial, 0)
    np.testing.assert_allclose(positive_graph(series), expected, atol=1e-10)


def test_positive_graph_empirical_equals_correlation_of_residuals():
    series = np.random.default_rng(0).normal(size=(80, 4)) @ (np.eye(4) + 0.5)
    regressors = np.column_stack([np.ones(80), series[:, 2:]])
    residuals = series[:, :2] - regressors @ np.linalg.lstsq(regressors, series[:, :2])[0]
    expected = np.corrcoef(residuals.T)[0, 1]
    assert positive_graph(series, "empirical")[0, 1] == pytest.approx(expected)


def test_positive_graph_rejects_a_singular_covariance():
    series = np.random.default_rng(0).normal(size=(5, 8))
    with pytest.raises(np.linalg.LinAlgError):
        positive_graph(series, "empirical")
