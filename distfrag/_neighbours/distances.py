"""Centres in the forms that full distances read, and tables of all distances."""

import math

import numpy as np

from distfrag._neighbours.kernels import fine
from distfrag._neighbours.kernels.distances import FIXED_POINT, RoughCenters, narrow_centers, round_centers
from distfrag._neighbours.kernels.fine import LANES, FineCenters
from distfrag._neighbours.kernels.projection import EPS
from distfrag._neighbours.reading import round_up, squared_distances
from distfrag._runtime.kernels.buffers import aligned_empty

_PRODUCT_VALUES = 1 << 19  # Of rows and scores in one matrix product, which should stay in cache.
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
        if (length := math.sqrt(narrow_centers(centers, values))) < 1e15:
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


def euclidean_distances(centers: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return all (n, k) distances by matrix products, but for the nearest and any that lose their digits."""
    origin, table = np.median(centers, axis=0), np.empty((len(rows), len(centers)))
    shifted, step = centers - origin, max(1, _PRODUCT_VALUES // max(centers.shape))
    lengths = np.square(shifted).sum(axis=1)
    for first in range(0, len(rows), step):
        part, squared = rows[first : first + step], table[first : first + step]
        moved = part - origin
        sizes = np.square(moved).sum(axis=1)[:, None] + lengths
        np.subtract(sizes, 2 * (moved @ shifted.T), out=squared)
        cancelled = squared < 1e-6 * sizes
        for label in np.flatnonzero(cancelled.any(axis=0)):
            again = np.flatnonzero(cancelled[:, label])
            squared[again, label] = squared_distances(
                part[again], centers, np.full(len(again), label, np.int32)
            )
        labels = squared.argmin(axis=1).astype(np.int32)
        squared[np.arange(len(part)), labels] = squared_distances(part, centers, labels)
    return np.sqrt(table, out=table)
