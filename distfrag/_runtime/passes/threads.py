"""The threads of this process, and work on what the driver holds, shared among them."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context, ContextVar
from typing import Any, TypeVar

import dask.local
import numpy as np
from dask.task_spec import Task

from distfrag._runtime.limits import thread_count

T = TypeVar("T")
Item = TypeVar("Item")

_LEAST_VALUES = 1 << 18  # Fewer take less time than sharing them does.
_TURN_VALUES = 1 << 14
_MOST_VALUES = 1 << 30  # For a thread in one call of a kernel, which Ctrl-C cannot interrupt.


class _Kept:
    """One pool at a time. A spare thread would take turns with the others, and start cold each time."""

    def __init__(self) -> None:
        self._pool: ThreadPoolExecutor | None = None
        self._size = 0

    def pool(self, size: int) -> ThreadPoolExecutor:
        if self._pool is None or size != self._size:
            self.close(wait=False)
            self._pool, self._size = ThreadPoolExecutor(size, "distfrag"), size
        return self._pool

    def close(self, *, wait: bool) -> None:
        if self._pool is not None:
            self._pool.shutdown(wait=wait, cancel_futures=True)
        self._pool = None


_kept: ContextVar[_Kept | None] = ContextVar("distfrag_threads", default=None)


@contextlib.contextmanager
def kept_threads() -> Iterator[_Kept]:
    """Let the enclosed passes share their threads, and so the scratch of those.

    Dask's standing pool would keep that scratch for ever, and has no threads in a forked process.
    """
    if (kept := _kept.get()) is not None:
        yield kept
        return
    token = _kept.set(kept := _Kept())
    try:
        yield kept
    finally:
        _kept.reset(token)
        kept.close(wait=False)


def compute_on_threads(
    graph: dict[Any, Any], keys: list[Any], threads: int, stop: Callable[[], object], **options: Any
) -> Sequence[Any]:
    """Compute the keys of a graph. After an error, `stop` tells the other tasks to end.

    Where all tasks start at once, this thread runs the last, and so need not be woken afterwards.
    """
    turns, own_turn = itertools.count(1), len(keys) if len(graph) == len(keys) <= threads else 0
    with kept_threads() as kept:
        pool = kept.pool(max(1, threads - bool(own_turn)))

        def submit(function: Callable[..., T], *arguments: object) -> Future[T]:
            if next(turns) == own_turn:  # In an empty context, as on any other thread.
                return dask.local.synchronous_executor.submit(Context().run, function, *arguments)
            return pool.submit(function, *arguments)

        try:
            results: Sequence[Any] = dask.local.get_async(submit, threads, graph, keys, **options)
            return results
        except BaseException as error:
            stop()
            kept.close(wait=isinstance(error, Exception))  # After Ctrl-C, a task may be seconds from its end.
            raise


def fold_turns(work: Callable[[T | None, np.ndarray], T], count: int, threads: int) -> list[T]:
    """Have a task on each thread fold ``work(total, turns)``, until `next_turn` has given `count` turns.

    It is a pass over what this process holds. Return the totals, which must be exact in any order.
    """
    turns = np.array([0, count, 1])

    def stop() -> None:
        turns[0] = count

    def fold() -> T | None:
        total = None
        while turns[0] < turns[1]:
            try:
                total = work(total, turns)
            except BaseException:
                stop()
                raise
        return total

    graph = {key: Task(key, fold) for key in map("turns-{}".format, range(min(threads, count)))}
    totals = compute_on_threads(graph, list(graph), threads, stop)
    return [total for total in totals if total is not None]


def kept_thread_count() -> int:
    """Return how many threads `map_on_threads` has: one, outside `kept_threads` and within a task."""
    return 1 if _kept.get() is None else thread_count()


def map_on_threads(
    function: Callable[[Item], T], items: Sequence[Item], cost: Callable[[Item], int] | None = None
) -> list[T]:
    """Return the function of each item, in order.

    This thread and the kept ones take the items from one queue: those of most `cost` first, to end together.
    """
    if len(items) < 2 or (kept := _kept.get()) is None or (threads := thread_count()) < 2:
        return [function(item) for item in items]
    queue = iter(sorted(enumerate(items), key=lambda pair: -cost(pair[1])) if cost else enumerate(items))
    results: dict[int, T] = {}

    def take() -> None:
        for number, item in queue:
            results[number] = function(item)

    others = [kept.pool(threads - 1).submit(take) for _ in range(min(threads, len(items)) - 1)]
    token = _kept.set(None)
    try:
        take()
    finally:
        _kept.reset(token)
        list(queue)  # After an error, the others find no more to do.
    for each in others:
        if not each.cancel():
            each.result()
    return [results[number] for number in range(len(items))]


def in_turns(kernel: Callable[..., T], count: int, values: int, *arguments: object) -> list[T]:
    """Share `count` items, each of about so many `values`, among the threads, with no Python between items.

    Each thread calls ``kernel(turns, *arguments)``, which takes items by `next_turn` until none are left.
    No result may depend on which thread takes an item.
    """
    wanted, results = min(count, count * values // _LEAST_VALUES), []
    threads = min(wanted, kept_thread_count()) if wanted > 1 else 1
    wave = threads * (_MOST_VALUES // values + 1)
    for first in range(0, count, wave):
        turns = np.array([first, min(first + wave, count), _TURN_VALUES // values + 1])
        results += map_on_threads(lambda turns: kernel(turns, *arguments), [turns] * threads)
    return results


def pieces(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[first : first + max(1, size)] for first in range(0, len(rows), max(1, size))]
