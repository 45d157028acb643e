"""Compile the numba kernels for each CPU family, by running both levels on simulated data."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from tdamci_bids.jit.target import get_cpu_families
from tdamci_bids.simulate.datasets import (
    write_bold,
    write_cohort,
    write_dataset_description,
    write_t1w,
)
from tdamci_bids.simulate.head import draw_random_pose, simulate_t1w
from tdamci_bids.simulate.run import Protocol, simulate_bold_run

COMMANDS = (
    ("raw", "participant", "--nonlinear", "--write-mni-bold"),
    ("series", "participant", "--no-reports"),
    ("series", "group", "--no-reports", "--models", "none", "--permutations", "19"),
)
# The group level calls this kernel only on processors without bfloat16.
WINOGRAD_SCRIPT = """
import torch
from tdamci_bids.learn.cnn.network import Network
Network(4, use_winograd=True)(torch.zeros(2, 1, 4, 4)).sum().backward()
"""


def write_datasets(directory: Path) -> None:
    """Write the inputs of `COMMANDS` under ``directory``."""
    rng = np.random.default_rng(0)
    pose = draw_random_pose(rng)
    write_dataset_description(directory / "raw", "raw")
    write_t1w(directory / "raw", "sub-1", simulate_t1w(pose, rng))
    run = simulate_bold_run(pose, Protocol(volumes=50), rng)
    write_bold(directory / "raw", "sub-1_task-rest", run)
    write_cohort(directory / "series", n_subjects=12, n_volumes=50)


def run_commands(directory: Path, cpu_family: str) -> None:
    """Run `COMMANDS` on the datasets in ``directory``, compiling for ``cpu_family``."""
    environment = os.environ | {"NUMBA_CPU_NAME": cpu_family}
    for dataset_name, *arguments in COMMANDS:
        directories = [directory / dataset_name, directory / cpu_family / dataset_name]
        command = [sys.executable, "-m", "tdamci_bids", *directories, *arguments, "--nprocs", "1"]
        subprocess.run(command, cwd=directory, env=environment, check=True)
    subprocess.run([sys.executable, "-c", WINOGRAD_SCRIPT], env=environment, check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor() as executor:
        write_datasets(Path(name))
        list(executor.map(partial(run_commands, Path(name)), get_cpu_families()))
