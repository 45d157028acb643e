"""The numba decorators of the package, with their compiler options and disk cache."""

from collections.abc import Callable
from typing import Any, cast

from tdamci_bids.jit.target import configure_cpu_target

configure_cpu_target()  # numba reads the target from the environment on import

from numba import extending, njit  # noqa: E402

from tdamci_bids.jit.cache import KernelCache  # noqa: E402

# Sums may be reordered and fused so that loops vectorize; infinities and NaN keep their meaning.
_FASTMATH_FLAGS = {"reassoc", "contract", "nsz", "arcp"}

# The C wrapper only serves kernels that are passed as function pointers, and slows compilation.
_COMMON_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


def _compile_with_cache[F: Callable[..., Any]](function: F, **options: Any) -> F:
    """Return a lazily compiled ``function`` that uses `KernelCache` and numba's ``options``."""
    dispatcher = njit(nogil=True, **_COMMON_OPTIONS, **options)(function)
    dispatcher._cache = KernelCache(function)
    return cast(F, dispatcher)


def jit_cached[F: Callable[..., Any]](function: F) -> F:
    """Compile ``function`` on its first call, and cache the machine code on disk."""
    return _compile_with_cache(function)


def jit_fastmath[F: Callable[..., Any]](function: F) -> F:
    """Compile ``function`` like `jit_cached`, allowing floating-point sums in any order."""
    return _compile_with_cache(function, fastmath=_FASTMATH_FLAGS)


def jit_inline[F: Callable[..., Any]](function: F) -> F:
    """Let kernels inline ``function``, without reference counting.

    It must neither allocate nor return an array, not even a view. Called from Python, it runs
    uncompiled.
    """
    register = extending.register_jitable(forceinline=True, _nrt=False, **_COMMON_OPTIONS)
    registered_function: F = register(function)
    return registered_function


def jit_intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    """Declare ``function`` as a numba intrinsic, which emits LLVM instructions."""
    return cast(Callable[..., Any], extending.intrinsic(function))
