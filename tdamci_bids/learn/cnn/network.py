"""The paper's network (section 2.7.2, Figure 5).

The attribute names ``convolutions``, ``flat`` and ``head`` are keys in stored models.
"""

from itertools import pairwise

import torch
from torch import nn

from tdamci_bids.learn.cnn.winograd import convolve_images

N_POOLED_FEATURES = 256
_N_LINEAR_FEATURES = 256
_DROPOUT_PROBABILITY = 0.2
_MIN_WINOGRAD_CHANNELS = 64  # with fewer inputs, its transforms cost more than it saves


def _build_convolution_layers(*channel_counts: int) -> list[nn.Module]:
    """Build a 3 x 3 convolution and a ReLU for each consecutive pair of ``channel_counts``."""
    layers: list[nn.Module] = []
    for n_inputs, n_outputs in pairwise(channel_counts):
        layers += [nn.Conv2d(n_inputs, n_outputs, 3, padding=1), nn.ReLU(inplace=True)]
    return layers


def _build_head() -> nn.Sequential:
    """Build the dense layers from the outputs of both branches to two logits."""
    layers: list[nn.Module] = []
    for n_inputs, n_outputs in pairwise((N_POOLED_FEATURES + _N_LINEAR_FEATURES, 128, 64, 32)):
        layers += [nn.Linear(n_inputs, n_outputs), nn.ReLU(), nn.Dropout(_DROPOUT_PROBABILITY)]
    return nn.Sequential(*layers, nn.Linear(32, 2))


class Network(nn.Module):
    """A convolutional and a linear branch over an ``n_regions`` square, then dense layers.

    With ``use_winograd``, the widest convolutions use `convolve_images`, which needs float32 on a
    CPU.
    """

    def __init__(self, n_regions: int, *, use_winograd: bool = False) -> None:
        super().__init__()
        self.use_winograd = use_winograd
        self.convolutions = nn.Sequential(
            *_build_convolution_layers(1, 16, 32, 64),
            nn.MaxPool2d(2),
            *_build_convolution_layers(64, 128, N_POOLED_FEATURES),
        )
        self.flat = nn.Linear(n_regions**2, _N_LINEAR_FEATURES)
        self.head = _build_head()

    def pool_convolutions(self, matrices: torch.Tensor) -> torch.Tensor:
        """Return the convolutional branch's output, ``(n_samples, N_POOLED_FEATURES)``."""
        images = matrices
        for layer in self.convolutions:
            if (
                self.use_winograd
                and isinstance(layer, nn.Conv2d)
                and layer.in_channels >= _MIN_WINOGRAD_CHANNELS
            ):
                images = convolve_images(images, layer)
            else:
                images = layer(images)
        return images.mean(dim=(2, 3))

    def forward(self, matrices: torch.Tensor) -> torch.Tensor:
        """Return logits ``(n_samples, 2)`` for ``(n_samples, 1, n_regions, n_regions)``."""
        branches = [self.pool_convolutions(matrices), self.flat(matrices.flatten(1))]
        logits: torch.Tensor = self.head(torch.cat(branches, dim=1))
        return logits


class FrozenNetwork(nn.Module):
    """`Network` with frozen convolutions, whose output is precomputed and part of the input."""

    def __init__(self, n_regions: int) -> None:
        super().__init__()
        self.flat = nn.Linear(n_regions**2, _N_LINEAR_FEATURES)
        self.head = _build_head()

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """Return logits for rows of ``N_POOLED_FEATURES`` values, then the flattened matrix."""
        pooled, entries = features[:, :N_POOLED_FEATURES], features[:, N_POOLED_FEATURES:]
        logits: torch.Tensor = self.head(torch.cat([pooled, self.flat(entries)], dim=1))
        return logits
