"""Full distances from rows to centres: the exact one, which defines every result, and a rough one.

Under the cosine metric a row is read times its *factor*, one over its length. Otherwise `factors` is empty.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from distfrag._runtime.kernels.jit import INLINE_OPTIONS, inline, lean_kernel
from distfrag._runtime.kernels.simd import (
    at_most,
    convert,
    fused,
    lane,
    lane_sum,
    load,
    magnitude,
    multiply_add,
    negated,
    paired_products,
    prefetch,
    rounded,
    splat,
    store,
)
from distfrag._runtime.kernels.turns import next_turn

FIXED_POINT = 128  # Rough centres of 8-bit data are int16 multiples of 1 / FIXED_POINT.


class FullRows(NamedTuple):
    """A block as the full distances read it."""

    values: np.ndarray
    factors: np.ndarray
    squares: np.ndarray  # Squared lengths, for 8-bit rows only.


class RoughCenters(NamedTuple):
    """Centres in low precision. A distance r to one is within r * relative + absolute of the truth."""

    values: np.ndarray  # (k, d) floats, or int16 as `_fixed_point_product` reads them.
    squares: np.ndarray  # (k,) squared lengths, for int16 values only.
    scale: float  # From the data's units to a sketch's, in which all bounds are kept.
    relative: float
    absolute: float

    @property
    def cycles(self) -> float:
        """About what one distance takes."""
        return 25 + self.values[0].nbytes / 24


@inline
def factor_of(factors: np.ndarray, i: int) -> float:
    return factors[i] if len(factors) else 1.0


@inline
def value_at(rows: np.ndarray, index: int) -> float:
    """Return rows.flat[index], of any type that `load` reads."""
    return np.float64(lane(load(rows, index, 1), 0))


@inline
def rows_ahead(rows: np.ndarray) -> int:
    """Return how many rows before its use a row should be asked for."""
    return int(2 + 2048 // (rows.shape[1] * rows.itemsize + 64))


@inline
def prefetch_row(rows: np.ndarray, i: int) -> None:
    """Fetch the first 2 kB of a row that is read soon. The processor then fetches the rest by itself."""
    for line in range((min(rows.shape[1] * rows.itemsize, 2048) + 127) >> 6):
        prefetch(rows, i * rows.shape[1] + line * (64 // rows.itemsize))


@inline
def exact_squared(
    rows: np.ndarray, i: int, centers: np.ndarray, j: int, factor: float = 1.0, ahead: int = 0
) -> float:
    """Return the squared distance from row i to centre j, and meanwhile prefetch row number `ahead`."""
    d = rows.shape[1]
    squares, factors = splat(0.0, 16), splat(factor, 16)
    prefetch(rows, ahead * d + d - 1)
    for s in range(0, d - 15, 16):
        prefetch(rows, ahead * d + s)
        values = convert(load(rows, i * d + s, 16), np.float64)
        gap = fused(values, factors, negated(load(centers, j * d + s, 16)))
        squares = fused(gap, gap, squares)
    total = lane_sum(squares)
    for s in range(d - d % 16, d):
        total += (value_at(rows, i * d + s) * factor - centers[j, s]) ** 2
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


def _in_integers(rows: FullRows, i: int, rough: RoughCenters, j: int) -> float:
    product = _fixed_point_product(rows.values, i, rough.values, j)
    return max(0.0, rows.squares[i] + rough.squares[j] - product * (2 / FIXED_POINT))


def _in_floats(rows: FullRows, i: int, rough: RoughCenters, j: int) -> float:
    d, real, factor = rows.values.shape[1], rough.values.dtype.type, factor_of(rows.factors, i)
    total = splat(real(0), 32)
    times = real(factor if factor > 1e-30 else np.nan)  # NaN sends the row to `exact_squared`.
    for s in range(0, d - 31, 32):
        values = convert(load(rows.values, i * d + s, 32), rough.values.dtype.type)
        gap = multiply_add(values, splat(times, 32), negated(load(rough.values, j * d + s, 32)))
        total = multiply_add(gap, gap, total)
    rest = real(0)
    for s in range(d - d % 32, d):
        rest += (real(value_at(rows.values, i * d + s)) * times - rough.values[j, s]) ** 2
    return np.float64(lane_sum(total) + rest)


def rough_squared(rows: FullRows, i: int, rough: RoughCenters, j: int) -> float:
    """Return the squared distance from row i to rough centre j. Only kernels can call it."""
    raise NotImplementedError


@overload(rough_squared, jit_options=INLINE_OPTIONS, strict=False)
def _by_type_of_centers(
    rows: types.NamedTuple, i: types.Integer, rough: types.NamedTuple, j: types.Integer
) -> Callable[[FullRows, int, RoughCenters, int], float]:
    return _in_integers if rough[0].dtype == types.int16 else _in_floats


@lean_kernel
def measure(
    rows: np.ndarray, factors: np.ndarray, centers: np.ndarray, labels: np.ndarray, squared: np.ndarray
) -> None:
    """Fill `squared` with each row's squared distance to its centre."""
    ahead = rows_ahead(rows)
    for i in range(len(rows)):
        squared[i] = exact_squared(rows, i, centers, labels[i], factor_of(factors, i), i + ahead)


@lean_kernel
def measure_shifts(turns: np.ndarray, centers: np.ndarray, previous: np.ndarray, squared: np.ndarray) -> None:
    some = next_turn(turns)
    while len(some):
        for j in some:
            squared[j] = exact_squared(centers, j, previous, j)
        some = next_turn(turns)


@lean_kernel
def widen(halves: np.ndarray, floats: np.ndarray) -> None:
    """Copy a flat array of type HALF to one of float32."""
    for s in range(0, len(halves) - 15, 16):
        store(floats, s, load(halves, s, 16))
    for s in range(len(halves) - len(halves) % 16, len(halves)):
        floats[s] = value_at(halves, s)


@lean_kernel
def first_zero_row(rows: np.ndarray) -> int:
    """Return the number of the first row that is all zeros, or -1."""
    d = rows.shape[1]
    for i in range(len(rows)):
        s = 0
        while s < d and value_at(rows, i * d + s) == 0:
            s += 1
        if s == d:
            return i
    return -1


@lean_kernel
def square_rows(rows: np.ndarray, squares: np.ndarray) -> None:
    """Fill `squares` with the squared lengths of uint8 rows."""
    d = rows.shape[1]
    for i in range(len(rows)):
        total = np.int64(0)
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
def round_centers(centers: np.ndarray, values: np.ndarray, squares: np.ndarray) -> bool:
    """Fill int16 `values` and their `squares`, for `RoughCenters`, unless a centre is outside [0, 255]."""
    d, width = centers.shape[1], values.shape[1]
    for j in range(len(centers)):
        total = splat(0.0, 16)
        for s in range(0, width, 16):
            exact = load(centers, j * d + min(s, d - 16), 16)
            if at_most(magnitude(exact - splat(127.5, 16)), splat(127.9, 16)) != 0xFFFF:
                return False
            whole = rounded(exact * splat(np.float64(FIXED_POINT), 16))
            store(values, j * width + s, convert(convert(whole, np.int32), np.int16))
            if s + 16 <= d:
                total = total + whole * whole
        square = lane_sum(total)
        if d < width:
            for s in range(width - 16, 2 * width - 16 - d):  # The last 16 repeat these.
                values[j, s] = 0
            for s in range(2 * width - 16 - d, width):
                square += np.float64(values[j, s]) ** 2
        squares[j] = square / FIXED_POINT**2
    return True


@lean_kernel
def narrow_centers(turns: np.ndarray, centers: np.ndarray, values: np.ndarray) -> float:
    """Copy centres to float32 `values`, and return the greatest squared length."""
    d, greatest = centers.shape[1], 0.0
    some = next_turn(turns)
    while len(some):
        for j in some:
            lanes = splat(0.0, 16)
            for s in range(0, d - 15, 16):
                exact = load(centers, j * d + s, 16)
                store(values, j * d + s, convert(exact, np.float32))
                lanes = multiply_add(exact, exact, lanes)
            square = lane_sum(lanes)
            for s in range(d - d % 16, d):
                values[j, s] = centers[j, s]
                square += centers[j, s] ** 2
            greatest = max(greatest, square)
        some = next_turn(turns)
    return greatest
