"""A simulated ADNI as Clinica writes it, and fMRIPrep-style derivatives of the same scans."""

from dataclasses import dataclass, replace
from datetime import date, timedelta

import numpy as np

from tdamci_bids.bids.entities import get_datatype_directory
from tdamci_bids.io.files import write_json, write_text
from tdamci_bids.io.nifti import write_image
from tdamci_bids.io.tsv import write_numbers, write_records
from tdamci_bids.preprocess.image import Image
from tdamci_bids.preprocess.motion import MOTION_PARAMETERS
from tdamci_bids.simulate.datasets import write_bold, write_dataset_description, write_t1w
from tdamci_bids.simulate.head import VoxelGrid, build_rigid_transform, simulate_t1w
from tdamci_bids.simulate.run import Protocol, simulate_bold_run
from tests.support.datasets import edit_json, get_sidecar_path

PROTOCOL = Protocol(40, 3.0, VoxelGrid((32, 40, 32), 5.0), slice_axis=None)
MULTIBAND_PROTOCOL = replace(PROTOCOL, volumes=165, repetition_time=0.607)
# A translation alone, so that the same voxels with another affine are in MNI152 space.
POSE = build_rigid_transform(np.array([0.0, 18.0, -8.0]), np.zeros(3), np.zeros(3))


@dataclass(frozen=True)
class AdniSubject:
    """``diagnoses`` are those at M000, M024 and M036; ``runs`` are the scans' entities."""

    subject_id: str
    screening_diagnosis: str
    phase: str
    diagnoses: tuple[str, str, str]
    runs: tuple[str, ...] = ("ses-M000_task-rest", "ses-M024_task-rest")
    protocol: Protocol = PROTOCOL


_HEALTHY, _STABLE, _CONVERTED = ("CN",) * 3, ("MCI",) * 3, ("MCI", "MCI", "AD")
SUBJECTS = (
    AdniSubject("sub-ADNI002S1261", "CN", "ADNI2", _HEALTHY),  # M000 is in rejected.txt
    AdniSubject("sub-ADNI002S1262", "CN", "ADNI2", _HEALTHY),
    AdniSubject("sub-ADNI002S1263", "CN", "ADNI2", ("MCI", "MCI", "MCI")),
    AdniSubject("sub-ADNI002S1264", "EMCI", "ADNI2", _STABLE),
    AdniSubject("sub-ADNI002S1265", "EMCI", "ADNI2", _CONVERTED),
    AdniSubject("sub-ADNI002S1266", "LMCI", "ADNI2", _CONVERTED),
    AdniSubject("sub-ADNI011S6001", "CN", "ADNI3", _HEALTHY),
    AdniSubject("sub-ADNI011S6002", "MCI", "ADNI3", _STABLE),
    AdniSubject("sub-ADNI011S6003", "MCI", "ADNI3", _STABLE),
    AdniSubject("sub-ADNI011S6004", "MCI", "ADNI3", _CONVERTED),
    AdniSubject("sub-ADNI011S6005", "MCI", "ADNI3", _CONVERTED),
    AdniSubject(
        "sub-ADNI011S6006", "CN", "ADNI3", _HEALTHY, ("ses-M000_task-rest",), MULTIBAND_PROTOCOL
    ),
)


def write_adni(raw_directory, fmriprep_directory):
    """Write `SUBJECTS` as a raw dataset, and as derivatives that link to it and have no tables."""
    rng = np.random.default_rng(0)
    write_dataset_description(raw_directory, "raw")
    write_dataset_description(fmriprep_directory, "derivative")
    edit_json(
        fmriprep_directory / "dataset_description.json", DatasetLinks={"raw": str(raw_directory)}
    )
    write_t1w(raw_directory, f"{SUBJECTS[0].subject_id}_ses-M000", simulate_t1w(POSE, rng))
    rows = []
    for index, subject in enumerate(SUBJECTS):
        age = round(rng.uniform(65, 85), 1)
        rows.append(
            {
                "participant_id": subject.subject_id,
                "sex": "FM"[index % 2],
                "age_bl": age,
                "site": int(subject.subject_id[8:11]),
                "original_study": subject.phase,
                "diagnosis_sc": subject.screening_diagnosis,
            }
        )
        _write_sessions(raw_directory, subject, age, rng)
        for entities in subject.runs:
            name = f"{subject.subject_id}_{entities}"
            run = simulate_bold_run(POSE, subject.protocol, rng)
            sidecar_path = get_sidecar_path(write_bold(raw_directory, name, run))
            edit_json(sidecar_path, TaskName=None, Manufacturer="Philips")
            _write_fmriprep_run(fmriprep_directory, name, run, rng)
    write_records(raw_directory / "participants.tsv", list(rows[0]), rows)


def _write_sessions(directory, subject, age, rng):
    rows = []
    for months, diagnosis in zip((0, 24, 36), subject.diagnoses, strict=True):
        days = round(30.4 * months + rng.uniform(0, 60))
        rows.append(
            {
                "session_id": f"ses-M{months:03d}",
                "examination_date": date(2012, 1, 1) + timedelta(days=days),
                "age": round(age + days / 365.25, 1),
                "current_study": subject.phase,
                "diagnosis": diagnosis,
                "MMSE": {"CN": 30, "MCI": 28, "AD": 22}[diagnosis] - int(rng.integers(3)),
            }
        )
    subject_directory = directory / subject.subject_id
    write_records(subject_directory / f"{subject.subject_id}_sessions.tsv", list(rows[0]), rows)
    scans_path = subject_directory / f"ses-M000/{subject.subject_id}_ses-M000_scans.tsv"
    write_text(scans_path, "filename\nanat/absent.nii.gz\n")


def _write_fmriprep_run(directory, name, run, rng):
    """Write ``run`` in MNI152 space with a full brain mask and random confounds."""
    func_directory = directory / get_datatype_directory(name, "func")
    prefix = f"{name}_space-MNI152NLin6Asym"
    image = Image(run.image.data, np.linalg.inv(POSE) @ run.image.affine)
    write_image(func_directory / f"{prefix}_desc-preproc_bold.nii.gz", image)
    mask = image.with_data(np.ones(image.data.shape[:3], np.uint8))
    write_image(func_directory / f"{prefix}_desc-brain_mask.nii.gz", mask)
    metadata = {"RepetitionTime": run.protocol.repetition_time}
    write_json(func_directory / f"{prefix}_desc-preproc_bold.json", metadata)
    columns = [*MOTION_PARAMETERS, "white_matter", "csf", "framewise_displacement"]
    confounds = rng.uniform(0, 0.002, (run.protocol.volumes, len(columns)))
    confounds[:, -1] *= 100
    write_numbers(func_directory / f"{name}_desc-confounds_timeseries.tsv", columns, confounds)
