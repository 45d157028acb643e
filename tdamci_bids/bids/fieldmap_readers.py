"""Reading a run's field map: its images, echo times, units and phase encoding."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
from nibabel.orientations import io_orientation

from tdamci_bids import limits
from tdamci_bids.bids.entities import parse_entities
from tdamci_bids.bids.fieldmaps import FieldMap, FieldMapKind, SourceImage
from tdamci_bids.errors import InvalidDataError
from tdamci_bids.io.nifti import open_image, read_mean_volume, read_volume
from tdamci_bids.preprocess.distortion.correction import PhaseEncoding
from tdamci_bids.preprocess.distortion.estimate import FieldEstimate, FieldSource
from tdamci_bids.preprocess.distortion.pepolar import EpiImage, estimate_pepolar_field
from tdamci_bids.preprocess.distortion.phase import (
    convert_to_radians,
    estimate_phase_field,
    prepare_direct_field,
    wrap_phase,
)
from tdamci_bids.preprocess.image import Image

_REMEDY = "correct it, or pass --ignore fieldmaps"
_HZ_PER_UNIT = {"Hz": 1.0, "rad/s": 1 / (2 * np.pi), "T": 42.577478e6}
_ECHO_TIME_TOLERANCE = 0.2
_MAX_SECONDS = 0.5  # of a readout or an echo time; larger values are in milliseconds


class IncompleteFieldMapError(Exception):
    """The dataset lacks an image or a field that distortion correction needs."""


class _EpiSource(NamedTuple):
    """An EPI file. Without ``has_polarity``, the polarity of ``encoding`` is a placeholder."""

    path: Path
    encoding: PhaseEncoding
    has_polarity: bool
    echo_time: float | None
    notes: tuple[str, ...]


def _get_seconds(image: SourceImage, name: str) -> float:
    """Return the duration in the field ``name``."""
    value = image.fields.get(name)
    if value is None:
        raise IncompleteFieldMapError(f"the sidecar of {image.path.name} has no {name}")
    if not isinstance(value, int | float) or not 0 < value < _MAX_SECONDS:
        raise InvalidDataError(
            f"{image.path}: {name} is {value!r}; it must be in seconds, between 0 and "
            f"{_MAX_SECONDS}; {_REMEDY}"
        )
    return float(value)


def _get_readout_time(image: SourceImage, n_lines: int) -> tuple[float, str]:
    """Return the total readout time of an image of ``n_lines``, and the field that gave it."""
    for prefix in ("", "Estimated"):
        for name, factor in (("TotalReadoutTime", 1), ("EffectiveEchoSpacing", n_lines - 1)):
            if prefix + name in image.fields:
                return factor * _get_seconds(image, prefix + name), prefix + name
    raise IncompleteFieldMapError(
        f"the sidecar of {image.path.name} has no TotalReadoutTime or EffectiveEchoSpacing"
    )


def _read_epi_source(image: SourceImage) -> _EpiSource:
    """Read the phase encoding of ``image``, and convert it to RAS voxel order."""
    has_polarity = "PhaseEncodingDirection" in image.fields
    name = "PhaseEncodingDirection" if has_polarity else "PhaseEncodingAxis"
    direction = image.fields.get(name)
    if direction is None:
        raise IncompleteFieldMapError(
            f"the sidecar of {image.path.name} has no PhaseEncodingDirection"
        )
    if direction not in ("i", "j", "k", "i-", "j-", "k-"):
        raise InvalidDataError(
            f"{image.path}: {name} is {direction!r}; it must be i, j, k, i-, j- or k-; {_REMEDY}"
        )
    nifti = open_image(image.path, limits.MAX_BOLD_VOXELS)
    stored_axis = "ijk".index(direction[0])
    readout_time, source_field = _get_readout_time(image, nifti.shape[stored_axis])
    axis, flip = io_orientation(nifti.affine)[stored_axis].astype(int).tolist()
    polarity = -flip if direction.endswith("-") else flip
    notes: tuple[str, ...] = ()
    if source_field.startswith("Estimated"):
        notes = (f"Distortion correction used the {source_field} of {image.path.name}.",)
    echo_time = image.fields.get("EchoTime")
    return _EpiSource(
        path=image.path,
        encoding=PhaseEncoding(axis, polarity, readout_time),
        has_polarity=has_polarity,
        echo_time=echo_time if isinstance(echo_time, float) else None,
        notes=notes,
    )


def _have_same_contrast(first: _EpiSource, second: _EpiSource) -> bool:
    """Return whether the echo times agree, as a spin-echo and a gradient-echo image's do not."""
    if first.echo_time is None or second.echo_time is None:
        return True
    return math.isclose(first.echo_time, second.echo_time, rel_tol=_ECHO_TIME_TOLERANCE)


def _are_opposite(first: _EpiSource, second: _EpiSource) -> bool:
    """Return whether two images have opposite phase encoding, by sidecar or by ``dir`` label."""
    if first.encoding.axis != second.encoding.axis:
        return False
    if first.has_polarity and second.has_polarity:
        return first.encoding.polarity != second.encoding.polarity
    labels = {parse_entities(source.path).get("dir") for source in (first, second)}
    return len(labels - {None}) == 2


@contextmanager
def _name_file_in_errors(path: Path) -> Iterator[None]:
    """Add the remedy, and ``path`` if no file is named, to an error about a field map."""
    try:
        yield
    except InvalidDataError as error:
        message = str(error) if str(error).startswith(str(path.parent)) else f"{path}: {error}"
        raise InvalidDataError(f"{message}; --ignore fieldmaps skips the field map") from error


def _read_signal_image(path: Path) -> Image:
    """Read the mean volume of the magnitude or EPI image ``path``, which must not be constant."""
    with _name_file_in_errors(path):
        image = read_mean_volume(path)
        if not image.data.max() > max(image.data.min(), 0):
            raise InvalidDataError(f"has no signal (maximum intensity {image.data.max():g})")
    return image


def _read_pepolar_source(fieldmap: FieldMap, bold: _EpiSource) -> FieldSource:
    """Choose an opposite pair; the run itself is one of the two only if there is no other pair."""
    sources = [_read_epi_source(image) for image in fieldmap.images if image.path != bold.path]
    sources.sort(key=lambda source: source.encoding.axis != bold.encoding.axis)
    pairs = [*combinations(sources, 2), *((bold, source) for source in sources)]
    pair = next(
        (pair for pair in pairs if _are_opposite(*pair) and _have_same_contrast(*pair)), None
    )
    if pair is None:
        names = ", ".join(image.path.name for image in fieldmap.images)
        raise IncompleteFieldMapError(
            f"no two of the run and {names} have opposite PhaseEncodingDirection and a similar "
            "EchoTime"
        )
    first, second = pair
    opposite = PhaseEncoding(
        second.encoding.axis, -first.encoding.polarity, second.encoding.readout_time
    )
    first_image = None if first is bold else _read_signal_image(first.path)
    second_epi = EpiImage(_read_signal_image(second.path), opposite)

    def estimate_field(reference: Image) -> FieldEstimate:
        first_epi = EpiImage(first_image or reference, first.encoding)
        return estimate_pepolar_field(first_epi, second_epi)

    is_polarity_known = bold.has_polarity and first.has_polarity
    notes = tuple(dict.fromkeys(bold.notes + first.notes + second.notes))
    return FieldSource(
        FieldMapKind.PEPOLAR.value, estimate_field, bold.encoding, is_polarity_known, notes
    )


def _read_phase(image: SourceImage) -> Image:
    """Read a phase image in radians."""
    phase = read_volume(image.path)
    return phase.with_data(convert_to_radians(phase.data))


def _read_phase_difference(images: tuple[SourceImage, ...]) -> tuple[Image, float]:
    """Return the phase and echo-time differences of one ``phasediff`` or two phase ``images``."""
    if len(images) == 1:
        echo_times = [_get_seconds(images[0], name) for name in ("EchoTime1", "EchoTime2")]
        difference = _read_phase(images[0])
    else:
        echo_times = [_get_seconds(image, "EchoTime") for image in images]
        first, second = map(_read_phase, images)
        if first.data.shape != second.data.shape:
            raise InvalidDataError(
                f"has the shape {first.data.shape}, but phase2 has {second.data.shape}"
            )
        difference = first.with_data(wrap_phase(second.data - first.data))
    if echo_times[0] == echo_times[1]:
        raise InvalidDataError(f"both echo times are {echo_times[0]:g} s; they must differ")
    return difference, echo_times[1] - echo_times[0]


def _read_direct_field(image: SourceImage) -> Image:
    """Read a direct field map in Hz."""
    units = image.fields.get("Units")
    if units is None:
        raise IncompleteFieldMapError(f"the sidecar of {image.path.name} has no Units")
    if not isinstance(units, str) or units not in _HZ_PER_UNIT:
        raise InvalidDataError(f"Units is {units!r}; it must be one of {', '.join(_HZ_PER_UNIT)}")
    field = read_volume(image.path)
    return field.with_data(field.data * _HZ_PER_UNIT[units])


def _estimate_gradient_echo_field(fieldmap: FieldMap) -> FieldEstimate:
    """Estimate the field of a phase-difference, two-phase or direct field map."""
    magnitude = _read_signal_image(fieldmap.images[-1].path)
    with _name_file_in_errors(fieldmap.images[0].path):
        if fieldmap.kind is FieldMapKind.DIRECT:
            return prepare_direct_field(_read_direct_field(fieldmap.images[0]), magnitude)
        difference, echo_time_difference = _read_phase_difference(fieldmap.images[:-1])
        return estimate_phase_field(difference, magnitude, echo_time_difference)


def read_field_source(fieldmap: FieldMap, bold: SourceImage) -> FieldSource:
    """Read the ``fieldmap`` of the run ``bold``.

    Raises
    ------
    IncompleteFieldMapError
        If an image or a required field is missing; the run can be processed without correction.
    InvalidDataError
        If an image or a field is invalid.
    """
    if fieldmap.kind is None:
        raise IncompleteFieldMapError(fieldmap.skip_reason)
    run = _read_epi_source(bold)
    if fieldmap.kind is FieldMapKind.PEPOLAR:
        return _read_pepolar_source(fieldmap, run)
    estimate = _estimate_gradient_echo_field(fieldmap)
    return FieldSource(
        fieldmap.kind.value, lambda _: estimate, run.encoding, run.has_polarity, run.notes
    )
