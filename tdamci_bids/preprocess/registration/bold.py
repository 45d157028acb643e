"""Registration of a BOLD reference to its T1w or the template, with distortion correction."""

from dataclasses import dataclass, replace

from tdamci_bids.array_types import FloatArray
from tdamci_bids.preprocess.distortion.correction import DistortionCorrection
from tdamci_bids.preprocess.distortion.estimate import FieldEstimate, FieldSource, align_field
from tdamci_bids.preprocess.image import Image
from tdamci_bids.preprocess.records import Anatomy
from tdamci_bids.preprocess.registration.affine import DegreesOfFreedom
from tdamci_bids.preprocess.registration.coregistration import (
    Coregistration,
    T1wTarget,
    check_coregistration,
    refine_coregistration,
    register_bold_to_t1w,
)
from tdamci_bids.preprocess.registration.to_template import check_registration, register_to_template

SKIPPED_NOTE = "Susceptibility distortion correction was skipped: {reason}."

# The smallest difference in registration score that decides between two corrections.
_MIN_SCORE_DIFFERENCE = 0.01
_MIN_FIELD_MAP_SCORE = 0.4


@dataclass(frozen=True)
class BoldRegistration:
    """The spatial part of a `PreparedRun`; the attributes have the same meaning."""

    to_bold: FloatArray
    score: float
    null_score: float | None = None
    distortion: DistortionCorrection | None = None
    notes: tuple[str, ...] = ()


class _CorrectionRejectedError(Exception):
    """The field map cannot be trusted for this run; the message gives the reason."""


def _build_correction(
    reference: Image, source: FieldSource, estimate: FieldEstimate, sign: int = 1
) -> DistortionCorrection:
    """Align ``estimate`` to ``reference``, with the polarity of ``source`` times ``sign``."""
    encoding = replace(source.encoding, polarity=sign * source.encoding.polarity)
    correction, score = align_field(estimate, reference, encoding)
    if score < _MIN_FIELD_MAP_SCORE:
        raise _CorrectionRejectedError(
            f"the field map could not be registered to the run (local correlation {score:.2f}, "
            f"threshold {_MIN_FIELD_MAP_SCORE})"
        )
    return replace(
        correction, method=source.method, is_polarity_estimated=not source.is_polarity_known
    )


def _register_to_template(reference: Image, source: FieldSource | None) -> BoldRegistration:
    """Register ``reference``, corrected with ``source``, directly to the template."""
    correction = None
    if source is not None:
        if not source.is_polarity_known:
            raise _CorrectionRejectedError(
                "the sidecars give a phase-encoding axis without its polarity, and there is no T1w "
                "to estimate it from; add PhaseEncodingDirection"
            )
        correction = _build_correction(reference, source, source.estimate_field(reference))
        reference = correction.corrected_reference
    result = register_to_template(reference, "epi")
    check_registration(reference, result, "epi")
    notes = source.notes if source else ()
    return BoldRegistration(result.matrix, result.score, distortion=correction, notes=notes)


def _select_correction(
    reference: Image, source: FieldSource, target: T1wTarget
) -> tuple[DistortionCorrection, Coregistration, tuple[str, ...]]:
    """Test the correction against the opposite polarity and against none, by the T1w.

    Return the correction, the registration of its corrected reference, and notes.
    """
    estimate = source.estimate_field(reference)
    correction = _build_correction(reference, source, estimate)
    result = register_bold_to_t1w(correction.corrected_reference, target)
    opposite_encoding = replace(source.encoding, polarity=-source.encoding.polarity)
    opposite = replace(correction, encoding=opposite_encoding)
    if not source.is_polarity_known:  # then both polarities need their own alignment
        opposite = _build_correction(reference, source, estimate, sign=-1)
    opposite_result = register_bold_to_t1w(opposite.corrected_reference, target, result.matrix)
    notes = source.notes
    if not source.is_polarity_known:
        if opposite_result.score > result.score:
            correction, result, opposite_result = opposite, opposite_result, result
        scores = f"{result.score:.3f}, against {opposite_result.score:.3f} for the opposite one"
        if result.score - opposite_result.score < _MIN_SCORE_DIFFERENCE:
            raise _CorrectionRejectedError(
                "the sidecars give a phase-encoding axis without its polarity, and registration "
                f"to the T1w does not determine it (score {scores}); add PhaseEncodingDirection"
            )
        notes += (
            "The sidecars give a phase-encoding axis without its polarity, so the polarity was "
            f"chosen by registration to the T1w (score {scores}).",
        )
    uncorrected = register_bold_to_t1w(reference, target, result.matrix)
    if max(opposite_result.score, uncorrected.score) - result.score >= _MIN_SCORE_DIFFERENCE:
        raise _CorrectionRejectedError(
            f"the corrected run registers to the T1w with a score of {result.score:.3f}, against "
            f"{uncorrected.score:.3f} without correction and {opposite_result.score:.3f} with the "
            "opposite polarity; check PhaseEncodingDirection and TotalReadoutTime"
        )
    return correction, result, notes


def _register_to_t1w(
    reference: Image, source: FieldSource | None, target: T1wTarget, dof: DegreesOfFreedom
) -> BoldRegistration:
    """Register ``reference``, corrected with ``source``, to the T1w."""
    correction = None
    notes: tuple[str, ...] = ()
    if source is None:
        result = register_bold_to_t1w(reference, target)
    else:
        correction, result, notes = _select_correction(reference, source, target)
        reference = correction.corrected_reference
    check_coregistration(reference, target, result)
    to_bold = refine_coregistration(reference, target, result.matrix, dof)
    return BoldRegistration(to_bold, result.score, result.null_score, correction, notes)


def register_bold(
    reference: Image, anatomy: Anatomy | None, source: FieldSource | None, dof: DegreesOfFreedom
) -> BoldRegistration:
    """Register a run's ``reference`` to ``anatomy``, or to the template if that is None.

    If the field map ``source`` is rejected, the run is registered without it, and a note says why.

    Raises
    ------
    RegistrationError
        If the registration is not accepted.
    """
    try:
        if anatomy is None:
            return _register_to_template(reference, source)
        return _register_to_t1w(reference, source, T1wTarget(anatomy), dof)
    except _CorrectionRejectedError as rejection:
        uncorrected = register_bold(reference, anatomy, None, dof)
        return replace(uncorrected, notes=(SKIPPED_NOTE.format(reason=rejection),))
