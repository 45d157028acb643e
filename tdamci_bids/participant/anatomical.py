"""The participant level for one T1w."""

from tdamci_bids.errors import InvalidDataError
from tdamci_bids.io.nifti import ANATOMY_MM, read_volume
from tdamci_bids.outputs.dataset import get_source_uri
from tdamci_bids.outputs.failures import read_failures
from tdamci_bids.outputs.image_writers import read_anatomy, write_anatomy
from tdamci_bids.participant.fsl_engine.results import FslOutputs, load_fsl_anatomy
from tdamci_bids.participant.jobs import AnatomyJob, add_path_to_errors
from tdamci_bids.participant.provenance import is_job_done, start_job
from tdamci_bids.preprocess.anatomy import fit_anatomy
from tdamci_bids.preprocess.records import Anatomy


def process_anatomy(job: AnatomyJob, fsl_outputs: FslOutputs | None = None) -> None:
    """Register and segment the T1w of ``job``, or take ``fsl_outputs``, and write the results."""
    provenance = start_job(job)
    if fsl_outputs:
        with add_path_to_errors(job.source):
            anatomy = load_fsl_anatomy(fsl_outputs)
    else:
        t1w = read_volume(job.source, ANATOMY_MM)
        with add_path_to_errors(job.source):
            anatomy = fit_anatomy(t1w, nonlinear=job.settings.preprocessing.nonlinear)
    paths = write_anatomy(job.files, anatomy, get_source_uri(job.settings, job.source))
    fields = {
        "SkullStripped": False,
        "SpatialReference": "orig",
        "RegistrationScore": round(anatomy.score, 4),
        **provenance.fields,
    }
    job.files.manifest.write(provenance.input_hash, paths, fields)


def load_anatomy_derivatives(job: AnatomyJob) -> Anatomy:
    """Read the outputs of ``job``; if it has failed, raise `InvalidDataError` with the cause."""
    if not is_job_done(job):
        cause = read_failures(job.settings.output_dir).get(job.name, f"{job.source}: not processed")
        raise InvalidDataError(f"its T1w failed (--ignore t1w does without it): {cause}")
    return read_anatomy(job.files)
