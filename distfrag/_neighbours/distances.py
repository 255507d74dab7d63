"""Centres in the forms that full distances read, and tables of all distances."""

import math

import numpy as np

from distfrag._neighbours.kernels import fine
from distfrag._neighbours.kernels.distances import FIXED_POINT, RoughCenters, narrow_centers, round_centers
from distfrag._neighbours.kernels.fine import LANES, FineCenters
from distfrag._neighbours.kernels.projection import EPS
from distfrag._neighbours.kernels.tables import DISTANCE_LANES, in_lanes, squared_table
from distfrag._neighbours.reading import as_stored, round_up, unit_rows
from distfrag._runtime.kernels.buffers import aligned_empty
from distfrag._runtime.passes.threads import in_turns

_PIECE_VALUES = 1 << 16  # Of rows and their distances at a time, which should stay in cache.
NO_FINE_CENTERS = FineCenters(np.empty((0, 0, 3, LANES), np.int16), np.empty(0, np.uint64))


def rough_centers(centers: np.ndarray, row_dtype: np.dtype, scale: float, cosine: bool) -> RoughCenters:
    """Return centres in the cheapest type that suits the rows."""
    k, d = centers.shape
    centers = np.require(centers, np.float64, ["C", "A", "W"])
    if row_dtype == np.uint8 and not cosine and d >= 16:
        values, squares = aligned_empty((k, round_up(d, 16)), np.int16), np.empty(k)
        if round_centers(centers, values, squares):
            # Half a unit in each value, and the rounding of three float64 terms of up to d * 255^2.
            error = (0.5 / FIXED_POINT + 1e-5) * math.sqrt(d)
            return RoughCenters(values, squares, scale, 1e-12, error * scale)
    if row_dtype != np.float64 and 1e-8 < scale < 1e12:
        values = aligned_empty((k, d), np.float32)
        greatest = in_turns(narrow_centers, k, d, centers, values)
        if (length := math.sqrt(max(greatest))) < 1e15:
            # Rounding moves a centre by EPS of its length at most, and a row that is scaled by twice that.
            error = EPS * (length + 2 * cosine) + 1e-19 * math.sqrt(d)
            return RoughCenters(values, np.empty(0), scale, (d / 32 + 48) * EPS, 1.01 * error * scale)
    error = 2.0**-50 if cosine else 1e-150
    return RoughCenters(centers, np.empty(0), scale, (d + 64) * 2.0**-52, error * scale)


def fine_centers(centers: np.ndarray) -> FineCenters:
    """Return centres for `fine_squared`, or none if they do not suit it."""
    k, d = centers.shape
    if not LANES <= d <= fine.MOST_VALUES:
        return NO_FINE_CENTERS
    split = FineCenters(aligned_empty((k, -(-d // LANES), 3, LANES), np.int16), np.empty(k, np.uint64))
    return split if fine.split_centers(centers, split) else NO_FINE_CENTERS


class AllDistances:
    """From rows to their (n, k) distances to the centres. With `cosine`, rows count as unit vectors."""

    def __init__(self, centers: np.ndarray, cosine: bool = False) -> None:
        self._packed, self._k, self._cosine = in_lanes(centers, DISTANCE_LANES), len(centers), cosine

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        table, step = np.empty((len(rows), self._k)), max(32, _PIECE_VALUES // (self._k + rows.shape[1]))
        for first in range(0, len(rows), step):
            part = rows[first : first + step]
            part = as_stored(unit_rows(part) if self._cosine else part)
            np.sqrt(squared_table(self._packed, part)[:, : self._k], out=table[first : first + step])
        return table
