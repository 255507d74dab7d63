"""A pass: Dask maps work over blocks, and the summaries are merged in a fixed tree.

Consecutive blocks are added up in runs, of which there are about 4 sqrt(blocks). The runs and the
tree depend on the number of blocks alone, never on threads, workers or memory. A task takes one run.
A pass that is repeated has up to 16 sqrt(blocks) runs, and gives each thread a few tasks of several.
"""

import functools
import itertools
import math
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, cast

import dask.local
import dask.threaded
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.optimization import cull
from dask.task_spec import DataNode, List, Task, TaskRef

from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.limits import active_client, await_abandoned, single_threaded_blas, stop_if_abandoned
from distfrag._runtime.memory import MemoryPlan, plan_memory
from distfrag._runtime.progress import Progress, is_watched
from distfrag._runtime.stores.arrays import BLOCK_BYTES
from distfrag._runtime.subtotals import SharedTree, Subtotal, grand_total, joined, shares

T = TypeVar("T")

_FAN_IN = 4
_BLOCKS_HELD = 4  # Of blocks that Dask hands to a task, which are all in memory at once.
_TASK_BLOCKS = 256  # Of a task of several runs: enough to hide its overhead, and little to do again.
_MOST_TURNS = 4  # Such tasks for each of the workers' threads. The scheduler's work grows with them.
_GATHERED = 8  # The driver merges the results of so few tasks itself, which saves a round of messages.
_MANY_RUNS = 32  # From so many on, a repeated pass has a power of two of them.
_LONG_MINOR_PASS = 128  # Tasks. Fewer end in seconds, and following them would double their overhead.
_SLOTS_SECONDS = 1.0  # Asking the scheduler before each of many short passes would slow them.
_RELEASE_SECONDS = 0.03
_known_slots: "weakref.WeakKeyDictionary[Any, tuple[float, list[str]]]" = weakref.WeakKeyDictionary()
_sent_blocks: "weakref.WeakKeyDictionary[Source, tuple[str, list[Any]]]" = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class _Job:
    """What every task of a pass needs. A source is None where Dask hands over its blocks."""

    fold: Callable[[Any, Block], Any]
    merge: Callable[[Any, Any], Any]
    extent: Source
    sources: list[Source | None]
    stop: threading.Event | None


class _Run(NamedTuple):
    number: int
    blocks: Sequence[int]


def _same(value: T) -> T:
    return value


def _nothing(*_: object) -> None:
    return None


def _fold_blocks(job: _Job, total: Any, indices: Iterable[int], handed: Sequence[dict[int, Any]]) -> Any:
    total = deepcopy(total)  # Dask may run this task again on the same input.
    with single_threaded_blas:
        for index in indices:
            if job.stop is not None and job.stop.is_set():
                raise CancelledError
            stop_if_abandoned()
            readers: list[Callable[[], Any]] = [
                functools.partial(_same, blocks[index])
                if source is None
                else functools.partial(source.read, index)
                for source, blocks in zip(job.sources, handed, strict=True)
            ]
            total = job.fold(total, Block(index, job.extent, readers))
    return total


def _fold_runs(
    job: _Job, begun: Any, runs: Sequence[_Run], handed: Sequence[dict[int, Any]]
) -> list[Subtotal]:
    """`begun` is the total of the first blocks of a lone run, if earlier tasks have added those."""
    return joined(
        (Subtotal(run.number, 1, _fold_blocks(job, begun, run.blocks, handed)) for run in runs), job.merge
    )


def _fold_waiting(job: _Job, waiting: Callable[[], Iterator[int]]) -> list[Subtotal]:
    """Take blocks from a queue that the threads share, so that all end together and few totals are made."""
    total = _fold_blocks(job, None, waiting(), [{}] * len(job.sources))
    return [] if total is None else [Subtotal(0, 1, total)]


def _fold_waiting_runs(job: _Job, waiting: Callable[[], Iterator[_Run]], tree: SharedTree) -> list[Subtotal]:
    """Take whole runs from a shared queue, and merge their totals while these are in cache."""
    for run in waiting():
        tree.add(run.number, _fold_blocks(job, None, run.blocks, [{}] * len(job.sources)))
    return []


def _merge_parts(job: _Job, parts: list[list[Subtotal]]) -> list[Subtotal]:
    return joined(itertools.chain.from_iterable(parts), job.merge)


def _handed_blocks(source: Source, client: Any, graph: dict[Any, Any]) -> list[Any] | None:
    """Return a reference to each block, unless tasks can read the source themselves."""
    if (own := source.dask_graph()) is not None:
        graph.update(own[0])
        return list(own[1])
    if client is None or not source.in_memory:
        return None
    if _sent_blocks.get(source, ("",))[0] != client.id:
        # Submitted, not scattered: the scheduler can then remake a block whose worker died.
        slots, futures = _slots(client), []
        for index in range(source.n_blocks):
            home = (
                {"workers": _home(slots, index, source.n_blocks), "allow_other_workers": True}
                if slots
                else {}
            )
            block = DataNode(None, source.read(index))
            futures.append(client.submit(_same, block, key=f"block-{uuid.uuid4().hex}", **home))
        _sent_blocks[source] = client.id, futures
    return _sent_blocks[source][1]


def _slots(client: Any) -> list[str]:
    """Return each worker's address, once for each of its threads, as they were a moment ago."""
    asked, slots = _known_slots.get(client, (-math.inf, []))
    if not slots or time.monotonic() - asked > _SLOTS_SECONDS:
        slots = [address for address, threads in sorted(client.nthreads().items()) for _ in range(threads)]
        _known_slots[client] = time.monotonic(), slots
    return slots


def _home(slots: list[str], number: int, count: int) -> str:
    """Neighbours share a worker, so that most merges move no data."""
    return slots[(2 * number + 1) * len(slots) // (2 * count)]


def _by_index(indices: Sequence[int], *blocks: Any) -> dict[int, Any]:
    return dict(zip(indices, blocks, strict=False))


def _add_runs(graph: dict[Any, Any], key: Any, job: Any, runs: list[_Run], handed: list[Any]) -> None:
    def blocks_of(indices: Sequence[int]) -> Any:
        return List(
            *(
                {} if refs is None else Task(None, _by_index, indices, *(refs[i] for i in indices))
                for refs in handed
            )
        )

    begun = None
    while len(runs) == 1 and any(handed) and len(runs[0].blocks) > _BLOCKS_HELD:
        link, (number, blocks) = (*key, len(runs[0].blocks)), runs[0]
        graph[link] = Task(
            link, _fold_blocks, job, begun, blocks[:_BLOCKS_HELD], blocks_of(blocks[:_BLOCKS_HELD])
        )
        begun, runs = TaskRef(link), [_Run(number, blocks[_BLOCKS_HELD:])]
    indices = [index for run in runs for index in run.blocks] if any(handed) else []
    graph[key] = Task(key, _fold_runs, job, begun, DataNode(None, runs), blocks_of(indices))


def _add_tree(graph: dict[Any, Any], name: str, job: Any, level: list[Any], most: int) -> list[Any]:
    """Merge a level of tasks until `most` are left."""
    depth = 0
    while len(level) > most:
        groups = [level[first : first + _FAN_IN] for first in range(0, len(level), _FAN_IN)]
        depth += 1
        level = [(f"merge-{name}", depth, number) for number in range(len(groups))]
        for key, group in zip(level, groups, strict=True):
            graph[key] = Task(key, _merge_parts, job, List(*map(TaskRef, group)))
    return level


def _run_on_threads(
    graph: dict[Any, Any],
    roots: list[Any],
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
        return dask.local.get_sync(graph, roots, callbacks=callbacks)
    pool = ThreadPoolExecutor(threads, thread_name_prefix="distfrag")
    wait = False  # After Ctrl-C: a task may be seconds from its next look at `stop`.
    try:
        with single_threaded_blas:
            return dask.threaded.get(graph, roots, pool=pool, callbacks=callbacks)
    except Exception:
        wait = True
        raise
    finally:
        stop.set()
        pool.shutdown(wait=wait, cancel_futures=True)


def _run_on_cluster(
    graph: dict[Any, Any],
    roots: list[Any],
    sizes: dict[Any, int],
    progress: Progress,
    client: Any,
    slots: list[str],
) -> Any:
    from distributed import as_completed

    # A future for a run itself would keep its summary in a worker's memory until the end.
    is_shown = is_watched() and len(sizes) > (_LONG_MINOR_PASS if progress.minor else 16)
    marks = {(f"done-{key[0]}", key[1]): key for key in sizes} if is_shown else {}
    graph.update({mark: Task(mark, _nothing, TaskRef(key)) for mark, key in marks.items()})
    runs = {key: graph.pop(key) for key in sizes}
    homes = {"workers": lambda key: _home(slots, key[1], len(runs)), "allow_other_workers": True}
    layers = {"runs": MaterializedLayer(runs, homes if slots else None), "rest": MaterializedLayer(graph)}
    whole = HighLevelGraph(layers, {"runs": set(), "rest": set()})
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
        futures = client.get(whole, [*roots, *marks], sync=False)
    try:
        for future in as_completed(futures[len(roots) :], loop=client.loop) if marks else ():
            if future.status != "finished":
                future.result()
            progress.advance(sizes[marks[future.key]])
        # Each is fetched as soon as it is ready, while the others are still worked on.
        results = {each.key: each.result() for each in as_completed(futures[: len(roots)], loop=client.loop)}
        parts = [results[root] for root in roots]
    except BaseException as error:
        client.cancel(futures)
        if isinstance(error, Exception):
            await_abandoned(client, next(iter(sizes))[0])
        raise
    # Dask waits 10 ms between messages, so releasing the results now would hold up the next pass.
    client.loop.add_callback(client.loop.call_later, _RELEASE_SECONDS, futures.clear)
    progress.advance(sum(sizes.values()) - progress.done)
    return parts


def _round_count(n_blocks: int, length: int) -> int:
    """Return how many runs of about this length to make. Even shares of a power of two give one total."""
    count = max(1, n_blocks // length)
    if count < _MANY_RUNS:
        return count
    below = 1 << (count.bit_length() - 1)
    return 2 * below if 2 * count >= 3 * below and 2 * below <= n_blocks else below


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
    least_run: int = 1,
    order_free: bool = False,
    sticky: bool = False,
    repeated: bool = False,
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
    least_run
        The fewest blocks in a run, where a total is so large that merging many would take long.
    order_free
        The merge is exact in any order, as for integer sums, so the runs may be fitted to the threads.
    sticky
        Ask for each run to go to the same worker in every pass, where its cache is.
    repeated
        The pass is one of many short ones, so workers get few tasks. Each may hold up to six totals.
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
    slots = _slots(client) if client is not None and (sticky or repeated) else []
    lanes = plan.threads if client is None else max(1, len(slots))
    turns = -(-len(indices) // (lanes * _TASK_BLOCKS))
    fewest_tasks = min(len(indices), lanes * (min(turns, _MOST_TURNS) if slots else turns))
    order_free = order_free and not has_own_graph
    root = math.isqrt(len(indices))
    length = blocks_per_task or max(1 if order_free else least_run, root // (16 if repeated else 4))
    if repeated:  # Even runs, so that the threads end together.
        n_runs = fewest_tasks if order_free and slots else _round_count(len(indices), length)
        cuts = [len(indices) * number // n_runs for number in range(n_runs + 1)]
    else:
        cuts = [*range(0, len(indices), length), len(indices)]
    runs = [
        _Run(number, indices[first:stop]) for number, (first, stop) in enumerate(itertools.pairwise(cuts))
    ]
    n_tasks = len(runs)
    if repeated and not has_own_graph:
        n_tasks = min(n_tasks, fewest_tasks if slots else max(4 * root, 2 * lanes))

    name, stop = uuid.uuid4().hex, threading.Event()
    readable = [each if refs is None else None for each, refs in zip(sources, handed, strict=True)]
    extent = Source(source.n_rows, source.block_rows)
    details = _Job(fold, merge or _nothing, extent, readable, stop if client is None else None)
    job: Any = DataNode(f"job-{name}", details)
    if n_tasks > _GATHERED or not repeated:  # Else each task brings its own, and need not wait for it.
        graph[job.key], job = job, TaskRef(job.key)
    sizes, tree = {}, SharedTree(details.merge)
    if client is None and (order_free or (repeated and not has_own_graph)):
        queue = indices if order_free else runs
        portions = shares(len(indices), min(len(queue), fewest_tasks))
        most = 2 * max(-(-len(queue) // len(portions)), _TASK_BLOCKS * len(queue) // len(indices))
        waiting = functools.partial(itertools.islice, iter(queue), most)
        work = (_fold_waiting, job, waiting) if order_free else (_fold_waiting_runs, job, waiting, tree)
        for number, part in enumerate(portions):
            graph[f"pass-{name}", number] = Task((f"pass-{name}", number), *work)
            sizes[f"pass-{name}", number] = _rows_in(source, indices[part.start : part.stop])
    else:
        for number, part in enumerate(shares(len(runs), n_tasks)):
            _add_runs(graph, (f"pass-{name}", number), job, runs[part.start : part.stop], handed)
            sizes[f"pass-{name}", number] = sum(_rows_in(source, runs[each].blocks) for each in part)
    roots = _add_tree(graph, name, job, list(sizes), _GATHERED if slots and repeated else 1)
    if has_own_graph and blocks is not None and client is None:
        graph = cull(graph, roots)[0]
    with Progress(title, sum(sizes.values()), source.unit, minor=minor) as progress:
        if client is None:
            parts = _run_on_threads(graph, roots, sizes, progress, plan.threads, stop)
        else:
            parts = _run_on_cluster(graph, roots, sizes, progress, client, slots)
    return cast(T, grand_total(itertools.chain(*parts, tree.subtotals()), details.merge))


def _rows_in(source: Source, blocks: Sequence[int]) -> int:
    short = source.n_blocks * source.block_rows - source.n_rows if source.n_blocks - 1 in blocks else 0
    return len(blocks) * source.block_rows - short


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
