"""A pass that is made many times over one source, as the steps of k-means are.

A block goes to the same worker each time, where its cache is. Such passes are short, so each thread gets
few tasks, and threads of this process take their work from one queue.
"""

import functools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.limits import has_workers, single_threaded_blas, thread_count
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.passes.graph import PassGraph
from distfrag._runtime.passes.runs import Run, even_parts, even_runs, runs_of, shares, short_run_count
from distfrag._runtime.passes.subtotals import ANYWHERE, Merge, SharedTree
from distfrag._runtime.passes.tasks import (
    Fold,
    fold_queued_blocks,
    fold_queued_runs,
    fold_summary,
)

T = TypeVar("T")

_TASK_BLOCKS = 256  # Of a task of several runs: enough to hide its overhead, and little to do again.
_MOST_TURNS = 4  # Such tasks for each of the workers' threads. The scheduler's work grows with them.
_GATHERED = 8  # The driver merges the results of so few tasks itself, which saves a round of messages.
_RUNS_A_SHARE = 32  # So many make the shares nearly equal.
_BRIEF_SECONDS = 1.0


@dataclass
class RepeatedPass:
    """`least_run` is the fewest blocks in a run, where a total is so large that merging many takes long."""

    source: Source
    title: str
    plan: MemoryPlan | None = None
    beside: Source | None = None  # A second source with the same blocks, such as weights.
    minor: bool = True  # For `Progress`.
    _last_seconds: float = field(default=math.inf, init=False)
    _runs: dict[int, list[Run]] = field(default_factory=dict, init=False)  # By their number.

    def run(self, work: Callable[[Block], T], merge: Merge[T]) -> T:
        """Return the merge of ``work(block)`` over all blocks."""
        return self.fold_large(functools.partial(fold_summary, work, merge), merge)

    def fold_large(self, fold: Fold[T], merge: Merge[T], least_run: int = 1) -> T:
        """Fold the blocks into totals so large that a task may hold only one."""
        if self._is_one_block():
            return self._fold_here(fold)
        graph = PassGraph(self.source, self.beside, fold, merge, is_sticky=True)
        for run in runs_of(range(self.source.n_blocks), least_run):
            graph.add_runs([run])
        return graph.compute(self.title, self.plan, minor=self.minor)

    def fold(self, fold: Fold[T], merge: Merge[T], least_run: int = 1, absorb: Merge[T] | None = None) -> T:
        """Fold the blocks in tasks of several runs. Each task may hold up to six totals.

        `absorb` is a quicker merge that may use up both totals.
        """
        if self._is_one_block():
            return self._fold_here(fold)
        graph = PassGraph(self.source, self.beside, fold, merge, is_sticky=True, absorb=absorb)
        runs = self.runs(least_run)
        if graph.client is None and not graph.computes_blocks:
            self._share_queue(graph, functools.partial(fold_queued_runs, SharedTree(absorb or merge)), runs)
            return self._compute(graph, len(runs))  # The tasks leave nothing to merge.
        n_tasks = len(runs) if graph.computes_blocks else min(len(runs), self._task_count(graph))
        for share in shares(self.source, runs, n_tasks):
            graph.add_runs(share)
        return self._compute(graph, _GATHERED)

    def fold_exact(self, fold: Fold[T], merge: Merge[T], least_run: int = 1, is_large: bool = False) -> T:
        """Fold the blocks into a total that is exact in any order, as integer sums are: one for each task."""
        if self._is_one_block():
            return self._fold_here(fold)
        graph = PassGraph(self.source, self.beside, fold, merge, is_sticky=True)
        if graph.computes_blocks:
            return (self.fold_large if is_large else self.fold)(fold, merge, least_run)
        if graph.client is None:
            self._share_queue(graph, fold_queued_blocks, range(self.source.n_blocks))
        else:
            n_tasks = self._task_count(graph)
            for share in shares(self.source, self._even_runs(_RUNS_A_SHARE * n_tasks), n_tasks):
                graph.add_runs([Run(ANYWHERE, range(share[0].blocks[0], share[-1].blocks[-1] + 1))])
        return self._compute(graph, 1 if is_large else _GATHERED)

    def runs(self, least_run: int = 1) -> Sequence[Run]:
        """Return the runs of `fold`."""
        return self._even_runs(short_run_count(self.source.n_blocks, least_run))

    def _even_runs(self, count: int) -> Sequence[Run]:
        if count not in self._runs:
            self._runs[count] = even_runs(self.source, min(count, self.source.n_blocks))
        return self._runs[count]

    def _is_one_block(self) -> bool:
        """Whether the pass is so small that even making its graph would outlast it."""
        is_at_hand = self.source.in_memory and (self.beside is None or self.beside.in_memory)
        return is_at_hand and self.source.n_blocks == 1 and not has_workers()

    def _fold_here(self, fold: Fold[T]) -> T:
        readers = [each.read for each in (self.source, self.beside) if each is not None]
        with single_threaded_blas:
            return fold(None, Block(0, self.source, readers))

    def _compute(self, graph: PassGraph[T], gathered: int) -> T:
        started, is_brief = time.monotonic(), self._last_seconds < _BRIEF_SECONDS
        total = graph.compute(self.title, self.plan, minor=self.minor, gathered=gathered, is_brief=is_brief)
        self._last_seconds = time.monotonic() - started
        return total

    def _task_count(self, graph: PassGraph[T]) -> int:
        n_blocks = self.source.n_blocks
        if graph.client is None:
            threads = self.plan.threads if self.plan else thread_count()
            return min(n_blocks, threads * math.ceil(n_blocks / threads / _TASK_BLOCKS))
        if not graph.slots:  # No worker has come yet.
            return min(n_blocks, 4 * math.isqrt(n_blocks))
        turns = min(math.ceil(n_blocks / len(graph.slots) / _TASK_BLOCKS), _MOST_TURNS)
        return min(n_blocks, len(graph.slots) * turns)

    def _share_queue(self, graph: PassGraph[T], take: Callable[..., object], items: Sequence[object]) -> None:
        """Add tasks that `take` from one queue. Each ends after twice its share, so that progress is seen."""
        n_blocks, queue = self.source.n_blocks, iter(items)
        portions = even_parts(n_blocks, min(len(items), self._task_count(graph)))
        most = 2 * max(math.ceil(len(items) / len(portions)), _TASK_BLOCKS * len(items) // n_blocks)
        for portion in portions:
            graph.add_task(portion, take, queue, most)
