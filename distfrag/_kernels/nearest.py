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
BATCH = 64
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

    table: np.ndarray  # (groups, 1 + m / 2, GROUP, 2) int16: int32 squared lengths, then -2 x the sketches
    members: np.ndarray  # (groups * GROUP,) the centre in each place
    in_use: np.ndarray  # (groups,) uint64: a mask of each group's places that are not padding
    places: np.ndarray  # (k,) the place of each centre
    low: np.ndarray  # (groups / GROUP, BOX_PAIRS, GROUP, 2) int16: corners of the groups' boxes
    high: np.ndarray
    slack: float


class RowState(NamedTuple):
    """What is known of each row of a block."""

    pairs: np.ndarray  # (n, m / 2) int32: the sketches, two coordinates to a word
    lengths: np.ndarray  # (n,) int32: their squared lengths
    slack: np.ndarray  # (n,) float32
    squares: np.ndarray  # (n,) squared lengths, for 8-bit rows only
    labels: np.ndarray  # (n,) int32; -1 if there is no guess
    upper: np.ndarray  # (n,) float32: at least the distance to the row's centre
    lower: np.ndarray  # (n,) float32: at most the distance to any other


class Scratch(NamedTuple):
    """Room for `find_nearest`, which takes a batch of rows through one short loop after another."""

    active: np.ndarray
    entries: np.ndarray
    items: np.ndarray
    excess: np.ndarray
    limits: np.ndarray
    places: np.ndarray
    least: np.ndarray
    second: np.ndarray
    left_out: np.ndarray
    slack: np.ndarray


def scratch_for(n_rows: int, sketched: SketchedCenters) -> Scratch:
    lists = (
        np.empty(size + 1, np.int64)
        for size in (n_rows, BATCH * len(sketched.table), BATCH * len(sketched.members))
    )
    return Scratch(
        *lists, np.empty(BATCH * GROUP, np.uint32), *np.zeros((2, BATCH), np.int32), *np.zeros((4, BATCH))
    )


@inline
def _at(index: int) -> int:
    """Tell the compiler that an index is not negative, which saves it a test at each use."""
    return np.int64(np.uint32(index))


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
def _pair(pairs: np.ndarray, i: int, p: int) -> Any:
    return reinterpret(splat(pairs[i, _at(p)], GROUP), np.int16)


@inline
def _group_bounds(state: RowState, i: int, table: np.ndarray, group: int) -> Any:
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
    squared = reach * reach + 1
    return np.int32(squared if squared < _FAR else _FAR)


@inline
def _least_lane(bounds: Any) -> Any:
    least = lane_min(bounds)
    return least, lowest_bit(at_most(bounds, splat(least, GROUP)))


@inline
def _guess(state: RowState, i: int, sketched: SketchedCenters) -> int:
    """Return the centre with the nearest sketch in the group with the nearest box."""
    best, group = np.int32(_FAR), 0
    for shelf in range(len(sketched.low)):
        least, lane = _least_lane(_box_bounds(state.pairs, i, sketched, shelf))
        if least < best:
            best, group = least, shelf * GROUP + lane
    return sketched.members[group * GROUP + _least_lane(_group_bounds(state, i, sketched.table, group))[1]]


@inline
def _entry(turn: int, number: int, lanes: Any) -> int:
    """Pack a row of the batch, a shelf or group, and a mask of its lanes into one word."""
    return number << 32 | turn << GROUP | np.int64(lanes)


@inline
def _list_lanes(entries: np.ndarray, n_entries: int, items: np.ndarray) -> int:
    """List every lane of `entries`, which are used up, as (number * GROUP + lane) * BATCH + row.

    Sweeps take one lane off each entry, so that no branch is hard to predict.
    """
    n_left = n_items = 0
    for at in range(n_entries):
        entries[_at(n_left)] = entry = entries[at]
        n_left += entry & 0xFFFF != 0
    while n_left:
        n_swept, n_left = n_left, 0
        for at in range(n_swept):
            entry = entries[at]
            items[_at(n_items + at)] = ((entry >> 32) * GROUP + lowest_bit(entry)) * BATCH + (
                entry >> GROUP
            ) % BATCH
            entries[_at(n_left)] = rest = entry & (entry - 1)
            n_left += rest & 0xFFFF != 0
        n_items += n_swept
    return n_items


@inline
def _drop_settled(state: RowState, drift: np.ndarray, sketched: SketchedCenters, active: np.ndarray) -> int:
    """Loosen the rows' bounds by the centres' drift, and list the rows whose bounds now overlap."""
    labels, upper, lower, n_active = state.labels, state.upper, state.lower, 0
    for i in range(len(labels)):
        if labels[i] < 0:
            labels[i] = _guess(state, i, sketched)
        upper[i] = (upper[i] + drift[_at(labels[i]), 0]) * _UP
        lower[i] = (lower[i] - drift[_at(labels[i]), 1]) * _DOWN
    for i in range(len(labels)):
        active[_at(n_active)] = i
        n_active += not upper[i] < lower[i]
    return n_active


@inline
def _shortlist(
    rows: np.ndarray, batch: np.ndarray, state: RowState, sketched: SketchedCenters, work: Scratch
) -> int:
    """List in work.items the places of the other centres whose sketches lie within each row's limit."""
    entries, items, excess, n_shelves = work.entries, work.items, work.excess, len(sketched.low)
    for shelf in range(n_shelves):
        in_use = _first(len(sketched.table) - shelf * GROUP)
        for turn in range(len(batch)):
            within, boxes = (
                splat(work.limits[turn], GROUP),
                _box_bounds(state.pairs, _at(batch[turn]), sketched, shelf),
            )
            store(excess, turn * GROUP, minimum(load(excess, turn * GROUP, GROUP), _excess(boxes, within)))
            entries[_at(shelf * len(batch) + turn)] = _entry(turn, shelf, at_most(boxes, within) & in_use)
    n_groups = _list_lanes(entries, n_shelves * len(batch), items)
    # Fetch the next rows meanwhile, unless so few are active that most would be fetched in vain.
    ahead, line = (batch[-1] + 1) * rows.shape[1], 64 // rows.itemsize * (batch[-1] - batch[0] < 2 * BATCH)
    for at in range(n_groups):
        prefetch(rows, ahead + 2 * at * line)
        prefetch(rows, ahead + 2 * at * line + line)
        group, turn = _at(items[at] // BATCH), items[at] % BATCH
        within, bounds = (
            splat(work.limits[turn], GROUP),
            _group_bounds(state, _at(batch[turn]), sketched.table, group),
        )
        store(excess, turn * GROUP, minimum(load(excess, turn * GROUP, GROUP), _excess(bounds, within)))
        place = work.places[turn]
        own_lane = np.uint64(np.int64(place >> 4 == group) << (place & 15))
        entries[at] = _entry(turn, group, at_most(bounds, within) & sketched.in_use[group] & ~own_lane)
    return _list_lanes(entries, n_groups, items)


@inline
def _excess(bounds: Any, limit: Any) -> Any:
    """Return by how much bounds pass the limit. Unsigned, those that do not wrap round to be large."""
    return reinterpret(bounds - limit - splat(np.int32(1), GROUP), np.uint32)


@lean_kernel
def _settle(
    rows: np.ndarray,
    i: int,
    centers: np.ndarray,
    state: RowState,
    table: np.ndarray,
    members: np.ndarray,
    limit: Any,
) -> int:
    """Return the nearest, by exact distance, of the centres whose sketches lie within `limit`."""
    best, least = -1, np.inf
    for group in range(len(table)):
        lanes = at_most(_group_bounds(state, i, table, group), splat(limit, GROUP))
        while lanes:
            j = members[group * GROUP + lowest_bit(lanes)]
            lanes &= lanes - np.uint64(1)
            squared = _exact(rows, i, centers, j)
            if best < 0 or squared < least or (squared == least and j < best):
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
    work: Scratch,
) -> int:
    """Update `state` for new centres, and return the number of rows done.

    `drift` (k, 2) is how far each centre, and the fastest of the others, has moved since `state`
    was last updated. We stop early once rows need more than `allowance` full distances each.
    """
    labels, least, second = state.labels, work.least, work.second
    grow, shrink = (1 + rough.relative) * rough.scale, (1 - rough.relative) * rough.scale
    active, spent = work.active[: _drop_settled(state, drift, sketched, work.active)], 0
    for first in range(0, len(active), BATCH):
        batch = active[first : first + BATCH]
        for turn in range(len(batch)):
            i = _at(batch[turn])
            least[turn] = _rough_squared(rows, i, state.squares, rough.values, rough.squares, _at(labels[i]))
        for turn in range(len(batch)):
            i = _at(batch[turn])
            work.places[turn], work.slack[turn] = (
                sketched.places[_at(labels[i])],
                state.slack[i] + sketched.slack,
            )
            store(work.excess, turn * GROUP, splat(np.uint32(_FAR), GROUP))
        for turn in range(BATCH):
            work.limits[turn] = _limit(np.sqrt(least[turn]) * grow + rough.absolute + work.slack[turn])
            second[turn] = np.inf

        n_items = _shortlist(rows, batch, state, sketched, work)
        spent += n_items
        if spent > allowance * (batch[-1] + 1):
            return batch[0]
        for at in range(n_items):
            turn, j = work.items[at] % BATCH, _at(sketched.members[_at(work.items[at] // BATCH)])
            i = _at(batch[turn])
            squared = _rough_squared(rows, i, state.squares, rough.values, rough.squares, j)
            labels[i] += (j - labels[i]) * (squared < least[turn])
            second[turn] = min(second[turn], max(least[turn], squared))
            least[turn] = min(least[turn], squared)

        for turn in range(len(batch)):
            work.left_out[turn] = (
                np.float64(lane_min(load(work.excess, turn * GROUP, GROUP))) + work.limits[turn]
            )
        for turn in range(BATCH):
            least[turn] = np.sqrt(least[turn]) * grow + rough.absolute
            second[turn] = np.sqrt(second[turn]) * shrink - rough.absolute
            work.left_out[turn] = np.sqrt(work.left_out[turn]) - work.slack[turn]
        for turn in range(len(batch)):
            i = _at(batch[turn])
            state.upper[i], state.lower[i] = least[turn] * _UP, min(second[turn], work.left_out[turn]) * _DOWN
            if not second[turn] > least[turn]:
                limit = work.limits[turn]
                labels[i] = _settle(rows, i, centers, state, sketched.table, sketched.members, limit)
                state.upper[i], state.lower[i] = np.inf, 0
    return len(rows)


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
        for line in range(min(rows.shape[1] * rows.itemsize, 1024) >> 6):
            prefetch(rows, (i + 4) * rows.shape[1] + line * (64 // rows.itemsize))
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
            lanes = at_most(_group_bounds(state, i, table, group), within) & _first(k - group * GROUP)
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
