"""What the work in hand may use: threads, memory, and a Dask client if one is active."""

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Limits:
    """`threads` is per process; `memory`, in bytes, covers this process and its `local_workers`."""

    threads: int | None = None
    memory: int | None = None
    local_workers: int = 0


_limits: ContextVar[Limits | None] = ContextVar("distfrag_limits", default=None)


def current_limits() -> Limits:
    return _limits.get() or Limits()


@contextlib.contextmanager
def limited_to(limits: Limits) -> Iterator[None]:
    token = _limits.set(limits)
    try:
        yield
    finally:
        _limits.reset(token)


def thread_count() -> int:
    """Return how many threads this process may run."""
    import dask
    from dask.system import CPU_COUNT

    return int(current_limits().threads or dask.config.get("num_workers", None) or CPU_COUNT)


def active_client() -> Any:
    """Return the active `distributed.Client`, or None. A task never waits on its own cluster."""
    if "distributed" not in sys.modules:
        return None
    from distributed import default_client
    from distributed.worker import thread_state

    if getattr(thread_state, "key", None) is not None:
        return None
    try:
        return default_client()
    except ValueError:
        return None


@functools.cache
def _blas_controller() -> Any:
    import scipy.linalg  # noqa: F401  (SciPy has a BLAS of its own, which must be loaded to be found.)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _SingleThreadedBlas:
    """Holds BLAS to one thread while any caller is inside, so that its sums have one order."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callers = 0
        self._limiter: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if not self._callers:
                self._limiter = _blas_controller().limit(limits=1)
            self._callers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers -= 1
            if not self._callers:
                self._limiter.restore_original_limits()


single_threaded_blas = _SingleThreadedBlas()
