"""A disk cache of compiled kernels, with one file per source version, CPU and signature.

It replaces numba's cache, in which concurrent processes number their files through a shared index
and can therefore load each other's code for a different CPU or signature. A custom locator
(``NUMBA_CACHE_LOCATOR_CLASSES``) does not remove that index, selects only one directory, and
applies to every numba function of the user's process.
"""

import hashlib
import inspect
import os
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import compiler, serialize
from numba.core.caching import NullCache

from tdamci_bids.jit.target import PORTABLE_KERNELS_VARIABLE


def _hash_bytes(content: bytes) -> str:
    """Return 16 hexadecimal digits of the SHA-256 hash of ``content``."""
    return hashlib.sha256(content).hexdigest()[:16]


@cache
def _hash_kernel_sources(directory: Path) -> str:
    """Hash the compiler version and the sources that a kernel in ``directory`` can call."""
    package_directory = Path(__file__).parents[1]
    subpackage = package_directory / directory.relative_to(package_directory).parts[0]
    paths = sorted([*subpackage.rglob("*.py"), *Path(__file__).parent.glob("*.py")])
    sources = [source for source in map(Path.read_bytes, paths) if b"jit" in source]
    versions = f"{numba.__version__} {sys.implementation.cache_tag}".encode()
    return _hash_bytes(versions + b"".join(sources))


class KernelCache(NullCache):
    """Load a kernel from any cache directory, and save it to the first writable one."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._source_directory = Path(inspect.getfile(function)).parent
        self._name = f"{function.__module__}.{function.__name__}"

    def _list_directories(self) -> list[Path]:
        """List the cache directories in order of preference."""
        package_cache = self._source_directory / "__pycache__"
        configured_cache = os.environ.get("NUMBA_CACHE_DIR")
        if configured_cache and os.environ.get(PORTABLE_KERNELS_VARIABLE):
            return [Path(configured_cache), package_cache]
        if configured_cache:
            return [Path(configured_cache)]
        # Unlike Path.expanduser, this does not raise for a user without a home directory.
        user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
        return [package_cache, Path(user_cache, "tdamci")]

    def _list_paths(self, signature: Any, codegen: Any) -> list[Path]:
        """List the candidate files for ``signature`` on the CPU that ``codegen`` targets."""
        source_hash = _hash_kernel_sources(self._source_directory)
        target_hash = _hash_bytes(repr((signature, codegen.magic_tuple())).encode())
        file_name = f"{self._name}-{source_hash}-{target_hash}.kernel"
        return [directory / file_name for directory in self._list_directories()]

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Return the compiled kernel for the signature ``sig``, or None if it is not cached."""
        target_context.refresh()
        for path in self._list_paths(sig, target_context.codegen()):
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                state = pickle.loads(path.read_bytes())
                return compiler.CompileResult._rebuild(target_context, *state)
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        """Write the compile result ``cres`` atomically; do nothing if no directory is writable."""
        for path in self._list_paths(sig, cres.codegen):
            partial_path = path.with_name(f"{self._name}-{uuid.uuid4().hex}.partial")
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                partial_path.write_bytes(serialize.dumps(cres._reduce()))
                partial_path.replace(path)
                return
