"""Running the commands, and reading their outputs."""

import contextlib
import io
import json
import time
from importlib import import_module

import pandas as pd

QUICK_OPTIONS = ("--permutations", "199", "--no-reports")


def run_command(module, *arguments, code=0):
    """Run ``tdamci_bids.cli.<module>`` in this process, check its exit code, and return stderr."""
    stderr = io.StringIO()
    with contextlib.redirect_stderr(stderr):
        try:
            exit_code = import_module(f"tdamci_bids.cli.{module}").main(list(map(str, arguments)))
        except SystemExit as system_exit:
            exit_code = system_exit.code
    assert exit_code == code, stderr.getvalue()
    return stderr.getvalue()


def run_tdamci(*arguments, code=0):
    return run_command("main", *arguments, code=code)


def wait_until(condition, timeout_seconds, interval_seconds=0.002):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s"
        time.sleep(interval_seconds)


def find_single_file(directory, pattern):
    (path,) = directory.glob(f"**/{pattern}")
    return path


def read_tsv(path):
    return pd.read_csv(path, sep="\t", na_values=["n/a"], keep_default_na=False)


def read_scan_timeseries(output_directory, name="sub-*"):
    path = find_single_file(output_directory, f"{name}_stat-mean_timeseries.tsv")
    return read_tsv(path).to_numpy()


def read_sidecar(output_directory, name="sub-*"):
    path = find_single_file(output_directory, f"{name}_stat-mean_timeseries.json")
    return json.loads(path.read_text())


def read_group_table(output_directory, name, analysis="group"):
    return read_tsv(output_directory / "group" / analysis / f"{name}.tsv")


def read_table_bytes(directory):
    """Return the content of every table under ``directory``, by relative path."""
    paths = (path for path in sorted(directory.glob("**/*.tsv*")) if ".work" not in path.parts)
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def get_modification_times(directory):
    """Return the modification time of everything under ``directory``, by path."""
    return {path: path.lstat().st_mtime_ns for path in directory.glob("**/*")}
