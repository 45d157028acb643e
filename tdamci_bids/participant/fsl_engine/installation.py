"""Locate FSL, and check that it has what the engine needs."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from tdamci_bids.errors import MissingInputError
from tdamci_bids.io.files import read_text

PROGRAMS = (
    "bet",
    "convert_xfm",
    "fast",
    "flirt",
    "fslmaths",
    "fslroi",
    "fslstats",
    "mcflirt",
    "robustfov",
    "slicetimer",
    "susan",
)
_INSTALLATION_HINT = (
    "Install FSL 5.0.9 or later (https://fsl.fmrib.ox.ac.uk; free for non-commercial use) and set "
    "FSLDIR, or load your cluster's fsl module. --engine builtin needs no FSL"
)


@dataclass(frozen=True)
class FslInstallation:
    """The FSL in ``directory``."""

    directory: Path

    @property
    def template(self) -> Path:
        """The MNI152 brain at 2 mm."""
        return self.directory / "data" / "standard" / "MNI152_T1_2mm_brain.nii.gz"

    @property
    def bbr_schedule(self) -> Path:
        """FLIRT's schedule for boundary-based registration."""
        return self.directory / "etc" / "flirtsch" / "bbr.sch"

    @property
    def version_path(self) -> Path:
        """The file that holds the version."""
        return self.directory / "etc" / "fslversion"

    @property
    def version(self) -> str:
        """The version, such as ``6.0.7.4``."""
        return read_text(self.version_path).strip().partition(":")[0]

    @property
    def environment(self) -> dict[str, str]:
        """The variables that the programs need, whether or not FSL's setup script has run."""
        path = f"{self.directory / 'bin'}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
        return {"FSLDIR": str(self.directory), "FSLOUTPUTTYPE": "NIFTI", "PATH": path}


def find_fsl() -> FslInstallation:
    """Return the installation that ``FSLDIR`` names, or raise `MissingInputError`."""
    if not os.environ.get("FSLDIR"):
        raise MissingInputError(f"--engine fsl: FSLDIR is not set. {_INSTALLATION_HINT}")
    fsl = FslInstallation(Path(os.environ["FSLDIR"]).absolute())
    search_path = fsl.environment["PATH"]
    missing_names = [name for name in PROGRAMS if not shutil.which(name, path=search_path)]
    required_paths = (fsl.version_path, fsl.template, fsl.bbr_schedule)
    missing_names += [path.name for path in required_paths if not path.exists()]
    if missing_names:
        raise MissingInputError(
            f"{fsl.directory}: FSLDIR lacks {', '.join(missing_names)}. {_INSTALLATION_HINT}"
        )
    return fsl
