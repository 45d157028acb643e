"""The displacement that an off-resonance field causes in an EPI image.

A field is in Hz and in undistorted space. A point at ``f`` Hz appears displaced by ``f`` times
the total readout time, in voxels, along the phase-encoding direction (FSL's convention).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tdamci_bids.array_types import FloatArray
from tdamci_bids.preprocess.cubic import interpolate_cubic
from tdamci_bids.preprocess.image import Image, compute_foreground_mask
from tdamci_bids.preprocess.interpolation import interpolate_linear

_MIN_JACOBIAN = 0.05  # where the field folds the image, the signal cannot be recovered
_INVERSION_ITERATIONS = 12


@dataclass(frozen=True)
class PhaseEncoding:
    """The phase encoding of an EPI image, in the voxel order of its `Image`.

    Attributes
    ----------
    axis
        Voxel axis, from 0 to 2.
    polarity
        1 or -1: the direction along ``axis`` in which a positive field displaces the signal.
    readout_time
        BIDS ``TotalReadoutTime``, in seconds.
    """

    axis: int
    polarity: int
    readout_time: float

    @property
    def voxels_per_hz(self) -> float:
        """Signed displacement along ``axis`` for a field of 1 Hz."""
        return self.polarity * self.readout_time


@dataclass(frozen=True)
class DistortionCorrection:
    """A `PointTransform` from undistorted world coordinates to those of the acquired EPI.

    Attributes
    ----------
    reference
        The acquired, distorted image.
    field
        In Hz, on the grid of ``reference``.
    encoding
        Phase encoding of ``reference``.
    method
        The kind of field map, for the sidecar.
    is_polarity_estimated
        Whether the sign was chosen by registration to the T1w instead of read from the sidecars.
    """

    reference: Image
    field: Image
    encoding: PhaseEncoding
    method: str = ""
    is_polarity_estimated: bool = False

    @cached_property
    def _voxel_shifts(self) -> FloatArray:
        """Displacement along the phase-encoding axis at each voxel, in voxels."""
        return np.ascontiguousarray(self.field.data * self.encoding.voxels_per_hz, np.float32)

    @cached_property
    def _jacobian(self) -> FloatArray:
        """Local stretching at each voxel."""
        stretching = 1 + np.gradient(self._voxel_shifts, axis=self.encoding.axis)
        return np.ascontiguousarray(np.maximum(stretching, _MIN_JACOBIAN), np.float32)

    @cached_property
    def corrected_reference(self) -> Image:
        """The reference in undistorted space, with Jacobian modulation."""
        positions = self._get_voxel_positions()
        positions[:, self.encoding.axis] += self._voxel_shifts.ravel()
        data = np.ascontiguousarray(self.reference.data, np.float32)
        values = interpolate_cubic(data, positions, np.eye(4), use_bspline=False)
        corrected = values.reshape(data.shape) * self._jacobian
        return self.reference.with_data(corrected.astype(np.float32))

    @cached_property
    def _undistorted_positions(self) -> FloatArray:
        """Undistorted position of each acquired voxel, by damped fixed-point iteration."""
        positions = self._get_voxel_positions()
        axis = self.encoding.axis
        acquired = positions[:, axis].copy()
        for _ in range(_INVERSION_ITERATIONS):
            shifts = interpolate_linear(self._voxel_shifts, positions)
            positions[:, axis] += 0.5 * (acquired - positions[:, axis] - shifts)
        return positions

    def _get_voxel_positions(self) -> FloatArray:
        """Return the indices ``(n_voxels, 3)`` of all voxels, in C order."""
        return np.indices(self.field.data.shape, float).reshape(3, -1).T.copy()

    def transform_points(self, points: FloatArray) -> FloatArray:
        """Displace undistorted world ``points`` to where the EPI shows them."""
        shifts = interpolate_linear(self._voxel_shifts, self.field.to_voxel_coordinates(points))
        return points + np.outer(shifts, self.field.affine[:3, self.encoding.axis])

    def compute_jacobian(self, points: FloatArray) -> FloatArray:
        """Return the factors that undo the intensity change at undistorted world ``points``."""
        return interpolate_linear(self._jacobian, self.field.to_voxel_coordinates(points))

    def distort_map(self, data: FloatArray) -> FloatArray:
        """Resample ``data``, a mask or probability map on the reference grid, to acquired space."""
        values = interpolate_linear(
            np.ascontiguousarray(data, np.float32), self._undistorted_positions
        )
        return values.reshape(data.shape)

    def get_metadata(self) -> dict[str, Any]:
        """Return the sidecar fields; the direction refers to the derivatives' voxel order."""
        axis = self.encoding.axis
        foreground = compute_foreground_mask(self.corrected_reference)
        displacements = np.abs(self._voxel_shifts[foreground]) * self.field.voxel_size[axis]
        return {
            "Method": self.method,
            "PhaseEncodingDirection": "ijk"[axis] + ("-" if self.encoding.polarity < 0 else ""),
            "TotalReadoutTime": self.encoding.readout_time,
            "PolarityEstimated": self.is_polarity_estimated,
            "MaxDisplacement": round(float(displacements.max(initial=0)), 2),
        }
