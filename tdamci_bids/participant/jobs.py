"""The participant level's jobs: their inputs, settings, output paths and error handling."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tdamci_bids import __version__
from tdamci_bids.atlas import Atlas
from tdamci_bids.bids.atlases import compute_atlas_hash
from tdamci_bids.errors import InvalidDataError, OutputError, TdamciError
from tdamci_bids.inputs.base import Scan
from tdamci_bids.inputs.registry import INPUT_FORMATS, InputFormat
from tdamci_bids.io.content_hash import compute_file_hash
from tdamci_bids.io.hashing import compute_hash
from tdamci_bids.outputs.failures import clear_failure, record_failure
from tdamci_bids.outputs.paths import AnatomyFiles, ScanFiles
from tdamci_bids.preprocess.confounds import read_confound_strategy
from tdamci_bids.settings import Settings, get_plain_values
from tdamci_bids.settings.option import Affects

log = logging.getLogger("tdamci")


@dataclass(frozen=True)
class AnatomyJob:
    """The processing of one T1w, which all runs that are registered to it share."""

    source: Path
    settings: Settings

    @property
    def files(self) -> AnatomyFiles:
        """The output paths."""
        return AnatomyFiles.from_t1w(self.settings.output_dir, self.source)

    @property
    def name(self) -> str:
        """The name in the log of failures."""
        return f"{self.files.name}_T1w"

    @property
    def source_paths(self) -> list[Path]:
        """The input files."""
        return [self.source]

    @property
    def rejected_paths(self) -> tuple[Path, ...]:
        """The input files that were tried first, and could not be used."""
        return ()

    @property
    def error_message(self) -> str | None:
        """Why the job cannot run, if discovery has found that already."""
        return None

    @property
    def used_settings(self) -> dict[str, Any]:
        """The settings on which the outputs depend."""
        return get_plain_values(self.settings.preprocessing, affecting=Affects.ANATOMY)

    def compute_settings_hash(self) -> str:
        """Hash everything besides the input files on which the outputs depend."""
        return compute_hash(self.used_settings, __version__)


@dataclass(frozen=True)
class ScanJob:
    """The processing of one scan, with the candidate T1w at ``t1w_index``."""

    scan: Scan
    input_type: str
    atlas: Atlas
    settings: Settings
    t1w_index: int = 0

    @property
    def input_format(self) -> InputFormat:
        """The format of the input dataset."""
        return INPUT_FORMATS[self.input_type]

    @property
    def source(self) -> Path:
        """The data file; that of the first echo if there are several."""
        return self.scan.sources[0].path

    @property
    def name(self) -> str:
        """The scan's entities."""
        return self.scan.name

    @property
    def anatomy(self) -> AnatomyJob | None:
        """The job of the T1w."""
        return AnatomyJob(self.scan.t1ws[self.t1w_index], self.settings) if self.scan.t1ws else None

    @property
    def files(self) -> ScanFiles:
        """The output paths."""
        return ScanFiles(self.settings.output_dir, self.name, self.atlas.label)

    @property
    def source_paths(self) -> list[Path]:
        """The input files."""
        paths = [path for path in self.scan.files if path not in self.scan.t1ws]
        return [*paths, self.anatomy.source] if self.anatomy else paths

    @property
    def rejected_paths(self) -> tuple[Path, ...]:
        """The T1w images that were tried first, and could not be used."""
        return self.scan.t1ws[: self.t1w_index]

    @property
    def error_message(self) -> str | None:
        """Why the job cannot run, if discovery has found that already."""
        return self.scan.error_message

    @property
    def used_settings(self) -> dict[str, Any]:
        """The settings on which the outputs depend, for this input format."""
        preprocessing = get_plain_values(self.settings.preprocessing, affecting=Affects.SCANS)
        uses_option = self.input_format.uses_option
        return {
            "input_type": self.input_type,
            **{name: value for name, value in preprocessing.items() if uses_option(name)},
            **get_plain_values(self.settings.topology),
        }

    def compute_settings_hash(self) -> str:
        """Hash everything besides the input files on which the outputs depend."""
        strategy = None
        if self.input_format.has_images:
            strategy = read_confound_strategy(self.settings.preprocessing.confounds)
        label_image_hash = compute_file_hash(self.atlas.image) if self.atlas.image else None
        atlas_hash = compute_atlas_hash(self.atlas)
        return compute_hash(self.used_settings, strategy, atlas_hash, label_image_hash, __version__)

    def list_fallbacks(self) -> list[ScanJob]:
        """Return the same job with each of the remaining candidate T1w images."""
        indices = range(self.t1w_index + 1, len(self.scan.t1ws))
        return [replace(self, t1w_index=index) for index in indices]


Job = AnatomyJob | ScanJob


def list_anatomy_jobs(scan_jobs: Iterable[ScanJob]) -> list[AnatomyJob]:
    """Return the job of each T1w that ``scan_jobs`` use, once."""
    return list({job.anatomy.source: job.anatomy for job in scan_jobs if job.anatomy}.values())


@contextmanager
def capture_job_errors(job: Job) -> Iterator[None]:
    """Record an error as the failure of ``job`` alone; only an `OutputError` stops the run."""
    clear_failure(job.settings.output_dir, job.name)
    try:
        yield
    except OutputError:
        raise
    except Exception as error:
        log.debug("%s failed", job.name, exc_info=True)
        message = str(error)
        if not isinstance(error, TdamciError):
            message = f"{job.source}: {type(error).__name__}: {error} (-v shows the traceback)"
        record_failure(job.settings.output_dir, job.name, message)


@contextmanager
def add_path_to_errors(path: Path) -> Iterator[None]:
    """Prefix ``path`` to an `InvalidDataError` from code that sees only arrays."""
    try:
        yield
    except InvalidDataError as error:
        error.args = (f"{path}: {error}",)
        raise
