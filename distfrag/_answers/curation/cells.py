"""Cells: a partition of the sketches by their nearest centre, and the cells that each row must visit.

If two rows at distance r lie in different cells, their distances to the border between the two add up
to at most r. So a row that visits every cell whose border is within r / 2 meets all its near copies,
or is met by them.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from distfrag._neighbours.basis import Sketches
from distfrag._neighbours.kernels.projection import EPS
from distfrag._neighbours.search import Search

_STEPS = 5
_TABLE_VALUES = 1 << 18  # Of scores at a time, which should stay in cache.
_LEAST_GAP = 0.01  # Between seeds, relative to their lengths. Float32 scores cannot tell closer ones apart.


class Visits(NamedTuple):
    """Row `places[i]` is searched in cell `cells[i]`, which may be its home."""

    places: np.ndarray
    cells: np.ndarray
    is_home: np.ndarray


def _distances_among(points: np.ndarray) -> np.ndarray:
    points = points.astype(np.float64)
    squares = np.vecdot(points, points)
    table = points @ (-2 * points.T)
    table += squares * (1 + 1e-12)
    table += squares[:, None] * (1 + 1e-12)
    return np.sqrt(np.maximum(table, 0, out=table), out=table)


@dataclass(frozen=True)
class Cells:
    centers: np.ndarray

    @classmethod
    def fit(cls, sample: np.ndarray, count: int, within: float) -> "Cells":
        """Take a few steps of k-means from the first rows of a shuffled sample."""
        seeds = sample[:count]
        least = np.maximum(within, _LEAST_GAP * np.linalg.norm(seeds, axis=1))
        # A crowd of copies gets one cell. Split into many, each of its rows would visit them all.
        is_close, is_kept = _distances_among(seeds) <= least, np.ones(len(seeds), bool)
        for index in range(1, len(seeds)):
            is_kept[index] = not (is_close[index, :index] & is_kept[:index]).any()
        cells = cls(seeds[is_kept])
        for _ in range(_STEPS):
            homes = cells.homes(sample)
            members = csr_array((np.ones(len(sample), np.float32), (homes, np.arange(len(sample)))))
            sizes = np.bincount(homes).astype(np.float32)
            cells = cls((members @ sample)[sizes > 0] / sizes[sizes > 0, None])
        return cells

    def __len__(self) -> int:
        return len(self.centers)

    @cached_property
    def _gaps(self) -> np.ndarray:
        return (_distances_among(self.centers) * (1 + 8 * EPS)).astype(np.float32)

    @cached_property
    def _squares(self) -> np.ndarray:
        return np.vecdot(self.centers, self.centers)

    @property
    def batch_rows(self) -> int:
        return max(128, _TABLE_VALUES // len(self))

    def _scores(self, values: np.ndarray) -> np.ndarray:
        """Return the squared distances to the centres, less each row's own squared length."""
        scores = (-2 * values) @ self.centers.T
        scores += self._squares
        return scores

    def homes(self, values: np.ndarray) -> np.ndarray:
        return Search(self.centers).labels(values)

    def border_distances(self, values: np.ndarray) -> np.ndarray:
        """Return each row's distance to the border between its home and every cell: 0 for its home."""
        scores = self._scores(values)
        gaps = np.maximum(self._gaps[scores.argmin(axis=1)], 1e-12)
        return (scores - scores.min(axis=1, keepdims=True)) / (2 * gaps)

    def visits(self, sketches: Sketches, reach: float) -> Visits:
        """Return the rows' homes, and every cell whose border may be within `reach`, despite rounding."""
        scores = self._scores(sketches.values)
        homes = scores.argmin(axis=1)
        rounding = 2 * (self.centers.shape[1] + 8) * EPS
        home_scores = scores[np.arange(len(homes)), homes]
        limits = self._gaps[homes]
        limits *= 2 * (reach + sketches.errors[:, None])
        home_squares = np.vecdot(sketches.values, sketches.values) + self._squares[homes]
        limits += (home_scores + rounding * home_squares)[:, None]
        limits += rounding * self._squares
        places, cells = np.divmod(np.flatnonzero(scores <= limits), len(self))
        return Visits(places, cells, cells == homes[places])
