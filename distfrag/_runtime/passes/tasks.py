"""What the tasks of a pass do, on a thread or on a worker."""

import contextlib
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
from distfrag._runtime.passes.subtotals import ANYWHERE, Merge, SharedTree, Subtotal, joined

T = TypeVar("T")
Item = TypeVar("Item")

# Returns the new total. The old one is None at first, and may be changed in place. A fold is sent to
# the workers once, with all it holds, and must be safe to run twice.
Fold: TypeAlias = Callable[[T | None, Block], T]
Reader: TypeAlias = Callable[[int], object]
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


def _readers(folding: Folding[T], handed: Handed) -> list[Reader]:
    return [
        handed[place].__getitem__ if source is None else source.read
        for place, source in enumerate(folding.sources)
    ]


def _folded(folding: Folding[T], total: T | None, indices: Iterable[int], readers: list[Reader]) -> T | None:
    for index in indices:
        if folding.stop is not None and folding.stop.is_set():
            raise CancelledError
        stop_if_abandoned()
        total = folding.fold(total, Block(index, folding.extent, readers))
    return total


def fold_blocks(folding: Folding[T], total: T | None, indices: Iterable[int], handed: Handed) -> T | None:
    total = deepcopy(total)  # Dask may run this task again on the same input.
    with single_threaded_blas:
        return _folded(folding, total, indices, _readers(folding, handed))


def fold_runs(folding: Folding[T], begun: T | None, runs: Sequence[Run], handed: Handed) -> list[Subtotal]:
    """`begun` is the total of the first blocks of a lone run, if earlier tasks have added those."""
    totals = (Subtotal(run.node, fold_blocks(folding, begun, run.blocks, handed)) for run in runs)
    with single_threaded_blas:  # Once, and not for each run.
        return joined(totals, folding.absorb)


@contextlib.contextmanager
def _taking(queue: Iterator[Item], most: int) -> Iterator[Iterator[Item]]:
    """Give up to `most` items. After an error, the other threads find no more to do."""
    try:
        yield itertools.islice(queue, most)
    except BaseException:
        list(queue)
        raise


def fold_queued_blocks(folding: Folding[T], queue: Iterator[int], most: int) -> list[Subtotal]:
    """Take blocks from a queue that the threads share, so that all end together and few totals are made."""
    with _taking(queue, most) as indices:
        total = fold_blocks(folding, None, indices, ())
    return [] if total is None else [Subtotal(ANYWHERE, total)]


def fold_queued_runs(
    tree: SharedTree, folding: Folding[T], queue: Iterator[Run], most: int
) -> list[Subtotal]:
    """Take whole runs from a shared queue, and merge their totals while these are in cache."""
    readers, root = _readers(folding, ()), []
    with _taking(queue, most) as runs, single_threaded_blas:
        for node, blocks in runs:
            root += tree.add(node, _folded(folding, None, blocks, readers))
    return root


def merge_parts(folding: Folding[T], parts: list[list[Subtotal]]) -> list[Subtotal]:
    return joined(itertools.chain.from_iterable(parts), folding.merge)


def fold_summary(work: Callable[[Block], T], merge: Merge[T] | None, total: T | None, block: Block) -> T:
    summary = work(block)
    return summary if total is None or merge is None else merge(total, summary)


def ignore(*_: object) -> None:
    return None
