"""The fixed tree in which a pass's runs are merged, whichever tasks they were shared among."""

import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias, TypeVar

T = TypeVar("T")
Merge: TypeAlias = Callable[[T, T], T]  # Joins the totals of earlier and later blocks, and changes neither.


class Subtotal(NamedTuple):
    """The total of `n_runs` runs, a power of two, from run number `first`, which is a multiple of that."""

    first: int
    n_runs: int
    total: Any


def joined(subtotals: Iterable[Subtotal], merge: Merge[T]) -> list[Subtotal]:
    """Merge each two halves of a branch of the tree, among the subtotals of consecutive runs."""
    kept: list[Subtotal] = []
    for right in subtotals:
        while kept and kept[-1].n_runs == right.n_runs and kept[-1].first % (2 * right.n_runs) == 0:
            left = kept.pop()
            right = Subtotal(left.first, 2 * left.n_runs, merge(left.total, right.total))
        kept.append(right)
    return kept


def grand_total(subtotals: Iterable[Subtotal], merge: Merge[T]) -> T:
    """Return the total of all runs."""
    *earlier, last = joined(subtotals, merge)
    total: T = last.total
    for left in reversed(earlier):
        total = merge(left.total, total)
    return total


class SharedTree:
    """The same tree, for threads that end their runs in any order. Whoever completes a branch merges it."""

    def __init__(self, merge: Merge) -> None:
        self._merge, self._lock = merge, threading.Lock()
        self._halves: dict[tuple[int, int], Any] = {}

    def add(self, number: int, total: object) -> None:
        first, n_runs = number, 1
        while True:
            with self._lock:
                if (first ^ n_runs, n_runs) not in self._halves:
                    self._halves[first, n_runs] = total
                    return
                other = self._halves.pop((first ^ n_runs, n_runs))
            total = self._merge(other, total) if first & n_runs else self._merge(total, other)
            first, n_runs = first & ~n_runs, 2 * n_runs

    def subtotals(self) -> list[Subtotal]:
        return [Subtotal(*place, self._halves[place]) for place in sorted(self._halves)]
