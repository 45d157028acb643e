"""Small simulated inputs with known ground truth."""

import json

import nibabel
import numpy as np

from tdamci_bids.atlas import load_dosenbach_atlas
from tdamci_bids.bids.atlases import write_atlas
from tdamci_bids.io.tsv import write_records
from tdamci_bids.outputs.timeseries_dataset import write_timeseries
from tdamci_bids.simulate.datasets import (
    write_bold,
    write_cohort,
    write_dataset_description,
    write_t1w,
)

_FULL_ATLAS = load_dosenbach_atlas()
SMALL_ATLAS = _FULL_ATLAS.subset(
    np.sort(np.concatenate([_FULL_ATLAS.members[name][:10] for name in ("DMN", "FP", "SM")]))
)


def write_small_cohort(directory, n_subjects=24, seed=0, planted="DMN"):
    write_cohort(directory, n_subjects, 100, planted, SMALL_ATLAS, seed)
    return directory


def write_timeseries_dataset(directory, subjects, atlas=SMALL_ATLAS):
    """Write ``subjects``: dicts of ``series``, optionally ``tr``, and participants table columns."""
    write_dataset_description(directory, "derivative")
    write_atlas(directory, atlas)
    rows = []
    for index, subject in enumerate(subjects):
        subject_id = f"sub-{index:03d}"
        row = {"participant_id": subject_id} | subject
        metadata = {"RepetitionTime": row.pop("tr", 2.0)}
        write_timeseries(directory, f"{subject_id}_task-rest", atlas, row.pop("series"), metadata)
        rows.append(row)
    write_records(directory / "participants.tsv", list(rows[0]), rows)
    return directory


def write_raw_dataset(directory, phantom, *, t1w=True):
    """Write the `phantom` fixture as sub-01, and return the path of its BOLD image."""
    t1w_image, bold_run = phantom
    write_dataset_description(directory, "raw")
    if t1w:
        write_t1w(directory, "sub-01", t1w_image)
    return write_bold(directory, "sub-01_task-rest", bold_run)


def edit_json(path, **fields):
    """Set ``fields`` in the JSON file at ``path``; a value of None removes the field."""
    document = json.loads(path.read_text()) | fields
    path.write_text(
        json.dumps({key: value for key, value in document.items() if value is not None})
    )


def get_sidecar_path(path):
    return path.with_name(path.name.partition(".")[0] + ".json")


def rewrite_image(path, transform):
    """Replace the NIfTI image at ``path`` with ``transform(image)``."""
    image = nibabel.load(path)
    in_memory = nibabel.Nifti1Image(np.asarray(image.dataobj), image.affine, image.header)
    transform(in_memory).to_filename(path)


def correlate_columns(first, second):
    """Return the Pearson correlation of each pair of columns; NaN where either has a NaN."""
    first = first - first.mean(axis=0)
    second = second - second.mean(axis=0)
    return (first * second).sum(axis=0) / np.sqrt((first**2).sum(axis=0) * (second**2).sum(axis=0))
