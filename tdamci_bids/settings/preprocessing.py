"""Options of preprocessing and ROI extraction."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tdamci_bids.errors import UsageError
from tdamci_bids.settings.option import Affects, declare_option


def _make_absolute_if_file(choice: str) -> str:
    """Return ``choice`` as an absolute path if it has a file extension."""
    return str(Path(choice).expanduser().absolute()) if Path(choice).suffix else choice


@dataclass(frozen=True)
class Preprocessing:
    """From images to ROI time series."""

    engine: Literal["builtin", "fsl"] = declare_option(
        "builtin", "what preprocesses raw scans", affects=Affects.ANATOMY | Affects.RAW_SCANS
    )
    dummy_scans: int = declare_option(
        10, "volumes to drop from the start", minimum=0, metavar="N", affects=Affects.SCANS
    )
    smoothing: float = declare_option(
        5.0, "Gaussian FWHM; 0 for none", minimum=0, maximum=30, metavar="MM", affects=Affects.SCANS
    )
    high_pass: float = declare_option(
        100.0, "cutoff period; 0 for none", minimum=0, metavar="SECONDS", affects=Affects.SCANS
    )
    low_pass: float = declare_option(
        0.0, "cutoff period; 0 for none", minimum=0, metavar="SECONDS", affects=Affects.SCANS
    )
    bold2anat_dof: Literal[6, 12] = declare_option(
        6, "degrees of freedom from BOLD to T1w", affects=Affects.RAW_SCANS
    )
    nonlinear: bool = declare_option(
        False,
        "refine the built-in T1w-to-template registration with B-splines",
        affects=Affects.ANATOMY | Affects.RAW_SCANS,
    )
    anat_only: bool = declare_option(
        False, "process the T1w images and stop", affects=Affects.NOTHING, is_action=True
    )
    ignore: tuple[Literal["fieldmaps", "slicetiming", "t1w"], ...] = declare_option(
        (),
        "skip distortion correction or slice timing, or register the BOLD directly to the template",
        affects=Affects.RAW_SCANS,
        from_format_1=lambda stored: (*stored, "fieldmaps"),
    )
    fd_thresh: float = declare_option(
        0.0,
        "censor volumes with a larger framewise displacement; 0 for none",
        minimum=0,
        metavar="MM",
        affects=Affects.SCANS,
    )
    keep_corrupt_volumes: bool = declare_option(
        False,
        "do not censor empty volumes, noise volumes, and slice, intensity or motion spikes",
        affects=Affects.SCANS,
        from_format_1=lambda _: True,
    )
    confounds: str = declare_option(
        "paper",
        "what to regress out: paper, motion24, gsr, motion24-gsr, acompcor, none, or a TOML file",
        metavar="STRATEGY",
        normalize=_make_absolute_if_file,
        affects=Affects.SCANS,
    )
    # Outputs are keyed by the content of the atlas, not by its name or path.
    atlas: str | None = declare_option(
        None,
        "for images, Dosenbach2010 (default), Seitzman2018, a table of MNI coordinates or a label "
        "image; for time series, which of the dataset's atlases to take, or its lookup table",
        metavar="NAME_OR_FILE",
        normalize=_make_absolute_if_file,
        affects=Affects.NOTHING,
    )
    radius: float = declare_option(
        5.0, "radius of the spheres", minimum=1, maximum=30, metavar="MM", affects=Affects.SCANS
    )
    min_coverage: float = declare_option(
        0.5,
        "an ROI with a smaller fraction inside the brain mask is missing",
        minimum=0,
        maximum=1,
        metavar="FRACTION",
        affects=Affects.SCANS,
    )
    min_intensity: float = declare_option(
        0.3,
        "an ROI with a smaller fraction of the expected intensity is in dropout, and missing",
        minimum=0,
        maximum=0.9,
        metavar="FRACTION",
        affects=Affects.SCANS,
        from_format_1=lambda _: 0.0,
    )
    units: Literal["percent", "scanner"] = declare_option(
        "percent",
        "ROI time series as percent signal change, or in the image's units",
        affects=Affects.SCANS,
        from_format_1=lambda _: "scanner",
    )
    write_mni_bold: bool = declare_option(
        False, "also write the denoised 4-D image in MNI152 space", affects=Affects.SCANS
    )

    def __post_init__(self) -> None:
        for flag, period in (("--high-pass", self.high_pass), ("--low-pass", self.low_pass)):
            if 0 < period < 1:
                raise UsageError(
                    f"{flag} is a period in seconds; for {period:g} Hz give {1 / period:g}"
                )
        if 0 < self.high_pass <= self.low_pass:
            raise UsageError(
                f"--low-pass {self.low_pass:g} must be a shorter period than --high-pass "
                f"{self.high_pass:g}"
            )
        if self.engine == "fsl" and self.nonlinear:
            raise UsageError("--nonlinear needs --engine builtin")
