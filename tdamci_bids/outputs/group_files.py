"""The path of every output file of the group level."""

from dataclasses import dataclass
from pathlib import Path

from tdamci_bids.bids.entities import encode_file_name
from tdamci_bids.io.manifest import Manifest
from tdamci_bids.outputs.group_schema import AnalysisRecord, migrate_analysis_record


@dataclass(frozen=True)
class GroupFiles:
    """The paths of the analysis called ``analysis``, under ``output_directory/group``."""

    output_directory: Path
    analysis: str

    @property
    def directory(self) -> Path:
        """The analysis's directory."""
        return self.output_directory / "group" / encode_file_name(self.analysis)

    @property
    def manifest(self) -> Manifest:
        """The manifest ``analysis.json``, which marks the analysis as finished."""
        return Manifest(self.directory / "analysis.json")

    @property
    def settings(self) -> Path:
        """The settings of the last run, for ``--config-file``."""
        return self.directory / "settings.toml"

    @property
    def phenotypes(self) -> Path:
        """The included subjects' values in the columns that the report describes."""
        return self.directory / "people.tsv"

    @property
    def features(self) -> Path:
        """The tidy table of every usable scan's measures."""
        return self.directory / "features.tsv.gz"

    @property
    def report(self) -> Path:
        """The HTML report."""
        return self.directory / "report.html"

    @property
    def figures(self) -> Path:
        """The directory of the report's figures and their data."""
        return self.directory / "figures"

    @property
    def methods(self) -> Path:
        """The path of the methods text, without its extension."""
        return self.output_directory / "logs" / f"CITATION_group-{self.directory.name}"

    def read_record(self) -> AnalysisRecord:
        """Read ``analysis.json``, in whichever format it was written."""
        return migrate_analysis_record(self.manifest.read())

    def remove_report(self) -> None:
        """Remove the report and its figures."""
        self.report.unlink(missing_ok=True)
        for pattern in ("*.svg", "*.pdf", "*.tsv"):
            for path in self.figures.glob(pattern):
                path.unlink()

    def get_table_path(self, name: str) -> Path:
        """Return the path of the table ``name``, such as ``statistics``."""
        return self.directory / f"{name}.tsv"

    def get_distances_path(self, filtration: str, network: str, dimension: object) -> Path:
        """Return the path of the distances between subjects for one feature key."""
        name = f"filtration-{filtration}_network-{encode_file_name(network)}_dimension-{dimension}"
        return self.directory / "distances" / f"{name}_relmat.tsv"

    def get_model_path(self, contrast: str, name: str) -> Path:
        """Return the path of the model ``name``, refitted on all subjects of ``contrast``."""
        contrast_name = encode_file_name(contrast.replace(" ", "_"))
        return self.directory / "models" / contrast_name / f"{name}.npz"

    def get_fit_path(self, name: str) -> Path:
        """Return the path at which an expensive fold's predictions are stored."""
        return self.directory / "fits" / name
