"""The nearest centre of each row, by the exact distance to every centre."""

import numpy as np

from distfrag._neighbours.kernels.distances import FullRows, exact_squared, factor_of, value_at
from distfrag._neighbours.kernels.instructions import where_less
from distfrag._runtime.kernels.jit import lean_kernel
from distfrag._runtime.kernels.simd import load, minimum, splat, store

LANES = 16  # `exact_squared` adds up a row of fewer values one at a time, which lanes of rows can repeat.


@lean_kernel
def label_short_rows(rows: FullRows, centers: np.ndarray, tile: np.ndarray, labels: np.ndarray) -> None:
    """Take rows of under LANES values, one in each lane. `tile` is (LANES, LANES) float64, as scratch."""
    n, d = rows.values.shape
    for first in range(0, n, LANES):
        count = min(LANES, n - first)
        for turn in range(count):
            factor = factor_of(rows.factors, first + turn)
            for s in range(d):
                tile[s, turn] = value_at(rows.values, (first + turn) * d + s) * factor
        least, best = splat(np.inf, LANES), splat(0.0, LANES)
        for j in range(len(centers)):
            total = splat(0.0, LANES)
            for s in range(d):
                gap = load(tile, s * LANES, LANES) - splat(centers[j, s], LANES)
                total = total + gap * gap
            best, least = where_less(total, least, splat(np.float64(j), LANES), best), minimum(total, least)
        store(tile, d * LANES, best)
        for turn in range(count):
            labels[first + turn] = np.int32(tile[d, turn])


@lean_kernel
def label_long_rows(rows: FullRows, centers: np.ndarray, labels: np.ndarray) -> None:
    for i in range(len(labels)):
        best, least = 0, np.inf
        for j in range(len(centers)):
            squared = exact_squared(rows.values, i, centers, j, factor_of(rows.factors, i), i + 1)
            best, least = j if squared < least else best, min(squared, least)
        labels[i] = best
