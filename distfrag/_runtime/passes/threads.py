"""The threads of this process, and work on what the driver holds, shared among them."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar

import dask.threaded
import numpy as np

from distfrag._runtime.limits import thread_count

T = TypeVar("T")
Item = TypeVar("Item")

_LEAST_VALUES = 1 << 17  # Fewer take less time than waking a thread does.

_pools: ContextVar[dict[int, ThreadPoolExecutor] | None] = ContextVar("distfrag_pools", default=None)


@contextlib.contextmanager
def kept_threads() -> Iterator[dict[int, ThreadPoolExecutor]]:
    """Let the enclosed passes share their threads, and so the scratch of those. It gives the pools by size.

    Dask's standing pool would keep that scratch for ever, and has no threads in a forked process.
    """
    if (pools := _pools.get()) is not None:
        yield pools
        return
    token = _pools.set(pools := {})
    try:
        yield pools
    finally:
        _pools.reset(token)
        for pool in pools.values():
            pool.shutdown(wait=False)


def _pool(pools: dict[int, ThreadPoolExecutor], threads: int) -> ThreadPoolExecutor:
    return pools.get(threads) or pools.setdefault(threads, ThreadPoolExecutor(threads, "distfrag"))


def compute_on_threads(
    graph: dict[Any, Any], keys: list[Any], threads: int, stop: Callable[[], object], **options: Any
) -> Sequence[Any]:
    """Compute the keys of a graph. After an error, `stop` tells the other tasks to end."""
    with kept_threads() as pools:
        try:
            results: Sequence[Any] = dask.threaded.get(graph, keys, pool=_pool(pools, threads), **options)
            return results
        except BaseException as error:
            stop()
            # After Ctrl-C, a task may be seconds from its next look at that.
            pools.pop(threads).shutdown(wait=isinstance(error, Exception), cancel_futures=True)
            raise


def kept_thread_count() -> int:
    """Return how many threads `map_on_threads` has: one, outside `kept_threads` and within a task."""
    return 1 if _pools.get() is None else thread_count()


def map_on_threads(
    function: Callable[[Item], T], items: Sequence[Item], cost: Callable[[Item], int] | None = None
) -> list[T]:
    """Return the function of each item, in order.

    This thread and the kept ones take the items from one queue: those of most `cost` first, to end together.
    """
    if len(items) < 2 or (pools := _pools.get()) is None or (threads := thread_count()) < 2:
        return [function(item) for item in items]
    queue = iter(sorted(enumerate(items), key=lambda pair: -cost(pair[1])) if cost else enumerate(items))
    results: dict[int, T] = {}

    def take() -> None:
        for number, item in queue:
            results[number] = function(item)

    others = [_pool(pools, threads).submit(take) for _ in range(min(threads, len(items)) - 1)]
    token = _pools.set(None)
    try:
        take()
    finally:
        _pools.reset(token)
        list(queue)  # After an error, the others find no more to do.
    for each in others:
        if not each.cancel():
            each.result()
    return [results[number] for number in range(len(items))]


def in_stretches(work: Callable[[slice], T], count: int, values: int) -> list[T]:
    """Share `count` items, of so many `values` in all, among the threads. The cuts must change no result."""
    if values < 2 * _LEAST_VALUES:
        return [work(slice(0, count))]
    n_cuts = max(1, min(count, values // _LEAST_VALUES, kept_thread_count()))
    cuts = (count * number // n_cuts for number in range(n_cuts + 1))
    return map_on_threads(work, list(itertools.starmap(slice, itertools.pairwise(cuts))))


def pieces(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[first : first + max(1, size)] for first in range(0, len(rows), max(1, size))]


def split_by(keys: np.ndarray, count: int) -> list[np.ndarray]:
    """Return the places at which each of `count` keys stands."""
    order = np.argsort(keys.astype(np.min_scalar_type(count)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(keys, minlength=count))[:-1])
