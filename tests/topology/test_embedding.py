import numpy as np
import pytest

from tdamci_bids.topology import delay_embedding


def test_delay_embedding_omits_windows_with_a_censored_volume():
    points = delay_embedding([0, 1, 2, 3, np.nan, 5, 6, 7])
    np.testing.assert_array_equal(points, [[0, 1, 2], [1, 2, 3], [5, 6, 7]])


def test_delay_embedding_spaces_coordinates_by_the_delay():
    points = delay_embedding(np.arange(5), dimension=1, delay=3)
    np.testing.assert_array_equal(points, [[0, 3], [1, 4]])


@pytest.mark.parametrize(("dimension", "delay"), [(0, 1), (1, 0)])
def test_delay_embedding_rejects_parameters_below_1(dimension, delay):
    with pytest.raises(ValueError, match="delay"):
        delay_embedding(np.arange(5), dimension, delay)
