"""Check a BOLD run's header and sidecar, and open its volumes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tdamci_bids.inputs.bold import (
    BoldVolumes,
    get_echo_time,
    get_header_repetition_time,
    get_slice_timing,
    open_bold,
    open_bold_volumes,
)
from tdamci_bids.inputs.fmriprep import read_confounds
from tdamci_bids.participant.jobs import ScanJob, add_path_to_errors
from tdamci_bids.preprocess.confounds import ConfoundStrategy, read_confound_strategy
from tdamci_bids.preprocess.denoise import check_run_length
from tdamci_bids.preprocess.slice_timing import SliceTiming

_REPETITION_TIME_TOLERANCE = 1e-3  # relative


@dataclass(frozen=True)
class RunInfo:
    """What is known about a run before its volumes are read.

    Attributes
    ----------
    dropped_volume_count, volume_count
        The initial volumes that are dropped, and the rest.
    repetition_time, echo_times
        In seconds. There are no echo times for a single echo.
    slice_timing
        The correction to apply, if any.
    strategy
        The confounds to regress out.
    notes
        Messages for the sidecar and the report.
    """

    dropped_volume_count: int
    volume_count: int
    repetition_time: float
    echo_times: tuple[float, ...]
    slice_timing: SliceTiming | None
    strategy: ConfoundStrategy
    notes: tuple[str, ...]


def inspect_run(job: ScanJob) -> RunInfo:
    """Read and check the length and timing of the BOLD run of ``job``."""
    settings = job.settings.preprocessing
    sources = job.scan.sources
    image = open_bold(job.source)
    metadata = sources[0].read_metadata()
    strategy = read_confound_strategy(settings.confounds)

    non_steady_count = read_confounds(job.scan.confounds)[1] if job.scan.confounds else 0
    dropped_volume_count = max(settings.dummy_scans, non_steady_count)
    volume_count = image.shape[3] - dropped_volume_count
    with add_path_to_errors(job.source):
        cause = f"dropping {dropped_volume_count} (--dummy-scans)"
        check_run_length(volume_count, len(strategy.columns), cause)

    notes = []
    repetition_time = metadata.get_repetition_time()
    header_repetition_time = get_header_repetition_time(image)
    if abs(header_repetition_time - repetition_time) > _REPETITION_TIME_TOLERANCE * repetition_time:
        notes.append(
            f"The image header gives a repetition time of {header_repetition_time:g} s; the "
            f"sidecar's {repetition_time:g} s was used."
        )
    slice_timing = None
    if job.input_format.is_raw and "slicetiming" not in settings.ignore:
        slice_timing = get_slice_timing(metadata, image)
        if slice_timing is None:
            notes.append("Slice timing was skipped: the sidecar has no SliceTiming.")
    if job.input_format.is_raw and job.anatomy is None:
        notes.append("No T1w was used: the BOLD was registered straight to the template.")
    echo_times: tuple[float, ...] = ()
    if len(sources) > 1:
        echo_times = tuple(get_echo_time(source.read_metadata()) for source in sources)
    return RunInfo(
        dropped_volume_count=dropped_volume_count,
        volume_count=volume_count,
        repetition_time=repetition_time,
        echo_times=echo_times,
        slice_timing=slice_timing,
        strategy=strategy,
        notes=tuple(notes),
    )


@contextmanager
def open_input_volumes(job: ScanJob, run_info: RunInfo) -> Iterator[BoldVolumes]:
    """Open the BOLD run of ``job``, with its echoes combined and its dummy scans dropped."""
    with open_bold_volumes(
        [source.path for source in job.scan.sources],
        job.settings.work_dir,
        echo_times=run_info.echo_times,
        dropped_volume_count=run_info.dropped_volume_count,
    ) as volumes:
        yield volumes
