"""A pass: Dask maps work over blocks, and the summaries are merged in a fixed tree.

A task takes a run of consecutive blocks, so there are about 4 sqrt(blocks) tasks. The runs and the
tree depend on the number of blocks alone, never on threads, workers or memory.
"""

import functools
import math
import threading
import uuid
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, TypeVar

import dask.local
import dask.threaded
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.optimization import cull
from dask.task_spec import DataNode, List, Task, TaskRef

from distfrag._engine.blocks import Block, Source
from distfrag._engine.memory import MemoryPlan, plan_memory
from distfrag._engine.progress import Progress, is_watched
from distfrag._engine.runtime import active_client, await_abandoned, single_threaded_blas, stop_if_abandoned
from distfrag._storage.arrays import BLOCK_BYTES

T = TypeVar("T")

_FAN_IN = 4
_BLOCKS_HELD = 4  # Of blocks that Dask hands to a task, which are all in memory at once.
_TASKS_PER_THREAD = 3
_LONG_MINOR_PASS = 128  # Tasks. Fewer end in seconds, and following them would double their overhead.
_sent_blocks: "weakref.WeakKeyDictionary[Source, tuple[str, list[Any]]]" = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class _Job:
    """What every task of a pass needs. A source is None where Dask hands over its blocks."""

    fold: Callable[[Any, Block], Any]
    merge: Callable[[Any, Any], Any] | None
    extent: Source
    sources: list[Source | None]
    stop: threading.Event | None


def _same(value: T) -> T:
    return value


def _nothing(_: object) -> None:
    return None


def _fold_run(job: _Job, total: Any, indices: Sequence[int], handed: Sequence[Sequence[Any]]) -> Any:
    total = deepcopy(total)  # Dask may run this task again on the same input.
    with single_threaded_blas:
        for position, index in enumerate(indices):
            if job.stop is not None and job.stop.is_set():
                raise CancelledError
            stop_if_abandoned()
            readers: list[Callable[[], Any]] = [
                functools.partial(_same, blocks[position])
                if source is None
                else functools.partial(source.read, index)
                for source, blocks in zip(job.sources, handed, strict=True)
            ]
            total = job.fold(total, Block(index, job.extent, readers))
    return total


def _merge_all(job: _Job, totals: list[Any]) -> Any:
    return None if job.merge is None else functools.reduce(job.merge, totals)


def _handed_blocks(source: Source, client: Any, graph: dict[Any, Any]) -> list[Any] | None:
    """Return a reference to each block, unless tasks can read the source themselves."""
    if (own := source.dask_graph()) is not None:
        graph.update(own[0])
        return list(own[1])
    if client is None or not source.in_memory:
        return None
    if _sent_blocks.get(source, ("",))[0] != client.id:
        # Submitted, not scattered: the scheduler can then remake a block whose worker died.
        keys = [f"block-{uuid.uuid4().hex}" for _ in range(source.n_blocks)]
        futures = [
            client.submit(_same, DataNode(None, source.read(i)), key=key) for i, key in enumerate(keys)
        ]
        _sent_blocks[source] = client.id, futures
    return _sent_blocks[source][1]


def _add_run(graph: dict[Any, Any], key: Any, job: TaskRef, run: Sequence[int], handed: list[Any]) -> None:
    step = _BLOCKS_HELD if any(blocks is not None for blocks in handed) else len(run)
    total = None
    for first in range(0, len(run), step):
        part = run[first : first + step]
        link = key if first + step >= len(run) else (*key, first)
        blocks = [() if refs is None else List(*(refs[index] for index in part)) for refs in handed]
        graph[link] = Task(link, _fold_run, job, total, part, List(*blocks))
        total = TaskRef(link)


def _add_tree(graph: dict[Any, Any], name: str, job: TaskRef, level: list[Any]) -> Any:
    depth = 0
    while len(level) > 1:
        groups = [level[first : first + _FAN_IN] for first in range(0, len(level), _FAN_IN)]
        depth += 1
        level = [(f"merge-{name}", depth, number) for number in range(len(groups))]
        for key, group in zip(level, groups, strict=True):
            graph[key] = Task(key, _merge_all, job, List(*map(TaskRef, group)))
    return level[0]


def _run_on_threads(
    graph: dict[Any, Any],
    root: Any,
    sizes: dict[Any, int],
    progress: Progress,
    threads: int,
    stop: threading.Event,
) -> Any:
    def count(key: Any, *_: Any) -> None:
        if key in sizes:
            progress.advance(sizes[key])

    callbacks = [(None, None, None, count, None)]
    if len(sizes) == 1:  # Starting a thread would take longer than many a small pass.
        return dask.local.get_sync(graph, root, callbacks=callbacks)
    pool = ThreadPoolExecutor(threads, thread_name_prefix="distfrag")
    wait = False  # After Ctrl-C: a task may be seconds from its next look at `stop`.
    try:
        with single_threaded_blas:
            return dask.threaded.get(graph, root, pool=pool, callbacks=callbacks)
    except Exception:
        wait = True
        raise
    finally:
        stop.set()
        pool.shutdown(wait=wait, cancel_futures=True)


def _run_on_cluster(
    graph: dict[Any, Any], root: Any, sizes: dict[Any, int], progress: Progress, client: Any, sticky: bool
) -> Any:
    from distributed import as_completed

    # A future for a run itself would keep its summary in a worker's memory until the end.
    is_shown = is_watched() and len(sizes) > (_LONG_MINOR_PASS if progress.minor else 16)
    marks = {(f"done-{key[0]}", key[1]): key for key in sizes} if is_shown else {}
    graph.update({mark: Task(mark, _nothing, TaskRef(key)) for mark, key in marks.items()})
    workers = sorted(client.nthreads()) if sticky else []
    runs = {key: graph.pop(key) for key in sizes}
    # Neighbouring runs share a worker, so that most merges move no data.
    homes = {"workers": lambda key: workers[key[1] * len(workers) // len(runs)], "allow_other_workers": True}
    layers = {"runs": MaterializedLayer(runs, homes if workers else None), "rest": MaterializedLayer(graph)}
    whole = HighLevelGraph(layers, {"runs": set(), "rest": set()})
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
        result, *marked = client.get(whole, [root, *marks], sync=False)
    try:
        for future in as_completed(marked, loop=client.loop):
            if future.status != "finished":
                future.result()
            progress.advance(sizes[marks[future.key]])
        total = result.result()
    except BaseException as error:
        client.cancel([result, *marked])
        if isinstance(error, Exception):
            await_abandoned(client, next(iter(sizes))[0])
        raise
    progress.advance(sum(sizes.values()) - progress.done)
    return total


def fold_pass(
    source: Source,
    fold: Callable[[T | None, Block], T],
    merge: Callable[[T, T], T] | None,
    *,
    title: str,
    minor: bool = False,
    plan: MemoryPlan | None = None,
    beside: Source | None = None,
    blocks: Sequence[int] | None = None,
    blocks_per_task: int | None = None,
    order_free: bool = False,
    sticky: bool = False,
) -> T:
    """Run a pass whose tasks add block after block into one total.

    Parameters
    ----------
    fold
        ``fold(total, block)`` returns the new total; `total` is None at first and may be changed in
        place. It is sent to the workers once, with all it holds, and must be safe to run twice.
    merge
        ``merge(a, b)`` joins the totals of earlier and later blocks, and changes neither.
    title, minor
        For `Progress`.
    plan
        From `plan_memory`. By default a task is taken to need a few blocks.
    beside
        A second source with the same blocks, such as weights.
    blocks
        The blocks to visit, if not all.
    blocks_per_task
        A length of run other than the default. Unless `order_free`, derive it from the data alone.
    order_free
        The merge is exact, as for integer sums, so the runs may be fitted to the threads.
    sticky
        Ask for each run to go to the same worker in every pass, where its cache is.
    """
    client = active_client()
    plan = plan or plan_memory(title, task_bytes=8 * BLOCK_BYTES)
    indices = range(source.n_blocks) if blocks is None else blocks
    if not len(indices):
        raise ValueError("a pass needs at least one block")
    graph: dict[Any, Any] = {}
    sources = [source] if beside is None else [source, beside]
    handed = [_handed_blocks(each, client, graph) for each in sources]
    has_own_graph = bool(graph)
    length = blocks_per_task or max(1, math.isqrt(len(indices)) // 4)
    if order_free and client is None and not has_own_graph:
        length = max(length, min(32, len(indices) // (_TASKS_PER_THREAD * plan.threads)))

    name, stop = uuid.uuid4().hex, threading.Event()
    readable = [each if refs is None else None for each, refs in zip(sources, handed, strict=True)]
    extent = Source(source.n_rows, source.block_rows)
    job = TaskRef(f"job-{name}")
    graph[job.key] = DataNode(job.key, _Job(fold, merge, extent, readable, stop if client is None else None))
    sizes = {}
    for number, first in enumerate(range(0, len(indices), length)):
        run = indices[first : first + length]
        _add_run(graph, (f"pass-{name}", number), job, run, handed)
        short = source.n_blocks * source.block_rows - source.n_rows if source.n_blocks - 1 in run else 0
        sizes[f"pass-{name}", number] = len(run) * source.block_rows - short
    root = _add_tree(graph, name, job, list(sizes))
    if has_own_graph and blocks is not None and client is None:
        graph = cull(graph, [root])[0]
    with Progress(title, sum(sizes.values()), "rows", minor=minor) as progress:
        if client is None:
            return _run_on_threads(graph, root, sizes, progress, plan.threads, stop)
        return _run_on_cluster(graph, root, sizes, progress, client, sticky)


def _fold_summary(
    work: Callable[[Block], T], merge: Callable[[T, T], T] | None, total: T | None, block: Block
) -> T:
    summary = work(block)
    return summary if total is None or merge is None else merge(total, summary)


def run_pass(
    source: Source, work: Callable[[Block], T], merge: Callable[[T, T], T] | None = None, **options: Any
) -> T:
    """Return the merge of ``work(block)`` over all blocks. The options are those of `fold_pass`.

    Without `merge`, the work is done for what it writes.
    """
    return fold_pass(source, functools.partial(_fold_summary, work, merge), merge, **options)


def _listed(work: Callable[[Block], T], block: Block) -> list[T]:
    return [work(block)]


def gather_pass(source: Source, work: Callable[[Block], T], **options: Any) -> list[T]:
    """Bring ``work(block)`` of each block to the driver, in order."""
    return run_pass(source, functools.partial(_listed, work), list.__add__, **options)


def add_each(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    """Merge two tuples of numbers or arrays by adding them."""
    return tuple(left + right for left, right in zip(a, b, strict=True))
