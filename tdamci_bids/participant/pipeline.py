"""The participant level for one scan, from its input files to its topology and sidecar.

Imaging modules are imported where they are used, so that ROI time-series input starts quickly.
"""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tdamci_bids.features.scan_topology import compute_scan_topology
from tdamci_bids.features.timeseries import check_timeseries, get_valid_region_mask, is_zscored
from tdamci_bids.inputs.base import InputTimeseries
from tdamci_bids.inputs.discovery import load_timeseries
from tdamci_bids.outputs.dataset import get_source_uri
from tdamci_bids.outputs.schema import Units
from tdamci_bids.outputs.topology_writers import write_topology
from tdamci_bids.participant.jobs import ScanJob, add_path_to_errors
from tdamci_bids.participant.provenance import start_job
from tdamci_bids.participant.results import ImageResults, ScanTimeseries
from tdamci_bids.participant.sidecar import build_scan_sidecar
from tdamci_bids.preprocess.units import (
    Baseline,
    convert_to_percent,
    estimate_baseline,
    find_dropout_regions,
)

if TYPE_CHECKING:
    from tdamci_bids.participant.fsl_engine.results import FslOutputs


def process_scan(job: ScanJob, fsl_outputs: FslOutputs | None = None) -> None:
    """Compute and write all outputs of one scan.

    Parameters
    ----------
    job
        The scan and its settings.
    fsl_outputs
        What FSL's programs made of a raw scan, under ``--engine fsl``.
    """
    provenance = start_job(job)
    with ExitStack() as open_files:
        extraction: ImageResults | InputTimeseries
        if job.input_format.has_images:
            extraction = _extract_from_images(job, fsl_outputs, open_files)
        else:
            extraction = load_timeseries(job.input_type, job.scan, job.atlas)
        timeseries = _normalize_timeseries(job, extraction)
        with add_path_to_errors(job.source):
            topology = compute_scan_topology(timeseries.values, job.atlas, job.settings.topology)

        paths = write_topology(job.files, job.atlas, timeseries.values, topology)
        if isinstance(extraction, ImageResults):
            paths += _write_image_results(job, extraction)
    sidecar = build_scan_sidecar(job, provenance, extraction, timeseries)
    job.files.manifest.write(provenance.input_hash, paths, sidecar)


def _extract_from_images(
    job: ScanJob, fsl_outputs: FslOutputs | None, open_files: ExitStack
) -> ImageResults:
    """Preprocess the BOLD run of ``job``, and extract its denoised ROI time series."""
    from tdamci_bids.inputs.label_image import read_label_image
    from tdamci_bids.io.nifti import read_volume
    from tdamci_bids.participant.anatomical import load_anatomy_derivatives
    from tdamci_bids.participant.builtin_engine import prepare_builtin_run
    from tdamci_bids.participant.fmriprep import prepare_fmriprep_run
    from tdamci_bids.participant.fsl_engine.results import open_fsl_run
    from tdamci_bids.participant.run_info import inspect_run, open_input_volumes
    from tdamci_bids.preprocess.corrupt_volumes import find_corrupt_volumes, find_motion_spikes
    from tdamci_bids.preprocess.extraction import extract_regions
    from tdamci_bids.preprocess.motion import get_reference_index

    settings = job.settings.preprocessing
    run_info = inspect_run(job)
    label_image = read_label_image(job.atlas) if job.atlas.image else None
    gray_matter = read_volume(job.scan.gray_matter) if job.scan.gray_matter else None
    volumes = open_files.enter_context(open_input_volumes(job, run_info))

    with add_path_to_errors(job.source):
        anatomy = load_anatomy_derivatives(job.anatomy) if job.anatomy else None
        corrupt_volumes = None
        if not settings.keep_corrupt_volumes:
            corrupt_volumes = find_corrupt_volumes(volumes)
            volumes.replace_volumes(corrupt_volumes)

        if fsl_outputs:
            run = open_files.enter_context(open_fsl_run(job, fsl_outputs, anatomy))
        elif job.input_format.is_raw:
            run = prepare_builtin_run(job, volumes, run_info, anatomy)
        else:
            run = prepare_fmriprep_run(job, volumes, run_info)
        if corrupt_volumes is not None:
            motion_spikes = find_motion_spikes(run.confounds, corrupt_volumes)
            corrupt_volumes |= motion_spikes
            if run.realignment is not None and get_reference_index(volumes) in motion_spikes:
                # A small spike shows only after realignment; realign again without it.
                volumes.replace_volumes(corrupt_volumes)
                run = prepare_builtin_run(job, volumes, run_info, anatomy)

        signals = extract_regions(
            run,
            job.atlas,
            settings,
            repetition_time=run_info.repetition_time,
            regressor_names=run_info.strategy.columns,
            corrupt_indices=corrupt_volumes or (),
            label_image=label_image,
            gray_matter=gray_matter,
        )
    fsl_version = fsl_outputs.installation.version if fsl_outputs else None
    return ImageResults(run_info, run, signals, corrupt_volumes, fsl_version)


def _normalize_timeseries(
    job: ScanJob, extraction: ImageResults | InputTimeseries
) -> ScanTimeseries:
    """Mark the missing ROIs of ``extraction``, and apply the requested units if possible."""
    settings = job.settings.preprocessing
    values = (
        extraction.signals.timeseries if isinstance(extraction, ImageResults) else extraction.values
    )
    check_timeseries(values, job.settings.topology, job.source)
    values = np.where(get_valid_region_mask(values), values, np.nan)

    units: Units = "scanner"
    baseline: Baseline | None = None
    has_unit_variance = is_zscored(values)
    if isinstance(extraction, ImageResults):
        baseline = extraction.signals.baseline
    else:
        has_unit_variance |= extraction.is_zscored
        if job.scan.sources[0].read_metadata().fields.get("Units") in ("percent", "%"):
            units = "percent"
        elif settings.units == "percent" and not has_unit_variance:
            baseline = estimate_baseline(values)

    dropout_mask = np.zeros(len(job.atlas), bool)
    if baseline is not None:
        dropout_mask = find_dropout_regions(baseline, settings.min_intensity)
        values[:, dropout_mask] = np.nan
        check_timeseries(values, job.settings.topology, job.source)
        if settings.units == "percent":
            values = convert_to_percent(values, baseline.means)
            units = "percent"
    return ScanTimeseries(values, units, dropout_mask, has_unit_variance)


def _write_image_results(job: ScanJob, results: ImageResults) -> list[Path]:
    """Write the images, transforms and tables of ``results``, and return their paths."""
    from tdamci_bids.io.nifti import write_run
    from tdamci_bids.outputs.image_writers import write_run_outputs
    from tdamci_bids.preprocess.extraction import resample_denoised_to_mni
    from tdamci_bids.preprocess.template import MNI152_GRID

    settings = job.settings.preprocessing
    source_uri = get_source_uri(job.settings, job.source)
    paths = write_run_outputs(job.files, job.atlas, results.run, results.signals, source_uri)
    if settings.write_mni_bold:
        volumes = resample_denoised_to_mni(results.run, results.signals.denoising, settings)
        run_info = results.run_info
        write_run(
            job.files.mni_bold,
            MNI152_GRID,
            volumes,
            run_info.volume_count,
            run_info.repetition_time,
        )
        paths.append(job.files.mni_bold)
    return paths
