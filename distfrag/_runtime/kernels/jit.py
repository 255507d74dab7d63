"""The one home of numba's options."""

import contextlib
import functools
import hashlib
import inspect
import logging
import re
import sys
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numba
from numba.core import codegen, config
from numba.core.caching import FunctionCache, IndexDataCacheFile

Function = TypeVar("Function", bound=Callable[..., object])
Arguments = ParamSpec("Arguments")
T = TypeVar("T")

_OPTIONS: Any = {"error_model": "numpy", "no_cfunc_wrapper": True}
INLINE_OPTIONS: Any = {**_OPTIONS, "forceinline": True, "_nrt": False, "no_cpython_wrapper": True}

_log = logging.getLogger("distfrag")
_entries: dict[tuple[object, Hashable], Callable[..., object]] = {}


def target_has(feature: str) -> bool:
    """Say whether kernels are compiled for a processor with this LLVM feature. The cache is keyed by it."""
    features = config.CPU_FEATURES  # type: ignore[attr-defined]
    return f"+{feature}" in (codegen.get_host_cpu_features() if features is None else features).split(",")


@functools.cache
def _source_digest(name: str) -> str:
    """Digest a module, and those of ours that it imports, since their code is compiled into its kernels."""
    module = sys.modules[name]
    if hasattr(module, "__path__"):  # A package holds no code, only whichever of its modules are loaded.
        return ""
    source = Path(inspect.getfile(module)).read_text(encoding="utf-8")
    imported = set(re.findall(r"^from (distfrag\S*) import", source, re.MULTILINE))
    imported |= {each.__name__ for each in vars(module).values() if inspect.ismodule(each)}
    digests = [_source_digest(each) for each in sorted(imported) if each.startswith("distfrag.")]
    return hashlib.sha256("".join([source, *digests]).encode()).hexdigest()


class _Entries(IndexDataCacheFile):
    """One file for each source, signature and processor, and no index.

    numba numbers its files through an index, so two nodes that compile at once on a shared disk, or a
    process that dies between the two writes, can leave an entry pointing at another's code.
    """

    def _name(self, key: tuple[object, ...]) -> str:
        signature, processor, *_ = key
        identity = f"{self._version} {self._source_stamp} {config.BOUNDSCHECK} {signature} {processor}"  # type: ignore[attr-defined]
        digest = hashlib.sha256(identity.encode()).hexdigest()
        return str(self._data_name_pattern.format(number=int(digest[:12], 16)))

    def save(self, key: tuple[object, ...], data: object) -> None:
        self._save_data(self._name(key), (key, data))

    def load(self, key: tuple[object, ...]) -> object:
        saved_key, data = self._load_data(self._name(key))
        return data if saved_key == key else None


class _ForgivingCache(FunctionCache):
    """A disk cache whose faults (a truncated file, a full disk) cost a compilation and no more."""

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        # numba watches only the kernel's own file, not the others compiled into it.
        stamp = _source_digest(function.__module__)
        self._cache_file = _Entries(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, sig: object, target_context: object) -> object:
        try:
            return super().load_overload(sig, target_context)
        except Exception:
            return None

    def save_overload(self, sig: object, data: object) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(sig, data)


@functools.cache
def _warn_uncached() -> None:
    _log.warning("no writable folder for compiled kernels, so each run compiles them; set NUMBA_CACHE_DIR")


def _compile(function: Function, **options: Any) -> Function:
    dispatcher: Any = numba.njit(nogil=True, **_OPTIONS, **options)(function)
    try:
        dispatcher._cache = _ForgivingCache(function)
    except RuntimeError:
        _warn_uncached()
    return cast(Function, dispatcher)


def kernel(function: Function) -> Function:
    """Compile a function that releases the GIL and keeps IEEE arithmetic."""
    return _compile(function)


def lean_kernel(function: Function) -> Function:
    """Compile a kernel that allocates nothing, so that slicing in its loops counts no references."""
    return _compile(function, _nrt=False)


def inline(function: Function) -> Function:
    """Compile a helper that allocates nothing, to be inlined into kernels.

    Python must not call it: the wrapper for that would add a tenth to the time of compiling.
    """
    return cast(Function, numba.njit(**INLINE_OPTIONS)(function))


def typed_by(
    key: Hashable, function: Callable[Arguments, T], *arguments: Arguments.args, **_: Arguments.kwargs
) -> T:
    """Call a kernel whose arguments have the same types whenever `key` is the same.

    numba would look at each array again, and for dozens of them that holds the interpreter's lock for longer
    than all else round the call. Runs with bounds checks look all the same.
    """
    entry = _entries.get((function, key))
    if entry is None or config.BOUNDSCHECK:  # type: ignore[attr-defined]
        found = cast(Any, function).compile(tuple(map(numba.typeof, arguments)))
        assert entry in (None, found), "the key does not tell these types apart"
        entry = _entries[function, key] = found
    return cast(T, entry(*arguments))
