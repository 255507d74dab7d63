"""Choosing where work runs."""

import contextlib
import os
from collections.abc import Iterator

from distfrag._engine.runtime import Limits, limited_to


@contextlib.contextmanager
def resources(
    *,
    threads: int | None = None,
    workers: int | None = None,
    memory: int | str | None = None,
    scheduler: str | None = None,
    cluster: str | os.PathLike[str] | None = None,
) -> Iterator[None]:
    """Run the enclosed work on these threads or local workers, within this memory."""
    from dask.utils import parse_bytes

    limit = None if memory is None else parse_bytes(memory)
    with contextlib.ExitStack() as stack:
        if workers:
            from distributed import Client

            threads = threads or 1
            stack.enter_context(
                Client(
                    n_workers=workers, threads_per_worker=threads, host="127.0.0.1", dashboard_address=None
                )
            )
        yield stack.enter_context(limited_to(Limits(threads, limit, workers or 0)))
