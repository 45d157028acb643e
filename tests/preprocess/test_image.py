import numpy as np
import pytest

from tdamci_bids.preprocess.image import Image

AFFINE = np.diag([1.0, 0.5, 3, 1])


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["u1", ">i2", "f8"])
def test_downsample_averages_blocks(dtype, order):
    data = np.random.default_rng(0).integers(0, 255, (7, 13, 5)).astype(dtype, order=order)[::-1]
    expected = data[:6, :12].reshape(3, 2, 3, 4, 5).mean(axis=(1, 3))
    np.testing.assert_allclose(Image(data, AFFINE).downsample(2).data, expected, rtol=1e-6)


def test_downsample_preserves_world_coordinates():
    grid = Image(np.zeros((7, 13, 5)), AFFINE)
    downsampled = grid.with_data(grid.get_world_points()[:, 1].reshape(7, 13, 5)).downsample(2)
    np.testing.assert_allclose(downsampled.data.ravel(), downsampled.get_world_points()[:, 1])
