"""Preprocess a raw BOLD run with the built-in engine."""

from dataclasses import replace

from tdamci_bids.bids.fieldmap_readers import IncompleteFieldMapError, read_field_source
from tdamci_bids.bids.fieldmaps import SourceImage
from tdamci_bids.participant.jobs import ScanJob
from tdamci_bids.participant.run_info import RunInfo
from tdamci_bids.preprocess.builtin import prepare_run
from tdamci_bids.preprocess.records import Anatomy, PreparedRun, Volumes
from tdamci_bids.preprocess.registration.bold import SKIPPED_NOTE


def prepare_builtin_run(
    job: ScanJob, volumes: Volumes, run_info: RunInfo, anatomy: Anatomy | None
) -> PreparedRun:
    """Estimate the motion, distortion and registration of ``volumes``, the run of ``job``."""
    field_source = None
    notes: tuple[str, ...] = ()
    if job.scan.fieldmap is not None:
        source = job.scan.sources[0]
        bold = SourceImage(source.path, source.sidecars, source.read_metadata().fields)
        try:
            field_source = read_field_source(job.scan.fieldmap, bold)
        except IncompleteFieldMapError as error:
            notes = (SKIPPED_NOTE.format(reason=error),)
    run = prepare_run(
        volumes,
        anatomy,
        slice_timing=run_info.slice_timing,
        field_source=field_source,
        dof=job.settings.preprocessing.bold2anat_dof,
    )
    return replace(run, notes=notes + run.notes)
