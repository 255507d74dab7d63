"""Workers that start when they are first needed, and are watched until the work ends."""

import contextlib
import logging
import signal
import threading
import time
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from distfrag._runtime.clusters import tls_errors
from distfrag._runtime.progress import LOG_SECONDS

if TYPE_CHECKING:
    from distributed import Client
    from tornado.ioloop import IOLoop

DEFAULT_TIMEOUT = 3600.0
_TEND_SECONDS = 0.25

# For the schedulers that we start.
DASK_SETTINGS = {
    "scheduler": None,  # Workers inherit Dask's settings, and must not start a pool of their own.
    "distributed.scheduler.allowed-failures": 8,  # Most deaths are the batch system's, not the task's.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",  # Each process would wake 50 times a second to time itself.
    # Otherwise every array of 128 kB gets fresh pages, thousands of them in each k-means step.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 16 << 20,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 1 << 20,
}
# Dask serves these over plain HTTP, with its logs, to every user of the machine.
NO_PAGES: dict[str, Any] = {"distributed.scheduler.http.routes": [], "distributed.worker.http.routes": []}

_log = logging.getLogger("distfrag")


def silence_dask(stack: contextlib.ExitStack) -> None:
    """A cluster's own `silence_logs` ends before its connections do, which then log their closing."""
    from distributed.utils import silence_logging_cmgr

    stack.enter_context(silence_logging_cmgr(logging.CRITICAL))


def _keep_running(loop: "IOLoop", stack: contextlib.ExitStack) -> None:
    """Let a client's event loop outlive it. A call that meets the loop as it stops would wait for ever."""
    from distributed.utils import LoopRunner

    runner = LoopRunner(loop)
    runner.start()
    stack.callback(runner.stop)


class Pool(ABC):
    """A cluster that one thread starts, tends and closes.

    Signals arrive in the main thread, so they cannot cut a submission or a shutdown short. If the
    pool gives up, it sets `failure` and closes the client, which wakes whoever waits for a result.
    """

    worker_size: tuple[int, int] | None = None  # A worker's threads and bytes, if known beforehand.
    expected_workers = 0  # How many are up or on their way, if that is known.
    timeout = DEFAULT_TIMEOUT  # For how long there may be no worker.
    _closing_seconds = 60.0
    _is_ours = True  # Nothing is changed in the processes of a cluster that we only join.

    def __init__(self) -> None:
        self.client: Any = None
        self.failure: Exception | None = None
        self._ready, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._serve, name="distfrag-pool", daemon=True)
        self._lock = threading.Lock()

    @abstractmethod
    def _connect(self, stack: contextlib.ExitStack) -> "Client":
        """Return a client, and put on the stack whatever closes it."""

    @abstractmethod
    def _tend(self, client: "Client") -> int:
        """Return the number of workers, after replacing those that are lost."""

    @abstractmethod
    def _situation(self) -> str:
        """Say what might explain that there is no worker."""

    def start(self) -> Any:
        """Return the client once there is a worker."""
        with self._lock:
            if self._thread.ident is None:
                import distributed  # noqa: F401  (Others look for it in sys.modules, so load it whole here.)

                self._thread.start()
        self._ready.wait()
        if self.failure is not None:
            raise self.failure
        return self.client

    def compute(self, graph: Any, keys: Any, **options: Any) -> Any:
        """Act as Dask's scheduler, so that lazy results are computed on these workers too."""
        return self.start().get(graph, keys, **options)

    def close(self) -> None:
        self._closing.set()
        if self._thread.is_alive():
            self._thread.join(self._closing_seconds)

    def _serve(self) -> None:
        # Ctrl-C reaches the whole process group. Our children inherit this mask and leave it to us.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        with contextlib.ExitStack() as lasting:
            try:
                with contextlib.ExitStack() as stack:
                    try:
                        self._watch(self._connect_mended(stack))
                    except Exception as error:
                        self.failure = error
                        if self.client is not None:
                            _keep_running(self.client.loop, lasting)
                    self.client = None
            finally:
                self._ready.set()
            self._closing.wait()

    def _connect_mended(self, stack: contextlib.ExitStack) -> "Client":
        tls_errors.dask_setup()  # First, since a scheduler that we start runs in this process.
        client = self._connect(stack)
        if self._is_ours and client.scheduler.address.startswith("tls://"):
            client.register_worker_callbacks(tls_errors.dask_setup)
        return client

    def _watch(self, client: "Client") -> None:
        last_seen = last_told = time.monotonic()
        while not self._closing.is_set():
            count, now = self._tend(client), time.monotonic()
            waited = now - last_seen
            if count:
                self.client, last_seen, last_told = client, now, now
                self._ready.set()
            elif waited > self.timeout:
                raise TimeoutError(f"no worker came within {self.timeout:g} s: {self._situation()}")
            elif now - last_told > max(LOG_SECONDS, waited / 4):
                last_told = now
                _log.info("waiting for a worker, %.0f s so far: %s", waited, self._situation())
            self._closing.wait(_TEND_SECONDS)
