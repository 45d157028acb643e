"""Read a BOLD run one volume at a time, and its acquisition times."""

import math
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import nibabel
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from nibabel.orientations import apply_orientation, io_orientation
from scipy import ndimage

from tdamci_bids import limits
from tdamci_bids.array_types import BoolArray, FloatArray
from tdamci_bids.bids.sidecars import Metadata
from tdamci_bids.errors import InvalidDataError
from tdamci_bids.io.files import open_file, wrap_read_errors, wrap_write_errors
from tdamci_bids.io.nifti import open_image, reorient_to_ras
from tdamci_bids.preprocess.slice_timing import SliceTiming

_CHUNK_BYTES = 2**20
_ECHO_WEIGHT_VOLUME_COUNT = 10
_SLICE_DIRECTIONS = ("i", "j", "k", "i-", "j-", "k-")


def open_bold(path: Path) -> nibabel.Nifti1Image:
    """Read and check the header of the 4-D image at ``path``."""
    image = open_image(path, limits.MAX_BOLD_VOXELS)
    if len(image.shape) != 4 or image.shape[3] == 1:
        raise InvalidDataError(f"{path}: a BOLD run is 4-D, but this has the shape {image.shape}")
    limits.check_limit(path, image.shape[3], "volumes", limits.MAX_VOLUMES)
    return image


class _VolumeReader:
    """Reads the volumes of one image from an uncompressed stream."""

    def __init__(self, image: nibabel.Nifti1Image, file: IO[bytes]) -> None:
        assert isinstance(image.dataobj, ArrayProxy)
        self.image = image
        self._proxy = image.dataobj
        self._file = file
        self._orientation = io_orientation(image.affine)
        self._volume_bytes = math.prod(image.shape[:3]) * self._proxy.dtype.itemsize

    def read_volume(self, index: int) -> FloatArray:
        """Return the volume at ``index`` as float32, in RAS voxel order."""
        self._file.seek(self._proxy.offset + index * self._volume_bytes)
        stored = np.frombuffer(self._file.read(self._volume_bytes), self._proxy.dtype)
        stored = stored.reshape(self._proxy.shape[:3], order="F")
        volume = np.array(apply_orientation(stored, self._orientation), np.float32, order="C")
        volume *= self._proxy.slope
        volume += self._proxy.inter
        return volume


class BoldVolumes:
    """The volumes of a run after its dummy scans, in RAS voxel order.

    Echoes are weighted by echo time and signal (Posse et al. 1999).

    Attributes
    ----------
    affine
        From voxel indices to world coordinates.
    finite
        The voxels that were finite in every volume read so far.
    """

    def __init__(
        self, readers: Sequence[_VolumeReader], echo_times: Sequence[float], first_index: int
    ) -> None:
        image = readers[0].image
        grid = reorient_to_ras(np.broadcast_to(np.True_, image.shape[:3]), image.affine)
        self.affine = grid.affine
        self.finite: BoolArray = np.array(grid.data, order="C")
        self._readers = readers
        self._file_indices = list(range(first_index, image.shape[3]))
        self._missing_mask: BoolArray | None = None
        self._nearest_finite_indices: tuple[np.ndarray, ...] = ()
        self._echo_weights = self._compute_echo_weights(echo_times) if len(readers) > 1 else None

    def __len__(self) -> int:
        return len(self._file_indices)

    def __getitem__(self, index: int) -> FloatArray:
        echoes = [reader.read_volume(self._file_indices[index]) for reader in self._readers]
        volume = echoes[0]
        if self._echo_weights is not None:
            volume = (self._echo_weights * echoes).sum(axis=0)
        return volume if np.isfinite(volume.sum()) else self._fill_missing_voxels(volume)

    def replace_volumes(self, indices: Collection[int]) -> None:
        """Replace each volume at ``indices`` by the last other one before it, or else the next.

        Corrupt volumes thereby reach neither the motion reference nor any mask or filter.
        """
        source_index = min(set(range(len(self))) - set(indices))
        for index in range(len(self)):
            if index in indices:
                self._file_indices[index] = self._file_indices[source_index]
            else:
                source_index = index
        self.finite.fill(np.True_)
        self._missing_mask = None

    def _compute_echo_weights(self, echo_times: Sequence[float]) -> FloatArray:
        """Return each echo's weight at each voxel; the weights of a voxel sum to one."""
        indices = self._file_indices[:: max(1, len(self) // _ECHO_WEIGHT_VOLUME_COUNT)]
        weights = []
        for echo_time, reader in zip(echo_times, self._readers, strict=True):
            mean = np.mean([np.nan_to_num(reader.read_volume(index)) for index in indices], axis=0)
            weights.append(echo_time * np.fmax(mean, 1e-6))
        return np.asarray(weights / np.sum(weights, axis=0))

    def _fill_missing_voxels(self, volume: FloatArray) -> FloatArray:
        """Give each non-finite voxel its nearest finite value, so that interpolation works."""
        missing_mask = ~np.isfinite(volume)
        if missing_mask.all():
            return np.zeros_like(volume)
        if self._missing_mask is None or not np.array_equal(missing_mask, self._missing_mask):
            nearest_indices = ndimage.distance_transform_edt(
                missing_mask, return_distances=False, return_indices=True
            )
            self._missing_mask = missing_mask
            self._nearest_finite_indices = tuple(nearest_indices[:, missing_mask])
            self.finite &= ~missing_mask
        volume[missing_mask] = volume[self._nearest_finite_indices]
        return volume


@contextmanager
def open_bold_volumes(
    paths: Sequence[Path],
    scratch_directory: Path,
    *,
    echo_times: Sequence[float] = (),
    dropped_volume_count: int = 0,
) -> Iterator[BoldVolumes]:
    """Open a BOLD run.

    Parameters
    ----------
    paths
        One NIfTI file per echo.
    scratch_directory
        Where a ``.gz`` file is decompressed, once.
    echo_times
        In seconds; needed for several echoes.
    dropped_volume_count
        The number of initial volumes to skip.
    """
    images = [open_bold(path) for path in paths]
    with ExitStack() as stack:
        readers = []
        for path, image in zip(paths, images, strict=True):
            has_same_affine = np.allclose(image.affine, images[0].affine, atol=0.01)
            if image.shape != images[0].shape or not has_same_affine:
                raise InvalidDataError(
                    f"{path}: its affine or its shape {image.shape} differs from the first echo's"
                )
            file = stack.enter_context(_open_uncompressed(path, image, scratch_directory))
            readers.append(_VolumeReader(image, file))
        yield BoldVolumes(readers, echo_times, dropped_volume_count)


@contextmanager
def _open_uncompressed(
    path: Path, image: nibabel.Nifti1Image, scratch_directory: Path
) -> Iterator[IO[bytes]]:
    """Open ``path``, or an unnamed decompressed copy, and check that it holds all of ``image``."""
    assert isinstance(image.dataobj, ArrayProxy)
    expected_bytes = image.dataobj.offset + math.prod(image.shape) * image.dataobj.dtype.itemsize
    with ExitStack() as stack:
        file: IO[bytes]
        if path.suffix == ".gz":
            with wrap_write_errors(scratch_directory):
                scratch_directory.mkdir(parents=True, exist_ok=True)
                file = stack.enter_context(tempfile.TemporaryFile(dir=scratch_directory))
            with wrap_read_errors(path), open_file(path) as compressed:
                while file.tell() <= expected_bytes and (chunk := compressed.read(_CHUNK_BYTES)):
                    with wrap_write_errors(scratch_directory):
                        file.write(chunk)
                        file.flush()
        else:
            with wrap_read_errors(path):
                file = stack.enter_context(path.open("rb"))
        if (actual_bytes := file.seek(0, 2)) < expected_bytes:
            raise InvalidDataError(
                f"{path}: truncated; it holds {actual_bytes:,} bytes, but its header needs "
                f"{expected_bytes:,}"
            )
        yield file


def get_echo_time(metadata: Metadata) -> float:
    """Return the ``EchoTime`` of ``metadata`` in seconds."""
    echo_time = metadata.fields.get("EchoTime")
    if not isinstance(echo_time, int | float) or not echo_time > 0:
        raise InvalidDataError(
            f"{metadata.file}: EchoTime is {echo_time!r}, but a multi-echo run needs a positive "
            "one for each echo; add it"
        )
    return float(echo_time)


def get_slice_timing(metadata: Metadata, image: nibabel.Nifti1Image) -> SliceTiming | None:
    """Return the slice times of ``metadata`` in the RAS order of ``image``; None without any."""
    times = metadata.fields.get("SliceTiming")
    if times is None or times == []:
        return None
    sidecar_path = metadata.source["SliceTiming"]
    repetition_time = metadata.get_repetition_time()
    hint = "correct it, or pass --ignore slicetiming"
    header_axis = image.header.get_dim_info()[2]
    default_direction = "k" if header_axis is None else "ijk"[header_axis]
    direction = metadata.fields.get("SliceEncodingDirection", default_direction)
    if direction not in _SLICE_DIRECTIONS:
        raise InvalidDataError(f"{sidecar_path}: SliceEncodingDirection is {direction!r}; {hint}")
    if not isinstance(times, list) or not all(isinstance(time, int | float) for time in times):
        raise InvalidDataError(f"{sidecar_path}: SliceTiming is not a list of numbers; {hint}")
    axis = "ijk".index(direction[0])
    if len(times) != image.shape[axis]:
        raise InvalidDataError(
            f"{sidecar_path}: SliceTiming has {len(times)} values but the image has "
            f"{image.shape[axis]} slices; {hint}"
        )
    if not 0 <= min(times) <= max(times) <= repetition_time:
        raise InvalidDataError(
            f"{sidecar_path}: SliceTiming runs from {min(times):g} to {max(times):g} but "
            f"RepetitionTime is {repetition_time:g} s; is it in milliseconds? If so, {hint}"
        )
    ras_axis, axis_sign = io_orientation(image.affine)[axis].astype(int).tolist()
    step = -axis_sign if direction.endswith("-") else axis_sign
    return SliceTiming(ras_axis, 0.5 - np.array(times)[::step] / repetition_time)


def get_header_repetition_time(image: nibabel.Nifti1Image) -> float:
    """Return the repetition time in the NIfTI header of ``image``, in seconds."""
    seconds_per_unit = {"msec": 1e-3, "usec": 1e-6}.get(image.header.get_xyzt_units()[1], 1)
    return float(image.header.get_zooms()[3] * seconds_per_unit)
