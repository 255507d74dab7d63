"""Squared distances from uint8 rows in integers, to 36 bits after the point. They give the robust weights.

That is several times as quick as float64, and has the same bits on every processor. A centre's value is
three int16 *limbs*, of which each holds what rounding left of the one before.
"""

from typing import NamedTuple

import numpy as np

from distfrag._runtime.kernels.jit import inline, lean_kernel
from distfrag._runtime.kernels.simd import (
    Vector,
    at_most,
    convert,
    lane_sum,
    load,
    magnitude,
    paired_products,
    rounded,
    splat,
    store,
)

LANES = 32
MOST_VALUES = 4096  # In a row. Beyond it, sums could overflow.
_UNIT = 2.0**35  # Of a squared distance.


class FineCenters(NamedTuple):
    limbs: np.ndarray  # (k, stretches, 3, LANES) int16. The last stretch faces a row's last LANES values.
    squares: np.ndarray  # (k,) uint64: squared lengths in units


@lean_kernel
def split_centers(centers: np.ndarray, fine: FineCenters) -> bool:
    """Fill `fine`, unless a centre is outside [0, 255]."""
    d, n_stretches = centers.shape[1], fine.limbs.shape[1]
    for j in range(len(centers)):
        coarse = rest = splat(0.0, LANES)
        for stretch in range(n_stretches):
            first = min(stretch * LANES, d - LANES)
            exact = load(centers, j * d + first, LANES)
            if at_most(magnitude(exact - splat(127.5, LANES)), splat(127.9, LANES)) != 0xFFFFFFFF:
                return False
            exact = exact * load(_WINDOW, LANES - (stretch * LANES - first), LANES) * splat(2.0**7, LANES)
            high = rounded(exact)
            middle = rounded((exact - high) * splat(2.0**15, LANES))
            low = rounded(((exact - high) * splat(2.0**15, LANES) - middle) * splat(2.0**14, LANES))
            at = (j * n_stretches + stretch) * 3 * LANES
            store(fine.limbs, at, convert(convert(high, np.int32), np.int16))
            store(fine.limbs, at + LANES, convert(convert(middle, np.int32), np.int16))
            store(fine.limbs, at + 2 * LANES, convert(convert(low, np.int32), np.int16))
            left = middle * splat(2.0**-15, LANES) + low * splat(2.0**-29, LANES)
            coarse, rest = coarse + high * high, rest + left * (high + high + left)
        whole, part = np.int64(lane_sum(coarse)), np.int64(np.rint(lane_sum(rest) * 2.0**21))
        fine.squares[j] = (np.uint64(whole) << np.uint64(21)) + np.uint64(part)
    return True


_WINDOW = np.repeat([0.0, 1.0], LANES)  # Blanks the values that the last stretch repeats.


@inline
def _times(products: Vector, power: int) -> Vector:
    return convert(products, np.uint64) * splat(np.uint64(power), 16)


@inline
def fine_squared(rows: np.ndarray, i: int, row_square: float, fine: FineCenters, j: int) -> float:
    d, n_stretches = rows.shape[1], fine.limbs.shape[1]
    high = middle = low = splat(np.int32(0), 16)
    for stretch in range(n_stretches):
        values = convert(load(rows, i * d + min(stretch * LANES, d - LANES), LANES), np.int16)
        at = (j * n_stretches + stretch) * 3 * LANES
        high = high + paired_products(values, load(fine.limbs, at, LANES))
        middle = middle + paired_products(values, load(fine.limbs, at + LANES, LANES))
        low = low + paired_products(values, load(fine.limbs, at + 2 * LANES, LANES))
    # The terms may wrap round, but their sum fits.
    product = lane_sum(_times(high, 1 << 29) + _times(middle, 1 << 14) + _times(low, 1))  # type: ignore[operator]
    units = np.int64((np.uint64(np.int64(row_square)) << np.uint64(35)) + fine.squares[j] - product)
    return float(max(units, 0) / _UNIT)  # type: ignore[operator]
