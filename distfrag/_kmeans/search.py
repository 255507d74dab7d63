"""The nearest centre of every row of a block, with what earlier steps have left in the cache."""

import os
from dataclasses import dataclass

import numpy as np

from distfrag._engine.blocks import Block
from distfrag._engine.cache import JobCache
from distfrag._kernels import nearest, projection
from distfrag._kernels.nearest_bounds import GROUP, RowState, SketchedCenters
from distfrag._kernels.nearest_distances import measure
from distfrag._kernels.projection import EPS
from distfrag._kmeans.sketching import (
    Basis,
    for_kernels,
    grouping,
    rough_centers,
    round_up,
    sketched_centers,
    state_bytes,
)

_PRODUCT_VALUES = 1 << 19  # Of rows and scores in one matrix product, which should stay in cache.
_REGROUP_EVERY = 4


def squared_distances(rows: np.ndarray, centers: np.ndarray, labels: np.ndarray) -> np.ndarray:
    squared = np.empty(len(rows))
    measure(for_kernels(rows), centers, labels, squared)
    return squared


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


class Search:
    """One set of centres, prepared for rows of one type. `previous` is the set of the step before."""

    def __init__(self, centers: np.ndarray, dtype: np.dtype, basis: Basis, previous: "Search | None" = None):
        k = len(centers)
        self.centers, self.basis = centers, basis
        self.stamp = os.urandom(8)
        self.previous_stamp: bytes | None = None if previous is None else previous.stamp
        self._age: int = 0 if previous is None else previous._age + 1
        self._rough = rough_centers(centers, dtype, basis.scale)
        sketches, slack = basis.sketch_centers(centers)
        regroup = previous is None or self._age % _REGROUP_EVERY == 1
        order = grouping(sketches) if previous is None or regroup else previous._sketched.members[:k]
        self._sketched: SketchedCenters = sketched_centers(sketches, slack, order)

        own = np.arange(k, dtype=np.int32)
        self.shifts = np.zeros(k) if previous is None else squared_distances(centers, previous.centers, own)
        moved = np.sqrt(self.shifts) * (basis.scale * (1 + 1e-6))
        self._drift = np.stack([moved, np.full(k, moved.max())], axis=1)
        self._drift[moved.argmax(), 1] = np.delete(moved, moved.argmax()).max(initial=0)

    def update(self, rows: np.ndarray, state: RowState) -> None:
        """Bring a state, whose bounds are void or hold for the previous centres, up to these."""
        k = len(self.centers)
        # Beyond so many full distances a row, matrix products are cheaper.
        allowance = 4 + k * (0.3 if self._rough.values.dtype == np.int16 else 0.15)
        work = nearest.scratch_for(len(rows), self._sketched)
        done = nearest.find_nearest(
            rows, self.centers, self._rough, self._sketched, self._drift, state, allowance, work
        )
        if done < len(rows):
            self._label_by_products(rows[done:], state.labels[done:])
            state.upper[done:], state.lower[done:] = np.inf, 0

    def _label_by_products(self, rows: np.ndarray, labels: np.ndarray) -> None:
        (k, d), basis = self.centers.shape, self.basis
        width, gamma = round_up(k, GROUP), 1.1 * (d + 16) * EPS
        table, squares = np.zeros((width, d), np.float32), np.zeros(width)
        projection.center_rows(for_kernels(self.centers), basis.origin, basis.scale, table, squares)
        trusted = squares.max() < 1e25 and gamma < 0.01
        table = -2 * table.T if trusted else np.zeros_like(table.T)
        squares = np.minimum(squares, 1e25)
        offsets, margins = (
            (squares * (1 - gamma)).astype(np.float32),
            (2 * gamma * squares).astype(np.float32),
        )
        offsets[k:] = np.inf
        step = min(len(rows), max(192, _PRODUCT_VALUES // (d + width)))
        centered, scores, lengths = (
            np.empty((step, d), np.float32),
            np.empty((step, width), np.float32),
            np.empty(step),
        )
        for first in range(0, len(rows), step):
            part = rows[first : first + step]
            projection.center_rows(part, basis.origin, basis.scale, centered, lengths)
            with np.errstate(all="ignore"):
                np.matmul(centered[: len(part)], table, out=scores[: len(part)])
            row_margins = np.where(trusted & (lengths < 1e25), 2 * gamma * lengths + 1e-30, np.inf)
            nearest.pick_nearest(part, self.centers, scores, offsets, margins, row_margins, labels[first:])

    def labels(self, rows: np.ndarray) -> np.ndarray:
        rows = for_kernels(rows)
        state = self.basis.new_state(rows)
        self.update(rows, state)
        return state.labels

    def __call__(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' labels and squared distances."""
        labels = self.labels(rows)
        return labels, squared_distances(rows, self.centers, labels)


@dataclass(frozen=True)
class Found:
    """A block's rows and labels. `before` holds its labels at the previous step, if they are known."""

    rows: np.ndarray
    labels: np.ndarray
    before: np.ndarray | None
    is_kept: bool


@dataclass(frozen=True)
class BlockSearch:
    """A search over the blocks of a fit, which keeps their states and rows while there is room."""

    search: Search
    states: JobCache
    blocks: JobCache

    def find(self, block: Block) -> Found:
        rows = self.blocks.get(block.index)
        if rows is None:
            rows = for_kernels(block.data)
            self.blocks.put(block.index, rows, rows.nbytes)
        stamp, state = self.states.take(block.index) or (b"", self.search.basis.new_state(rows))
        before = state.labels.copy() if stamp == self.search.previous_stamp else None
        if stamp != self.search.stamp:
            if before is None:
                state.upper[:], state.lower[:] = np.inf, 0
            self.search.update(rows, state)
        labels = state.labels.copy()
        size = len(rows) * state_bytes(rows.shape[1])
        return Found(rows, labels, before, self.states.put(block.index, (self.search.stamp, state), size))

    def __call__(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        found = self.find(block)
        return found.labels, squared_distances(found.rows, self.search.centers, found.labels)
