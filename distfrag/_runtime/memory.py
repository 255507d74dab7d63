"""The memory plan: how many tasks run at once and how much is cached. It never changes a result."""

import contextlib
import ctypes
import functools
import os
import resource
import sys
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from distfrag._runtime.errors import InputError
from distfrag._runtime.limits import active_client, current_limits, has_workers, limited_to, thread_count

PROCESS_BYTES = 380_000_000  # The interpreter, the usual libraries and a compiler at work.
_COMPILER_BYTES = 175_000_000
BARE_BYTES = 120_000_000  # The interpreter with NumPy, Zarr, Dask and the readers of images.
_LIBRARY_BYTES = {
    "botocore": 50_000_000,
    "h5py": 15_000_000,
    "matplotlib": 40_000_000,
    "numba": 55_000_000,
    "pandas": 40_000_000,
    "pyarrow": 60_000_000,
    "rasterio": 50_000_000,
    "sklearn": 55_000_000,
    "xarray": 15_000_000,
}
# `ulimit -v` also counts addresses that hold no data: mapped libraries, and each thread's stack and heap.
_LIBRARY_ADDRESSES, _THREAD_ADDRESSES = 900_000_000, 120_000_000
_REUSED_BYTES = 24 << 20
_CACHE_SHARE = 0.6  # Of what is spare: the allocator needs the rest.
_DEFAULT_CACHE_SHARE = 0.25  # Of the machine, when no limit says that we may fill it.
_WORKER_PAUSE = 0.8  # Dask pauses a worker at this share of its limit, and cannot spill our cache.


@dataclass(frozen=True)
class MemoryPlan:
    """`threads` tasks run at once on threads, and each process may cache `cache_bytes`."""

    threads: int
    cache_bytes: int


@dataclass
class JobPlan:
    """What the plans of one job have in common: the most that its process needs, and the fewest threads."""

    process_bytes: int = 0
    threads: int = sys.maxsize
    is_accepted: bool = False


_job_plan: ContextVar[JobPlan | None] = ContextVar("distfrag_job_plan", default=None)


class TooLittleMemoryError(InputError):
    what, needed, cure = "", 0, ""


def format_bytes(count: float) -> str:
    for unit, size in (("PB", 1e15), ("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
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


def _slurm_limits() -> list[int]:
    """Return our allocation on this node. Some sites enforce it without a control group."""

    def number(name: str) -> int:
        return int(text) if (text := os.environ.get(f"SLURM_{name}", "")).isdigit() else 0

    cores = number("CPUS_ON_NODE") or number("CPUS_PER_TASK") or 1
    return [
        megabytes << 20 for megabytes in (number("MEM_PER_NODE"), cores * number("MEM_PER_CPU")) if megabytes
    ]


@functools.cache
def machine_bytes() -> int:
    """Return the memory of this machine, or of our allocation on it."""
    return int(min([psutil.virtual_memory().total, *_cgroup_limits(), *_slurm_limits()]))


def allowed_bytes() -> int:
    """Return the memory of the local job: this process and its local workers."""
    limits = current_limits()
    bounds = [machine_bytes(), limits.memory or machine_bytes()]
    if (data := resource.getrlimit(resource.RLIMIT_DATA)[0]) != resource.RLIM_INFINITY:
        bounds.append(data * (1 + limits.local_workers))
    if (addresses := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        unused = _LIBRARY_ADDRESSES + _THREAD_ADDRESSES * thread_count()
        bounds.append(max(0, addresses - unused) * (1 + limits.local_workers))
    return min(bounds)


def process_bytes(compiles: bool = True) -> int:
    """Return what this process needs beside its data.

    Kernels are imported before their job plans, so without numba nothing will be compiled. A job that is at
    work keeps the figure that it was accepted with.
    """
    if (job := _job_plan.get()) is not None and job.is_accepted and job.process_bytes:
        return job.process_bytes
    libraries = sum(size for name, size in _LIBRARY_BYTES.items() if name in sys.modules)
    loaded = min(PROCESS_BYTES, BARE_BYTES + libraries)
    if compiles and "numba" in sys.modules:
        return max(PROCESS_BYTES, loaded + _COMPILER_BYTES)
    return PROCESS_BYTES if has_workers() else loaded


def import_bytes(*libraries: str) -> int:
    """Return what importing these will add, for a plan that is made before they are needed."""
    return sum(_LIBRARY_BYTES[name] for name in libraries if name not in sys.modules)


def spare_bytes(compiles: bool = True) -> int:
    """Return the memory that the local job may use for data, its processes' own needs apart."""
    return allowed_bytes() - process_bytes(compiles) - PROCESS_BYTES * current_limits().local_workers


@functools.cache
def reuse_freed_blocks() -> None:
    """Have glibc keep a task's few blocks for the next, since fresh pages take as long as decoding does.

    It keeps twice as much as the largest allocation that it has seen freed. This one touches no page.
    """
    bytes(_REUSED_BYTES // 2)


def return_freed_memory() -> None:
    """Hand back what earlier work has freed, since a plan counts on it and glibc would keep it."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _refuse(what: str, needed: int, allowed: int, holder: str, cure: str) -> TooLittleMemoryError:
    digit = 10 ** max(0, len(str(needed)) - 3)  # Rounded up, so that the figure shown is enough.
    figures = f"needs {format_bytes(-(-needed // digit) * digit)} but {holder} {format_bytes(allowed)}"
    error = TooLittleMemoryError(f"{what} {figures}; {cure}")
    error.needed = needed
    return error


def plan_all(stages: Iterable[Callable[[], object]]) -> None:
    """Plan stages, which read nothing. If some lack memory, give the figure that is enough for them all."""
    stages = list(stages)
    if (first := _refusal(stages)) is None:
        return
    worst = first
    while True:
        with limited_to(replace(current_limits(), memory=worst.needed)), sharing_plans():
            later = _refusal(stages)
        if later is None or later.needed <= worst.needed:
            break
        worst = later
    if worst is not first and worst.what:
        require_memory(worst.what, worst.needed, worst.cure)
    raise first


def _refusal(stages: list[Callable[[], object]]) -> TooLittleMemoryError | None:
    """Return the refusal of the stage that asks for most."""
    refusals = []
    for plan in stages:
        try:
            plan()
        except TooLittleMemoryError as refusal:
            refusals.append(refusal)
    return max(refusals, key=lambda refusal: refusal.needed, default=None)


def require_memory(what: str, needed: int, cure: str = "") -> None:
    """Refuse work for which this process and its local workers need more than is allowed."""
    limits, allowed = current_limits(), allowed_bytes()
    if needed > allowed:
        by_option = allowed == limits.memory
        fewer = "use fewer `workers` or `threads`" if thread_count() > 1 else "use fewer `workers`"
        cures = [
            "raise `memory`" if by_option else "run it with more memory",
            fewer if limits.local_workers else "",
            cure,
        ]
        holder = "`memory` allows" if by_option else "this machine and its limits allow"
        error = _refuse(what, needed, allowed, holder, ", or ".join(filter(None, cures)))
        error.what, error.cure = what, cure
        raise error


def _remote_workers() -> list[tuple[int, int]] | None:
    """Return the threads and memory of each sort of worker, or None if the work is done on threads."""
    pool = current_limits().pool
    if pool is not None and pool.worker_size is not None:
        return [pool.worker_size]  # Known without submitting a job.
    if (client := active_client()) is None:
        return None
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    return [(worker["nthreads"], worker["memory_limit"] or machine_bytes()) for worker in workers]


def _worker_cache(workers: list[tuple[int, int]], what: str, task_bytes: int, cure: str) -> int:
    """Return what the smallest worker of a cluster can cache beside its tasks."""
    spare = []
    for threads, allowed in workers:
        needed = int((PROCESS_BYTES + threads * task_bytes) / _WORKER_PAUSE)
        if needed > allowed:
            more = "give workers more memory or fewer threads" + (f", or {cure}" if cure else "")
            raise _refuse(what, needed, allowed, "a worker has", more)
        spare.append(_WORKER_PAUSE * (allowed - needed))
    return int(_CACHE_SHARE * min(spare, default=0))


def plan_memory(
    what: str, *, driver_bytes: int = 0, task_bytes: int = 0, cure: str = "", compiles: bool = True
) -> MemoryPlan:
    """Plan a job, or refuse it with both figures before it starts. It starts no worker.

    `driver_bytes` is what the driver holds throughout, `task_bytes` what one running task needs,
    and `cure` the setting that would make the job smaller, such as "lower `sample`". A job that imports
    kernels and runs none never `compiles`.
    """
    limits, threads, own = current_limits(), thread_count(), process_bytes(compiles)
    held = own + PROCESS_BYTES * limits.local_workers + driver_bytes
    remote = None if limits.local_workers else _remote_workers()
    least_tasks = limits.local_workers * threads or int(remote is None)
    require_memory(what, held + least_tasks * task_bytes, cure)
    spare = allowed_bytes() - held
    threads = max(1, min(threads, spare // max(1, task_bytes)))
    if (job := _job_plan.get()) is not None:
        job.process_bytes, job.threads = max(job.process_bytes, own), min(job.threads, threads)
    if remote is not None:
        return MemoryPlan(threads, _worker_cache(remote, what, task_bytes, cure))
    share = _CACHE_SHARE if limits.memory else _DEFAULT_CACHE_SHARE
    cache = int(share * (spare - max(threads, least_tasks) * task_bytes)) // max(1, limits.local_workers)
    return MemoryPlan(threads, max(0, cache))


@contextlib.contextmanager
def sharing_plans() -> Iterator[JobPlan]:
    """Enclose a job, whose passes inherit its plans. A stage's process holds what that of its chain does."""
    job = replace(_job_plan.get() or JobPlan(), threads=sys.maxsize)
    token = _job_plan.set(job)
    try:
        yield job
    finally:
        _job_plan.reset(token)


def inherited_plan(what: str, task_bytes: int) -> MemoryPlan:
    """Plan a pass that has no plan of its own. In a job that has planned, it is never refused."""
    if (job := _job_plan.get()) is None or not job.process_bytes:
        return plan_memory(what, task_bytes=task_bytes)
    fitting = spare_bytes(compiles=False) // task_bytes
    return MemoryPlan(max(1, min(job.threads, thread_count(), fitting)), 0)
