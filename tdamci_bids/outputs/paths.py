"""The path of every file that the participant level writes."""

from dataclasses import dataclass
from pathlib import Path

from tdamci_bids.bids.entities import (
    build_scan_name,
    get_datatype_directory,
    get_subject_id,
    parse_entities,
)
from tdamci_bids.io.manifest import Manifest

TEMPLATE = "MNI152NLin6Asym"
MANIFEST_SUFFIX = "stat-mean_timeseries.json"
ANATOMY_SUFFIX = "desc-reduced_T1w.json"


@dataclass(frozen=True)
class ScanFiles:
    """One scan's derivatives for one atlas."""

    output_directory: Path
    scan: str
    atlas: str

    @classmethod
    def from_path(cls, output_directory: Path, path: Path) -> ScanFiles:
        """Return the set of files to which ``path`` belongs."""
        entities = parse_entities(path)
        return cls(output_directory, build_scan_name(entities), entities["atlas"])

    def get_run_path(self, suffix: str) -> Path:
        """Return the path with this ``suffix`` of a file that does not depend on the atlas."""
        return (
            self.output_directory
            / get_datatype_directory(self.scan, "func")
            / f"{self.scan}_{suffix}"
        )

    def get_atlas_path(self, suffix: str) -> Path:
        """Return the path with this ``suffix`` of a file that depends on the atlas."""
        return self.get_run_path(f"atlas-{self.atlas}_{suffix}")

    def get_wasserstein_path(self, dimension: int) -> Path:
        """Return the path of the distances between the ROIs' Rips diagrams of ``dimension``."""
        return self.get_atlas_path(f"meas-wasserstein_desc-ripsH{dimension}_relmat.tsv")

    @property
    def manifest(self) -> Manifest:
        """The sidecar of the time series, which lists all files of the set."""
        return Manifest(self.get_atlas_path(MANIFEST_SUFFIX))

    @property
    def series(self) -> Path:
        """The denoised ROI time series."""
        return self.get_atlas_path("stat-mean_timeseries.tsv")

    @property
    def rips(self) -> Path:
        """Each ROI's Rips diagrams."""
        return self.get_atlas_path("desc-rips_diagrams.tsv.gz")

    @property
    def graph(self) -> Path:
        """The positive graphs."""
        return self.get_atlas_path("meas-partialcorrelation_desc-positive_relmat.tsv")

    @property
    def graph_diagrams(self) -> Path:
        """Each network's Dg0 and ExDg1."""
        return self.get_atlas_path("desc-graph_diagrams.tsv.gz")

    @property
    def coverage(self) -> Path:
        """Each ROI's coverage, position, gray-matter fraction and relative intensity."""
        return self.get_atlas_path("stat-coverage_bold.tsv")

    @property
    def confounds(self) -> Path:
        """Motion and tissue signals."""
        return self.get_run_path("desc-confounds_timeseries.tsv")

    @property
    def reference(self) -> Path:
        """The mean realigned volume, without distortion correction."""
        return self.get_run_path("boldref.nii.gz")

    @property
    def corrected_reference(self) -> Path:
        """The reference after distortion correction."""
        return self.get_run_path("desc-sdc_boldref.nii.gz")

    @property
    def fieldmap(self) -> Path:
        """The off-resonance field in Hz, on the grid of the reference."""
        return self.get_run_path("desc-preproc_fieldmap.nii.gz")

    @property
    def brain_mask(self) -> Path:
        """The voxels over which ROIs are averaged."""
        return self.get_run_path("desc-brain_mask.nii.gz")

    @property
    def carpet(self) -> Path:
        """A sample of voxels before and after denoising."""
        return self.get_run_path("carpet.npz")

    @property
    def mni_bold(self) -> Path:
        """The denoised run on the template's grid."""
        return self.get_run_path("space-MNI152NLin6Asym_res-2_desc-denoised_bold.nii.gz")

    @property
    def realignment(self) -> Path:
        """Each volume's affine to the reference."""
        return self.get_run_path("from-orig_to-boldref_mode-image_desc-hmc_xfm.txt")

    def get_transform_path(self, target: str) -> Path:
        """Return the path of the affine from the BOLD reference to the space ``target``."""
        return self.get_run_path(f"from-boldref_to-{target}_mode-image_xfm.txt")


@dataclass(frozen=True)
class AnatomyFiles:
    """The derivatives of one T1w, named by its entities."""

    output_directory: Path
    name: str

    @classmethod
    def from_t1w(cls, output_directory: Path, t1w: Path) -> AnatomyFiles:
        """Return the set of files for the input image ``t1w``."""
        return cls(output_directory, t1w.name.partition(".")[0].removesuffix("_T1w"))

    def _get_path(self, suffix: str) -> Path:
        return (
            self.output_directory
            / get_datatype_directory(self.name, "anat")
            / f"{self.name}_{suffix}"
        )

    @property
    def manifest(self) -> Manifest:
        """The sidecar of the downsampled T1w, which lists all files of the set."""
        return Manifest(self._get_path(ANATOMY_SUFFIX))

    @property
    def image(self) -> Path:
        """The T1w at about 2 mm: the grid of the masks."""
        return self._get_path("desc-reduced_T1w.nii.gz")

    @property
    def brain_mask(self) -> Path:
        """The brain mask."""
        return self._get_path("desc-brain_mask.nii.gz")

    @property
    def gray_matter(self) -> Path:
        """The gray-matter probability map."""
        return self._get_path("label-GM_probseg.nii.gz")

    def get_tissue_path(self, label: str) -> Path:
        """Return the path of the confound mask with this ``label``: ``WM`` or ``CSF``."""
        return self._get_path(f"label-{label}_mask.nii.gz")

    @property
    def transform(self) -> Path:
        """The affine from the T1w to the template."""
        return self._get_path("from-T1w_to-MNI152NLin6Asym_mode-image_xfm.txt")

    @property
    def warp(self) -> Path:
        """The complete nonlinear transform, as a displacement field."""
        return self._get_path("from-T1w_to-MNI152NLin6Asym_mode-image_xfm.nii.gz")


def get_subject_report_path(output_directory: Path, subject_id: str) -> Path:
    """Return the path of the report of ``subject_id``."""
    return output_directory / f"{subject_id}.html"


def get_failure_figure_path(output_directory: Path, name: str) -> Path:
    """Return the path of the figure of the failed registration of the scan or T1w ``name``."""
    return output_directory / get_subject_id(name) / "figures" / f"{name}_desc-failure.png"
