"""The Dask graph of one pass: tasks that read blocks, and the tree that merges their totals."""

import itertools
import threading
import uuid
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar, cast

import dask.local
from dask.optimization import cull
from dask.task_spec import DataNode, List, Task, TaskRef

from distfrag._runtime.blocks import Source
from distfrag._runtime.limits import active_client, single_threaded_blas
from distfrag._runtime.memory import MemoryPlan, inherited_plan, reuse_freed_blocks
from distfrag._runtime.passes import tasks
from distfrag._runtime.passes.runs import Run
from distfrag._runtime.passes.subtotals import Merge, Subtotal, grand_total
from distfrag._runtime.passes.threads import compute_on_threads
from distfrag._runtime.passes.workers import Key, run_at_once, run_on_workers, sent_blocks, slots_of
from distfrag._runtime.progress import Progress
from distfrag._runtime.stores.arrays import BLOCK_BYTES

T = TypeVar("T")

_FAN_IN = 4
_BLOCKS_HELD = 4  # Of blocks that Dask hands to a task, which are all in memory at once.


def _by_index(indices: Sequence[int], *blocks: object) -> dict[int, object]:
    return dict(zip(indices, blocks, strict=True))


class PassGraph(Generic[T]):
    """With `is_sticky`, a task is asked to go to the worker that had its place in earlier passes."""

    def __init__(
        self,
        source: Source,
        beside: Source | None,
        fold: tasks.Fold[T],
        merge: Merge[T] | None,
        is_sticky: bool = False,
        absorb: Merge[T] | None = None,
    ) -> None:
        self.client = active_client()
        self.slots = slots_of(self.client) if self.client is not None and is_sticky else []
        self._source, self._name, self._stop = source, uuid.uuid4().hex, threading.Event()
        self._graph: dict[Any, Any] = {}
        self._tasks: list[tuple[Any, Callable[..., object], tuple[object, ...]]] = []
        self._sizes: dict[Key, int] = {}
        sources = [source] if beside is None else [source, beside]
        self._handed = [self._handed_blocks(each) for each in sources]
        self.computes_blocks = bool(self._graph)  # As for a Dask array.
        merge = merge or cast(Merge[T], tasks.ignore)
        self._folding = tasks.Folding(
            fold,
            merge,
            absorb or merge,
            source if self.client is None else source.extent(),
            [each if blocks is None else None for each, blocks in zip(sources, self._handed, strict=True)],
            self._stop if self.client is None else None,
        )

    def _handed_blocks(self, source: Source) -> Sequence[object] | None:
        """Return a reference to each block, unless tasks can read the source themselves."""
        if (own := source.dask_graph()) is not None:
            self._graph.update(own[0])
            return own[1]
        return sent_blocks(source, self.client) if self.client is not None and source.in_memory else None

    def _blocks_for(self, indices: Sequence[int]) -> List:
        return List(
            *(
                {} if blocks is None else Task(None, _by_index, indices, *(blocks[i] for i in indices))
                for blocks in self._handed
            )
        )

    def add_task(self, blocks: Sequence[int], function: Callable[..., object], *arguments: object) -> None:
        """Add ``function(folding, *arguments)``, which gives subtotals. `blocks` count for its progress."""
        source, key = self._source, (f"pass-{self._name}", len(self._sizes))
        stretches = [blocks] if isinstance(blocks, range) else [range(each, each + 1) for each in blocks]
        self._sizes[key] = sum(source.start_of(each.stop) - source.start_of(each.start) for each in stretches)
        self._tasks.append((key, function, arguments))

    def add_runs(self, runs: Sequence[Run]) -> None:
        """Add a task of consecutive runs. A long run of handed blocks is a chain of tasks, which hold few."""
        blocks = runs[0].blocks if len(runs) == 1 else range(runs[0].blocks[0], runs[-1].blocks[-1] + 1)
        begun, left = None, blocks if any(self._handed) else []
        while len(runs) == 1 and len(left) > _BLOCKS_HELD:
            link, held = (f"pass-{self._name}", len(self._sizes), len(left)), left[:_BLOCKS_HELD]
            self._tasks.append((link, tasks.fold_blocks, (begun, held, self._blocks_for(held))))
            begun, left = TaskRef(link), left[_BLOCKS_HELD:]
            runs = [Run(runs[0].node, left)]
        self.add_task(blocks, tasks.fold_runs, begun, DataNode(None, runs), self._blocks_for(left))

    def compute(
        self, title: str, plan: MemoryPlan | None, *, minor: bool, gathered: int = 1, is_brief: bool = False
    ) -> T:
        """Return the grand total. Workers merge their tasks' totals until `gathered` are left.

        `is_brief` says that the pass writes nothing, and is too short to wait for the scheduler.
        """
        if not self._sizes:
            raise ValueError("a pass needs at least one block")
        if is_brief and self.client and self.slots and len(self._tasks) <= gathered and not any(self._handed):
            folding = DataNode(None, self._folding)
            own = [Task(key, function, folding, *rest) for key, function, rest in self._tasks]
            if parts := run_at_once(own, self._sizes, self.client, self.slots):
                return grand_total(itertools.chain(*parts), self._folding.merge)
        plan = plan or inherited_plan(title, task_bytes=8 * BLOCK_BYTES)
        roots = self._finish_graph(gathered if self.slots or self.client is None else 1)
        with Progress(title, sum(self._sizes.values()), self._source.unit, minor=minor) as progress:
            if self.client is None:
                parts = self._run_on_threads(roots, progress, plan.threads)
            else:
                parts = run_on_workers(self._graph, roots, self._sizes, progress, self.client, self.slots)
        return grand_total(itertools.chain(*parts), self._folding.merge)

    def _finish_graph(self, gathered: int) -> list[Key]:
        graph, roots = self._graph, list(self._sizes)
        folding: DataNode | TaskRef = DataNode(f"folding-{self._name}", self._folding)
        if gathered == 1 or len(roots) > gathered:  # A few tasks bring a copy each, and need not wait for it.
            graph[folding.key], folding = folding, TaskRef(folding.key)
        graph.update({key: Task(key, function, folding, *rest) for key, function, rest in self._tasks})
        while len(roots) > gathered:
            groups = [roots[first : first + _FAN_IN] for first in range(0, len(roots), _FAN_IN)]
            roots = [(f"merge-{self._name}", len(graph) + number) for number in range(len(groups))]
            for key, group in zip(roots, groups, strict=True):
                graph[key] = Task(key, tasks.merge_parts, folding, List(*map(TaskRef, group)))
        return roots

    def _run_on_threads(self, roots: list[Key], progress: Progress, threads: int) -> list[list[Subtotal]]:
        def count(key: Key, *_: object) -> None:
            if key in self._sizes:
                progress.advance(self._sizes[key])

        reuse_freed_blocks()
        is_part = self.computes_blocks and sum(self._sizes.values()) < self._source.n_rows
        graph = cull(self._graph, roots)[0] if is_part else self._graph
        callbacks = [(None, None, None, count, None)]
        if len(self._sizes) == 1:  # Starting a thread would take longer than many a small pass.
            return list(dask.local.get_sync(graph, roots, callbacks=callbacks))
        with single_threaded_blas:
            return list(compute_on_threads(graph, roots, threads, self._stop.set, callbacks=callbacks))
