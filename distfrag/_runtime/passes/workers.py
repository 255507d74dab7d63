"""Running a pass's graph on a Dask cluster, and keeping blocks with the same workers."""

import asyncio
import contextlib
import itertools
import math
import time
import uuid
import weakref
from typing import TYPE_CHECKING, Any, TypeAlias

import dask.config
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import DataNode, Task, TaskRef

from distfrag._runtime.blocks import Source
from distfrag._runtime.limits import await_abandoned
from distfrag._runtime.passes.subtotals import Subtotal
from distfrag._runtime.passes.tasks import ignore
from distfrag._runtime.progress import Progress, is_watched

if TYPE_CHECKING:
    from distributed import Client, Future, Scheduler, Worker

Key: TypeAlias = tuple[str, int]

_LONG_MINOR_PASS = 128  # Tasks. Fewer end in seconds, and following them would double their overhead.
_SLOTS_SECONDS = 1.0  # Asking the scheduler before each of many short passes would slow them.
_RELEASE_SECONDS = 0.03
_ANY_SIZE = {"distributed.admin.large-graph-warning-threshold": "1TB"}
_AT_ONCE_SECONDS = 10.0
_STRANDED_SECONDS = 3.0
_known_slots: "weakref.WeakKeyDictionary[Client, tuple[float, list[str]]]" = weakref.WeakKeyDictionary()
_sent_blocks: "weakref.WeakKeyDictionary[Source, tuple[str, list[Future]]]" = weakref.WeakKeyDictionary()


def slots_of(client: "Client") -> list[str]:
    """Return each worker's address, once for each of its threads, as they were a moment ago."""
    asked, slots = _known_slots.get(client, (-math.inf, []))
    if not slots or time.monotonic() - asked > _SLOTS_SECONDS:
        slots = [address for address, threads in sorted(client.nthreads().items()) for _ in range(threads)]
        _known_slots[client] = time.monotonic(), slots
    return slots


def _home(slots: list[str], start: int, stop: int, n_rows: int) -> str:
    """Return the worker for some rows. Neighbours share one, so that most merges move no data."""
    return slots[(start + stop) * len(slots) // (2 * n_rows + 1)]


def _homes(slots: list[str], sizes: dict[Key, int]) -> list[str]:
    starts = [0, *itertools.accumulate(sizes.values())]
    return [_home(slots, start, stop, starts[-1]) for start, stop in itertools.pairwise(starts)]


def _same(block: object) -> object:
    return block


def sent_blocks(source: Source, client: "Client") -> "list[Future]":
    """Send the blocks of a source in memory to the workers, once."""
    if _sent_blocks.get(source, ("",))[0] != client.id:
        # Submitted, not scattered: the scheduler can then remake a block whose worker died.
        slots, futures = slots_of(client), []
        for index in range(source.n_blocks):
            block, key = DataNode(None, source.read(index)), f"block-{uuid.uuid4().hex}"
            rows = source.start_of(index), source.start_of(index + 1), source.n_rows
            home = _home(slots, *rows) if slots else None
            with dask.config.set(_ANY_SIZE):
                future = client.submit(_same, block, key=key, workers=home, allow_other_workers=bool(slots))
            futures.append(future)
        _sent_blocks[source] = client.id, futures
    return _sent_blocks[source][1]


def _place_stranded(dask_scheduler: "Scheduler") -> None:
    stranded = [task.key for task in dask_scheduler.unrunnable if task.loose_restrictions]
    dask_scheduler.transitions(dict.fromkeys(stranded, "processing"), f"place-stranded-{uuid.uuid4().hex}")


async def _keep_placing_stranded(client: "Client") -> None:
    """If all workers are lost at once, Dask gives new ones no task that prefers an old one."""
    while True:
        await asyncio.sleep(_STRANDED_SECONDS)
        with contextlib.suppress(OSError):
            await client.run_on_scheduler(_place_stranded)


def run_on_workers(
    graph: dict[Any, Any],
    roots: list[Key],
    sizes: dict[Key, int],
    progress: Progress,
    client: "Client",
    slots: list[str],
) -> list[list[Subtotal]]:
    """Compute the `roots`. `sizes` gives the rows of each task that reads blocks, and `slots` their homes."""
    from distributed import as_completed

    # A future for a run itself would keep its summary in a worker's memory until the end.
    is_shown = is_watched() and len(sizes) > (_LONG_MINOR_PASS if progress.minor else 16)
    marks = {(f"done-{key[0]}", key[1]): key for key in sizes} if is_shown else {}
    graph.update({mark: Task(mark, ignore, TaskRef(key)) for mark, key in marks.items()})
    runs = {key: graph.pop(key) for key in sizes}
    placed = _homes(slots, sizes) if slots else []
    homes = {"workers": lambda key: placed[key[1]], "allow_other_workers": True}
    layers = {"runs": MaterializedLayer(runs, homes if slots else None), "rest": MaterializedLayer(graph)}
    whole = HighLevelGraph(layers, {"runs": set(), "rest": set()})
    with dask.config.set(_ANY_SIZE):
        futures = client.get(whole, [*roots, *marks], sync=False)
    loop: Any = client.loop
    placing = asyncio.run_coroutine_threadsafe(_keep_placing_stranded(client), loop.asyncio_loop)
    try:
        for future in as_completed(futures[len(roots) :], loop=client.loop) if marks else ():
            if future.status != "finished":
                future.result()
            progress.advance(sizes[marks[future.key]])
        # Each is fetched as soon as it is ready, while the others are still worked on.
        results = {each.key: each.result() for each in as_completed(futures[: len(roots)], loop=client.loop)}
    except BaseException as error:
        client.cancel(futures)
        if isinstance(error, Exception):
            await_abandoned(client, next(iter(sizes))[0])
        raise
    finally:
        placing.cancel()
    # Dask waits 10 ms between messages, so releasing the results now would hold up the next pass.
    loop.add_callback(loop.call_later, _RELEASE_SECONDS, futures.clear)
    progress.advance(sum(sizes.values()) - progress.done)
    return [results[root] for root in roots]


async def _run_own(tasks: list[Task], own: list[int], dask_worker: "Worker") -> list[list[Subtotal]]:
    return await asyncio.gather(*(asyncio.wrap_future(dask_worker.executor.submit(tasks[at])) for at in own))


async def _ask(client: "Client", tasks: list[Task], shares: dict[str, list[int]]) -> list[Any]:
    """As `Client.run` does, but not by way of the scheduler, which would copy all that passes."""
    from distributed.protocol.pickle import dumps

    call = {"function": dumps(_run_own), "args": dumps((tasks,))}  # Once, since the tasks share most of it.
    calls = (client.rpc(worker).run(**call, kwargs=dumps({"own": own})) for worker, own in shares.items())
    async with asyncio.timeout(_AT_ONCE_SECONDS):
        return await asyncio.gather(*calls)


def run_at_once(
    tasks: list[Task], sizes: dict[Key, int], client: "Client", slots: list[str]
) -> list[list[Subtotal]] | None:
    """Hand brief tasks that write nothing straight to the workers, which saves most of a round's time.

    Return None if one fails or a worker is lost. The scheduler then runs them all, and deals with that.
    """
    from distributed import Scheduler

    if not isinstance(getattr(client.cluster, "scheduler", None), Scheduler):
        return None  # Only the scheduler's host is sure to reach the workers.
    shares: dict[str, list[int]] = {}
    for number, home in enumerate(_homes(slots, sizes)):
        shares.setdefault(home, []).append(number)
    try:
        replies = client.sync(_ask, client, tasks, shares)
    except Exception:
        return None
    return [part for reply in replies for part in reply["result"]]
