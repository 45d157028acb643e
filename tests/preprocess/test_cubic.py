import numpy as np
from scipy import ndimage

from tdamci_bids.preprocess.cubic import interpolate_cubic


def test_interpolate_cubic_bspline_agrees_with_scipy_up_to_the_edges():
    rng = np.random.default_rng(2)
    volume = rng.random((4, 7, 9), np.float32)
    positions = rng.random((2000, 3)) * [3, 6, 8]
    expected = ndimage.map_coordinates(
        volume, positions.T, order=3, prefilter=False, mode="nearest"
    )
    actual = interpolate_cubic(volume, positions, np.eye(4), use_bspline=True)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_interpolate_cubic_keys_kernel_is_exact_for_a_quadratic():
    i, j, k = np.indices((8, 8, 8), np.float32)
    positions = np.random.default_rng(3).uniform(1, 6, (100, 3))
    x, y, z = positions.T
    actual = interpolate_cubic(i * i + j * k, positions, np.eye(4), use_bspline=False)
    np.testing.assert_allclose(actual, x * x + y * z, atol=1e-4)
