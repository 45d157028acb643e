import pytest
import torch

from tdamci_bids.learn.cnn.network import Network
from tdamci_bids.learn.cnn.winograd import convolve_images


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.mark.parametrize("size", [1, 2, 4, 5, 11, 17])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_convolve_images_has_the_outputs_and_gradients_of_conv2d(size, memory_format):
    layer = torch.nn.Conv2d(5, 7, 3, padding=1).to(memory_format=memory_format)
    images = torch.randn(3, 5, size, size).to(memory_format=memory_format).requires_grad_()
    output_gradient = torch.randn(3, 7, size, size)
    actual, expected = (
        (outputs, *torch.autograd.grad(outputs, [images, *layer.parameters()], output_gradient))
        for outputs in (convolve_images(images, layer), layer(images))
    )
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=2e-4)


def test_network_has_the_same_gradients_with_winograd():
    network = Network(9).eval()
    matrices = torch.randn(4, 1, 9, 9)
    expected = torch.autograd.grad(network(matrices).sum(), network.parameters())
    network.use_winograd = True
    actual = torch.autograd.grad(network(matrices).sum(), network.parameters())
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-7)
