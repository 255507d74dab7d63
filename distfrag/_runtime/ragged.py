"""Runs of different lengths laid end to end, and their form as bytes that compress well.

Run i of `items` is ``items[offsets[i]:offsets[i + 1]]``. Sorted runs are stored as gaps, and each array is
split into byte planes, so that the store's entropy coder sees one kind of byte at a time.
"""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

Arrays = dict[str, np.ndarray]


def offsets_of(sizes: ArrayLike) -> np.ndarray:
    """Return where each of several runs starts, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def pick_runs(offsets: np.ndarray, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets of the chosen runs, laid end to end, and the old index of each of their items."""
    sizes = offsets[runs + 1] - offsets[runs]
    picked = offsets_of(sizes)
    return picked, np.repeat(offsets[runs] - picked[:-1], sizes) + np.arange(picked[-1])


def to_planes(numbers: np.ndarray) -> np.ndarray:
    """Return numbers that are not negative as (bytes, n): the low bytes first, and no plane of zeros last."""
    n_planes = max(1, (int(numbers.max(initial=0)).bit_length() + 7) // 8)
    wide = np.ascontiguousarray(numbers, f"<u{numbers.itemsize}").reshape(-1)
    return np.ascontiguousarray(wide.view(np.uint8).reshape(-1, numbers.itemsize)[:, :n_planes].T)


def from_planes(planes: np.ndarray, dtype: DTypeLike = np.int64) -> np.ndarray:
    numbers = np.zeros(planes.shape[1], dtype)
    for place, plane in enumerate(planes):
        numbers |= plane.astype(dtype) << 8 * place
    return numbers


def pack_sets(name: str, offsets: np.ndarray, members: np.ndarray) -> Arrays:
    """Return sorted sets as their sizes, and the gaps between their members with each set starting from 0."""
    sizes = np.diff(offsets)
    gaps, firsts = np.diff(members, prepend=members.dtype.type(0)), offsets[:-1][sizes > 0]
    gaps[firsts] = members[firsts]
    return {f"{name}_sizes": to_planes(sizes), f"{name}_gaps": to_planes(gaps)}


def unpack_sets(name: str, arrays: Arrays) -> tuple[np.ndarray, np.ndarray]:
    sizes = from_planes(arrays[f"{name}_sizes"])
    offsets, running = offsets_of(sizes), offsets_of(from_planes(arrays[f"{name}_gaps"]))
    return offsets, (running[1:] - np.repeat(running[offsets[:-1]], sizes)).astype(np.int32)
