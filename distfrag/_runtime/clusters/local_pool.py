"""Worker processes on this machine, which listen on loopback only, behind a throwaway key."""

import contextlib
import logging
import os
import signal
from multiprocessing import resource_tracker
from typing import TYPE_CHECKING

import dask

from distfrag._runtime.clusters.pool import DASK_SETTINGS, NO_PAGES, Pool, silence_dask

if TYPE_CHECKING:
    from distributed import Client, LocalCluster

_LOOPBACK = "127.0.0.1"

# The memory plan keeps workers within their share. Dask goes by resident size, which counts shared
# libraries in every process, and a worker paused for memory that it cannot spill never resumes.
_MEMORY_SETTINGS = {
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.memory.terminate": 1.5,
}
# Otherwise Dask closes for good a nanny whose worker is not back 15 s after it died.
_RESTART_SETTINGS = {"distributed.deploy.lost-worker-timeout": "1000d"}

_log = logging.getLogger("distfrag")


def _restore_environment(saved: dict[str, str | None]) -> None:
    for name, value in saved.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _start_resource_tracker() -> None:
    """It frees the locks of the workers that we kill, and need not warn that it does."""
    filters = os.environ.get("PYTHONWARNINGS")
    os.environ["PYTHONWARNINGS"] = ",".join(filter(None, [filters, "ignore:resource_tracker:UserWarning"]))
    try:
        resource_tracker.ensure_running()
    finally:
        _restore_environment({"PYTHONWARNINGS": filters})


def _kill_workers(cluster: "LocalCluster") -> None:
    """Workers hold nothing of value and write atomically, so do not wait for their tasks."""
    for nanny in list(cluster.workers.values()):
        nanny.close_gracefully()  # This only tells it not to restart its worker.
        with contextlib.suppress(ProcessLookupError):
            if pid := nanny.pid:
                os.kill(pid, signal.SIGKILL)


async def _replace_closed_nannies(cluster: "LocalCluster") -> None:
    """A worker that loses its connection to the scheduler closes its nanny too, so nothing restarts it."""
    closed = [name for name, nanny in cluster.workers.items() if nanny.status.name == "closed"]
    for name in closed:
        del cluster.workers[name]
    if closed:
        cluster.scale(len(cluster.worker_spec))


class LocalPool(Pool):
    """Dask's nannies restart a worker that dies, and a worker ends when the driver does."""

    timeout = 300.0

    def __init__(self, workers: int, threads: int, worker_bytes: int) -> None:
        super().__init__()
        self._workers, self._threads, self._worker_bytes = workers, threads, worker_bytes
        self._addresses: set[str] = set()

    def _connect(self, stack: contextlib.ExitStack) -> "Client":
        from distributed import Client, LocalCluster

        _start_resource_tracker()  # Starting it unblocks SIGINT, so get that over with.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        set_by_nannies = [
            *dask.config.get("distributed.nanny.pre-spawn-environ"),
            "MALLOC_MMAP_THRESHOLD_",
            "PYTHONHASHSEED",
            "__DASK_PARENT_PID",
            "DASK_PARENT",  # Its name in older releases.
        ]
        stack.callback(_restore_environment, {name: os.environ.get(name) for name in set_by_nannies})
        stack.enter_context(dask.config.set(DASK_SETTINGS | NO_PAGES | _MEMORY_SETTINGS | _RESTART_SETTINGS))
        silence_dask(stack)
        try:
            cluster = LocalCluster(
                n_workers=self._workers,
                threads_per_worker=self._threads,
                memory_limit=self._worker_bytes,
                processes=True,
                host=_LOOPBACK,
                security=True,  # Other users of a login node can reach loopback too.
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0"},
                silence_logs=logging.CRITICAL,
                death_timeout=self.timeout,
            )
        except RuntimeError as error:
            raise ChildProcessError(
                f"worker processes did not start ({error.__cause__ or error}); a script must start "
                "them under `if __name__ == '__main__':`"
            ) from error
        stack.enter_context(cluster)
        stack.callback(_kill_workers, cluster)
        return stack.enter_context(contextlib.closing(Client(cluster)))

    def _tend(self, client: "Client") -> int:
        addresses = set(client.cluster.scheduler_info["workers"])
        for _ in self._addresses - addresses:
            _log.warning("a worker died; another takes its place and repeats its tasks")
        self._addresses = addresses
        if len(addresses) < self._workers:
            client.cluster.sync(_replace_closed_nannies, client.cluster)
        return len(addresses)

    def _situation(self) -> str:
        return "the local workers died and have not restarted"
