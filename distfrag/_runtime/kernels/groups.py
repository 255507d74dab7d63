"""Numbers sorted into groups, in a form that kernels read."""

import itertools
from typing import NamedTuple

import numpy as np

from distfrag._runtime.kernels.jit import lean_kernel


class Groups(NamedTuple):
    """Group i is ``members[starts[i]:starts[i + 1]]``."""

    members: np.ndarray
    starts: np.ndarray

    def split(self) -> list[np.ndarray]:
        return [self.members[start:stop] for start, stop in itertools.pairwise(self.starts.tolist())]


@lean_kernel
def _sort(keys: np.ndarray, members: np.ndarray, starts: np.ndarray) -> None:
    for key in keys:
        starts[np.uint32(key) + 2] += 1
    for group in range(2, len(starts)):
        starts[group] += starts[group - 1]
    for place in range(len(keys)):  # Each group's start moves on to its end, which is the next one's start.
        after = np.uint32(keys[place]) + 1
        members[np.uint64(starts[after])] = place
        starts[after] += 1


def group_by(keys: np.ndarray, count: int) -> Groups:
    """Return the places at which each of `count` keys stands, in order."""
    members, starts = np.empty(len(keys), np.int64), np.zeros(count + 2, np.int64)
    _sort(np.require(keys, np.int32, ["C", "W"]), members, starts)
    return Groups(members, starts[:-1])


def one_group(count: int) -> Groups:
    return Groups(np.arange(count), np.array([0, count]))
