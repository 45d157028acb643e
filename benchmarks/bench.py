"""Timers, the command and the datasets, shared by the suites."""

import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tdamci_bids.group.analysis import plan_analysis
from tdamci_bids.group.cohort.assembly import assemble_cohort
from tdamci_bids.group.feature_steps import list_feature_steps
from tdamci_bids.settings import make_settings

# A child process inherits its parent's peak memory, so a small process starts the command.
_MEASURE_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
exit_code = subprocess.call(sys.argv[1:], stdout=sys.stderr)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(exit_code)
"""


class MissingDataError(Exception):
    """A benchmark needs a dataset or a program that this machine lacks."""


class Cost(NamedTuple):
    """Wall-clock and CPU seconds, and the peak memory of the largest process."""

    wall: float
    cpu: float
    megabytes: float


def measure_cpu_seconds(function, repeats=1):
    """Call ``function`` ``repeats`` times; return the minimum CPU seconds and the last result."""
    durations = []
    for _ in range(repeats):
        start = time.process_time()
        result = function()
        durations.append(time.process_time() - start)
    return min(durations), result


def measure_command(*command, env=None):
    """Run ``command`` in the environment ``env``, and return its `Cost`."""
    arguments = [sys.executable, "-c", _MEASURE_SCRIPT, *map(str, command)]
    process = subprocess.run(arguments, capture_output=True, text=True, env=env)
    if process.returncode:
        raise RuntimeError(process.stderr[-2000:])
    return Cost(*map(float, process.stdout.split()))


def measure_tdamci(*arguments, env=None):
    """Run ``tdamci`` with ``arguments`` in a new process, and return its `Cost`."""
    return measure_command(sys.executable, "-m", "tdamci_bids", *arguments, env=env)


def measure_program(name, *arguments, env=None):
    """Run the installed program ``name`` in the environment ``env``, and return its `Cost`."""
    return measure_command(Path(sys.executable).with_name(name), *arguments, env=env)


@dataclass(frozen=True)
class Bench:
    """The directories of the real datasets (``data``) and of the outputs (``work``)."""

    data: Path
    work: Path

    def get_dataset(self, name):
        """Return the directory of the real dataset ``name``."""
        if not (self.data / name).exists():
            raise MissingDataError(f"no {name} under --data")
        return self.data / name

    def create_empty_directory(self, name):
        """Create the output directory ``name``, replacing any earlier one."""
        shutil.rmtree(self.work / name, ignore_errors=True)
        (self.work / name).mkdir(parents=True)
        return self.work / name

    def process_abide(self):
        """Run the participant level on ABIDE once; return its input and output directories."""
        directories = self.get_dataset("abide"), self.work / "abide"
        measure_tdamci(*directories, "participant", "--no-reports")
        return directories

    def prepare_abide_analysis(self, **options):
        """Return a `GroupAnalysis` of ABIDE with ``options``, with its features and distances."""
        settings = make_settings(*self.process_abide(), analysis_name="benchmark", **options)
        analysis = plan_analysis(settings, assemble_cohort(settings))
        for phase in list_feature_steps(analysis):
            for step in phase:
                step.function(analysis, *step.arguments)
        return analysis
