"""The CPU that kernels are compiled for: the host, or in a container image a CPU family."""

import os

PORTABLE_KERNELS_VARIABLE = "TDAMCI_PORTABLE_KERNELS"


def get_cpu_families() -> list[str]:
    """Return the LLVM names of the host's CPU families, the most capable first."""
    from numpy._core._multiarray_umath import __cpu_features__ as cpu_features

    families = [f"x86-64-v{level}" for level in (3, 2) if cpu_features.get(f"X86_V{level}")]
    return families or ["generic"]


def configure_cpu_target() -> None:
    """Target the host's best CPU family if ``TDAMCI_PORTABLE_KERNELS`` is set."""
    if os.environ.get(PORTABLE_KERNELS_VARIABLE):
        os.environ.setdefault("NUMBA_CPU_NAME", get_cpu_families()[0])
        os.environ.setdefault("NUMBA_CPU_FEATURES", "")
