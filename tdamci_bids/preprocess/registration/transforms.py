"""Transforms of points between world coordinate systems, and chains of them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from tdamci_bids.array_types import FloatArray
from tdamci_bids.preprocess.image import apply_affine


class PointTransform(Protocol):
    """A mapping from one world coordinate system to another."""

    def transform_points(self, points: FloatArray) -> FloatArray:
        """Map ``points`` of shape ``(n_points, 3)``, in mm."""


@dataclass(frozen=True)
class AffineTransform:
    """A `PointTransform` given by a ``(4, 4)`` matrix."""

    matrix: FloatArray

    def transform_points(self, points: FloatArray) -> FloatArray:
        """Apply the matrix to ``points``."""
        return apply_affine(self.matrix, points)


def apply_transforms(transforms: Iterable[PointTransform], points: FloatArray) -> FloatArray:
    """Map ``points`` through each of ``transforms`` in order."""
    for transform in transforms:
        points = transform.transform_points(points)
    return points
