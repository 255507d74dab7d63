"""The nearest centre of each row, by its distance to every centre.

A tile of rows, one in each lane, meets the centres in float32. A row whose two least distances lie
within the margin of that rounding is measured again, exactly.
"""

from typing import NamedTuple

import numpy as np

from distfrag._neighbours.kernels.distances import FullRows, exact_squared, factor_of, value_at
from distfrag._neighbours.kernels.instructions import HAS_AVX512, where_less
from distfrag._neighbours.kernels.projection import EPS
from distfrag._runtime.kernels.jit import inline, lean_kernel
from distfrag._runtime.kernels.simd import (
    at_most,
    convert,
    load,
    maximum,
    minimum,
    multiply_add,
    splat,
    square_root,
    store,
)

LANES = 64 if HAS_AVX512 else 32  # Four registers, which hide the delay of an addition.
FEW_ROWS = 4  # So few are measured exactly at once.


class Labels(NamedTuple):
    labels: np.ndarray


@inline
def _exactly_nearest(rows: FullRows, i: int, centers: np.ndarray) -> int:
    best, least = 0, np.inf
    for j in range(len(centers)):
        squared = exact_squared(rows.values, i, centers, j, factor_of(rows.factors, i), i)
        best, least = j if squared < least else best, min(squared, least)
    return best


@inline
def _fill_tile(rows: FullRows, first: int, count: int, tile: np.ndarray) -> None:
    d = rows.values.shape[1]
    for turn in range(count):
        factor, at = factor_of(rows.factors, first + turn), (first + turn) * d
        if factor == 1:  # Apart, since float32 rows are then only copied.
            for s in range(d):
                store(tile, s * LANES + turn, convert(load(rows.values, at + s, 1), np.float32))
        else:
            for s in range(d):
                tile[s, turn] = value_at(rows.values, at + s) * factor


@inline
def _guess(tile: np.ndarray, centers: np.ndarray, guesses: np.ndarray) -> np.uint64:
    """Fill in the centres that are nearest in float32, and return a mask of the lanes where that is sure."""
    d, zeros = len(tile), splat(np.float32(0), LANES)
    least = second = splat(np.float32(1e38), LANES)
    best, squares = splat(np.int32(0), LANES), zeros
    for j in range(len(centers)):
        total = zeros
        for s in range(d):
            gap = load(tile, s * LANES, LANES) - splat(np.float32(centers[j, s]), LANES)
            total = multiply_add(gap, gap, total)
        best = where_less(total, least, splat(np.int32(j), LANES), best)
        least, second = minimum(total, least), minimum(maximum(total, least), second)
    for s in range(d):
        squares = multiply_add(load(tile, s * LANES, LANES), load(tile, s * LANES, LANES), squares)
    store(guesses, 0, best)
    # Rounding moves a row by EPS of its length, and a centre by EPS of that length and their distance.
    margin = square_root(squares) * splat(np.float32(5 * EPS), LANES) + splat(np.float32(1e-18 * d), LANES)
    reach = square_root(least) * splat(np.float32(1 + 2 * (d + 8) * EPS), LANES) + margin
    return at_most(reach, square_root(second))


@lean_kernel
def label_rows(
    rows: FullRows, state: Labels, centers: np.ndarray, tile: np.ndarray, guesses: np.ndarray
) -> int:
    """Return how many rows were measured exactly. `tile` (d, LANES) and `guesses` (LANES,) are scratch."""
    labels, n_exact = state.labels, 0
    for first in range(0, len(labels), LANES):
        count, sure = min(LANES, len(labels) - first), np.uint64(0)
        if len(labels) > FEW_ROWS:
            _fill_tile(rows, first, count, tile)
            sure = _guess(tile, centers, guesses)
        for turn in range(count):
            if sure >> np.uint64(turn) & np.uint64(1):
                labels[first + turn] = guesses[turn]
            else:
                labels[first + turn], n_exact = _exactly_nearest(rows, first + turn, centers), n_exact + 1
    return n_exact
