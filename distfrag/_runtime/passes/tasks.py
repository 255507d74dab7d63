"""What the tasks of a pass do, on a thread or on a worker."""

import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from copy import deepcopy
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.limits import single_threaded_blas, stop_if_abandoned
from distfrag._runtime.passes.runs import Run
from distfrag._runtime.passes.subtotals import Merge, SharedTree, Subtotal, joined

T = TypeVar("T")

# Returns the new total. The old one is None at first, and may be changed in place. A fold is sent to
# the workers once, with all it holds, and must be safe to run twice.
Fold: TypeAlias = Callable[[T | None, Block], T]
Handed: TypeAlias = Sequence[Mapping[int, object]]  # For each source, the blocks that Dask hands to a task.


@dataclass(frozen=True)
class Folding(Generic[T]):
    """What every task of a pass needs. A source is None where Dask hands over its blocks."""

    fold: Fold[T]
    merge: Merge[T]
    absorb: Merge[T]  # A merge that may use up both totals, for those that only one task has seen.
    extent: Source
    sources: list[Source | None]
    stop: threading.Event | None


def _blocks(folding: Folding[T], indices: Iterable[int], handed: Handed) -> Iterator[Block]:
    readers = [
        handed[place].__getitem__ if source is None else source.read
        for place, source in enumerate(folding.sources)
    ]
    for index in indices:
        if folding.stop is not None and folding.stop.is_set():
            raise CancelledError
        stop_if_abandoned()
        yield Block(index, folding.extent, readers)


def fold_blocks(folding: Folding[T], total: T | None, indices: Iterable[int], handed: Handed) -> T | None:
    total = deepcopy(total)  # Dask may run this task again on the same input.
    with single_threaded_blas:
        return functools.reduce(folding.fold, _blocks(folding, indices, handed), total)


def fold_runs(folding: Folding[T], begun: T | None, runs: Sequence[Run], handed: Handed) -> list[Subtotal]:
    """`begun` is the total of the first blocks of a lone run, if earlier tasks have added those."""
    totals = (Subtotal(run.number, 1, fold_blocks(folding, begun, run.blocks, handed)) for run in runs)
    return joined(totals, folding.absorb)


def fold_queued_blocks(folding: Folding[T], queue: Iterator[int], most: int) -> list[Subtotal]:
    """Take blocks from a queue that the threads share, so that all end together and few totals are made."""
    total = fold_blocks(folding, None, itertools.islice(queue, most), ())
    return [] if total is None else [Subtotal(0, 1, total)]


def fold_queued_runs(
    tree: SharedTree, folding: Folding[T], queue: Iterator[Run], most: int
) -> list[Subtotal]:
    """Take whole runs from a shared queue, and merge their totals while these are in cache."""
    for run in itertools.islice(queue, most):
        tree.add(run.number, functools.reduce(folding.fold, _blocks(folding, run.blocks, ()), None))
    return []


def merge_parts(folding: Folding[T], parts: list[list[Subtotal]]) -> list[Subtotal]:
    return joined(itertools.chain.from_iterable(parts), folding.merge)


def fold_summary(work: Callable[[Block], T], merge: Merge[T] | None, total: T | None, block: Block) -> T:
    summary = work(block)
    return summary if total is None or merge is None else merge(total, summary)


def ignore(*_: object) -> None:
    return None
