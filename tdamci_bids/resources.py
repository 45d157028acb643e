"""The cores, memory and speed available to this job, which a scheduler or container can limit."""

import os
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path

# A forked worker inherits the imported libraries, which saves seconds. macOS cannot fork safely.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP_PATH = Path("/proc/self/cgroup")
_MEMORY_LIMIT_FILE_NAMES = ("memory.max", "memory.limit_in_bytes")  # cgroup v2 and v1
_THREAD_COUNT_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
)


def get_usable_core_count() -> int:
    """Return the number of cores that both the CPU affinity and the cgroup quota allow."""
    from joblib import cpu_count

    return int(cpu_count())


def get_usable_memory_mb() -> int:
    """Return the minimum of the physical memory and the limits of this process's cgroups."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for directory in _list_cgroup_directories():
        for name in _MEMORY_LIMIT_FILE_NAMES:
            path = directory / name
            if path.exists() and (text := path.read_text().strip()).isdigit():
                limits.append(int(text))
    return min(limits) // 2**20


def _list_cgroup_directories() -> Iterator[Path]:
    """Yield the directory of each cgroup of this process, and those of its ancestors."""
    if not _CGROUP_MEMBERSHIP_PATH.exists():
        return
    for line in _CGROUP_MEMBERSHIP_PATH.read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        cgroup = Path(name.lstrip("/"))
        for ancestor in (cgroup, *cgroup.parents):
            yield _CGROUP_ROOT / controllers / ancestor


def limit_threads(thread_count: int) -> None:
    """Set the thread pool size of the numerical libraries; call it before importing them."""
    os.environ.update(dict.fromkeys(_THREAD_COUNT_VARIABLES, str(thread_count)))


def measure_cpu_seconds(function: Callable[[], object]) -> float:
    """Return the CPU seconds of the faster of two calls; the first pays for page faults."""
    return min(timeit.repeat(function, timer=time.process_time, number=1, repeat=2))
