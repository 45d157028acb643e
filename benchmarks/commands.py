"""The commands as users run them, including start-up and file output."""

import os
from pathlib import Path

import numpy as np

from benchmarks.bench import measure_command, measure_program, measure_tdamci
from benchmarks.reference_topology import compute_reference_scan
from tdamci_bids.derivatives import load_cohort
from tdamci_bids.topology import delay_embedding

N_REFERENCE_SCANS = 10
N_REPORT_SUBJECTS = 60


def measure_participant_level(bench, dataset_name, *options):
    """Time the participant level on an empty output directory."""
    output_directory = bench.create_empty_directory("commands")
    return measure_tdamci(
        bench.get_dataset(dataset_name), output_directory, "participant", *options
    )


def measure_startup(bench):
    yield "--help", f"{min(measure_tdamci('--help').wall for _ in range(3)):.2f} s", "at most 0.5 s"
    for label, options in (("with its report", []), ("--no-reports", ["--no-reports"])):
        cost = min(
            measure_participant_level(bench, "abide", "--participant-label", "50003", *options)
            for _ in range(3)
        )
        yield f"one time series scan, {label}", f"{cost.wall:.1f} s", "at most 4 s"


def measure_reports(bench):
    for name in ("abide", "lifespan", "studyforrest"):
        directories = sorted(bench.get_dataset(name).glob("sub-*/"))
        step = max(1, len(directories) // N_REPORT_SUBJECTS)
        labels = [directory.name for directory in directories[::step]]
        options = ["--nprocs", "1", "--participant-label"]
        measure_participant_level(bench, name, *options, labels[0])  # compile the kernels
        with_reports = measure_participant_level(bench, name, *options, *labels).cpu
        without = measure_participant_level(bench, name, *options, *labels, "--no-reports").cpu
        yield (
            f"{name}, {len(labels)} subjects: CPU time with reports / with --no-reports",
            f"{with_reports / without:.2f} ({with_reports:.1f} s / {without:.1f} s)",
            "at most 2",
        )


def estimate_reference_seconds(cohort):
    """Extrapolate the reference implementation's CPU time from evenly spaced length quantiles."""
    scans = sorted(cohort.series, key=len)
    durations = []
    for quantile in (np.arange(N_REFERENCE_SCANS) + 0.5) / N_REFERENCE_SCANS:
        timeseries = scans[int(quantile * len(scans))]
        region_indices = np.flatnonzero(np.isfinite(timeseries).all(axis=0))
        clouds = [delay_embedding(column) for column in timeseries[:, region_indices].T]
        networks = list(cohort.atlas.subset(region_indices).members.values())
        seconds, _ = compute_reference_scan(clouds, networks)
        durations.append(seconds)
    return np.mean(durations) * len(scans)


def measure_cohort(bench):
    options = ["--no-reports", "--nprocs"]
    measure_participant_level(bench, "abide", *options, 1, "--participant-label", "50003")
    serial, parallel = (measure_participant_level(bench, "abide", *options, n) for n in (1, 2))
    cohort = load_cohort(bench.work / "commands")
    reference_seconds = estimate_reference_seconds(cohort)
    yield (
        f"{len(cohort.scans)} scans: CPU time of the reference implementation "
        f"(from {N_REFERENCE_SCANS} scans) / of the command",
        f"{reference_seconds / serial.cpu:.0f} ({reference_seconds:.0f} s / {serial.cpu:.0f} s)",
        "at least 50",
    )
    yield "speed-up with two workers", f"{serial.wall / parallel.wall:.2f}", "at least 1.8"
    directories = bench.get_dataset("abide"), bench.work / "commands"
    rerun = measure_tdamci(*directories, "participant", *options, 2)
    yield "a rerun with nothing to process", f"{rerun.wall:.1f} s", "at most 10 s"


def measure_demo(bench):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(bench.create_empty_directory("kernels"))}
    for label in ("including kernel compilation", "with compiled kernels"):
        directory = bench.create_empty_directory("demo")
        cost = measure_program("tdamci-demo", directory, "--nprocs", "2", env=environment)
        yield f"the demo on two cores, {label}", f"{cost.wall:.0f} s", "at most 120 s"


def measure_tests(_bench):
    for target, limit_seconds in (("test", 600), ("test-unit", 60)):
        cost = measure_command("make", "-C", Path(__file__).parents[1], target)
        yield f"make {target}", f"{cost.wall:.0f} s", f"at most {limit_seconds} s"


MEASURES = (measure_startup, measure_reports, measure_cohort, measure_demo, measure_tests)
