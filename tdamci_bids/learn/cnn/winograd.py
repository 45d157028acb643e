"""3 x 3 convolutions on one CPU core by Winograd's F(4 x 4, 3 x 3) (Lavin and Gray 2016).

PyTorch's direct convolution already runs at the core's peak rate; this needs a quarter of its
multiplications. The products use numpy, whose BLAS is twice as fast as PyTorch's on AMD processors.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from tdamci_bids.array_types import FloatArray, IntArray
from tdamci_bids.jit import jit_fastmath, jit_inline

_TILE_SIZE = 4
_KERNEL_SIZE = 3
_FINITE_POINTS = (0, 1, -1, 0.5, -2)  # they keep the rounding error near 1e-5
_N_POINTS = len(_FINITE_POINTS) + 1


def _build_evaluation_matrix(n_coefficients: int) -> FloatArray:
    """Return the matrix that evaluates a polynomial at `_FINITE_POINTS` and at infinity."""
    finite_rows = np.vander(_FINITE_POINTS, n_coefficients, increasing=True)
    return np.vstack([finite_rows, np.eye(n_coefficients)[-1]])


_KERNEL_TRANSFORM = np.kron(*[_build_evaluation_matrix(_KERNEL_SIZE)] * 2).astype(np.float32)


@jit_inline
def _add_scaled_row(
    target: FloatArray, target_row: int, factor: float, source: FloatArray, source_row: int
) -> None:
    """Add ``factor`` times a row of ``source`` to a row of ``target``."""
    for channel in range(source.shape[1]):
        target[target_row, channel] += factor * source[source_row, channel]


@jit_fastmath
def _transform_axes(
    matrix: FloatArray, source: FloatArray, source_rows: IntArray, target_rows: IntArray
) -> FloatArray:
    """Multiply both spatial axes of each sample by the sparse ``matrix``.

    ``source`` and the result have one column per channel. ``source_rows`` and ``target_rows``
    give the row of each (sample, first coordinate, second coordinate).
    """
    n_targets, n_sources = matrix.shape
    n_channels = source.shape[1]
    target = np.empty((target_rows.size, n_channels), np.float32)
    line = np.empty((n_sources, n_channels), np.float32)
    for sample in range(len(source_rows)):
        for i in range(n_targets):
            line[:] = 0
            for p in range(n_sources):
                if matrix[i, p] != 0:
                    for q in range(n_sources):
                        _add_scaled_row(line, q, matrix[i, p], source, source_rows[sample, p, q])
            for j in range(n_targets):
                row = target_rows[sample, i, j]
                target[row] = 0
                for q in range(n_sources):
                    if matrix[j, q] != 0:
                        _add_scaled_row(target, row, matrix[j, q], line, q)
    return target


class _Tiling:
    """The transforms between ``n_samples`` square images of ``size`` and their tiles.

    A correlation is the transpose of Toom and Cook's product of polynomials, so the inputs are
    multiplied by the transposed interpolation, and the outputs by the transposed evaluation.

    Attributes
    ----------
    input_matrix, output_matrix
        Shape ``(_N_POINTS * n_tiles, size)``; they also pad the image and cut it into tiles.
    """

    def __init__(self, n_samples: int, size: int) -> None:
        n_tiles = math.ceil(size / _TILE_SIZE)
        interpolation = np.linalg.inv(_build_evaluation_matrix(_N_POINTS)).round(12)
        inputs, outputs = np.zeros((2, _N_POINTS, n_tiles, _TILE_SIZE * n_tiles + 2), np.float32)
        for tile, start in enumerate(range(0, size, _TILE_SIZE)):
            inputs[:, tile, start : start + _N_POINTS] = interpolation.T
            outputs[:, tile, start : start + _TILE_SIZE] = _build_evaluation_matrix(_TILE_SIZE)
        self.input_matrix = inputs[..., 1 : size + 1].reshape(-1, size).copy()
        self.output_matrix = outputs[..., :size].reshape(-1, size).copy()

        self._pixel_rows = np.arange(n_samples * size**2).reshape(n_samples, size, size)
        tile_shape = (_N_POINTS, _N_POINTS, n_samples, n_tiles, n_tiles)
        tile_rows = np.arange(math.prod(tile_shape)).reshape(tile_shape).transpose(2, 0, 3, 1, 4)
        self._tile_rows = tile_rows.reshape(n_samples, _N_POINTS * n_tiles, -1).copy()

    def split_images(self, images: torch.Tensor, matrix: FloatArray) -> FloatArray:
        """Return tiles ``(_N_POINTS**2, n_samples * n_tiles**2, n_channels)`` of ``images``."""
        pixels = images.detach().permute(0, 2, 3, 1).flatten(0, 2).contiguous().numpy()
        tiles = _transform_axes(matrix, pixels, self._pixel_rows, self._tile_rows)
        return np.asarray(tiles).reshape(_N_POINTS**2, -1, pixels.shape[1])

    def join_tiles(self, tiles: FloatArray, matrix: FloatArray) -> torch.Tensor:
        """Apply the transpose of `split_images`; the images' memory format is channels-last."""
        rows = tiles.reshape(-1, tiles.shape[-1])
        pixels = _transform_axes(matrix.T.copy(), rows, self._tile_rows, self._pixel_rows)
        return torch.from_numpy(pixels.reshape(*self._pixel_rows.shape, -1).transpose(0, 3, 1, 2))


_get_tiling = lru_cache(maxsize=32)(_Tiling)


class _Convolution(torch.autograd.Function):
    """The forward and backward passes of `convolve_images`."""

    @staticmethod
    def forward(
        context: Any, images: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor
    ) -> torch.Tensor:
        tiling = context.tiling = _get_tiling(len(images), images.shape[-1])
        taps = weight.detach().numpy().transpose(2, 3, 0, 1).reshape(_KERNEL_SIZE**2, -1)
        context.kernels = (_KERNEL_TRANSFORM @ taps).reshape(-1, *weight.shape[:2])
        context.tiles = tiling.split_images(images, tiling.input_matrix)
        outputs = tiling.join_tiles(context.tiles @ context.kernels.mT, tiling.output_matrix)
        return outputs.add_(bias[:, None, None])

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, ...]:
        tiling = context.tiling
        tile_gradient = tiling.split_images(gradient, tiling.output_matrix)
        image_gradient = tiling.join_tiles(tile_gradient @ context.kernels, tiling.input_matrix)
        kernel_gradient = tile_gradient.mT @ context.tiles
        tap_gradient = _KERNEL_TRANSFORM.T @ kernel_gradient.reshape(_N_POINTS**2, -1)
        tap_gradient = tap_gradient.reshape(_KERNEL_SIZE, _KERNEL_SIZE, *kernel_gradient.shape[1:])
        weight_gradient = torch.from_numpy(tap_gradient).permute(2, 3, 0, 1)
        return image_gradient, weight_gradient, gradient.sum(dim=(0, 2, 3))


def convolve_images(images: torch.Tensor, layer: torch.nn.Conv2d) -> torch.Tensor:
    """Return ``layer(images)`` for square float32 ``images``, a 3 x 3 kernel and a padding of 1."""
    outputs: torch.Tensor = _Convolution.apply(images, layer.weight, layer.bias)
    return outputs
