"""The one home of numba's options."""

import contextlib
import functools
import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache

_log = logging.getLogger("distfrag")


@functools.cache
def _shared_source_digest(module: str) -> str:
    """Digest what a module's kernels may inline: the vectors, and the files that share its first word."""
    folder, family = Path(__file__).parent, module.rpartition(".")[2].partition("_")[0]
    files = [folder / "jit.py", folder / "simd.py", *sorted(folder.glob(f"{family}*.py"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


class _ForgivingCache(FunctionCache):
    """A disk cache whose faults (a truncated file, a full disk) cost a compilation and no more."""

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        # numba watches only the kernel's own file, not the others compiled into it.
        return (*super()._index_key(sig, codegen), _shared_source_digest(self._py_func.__module__))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(sig, data)


@functools.cache
def _warn_uncached() -> None:
    _log.warning("no writable folder for compiled kernels, so each run compiles them; set NUMBA_CACHE_DIR")


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    dispatcher: Any = numba.njit(nogil=True, error_model="numpy", **options)(function)
    try:
        dispatcher._cache = _ForgivingCache(function)
    except RuntimeError:
        _warn_uncached()
    return dispatcher


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that releases the GIL and keeps IEEE arithmetic."""
    return _compile(function)


def lean_kernel(function: Callable[..., Any]) -> Any:
    """Compile a kernel that allocates nothing, so that slicing in its loops counts no references."""
    return _compile(function, _nrt=False)


def inline(function: Callable[..., Any]) -> Any:
    """Compile a helper that allocates nothing, to be inlined into the kernels of its own family of files."""
    return numba.njit(nogil=True, error_model="numpy", forceinline=True, _nrt=False)(function)
