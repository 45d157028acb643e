"""How time and memory grow with volumes, ROIs and subjects, on simulated input."""

import os

import numpy as np

from benchmarks.bench import measure_cpu_seconds, measure_tdamci
from tdamci_bids.atlas import Atlas
from tdamci_bids.features.scan_topology import compute_scan_topology
from tdamci_bids.settings import Topology
from tdamci_bids.simulate.cohort import simulate_subject_timeseries
from tdamci_bids.simulate.datasets import write_cohort


def build_atlas(region_count, network_count):
    """Return an atlas of ``region_count`` ROIs in ``network_count`` equal networks."""
    indices = tuple(range(1, region_count + 1))
    names = tuple(f"roi{index}" for index in indices)
    return Atlas("Simulated", indices, names, tuple(f"n{k % network_count}" for k in indices))


def measure_group_level(bench, atlas, n_subjects, *options):
    """Simulate and process ``n_subjects``, and measure the group level with ``options``."""
    directories = [bench.create_empty_directory(name) for name in ("scaling", "scaling-out")]
    write_cohort(directories[0], n_subjects, 130, None, atlas)
    measure_tdamci(*directories, "participant", "--no-reports")
    return measure_tdamci(*directories, "group", "--no-reports", *options)


def measure_scan_sizes(bench):
    for n_volumes, region_count in ((130, 160), (130, 400), (130, 1000), (970, 160), (4800, 21)):
        atlas = build_atlas(region_count, 7)
        directories = [bench.create_empty_directory(name) for name in ("scaling", "scaling-out")]
        write_cohort(directories[0], 1, n_volumes, None, atlas)
        cost = measure_tdamci(*directories, "participant", "--no-reports")
        series = simulate_subject_timeseries(atlas, n_volumes, np.random.default_rng(0))
        compute_scan_topology(series[:20], atlas, Topology())  # loads the kernels
        seconds, _ = measure_cpu_seconds(
            lambda series=series, atlas=atlas: compute_scan_topology(series, atlas, Topology())
        )
        yield (
            f"{n_volumes} volumes, {region_count} ROIs",
            f"the command {cost.wall:.1f} s, {cost.megabytes:.0f} MB; in Python {seconds:.2f} s",
        )


def measure_compilation(bench):
    directories = [bench.create_empty_directory(name) for name in ("scaling", "scaling-out")]
    write_cohort(directories[0], 1)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(bench.create_empty_directory("kernels"))}
    cost = measure_tdamci(*directories, "participant", env=environment)
    yield "the first scan after installing, which compiles", f"{cost.wall:.0f} s"


def measure_cohort_sizes(bench):
    for n_subjects in (20, 200, 2000):
        models = ("--models", "linear", "amplitude", "covariates")
        cost = measure_group_level(bench, build_atlas(40, 2), n_subjects, *models)
        yield (
            f"statistics and linear models, {n_subjects} subjects, 40 ROIs",
            f"{cost.cpu:.0f} CPU s, {cost.megabytes:.0f} MB a process",
        )


def measure_large_network(bench):
    cost = measure_group_level(bench, build_atlas(212, 1), 20, "--models", "none")
    yield (
        "statistics of 20 subjects, one network of 212 ROIs",
        f"{cost.megabytes:.0f} MB a process, {cost.cpu:.0f} CPU s",
        "4000 MB",
    )


def measure_large_atlas(bench):
    """Measure 40 networks of 25 ROIs, whose graph distances take minutes and not hours."""
    options = ("--models", "fusion", "--repeats", "1", "--folds", "2", "--permutations", "999")
    cost = measure_group_level(bench, build_atlas(1000, 40), 200, *options)
    yield (
        "statistics and fusion, 200 subjects, 1,000 ROIs",
        f"{cost.megabytes:.0f} MB a process, {cost.cpu:.0f} CPU s",
        "4000 MB",
    )


MEASURES = (
    measure_scan_sizes,
    measure_compilation,
    measure_cohort_sizes,
    measure_large_network,
    measure_large_atlas,
)
