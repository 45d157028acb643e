"""The inputs of FSL's programs: checked copies of the images, and FEAT's thresholds.

Each function runs as a node, in its own working directory. Images are staged uncompressed, in RAS
voxel order, with the same affine in the sform and the qform.
"""

from pathlib import Path

import numpy as np

from tdamci_bids.errors import InvalidDataError
from tdamci_bids.inputs.bold import open_bold_volumes
from tdamci_bids.io.files import write_text
from tdamci_bids.io.nifti import read_volume, write_image, write_run
from tdamci_bids.preprocess.corrupt_volumes import find_corrupt_volumes
from tdamci_bids.preprocess.image import Image
from tdamci_bids.preprocess.records import TARGET_MEDIAN_INTENSITY
from tdamci_bids.settings import Preprocessing


def stage_t1w(path: str) -> str:
    """Copy the T1w at ``path``. Integers stay integers, since FSL's rounding depends on that."""
    image = read_volume(Path(path))
    integers = image.data.clip(-(2**15), 2**15 - 1).astype(np.int16)
    if np.array_equal(integers, image.data):
        image = image.with_data(integers)
    staged_path = Path.cwd() / "t1.nii"
    write_image(staged_path, image)
    return str(staged_path)


def stage_run(
    paths: list[str],
    echo_times: list[float],
    dropped_volume_count: int,
    *,
    keep_corrupt_volumes: bool,
) -> str:
    """Copy the run at ``paths`` without its dummy scans, and replace its corrupt volumes."""
    staged_path = Path.cwd() / "bold.nii"
    with open_bold_volumes(
        [Path(path) for path in paths],
        Path.cwd(),
        echo_times=echo_times,
        dropped_volume_count=dropped_volume_count,
    ) as volumes:
        if not keep_corrupt_volumes:
            volumes.replace_volumes(find_corrupt_volumes(volumes))
        grid = Image(volumes.finite, volumes.affine)
        volume_iterator = (volumes[index] for index in range(len(volumes)))
        write_run(staged_path, grid, volume_iterator, len(volumes), 1.0)
    return str(staged_path)


def write_slice_shifts(axis: int, shifts: list[float]) -> str:
    """Write ``shifts`` for slicetimer's ``--tcustom``, in which 0, not 0.5, means no shift.

    FSL reverses the first axis of a RAS image when it reads it, so ``axis`` 0 is written reversed.
    """
    path = Path.cwd() / "tcustom.txt"
    ordered_shifts = shifts[::-1] if axis == 0 else shifts
    write_text(path, "".join(f"{shift:.6f}\n" for shift in ordered_shifts))
    return str(path)


def uses_fsl_high_pass(settings: Preprocessing) -> bool:
    """Return whether FSL applies the high-pass; with ``--fd-thresh`` it must follow censoring."""
    return bool(settings.high_pass and not settings.fd_thresh)


def select_item(items: list[str], index: int) -> str:
    """Return the file at ``index`` of a program's output ``items``."""
    return items[index]


def format_threshold_operations(percentiles: list[float]) -> str:
    """Mask the voxels that always exceed a tenth of the range of ``percentiles`` 2 and 98."""
    low, high = percentiles
    return f"-thr {low + 0.1 * (high - low):.10g} -Tmin -bin"


def compute_brightness_threshold(percentiles: list[float], median: float) -> float:
    """Return SUSAN's brightness threshold, from ``percentiles`` 2 and 98 and the ``median``."""
    return 0.75 * (median - percentiles[0])


def build_usans(image: str, threshold: float) -> list[tuple[str, float]]:
    """Return SUSAN's argument for the ``image`` in which it finds edges above ``threshold``."""
    return [(image, threshold)]


def compute_gain(median: float) -> float:
    """Return the factor that scales the brain's ``median`` to 10,000."""
    if not median > 0:
        raise InvalidDataError(f"no signal inside the brain mask (median intensity {median:g})")
    return TARGET_MEDIAN_INTENSITY / median
