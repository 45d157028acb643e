"""Writing simulated data as BIDS datasets that are labeled as simulated."""

from pathlib import Path
from typing import Any

import numpy as np

from tdamci_bids.atlas import Atlas, load_dosenbach_atlas
from tdamci_bids.bids.atlases import write_atlas
from tdamci_bids.bids.entities import get_datatype_directory
from tdamci_bids.io.files import write_json, write_text
from tdamci_bids.io.nifti import write_image
from tdamci_bids.io.tsv import write_rows
from tdamci_bids.outputs.timeseries_dataset import write_timeseries
from tdamci_bids.preprocess.image import Image
from tdamci_bids.simulate.cohort import simulate_subject_timeseries
from tdamci_bids.simulate.run import PhantomRun

GROUPS = ("Control", "MCI")
PLANTED_NETWORK = "DMN"
GENERATOR_NAME = "tdamci-demo"


def write_dataset_description(bids_directory: Path, dataset_type: str) -> None:
    """Write the description and README; ``dataset_type`` is ``"raw"`` or ``"derivative"``."""
    description = {
        "Name": "Simulated by tdamci: no real person",
        "BIDSVersion": "1.10.0",
        "DatasetType": dataset_type,
        "GeneratedBy": [{"Name": GENERATOR_NAME}],
    }
    write_json(bids_directory / "dataset_description.json", description)
    write_text(bids_directory / "README", "Everything in this dataset is simulated.\n")


def write_t1w(bids_directory: Path, name: str, image: Image) -> Path:
    """Write ``image`` under the entities ``name``, such as ``sub-01``, and return its path."""
    path = bids_directory / get_datatype_directory(name, "anat") / f"{name}_T1w.nii.gz"
    write_image(path, image)
    return path


def write_bold(bids_directory: Path, name: str, run: PhantomRun) -> Path:
    """Write ``run`` and its sidecar under the entities ``name``, and return the image's path."""
    protocol = run.protocol
    path = bids_directory / get_datatype_directory(name, "func") / f"{name}_bold.nii.gz"
    write_image(path, run.image, seconds=protocol.repetition_time)
    metadata: dict[str, Any] = {"TaskName": "rest", "RepetitionTime": protocol.repetition_time}
    if protocol.slice_axis is not None:
        metadata["SliceTiming"] = protocol.slice_times.round(4).tolist()
        metadata["SliceEncodingDirection"] = "ijk"[protocol.slice_axis]
    write_json(path.with_name(f"{name}_bold.json"), metadata)
    return path


def write_cohort(
    bids_directory: Path,
    n_subjects: int = 40,
    n_volumes: int = 140,
    planted_network: str | None = PLANTED_NETWORK,
    atlas: Atlas | None = None,
    seed: int = 0,
) -> None:
    """Write a time series dataset whose subjects alternate between the two `GROUPS`.

    Parameters
    ----------
    bids_directory
        The top of the dataset. ``participants.tsv`` is written last.
    n_subjects, n_volumes
        The number of subjects, and the length of each one's scan at a TR of 3 s.
    planted_network
        The network in which the second group differs; None for no difference.
    atlas
        The ROIs; by default the Dosenbach atlas.
    seed
        The seed of the random number generator.
    """
    atlas = atlas or load_dosenbach_atlas()
    rng = np.random.default_rng(seed)
    write_dataset_description(bids_directory, "derivative")
    write_atlas(bids_directory, atlas)
    rows = []
    for index in range(n_subjects):
        subject_id = f"sub-{index + 1:03d}"
        group_index = index % 2
        affected_network = planted_network if group_index else None
        timeseries = simulate_subject_timeseries(atlas, n_volumes, rng, affected_network)
        name = f"{subject_id}_task-rest"
        write_timeseries(bids_directory, name, atlas, timeseries.round(3), {"RepetitionTime": 3.0})
        age = round(rng.normal(73, 6), 1)
        sex = "FM"[index // 2 % 2]
        rows.append((subject_id, GROUPS[group_index], age, sex))
    write_rows(bids_directory / "participants.tsv", ("participant_id", "group", "age", "sex"), rows)
