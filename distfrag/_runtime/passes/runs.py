"""Planning a pass: cutting its blocks into runs, and sharing the runs among tasks."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from distfrag._runtime.blocks import Source

_MANY_RUNS = 32  # From so many on, short runs come in a power of two.


class Run(NamedTuple):
    node: int  # Its leaf in the tree of `subtotals`.
    blocks: Sequence[int]


def _leaves(first: int, stop: int, cut: Callable[[int, int], int], node: int = 1) -> list[int]:
    """Return the nodes of some runs. ``cut(first, stop)`` says where the second half of a branch begins."""
    if stop - first < 2:
        return [node] * (stop - first)
    middle = cut(first, stop)
    return _leaves(first, middle, cut, 2 * node) + _leaves(middle, stop, cut, 2 * node + 1)


def runs_of(blocks: Sequence[int], least_length: int = 1, length: int | None = None) -> list[Run]:
    """Cut blocks into runs of one length. By default there are about 4 sqrt(blocks)."""
    length = length or max(least_length, math.isqrt(len(blocks)) // 4)
    firsts = range(0, len(blocks), length)
    nodes = _leaves(0, len(firsts), lambda first, stop: first + (1 << (stop - first - 1).bit_length() - 1))
    return [Run(node, blocks[first : first + length]) for node, first in zip(nodes, firsts, strict=True)]


def even_parts(length: int, count: int) -> list[range]:
    return [range(length * i // count, length * (i + 1) // count) for i in range(count)]


def even_runs(source: Source, count: int) -> list[Run]:
    """Cut all blocks into runs of nearly one length, so that threads end together.

    The halves of each branch have about as many rows, so that a worker's share is often a whole branch.
    """
    parts = even_parts(source.n_blocks, count)
    starts = [*(source.start_of(part.start) for part in parts), source.n_rows]

    def halve(first: int, stop: int) -> int:
        return min(range(first + 1, stop), key=lambda at: abs(2 * starts[at] - starts[first] - starts[stop]))

    return list(map(Run, _leaves(0, count, halve), parts))


def short_run_count(n_blocks: int, least_length: int) -> int:
    """Return a number of runs up to about 16 sqrt(blocks).

    A large one is a power of two, which the usual numbers of workers share evenly.
    """
    count = max(1, n_blocks // max(least_length, math.isqrt(n_blocks) // 16))
    if count < _MANY_RUNS:
        return count
    below = 1 << (count.bit_length() - 1)
    return 2 * below if 2 * count >= 3 * below and 2 * below <= n_blocks else below


def shares(source: Source, runs: Sequence[Run], count: int) -> list[Sequence[Run]]:
    """Cut all runs into `count` nearly equal stretches, or fewer, at places that cut few branches."""
    if count >= len(runs):
        return [[run] for run in runs]
    starts = [*(source.start_of(run.blocks[0]) for run in runs), source.n_rows]
    places = np.interp(source.n_rows * np.arange(1, count) / count, starts, np.arange(len(starts)))
    branches = [node // (node & -node) for node, _ in runs] + [1]  # The largest that begins with each run.
    slack = max(0.5, len(runs) / (32 * count))
    near = (range(math.ceil(place - slack), int(place + slack) + 1) for place in places.tolist())
    cuts = {0, len(runs), *(min(each, key=branches.__getitem__) for each in near)}
    return [runs[first:stop] for first, stop in itertools.pairwise(sorted(cuts))]
