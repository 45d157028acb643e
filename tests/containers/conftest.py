"""The image that prepare.sh built, a Docker socket, and a one-node Slurm cluster on 127.0.0.1."""

import os
import shlex
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tdamci_bids.simulate.datasets import write_cohort
from tests.support.commands import read_table_bytes, run_tdamci, wait_until
from tests.support.datasets import SMALL_ATLAS
from tests.support.manual import ROOT

APPTAINER_BIN = ROOT / "build/containers/apptainer/bin"
AS_NOBODY = ["runuser", "-u", "nobody", "--", "env", f"PATH={APPTAINER_BIN}:/usr/bin"]
GROUP_OPTIONS = shlex.split(
    "--permutations 99 --models amplitude linear --networks DMN --dimensions 1"
)
SLURM_CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={directory}/munge.sock
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/controller.pid
SlurmdPidFile={directory}/node.pid
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=20000
PartitionName=all Nodes=ALL Default=YES
"""

os.environ["CONTAINERS_CONF"] = str(Path(__file__).with_name("containers.conf"))
# The last digits depend on the BLAS kernels, so a forced choice must apply in containers too.
if core_type := os.environ.get("OPENBLAS_CORETYPE"):
    os.environ["APPTAINERENV_OPENBLAS_CORETYPE"] = core_type


def run_program(*command, code=0, **options):
    """Run ``command``, check its exit code, and return its stdout and stderr."""
    process = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=1800, **options
    )
    assert process.returncode == code, process.stdout + process.stderr
    return process.stdout + process.stderr


def start_daemon(stack, *command, **options):
    """Start ``command``, and terminate it when ``stack`` closes."""
    process = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
    )
    stack.callback(process.wait, 30)
    stack.callback(process.terminate)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="session")
def public_directory():
    """Yield a temporary directory that every user can read."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)


@pytest.fixture(scope="session")
def bids_directory(public_directory):
    write_cohort(public_directory / "my data", 10, 80, "DMN", SMALL_ATLAS)
    return public_directory / "my data"


@pytest.fixture
def output_directory(public_directory, request):
    directory = public_directory / f"out {request.node.originalname}"
    directory.mkdir()
    directory.chmod(0o777)
    yield directory
    shutil.rmtree(directory)


@pytest.fixture(scope="session")
def native_tables(public_directory, bids_directory):
    """Return the tables of both levels, run without a container."""
    directory = public_directory / "native"
    run_tdamci(bids_directory, directory, "participant", "--no-reports")
    run_tdamci(bids_directory, directory, "group", "--no-reports", *GROUP_OPTIONS)
    return read_table_bytes(directory)


@pytest.fixture(scope="session")
def apptainer_image(public_directory):
    """Build the definition as a sandbox: a SIF that cannot be mounted is unpacked on every run."""
    archive = public_directory / "tdamci.tar"
    sandbox = public_directory / "tdamci"
    run_program("podman", "save", "--quiet", "--output", archive, "tdamci")
    command = ["apptainer", "build", "--sandbox", "--disable-cache"]
    command += ["--build-arg", "BOOTSTRAP=docker-archive", "--build-arg", f"IMAGE={archive}"]
    environment = os.environ | {"PATH": f"{APPTAINER_BIN}:{os.environ['PATH']}"}
    run_program(*command, sandbox, ROOT / "singularity/tdamci.def", env=environment)
    archive.unlink()
    return sandbox


@pytest.fixture(scope="session")
def docker_environment(public_directory):
    """Yield the environment in which Docker's client uses podman as its engine."""
    socket_path = public_directory / "podman.sock"
    with ExitStack() as stack:
        start_daemon(stack, "podman", "system", "service", "--time", "0", f"unix://{socket_path}")
        wait_until(socket_path.exists, 30)
        yield os.environ | {"DOCKER_HOST": f"unix://{socket_path}"}


@pytest.fixture(scope="session")
def slurm_environment(public_directory):
    """Yield the environment of a Slurm cluster that runs for this session."""
    directory = public_directory / "slurm"
    directory.mkdir()
    config = SLURM_CONFIG.format(
        host=socket.gethostname().partition(".")[0],
        controller_port=find_free_port(),
        node_port=find_free_port(),
        directory=directory,
    )
    (directory / "slurm.conf").write_text(config)
    environment = os.environ | {"SLURM_CONF": str(directory / "slurm.conf")}

    def is_node_idle():
        process = subprocess.run(["sinfo", "-ho", "%t"], env=environment, capture_output=True)
        return process.stdout == b"idle\n"

    run_program("mungekey", "--create", "--keyfile", directory / "munge.key")
    munge_options = [f"--{name}-file={directory}/munge.{name}" for name in ("key", "pid", "seed")]
    munge_options.append(f"--socket={directory}/munge.sock")
    with ExitStack() as stack:
        start_daemon(stack, "munged", "--foreground", "--force", *munge_options)
        wait_until((directory / "munge.sock").exists, 30)
        for program in ("slurmctld", "slurmd"):
            start_daemon(stack, program, "-D", env=environment)
        wait_until(is_node_idle, 60, interval_seconds=0.3)
        stack.callback(run_program, "scancel", "--partition", "all", env=environment)
        yield environment
