"""What a subject report is drawn from, and whether the report on disk is current."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tdamci_bids import __version__
from tdamci_bids.bids.entities import get_natural_sort_key, get_subject_id
from tdamci_bids.io.hashing import compute_hash
from tdamci_bids.outputs.failures import read_failures
from tdamci_bids.outputs.paths import AnatomyFiles, get_subject_report_path
from tdamci_bids.outputs.readers import ScanDerivatives, find_anatomy_files, find_scan_files

_HEADER_BYTES = 400  # the start of a report, which holds its input hash


@dataclass(frozen=True)
class SubjectReportInputs:
    """One subject's finished scans and T1w images, and the error messages of the failed ones."""

    output_directory: Path
    subject_id: str
    scans: list[ScanDerivatives]
    anatomies: list[AnatomyFiles]
    failures: dict[str, str]

    @property
    def report_path(self) -> Path:
        """The path of the report."""
        return get_subject_report_path(self.output_directory, self.subject_id)

    def compute_input_hash(self) -> str:
        """Hash everything that the report is drawn from."""
        scan_hashes = [scan.metadata["MadeFrom"] for scan in self.scans]
        anatomy_hashes = [files.manifest.read()["MadeFrom"] for files in self.anatomies]
        return compute_hash(scan_hashes, anatomy_hashes, self.failures, __version__)

    def is_current(self) -> bool:
        """Return whether the report exists and was drawn from these inputs."""
        try:
            with self.report_path.open("rb") as file:
                header = file.read(_HEADER_BYTES)
        except FileNotFoundError:
            return False
        return self.compute_input_hash().encode() in header


def load_report_inputs(
    output_directory: Path, subject_ids: Iterable[str]
) -> list[SubjectReportInputs]:
    """Load the sidecars and failures of each of ``subject_ids`` from ``output_directory``."""
    failures: dict[str, dict[str, str]] = {}
    for name, message in read_failures(output_directory).items():
        failures.setdefault(get_subject_id(name), {})[name] = message
    reports = []
    for subject_id in subject_ids:
        scan_files = find_scan_files(output_directory, [output_directory / subject_id])
        scan_files.sort(key=lambda files: get_natural_sort_key(files.scan))
        reports.append(
            SubjectReportInputs(
                output_directory=output_directory,
                subject_id=subject_id,
                scans=[ScanDerivatives.from_files(files) for files in scan_files],
                anatomies=find_anatomy_files(output_directory, subject_id),
                failures=failures.get(subject_id, {}),
            )
        )
    return reports


def find_subjects_with_outputs(output_directory: Path) -> set[str]:
    """Return the subjects that have derivatives or a failure in ``output_directory``."""
    subject_ids = {path.name for path in output_directory.glob("sub-*") if path.is_dir()}
    return subject_ids | set(map(get_subject_id, read_failures(output_directory)))
