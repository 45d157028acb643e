"""The demo's datasets: two raw head phantoms, and a cohort of ROI time series."""

from pathlib import Path

import numpy as np

from tdamci_bids.errors import UsageError
from tdamci_bids.io.files import read_json
from tdamci_bids.simulate.datasets import (
    GENERATOR_NAME,
    write_bold,
    write_cohort,
    write_dataset_description,
    write_t1w,
)
from tdamci_bids.simulate.head import draw_random_pose, simulate_t1w
from tdamci_bids.simulate.run import Protocol, simulate_bold_run

_SLICE_AXES = {"sub-axial": 2, "sub-sagittal": 0}


def write_study(directory: Path) -> tuple[Path, Path]:
    """Write the raw dataset and the cohort under ``directory`` unless they exist; return both."""
    raw_directory = directory / "raw"
    cohort_directory = directory / "cohort"
    _check_replaceable(raw_directory)
    _check_replaceable(cohort_directory)
    if not (cohort_directory / "participants.tsv").exists():  # the last file to be written
        _write_phantoms(raw_directory)
        write_cohort(cohort_directory)
    return raw_directory, cohort_directory


def _check_replaceable(bids_directory: Path) -> None:
    """Raise `UsageError` if ``bids_directory`` has files that the demo did not write."""
    path = bids_directory / "dataset_description.json"
    generators = read_json(path).get("GeneratedBy") if path.exists() else None
    if generators != [{"Name": GENERATOR_NAME}] and any(bids_directory.glob("[!.]*")):
        raise UsageError(
            f"{bids_directory}: contains other data; choose a new directory for the demo"
        )


def _write_phantoms(bids_directory: Path) -> None:
    rng = np.random.default_rng(0)
    write_dataset_description(bids_directory, "raw")
    for subject_id, slice_axis in _SLICE_AXES.items():
        pose = draw_random_pose(rng)
        write_t1w(bids_directory, subject_id, simulate_t1w(pose, rng, voxel_size=1.0))
        run = simulate_bold_run(pose, Protocol(volumes=130, slice_axis=slice_axis), rng)
        write_bold(bids_directory, f"{subject_id}_task-rest", run)
