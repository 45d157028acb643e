import os
import shutil
from pathlib import Path

import pytest

from tdamci_bids.resources import limit_threads

limit_threads(1)  # before numpy is imported, as the commands do

from hypothesis import settings  # noqa: E402

settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

TESTS_DIRECTORY = Path(__file__).parent
INTEGRATION_DIRECTORIES = ("cli", "compatibility", "manual", "report", "workflows")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.relative_to(TESTS_DIRECTORY).parts[0] in INTEGRATION_DIRECTORIES:
            item.add_marker(pytest.mark.integration)
    # Start the slow files first, so that the parallel workers finish together.
    slow_paths = {item.path for item in items if item.get_closest_marker("integration")}
    items.sort(key=lambda item: item.path not in slow_paths)


def pytest_runtest_setup(item):
    if item.get_closest_marker("fsl") and not os.environ.get("FSLDIR"):
        pytest.skip("requires FSL, and FSLDIR is not set")


@pytest.fixture(scope="session")
def get_real_dataset():
    """Return a function from a dataset's name to its path, which skips the test if it is absent.

    The real datasets cannot be redistributed with the project.
    """
    default_directory = TESTS_DIRECTORY.parents[1] / "shared" / "data"
    data_directory = Path(os.environ.get("TDAMCI_DATA", default_directory))

    def get_dataset_path(name):
        if not (data_directory / name).exists():
            pytest.skip(f"requires the real dataset {name}; set TDAMCI_DATA to its parent")
        return data_directory / name

    return get_dataset_path


@pytest.fixture(scope="session")
def processed(tmp_path_factory):
    """Return the input and output directories of a small cohort with a planted effect.

    A test that writes to either directory uses `study` instead.
    """
    from tests.support.commands import run_tdamci
    from tests.support.datasets import write_small_cohort

    directory = tmp_path_factory.mktemp("processed")
    bids_directory = write_small_cohort(directory / "in")
    run_tdamci(bids_directory, directory / "out", "participant", "--no-reports")
    return bids_directory, directory / "out"


@pytest.fixture
def study(processed, tmp_path):
    """Return writable copies of the directories of `processed`."""
    return tuple(shutil.copytree(directory, tmp_path / directory.name) for directory in processed)


@pytest.fixture(scope="session")
def phantom():
    """Return the T1w image and a short BOLD run of one simulated head."""
    import numpy as np

    from tdamci_bids.simulate.head import draw_random_pose, simulate_t1w
    from tdamci_bids.simulate.run import Protocol, simulate_bold_run

    rng = np.random.default_rng(1)
    pose = draw_random_pose(rng)
    return simulate_t1w(pose, rng), simulate_bold_run(pose, Protocol(), rng)
