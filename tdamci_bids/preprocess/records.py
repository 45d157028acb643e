"""The results of preprocessing. Both engines and fMRIPrep input produce the same records."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from tdamci_bids.array_types import BoolArray, FloatArray
from tdamci_bids.errors import InvalidDataError
from tdamci_bids.preprocess.distortion.correction import DistortionCorrection
from tdamci_bids.preprocess.image import Image
from tdamci_bids.preprocess.registration.transforms import (
    AffineTransform,
    PointTransform,
    apply_transforms,
)
from tdamci_bids.preprocess.registration.warp import Warp
from tdamci_bids.preprocess.slice_timing import SliceTiming
from tdamci_bids.preprocess.template import MNI152_GRID, load_template

TARGET_MEDIAN_INTENSITY = 10_000


class Volumes(Protocol):
    """A BOLD run, read one volume at a time so that memory does not grow with its length."""

    affine: FloatArray
    finite: BoolArray  # voxels that were finite in every volume read so far

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> FloatArray:
        """Return one finite, C-contiguous float32 volume."""


@dataclass(frozen=True)
class Anatomy:
    """A subject's preprocessed T1w.

    Attributes
    ----------
    image
        The T1w, downsampled to about 2 mm.
    brain, white, csf
        Masks on the grid of ``image``.
    from_mni
        Shape ``(4, 4)``; affine from MNI152 to the T1w's world coordinates.
    warp
        Nonlinear transform that replaces ``from_mni`` for ROIs, under ``--nonlinear``.
    score
        Score of the affine registration.
    gray_probability
        Gray-matter probability on the grid of ``image``.
    """

    image: Image
    brain: BoolArray
    white: BoolArray
    csf: BoolArray
    from_mni: FloatArray
    warp: Warp | None
    score: float
    gray_probability: FloatArray | None = None

    def transform_points(self, points: FloatArray) -> FloatArray:
        """Map MNI152 ``points`` of shape ``(n_points, 3)`` to the T1w's world coordinates."""
        transform = self.warp or AffineTransform(self.from_mni)
        return transform.transform_points(points)

    def get_gray_image(self) -> Image:
        """Return the gray-matter probability map."""
        if self.gray_probability is None:
            return load_template().gray.resample_to(self.image, np.linalg.inv(self.from_mni))
        return self.image.with_data(self.gray_probability)


@dataclass(frozen=True)
class PreparedRun:
    """A BOLD run that is ready for ROI extraction.

    Attributes
    ----------
    volumes
        The volumes, to which ``realignment`` and ``slice_timing`` are still to be applied.
    reference
        Mean realigned volume, without distortion correction.
    brain, tissues
        Masks on the grid of ``reference``.
    to_bold
        Shape ``(4, 4)``; affine from the T1w (from MNI152 without ``anatomy``) to the reference,
        or to the corrected reference if there is a ``distortion``.
    confounds
        At least the motion parameters. Missing tissue signals are measured in ``tissues``.
    realignment
        Shape ``(n_volumes, 4, 4)``; affines from the reference to each volume, in mm.
    smoothed, high_passed
        Whether the engine has already applied these steps to ``volumes``.
    gain
        Factor that scales the brain's median intensity to 10,000.
    lattice
        Grid in MNI152 whose voxel centers make up a spherical ROI.
    scores
        Registration scores by name.
    null_score
        Score of the left-right mirrored reference against the T1w.
    distortion
        The susceptibility distortion of ``reference``, if it was estimated.
    notes
        Messages for the sidecar and the report.
    """

    volumes: Volumes
    reference: Image
    brain: BoolArray
    to_bold: FloatArray
    confounds: Mapping[str, FloatArray]
    tissues: Mapping[str, BoolArray] = field(default_factory=dict)
    anatomy: Anatomy | None = None
    realignment: FloatArray | None = None
    slice_timing: SliceTiming | None = None
    smoothed: bool = False
    high_passed: bool = False
    gain: float = 1.0
    lattice: Image = MNI152_GRID
    scores: Mapping[str, float] = field(default_factory=dict)
    null_score: float | None = None
    distortion: DistortionCorrection | None = None
    notes: tuple[str, ...] = ()

    @property
    def transforms(self) -> tuple[PointTransform, ...]:
        """The chain of transforms from MNI152 to the world coordinates of ``reference``."""
        chain = (self.anatomy, AffineTransform(self.to_bold), self.distortion)
        return tuple(transform for transform in chain if transform is not None)

    def transform_points(self, points: FloatArray) -> FloatArray:
        """Map MNI152 ``points`` of shape ``(n_points, 3)`` to the reference's world coordinates."""
        return apply_transforms(self.transforms, points)

    def compute_jacobian(self, points: FloatArray) -> FloatArray:
        """Return the factors that undo distortion's intensity change at MNI152 ``points``."""
        if self.distortion is None:
            return np.ones(len(points))
        return self.distortion.compute_jacobian(apply_transforms(self.transforms[:-1], points))

    def sample_gray_probability(self, points: FloatArray) -> FloatArray:
        """Return the gray-matter probability at MNI152 ``points``; the template's without a T1w."""
        if self.anatomy is None:
            return load_template().gray.sample_points(points)
        return self.anatomy.get_gray_image().sample_points(self.anatomy.transform_points(points))


def compute_median_gain(reference: Image, brain: BoolArray) -> float:
    """Return the factor that scales the median of ``reference`` within ``brain`` to 10,000."""
    median = float(np.median(reference.data[brain])) if brain.any() else 0.0
    if not median > 0:
        raise InvalidDataError(
            f"no signal inside the brain (median intensity {median:g}); check that the image is "
            "neither empty nor demeaned"
        )
    return TARGET_MEDIAN_INTENSITY / median
