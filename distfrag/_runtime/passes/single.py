"""A pass that is made once. Each of its tasks takes one run."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NotRequired, TypedDict, TypeVar, Unpack

from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.passes.graph import PassGraph
from distfrag._runtime.passes.runs import runs_of
from distfrag._runtime.passes.subtotals import Merge
from distfrag._runtime.passes.tasks import Fold, fold_summary

T = TypeVar("T")


class PassOptions(TypedDict):
    title: str  # This and `minor` are for `Progress`.
    minor: NotRequired[bool]
    plan: NotRequired[MemoryPlan | None]  # By default, that of its job, for tasks of a few blocks.
    beside: NotRequired[Source | None]  # A second source with the same blocks, such as weights.
    blocks: NotRequired[Sequence[int] | None]  # The blocks to visit, if not all.
    blocks_per_task: NotRequired[int]  # It decides the order of sums, so derive it from the data alone.


def fold_pass(source: Source, fold: Fold[T], merge: Merge[T] | None, **options: Unpack[PassOptions]) -> T:
    """Run a pass whose tasks add block after block into one total."""
    chosen = options.get("blocks")
    graph = PassGraph(source, options.get("beside"), fold, merge)
    for run in runs_of(
        range(source.n_blocks) if chosen is None else chosen, 1, options.get("blocks_per_task")
    ):
        graph.add_runs([run])
    return graph.compute(options["title"], options.get("plan"), minor=options.get("minor", False))


def run_pass(
    source: Source, work: Callable[[Block], T], merge: Merge[T] | None = None, **options: Unpack[PassOptions]
) -> T:
    """Return the merge of ``work(block)`` over all blocks. Without `merge`, it is done for what it writes."""
    return fold_pass(source, functools.partial(fold_summary, work, merge), merge, **options)


def _listed(work: Callable[[Block], T], block: Block) -> list[T]:
    return [work(block)]


def gather_pass(source: Source, work: Callable[[Block], T], **options: Unpack[PassOptions]) -> list[T]:
    """Bring ``work(block)`` of each block to the driver, in order."""
    return run_pass(source, functools.partial(_listed, work), list.__add__, **options)


def add_each(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    """Merge two tuples of numbers or arrays by adding them."""
    return tuple(left + right for left, right in zip(a, b, strict=True))
