"""The one way to run a job: check, plan, claim, work and finish, in that order.

A job says what each step is for it. Nothing is claimed or written before every check has passed, and
what it replaces stands until the new result is complete.
"""

import contextlib
import functools
import logging
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.errors import InputError
from distfrag._runtime.memory import format_bytes, plan_memory, return_freed_memory, sharing_plans
from distfrag._runtime.options import Summary
from distfrag._runtime.passes import gather_pass
from distfrag._runtime.stores.arrays import StoredArray
from distfrag._runtime.stores.destination import Destination
from distfrag._runtime.stores.folder import Folder
from distfrag._runtime.stores.output import Output, read_own_checksums
from distfrag._runtime.stores.store_destination import StoreDestination

_CHECKSUMS_PER_TASK = 256
_INSIST = "or pass `force=True` to start all the same"

_log = logging.getLogger("distfrag")


@dataclass(frozen=True)
class Needs:
    """What a job takes beside memory. The runner refuses what cannot be had, unless it is forced.

    `bytes` is before compression. `packed_share` measures the share that is left after it, and is called
    only if that decides. `hopeless` says why the job would not end, with the figures.
    """

    bytes: float = 0
    files: float = 0
    packed_share: Callable[[], float] | None = None
    hopeless: str = ""
    cure: str = "make room"


class Job(ABC):
    """`__init__` is the check: it refuses bad settings, opens the inputs, and names the `destination`.

    It reads little and starts no worker, since the result may be there already.
    """

    destination: Destination | None = None  # None for a job that only returns its summary.
    force = False

    def plan(self) -> Needs | None:
        """Refuse work that cannot succeed, by `plan_memory` among others, and say what else it needs."""
        return None

    @abstractmethod
    def work(self, output: Any) -> Summary:
        """Fill what the destination gives, skipping what an earlier attempt left. Return the summary."""

    def conclude(self, summary: Summary) -> Summary:
        """Add what is true only of this attempt, and so is not stored. Also called if no work was left."""
        return summary


def _refuse_unmet(needs: Needs, place: Folder | None) -> None:
    if needs.hopeless:
        raise InputError(f"{needs.hopeless}, {_INSIST}")
    if place is None or (free := place.room()) is None:
        return
    size = needs.bytes
    if size > free.bytes and needs.packed_share is not None and needs.files <= free.files:
        size *= needs.packed_share()
    if size > free.bytes or needs.files > free.files:
        packed = f" (about {format_bytes(size)} compressed)" if size < needs.bytes else ""
        files = f" and {free.files:,.0f} files" if needs.files > free.files else ""
        raise InputError(
            f"this would write {format_bytes(needs.bytes)}{packed} in {needs.files:,.0f} files, but there is "
            f"room for {format_bytes(free.bytes)}{files} at {place}; {needs.cure}, {_INSIST}"
        )


def plan_job(job: Job) -> None:
    """Refuse a job that cannot succeed. One that is resumed has passed already, and needs less room now."""
    needs, destination = job.plan(), job.destination
    if needs is not None and not job.force and not (destination is not None and destination.is_begun):
        _refuse_unmet(needs, None if destination is None else destination.place)


def _checksums_in(arrays: Sequence[StoredArray], block: Block) -> list[bytes]:
    chunks = [range(block.start, min(block.stop, array.n_chunks)) for array in arrays]
    return [b"".join(map(array.own_checksum, some)) for array, some in zip(arrays, chunks, strict=True)]


def _gather_checksums(arrays: Sequence[StoredArray]) -> list[bytes]:
    longest = max((array.n_chunks for array in arrays), default=0)
    if longest <= _CHECKSUMS_PER_TASK:
        return read_own_checksums(arrays)
    read = functools.partial(_checksums_in, arrays)
    parts = gather_pass(Source(longest, _CHECKSUMS_PER_TASK), read, title="listing checksums", minor=True)
    return [b"".join(column) for column in zip(*parts, strict=True)]


def _work_keeping_warnings(job: Job, output: Output) -> Summary:
    """A method's warnings join its summary, and so the report. The runtime's are only about this attempt."""
    warnings: list[str] = []
    thread, runtime = threading.get_ident(), os.path.dirname(__file__)

    def keep(record: logging.LogRecord) -> bool:
        if (
            record.levelno >= logging.WARNING
            and record.thread == thread
            and not record.pathname.startswith(runtime)
        ):
            warnings.append(record.getMessage())
        return True

    _log.addFilter(keep)  # A handler would silence the one that prints when the user has set up none.
    try:
        summary = job.work(output)
    finally:
        _log.removeFilter(keep)
    warnings = list(dict.fromkeys([*summary.get("warnings", []), *warnings]))
    return {**summary, "warnings": warnings} if warnings else summary


def run_job(job: Job) -> Summary:
    """Take a checked job through its other steps, and return its summary."""
    if job.destination is not None and (summary := job.destination.check()) is not None:
        _log.info("%s is already complete", job.destination)
        return job.conclude(summary)
    with sharing_plans() as plans:
        plan_job(job)
        plans.is_accepted = True
        if note := job.destination and job.destination.note:
            _log.warning("%s", note)
        return_freed_memory()
        with contextlib.nullcontext() if job.destination is None else job.destination.claim() as output:
            if not isinstance(output, Output):
                summary = job.work(output)
            elif output.complete:
                summary = output.summary
            else:
                summary = output.finish(_work_keeping_warnings(job, output), _gather_checksums)
    return job.conclude({**summary, "restarted": note} if note else summary)


class _Save(Job):
    def __init__(self, destination: StoreDestination, write: Callable[[Output], Summary]) -> None:
        self.destination, self._write = destination, write

    def plan(self) -> None:
        plan_memory("saving", compiles=False)

    def work(self, output: Output) -> Summary:
        return self._write(output)


def save_store(destination: StoreDestination, write: Callable[[Output], Summary]) -> Summary:
    """Run the job of writing what is in hand, as a model's `save` does."""
    return run_job(_Save(destination, write))
