"""What the work in hand may use: threads, memory, and a Dask client if one is active."""

import contextlib
import functools
import sys
import threading
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from distributed import Client, Worker
    from threadpoolctl import ThreadpoolController

_ABANDONED_SECONDS = 60.0


class Workers(Protocol):
    """Workers that start when they are first needed. `clusters` supervises them."""

    client: Any  # None until they have started.
    worker_size: tuple[int, int] | None  # A worker's threads and bytes, if known beforehand.
    expected_workers: int
    timeout: float  # For how long there may be no worker.

    def start(self) -> "Client":
        """Return the client once there is a worker."""


@dataclass(frozen=True)
class Limits:
    """`threads` is per process; `memory`, in bytes, covers this process and its `local_workers`."""

    threads: int | None = None
    memory: int | None = None
    local_workers: int = 0
    pool: Workers | None = None
    uses_client: bool = True
    device: str = "cpu"  # Or "cuda".


_limits = ContextVar("distfrag_limits", default=Limits())  # noqa: B039  (It is frozen.)


def current_limits() -> Limits:
    return _limits.get()


@contextlib.contextmanager
def limited_to(limits: Limits) -> Iterator[None]:
    token = _limits.set(limits)
    try:
        yield
    finally:
        _limits.reset(token)


@contextlib.contextmanager
def on_threads() -> Iterator[None]:
    """Run the enclosed passes in this process, for work on a sample that is too small to send."""
    with limited_to(replace(current_limits(), pool=None, local_workers=0, uses_client=False)):
        yield


def thread_count() -> int:
    """Return how many threads this process may run."""
    if threads := current_limits().threads:
        return int(threads)
    import dask
    from dask.system import CPU_COUNT

    return int(dask.config.get("num_workers", None) or CPU_COUNT)


def _in_worker_task() -> bool:
    worker = sys.modules.get("distributed.worker")
    return worker is not None and getattr(worker.thread_state, "key", None) is not None


def active_client() -> "Client | None":
    """Return the `distributed.Client` to compute on, or None. A task never waits on its own cluster.

    The first call starts the workers that `resources` asked for, so call it only when there is work.
    """
    pool = current_limits().pool
    return running_client() if pool is None or _in_worker_task() else pool.start()


def has_workers() -> bool:
    """Say whether `active_client` would give a client, without starting any worker."""
    return not _in_worker_task() and (current_limits().pool is not None or running_client() is not None)


def running_client() -> "Client | None":
    """As `active_client`, but None if the workers have not been started."""
    if "distributed" not in sys.modules or _in_worker_task() or not current_limits().uses_client:
        return None
    if (pool := current_limits().pool) is not None:
        return pool.client
    from distributed import default_client

    try:
        return default_client()
    except ValueError:
        return None


def stop_if_abandoned() -> None:
    """End the worker's task in hand if its driver has cancelled it or died.

    Dask lets such a task run on, and it must not write to a store that another job now owns.
    """
    if _in_worker_task():
        from distributed import Reschedule, get_worker
        from distributed.worker import thread_state

        task = get_worker().state.tasks.get(thread_state.key)
        if task is not None and task.state == "cancelled":
            raise Reschedule  # Not an error, in case the task is wanted again by now.


def _runs_any(name: str, dask_worker: "Worker") -> bool:
    return any(name in str(task.key) for task in dask_worker.state.executing)


def await_abandoned(client: "Client", name: str) -> None:
    """Wait until no worker runs a cancelled task with `name` in its key, so that no write comes late."""
    deadline = time.monotonic() + _ABANDONED_SECONDS
    with contextlib.suppress(Exception):  # The error that led here matters more.
        while time.monotonic() < deadline and any(client.run(_runs_any, name, on_error="ignore").values()):
            time.sleep(0.05)


@functools.cache
def _blas_controller() -> "ThreadpoolController":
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
