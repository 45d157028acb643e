"""Registration of a BOLD reference to the subject's T1w, tested against a mirrored null.

The T1w is converted to a synthetic BOLD contrast, and both images are high-pass filtered, so that
the score measures the agreement of sulci. Any two brains agree in their coarse structure, so a
score is compared with that of the left-right mirrored reference, which has the same coarse
structure and different sulci (as in AFNI's flip check, Glen et al. 2020).
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from tdamci_bids.array_types import FloatArray, IntArray
from tdamci_bids.preprocess.image import Image, apply_affine, build_affine, compute_foreground_mask
from tdamci_bids.preprocess.records import Anatomy
from tdamci_bids.preprocess.registration.affine import (
    DegreesOfFreedom,
    RegistrationResult,
    compute_mean_displacement,
    extract_rigid_transform,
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
from tdamci_bids.preprocess.registration.patches import (
    Patches,
    compute_patch_score,
    make_patches,
    normalize_intensity,
)
from tdamci_bids.preprocess.registration.to_template import register_to_template

# Score minus null score: 0.10 or more for real pairs of one subject, 0.04 or less for two subjects.
MIN_MARGIN = 0.06
# A symmetric head, such as a phantom, has no margin. Pairs of two subjects score 0.32 or less.
MIN_SCORE_WITHOUT_MARGIN = 0.5
# The search ends after the headers' alignment only at this margin, or if it confirms the headers.
_CONCLUSIVE_MARGIN = 0.15
_MAX_HEADER_ERROR_MM = 5.0

# Weights of the T1w intensity and the gray-matter probability in the synthetic BOLD contrast. CSF
# is bright at long repetition times; at short ones it is saturated and only gray matter is bright.
_CONTRAST_WEIGHTS = ((-1.0, 0.2), (-0.6, 0.5), (-0.2, 1.0), (0.5, 1.0))
_BRIGHT_CSF_INDEX = 0
_COARSE_PATCH_MM = 30.0
_COARSE_FWHM_MM = 5.0
_COARSE_STRIDE = 5
_FINE_PATCH_MM = 15.0
_FINE_FWHM_MM = 2.5
_HIGH_PASS_FWHM_MM = 8.0
_CLIP_STANDARD_DEVIATIONS = 1.5  # limits the influence of veins and signal dropout
_EROSION_MM = 4.0  # at the brain's surface the two contrasts are unrelated
_CROP_MARGIN_MM = 12.0
_MAX_POINTS = 30_000
_MIN_OVERLAP = 0.25  # fraction of the reference's foreground that must lie inside the brain


class Coregistration(NamedTuple):
    """The ``(4, 4)`` affine from the T1w to the reference, its score, and the mirrored score."""

    matrix: FloatArray
    score: float
    null_score: float

    @property
    def margin(self) -> float:
        """The score minus the null score."""
        return self.score - self.null_score

    @property
    def is_flipped(self) -> bool:
        """Whether the mirrored reference matches the T1w clearly better."""
        return self.margin <= -MIN_MARGIN

    @property
    def is_accepted(self) -> bool:
        """Whether the two images show the same brain, aligned."""
        if self.is_flipped:
            return False
        return self.margin >= MIN_MARGIN or self.score >= MIN_SCORE_WITHOUT_MARGIN


class T1wTarget:
    """The moving images that are derived from ``anatomy``, cropped to the brain."""

    def __init__(self, anatomy: Anatomy) -> None:
        self.from_mni = anatomy.from_mni
        self.brain, t1w, gray = (
            image.crop_to_mask(anatomy.brain, _CROP_MARGIN_MM)
            for image in (
                anatomy.image.with_data(anatomy.brain),
                anatomy.image,
                anatomy.get_gray_image(),
            )
        )
        iterations = max(1, round(_EROSION_MM / t1w.voxel_size.mean()))
        eroded = ndimage.binary_erosion(self.brain.data, iterations=iterations)
        self.eroded_brain = t1w.with_data(eroded.astype(np.float32))
        t1w = normalize_intensity(t1w)
        self.coarse_images = self._mix_contrasts(
            t1w.smooth_gaussian(_COARSE_FWHM_MM), gray.smooth_gaussian(_COARSE_FWHM_MM)
        )
        self.smoothed_t1w = t1w.smooth_gaussian(_FINE_FWHM_MM)
        self.fine_images = self._mix_contrasts(
            self._high_pass(self.smoothed_t1w), self._high_pass(gray.smooth_gaussian(_FINE_FWHM_MM))
        )

    def _high_pass(self, image: Image) -> Image:
        """Subtract from ``image`` its local mean within the brain."""
        local_mean = image.smooth_within_mask(self.brain.data, _HIGH_PASS_FWHM_MM)
        return image.with_data(image.data - local_mean.data)

    @staticmethod
    def _mix_contrasts(t1w: Image, gray: Image) -> list[Image]:
        """Return one synthetic BOLD image for each entry of `_CONTRAST_WEIGHTS`."""
        return [
            t1w.with_data(t1w_weight * t1w.data + gray_weight * gray.data)
            for t1w_weight, gray_weight in _CONTRAST_WEIGHTS
        ]

    @cached_property
    def reflection(self) -> FloatArray:
        """The reflection about the midsagittal plane, in the T1w's world coordinates."""
        matrix = self.from_mni @ np.diag([-1.0, 1, 1, 1]) @ np.linalg.inv(self.from_mni)
        return extract_rigid_transform(matrix, self.from_mni[:3, 3])


class _ImagePair:
    """A reference (fixed) and a T1w (moving). Matrices map the reference to the T1w."""

    def __init__(self, reference: Image, target: T1wTarget) -> None:
        self._reference = reference
        self._target = target
        self._foreground = compute_foreground_mask(reference)
        self._stride = max(1, int(self._foreground.sum()) // (2 * _MAX_POINTS))
        self.points = reference.get_world_points(self._foreground)[:: self._stride]
        self._intensities = reference.data[self._foreground][:: self._stride].astype(float)

    def _find_interior_points(self, matrix: FloatArray) -> IntArray:
        """Return the indices of the points that ``matrix`` maps into the eroded brain mask."""
        inside = self._target.eroded_brain.sample_points(apply_affine(matrix, self.points))
        return np.flatnonzero(inside > 0.5)

    def _high_pass(self, matrix: FloatArray) -> FloatArray:
        """Return the clipped log intensity at each point, minus its local mean within the brain."""
        reference = self._reference
        mask = self._foreground & (self._target.brain.resample_to(reference, matrix).data > 0.5)
        logarithm = np.log(reference.data, np.zeros_like(reference.data), where=self._foreground)
        local_mean = reference.with_data(logarithm).smooth_within_mask(mask, _HIGH_PASS_FWHM_MM)
        residuals = logarithm - local_mean.data
        robust_std = 1.4826 * np.median(np.abs(residuals[mask]))
        limit = _CLIP_STANDARD_DEVIATIONS * robust_std
        values = residuals[self._foreground][:: self._stride].astype(float)
        return np.asarray(np.clip(values, -limit, limit))

    def _has_overlap(self, indices: IntArray) -> bool:
        """Return whether ``indices`` are a sufficient fraction of the points."""
        return len(indices) > _MIN_OVERLAP * len(self.points)

    def refine_coarsely(self, initial: FloatArray) -> RegistrationResult:
        """Refine ``initial`` rigidly on smoothed images; score 0 without enough overlap."""
        indices = self._find_interior_points(initial)
        sample = indices[::_COARSE_STRIDE]
        patches = make_patches(self.points[sample], self._intensities[sample], _COARSE_PATCH_MM)
        matrix, score = select_best_result(
            refine_affine(patches, moving, initial, dof=6, max_iterations=40)
            for moving in self._target.coarse_images[::2]
        )
        return RegistrationResult(matrix, score if self._has_overlap(indices) else 0.0)

    def _select_contrast(self, matrix: FloatArray, indices: IntArray) -> tuple[Patches, int]:
        """Return the high-passed patches at ``indices``, and the index of the best contrast."""
        values = self._high_pass(matrix)
        patches = make_patches(self.points[indices], values[indices], _FINE_PATCH_MM)
        positions = self._target.brain.to_voxel_coordinates(apply_affine(matrix, patches.points))
        scores = [
            compute_patch_score(patches, image, positions)[0] for image in self._target.fine_images
        ]
        return patches, int(np.argmax(scores))

    def refine_finely(self, initial: FloatArray) -> RegistrationResult:
        """Refine ``initial`` rigidly on high-passed images, with the contrast that scores best."""
        indices = self._find_interior_points(initial)
        if len(indices) == 0:
            return RegistrationResult(initial, 0.0)
        patches, contrast_index = self._select_contrast(initial, indices)
        moving = self._target.fine_images[contrast_index]
        return refine_affine(patches, moving, initial, dof=6, max_iterations=30)

    def refine_accepted(self, initial: FloatArray, dof: DegreesOfFreedom) -> FloatArray:
        """Refine the accepted ``initial``, on unfiltered images if the run's contrast allows it.

        A run with bright CSF is close to the negated T1w, so it needs no synthetic contrast, and
        its intensities need no clipping. With saturated CSF that cost function diverges.
        """
        indices = self._find_interior_points(initial)
        patches, contrast_index = self._select_contrast(initial, indices)
        moving = self._target.fine_images[contrast_index]
        if contrast_index == _BRIGHT_CSF_INDEX:
            negated = -self._intensities[indices]
            patches = make_patches(self.points[indices], negated, _FINE_PATCH_MM)
            moving = self._target.smoothed_t1w
        return refine_affine(patches, moving, initial, dof=dof, max_iterations=40).matrix

    def compare_with_null(self, result: RegistrationResult) -> Coregistration:
        """Register the mirrored reference, starting from the reflection of ``result``."""
        to_bold = np.linalg.inv(result.matrix)
        if not self._has_overlap(self._find_interior_points(result.matrix)):
            return Coregistration(to_bold, 0.0, 0.0)
        mirrored = self._target.reflection @ result.matrix
        null = select_best_result(
            self.refine_finely(initial)
            for initial in (mirrored, self.refine_coarsely(mirrored).matrix)
        )
        return Coregistration(to_bold, result.score, null.score)

    def register_from(self, starts: list[FloatArray]) -> Coregistration:
        """Refine the best of ``starts``, and compare it with the null."""
        coarse = select_best_result(self.refine_coarsely(start) for start in starts)
        # Without tissue contrast the coarse stage can diverge from a start that was accurate.
        fine = select_best_result(self.refine_finely(start) for start in (coarse.matrix, starts[0]))
        return self.compare_with_null(fine)

    def generate_starts(self) -> Iterator[list[FloatArray]]:
        """Yield the headers' alignment, then that through the template, then perturbations."""
        yield [np.eye(4)]
        center = self.points.mean(axis=0)
        bold_to_mni = np.linalg.inv(register_to_template(self._reference, "epi").matrix)
        via_template = extract_rigid_transform(self._target.from_mni @ bold_to_mni, center)
        yield [via_template]
        translations = 8 * np.vstack([np.eye(3), -np.eye(3)])
        rotations = [*list_tilts(10), *list_tilts(25), *list_axis_rotations()]
        perturbations = [build_affine(np.eye(3), center, center + shift) for shift in translations]
        perturbations += [build_affine(rotation, center, center) for rotation in rotations]
        yield [via_template @ perturbation for perturbation in perturbations]


def register_bold_to_t1w(
    reference: Image, target: T1wTarget, initial: FloatArray | None = None
) -> Coregistration:
    """Estimate the rigid transform from the T1w to ``reference``; their headers need not agree.

    An ``initial`` transform replaces the search. The best result is returned whatever its scores;
    `check_coregistration` accepts or rejects it.
    """
    pair = _ImagePair(reference, target)
    best = Coregistration(np.eye(4), 0.0, 0.0)
    if len(pair.points) == 0:
        return best
    if initial is not None:
        return pair.register_from([np.linalg.inv(initial)])
    for stage, starts in enumerate(pair.generate_starts()):
        result = pair.register_from(starts)
        if result.score > best.score:
            best = result
        if abs(best.margin) >= _CONCLUSIVE_MARGIN or best.score >= MIN_SCORE_WITHOUT_MARGIN:
            break
        header_error = compute_mean_displacement(best.matrix, np.eye(4), pair.points)
        if best.is_accepted and (stage > 0 or header_error < _MAX_HEADER_ERROR_MM):
            break
    return best


def refine_coregistration(
    reference: Image, target: T1wTarget, to_bold: FloatArray, dof: DegreesOfFreedom = 6
) -> FloatArray:
    """Refine ``to_bold``, an affine from the T1w to ``reference`` that has been accepted."""
    pair = _ImagePair(reference, target)
    return np.linalg.inv(pair.refine_accepted(np.linalg.inv(to_bold), dof))


def check_coregistration(reference: Image, target: T1wTarget, result: Coregistration) -> None:
    """Raise `RegistrationError` unless ``result`` is accepted."""
    if result.is_accepted:
        return
    scores = (
        f"local correlation {result.score:.2f}, and {result.null_score:.2f} with left and right "
        "swapped"
    )
    if result.is_flipped:
        reason = RegistrationFailure.LEFT_RIGHT_FLIP
        message = (
            f"is left-right flipped relative to the T1w ({scores}). The sform or qform of one of "
            "the two images is wrong; convert both from DICOM again"
        )
    else:
        reason = RegistrationFailure.T1W_MISMATCH
        message = (
            f"registration to the T1w failed: {scores}; the first must exceed the second by "
            f"{MIN_MARGIN}. Check that both images are of the same subject, or pass --ignore t1w"
        )
    resampled = reference.resample_to(target.brain, result.matrix)
    raise RegistrationError(message, reason, resampled, target.brain)


def validate_coregistration(
    reference: Image, anatomy: Anatomy, to_bold: FloatArray
) -> Coregistration:
    """Score another program's affine ``to_bold`` from the T1w to ``reference`` by refining it.

    Raises
    ------
    RegistrationError
        If the refined transform is not accepted, or is far from ``to_bold``.
    """
    target = T1wTarget(anatomy)
    pair = _ImagePair(reference, target)
    to_t1w = np.linalg.inv(to_bold)
    refined = pair.register_from([extract_rigid_transform(to_t1w, pair.points.mean(axis=0))])
    result = refined._replace(matrix=to_bold)
    displacement = compute_mean_displacement(to_t1w, np.linalg.inv(refined.matrix), pair.points)
    if displacement >= MAX_DISPLACEMENT_MM:
        result = Coregistration(to_bold, 0.0, 0.0)
    check_coregistration(reference, target, result)
    return result
