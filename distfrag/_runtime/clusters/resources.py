"""Choosing where work runs, and within how much memory."""

import contextlib
import dataclasses
import os
import re
import signal
import sys
import threading
from collections.abc import Iterator

import dask
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from distfrag._runtime.clusters.pool import Pool
from distfrag._runtime.errors import InputError
from distfrag._runtime.limits import Limits, current_limits, limited_to
from distfrag._runtime.memory import BARE_BYTES, PROCESS_BYTES, allowed_bytes, require_memory
from distfrag._runtime.parameters import one_of, whole_number


def _size(memory: object) -> int | None:
    if memory is None:
        return None
    with contextlib.suppress(ValueError, OverflowError):
        if not isinstance(memory, bool) and re.match(r"\s*\.?\d", str(memory)):
            size = parse_bytes(str(memory).strip())
            if size >= 1 << 20:  # Less is a number whose unit was forgotten.
                return size
    raise InputError(f"`memory` must be a size with a unit, such as 4GB or 1500MiB, not {memory!r}")


def _make_pool(scheduler: str | os.PathLike[str] | None, cluster: str | os.PathLike[str] | None) -> Pool:
    if scheduler is not None:
        from distfrag._runtime.clusters.joined_pool import JoinedPool

        return JoinedPool(os.fspath(scheduler).strip())
    if cluster is not None:
        from distfrag._runtime.clusters.batch_pool import BatchPool
        from distfrag._runtime.clusters.cluster_file import read_cluster_file

        return BatchPool(read_cluster_file(cluster))
    from distfrag._runtime.clusters.local_pool import LocalPool

    limits = current_limits()
    share = (allowed_bytes() - PROCESS_BYTES) // limits.local_workers
    return LocalPool(limits.local_workers, limits.threads or 1, share)


@contextlib.contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Turn the signals that would end the process on the spot into SystemExit, so that we clean up."""
    in_main = threading.current_thread() is threading.main_thread()
    fatal = [n for n in (signal.SIGTERM, signal.SIGHUP) if in_main and signal.getsignal(n) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


@contextlib.contextmanager
def _using(pool: Pool) -> Iterator[None]:
    limits = dataclasses.replace(current_limits(), pool=pool)
    with (
        _unwinding_on_signals(),
        dask.config.set(scheduler=pool.compute),
        limited_to(limits),
        contextlib.closing(pool),
    ):
        try:
            yield
        except Exception as error:
            if pool.failure is not None and error is not pool.failure:
                raise pool.failure from None  # The error is only that of the client that it closed.
            if "distributed" in sys.modules and isinstance(error, sys.modules["distributed"].KilledWorker):
                raise ChildProcessError(
                    "worker after worker died on one task, most likely for lack of memory; "
                    "give workers more memory or fewer threads"
                ) from error
            raise


@contextlib.contextmanager
def resources(
    *,
    threads: int | None = None,
    workers: int | None = None,
    memory: int | str | None = None,
    scheduler: str | os.PathLike[str] | None = None,
    cluster: str | os.PathLike[str] | None = None,
    device: str | None = None,
) -> Iterator[None]:
    """Choose where the enclosed work runs, and within how much memory.

    Workers start when the first computation needs them, and stop when the block ends. Without
    `workers`, `scheduler` or `cluster`, work runs on the active Dask client if there is one, and on
    threads otherwise. A block inside another keeps the settings that it does not name.

    Parameters
    ----------
    threads : int, optional
        Threads in each local process. By default all cores are used, shared among the `workers`.
    workers : int, optional
        Start this many worker processes on this machine. A script must then guard its work with
        ``if __name__ == "__main__":``.
    memory : int or str, optional
        Peak memory of this process and its local workers together, in bytes or as in ``"4GB"``.
        Arrays that the caller holds are not counted.
    scheduler : str or path, optional
        Join a running Dask cluster, by its address or its scheduler file. It is left running.
    cluster : str or path, optional
        A YAML file that describes worker jobs for Slurm, PBS, SGE or LSF.
    device : {"cpu", "cuda"}, optional
        Where k-means, searches and networks run. By default, on the processor. Each worker takes one card.

    Raises
    ------
    InputError
        If a setting is wrong, or `memory` cannot even hold the processes.
    TimeoutError
        From the enclosed work, if it has been without a worker for too long.

    Examples
    --------
    >>> with resources(workers=2, memory="4GB"):
    ...     model = KMeans(64).fit("patches.zarr")  # doctest: +SKIP
    """
    threads = None if threads is None else whole_number("threads", threads)
    workers = None if workers is None else whole_number("workers", workers)
    size = _size(memory)
    places = {"workers": workers, "scheduler": scheduler, "cluster": cluster}
    chosen = [f"`{name}`" for name, value in places.items() if value is not None]
    if len(chosen) > 1:
        raise InputError(f"{' and '.join(chosen)} each say where the work runs; give only one of them")
    if scheduler is not None and not (isinstance(scheduler, str | os.PathLike) and str(scheduler).strip()):
        raise InputError(f"`scheduler` must be an address or a scheduler file, not {scheduler!r}")
    outer = current_limits()
    threads, size = threads or outer.threads, size or outer.memory
    if workers:
        limits = Limits(threads or max(1, CPU_COUNT // workers), size, workers)
    else:
        limits = dataclasses.replace(Limits() if chosen else outer, threads=threads, memory=size)
    device = outer.device if device is None else one_of("device", device, ("cpu", "cuda"))
    with contextlib.ExitStack() as stack:
        stack.enter_context(limited_to(dataclasses.replace(limits, device=device)))
        what = f"a driver with {workers} worker(s)" if workers else "the program itself"
        require_memory(what, PROCESS_BYTES * (1 + workers) if workers else BARE_BYTES)
        if chosen:
            stack.enter_context(_using(_make_pool(scheduler, cluster)))
        elif threads:
            stack.enter_context(dask.config.set(num_workers=threads))
        yield
