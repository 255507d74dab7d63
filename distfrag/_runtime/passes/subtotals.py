"""The fixed tree in which a pass's runs are merged, whichever tasks they were shared among.

Its root is node 1, and node i has the halves 2 i and 2 i + 1.
"""

import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias, TypeVar

T = TypeVar("T")
Merge: TypeAlias = Callable[[T, T], T]  # Joins the totals of earlier and later blocks, and changes neither.

ANYWHERE = 0  # The node of totals that are exact in any order. It is its own parent.


class Subtotal(NamedTuple):
    node: int
    total: Any


def joined(subtotals: Iterable[Subtotal], merge: Merge[T]) -> list[Subtotal]:
    """Merge each two halves of a branch, among the subtotals of consecutive runs."""
    kept: list[Subtotal] = []
    for right in subtotals:
        while kept and kept[-1].node // 2 == right.node // 2:
            right = Subtotal(right.node // 2, merge(kept.pop().total, right.total))
        kept.append(right)
    return kept


def grand_total(subtotals: Iterable[Subtotal], merge: Merge[T]) -> T:
    """Return the total of all runs."""
    (root,) = joined(subtotals, merge)
    total: T = root.total
    return total


class SharedTree:
    """The same tree, for threads that end their runs in any order. Whoever completes a branch merges it."""

    def __init__(self, merge: Merge) -> None:
        self._merge, self._lock = merge, threading.Lock()
        self._halves: dict[int, Any] = {}

    def add(self, node: int, total: object) -> list[Subtotal]:
        """Return the root, if this run completes it."""
        while node > 1:
            with self._lock:
                if node ^ 1 not in self._halves:
                    self._halves[node] = total
                    return []
                other = self._halves.pop(node ^ 1)
            node, total = node // 2, self._merge(other, total) if node % 2 else self._merge(total, other)
        return [Subtotal(node, total)]
