"""Both engines on one scan, through the command."""

import shutil

from benchmarks.bench import MissingDataError, measure_tdamci
from benchmarks.preprocessing import format_agreement, read_functional_table
from tdamci_bids.errors import MissingInputError
from tdamci_bids.io.tsv import read_output_table
from tdamci_bids.participant.fsl_engine.installation import find_fsl


def measure_engines(bench):
    try:
        version = find_fsl().version
    except MissingInputError as error:
        raise MissingDataError("needs FSL") from error
    bids_directory = bench.get_dataset("studyforrest")
    reference_directory = bench.get_dataset("fsl-reference")
    options = ("participant", "--no-reports", "--nprocs", "1")
    fsl_directory = bench.create_empty_directory("fsl")
    fsl_command = (bids_directory, fsl_directory, *options, "--engine", "fsl")
    fsl_seconds = measure_tdamci(*fsl_command).cpu
    timings = []
    for _ in range(2):  # the first run may compile kernels
        builtin_directory = bench.create_empty_directory("builtin")
        timings.append(measure_tdamci(bids_directory, builtin_directory, *options).cpu)
    yield (
        f"CPU time of FSL {version} over the built-in engine's",
        f"{fsl_seconds / min(timings):.0f} times ({fsl_seconds:.0f} s, {min(timings):.1f} s)",
        "100",
    )
    fsl_timeseries = read_functional_table(fsl_directory, "stat-mean_timeseries.tsv")
    yield "built-in against FSL", format_agreement(builtin_directory, fsl_timeseries)

    expected = read_output_table(reference_directory / "spheres_bbr.tsv")
    yield "FSL with BBR against the reference", format_agreement(fsl_directory, expected), "0.99"

    shutil.rmtree(next(fsl_directory.glob("sub-*")))
    yield "again, from nipype's cache", f"{measure_tdamci(*fsl_command).wall:.1f} s", "seconds"

    measure_tdamci(*fsl_command, "--bold2anat-dof", "12")
    expected = read_output_table(reference_directory / "spheres_dof12.tsv")
    yield "FSL with 12 dof against the reference", format_agreement(fsl_directory, expected), "0.99"


MEASURES = (measure_engines,)
