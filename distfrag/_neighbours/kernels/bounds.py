"""Lower bounds on distances, from the sketches of a row and of sixteen centres or boxes at a time."""

from typing import NamedTuple

import numpy as np

from distfrag._runtime.kernels.jit import inline, kernel
from distfrag._runtime.kernels.simd import (
    Vector,
    load,
    maximum,
    minimum,
    paired_products,
    reinterpret,
    splat,
)

GROUP = 16
BOX_PAIRS = 4  # Boxes span the first eight coordinates.
FAR = 2**31 - 2


class SketchedCenters(NamedTuple):
    """Centres' sketches in groups, with pairs of coordinates adjacent, as int16 products want."""

    table: np.ndarray  # (groups, 1 + m / 2, GROUP, 2) int16: int32 squared lengths, then -2 sketches
    members: np.ndarray  # (groups * GROUP,) the centre in each place
    in_use: np.ndarray  # (groups,) uint64: a mask of each group's places that are not padding
    places: np.ndarray  # (k,) the place of each centre
    low: np.ndarray  # (groups / GROUP, BOX_PAIRS, GROUP, 2) int16: corners of the groups' boxes
    high: np.ndarray
    slack: float


class SketchedRows(NamedTuple):
    """The sketches of a block's rows, with their labels and bounds."""

    pairs: np.ndarray  # (n, m / 2) int32: the sketches, two coordinates to a word
    lengths: np.ndarray  # (n,) int32: their squared lengths
    slack: np.ndarray  # (n,) float32
    labels: np.ndarray  # (n,) int32; -1 if there is no guess
    upper: np.ndarray  # (n,) float32: at least the distance to the row's centre
    lower: np.ndarray  # (n,) float32: at most the distance to any other


@inline
def unsigned(index: int | np.int64) -> int:
    """Tell the compiler that an index is not negative, which saves it a test at each use."""
    return np.int64(np.uint32(index))  # type: ignore[return-value]


@inline
def _widest(sketches: np.ndarray, members: np.ndarray) -> int:
    """Return the coordinate of the boxes along which some centres vary most."""
    widest, most = 0, -1.0
    for s in range(2 * BOX_PAIRS):
        total = squares = 0.0
        for j in members:
            total, squares = total + sketches[j, s], squares + sketches[j, s] * sketches[j, s]
        spread = squares - total * total / len(members)
        widest, most = s if spread > most else widest, max(spread, most)
    return widest


@inline
def _put_lowest_first(keys: np.ndarray, members: np.ndarray, count: int) -> None:
    """Bring the `count` members of the lowest keys to the front (Hoare's selection)."""
    low, high = 0, len(members) - 1
    while low < high:
        pivot, left, right = keys[members[count]], low, high
        while left <= right:
            while keys[members[left]] < pivot:
                left += 1
            while keys[members[right]] > pivot:
                right -= 1
            if left <= right:
                members[left], members[right] = members[right], members[left]
                left, right = left + 1, right - 1
        low, high = left if right < count else low, right if count < left else high


@kernel
def grouped(sketches: np.ndarray) -> np.ndarray:
    """Order centres so that each run of GROUP has a small box: halve along the widest coordinate."""
    order, stops, start = np.arange(len(sketches)), np.full(64, len(sketches)), 0
    depth = 0
    while depth >= 0:
        members = order[start : stops[depth]]
        if len(members) <= GROUP:
            start, depth = stops[depth], depth - 1
        else:
            half = -(-(len(members) // 2) // GROUP) * GROUP
            _put_lowest_first(sketches[:, _widest(sketches, members)], members, half)
            stops[depth + 1], depth = start + half, depth + 1
    return order


@inline
def _pair(pairs: np.ndarray, i: int, p: int) -> Vector:
    return reinterpret(splat(pairs[i, unsigned(p)], GROUP), np.int16)


@inline
def group_bounds(state: SketchedRows, i: int, table: np.ndarray, group: int) -> Vector:
    """Return the squared distances, exact in int32, from row i's sketch to those of a group."""
    pairs, n_pairs = state.pairs, state.pairs.shape[1]
    at = group * (n_pairs + 1) * 32
    total = reinterpret(load(table, at, 32), np.int32) + splat(state.lengths[i], GROUP)
    for quad in range(n_pairs >> 2):
        for p in range(4):
            at += 32
            total = total + paired_products(load(table, at, 32), _pair(pairs, i, 4 * quad + p))
    return total


@inline
def box_bounds(pairs: np.ndarray, i: int, sketched: SketchedCenters, bundle: int) -> Vector:
    """Return the squared distances from row i's sketch to the boxes of a *bundle* of GROUP groups."""
    total = splat(np.int32(0), GROUP)
    for p in range(BOX_PAIRS):
        at, x = (bundle * BOX_PAIRS + p) * 32, _pair(pairs, i, p)
        gap = x - minimum(maximum(x, load(sketched.low, at, 32)), load(sketched.high, at, 32))
        total = total + paired_products(gap, gap)
    return total


@inline
def first_lanes(count: int) -> np.uint64:
    """Return a mask of the lanes that are in use when `count` items are left."""
    return np.uint64((1 << min(count, GROUP)) - 1)


@inline
def squared_limit(reach: float) -> np.int32:
    squared = reach * reach + 1
    return np.int32(squared if squared < FAR else FAR)
