import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tdamci_bids.cli.boutiques import build_descriptor
from tdamci_bids.cli.error_handling import run_with_error_handling, wrap_os_errors
from tdamci_bids.errors import EmptySelectionError
from tests.support.commands import run_tdamci
from tests.support.manual import MODULES, ROOT

DESCRIPTOR_PATH = ROOT / "boutiques/tdamci.json"
PRINT_IMPORTS_AFTER_HELP = """
import atexit, sys
atexit.register(lambda: print(sorted(sys.modules.keys() & ["numpy", "nipype", "torch"])))
from tdamci_bids.cli.{module} import main
main(["--help"])
"""


@pytest.mark.parametrize("module", MODULES.values())
def test_help_imports_no_numerical_library(module):
    code = PRINT_IMPORTS_AFTER_HELP.format(module=module)
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("[]\n")


@pytest.mark.parametrize(
    "options",
    [
        ["--high-pass", "0.01"],
        ["--smoothing", "nan"],
        ["--models", "svm"],
        ["--wasserstein-order", "0.5"],
    ],
    ids=" ".join,
)
def test_main_names_flag_of_invalid_value(options):
    assert options[0] in run_tdamci("in", "out", "participant", *options, code=2)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (OSError(errno.EACCES, "", "/data/sub-01"), 66),
        (OSError(errno.EACCES, "", "/out/sub-01"), 73),
        (OSError(errno.ENOSPC, ""), 73),
        (OSError(errno.EMFILE, ""), 70),
        (EmptySelectionError(), 18),
        (KeyError(), 70),
    ],
)
def test_run_with_error_handling_maps_exit_code(error, expected):
    def raise_error():
        with wrap_os_errors(Path("/out")):
            raise error

    assert run_with_error_handling("tdamci", raise_error) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="requires CPU affinity")
def test_get_usable_core_count_respects_affinity():
    code = "from tdamci_bids.resources import get_usable_core_count; print(get_usable_core_count())"
    single_core = {min(os.sched_getaffinity(0))}
    stdout = subprocess.check_output(
        [sys.executable, "-c", code], preexec_fn=lambda: os.sched_setaffinity(0, single_core)
    )
    assert int(stdout) == 1


def test_boutiques_descriptor_is_current():
    assert json.loads(DESCRIPTOR_PATH.read_text()) == build_descriptor(), "run make descriptor"


def test_build_descriptor_is_valid(tmp_path):
    path = tmp_path / "descriptor.json"
    path.write_text(json.dumps(build_descriptor()))
    bosh = Path(sys.executable).with_name("bosh")
    assert b"OK" in subprocess.check_output([bosh, "validate", path])
