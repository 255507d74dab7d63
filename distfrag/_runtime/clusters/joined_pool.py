"""A cluster that someone else started. We join it, and leave it running."""

import contextlib
import json
import os
import pkgutil
import time
from pathlib import Path
from ssl import SSLError
from typing import TYPE_CHECKING

import dask
from dask.utils import parse_timedelta

from distfrag._runtime.clusters.pool import DEFAULT_TIMEOUT, Pool
from distfrag._runtime.errors import InputError
from distfrag._version import __version__

if TYPE_CHECKING:
    from distributed import Client

_COUNT_SECONDS = 2.0


def _is_address(text: str) -> bool:
    scheme, _, place = text.rpartition("://")
    host, _, port = place.rstrip("/").rpartition(":")
    if host and "/" not in host and port.isdigit() and int(port) < 1 << 16 and not scheme.startswith("http"):
        return True
    if scheme and scheme != "inproc":
        raise InputError(f"{text} is not a scheduler's address; give tcp://HOST:PORT or a scheduler file")
    return bool(scheme)


class JoinedPool(Pool):
    """`scheduler` is an address, or the file that `dask scheduler --scheduler-file` writes."""

    _is_ours = False
    _closing_seconds = 2.0  # Nothing is ours to stop, so do not sit out an attempt to connect.

    def __init__(self, scheduler: str) -> None:
        super().__init__()
        self._file = None if _is_address(scheduler) else Path(scheduler).expanduser().absolute()
        self._address = scheduler.rstrip("/")
        self._checked: set[str] = set()
        self._count, self._counted = 0, 0.0

    def _read_address(self, file: Path, patience: float) -> str:
        """Wait for the file, because a batch script starts the scheduler and the driver together."""
        deadline = time.monotonic() + patience
        while True:
            try:
                return str(json.loads(file.read_bytes())["address"])
            except (OSError, ValueError, KeyError, TypeError) as error:
                if time.monotonic() > deadline or self._closing.wait(0.1):
                    fault = (
                        "is not a scheduler file" if file.exists() else f"did not appear in {patience:g} s"
                    )
                    raise InputError(
                        f"{file} {fault}; give tcp://HOST:PORT, or the scheduler file that Dask wrote"
                    ) from error
            with contextlib.suppress(OSError):
                os.listdir(file.parent)  # Or NFS goes on saying that the file is missing.

    def _connect(self, stack: contextlib.ExitStack) -> "Client":
        from distributed import Client
        from distributed.comm.core import FatalCommClosedError

        patience = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
        self.timeout = (
            parse_timedelta(dask.config.get("distributed.scheduler.no-workers-timeout")) or DEFAULT_TIMEOUT
        )
        if self._file is not None:
            self._address = self._read_address(self._file, patience)
        try:
            return stack.enter_context(contextlib.closing(Client(self._address)))
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            # Dask raises these for a key that is missing, unreadable, refused or not wanted.
            if isinstance(
                error, TypeError | RuntimeError | FatalCommClosedError | SSLError | FileNotFoundError
            ):
                raise InputError(
                    f"TLS with the scheduler at {self._address} failed ({error}); give its tls:// address, "
                    "and its key in Dask's settings under distributed.comm.tls"
                ) from error
            raise InputError(
                f"no Dask scheduler answered at {self._address} within {patience:g} s; "
                "check the address, and that the scheduler runs"
            ) from error

    def _check_versions(self, client: "Client", workers: set[str]) -> None:
        answers = client.run(
            pkgutil.resolve_name, "distfrag:__version__", workers=list(workers), on_error="return"
        )
        for worker, answer in answers.items():
            if answer != __version__ and isinstance(answer, str | ImportError):
                found = f"distfrag {answer}" if isinstance(answer, str) else "no distfrag"
                raise InputError(f"the worker {worker} has {found}; install distfrag {__version__} there")
        self._checked |= workers

    def _tend(self, client: "Client") -> int:
        if client.status == "closed":
            raise ConnectionError(f"the scheduler at {self._address} is gone; start it again")
        if not self._count or time.monotonic() - self._counted > _COUNT_SECONDS:
            with contextlib.suppress(OSError, AttributeError):  # The client may be reconnecting.
                workers = set(client.nthreads())
                if not self._checked and workers:
                    self._check_versions(client, workers)
                self._count, self._counted = len(workers), time.monotonic()
        return self._count

    def _situation(self) -> str:
        return f"the scheduler has none; start some with `dask worker {self._address}`"
