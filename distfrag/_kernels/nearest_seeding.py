"""Distances from the rows of a seeding sample to candidate centres."""

import numpy as np

from distfrag._kernels.jit import lean_kernel
from distfrag._kernels.nearest_bounds import GROUP, RowState, first_lanes, group_bounds, squared_limit
from distfrag._kernels.nearest_distances import RoughCenters, rough_squared
from distfrag._kernels.simd import at_most, lowest_bit, prefetch, splat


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
        within = splat(squared_limit(reach + state.slack[i] + slack), GROUP)
        for group in range(len(table)):
            lanes = at_most(group_bounds(state, i, table, group), within) & first_lanes(k - group * GROUP)
            while lanes:
                found[0, count], found[1, count] = i, group * GROUP + lowest_bit(lanes)
                lanes &= lanes - np.uint64(1)
                count += 1
    kept, line = 0, 64 // rows.itemsize
    for turn in range(count):
        i, j, ahead = found[0, turn], found[1, turn], found[0, min(turn + 4, count - 1)] * d
        for s in range(0, min(d, 16 * line), line):
            prefetch(rows, ahead + s)
        found_squared[kept] = rough_squared(rows, i, state.squares, rough.values, rough.squares, j)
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
    """Set `labels` and `squared`, both (2, n), of the `chosen` rows, among all centres but `absent`."""
    for i in chosen:
        labels[:, i], squared[:, i] = -1, np.inf
        for j in range(len(rough.values)):
            distance = rough_squared(rows, i, row_squares, rough.values, rough.squares, j)
            if j == absent or distance >= squared[1, i]:
                continue
            labels[1, i], squared[1, i] = j, distance
            if distance < squared[0, i]:
                labels[1, i], squared[1, i] = labels[0, i], squared[0, i]
                labels[0, i], squared[0, i] = j, distance
