"""Load a run that fMRIPrep has preprocessed, with its mask and confounds."""

from tdamci_bids.bids.entities import parse_entities
from tdamci_bids.errors import InvalidDataError
from tdamci_bids.inputs.fmriprep import read_confounds
from tdamci_bids.io.files import read_json
from tdamci_bids.io.nifti import read_volume
from tdamci_bids.participant.jobs import ScanJob
from tdamci_bids.participant.run_info import RunInfo
from tdamci_bids.preprocess.compcor import rename_fmriprep_components
from tdamci_bids.preprocess.motion import MOTION_PARAMETERS
from tdamci_bids.preprocess.records import PreparedRun, Volumes
from tdamci_bids.preprocess.standard_space import load_preprocessed_run


def prepare_fmriprep_run(job: ScanJob, volumes: Volumes, run_info: RunInfo) -> PreparedRun:
    """Combine ``volumes``, the run of ``job``, with fMRIPrep's brain mask and confounds."""
    scan = job.scan
    assert scan.confounds is not None
    confounds, _ = read_confounds(scan.confounds)
    if missing_names := [name for name in MOTION_PARAMETERS if name not in confounds]:
        raise InvalidDataError(
            f"{scan.confounds.name} has no column {missing_names[0]}; use fMRIPrep 1.4 or later"
        )
    row_count = len(confounds[MOTION_PARAMETERS[0]])
    volume_count = run_info.dropped_volume_count + run_info.volume_count
    if row_count != volume_count:
        raise InvalidDataError(
            f"the run has {volume_count} volumes, but {scan.confounds.name} has {row_count} rows"
        )
    if scan.confounds_sidecar:
        confounds = rename_fmriprep_components(confounds, read_json(scan.confounds_sidecar))
    return load_preprocessed_run(
        volumes,
        read_volume(scan.brain_mask) if scan.brain_mask else None,
        {name: values[run_info.dropped_volume_count :] for name, values in confounds.items()},
        is_2009="2009" in parse_entities(job.source)["space"],
    )
