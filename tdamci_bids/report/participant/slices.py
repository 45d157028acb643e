"""Mosaics of axial, coronal and sagittal slices, and the outlines of masks on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image as Raster

from tdamci_bids.array_types import FloatArray
from tdamci_bids.preprocess.image import Image, PointMap
from tdamci_bids.report.participant.svg import create_palette_raster, parse_colors

OUTLINE_SCALE = 2  # pixels of the outlines per pixel of the mosaic
_SLICES_PER_PLANE = 6
_PIXEL_SIZE_MM = 1.5
_PLANES = ((2, 0, 1), (1, 0, 2), (0, 1, 2))  # the normal, the horizontal and the vertical axis
_SLICE_RANGE = (-0.58, 0.68)  # from the brain's center, relative to its half extent


class SliceLabel(NamedTuple):
    """The coordinate of one slice, and the mosaic's pixel at the slice's top left corner."""

    text: str
    column: int
    row: int


@dataclass(frozen=True)
class SliceGrid:
    """The world coordinates ``points: (n_rows, n_columns, 3)`` of a mosaic's pixels."""

    points: FloatArray
    labels: list[SliceLabel]

    @classmethod
    def from_brain_mask(cls, brain: Image) -> SliceGrid:
        """Distribute slices over ``brain`` at whole millimeters, with a margin around it."""
        brain_points = brain.get_world_points(brain.data > 0.5)
        center = (brain_points.min(axis=0) + brain_points.max(axis=0)) / 2
        half_extent = np.ptp(brain_points, axis=0) / 2
        offsets = np.arange(-half_extent.max() - 4, half_extent.max() + 4, _PIXEL_SIZE_MM)
        bands: list[FloatArray] = []
        labels = []
        for normal, horizontal, vertical in _PLANES:
            fractions = np.linspace(*_SLICE_RANGE, _SLICES_PER_PLANE)
            coordinates = np.round(center[normal] + half_extent[normal] * fractions)
            half_height = half_extent[vertical] + 12
            heights = np.arange(half_height, -half_height, -_PIXEL_SIZE_MM)
            band = np.tile(center, (len(heights), _SLICES_PER_PLANE, len(offsets), 1))
            band[..., normal] = coordinates[:, None]
            band[..., horizontal] += offsets
            band[..., vertical] += heights[:, None, None]
            first_row = sum(map(len, bands))
            labels += [
                SliceLabel(f"{'xyz'[normal]} = {coordinate:z.0f}", index * len(offsets), first_row)
                for index, coordinate in enumerate(coordinates)
            ]
            bands.append(band.reshape(len(heights), -1, 3))
        return cls(np.vstack(bands), labels)

    def sample_image(self, image: Image, to_image: PointMap = np.asarray) -> FloatArray:
        """Return the mosaic of ``image``; ``to_image`` maps the grid's world to the image's."""
        values = image.sample_points(to_image(self.points.reshape(-1, 3)))
        return values.reshape(self.points.shape[:2])


def create_grayscale_raster(mosaic: FloatArray, maximum: float | None = None) -> Raster.Image:
    """Scale ``mosaic`` from zero to ``maximum``, by default `compute_display_maximum`."""
    levels = 255 * np.clip(mosaic / (maximum or compute_display_maximum(mosaic)), 0, 1)
    return Raster.fromarray(levels.astype(np.uint8))


def compute_display_maximum(mosaic: FloatArray) -> float:
    """Return the intensity of ``mosaic`` that is shown as white."""
    return max(float(np.percentile(mosaic[::2, ::2], 99.5)), 1e-9)


def create_outline_raster(masks: Sequence[FloatArray], colors: Sequence[str]) -> Raster.Image:
    """Draw the 0.5 contour of each mosaic in ``masks``, on a transparent background."""
    row_count, column_count = (OUTLINE_SCALE * size for size in masks[0].shape)
    indices = np.zeros((row_count, column_count), np.uint8)
    for index, mask in enumerate(masks, 1):
        raster = create_grayscale_raster(mask, 1)
        upsampled = raster.resize((column_count, row_count), Raster.Resampling.BILINEAR)
        is_inside = np.asarray(upsampled) > 127
        # Central differences make the line two pixels wide.
        is_edge = is_inside[2:, 1:-1] != is_inside[:-2, 1:-1]
        is_edge |= is_inside[1:-1, 2:] != is_inside[1:-1, :-2]
        indices[1:-1, 1:-1][is_edge] = index
    return create_palette_raster(indices, parse_colors(["#000000", *colors]))
