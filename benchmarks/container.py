"""The overhead of the image that ``make test-containers`` built, run through podman."""

import os
import shutil
from pathlib import Path

from benchmarks.bench import MissingDataError, measure_command, measure_tdamci

PODMAN_RUN = ("podman", "run", "--rm", "--network", "none")
CONTAINERS_CONF = Path(__file__).parents[1] / "tests/containers/containers.conf"


def measure_image(bench):
    if not shutil.which("podman"):
        raise MissingDataError("requires podman and the image; run make test-containers")
    environment = os.environ | {"CONTAINERS_CONF": str(CONTAINERS_CONF)}
    costs = [measure_command(*PODMAN_RUN, "tdamci", "--version", env=environment) for _ in range(3)]
    yield "--version", f"{min(costs).wall:.2f} s", "at most 1 s"
    arguments = ["participant", "--no-reports"]
    for name in ("studyforrest", "parkinson-mci"):
        dataset = bench.get_dataset(name)
        output_directory = bench.create_empty_directory("container")
        mounts = ["-v", f"{dataset}:/data:ro", "-v", f"{output_directory}:/out"]
        container_cost = measure_command(
            *PODMAN_RUN, *mounts, "tdamci", "/data", "/out", *arguments, env=environment
        )
        native_cost = min(
            measure_tdamci(dataset, bench.create_empty_directory("container"), *arguments)
            for _ in range(2)
        )
        yield (
            f"{name} in a new container",
            f"{container_cost.wall:.1f} s; {native_cost.wall:.1f} s without a container",
        )


MEASURES = (measure_image,)
