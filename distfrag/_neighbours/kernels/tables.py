"""Tables of losses from rows to centres, with the same bits on every processor.

Each entry is summed value by value, and no product is fused with a sum. Centres lie side by side in
the lanes of a vector, as `in_lanes` lays them out, so the width of the processor's vectors plays no part.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from distfrag._runtime.kernels.buffers import aligned_zeros
from distfrag._runtime.kernels.jit import inline, lean_kernel
from distfrag._runtime.kernels.simd import Vector, load, splat, store

DISTANCE_LANES = 16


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


@lean_kernel
def fill_squared_distances(rows: np.ndarray, centers: np.ndarray, table: np.ndarray) -> None:
    """Fill `table` (n, groups * lanes) for centres `in_lanes`. All three have one floating type."""
    (n, d), width = rows.shape, table.shape[1]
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


def squared_table(packed: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the squared distances to centres `in_lanes`, in their type, followed by spare columns."""
    table = np.empty((len(rows), len(packed) * DISTANCE_LANES), packed.dtype)
    fill_squared_distances(np.asarray(rows, packed.dtype), packed, table)
    return table


@lean_kernel
def _find_two_nearest(table: np.ndarray, k: int, found: TwoNearest) -> None:
    for i in range(len(table)):
        label, least, second_label, second = 0, np.inf, 0, np.inf
        for j in range(k):
            loss = np.float64(table[i, j])
            second_label = label if loss < least else j if loss < second else second_label
            label, second, least = (
                j if loss < least else label,
                min(max(loss, least), second),
                min(least, loss),
            )
        found.labels[i], found.losses[i] = label, least
        found.second_labels[i], found.second_losses[i] = second_label, second


def two_nearest(table: np.ndarray, k: int) -> TwoNearest:
    """Search the first k columns of a table. Ties go to the first."""
    found = TwoNearest.empty(len(table))
    _find_two_nearest(table, k, found)
    return found
