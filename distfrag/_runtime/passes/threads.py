"""Work on what the driver holds, shared among its own threads."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import dask.threaded
import numpy as np
from dask.task_spec import Task

from distfrag._runtime.limits import thread_count

T = TypeVar("T")
Item = TypeVar("Item")


def _each(function: Callable[[Item], T], items: Sequence[Item]) -> list[T]:
    return [function(item) for item in items]


def map_on_threads(function: Callable[[Item], T], items: Sequence[Item]) -> list[T]:
    """Return the function of each item, in order."""
    threads = thread_count()
    if threads == 1 or len(items) < 4:
        return _each(function, items)
    step = -(-len(items) // (8 * threads))
    runs = {
        ("share", first): functools.partial(_each, function, items[first : first + step])
        for first in range(0, len(items), step)
    }
    graph = {key: Task(key, run) for key, run in runs.items()}
    # Dask's standing pool has no threads in a forked process, which would wait for ever.
    with ThreadPoolExecutor(threads, "distfrag") as pool:
        return [result for run in dask.threaded.get(graph, list(graph), pool=pool) for result in run]


def pieces(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[first : first + max(1, size)] for first in range(0, len(rows), max(1, size))]


def split_by(keys: np.ndarray, count: int) -> list[np.ndarray]:
    """Return the places at which each of `count` keys stands."""
    order = np.argsort(keys.astype(np.min_scalar_type(count)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(keys, minlength=count))[:-1])
