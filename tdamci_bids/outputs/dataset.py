"""The top level of the derivatives: their location, description and link to the input."""

from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlparse

from tdamci_bids import __version__
from tdamci_bids.errors import UsageError
from tdamci_bids.io.files import read_json, write_json, write_text
from tdamci_bids.io.format_version import FORMAT_FIELD, FORMAT_VERSION, check_format_version
from tdamci_bids.settings import Settings

SOURCE_LINK = "source"
_URI_PREFIX = f"bids:{SOURCE_LINK}:"
_DESCRIPTION_NAME = "dataset_description.json"
_DEFAULT_UNITS_FIELD = "TdamciDefaultUnits"

_README = """Derivatives of tdamci: ROI time series of fMRI, and their persistence diagrams.

sub-*.html and group/*/report.html are the reports, and qc.tsv has each scan's quality metrics.
logs/ holds the settings and a methods text.
"""

# What the BIDS specification does not cover yet.
_BIDSIGNORE_PATTERNS = (
    "*.html",
    "logs",
    "group",
    "figures",
    "qc.*",
    "atlas-*",
    "*_timeseries.*",
    "*_relmat.*",
    "*_diagrams.*",
    "*_stat-coverage_bold.*",
    "*_boldref.*",
    "*_fieldmap.*",
    "*_xfm.*",
    "*_carpet.*",
)


def check_directories(settings: Settings) -> None:
    """Raise `UsageError` if ``settings`` would write into the input, or over another dataset."""
    input_directory = settings.bids_dir
    derivatives_directory = input_directory / "derivatives"
    for role, directory in (("output", settings.output_dir), ("work", settings.work_dir.resolve())):
        is_in_input = directory.is_relative_to(input_directory)
        if is_in_input and not directory.is_relative_to(derivatives_directory):
            raise UsageError(
                f"{directory}: the {role} directory is, or lies in, the input directory; choose "
                f"another, such as {derivatives_directory / 'tdamci'}"
            )
    description_path = settings.output_dir / _DESCRIPTION_NAME
    if description_path.exists():
        description = read_json(description_path)
        if FORMAT_FIELD not in description:
            raise UsageError(
                f"{settings.output_dir}: holds another dataset; choose a new output directory"
            )
        check_format_version(description, description_path)


def apply_default_units(settings: Settings) -> Settings:
    """Return ``settings`` in scanner units if the derivatives began in format 1.

    Their scans and models are in scanner units, and stay so until ``--units`` says otherwise.
    """
    if "units" in settings.explicit or not _has_scanner_default(settings.output_dir):
        return settings
    return replace(settings, preprocessing=replace(settings.preprocessing, units="scanner"))


def _has_scanner_default(output_directory: Path) -> bool:
    """Return whether ``--units`` defaults to scanner units in ``output_directory``."""
    path = output_directory / _DESCRIPTION_NAME
    description = read_json(path) if path.exists() else {}
    return description.get(FORMAT_FIELD) == 1 or description.get(_DEFAULT_UNITS_FIELD) == "scanner"


def write_description(settings: Settings) -> None:
    """Describe the output directory of ``settings`` as a derivative of the input."""
    description = {
        "Name": "tdamci: persistent homology of resting-state fMRI",
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "tdamci", "Version": __version__}],
        "DatasetLinks": {SOURCE_LINK: settings.bids_dir.as_uri()},
        "SourceDatasets": [{"URL": settings.bids_dir.as_uri()}],
        FORMAT_FIELD: FORMAT_VERSION,
    }
    if settings.preprocessing.units == "scanner" and _has_scanner_default(settings.output_dir):
        description[_DEFAULT_UNITS_FIELD] = "scanner"
    write_json(settings.output_dir / _DESCRIPTION_NAME, description)
    write_text(settings.output_dir / ".bidsignore", "\n".join(_BIDSIGNORE_PATTERNS) + "\n")
    if not (settings.output_dir / "README").exists():  # users extend it
        write_text(settings.output_dir / "README", _README)


def get_source_directory(output_directory: Path) -> Path:
    """Return where the input of the derivatives in ``output_directory`` was at their last run."""
    path = output_directory / _DESCRIPTION_NAME
    link = check_format_version(read_json(path), path)["DatasetLinks"][SOURCE_LINK]
    return Path(unquote(urlparse(link).path))


def get_source_uri(settings: Settings, path: Path) -> str:
    """Return the BIDS URI of the input file at ``path``."""
    return _URI_PREFIX + path.relative_to(settings.bids_dir).as_posix()


def resolve_source_uri(settings: Settings, uri: str) -> Path:
    """Return the path of the input file with the BIDS ``uri``."""
    return settings.bids_dir / uri.removeprefix(_URI_PREFIX)
