"""Transforms in ITK's formats, which ANTs and nitransforms read.

A file named ``from-A_to-B`` resamples an image from A to B, so it maps points of B to points of A.
ITK uses LPS coordinates, and NIfTI uses RAS.
"""

import re
from pathlib import Path

import nibabel
import numpy as np

from tdamci_bids.array_types import FloatArray
from tdamci_bids.io.files import read_text, write_text
from tdamci_bids.io.nifti import wrap_image_errors, write_image
from tdamci_bids.preprocess.image import Image
from tdamci_bids.preprocess.registration.warp import Warp

_LPS_SIGNS = np.array([-1.0, -1, 1, 1])


def write_affines(path: Path, matrices: FloatArray) -> None:
    """Write the RAS affines ``matrices``, of shape ``(4, 4)`` or ``(n_transforms, 4, 4)``."""
    lines = ["#Insight Transform File V1.0"]
    for index, matrix in enumerate(matrices.reshape(-1, 4, 4) * np.outer(_LPS_SIGNS, _LPS_SIGNS)):
        parameters = [*matrix[:3, :3].ravel().tolist(), *matrix[:3, 3].tolist()]
        lines += [
            f"#Transform {index}",
            "Transform: AffineTransform_double_3_3",
            f"Parameters: {' '.join(map(repr, parameters))}",
            "FixedParameters: 0 0 0",
        ]
    write_text(path, "\n".join(lines) + "\n")


def read_affine(path: Path) -> FloatArray:
    """Read the first affine of a file from `write_affines`, in RAS coordinates."""
    line = re.findall("^Parameters: (.*)", read_text(path), re.MULTILINE)[0]
    parameters = np.array(line.split(), float)
    matrix = np.eye(4)
    matrix[:3, :3] = parameters[:9].reshape(3, 3)
    matrix[:3, 3] = parameters[9:]
    return np.asarray(matrix * np.outer(_LPS_SIGNS, _LPS_SIGNS))


def write_warp(path: Path, warp: Warp) -> None:
    """Write ``warp`` as a displacement field of shape ``(i, j, k, 1, 3)``."""
    vectors = np.moveaxis(warp.displacements, 0, -1) * _LPS_SIGNS[:3].astype(np.float32)
    write_image(path, Image(vectors[..., None, :], warp.affine), intent="vector")


def read_warp(path: Path) -> Warp:
    """Read a file from `write_warp`."""
    with wrap_image_errors(path):
        image = nibabel.Nifti1Image.from_filename(path)
        vectors = image.get_fdata()[..., 0, :] * _LPS_SIGNS[:3]
    return Warp(np.ascontiguousarray(np.moveaxis(vectors, -1, 0), np.float32), image.affine)
