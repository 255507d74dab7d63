"""Tables of losses from rows to centres, with the same bits on every processor.

Each entry is summed value by value, and no product is fused with a sum. Centres lie side by side in
the lanes of a vector, as `in_lanes` lays them out, so the width of the processor's vectors plays no part.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from distfrag._neighbours.kernels.distances import prefetch_row
from distfrag._runtime.kernels.buffers import aligned_zeros
from distfrag._runtime.kernels.jit import inline, kernel, lean_kernel
from distfrag._runtime.kernels.simd import Vector, convert, load, splat, store

DISTANCE_LANES = 16
_TILE_VALUES = 1 << 15  # Of the rows that meet all centres while they are in cache.


class TwoNearest(NamedTuple):
    """Each row's two nearest centres. If there is only one, it is also the second, at an infinite loss."""

    labels: np.ndarray
    losses: np.ndarray
    second_labels: np.ndarray
    second_losses: np.ndarray

    @classmethod
    def empty(cls, n: int) -> "TwoNearest":
        return cls(np.empty(n, np.int32), np.empty(n), np.empty(n, np.int32), np.empty(n))


def in_lanes(centers: np.ndarray, lanes: int, dtype: DTypeLike = np.float64) -> np.ndarray:
    """Lay centres (k, d) out as (groups, d, lanes). Zeros fill the last group."""
    k, d = centers.shape
    packed, whole = aligned_zeros((-(-k // lanes), d, lanes), dtype), k // lanes
    packed[:whole] = centers[: whole * lanes].reshape(whole, lanes, d).swapaxes(1, 2)
    packed[whole:, :, : k % lanes] = centers[whole * lanes :].T
    return packed


@inline
def _four_rows(first: int, n: int) -> tuple[int, int, int, int]:
    """Four sums at a time hide the delay of an addition. Past the end, the last row is done again."""
    return first, min(first + 1, n - 1), min(first + 2, n - 1), min(first + 3, n - 1)


@inline
def _add_squared_gap(total: Vector, values: Vector, value: float) -> Vector:
    gap = values - splat(value, DISTANCE_LANES)
    return total + gap * gap


@inline
def gather_tile(values: np.ndarray, numbers: np.ndarray, rows: np.ndarray) -> None:
    d = values.shape[1]
    for at in range(len(numbers)):
        first = numbers[at] * d
        prefetch_row(values, numbers[min(at + 2, len(numbers) - 1)])
        for s in range(0, d - 15, 16):
            store(rows, at * d + s, convert(load(values, first + s, 16), rows.dtype.type))
        for s in range(d - d % 16, d):
            store(rows, at * d + s, convert(load(values, first + s, 1), rows.dtype.type))


@inline
def fill_tile(rows: np.ndarray, centers: np.ndarray, table: np.ndarray) -> None:
    (n, width), d = table.shape, rows.shape[1]
    for group in range(len(centers)):
        for first in range(0, n, 4):
            a, b, c, e = _four_rows(first, n)
            sum_a = sum_b = sum_c = sum_e = splat(rows.dtype.type(0), DISTANCE_LANES)
            for s in range(d):
                values = load(centers, (group * d + s) * DISTANCE_LANES, DISTANCE_LANES)
                sum_a = _add_squared_gap(sum_a, values, rows[a, s])
                sum_b = _add_squared_gap(sum_b, values, rows[b, s])
                sum_c = _add_squared_gap(sum_c, values, rows[c, s])
                sum_e = _add_squared_gap(sum_e, values, rows[e, s])
            column = group * DISTANCE_LANES
            store(table, a * width + column, sum_a)
            store(table, b * width + column, sum_b)
            store(table, c * width + column, sum_c)
            store(table, e * width + column, sum_e)


@lean_kernel
def tile_rows(n_values: int) -> int:
    return 4 * min(max(4, _TILE_VALUES // 4 // n_values), 64)


@kernel
def _fill_squared_table(values: np.ndarray, centers: np.ndarray, table: np.ndarray) -> None:
    size, numbers = tile_rows(values.shape[1]), np.arange(len(values))
    tile = np.empty((min(size, len(values)), values.shape[1]), table.dtype)
    for first in range(0, len(values), size):
        gather_tile(values, numbers[first : first + size], tile)
        fill_tile(tile, centers, table[first : first + size])


def squared_table(packed: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the squared distances from rows `as_stored` to centres `in_lanes`, followed by spare columns."""
    table = np.empty((len(values), len(packed) * DISTANCE_LANES), packed.dtype)
    _fill_squared_table(values, packed, table)
    return table


@lean_kernel
def note_two_nearest(table: np.ndarray, rows: np.ndarray, centers: np.ndarray, found: TwoNearest) -> None:
    """Search a table of the rows and centres with these numbers. Ties go to the first."""
    for at in range(len(rows)):
        label, least, second_label, second = 0, np.inf, 0, np.inf
        for j in range(len(centers)):
            loss = np.float64(table[at, j])
            second_label = label if loss < least else j if loss < second else second_label
            label, second, least = (
                j if loss < least else label,
                min(max(loss, least), second),
                min(least, loss),
            )
        i = rows[at]
        found.losses[i], found.second_losses[i] = least, second
        found.labels[i] = centers[label] if len(centers) else 0
        found.second_labels[i] = centers[second_label] if len(centers) else 0


def two_nearest(table: np.ndarray, k: int) -> TwoNearest:
    """Search the first k columns of a table."""
    found = TwoNearest.empty(len(table))
    note_two_nearest(table, np.arange(len(table)), np.arange(k), found)
    return found
