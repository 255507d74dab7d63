"""Planning a pass: cutting its blocks into runs, and sharing the runs among tasks."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_MANY_RUNS = 32  # From so many on, short runs come in a power of two.


class Run(NamedTuple):
    number: int
    blocks: Sequence[int]


def runs_of(blocks: Sequence[int], least_length: int = 1, length: int | None = None) -> list[Run]:
    """Cut blocks into runs of one length. By default there are about 4 sqrt(blocks)."""
    length = length or max(least_length, math.isqrt(len(blocks)) // 4)
    firsts = range(0, len(blocks), length)
    return [Run(number, blocks[first : first + length]) for number, first in enumerate(firsts)]


@functools.lru_cache(4)
def even_runs(n_blocks: int, count: int) -> Sequence[Run]:
    """Cut all blocks into runs of nearly one length, so that threads end together."""
    return [Run(i, range(n_blocks * i // count, n_blocks * (i + 1) // count)) for i in range(count)]


def short_run_count(n_blocks: int, least_length: int) -> int:
    """Return a number of runs up to about 16 sqrt(blocks).

    A large one is a power of two. A task's share is then a whole branch of the tree, with a single total.
    """
    count = max(1, n_blocks // max(least_length, math.isqrt(n_blocks) // 16))
    if count < _MANY_RUNS:
        return count
    below = 1 << (count.bit_length() - 1)
    return 2 * below if 2 * count >= 3 * below and 2 * below <= n_blocks else below


def shares(starts: Sequence[int], count: int) -> list[slice]:
    """Cut runs into `count` nearly equal stretches, or fewer, at places that cut few branches of the tree.

    `starts` has the first row of each run, and then the number of rows.
    """
    n_runs = len(starts) - 1
    grain = 1 << max(0, (n_runs // (16 * count)).bit_length() - 1)
    places = np.interp(starts[-1] * np.arange(count) / count, starts, np.arange(n_runs + 1))
    cuts = sorted({min(round(place / grain) * grain, n_runs) for place in places.tolist()} | {n_runs})
    return [slice(first, stop) for first, stop in itertools.pairwise(cuts)]
