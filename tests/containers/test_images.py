"""Both levels in the default image, through podman, Docker, Apptainer and Slurm."""

import platform
import shlex
import shutil
import sys
import uuid

import numpy as np
import pytest

from tdamci_bids import __version__
from tdamci_bids.derivatives import load_cohort
from tests.containers.conftest import AS_NOBODY, GROUP_OPTIONS, run_program
from tests.support.commands import (
    read_group_table,
    read_scan_timeseries,
    read_table_bytes,
    read_tsv,
    run_tdamci,
    wait_until,
)
from tests.support.manual import ROOT

USER_ID = 4321
RUN_CONFINED = shlex.split(
    "podman run --rm --network none --read-only --read-only-tmpfs=false --shm-size 62m "
    f"--user {USER_ID} --env OPENBLAS_CORETYPE"
)
DOCUMENTED_SIZE_BYTES = 7.4e9  # docs/docker.md
RIPS_SCRIPT = """
from tdamci_bids.topology import rips_diagrams
import numba
loops = rips_diagrams([[0, 0], [0, 1], [1, 0], [1, 1]])[1]
print(numba.config.CPU_NAME, len(loops))
"""


def inspect_image(template):
    return run_program("podman", "inspect", "--format", template, "tdamci").strip()


def format_mounts(option, bids_directory, output_directory):
    return [option, f"{bids_directory}:/data:ro", option, f"{output_directory}:/out"]


def read_result_tables(directory):
    """Return `read_table_bytes` without the tables of the report's figures."""
    tables = read_table_bytes(directory)
    return {name: content for name, content in tables.items() if "/figures/" not in name}


@pytest.fixture
def run_docker(docker_environment, output_directory):
    """Return a function that runs ``docker run ... tdamci /data /out ARGUMENTS``.

    It checks that the command compiles no kernel.
    """

    def run_container(bids_directory, *arguments):
        name = f"tdamci-test-{uuid.uuid4().hex}"
        command = ["docker", "run", "--name", name, "--network", "none"]
        command += format_mounts("-v", bids_directory, output_directory)
        try:
            run_program(*command, "tdamci", "/data", "/out", *arguments, env=docker_environment)
            assert ".kernel" not in run_program("podman", "diff", name)
        finally:
            run_program("podman", "rm", "--force", name)

    return run_container


def test_image_has_documented_size():
    assert int(inspect_image("{{.Size}}")) == pytest.approx(DOCUMENTED_SIZE_BYTES, rel=0.05)


def test_image_label_matches_version():
    label = inspect_image('{{index .Labels "org.opencontainers.image.version"}}')
    assert label == run_program(*RUN_CONFINED, "tdamci", "--version").split()[-1] == __version__


def test_image_excludes_fsl():
    run_program(*RUN_CONFINED, "--entrypoint", "which", "tdamci", "flirt", code=1)


def test_image_satisfies_all_requirements():
    run_program(*RUN_CONFINED, "--entrypoint", "pip", "tdamci", "check")


def test_image_includes_cuda_build_of_torch():
    code = "import torch; raise SystemExit(not torch.backends.cuda.is_built())"
    run_program(*RUN_CONFINED, "--entrypoint", "python", "tdamci", "-c", code)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates an x86-64 processor")
def test_image_runs_without_avx():
    # As a container's first process, qemu would hang on an illegal instruction.
    emulator = ["-v", "/usr/bin/qemu-x86_64-static:/qemu:ro", "--entrypoint", "timeout", "tdamci"]
    emulator += ["300", "/qemu", "-cpu", "Nehalem"]
    output = run_program(*RUN_CONFINED, *emulator, "/opt/tdamci/bin/python", "-c", RIPS_SCRIPT)
    assert "x86-64-v2 1" in output


def test_confined_container_matches_native_run(bids_directory, output_directory, native_tables):
    mounts = format_mounts("-v", bids_directory, output_directory)
    command = [*RUN_CONFINED, *mounts, "tdamci", "/data", "/out"]
    output = run_program(*command, "participant") + run_program(*command, "group", *GROUP_OPTIONS)
    assert read_result_tables(output_directory) == native_tables
    assert "warning" not in output.lower()
    assert (output_directory / "group/group/report.html").stat().st_uid == USER_ID


def test_confined_container_fits_stack_and_cnn(bids_directory, output_directory):
    mounts = format_mounts("-v", bids_directory, output_directory)
    command = [*RUN_CONFINED, *mounts, "tdamci", "/data", "/out"]
    run_program(*command, "participant", "--no-reports")
    options = shlex.split("--models stack cnn --cnn-trials 1 --folds 3 --no-reports")
    run_program(*command, "group", *GROUP_OPTIONS, *options)
    assert {"stack", "cnn"} <= set(read_group_table(output_directory, "classification")["model"])


def test_container_without_gudhi_gives_equal_matrices(bids_directory, output_directory, tmp_path):
    """Make gudhi unimportable, as it is on Arm Linux."""
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['gudhi'] = None")
    tmp_path.chmod(0o755)
    options = format_mounts("-v", bids_directory, output_directory)
    options += ["-v", f"{tmp_path}:/site:ro", "--env", "PYTHONPATH=/site"]
    command = [*RUN_CONFINED, *options, "tdamci", "/data", "/out", "participant", "--no-reports"]
    run_program(*command, "--rips-engine", "gudhi", code=2)
    run_program(*command)
    native_directory = tmp_path / "native"
    run_tdamci(
        bids_directory, native_directory, "participant", "--no-reports", "--rips-engine", "gudhi"
    )
    np.testing.assert_array_equal(
        load_cohort(output_directory).wasserstein, load_cohort(native_directory).wasserstein
    )


def test_docker_processes_real_scan(get_real_dataset, run_docker, output_directory):
    run_docker(get_real_dataset("studyforrest"), "participant")
    assert read_scan_timeseries(output_directory).shape == (146, 160)


def test_docker_analyzes_real_cohort(get_real_dataset, run_docker, output_directory):
    """The options only shorten the run; `test_docker_runs_default_analysis` has none."""
    dataset = get_real_dataset("parkinson-mci")
    run_docker(dataset, "participant", "--no-reports")
    run_docker(dataset, "group", "--models", "linear", "--permutations", "99")
    statistics = read_group_table(output_directory, "statistics")
    assert statistics["n"].max() == 55
    assert (output_directory / "group/group/report.html").exists()


@pytest.mark.slow
def test_docker_runs_default_analysis(get_real_dataset, run_docker, output_directory):
    dataset = get_real_dataset("parkinson-mci")
    run_docker(dataset, "participant")
    run_docker(dataset, "group")
    models = set(read_group_table(output_directory, "classification")["model"])
    assert {"linear", "fusion", "stack", "cnn"} <= models


def test_apptainer_matches_native_run(
    apptainer_image, bids_directory, output_directory, native_tables
):
    command = [*AS_NOBODY, "apptainer", "run", "--cleanenv", "--containall"]
    command += format_mounts("-B", bids_directory, output_directory)
    command += [apptainer_image, "/data", "/out"]
    run_program(*command, "participant", cwd=output_directory)
    run_program(*command, "group", *GROUP_OPTIONS, cwd=output_directory)
    assert read_result_tables(output_directory) == native_tables


def test_apptainer_slurm_script_continues_after_failed_subject(
    apptainer_image, bids_directory, output_directory, native_tables, slurm_environment
):
    dataset = shutil.copytree(bids_directory, bids_directory.with_name("damaged data"))
    (dataset / "sub-011/func").mkdir(parents=True)
    (
        dataset / "sub-011/func/sub-011_task-rest_atlas-Dosenbach2010_stat-mean_timeseries.tsv"
    ).touch()
    command = [*AS_NOBODY, "sbatch", ROOT / "singularity/tdamci.sbatch", apptainer_image]
    command += [dataset, output_directory, "--no-reports", *GROUP_OPTIONS]
    environment = slurm_environment | {"GROUP_RESOURCES": "--cpus-per-task=2"}
    run_program(*command, env=environment, cwd=output_directory)
    wait_until(lambda: not run_program("squeue", "--noheader", env=environment), 600, 0.5)
    assert list(read_tsv(output_directory / "logs/failures.tsv")["participant_id"]) == ["sub-011"]
    for name in ("group/group/statistics.tsv", "group/group/classification.tsv"):
        assert (output_directory / name).read_bytes() == native_tables[name]


def test_slurm_plugin_matches_native_run(
    public_directory, bids_directory, native_tables, slurm_environment
):
    def count_jobs():
        command = ["squeue", "--noheader", "--states", "all"]
        return len(run_program(*command, env=slurm_environment).splitlines())

    directory = public_directory / "plugin"  # nipype does not quote paths in its job scripts
    command = [sys.executable, "-m", "tdamci_bids", bids_directory, directory]
    options = ["--no-reports", "--use-plugin", ROOT / "singularity/slurm-plugin.yml"]
    initial_job_count = count_jobs()
    run_program(*command, "participant", *options, env=slurm_environment)
    run_program(*command, "group", *GROUP_OPTIONS, *options, env=slurm_environment)
    assert count_jobs() > initial_job_count + 5
    assert read_table_bytes(directory) == native_tables
