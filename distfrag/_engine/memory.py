"""The memory plan: how many tasks run at once and how much is cached. It never changes a result."""

import contextlib
import functools
import resource
from dataclasses import dataclass
from pathlib import Path

import psutil

from distfrag._engine.runtime import active_client, current_limits, thread_count
from distfrag._errors import InputError

PROCESS_BYTES = 380_000_000  # The interpreter, the libraries and a compiler at work.
_CACHE_SHARE = 0.6  # Of what is spare: the allocator needs the rest.
_DEFAULT_CACHE_SHARE = 0.25  # Of the machine, when no limit says that we may fill it.


@dataclass(frozen=True)
class MemoryPlan:
    """`threads` tasks run at once on threads, and each process may cache `cache_bytes`."""

    threads: int
    cache_bytes: int


def format_bytes(count: float) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= 0.9995 * size:
            return f"{count / size:.3g} {unit}"
    return f"{count:.0f} B"


def _cgroup_limits() -> list[int]:
    """Return the memory limits of this process's control group and its parents, as Slurm sets them."""
    limits = []
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers not in ("", "memory"):
                continue
            file = "memory.limit_in_bytes" if controllers else "memory.max"
            for folder in (Path(group), *Path(group).parents):
                with contextlib.suppress(OSError, ValueError):
                    limits.append(int(Path(f"/sys/fs/cgroup/{controllers}{folder}", file).read_text()))
    return limits


@functools.cache
def machine_bytes() -> int:
    data_limit = resource.getrlimit(resource.RLIMIT_DATA)[0]
    return int(
        min(psutil.virtual_memory().total, *_cgroup_limits(), data_limit if data_limit > 0 else 1 << 62)
    )


def spare_bytes() -> int:
    """Return the memory that the local job may use for data, its processes' own needs apart."""
    limits = current_limits()
    return (limits.memory or machine_bytes()) - PROCESS_BYTES * (1 + limits.local_workers)


def _refuse(what: str, needed: int, allowed: int, holder: str, cure: str) -> InputError:
    return InputError(f"{what} needs {format_bytes(needed)} but {holder} {format_bytes(allowed)}; {cure}")


def _worker_cache(client: object, what: str, task_bytes: int, cure: str) -> int:
    """Return what the smallest worker of a cluster can cache beside its tasks."""
    spare = []
    for worker in client.scheduler_info(n_workers=-1)["workers"].values():  # type: ignore[attr-defined]
        allowed = worker["memory_limit"] or machine_bytes()
        needed = worker["nthreads"] * task_bytes
        if needed > allowed:
            raise _refuse(
                what, needed, allowed, "a worker has", f"give workers more memory or fewer threads{cure}"
            )
        # Dask pauses a worker at 80% of its limit, and it cannot spill our cache.
        spare.append(int(0.7 * allowed) - PROCESS_BYTES - needed)
    return max(0, int(_CACHE_SHARE * min(spare, default=0)))


def plan_memory(what: str, *, driver_bytes: int = 0, task_bytes: int = 0, cure: str = "") -> MemoryPlan:
    """Plan a job, or refuse it with both figures before it starts.

    `driver_bytes` is what the driver holds throughout, `task_bytes` what one running task needs,
    and `cure` the setting that would make the job smaller, such as "lower --sample".
    """
    limits, client, threads = current_limits(), active_client(), thread_count()
    cure = f", or {cure}" if cure else ""
    least_tasks = 1 if client is None else limits.local_workers * threads
    spare = spare_bytes() - driver_bytes
    if spare < least_tasks * task_bytes:
        allowed = limits.memory or machine_bytes()
        holder, more = (
            ("--memory allows", "raise --memory")
            if limits.memory
            else ("this machine has", "use a larger one")
        )
        fewer = ", or use fewer --workers" if limits.local_workers else ""
        raise _refuse(what, allowed - spare + least_tasks * task_bytes, allowed, holder, more + fewer + cure)
    threads = max(1, min(threads, spare // max(1, task_bytes)))
    if client is not None and not limits.local_workers:
        return MemoryPlan(threads, _worker_cache(client, what, task_bytes, cure))
    share = _CACHE_SHARE if limits.memory else _DEFAULT_CACHE_SHARE
    cache = int(share * (spare - max(threads, least_tasks) * task_bytes)) // max(1, limits.local_workers)
    if client is not None:
        cache = min(cache, _worker_cache(client, what, task_bytes, cure))
    return MemoryPlan(threads, max(0, cache))
