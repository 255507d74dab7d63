"""The exact nearest centre of each row, found with few full distances.

The answer is defined by `_exact`: float64, in one fixed order, ties to the smallest number. All
else is a filter with a margin. In order of cost: bounds kept from the last step (Hamerly 2010),
boxes around groups of centres' sketches, the sketches themselves, and a rough full distance.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from distfrag._kernels.jit import inline, lean_kernel
from distfrag._kernels.simd import (
    at_most,
    convert,
    lane_min,
    lane_sum,
    load,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    paired_products,
    prefetch,
    reinterpret,
    splat,
    store,
)

GROUP = 16
BOX_PAIRS = 4  # Boxes span the first eight coordinates.
FIXED_POINT = 128  # Rough centres of 8-bit data are int16 multiples of 1 / FIXED_POINT.
BATCH = 256
_FAR = 2**31 - 2
_UP, _DOWN = 1 + 2.0**-22, 1 - 2.0**-22  # Cover the rounding of a bound to float32.


class RoughCenters(NamedTuple):
    """Centres in low precision. A distance r to one of them is within r * relative + absolute of the truth."""

    values: np.ndarray  # (k, d) floats, or int16 as `_fixed_point_product` reads them.
    squares: np.ndarray  # (k,) squared lengths, for int16 values only.
    scale: float  # From the data's units to a sketch's, in which all bounds are kept.
    relative: float
    absolute: float


class SketchedCenters(NamedTuple):
    """Centres' sketches in groups of GROUP, with pairs of coordinates adjacent, as int16 products want."""

    table: np.ndarray  # (groups, m / 2, GROUP, 2) int16
    members: np.ndarray  # (groups * GROUP,) the centre in each place
    places: np.ndarray  # (k,) the place of each centre
    low: np.ndarray  # (groups / GROUP, BOX_PAIRS, GROUP, 2) int16: corners of the groups' boxes
    high: np.ndarray
    slack: float


class RowState(NamedTuple):
    """What is known of each row of a block."""

    pairs: np.ndarray  # (n, m / 2) int32: the sketches, two coordinates to a word
    slack: np.ndarray  # (n,) float32
    squares: np.ndarray  # (n,) squared lengths, for 8-bit rows only
    labels: np.ndarray  # (n,) int32; -1 if there is no guess
    upper: np.ndarray  # (n,) float32: at least the distance to the row's centre
    lower: np.ndarray  # (n,) float32: at most the distance to any other


@inline
def _exact(rows: np.ndarray, i: int, centers: np.ndarray, j: int) -> float:
    d = rows.shape[1]
    squares = splat(0.0, 16)
    for s in range(0, d - 15, 16):
        gap = convert(load(rows, i * d + s, 16), np.float64) - load(centers, j * d + s, 16)
        squares = squares + gap * gap
    total = lane_sum(squares)
    for s in range(d - d % 16, d):
        total += (np.float64(rows[i, s]) - centers[j, s]) ** 2
    return total


@inline
def _fixed_point_product(rows: np.ndarray, i: int, values: np.ndarray, j: int) -> float:
    """Return row i times centre j, exactly. A centre's last 16 values face the row's last 16."""
    d, width = rows.shape[1], values.shape[1]
    row, center = i * d, j * width
    tail = convert(load(rows, row + d - 16, 16), np.int16)
    first = paired_products(tail, load(values, center + width - 16, 16))
    total, s = 0, 0
    while True:
        second, stop = splat(np.int32(0), 8), min(width - 16, s + 992)  # Then the lanes could overflow.
        while s + 32 <= stop:
            left, right = load(rows, row + s, 16), load(rows, row + s + 16, 16)
            first = first + paired_products(convert(left, np.int16), load(values, center + s, 16))
            second = second + paired_products(convert(right, np.int16), load(values, center + s + 16, 16))
            s += 32
        if s < stop:
            left = convert(load(rows, row + s, 16), np.int16)
            second = second + paired_products(left, load(values, center + s, 16))
            s += 16
        total += lane_sum(convert(first + second, np.int64))
        if s >= width - 16:
            return np.float64(total)
        first = splat(np.int32(0), 8)


def _rough_squared(rows: Any, i: int, row_squares: Any, values: Any, squares: Any, j: int) -> float:
    raise NotImplementedError("compiled code only")


@overload(
    _rough_squared, jit_options={"forceinline": True, "_nrt": False, "error_model": "numpy"}, strict=False
)
def _choose_rough_squared(rows: Any, i: Any, row_squares: Any, values: Any, squares: Any, j: Any) -> Any:
    real = np.float32 if values.dtype == types.float32 else np.float64

    def in_integers(rows: Any, i: Any, row_squares: Any, values: Any, squares: Any, j: Any) -> Any:
        return max(
            0.0, row_squares[i] + squares[j] - _fixed_point_product(rows, i, values, j) * (2 / FIXED_POINT)
        )

    def in_floats(rows: Any, i: Any, row_squares: Any, values: Any, squares: Any, j: Any) -> Any:
        d = rows.shape[1]
        total = splat(real(0), 32)
        for s in range(0, d - 31, 32):
            gap = convert(load(rows, i * d + s, 32), real) - load(values, j * d + s, 32)
            total = multiply_add(gap, gap, total)
        rest = real(0)
        for s in range(d - d % 32, d):
            rest += (real(rows[i, s]) - values[j, s]) ** 2
        return np.float64(lane_sum(total) + rest)

    return in_integers if values.dtype == types.int16 else in_floats


@inline
def _rough(rows: np.ndarray, i: int, row_squares: np.ndarray, rough: RoughCenters, j: int) -> float:
    return np.sqrt(_rough_squared(rows, i, row_squares, rough.values, rough.squares, j)) * rough.scale


@inline
def _pair(pairs: np.ndarray, i: int, p: int) -> Any:
    return reinterpret(splat(pairs[i, p], GROUP), np.int16)


@inline
def _group_bounds(pairs: np.ndarray, i: int, table: np.ndarray, group: int) -> Any:
    """Return the squared distances from row i's sketch to those of a group."""
    n_pairs = pairs.shape[1]
    total = splat(np.int32(0), GROUP)
    for p in range(0, n_pairs, 4):
        at = (group * n_pairs + p) * 32
        a, b = load(table, at, 32) - _pair(pairs, i, p), load(table, at + 32, 32) - _pair(pairs, i, p + 1)
        c, d = (
            load(table, at + 64, 32) - _pair(pairs, i, p + 2),
            load(table, at + 96, 32) - _pair(pairs, i, p + 3),
        )
        total = (
            total
            + paired_products(a, a)
            + paired_products(b, b)
            + paired_products(c, c)
            + paired_products(d, d)
        )
    return total


@inline
def _box_bounds(pairs: np.ndarray, i: int, sketched: SketchedCenters, shelf: int) -> Any:
    """Return the squared distances from row i's sketch to the boxes of GROUP groups."""
    total = splat(np.int32(0), GROUP)
    for p in range(BOX_PAIRS):
        at, x = (shelf * BOX_PAIRS + p) * 32, _pair(pairs, i, p)
        gap = x - minimum(maximum(x, load(sketched.low, at, 32)), load(sketched.high, at, 32))
        total = total + paired_products(gap, gap)
    return total


@inline
def _first(count: int) -> Any:
    """Return a mask of the lanes that are in use when `count` items are left."""
    return np.uint64((1 << min(count, GROUP)) - 1)


@inline
def _limit(reach: float) -> Any:
    return np.int32(min(reach * reach + 1, _FAR)) if reach < _FAR else np.int32(_FAR)


@inline
def _least_lane(bounds: Any) -> Any:
    least = lane_min(bounds)
    return least, lowest_bit(at_most(bounds, splat(least, GROUP)))


@inline
def _guess(pairs: np.ndarray, i: int, sketched: SketchedCenters) -> int:
    """Return the centre with the nearest sketch in the group with the nearest box."""
    best, group = np.int32(_FAR), 0
    for shelf in range(len(sketched.low)):
        least, lane = _least_lane(_box_bounds(pairs, i, sketched, shelf))
        if least < best:
            best, group = least, shelf * GROUP + lane
    return sketched.members[group * GROUP + _least_lane(_group_bounds(pairs, i, sketched.table, group))[1]]


@inline
def _shortlist(
    pairs: np.ndarray,
    i: int,
    own: int,
    limit: Any,
    sketched: SketchedCenters,
    hits: np.ndarray,
    bounds: np.ndarray,
) -> tuple[int, float]:
    """List the groups, with lane masks, of the other centres whose sketch lies within `limit`.

    Return their number and the least squared bound of all centres left out.
    """
    k, n_groups, place = len(sketched.places), len(sketched.table), sketched.places[own]
    within, beyond = splat(limit, GROUP), splat(np.int32(limit + 1), GROUP)
    excess, n_hits = (
        splat(np.uint32(_FAR), GROUP),
        0,
    )  # Unsigned, a bound within the limit wraps to a large one.
    for shelf in range(len(sketched.low)):
        boxes = _box_bounds(pairs, i, sketched, shelf)
        excess = minimum(excess, reinterpret(boxes - beyond, np.uint32))
        near = at_most(boxes, within) & _first(n_groups - shelf * GROUP)
        while near:
            group = shelf * GROUP + lowest_bit(near)
            near &= near - np.uint64(1)
            squared = _group_bounds(pairs, i, sketched.table, group)
            excess = minimum(excess, reinterpret(squared - beyond, np.uint32))
            own_lane = np.uint64(np.int64(place >> 4 == group) << (place & 15))
            lanes = at_most(squared, within) & _first(k - group * GROUP) & ~own_lane
            store(bounds, n_hits * GROUP, squared)
            hits[n_hits] = group << GROUP | np.int64(lanes)
            n_hits += lanes != 0
    return n_hits, np.float64(lane_min(excess)) + limit


@lean_kernel
def _settle(
    rows: np.ndarray, i: int, centers: np.ndarray, best: int, members: np.ndarray, hits: np.ndarray
) -> int:
    least = _exact(rows, i, centers, best)
    for hit in hits:
        for lane in range(GROUP):
            if hit >> lane & 1:
                j = members[(hit >> GROUP) * GROUP + lane]
                squared = _exact(rows, i, centers, j)
                if squared < least or (squared == least and j < best):
                    best, least = j, squared
    return best


@lean_kernel
def find_nearest(
    rows: np.ndarray,
    centers: np.ndarray,
    rough: RoughCenters,
    sketched: SketchedCenters,
    drift: np.ndarray,
    state: RowState,
    allowance: float,
    active: np.ndarray,
    hits: np.ndarray,
    bounds: np.ndarray,
) -> int:
    """Update `state` for new centres, and return the number of rows done.

    `drift` (k, 2) is how far each centre, and the fastest of the others, has moved since `state`
    was last updated. We stop early once rows need more than `allowance` full distances each.
    `active` (BATCH,) and `hits` (groups + 1,), int64, and `bounds` (groups + 1, GROUP) are scratch.
    """
    pairs, labels, upper, lower = state.pairs, state.labels, state.upper, state.lower
    grow, shrink, error = 1 + rough.relative, 1 - rough.relative, rough.absolute
    n, d = rows.shape
    line, spent = 64 // rows.itemsize, 0
    for first in range(0, n, BATCH):
        n_active = 0
        for i in range(first, min(first + BATCH, n)):
            if labels[i] < 0:
                labels[i] = _guess(pairs, i, sketched)
            upper[i] = (upper[i] + drift[labels[i], 0]) * _UP
            lower[i] = (lower[i] - drift[labels[i], 1]) * _DOWN
            active[n_active] = i
            n_active += not upper[i] < lower[i]

        for turn in range(n_active):
            i = active[turn]
            ahead = active[min(turn + 3, n_active - 1)] * d
            for s in range(0, min(d, 16 * line), line):
                prefetch(rows, ahead + s)
            if spent > allowance * (i + 32):
                return i
            own = labels[i]
            least = _rough(rows, i, state.squares, rough, own)
            reach = least * grow + error
            if reach < lower[i]:
                upper[i] = reach * _UP
                continue
            slack = state.slack[i] + sketched.slack
            limit = _limit(reach + slack)
            n_hits, left_out = _shortlist(pairs, i, own, limit, sketched, hits, bounds)
            best, second = own, np.inf
            for hit in range(n_hits):
                group, lanes = hits[hit] >> GROUP, np.uint64(hits[hit] & 0xFFFF)
                while lanes:
                    lane = lowest_bit(lanes)
                    lanes &= lanes - np.uint64(1)
                    if bounds[hit, lane] > limit:
                        left_out = min(left_out, bounds[hit, lane])
                        continue
                    j = sketched.members[group * GROUP + lane]
                    distance = _rough(rows, i, state.squares, rough, j)
                    spent += 1
                    second = min(second, max(least, distance))
                    if distance < least:
                        best, least = j, distance
                        reach = least * grow + error
                        limit = _limit(reach + slack)
            second = second * shrink - error
            if second > reach:
                labels[i], upper[i] = best, reach * _UP
                lower[i] = min(second, np.sqrt(left_out) - slack, 1e5) * _DOWN
            else:
                labels[i] = _settle(rows, i, centers, own, sketched.members, hits[:n_hits])
                upper[i], lower[i] = np.inf, 0
    return n


@lean_kernel
def pick_nearest(
    rows: np.ndarray,
    centers: np.ndarray,
    scores: np.ndarray,
    offsets: np.ndarray,
    margins: np.ndarray,
    row_margins: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Label rows from float32 matrix products, where sketches prune too little.

    scores[i, j] + offsets[j], plus a constant of the row, is at most the squared distance and short
    of it by at most margins[j] + row_margins[i]. Its columns are padded to a multiple of GROUP.
    """
    k, width = len(centers), scores.shape[1]
    for i in range(len(rows)):
        lows = splat(np.float32(np.inf), GROUP)
        for s in range(0, width, GROUP):
            low = load(scores, i * width + s, GROUP) + load(offsets, s, GROUP)
            lows = minimum(lows, low + load(margins, s, GROUP))
        reach = splat(np.float32(lane_min(lows) + row_margins[i]), GROUP)
        doubtful = not row_margins[i] < 1e25  # The products may have overflowed.
        best, least = -1, -1.0
        for s in range(0, width, GROUP):
            lanes = at_most(load(scores, i * width + s, GROUP) + load(offsets, s, GROUP), reach)
            lanes = _first(k - s) & (np.uint64(0xFFFF) if doubtful else lanes)
            while lanes:
                j = s + lowest_bit(lanes)
                lanes &= lanes - np.uint64(1)
                if best < 0:
                    best = j
                    continue
                if least < 0:
                    least = _exact(rows, i, centers, best)
                squared = _exact(rows, i, centers, j)
                if squared < least:
                    best, least = j, squared
        labels[i] = best


@lean_kernel
def measure(rows: np.ndarray, centers: np.ndarray, labels: np.ndarray, squared: np.ndarray) -> None:
    """Fill `squared` with each row's squared distance to its centre."""
    for i in range(len(rows)):
        squared[i] = _exact(rows, i, centers, labels[i])


@lean_kernel
def square_rows(rows: np.ndarray, squares: np.ndarray) -> None:
    """Fill `squares` with the squared lengths of uint8 rows."""
    d = rows.shape[1]
    for i in range(len(rows)):
        total = 0
        for first in range(0, d - 15, 16384):
            lanes = splat(np.int32(0), 8)
            for s in range(first, min(first + 16384, d - 15), 16):
                values = convert(load(rows, i * d + s, 16), np.int16)
                lanes = lanes + paired_products(values, values)
            total += lane_sum(lanes)
        for s in range(d - d % 16, d):
            total += np.int64(rows[i, s]) ** 2
        squares[i] = total


@lean_kernel
def find_closer(
    rows: np.ndarray,
    state: RowState,
    squared: np.ndarray,
    rough: RoughCenters,
    table: np.ndarray,
    slack: float,
    found: np.ndarray,
    found_squared: np.ndarray,
) -> int:
    """List the (row, candidate) pairs whose rough squared distance is below the row's `squared`.

    The candidates are `rough`, with sketches `table` that rounding has moved by `slack`.
    Fill `found` (2, capacity) and `found_squared`, and return their length.
    """
    k, count, d = len(rough.values), 0, rows.shape[1]
    for i in range(len(rows)):
        reach = np.sqrt(squared[i]) * rough.scale * (1 + rough.relative) + rough.absolute
        within = splat(_limit(reach + state.slack[i] + slack), GROUP)
        for group in range(len(table)):
            lanes = at_most(_group_bounds(state.pairs, i, table, group), within) & _first(k - group * GROUP)
            while lanes:
                found[0, count], found[1, count] = i, group * GROUP + lowest_bit(lanes)
                lanes &= lanes - np.uint64(1)
                count += 1
    kept, line = 0, 64 // rows.itemsize
    for turn in range(count):
        i, j, ahead = found[0, turn], found[1, turn], found[0, min(turn + 4, count - 1)] * d
        for s in range(0, min(d, 16 * line), line):
            prefetch(rows, ahead + s)
        found_squared[kept] = _rough_squared(rows, i, state.squares, rough.values, rough.squares, j)
        found[0, kept], found[1, kept] = i, j
        kept += found_squared[kept] < squared[i]
    return kept


@lean_kernel
def find_two_nearest(
    rows: np.ndarray,
    row_squares: np.ndarray,
    chosen: np.ndarray,
    rough: RoughCenters,
    absent: int,
    labels: np.ndarray,
    squared: np.ndarray,
) -> None:
    """Set `labels` and `squared`, both (2, n), of the `chosen` rows, by rough distance to all but `absent`."""
    for i in chosen:
        labels[:, i], squared[:, i] = -1, np.inf
        for j in range(len(rough.values)):
            distance = _rough_squared(rows, i, row_squares, rough.values, rough.squares, j)
            if j == absent or distance >= squared[1, i]:
                continue
            labels[1, i], squared[1, i] = j, distance
            if distance < squared[0, i]:
                labels[1, i], squared[1, i] = labels[0, i], squared[0, i]
                labels[0, i], squared[0, i] = j, distance


@lean_kernel
def round_centers(centers: np.ndarray, values: np.ndarray, squares: np.ndarray) -> None:
    """Fill zeroed int16 `values` and their `squares` from centres in [0, 255], for `RoughCenters`."""
    d, width = centers.shape[1], values.shape[1]
    for j in range(len(centers)):
        center, rounded, total = centers[j], values[j], 0
        for s in range(width - 16):
            rounded[s] = np.int32(center[s] * FIXED_POINT + 0.5)
        for s in range(width - 16, d):
            rounded[s + width - d] = np.int32(center[s] * FIXED_POINT + 0.5)
        for s in range(width):
            total += np.int64(rounded[s]) ** 2
        squares[j] = total / FIXED_POINT**2
