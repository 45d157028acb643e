"""nipype's FSL interfaces, with every path given relative to the node's working directory.

FSL's scripts split paths at spaces, and nipype does not quote them all. Inputs are staged under
plain names inside the work directory, so a relative path holds nothing that a user chose.
"""

import os
from typing import Any

from nipype.interfaces import fsl
from nipype.interfaces.fsl import maths


def _make_relative(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_make_relative(item) for item in value]
    return os.path.relpath(value) if isinstance(value, str) and value.startswith("/") else value


class _RelativePathMixin:
    def _format_arg(self, name: str, spec: Any, value: Any) -> Any:
        return super()._format_arg(name, spec, _make_relative(value))  # type: ignore[misc]


class ApplyMask(_RelativePathMixin, maths.ApplyMask):
    """``fslmaths -mas``."""


class ApplyXFM(_RelativePathMixin, fsl.ApplyXFM):
    """``flirt -applyxfm``."""


class BET(_RelativePathMixin, fsl.BET):
    """``bet``."""


class BinaryMaths(_RelativePathMixin, maths.BinaryMaths):
    """``fslmaths`` with one operand."""


class ConvertXFM(_RelativePathMixin, fsl.ConvertXFM):
    """``convert_xfm``."""


class DilateImage(_RelativePathMixin, maths.DilateImage):
    """``fslmaths -dilF``."""


class ExtractROI(_RelativePathMixin, fsl.ExtractROI):
    """``fslroi``."""


class FAST(_RelativePathMixin, fsl.FAST):
    """``fast``."""


class FLIRT(_RelativePathMixin, fsl.FLIRT):
    """``flirt``."""


class ImageMaths(_RelativePathMixin, fsl.ImageMaths):
    """``fslmaths`` with any operations."""


class ImageStats(_RelativePathMixin, fsl.ImageStats):
    """``fslstats``."""

    def _format_arg(self, name: str, spec: Any, value: Any) -> Any:
        if name == "op_string" and "%s" in value:
            return value % _make_relative(self.inputs.mask_file)
        return super()._format_arg(name, spec, value)


class MCFLIRT(_RelativePathMixin, fsl.MCFLIRT):
    """``mcflirt``."""


class MeanImage(_RelativePathMixin, maths.MeanImage):
    """``fslmaths -Tmean``."""


class RobustFOV(_RelativePathMixin, fsl.RobustFOV):
    """``robustfov``."""


class SliceTimer(_RelativePathMixin, fsl.SliceTimer):
    """``slicetimer``."""


class SUSAN(_RelativePathMixin, fsl.SUSAN):
    """``susan``."""


class TemporalFilter(_RelativePathMixin, maths.TemporalFilter):
    """``fslmaths -bptf``."""
