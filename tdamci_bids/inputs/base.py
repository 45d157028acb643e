"""The records that every input format returns."""

from dataclasses import dataclass
from pathlib import Path

from tdamci_bids.array_types import FloatArray
from tdamci_bids.atlas import Atlas
from tdamci_bids.bids.entities import get_scan_name
from tdamci_bids.bids.fieldmaps import FieldMap
from tdamci_bids.bids.sidecars import Metadata


@dataclass(frozen=True)
class Source:
    """A data file and its sidecars, from the most general to the most specific."""

    path: Path
    sidecars: tuple[Path, ...] = ()

    @property
    def name(self) -> str:
        """The name of the acquisition that the file belongs to."""
        return get_scan_name(self.path)

    def read_metadata(self) -> Metadata:
        """Read and merge the sidecars."""
        return Metadata(self.path, self.sidecars)


@dataclass(frozen=True)
class Scan:
    """One functional run, and the other files that its processing reads.

    Attributes
    ----------
    sources
        The data file; one per echo for a multi-echo run.
    t1ws
        The subject's T1w images, in the order in which to try them.
    fieldmap
        For a raw run, the images from which to estimate its susceptibility distortion.
    brain_mask, gray_matter, confounds, confounds_sidecar, outliers
        Files that fMRIPrep or XCP-D wrote for the run.
    error_message
        Why the run cannot be processed, if discovery has already shown that.
    """

    sources: tuple[Source, ...]
    t1ws: tuple[Path, ...] = ()
    fieldmap: FieldMap | None = None
    brain_mask: Path | None = None
    gray_matter: Path | None = None
    confounds: Path | None = None
    confounds_sidecar: Path | None = None
    outliers: Path | None = None
    error_message: str | None = None

    @property
    def name(self) -> str:
        """The run's entities, such as ``sub-01_task-rest``."""
        return self.sources[0].name

    @property
    def t1w(self) -> Path | None:
        """The preferred T1w image."""
        return self.t1ws[0] if self.t1ws else None

    @property
    def files(self) -> list[Path]:
        """Every file on which the run's outputs depend."""
        files = [path for source in self.sources for path in (source.path, *source.sidecars)]
        files += self.t1ws
        files += self.fieldmap.files if self.fieldmap else []
        masks = (self.brain_mask, self.gray_matter)
        tables = (self.confounds, self.confounds_sidecar, self.outliers)
        files += [path for path in (*masks, *tables) if path]
        return list(dict.fromkeys(files))


@dataclass(frozen=True)
class Dataset:
    """The selected scans of an input directory.

    Attributes
    ----------
    input_type
        A key of `tdamci_bids.inputs.registry.INPUT_FORMATS`.
    atlas
        The ROIs of the time series.
    scans
        In natural order.
    t1ws
        The preferred T1w images of the scans; with ``--anat-only``, one per session.
    notes
        The choices that discovery made, as sentences for the console.
    """

    input_type: str
    atlas: Atlas
    scans: tuple[Scan, ...]
    t1ws: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class InputTimeseries:
    """The ROI time series of one scan, as another program computed them.

    Attributes
    ----------
    values
        Shape ``(n_volumes, n_regions)``, in the atlas's order. A censored volume is a row of NaN.
    mean_framewise_displacement
        In mm, if the program recorded it.
    is_zscored
        Whether the program z-scores the voxels, so that amplitudes have no units.
    notes
        Sentences for the scan's sidecar and report.
    """

    values: FloatArray
    mean_framewise_displacement: float | None = None
    is_zscored: bool = False
    notes: tuple[str, ...] = ()
