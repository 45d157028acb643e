"""The lock file, the wheel and the image's installation script."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from pathlib import Path
from urllib.parse import urlparse

import pytest
from packaging import tags
from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename

from tdamci_bids import __version__
from tests.support.commands import read_scan_timeseries
from tests.support.datasets import write_raw_dataset
from tests.support.manual import ROOT

PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()
PLATFORMS = [("linux", "x86_64"), ("linux", "aarch64"), ("darwin", "arm64")]
MIN_GLIBC_MINOR_VERSION = 28
MIN_MACOS_VERSION = (14, 0)
PURE_PYTHON_SOURCE_DISTRIBUTIONS = {"docopt", "neurocombat"}


@pytest.fixture(scope="module")
def locked_packages():
    packages = tomllib.loads((ROOT / "uv.lock").read_text())["package"]
    return {package["name"]: package for package in packages if package["name"] != "tdamci"}


def list_pinned_names(system, machine):
    environment = {
        "sys_platform": system,
        "platform_machine": machine,
        "python_full_version": f"{PYTHON_VERSION}.0",
    }
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = [Requirement(line) for line in lines if not line.startswith("#")]
    return {pin.name for pin in pins if pin.marker is None or pin.marker.evaluate(environment)}


def get_supported_tags(system, machine):
    if system == "darwin":
        platforms = list(tags.mac_platforms(MIN_MACOS_VERSION, machine))
    else:
        minor_versions = range(5, MIN_GLIBC_MINOR_VERSION + 1)
        platforms = [f"manylinux_2_{minor}_{machine}" for minor in minor_versions]
        platforms += [f"manylinux{year}_{machine}" for year in (1, 2010, 2014)]
    version = tuple(map(int, PYTHON_VERSION.split(".")))
    abi = "cp" + PYTHON_VERSION.replace(".", "")
    return {
        *tags.cpython_tags(version, [abi], platforms),
        *tags.compatible_tags(version, abi, platforms),
    }


def has_wheel(package, supported_tags):
    names = (wheel["url"].rpartition("/")[2] for wheel in package.get("wheels", []))
    return any(parse_wheel_filename(name)[3] & supported_tags for name in names)


def run_program(*command, **options):
    process = subprocess.run(command, capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.mark.parametrize(("system", "machine"), PLATFORMS)
def test_pins_have_wheels(locked_packages, system, machine):
    supported_tags = get_supported_tags(system, machine)
    names = list_pinned_names(system, machine)
    source_only = {name for name in names if not has_wheel(locked_packages[name], supported_tags)}
    assert source_only == PURE_PYTHON_SOURCE_DISTRIBUTIONS


@pytest.mark.parametrize(("system", "machine"), PLATFORMS)
def test_pins_include_gudhi_where_it_has_wheel(locked_packages, system, machine):
    expected = has_wheel(locked_packages["gudhi"], get_supported_tags(system, machine))
    assert ("gudhi" in list_pinned_names(system, machine)) == expected


def test_lock_file_refers_only_to_pypi(locked_packages):
    urls = []
    for package in locked_packages.values():
        urls.append(package["source"]["registry"])
        urls.extend(wheel["url"] for wheel in package.get("wheels", []))
    assert {urlparse(url).netloc for url in urls} == {"pypi.org", "files.pythonhosted.org"}


@pytest.mark.integration
def test_constraints_match_lock_file_and_pyproject():
    options = ["--all-groups", "--no-emit-project", "--no-hashes", "--no-annotate", "--no-header"]
    command = [sys.executable, "-m", "uv", "export", "--locked", "--offline", *options]
    expected = run_program(*command, "--python", sys.executable, cwd=ROOT).splitlines()
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    assert [line for line in lines if not line.startswith("#")] == expected, "run make lock"


@pytest.mark.parametrize("name", ["Dockerfile", "CITATION.cff", "CHANGELOG.md"])
def test_version_is_current(name):
    assert __version__ in (ROOT / name).read_text()


def write_index(directory, distributions):
    """Write a package index of empty wheels; ``distributions`` are (name, version, requirements)."""
    for name, version, requirements in distributions:
        wheel_name = f"{name}-{version}-py3-none-any.whl"
        (directory / name).mkdir(parents=True)
        (directory / name / "index.html").write_text(f'<a href="{wheel_name}">{wheel_name}</a>')
        metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        metadata += [f"Requires-Dist: {requirement}" for requirement in requirements]
        with zipfile.ZipFile(directory / name / wheel_name, "w") as wheel:
            prefix = f"{name}-{version}.dist-info"
            wheel.writestr(f"{prefix}/METADATA", "\n".join(metadata))
            wheel.writestr(f"{prefix}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
            wheel.writestr(f"{prefix}/RECORD", "")
    return directory.as_uri()


@pytest.mark.integration
@pytest.mark.parametrize(
    ("use_cpu_index", "expected"),
    [(True, ["torch-2.0+cpu"]), (False, ["torch-2.0", "triton-3.0"])],
)
def test_install_torch_resolves_with_conflicting_index(tmp_path, use_cpu_index, expected):
    """PyTorch's CPU index has an older setuptools than the pinned one, and no CUDA libraries."""
    cpu_index = write_index(
        tmp_path / "cpu", [("torch", "2.0+cpu", ["setuptools"]), ("setuptools", "78.1.0", [])]
    )
    pypi = write_index(tmp_path / "pypi", [("torch", "2.0", ["triton"]), ("triton", "3.0", [])])
    (tmp_path / "torch.txt").write_text("torch==2.0 ; python_version >= '3'\ntriton==3.0\n")
    (tmp_path / "constraints.txt").write_text("setuptools==84.2.1\n")
    environment = {
        "PATH": f"{Path(sys.executable).parent}:{os.defpath}",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_CONSTRAINT": str(tmp_path / "constraints.txt"),
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_INDEX_URL": pypi,
        "PIP_TARGET": str(tmp_path / "target"),
    }
    arguments = [tmp_path / "torch.txt", cpu_index if use_cpu_index else ""]
    run_program("sh", ROOT / "containers/install_torch.sh", *arguments, env=environment)
    assert sorted(path.stem for path in tmp_path.glob("target/*.dist-info")) == expected


@pytest.fixture(scope="module")
def wheel_environment(tmp_path_factory):
    """Install the wheel in a new environment that shares this one's libraries, not its checkout."""
    directory = tmp_path_factory.mktemp("wheel")
    run_program(
        sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", directory, cwd=ROOT
    )
    environment = directory / "environment"
    venv.create(environment)
    pip = [sys.executable, "-m", "pip", "--python", environment / "bin/python"]
    run_program(*pip, "install", "--no-deps", "--no-index", *directory.glob("*.whl"))
    (site_packages,) = environment.glob("lib/python*/site-packages")
    (site_packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    return environment


def list_package_files(directory):
    paths = (path for path in (directory / "tdamci_bids").glob("**/*") if path.is_file())
    return {path.relative_to(directory) for path in paths if "__pycache__" not in path.parts}


@pytest.mark.integration
def test_wheel_contains_every_package_file(wheel_environment):
    (site_packages,) = wheel_environment.glob("lib/python*/site-packages")
    assert list_package_files(site_packages) == list_package_files(ROOT)


@pytest.mark.integration
def test_wheel_processes_scan_outside_checkout(wheel_environment, phantom, tmp_path):
    # Reuse the kernels that other tests compiled.
    kernel_directory = tmp_path / "kernels"
    kernel_directory.mkdir()
    for kernel_path in ROOT.glob("tdamci_bids/**/__pycache__/*.kernel"):
        shutil.copy(kernel_path, kernel_directory)
    environment = {"NUMBA_CACHE_DIR": str(kernel_directory)} | os.environ | {"PYTHONPATH": ""}
    write_raw_dataset(tmp_path / "in", phantom)
    command = [wheel_environment / "bin/tdamci", "in", "out", "participant"]
    run_program(*command, "--preset", "paper", "--engine", "builtin", env=environment, cwd=tmp_path)
    assert read_scan_timeseries(tmp_path / "out").shape[1] == 160
