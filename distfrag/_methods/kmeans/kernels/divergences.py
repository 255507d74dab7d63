"""Kullback divergences, offset - <centre, logs>, with the same bits on every processor.

Sums have a fixed order, and no product is fused with one. A float32 filter rules most centres out.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from distfrag._runtime.kernels.jit import inline, kernel, lean_kernel
from distfrag._runtime.kernels.portable_math import row_total, scalar_log, split_exp
from distfrag._runtime.kernels.simd import (
    Vector,
    at_most,
    convert,
    lane_min,
    lane_sum,
    load,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    prefetch,
    splat,
    store,
)

_Four: TypeAlias = tuple[Vector, Vector, Vector, Vector]

LANES = 16
_TILE = 8  # Rows.
_ROUNDING = 2.0**-24


class Centers(NamedTuple):
    """Distributions (k, d) and their sums of q log q; and both in float32, for the filter."""

    values: np.ndarray
    offsets: np.ndarray
    rough_values: np.ndarray  # As `in_lanes` lays them out.
    rough_offsets: np.ndarray  # Infinite in the spare lanes.


class SparseLogs(NamedTuple):
    """The arrays of a CSR matrix."""

    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray


@inline
def _divergence(logs: np.ndarray, i: int, centers: Centers, j: int) -> float:
    d, lanes = logs.shape[1], splat(0.0, LANES)
    for s in range(0, d - LANES + 1, LANES):
        lanes = lanes + load(logs, i * d + s, LANES) * load(centers.values, j * d + s, LANES)
    product = lane_sum(lanes)
    for s in range(d - d % LANES, d):
        product += logs[i, s] * centers.values[j, s]
    return max(centers.offsets[j] - product, 0.0)


@lean_kernel
def fill_table(logs: np.ndarray, centers: Centers, table: np.ndarray) -> None:
    """Fill `table` (n, k)."""
    for first in range(0, len(logs), _TILE):
        for j in range(table.shape[1]):
            for i in range(first, min(first + _TILE, len(logs))):
                table[i, j] = _divergence(logs, i, centers, j)


@inline
def _round_row(logs: np.ndarray, i: int, tile: np.ndarray, row: int) -> float:
    """Copy a row into the tile, and return its least log."""
    d, lanes = logs.shape[1], splat(np.float32(0), LANES)
    for s in range(0, d - LANES + 1, LANES):
        values = convert(load(logs, i * d + s, LANES), np.float32)
        store(tile, row * d + s, values)
        lanes = minimum(lanes, values)
    least = lane_min(lanes)
    for s in range(d - d % LANES, d):
        tile[row, s] = logs[i, s]
        least = min(least, tile[row, s])
    return least


@inline
def _add_products(sums: _Four, values: Vector, tile: np.ndarray, row: int, s: int) -> _Four:
    return (
        multiply_add(values, splat(tile[row, s], LANES), sums[0]),
        multiply_add(values, splat(tile[row + 1, s], LANES), sums[1]),
        multiply_add(values, splat(tile[row + 2, s], LANES), sums[2]),
        multiply_add(values, splat(tile[row + 3, s], LANES), sums[3]),
    )


@inline
def _fill_rough(tile: np.ndarray, centers: Centers, rough: np.ndarray) -> None:
    d, width, zero = tile.shape[1], rough.shape[1], splat(np.float32(0), LANES)
    for column in range(0, width, LANES):
        upper = lower = (zero, zero, zero, zero)
        for s in range(d):
            values = load(centers.rough_values, column * d + s * LANES, LANES)
            upper, lower = _add_products(upper, values, tile, 0, s), _add_products(lower, values, tile, 4, s)
        offsets = load(centers.rough_offsets, column, LANES)
        for row in range(4):
            store(rough, row * width + column, offsets - upper[row])
            store(rough, (row + 4) * width + column, offsets - lower[row])


@inline
def _least_of_row(rough: np.ndarray, row: int) -> float:
    width = rough.shape[1]
    lanes = load(rough, row * width, LANES)
    for column in range(LANES, width, LANES):
        lanes = minimum(lanes, load(rough, row * width + column, LANES))
    return max(lane_min(lanes), np.float32(0))  # type: ignore[return-value]


@kernel
def find_nearest(logs: np.ndarray, centers: Centers, labels: np.ndarray, losses: np.ndarray) -> None:
    """Give each row the first least entry that `fill_table` would. Logs are at most 0."""
    (n, d), width = logs.shape, len(centers.rough_offsets)
    tile, rough = np.zeros((_TILE, d), np.float32), np.empty((_TILE, width), np.float32)
    least_logs, largest_offset = np.empty(_TILE), np.abs(centers.offsets).max()
    for first in range(0, n, _TILE):
        count = min(_TILE, n - first)
        for row in range(count):
            least_logs[row] = _round_row(logs, first + row, tile, row)
        _fill_rough(tile, centers, rough)
        for row in range(count):
            # A centre sums to 1, so the products' sizes add up to at most that of the least log.
            error = (d + 8) * _ROUNDING * (largest_offset - least_logs[row])
            limit = splat(np.float32(_least_of_row(rough, row) + 3 * error), LANES)
            label, loss = 0, np.inf
            for column in range(0, width, LANES):
                rivals = at_most(load(rough, row * width + column, LANES), limit)
                while rivals:
                    j = column + lowest_bit(rivals)
                    rivals &= rivals - np.uint64(1)
                    found = _divergence(logs, first + row, centers, j)
                    if found < loss:
                        label, loss = j, found
            labels[first + row], losses[first + row] = label, loss


@lean_kernel
def fill_sparse_table(logs: SparseLogs, columns: np.ndarray, offsets: np.ndarray, table: np.ndarray) -> None:
    """Fill `table` (n, width) for centres that are `columns` (d, width). The width is a multiple of LANES."""
    width, zero, last = table.shape[1], splat(0.0, LANES), len(logs.data) - 1
    for i in range(len(table)):
        for column in range(0, width, LANES):
            sums = zero
            for entry in range(logs.indptr[i], logs.indptr[i + 1]):
                ahead = logs.indices[min(entry + 16, last)] * width + column
                prefetch(columns, ahead)
                prefetch(columns, ahead + LANES // 2)
                values = load(columns, logs.indices[entry] * width + column, LANES)
                sums = sums + values * splat(logs.data[entry], LANES)
            store(table, i * width + column, maximum(load(offsets, column, LANES) - sums, zero))


@lean_kernel
def add_sparse_rows(
    logs: SparseLogs, labels: np.ndarray, weights: np.ndarray, sums: np.ndarray, totals: np.ndarray
) -> None:
    """Add weighted rows, in order, to `sums` (k, d), and their weights to `totals` (k,)."""
    for i in range(len(labels)):
        totals[labels[i]] += weights[i]
        for entry in range(logs.indptr[i], logs.indptr[i + 1]):
            sums[labels[i], logs.indices[entry]] += weights[i] * logs.data[entry]


@lean_kernel
def fill_offsets(centers: np.ndarray, offsets: np.ndarray, line: np.ndarray) -> None:
    """Set each centre's sum of q log q. `line` (1, d) is scratch."""
    for j in range(len(centers)):
        for s in range(centers.shape[1]):
            line[0, s] = centers[j, s] * scalar_log(centers[j, s])
        offsets[j] = row_total(line, 0)


@lean_kernel
def take_geometric_means(
    sums: np.ndarray, totals: np.ndarray, previous: np.ndarray, centers: np.ndarray, crossed: np.ndarray
) -> None:
    """Fill `centers` from weighted sums of logs, and `crossed` with each <previous, log of the centre>.

    A cluster without weight is left alone.
    """
    d = sums.shape[1]
    for j in range(len(sums)):
        if totals[j] == 0:
            continue
        top, total = -np.inf, totals[j]
        for s in range(d):
            top = max(top, sums[j, s])
        for s in range(d):
            centers[j, s] = previous[j, s] * (sums[j, s] - top)
        product = row_total(centers, j) / total
        for s in range(d):
            power, excess = split_exp((sums[j, s] - top) / total)
            centers[j, s] = power + power * excess
        mass = row_total(centers, j)
        for s in range(d):
            centers[j, s] /= mass
        crossed[j] = product - scalar_log(mass)
