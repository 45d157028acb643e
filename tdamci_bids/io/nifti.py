"""Reading and writing NIfTI images. Images are reoriented to RAS voxel order when read."""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, cast

import nibabel
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from nibabel.filebasedimages import ImageFileError
from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation
from nibabel.spatialimages import HeaderDataError
from nibabel.volumeutils import array_from_file

from tdamci_bids import limits
from tdamci_bids.array_types import FloatArray
from tdamci_bids.errors import InvalidDataError
from tdamci_bids.io.files import (
    compress_if_gzip,
    open_file,
    wrap_read_errors,
    write_bytes,
    write_chunks,
)
from tdamci_bids.preprocess.image import Image

ANATOMY_MM = 2.0

_VOXEL_SIZE_TOLERANCE = 0.02  # relative; 2 % displaces the cortex by over a millimeter
_MAX_AVERAGED_VOLUMES = 10
_DATA_OFFSET = 352
_HEADER_REMEDY = "convert it from DICOM again, or correct the header"


class HeaderConflictError(InvalidDataError):
    """The sform of an image contradicts its qform or its voxel sizes."""


@contextmanager
def wrap_image_errors(path: Path) -> Iterator[None]:
    """Extend `wrap_read_errors` by nibabel's errors for the corrupt file ``path``."""
    with wrap_read_errors(path):
        path.open("rb").close()  # nibabel reports an unreadable file as one of unknown type
        try:
            yield
        except (ImageFileError, HeaderDataError, zlib.error) as error:
            cause = str(error).splitlines()[0]
            raise InvalidDataError(f"{path}: truncated, damaged or not NIfTI ({cause})") from error


def _format_sizes(sizes: Iterable[float]) -> str:
    """Format three voxel ``sizes`` for a message."""
    return " x ".join(f"{size:.3g}" for size in sizes)


def _check_geometry(path: Path, image: nibabel.Nifti1Image) -> None:
    """Check that the header of ``image`` defines one unambiguous voxel-to-world affine.

    The sform may differ from the qform by a rigid transform, as it does after coregistration.
    """
    header = image.header
    has_sform, has_qform = header["sform_code"] > 0, header["qform_code"] > 0
    is_invertible = np.isfinite(image.affine).all() and np.linalg.det(image.affine) != 0
    if not (has_sform or has_qform) or not is_invertible:
        raise InvalidDataError(
            f"{path}: has no valid sform or qform, so its left-right orientation is unknown; "
            f"{_HEADER_REMEDY}"
        )
    if not has_sform:
        return
    qform_sign = header["pixdim"][0]  # qfac, the sign of the qform's determinant
    if has_qform and np.linalg.det(image.affine) * qform_sign < 0:
        raise HeaderConflictError(
            f"{path}: its sform (determinant {np.linalg.det(image.affine):.3g}) and its qform "
            f"(qfac {qform_sign:g}) have opposite handedness, so left and right are ambiguous; "
            f"{_HEADER_REMEDY}"
        )
    sform_sizes = nibabel.affines.voxel_sizes(image.affine)
    header_sizes = header.get_zooms()[:3]
    if not np.allclose(sform_sizes, header_sizes, rtol=_VOXEL_SIZE_TOLERANCE, atol=0):
        raise HeaderConflictError(
            f"{path}: its sform has voxel sizes of {_format_sizes(sform_sizes)}, but its pixdim "
            f"has {_format_sizes(header_sizes)}; {_HEADER_REMEDY}"
        )


def open_image(path: Path, voxel_limit: int) -> nibabel.Nifti1Image:
    """Open ``path`` and check its header, with at most ``voxel_limit`` voxels per volume."""
    with wrap_image_errors(path):
        image = nibabel.load(path, mmap=False)
    if not isinstance(image, nibabel.Nifti1Image) or image.get_data_dtype().kind not in "iuf":
        raise InvalidDataError(f"{path}: not a NIfTI image of real numbers")
    limits.check_limit(path, int(np.prod(image.shape[:3], dtype=object)), "voxels", voxel_limit)
    if len(image.shape) < 3 or min(image.shape[:3]) < 4:
        raise InvalidDataError(
            f"{path}: has the shape {image.shape}; at least 4 voxels along each of three axes are "
            "needed"
        )
    _check_geometry(path, image)
    return image


def reorient_to_ras(data: np.ndarray, affine: FloatArray) -> Image:
    """Return a view of ``data`` in RAS voxel order, so that the stored order changes no result."""
    orientation = io_orientation(affine)
    return Image(
        apply_orientation(data, orientation), affine @ inv_ornt_aff(orientation, data.shape)
    )


def _read_stored_values(path: Path, proxy: ArrayProxy, shape: tuple[int, ...]) -> np.ndarray:
    """Read the first values of ``path`` as an array of ``shape``, without scaling."""
    with wrap_image_errors(path), open_file(path) as file:
        return array_from_file(shape, proxy.dtype, cast(Any, file), proxy.offset, mmap=False)


def _apply_scaling(image: Image, proxy: ArrayProxy) -> Image:
    """Apply the header's slope and intercept to ``image``, and set non-finite values to 0."""
    values = image.data * np.float32(proxy.slope) + np.float32(proxy.inter)
    return image.with_data(np.nan_to_num(values, posinf=0, neginf=0))


def read_volume(path: Path, voxel_size: float = 0) -> Image:
    """Read a 3-D image as float32, averaged down to about ``voxel_size`` mm; NaN becomes 0."""
    image = open_image(path, limits.MAX_ANATOMICAL_VOXELS)
    if np.prod(image.shape[3:]) > 1:
        raise InvalidDataError(f"{path}: has the shape {image.shape}, where one volume is needed")
    proxy = cast(ArrayProxy, image.dataobj)
    stored = _read_stored_values(path, proxy, image.shape[:3])
    return _apply_scaling(reorient_to_ras(stored, image.affine).downsample(voxel_size), proxy)


def read_mean_volume(path: Path) -> Image:
    """Read the mean of up to the first ten volumes of a 3-D or 4-D image, as float32."""
    image = open_image(path, limits.MAX_BOLD_VOXELS)
    proxy = cast(ArrayProxy, image.dataobj)
    n_volumes = min(int(np.prod(image.shape[3:])), _MAX_AVERAGED_VOLUMES)
    mean = _read_stored_values(path, proxy, (*image.shape[:3], n_volumes)).mean(axis=3)
    return _apply_scaling(reorient_to_ras(mean, image.affine).downsample(0), proxy)


def _build_nifti(data: np.ndarray, affine: FloatArray) -> nibabel.Nifti1Image:
    """Build an image with ``affine`` as its sform and qform; boolean ``data`` becomes uint8."""
    image = nibabel.Nifti1Image(data.astype(np.uint8) if data.dtype == bool else data, affine)
    image.set_qform(affine, "aligned")
    image.header.set_xyzt_units("mm", "sec")
    return image


def write_image(path: Path, image: Image, intent: str = "none", seconds: float = 1) -> None:
    """Write ``image`` with the NIfTI ``intent``; ``seconds`` is the repetition time of a run."""
    nifti = _build_nifti(image.data, image.affine)
    nifti.header.set_intent(intent)
    nifti.header["pixdim"][4] = seconds
    write_bytes(path, nifti.to_bytes())


def write_run(
    path: Path, grid: Image, volumes: Iterable[FloatArray], n_volumes: int, repetition_time: float
) -> None:
    """Write the float32 ``volumes``, which are on ``grid``, one at a time as a 4-D image."""
    header = _build_nifti(np.zeros((1, 1, 1, 1), np.float32), grid.affine).header
    header.set_data_shape((*grid.data.shape, n_volumes))
    header.set_zooms((*grid.voxel_size, repetition_time))
    header.set_data_offset(_DATA_OFFSET)
    header_bytes = header.binaryblock.ljust(_DATA_OFFSET, b"\0")
    chunks = chain([header_bytes], (volume.tobytes("F") for volume in volumes))
    write_chunks(path, (compress_if_gzip(path, chunk) for chunk in chunks))
