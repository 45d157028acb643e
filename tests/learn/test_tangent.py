import numpy as np
from scipy.linalg import logm, sqrtm

from tdamci_bids.learn.tangent import compute_tangent_reference, project_to_tangent_space

CORRELATIONS = np.array([np.corrcoef(x) for x in np.random.default_rng(4).normal(size=(3, 5, 30))])


def test_project_to_tangent_space_matches_matrix_logarithm():
    whitening = np.linalg.inv(sqrtm(CORRELATIONS[1]))
    expected = logm(whitening @ CORRELATIONS[0] @ whitening)[np.triu_indices(5, 1)]
    actual = project_to_tangent_space(CORRELATIONS[:1], CORRELATIONS[1])[0]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_project_to_tangent_space_imputes_missing_region_from_reference():
    incomplete = CORRELATIONS[:1].copy()
    incomplete[:, 2, :] = incomplete[:, :, 2] = np.nan
    np.testing.assert_allclose(project_to_tangent_space(incomplete, CORRELATIONS[0]), 0, atol=1e-5)


def test_compute_tangent_reference_is_arithmetic_mean():
    np.testing.assert_allclose(compute_tangent_reference(CORRELATIONS), CORRELATIONS.mean(axis=0))
