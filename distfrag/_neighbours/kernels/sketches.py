"""The exact nearest centre of each row, found with few full distances.

The answer is defined by `exact_squared`: float64, in one fixed order, ties to the smallest number. All
else is a filter with a margin. In order of cost: bounds kept from the last step (Hamerly 2010),
boxes around groups of centres' sketches, the sketches themselves, and a rough full distance.
"""

from typing import NamedTuple

import numpy as np

from distfrag._neighbours.kernels.bounds import (
    FAR,
    GROUP,
    SketchedCenters,
    SketchedRows,
    box_bounds,
    first_lanes,
    group_bounds,
    squared_limit,
    unsigned,
)
from distfrag._neighbours.kernels.distances import (
    FullRows,
    RoughCenters,
    exact_squared,
    factor_of,
    rough_squared,
)
from distfrag._runtime.kernels.buffers import aligned_zeros
from distfrag._runtime.kernels.jit import inline, lean_kernel
from distfrag._runtime.kernels.simd import (
    Vector,
    at_most,
    lane_min,
    load,
    lowest_bit,
    minimum,
    prefetch,
    reinterpret,
    splat,
    store,
)

BATCH = 64
_UP, _DOWN = 1 + 2.0**-22, 1 - 2.0**-22  # Cover the rounding of a bound to float32.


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


def scratch_for(n_rows: int, n_groups: int) -> Scratch:
    sizes = n_rows, BATCH * n_groups, BATCH * n_groups * GROUP
    lists = [np.empty(size + 1, np.int64) for size in sizes]
    excess = aligned_zeros((BATCH * GROUP,), np.uint32)
    return Scratch._make([*lists, excess, *np.zeros((2, BATCH), np.int32), *np.zeros((4, BATCH))])


@inline
def _least_lane(bounds: Vector) -> tuple[np.int32, int]:
    least = lane_min(bounds)
    return least, lowest_bit(at_most(bounds, splat(least, GROUP)))


@inline
def _guess(state: SketchedRows, i: int, sketched: SketchedCenters) -> int:
    """Return the centre with the nearest sketch in the group with the nearest box."""
    best, group = np.int32(FAR), 0
    for bundle in range(len(sketched.low)):
        least, lane = _least_lane(box_bounds(state.pairs, i, sketched, bundle))
        if least < best:
            best, group = least, bundle * GROUP + lane
    return sketched.members[group * GROUP + _least_lane(group_bounds(state, i, sketched.table, group))[1]]


@inline
def _entry(turn: int, number: int, lanes: np.uint64) -> np.int64:
    """Pack a row of the batch, a bundle or group, and a mask of its lanes into one word."""
    return number << 32 | turn << GROUP | np.int64(lanes)


@inline
def _list_lanes(entries: np.ndarray, n_entries: int, items: np.ndarray) -> int:
    """List every lane of `entries`, which are used up, as (number * GROUP + lane) * BATCH + row.

    Each round takes one lane off every entry, so that no branch is hard to predict.
    """
    n_left = n_items = 0
    for at in range(n_entries):
        entries[unsigned(n_left)] = entry = entries[at]
        n_left += entry & 0xFFFF != 0
    while n_left:
        n_swept, n_left = n_left, 0
        for at in range(n_swept):
            entry = entries[at]
            items[unsigned(n_items + at)] = ((entry >> 32) * GROUP + lowest_bit(entry)) * BATCH + (
                entry >> GROUP
            ) % BATCH
            entries[unsigned(n_left)] = rest = entry & (entry - 1)
            n_left += rest & 0xFFFF != 0
        n_items += n_swept
    return n_items


@inline
def _drop_settled(
    state: SketchedRows, drift: np.ndarray, sketched: SketchedCenters, active: np.ndarray
) -> int:
    """Loosen the rows' bounds by the centres' drift, and list the rows whose bounds now overlap."""
    labels, upper, lower, n_active = state.labels, state.upper, state.lower, 0
    fastest, most, next_most = 0, 0.0, 0.0
    for j in range(len(drift)):
        fastest = j if drift[j] > most else fastest
        most, next_most = max(most, drift[j]), max(next_most, min(most, drift[j]))
    for i in range(len(labels)):
        if labels[i] < 0:
            labels[i] = _guess(state, i, sketched)
        upper[i] = (upper[i] + drift[unsigned(labels[i])]) * _UP
        lower[i] = (lower[i] - (next_most if labels[i] == fastest else most)) * _DOWN
    for i in range(len(labels)):
        active[unsigned(n_active)] = i
        n_active += not upper[i] < lower[i]
    return n_active


@inline
def _excess(bounds: Vector, limit: Vector) -> Vector:
    """Return by how much bounds pass the limit, unsigned: a bound within it wraps round to a large number."""
    return reinterpret(bounds - limit - splat(np.int32(1), GROUP), np.uint32)  # type: ignore[operator]


@inline
def _shortlist(
    rows: np.ndarray, batch: np.ndarray, state: SketchedRows, sketched: SketchedCenters, work: Scratch
) -> int:
    """List in work.items the places of the other centres whose sketches lie within each row's limit."""
    entries, items, excess, n_bundles = work.entries, work.items, work.excess, len(sketched.low)
    for bundle in range(n_bundles):
        in_use = first_lanes(len(sketched.table) - bundle * GROUP)
        for turn in range(len(batch)):
            within, boxes = (
                splat(work.limits[turn], GROUP),
                box_bounds(state.pairs, unsigned(batch[turn]), sketched, bundle),
            )
            store(excess, turn * GROUP, minimum(load(excess, turn * GROUP, GROUP), _excess(boxes, within)))
            entries[unsigned(bundle * len(batch) + turn)] = _entry(
                turn, bundle, at_most(boxes, within) & in_use
            )
    n_groups = _list_lanes(entries, n_bundles * len(batch), items)
    # Fetch the next rows meanwhile, unless so few are active that most would be fetched in vain.
    ahead, line = (batch[-1] + 1) * rows.shape[1], 64 // rows.itemsize * (batch[-1] - batch[0] < 2 * BATCH)
    for at in range(n_groups):
        prefetch(rows, ahead + 2 * at * line)
        prefetch(rows, ahead + 2 * at * line + line)
        group, turn = unsigned(items[at] // BATCH), items[at] % BATCH
        within, bounds = (
            splat(work.limits[turn], GROUP),
            group_bounds(state, unsigned(batch[turn]), sketched.table, group),
        )
        store(excess, turn * GROUP, minimum(load(excess, turn * GROUP, GROUP), _excess(bounds, within)))
        place = work.places[turn]
        own_lane = np.uint64(np.int64(place >> 4 == group) << (place & 15))
        entries[at] = _entry(turn, group, at_most(bounds, within) & sketched.in_use[group] & ~own_lane)
    return _list_lanes(entries, n_groups, items)


@lean_kernel
def _settle(
    rows: FullRows,
    i: int,
    centers: np.ndarray,
    state: SketchedRows,
    table: np.ndarray,
    members: np.ndarray,
    limit: np.int32,
) -> int:
    """Return the nearest, by exact distance, of the centres whose sketches lie within `limit`."""
    best, least = -1, np.inf
    for group in range(len(table)):
        lanes = at_most(group_bounds(state, i, table, group), splat(limit, GROUP))
        while lanes:
            j = members[group * GROUP + lowest_bit(lanes)]
            lanes &= lanes - np.uint64(1)
            squared = exact_squared(rows.values, i, centers, j, factor_of(rows.factors, i))
            if best < 0 or squared < least or (squared == least and j < best):
                best, least = j, squared
    return best


@lean_kernel
def find_nearest(
    rows: FullRows,
    state: SketchedRows,
    centers: np.ndarray,
    rough: RoughCenters,
    sketched: SketchedCenters,
    drift: np.ndarray,
    work: Scratch,
) -> int:
    """Update `state` for new centres, and return the number of full distances that it took.

    `drift` (k,) is how far each centre has moved since `state` was last updated.
    """
    labels, least, second = state.labels, work.least, work.second
    grow, shrink = (1 + rough.relative) * rough.scale, (1 - rough.relative) * rough.scale
    active, spent = work.active[: _drop_settled(state, drift, sketched, work.active)], 0
    for first in range(0, len(active), BATCH):
        batch = active[first : first + BATCH]
        for turn in range(len(batch)):
            i = unsigned(batch[turn])
            least[turn] = rough_squared(rows, i, rough, unsigned(labels[i]))
        for turn in range(len(batch)):
            i = unsigned(batch[turn])
            work.places[turn], work.slack[turn] = (
                sketched.places[unsigned(labels[i])],
                state.slack[i] + sketched.slack,
            )
            store(work.excess, turn * GROUP, splat(np.uint32(FAR), GROUP))
        for turn in range(BATCH):
            work.limits[turn] = squared_limit(np.sqrt(least[turn]) * grow + rough.absolute + work.slack[turn])
            second[turn] = np.inf

        n_items = _shortlist(rows.values, batch, state, sketched, work)
        spent += len(batch) + n_items
        for at in range(n_items):
            turn, j = work.items[at] % BATCH, unsigned(sketched.members[unsigned(work.items[at] // BATCH)])
            i = unsigned(batch[turn])
            squared = rough_squared(rows, i, rough, j)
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
            i = unsigned(batch[turn])
            state.upper[i], state.lower[i] = least[turn] * _UP, min(second[turn], work.left_out[turn]) * _DOWN
            if not second[turn] > least[turn]:
                limit = work.limits[turn]
                labels[i] = _settle(rows, i, centers, state, sketched.table, sketched.members, limit)
                state.upper[i], state.lower[i] = np.inf, 0
    return spent
