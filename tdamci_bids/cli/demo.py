"""The ``tdamci-demo`` command."""

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tdamci_bids.cli.error_handling import log, run_with_error_handling
from tdamci_bids.cli.main import run_level
from tdamci_bids.cli.parser import add_options, add_version, parse_arguments
from tdamci_bids.learn.registry import MODEL_SPECS
from tdamci_bids.resources import limit_threads
from tdamci_bids.settings import OPTIONS

if TYPE_CHECKING:
    from tdamci_bids.outputs.group_files import GroupFiles


def build_parser() -> argparse.ArgumentParser:
    """Build the parser of ``tdamci-demo``."""
    parser = argparse.ArgumentParser(
        prog="tdamci-demo",
        description="Simulate a small study with a known effect, and analyze it.",
    )
    parser.add_argument(
        "output_dir", type=Path, help="directory of the simulated data and the results"
    )
    add_options(parser, [OPTIONS["nprocs"]])
    add_version(parser)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the demo with ``arguments`` (``sys.argv`` if None), and return the exit code."""
    namespace = build_parser().parse_args(arguments)
    options = ["--nprocs", namespace.nprocs] if namespace.nprocs else []
    return run_with_error_handling(
        "tdamci-demo", lambda: _run_demo(namespace.output_dir.absolute(), options)
    )


def _run_demo(directory: Path, options: list[str]) -> int:
    """Simulate the study in ``directory``, and run each command with the extra ``options``."""
    limit_threads(1)
    from tdamci_bids.outputs.group_files import GroupFiles
    from tdamci_bids.simulate.datasets import PLANTED_NETWORK
    from tdamci_bids.simulate.study import write_study

    log.info("All data are SIMULATED: two head phantoms, and the ROI time series of 40 subjects.")
    log.info("The MCI group differs only in the %s network.", PLANTED_NETWORK)
    raw_directory, cohort_directory = write_study(directory)
    raw_output = directory / "derivatives" / "raw"
    cohort_output = directory / "derivatives" / "cohort"
    cohort_arguments = [str(cohort_directory), str(cohort_output)]
    commands = [
        [str(raw_directory), str(raw_output), "participant"],
        [*cohort_arguments, "participant", "--no-reports"],
        *([*cohort_arguments, "group", *rest] for rest in _list_group_options(PLANTED_NETWORK)),
    ]
    for command in commands:
        log.info("\n$ tdamci %s", shlex.join([*command, *options]))
        if exit_code := run_level(*parse_arguments([*command, *options])):
            return exit_code

    files = GroupFiles(cohort_output, "group")
    significant_networks = _list_significant_networks(files)
    log.info(
        "\nSimulated data. Planted: %s. Found: %s.",
        PLANTED_NETWORK,
        ", ".join(significant_networks) or "nothing",
    )
    log.info("Open %s\nand  %s", files.report, raw_output / "sub-axial.html")
    return 0


def _list_group_options(network: str) -> list[list[str]]:
    """Return the options of two runs; the second adds the expensive models for ``network``."""
    linear_models = [name for name, spec in MODEL_SPECS.items() if not spec.is_expensive]
    expensive_models = [name for name, spec in MODEL_SPECS.items() if spec.is_expensive]
    short_search = ["--networks", network, "--dimensions", "1", "--cnn-trials", "2"]
    return [
        ["--models", *linear_models, "--no-reports"],
        ["--models", *expensive_models, *short_search],
    ]


def _list_significant_networks(files: GroupFiles) -> list[str]:
    """Return the networks in which the summary of the analysis at ``files`` has a difference."""
    from tdamci_bids.group.summary import Question
    from tdamci_bids.outputs.group_readers import StoredAnalysis
    from tdamci_bids.stats.permutations import ALPHA

    summary = StoredAnalysis(files).tables["summary"]
    is_significant = (summary["question"] == Question.NETWORK) & (summary["p_corrected"] < ALPHA)
    return sorted(summary["network"][is_significant])
