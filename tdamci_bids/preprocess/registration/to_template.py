"""Affine registration of the template to a T1w or BOLD image in any orientation."""

from collections.abc import Iterator
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from scipy import ndimage

from tdamci_bids.array_types import BoolArray, FloatArray
from tdamci_bids.preprocess.image import (
    FWHM_PER_SIGMA,
    Image,
    apply_affine,
    build_affine,
    dilate_mask,
)
from tdamci_bids.preprocess.registration.affine import (
    DegreesOfFreedom,
    RegistrationResult,
    compute_mean_displacement,
    list_axis_rotations,
    list_tilts,
    refine_affine,
    select_best_result,
)
from tdamci_bids.preprocess.registration.errors import (
    MAX_DISPLACEMENT_MM,
    RegistrationError,
    RegistrationFailure,
)
from tdamci_bids.preprocess.registration.patches import make_patches, normalize_intensity
from tdamci_bids.preprocess.template import load_template

Modality = Literal["t1w", "epi"]


class Level(NamedTuple):
    """A resolution level: sample spacing, patch size and smoothing of both images, in mm."""

    spacing: int
    patch_size: float
    fwhm: float


class SearchStage(NamedTuple):
    """Initial rotations and scales, how many to refine, and the score that ends the search."""

    rotations: list[FloatArray]
    scales: tuple[float, ...]
    n_candidates: int
    stopping_score: float


COARSE = Level(spacing=8, patch_size=48, fwhm=8)
MEDIUM = Level(spacing=6, patch_size=30, fwhm=6)
FINE = Level(spacing=4, patch_size=24, fwhm=4)

# Correct registrations of real heads score from 0.61 (T1w) and 0.52 (BOLD). Incorrect ones reach
# 0.49 and 0.43, and 0.58 on a noiseless BOLD image, so the search ends early only above those.
MIN_REGISTRATION_SCORE: dict[Modality, float] = {"t1w": 0.52, "epi": 0.45}
_NEAR_HEADER_STOPPING_SCORE = 0.6
_HEADER_STOPPING_SCORE = 0.7

_HEAD_HEIGHT_MM = 130.0  # from the vertex; excludes the neck from the centroid
_MIN_CANDIDATE_DISTANCE_MM = 4.0
# Limits on the singular values of the affine.
_MIN_SCALE = 0.6
_MAX_SCALE = 1.35
_MAX_ANISOTROPY = 1.45
# Fractions of the template's brain in the field of view.
_MIN_COVERAGE = 0.4
_UNPENALIZED_COVERAGE = 0.6


@cache
def _build_sample_mask(modality: Modality) -> BoolArray:
    """Dilate the template's brain mask so that it includes the brain's edge in ``modality``."""
    return dilate_mask(load_template().brain.data > 0.5, 1 if modality == "t1w" else 2)


@cache
def sample_template(modality: Modality, level: Level) -> tuple[FloatArray, FloatArray]:
    """Return MNI152 points in and just outside the brain, and the smoothed template's values."""
    template = load_template()
    image = template.t1w if modality == "t1w" else template.epi
    stride = level.spacing // 2
    data = image.data
    for axis in range(3):  # subsampling each axis after its filter saves most of the work
        sigma = level.fwhm / FWHM_PER_SIGMA / image.voxel_size[axis]
        data = ndimage.gaussian_filter1d(data, sigma, axis, truncate=3)
        data = data.take(range(0, data.shape[axis], stride), axis)
    grid = Image(data, image.affine @ np.diag([stride, stride, stride, 1]))
    mask = _build_sample_mask(modality)[::stride, ::stride, ::stride]
    return grid.get_world_points(mask), data[mask].astype(float)


def _is_plausible(matrix: FloatArray) -> bool:
    """Return whether the affine ``matrix`` can map the template to a human brain."""
    largest, _, smallest = np.linalg.svd(matrix[:3, :3], compute_uv=False)
    is_within_limits = smallest > _MIN_SCALE and largest < _MAX_SCALE
    return bool(
        is_within_limits and largest < _MAX_ANISOTROPY * smallest and np.linalg.det(matrix) > 0
    )


class TemplateRegistration:
    """The image pyramid of one head. Matrices map MNI152 to the head's world coordinates."""

    def __init__(self, image: Image, modality: Modality) -> None:
        self._modality = modality
        downsampled = image.downsample(3.5)
        self._pyramid = {
            level: normalize_intensity(source.smooth_gaussian(level.fwhm))
            for level, source in ((COARSE, downsampled), (MEDIUM, downsampled), (FINE, image))
        }

    def refine_at_level(
        self, initial: FloatArray, level: Level, *, dof: DegreesOfFreedom, max_iterations: int
    ) -> RegistrationResult:
        """Refine ``initial`` on the points in the field of view. An implausible result scores 0."""
        points, values = sample_template(self._modality, level)
        moving = self._pyramid[level]
        in_view = moving.contains_points(apply_affine(initial, points))
        patches = make_patches(points[in_view], values[in_view], level.patch_size)
        matrix, score = refine_affine(
            patches, moving, initial, dof=dof, max_iterations=max_iterations
        )
        coverage = moving.contains_points(apply_affine(matrix, points)).mean()
        if coverage <= _MIN_COVERAGE or not _is_plausible(matrix):
            return RegistrationResult(matrix, 0.0)
        # A small part of the brain can correlate highly by chance.
        return RegistrationResult(matrix, score * min(1, coverage / _UNPENALIZED_COVERAGE))

    def refine_candidates(self, candidates: list[FloatArray]) -> RegistrationResult:
        """Refine each of ``candidates`` at the medium level, and the best at the fine level."""
        best = select_best_result(
            self.refine_at_level(matrix, MEDIUM, dof=12, max_iterations=40) for matrix in candidates
        )
        return self.refine_at_level(best.matrix, FINE, dof=12, max_iterations=50)

    def run_stage(self, stage: SearchStage) -> RegistrationResult:
        """Optimize each start of ``stage`` coarsely, then refine the best distinct results."""
        template_points = sample_template(self._modality, COARSE)[0]
        template_center = template_points.mean(axis=0)
        coarse = self._pyramid[COARSE]
        head_points = coarse.get_world_points(coarse.data > 0.25)[::3]
        if len(head_points) == 0:
            return RegistrationResult(np.eye(4), 0.0)
        results = []
        for rotation in stage.rotations:
            heights = head_points @ rotation[:, 2]
            is_above_neck = heights >= np.percentile(heights, 99.8) - _HEAD_HEIGHT_MM
            head_center = head_points[is_above_neck].mean(axis=0)
            for scale in stage.scales:
                initial = build_affine(scale * rotation, template_center, head_center)
                results.append(self.refine_at_level(initial, COARSE, dof=7, max_iterations=25))
        candidates: list[FloatArray] = []
        for matrix, _ in sorted(results, key=lambda result: -result.score):
            distances = (compute_mean_displacement(matrix, c, template_points) for c in candidates)
            if all(distance > _MIN_CANDIDATE_DISTANCE_MM for distance in distances):
                candidates.append(matrix)
            if len(candidates) == stage.n_candidates:
                break
        return self.refine_candidates(candidates)


def _generate_stages(modality: Modality) -> Iterator[SearchStage]:
    """Yield the header's orientation, then starts near it, then two sets of any orientation."""
    scales = (0.78, 0.92) if modality == "t1w" else (0.9,)
    yield SearchStage([np.eye(3)], scales, 1, _HEADER_STOPPING_SCORE)

    near_header = [np.eye(3), *list_tilts(25), *list_tilts(50)[:2]]
    yield SearchStage(near_header, scales, 4, _NEAR_HEADER_STOPPING_SCORE)

    axis_rotations = list_axis_rotations()
    rotations = [rotation @ tilt for rotation in axis_rotations for tilt in near_header[:3]]
    yield SearchStage(rotations, (0.86,), 8, MIN_REGISTRATION_SCORE[modality] + 0.05)

    tilts = list_tilts(30)
    oblique = list_tilts(45)[::2] + [pitch @ other for pitch in tilts[:2] for other in tilts[2:]]
    rotations = [rotation @ tilt for rotation in axis_rotations for tilt in oblique]
    yield SearchStage(rotations, (0.86,), 16, 0.0)


def register_to_template(image: Image, modality: Modality) -> RegistrationResult:
    """Estimate the affine from MNI152 to the world coordinates of ``image``.

    The best result is returned whatever its score; `check_registration` accepts or rejects it.
    """
    registration = TemplateRegistration(image, modality)
    best = RegistrationResult(np.eye(4), -1.0)
    for stage in _generate_stages(modality):
        best = select_best_result([best, registration.run_stage(stage)])
        if best.score >= stage.stopping_score:
            break
    return best


def check_registration(image: Image, result: RegistrationResult, modality: Modality) -> None:
    """Raise `RegistrationError` if ``result`` scores below the threshold of ``modality``."""
    threshold = MIN_REGISTRATION_SCORE[modality]
    if result.score >= threshold:
        return
    brain = load_template().brain
    voxel_size = " x ".join(f"{size:.3g}" for size in image.voxel_size)
    raise RegistrationError(
        f"registration to the MNI152 template failed: local correlation {result.score:.2f} is "
        f"below the threshold {threshold:.2f}. Check that the image covers the whole brain, and "
        f"its voxel size ({voxel_size} mm as registered)",
        RegistrationFailure.TEMPLATE_MISMATCH,
        image.resample_to(brain, result.matrix),
        brain,
    )


def validate_registration(
    image: Image, matrix: FloatArray, modality: Modality
) -> RegistrationResult:
    """Score another program's affine ``matrix`` from MNI152 to ``image`` by refining it.

    Raises
    ------
    RegistrationError
        If the refined affine scores below the threshold, or is far from ``matrix``.
    """
    refined = TemplateRegistration(image, modality).refine_candidates([matrix])
    points = sample_template(modality, COARSE)[0]
    displacement = compute_mean_displacement(matrix, refined.matrix, points)
    score = refined.score if displacement < MAX_DISPLACEMENT_MM else 0.0
    result = RegistrationResult(matrix, score)
    check_registration(image, result, modality)
    return result
