"""The nearest centre of every row of a block, with what earlier steps have left in the cache.

There are two ways to it, by sketches and by codes. Both are exact, so a block takes the one that a
trial on a few of its rows finds quicker.
"""

import os
import threading
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from distfrag._neighbours.coding import MOST_VALUES, CodedState, CodeSearch, coded_bytes
from distfrag._neighbours.kernels import amx as nearest_amx
from distfrag._neighbours.kernels import fine as nearest_fine
from distfrag._neighbours.kernels.bounds import RowState
from distfrag._neighbours.kernels.codes import FullRows
from distfrag._neighbours.kernels.distances import RoughCenters
from distfrag._neighbours.kernels.fine import LANES, FineCenters
from distfrag._neighbours.reading import as_stored, full_rows, kernel_dtype, squared_distances
from distfrag._neighbours.sketching import Basis, SketchSearch, rough_centers, state_bytes
from distfrag._neighbours.sweeping import SweepSearch
from distfrag._runtime.blocks import Block
from distfrag._runtime.cache import JobCache
from distfrag._runtime.kernels.buffers import aligned_copy, aligned_empty

_PRODUCT_VALUES = 1 << 19  # Of rows and scores in one matrix product, which should stay in cache.
_TRIAL_ROWS = 12, 48
_REGROUP_EVERY = 4
_ROWS, _STATE, _LABELS = range(3)  # What a fit caches of a block, from the least precious.
NO_FINE_CENTERS = FineCenters(np.empty((0, 0, 3, LANES), np.int16), np.empty(0, np.uint64))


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


class Route(NamedTuple):
    """How a block is searched, and the distance from a usual row to its centre, in the basis's units."""

    by_codes: bool
    distance: float


class Search:
    """One set of centres, for rows of one type. `previous` is the set of the step before.

    With `cosine`, rows count as scaled to length one. `shifts` are the squared distances from the
    previous centres, if they are known. What the kernels need is made where it is first used, so that
    only the centres travel to a worker, whose processor may be another.
    """

    def __init__(
        self,
        centers: np.ndarray,
        dtype: np.dtype,
        basis: Basis,
        previous: "Search | None" = None,
        *,
        cosine: bool = False,
        shifts: np.ndarray | None = None,
    ) -> None:
        k = len(centers)
        self.centers, self.basis, self.cosine, self._dtype = centers, basis, cosine, kernel_dtype(dtype)
        self.stamp = os.urandom(8)
        self.previous_stamp: bytes | None = None if previous is None else previous.stamp
        self._age: int = 0 if previous is None else previous._age + 1
        if previous is not None and shifts is None:
            shifts = squared_distances(centers, previous.centers, np.arange(k, dtype=np.int32))
        self._drift = None if shifts is None else np.sqrt(shifts) * (basis.scale * (1 + 1e-6))
        self._order: np.ndarray | None
        self._forget()
        if previous is not None and previous._by_sketches and self._age % _REGROUP_EVERY != 1:
            self._order = previous._by_sketches.order

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._rough: RoughCenters | None = None
        self._by_sketches: SketchSearch | None = None
        self._by_codes: CodeSearch | None = None
        self._order = None
        self._fine: FineCenters | None = None

    def __getstate__(self) -> dict[str, Any]:
        made = "_lock", "_rough", "_by_sketches", "_by_codes", "_order", "_fine"
        return {name: value for name, value in vars(self).items() if name not in made}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Arrays that have travelled may be read-only or unaligned, for which numba would compile again.
        vars(self).update(state, centers=aligned_copy(state["centers"]))
        self._forget()

    def _rough_centers(self) -> RoughCenters:
        self._rough = self._rough or rough_centers(self.centers, self._dtype, self.basis.scale, self.cosine)
        return self._rough

    def _sketches(self) -> SketchSearch:
        with self._lock:
            if self._by_sketches is None:
                self._by_sketches = SketchSearch(self.centers, self._rough_centers(), self.basis, self._order)
            return self._by_sketches

    def _codes(self) -> CodeSearch:
        with self._lock:
            if self._by_codes is None:
                as_bytes = self._dtype == np.uint8 and not self.cosine
                kind = SweepSearch if nearest_amx.is_usable() else CodeSearch
                self._by_codes = kind(self.centers, self._rough_centers(), self.basis.frame, as_bytes)
            return self._by_codes

    def fine_centers(self) -> FineCenters:
        """Return the centres for `fine_squared`, or none if it does not suit them or the rows."""
        with self._lock:
            if self._fine is None:
                (k, d), self._fine = self.centers.shape, NO_FINE_CENTERS
                if self._dtype == np.uint8 and not self.cosine and LANES <= d <= nearest_fine.MOST_VALUES:
                    limbs = aligned_empty((k, -(-d // LANES), 3, LANES), np.int16)
                    if nearest_fine.split_centers(
                        self.centers, fine := FineCenters(limbs, np.empty(k, "u8"))
                    ):
                        self._fine = fine
            return self._fine

    def choose_route(self, rows: np.ndarray, *, kept: bool) -> Route:
        """Try both ways on a few rows, and on more if it is close. `kept`: the state serves many steps."""
        if rows.shape[1] > MOST_VALUES:
            return Route(False, 1.0)
        for most in _TRIAL_ROWS:
            count = min(most, len(rows) // 16 + 1)
            trial = full_rows(rows[:: len(rows) // count][:count], self.cosine)
            sketches, codes, sketched = self._sketches(), self._codes(), self.basis.sketch(trial)
            by_sketches = sketches.cycles(sketches.update(trial, sketched, None) / count, kept)
            by_codes = codes.cycles(codes.update(trial, codes.new_state(trial), None) / count, kept)
            if count < most or not 0.5 < by_codes / by_sketches < 2:
                break
        return Route(by_codes < by_sketches, float(np.sort(sketched.upper)[count // 2]))

    def new_state(self, rows: FullRows, route: Route, *, kept: bool) -> RowState | CodedState:
        if route.by_codes:
            return self._codes().new_state(rows, route.distance if kept else None)
        return self.basis.sketch(rows)

    def update(self, rows: FullRows, state: RowState | CodedState, *, follows: bool) -> None:
        """Bring a state up to these centres. `follows` says that it holds for the previous ones."""
        drift = self._drift if follows else None
        if isinstance(state, CodedState):
            self._codes().update(rows, state, drift)
        else:
            self._sketches().update(rows, state, drift)

    def _label(self, rows: FullRows) -> np.ndarray:
        state = self.new_state(rows, self.choose_route(rows.values, kept=False), kept=False)
        self.update(rows, state, follows=False)
        return state.labels

    def labels(self, rows: np.ndarray) -> np.ndarray:
        return self._label(full_rows(rows, self.cosine)) if len(rows) else np.empty(0, np.int32)

    def __call__(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' labels and squared distances."""
        if not len(rows):
            return np.empty(0, np.int32), np.empty(0)
        labels = self._label(full := full_rows(rows, self.cosine))
        return labels, squared_distances(full.values, self.centers, labels, full.factors)


@dataclass(frozen=True)
class Found:
    """A block's rows and labels. `before` holds its labels at the previous step, if they are known."""

    rows: FullRows
    labels: np.ndarray
    before: np.ndarray | None
    is_kept: bool

    def squared_distances(self, centers: np.ndarray) -> np.ndarray:
        return squared_distances(self.rows.values, centers, self.labels, self.rows.factors)


class _Labelled(NamedTuple):
    stamp: bytes
    labels: np.ndarray
    route: Route


class _Searched(NamedTuple):
    stamp: bytes
    state: RowState | CodedState
    factors: np.ndarray
    squares: np.ndarray


@dataclass(frozen=True)
class BlockSearch:
    """A search over the blocks of a fit, which keeps their labels, states and rows while there is room."""

    search: Search
    cache: JobCache
    keeps_rows: bool

    def _read(self, block: Block) -> np.ndarray:
        rows = self.cache.get((_ROWS, block.index))
        if rows is None:
            rows = as_stored(block.data)
            if self.keeps_rows:
                self.cache.put((_ROWS, block.index), rows, rows.nbytes, _ROWS)
        return rows

    def _keep(self, block: Block, by_codes: bool, searched: _Searched | None) -> bool:
        """Keep a state or, with None, reserve its room."""
        k, d = self.search.centers.shape
        size = len(block) * (coded_bytes(d, k) if by_codes else state_bytes(d))
        return self.cache.put((_STATE, block.index), searched, size, _STATE)

    def _first_state(self, block: Block, rows: FullRows, last: _Labelled | None) -> tuple[Route, Any]:
        route = self.search.choose_route(rows.values, kept=True) if last is None else last.route
        kept = self._keep(block, route.by_codes, None)
        if last is None and not kept:
            route = self.search.choose_route(rows.values, kept=False)
        state = self.search.new_state(rows, route, kept=kept)
        if last is not None:
            state.labels[:] = last.labels
        return route, state

    def find(self, block: Block) -> Found:
        search, values = self.search, self._read(block)
        last, searched = self.cache.get((_LABELS, block.index)), self.cache.take((_STATE, block.index))
        if searched is None or last is None:
            rows, stamp = full_rows(values, search.cosine), b""
            route, state = self._first_state(block, rows, last)
        else:
            rows, stamp = FullRows(values, searched.factors, searched.squares), searched.stamp
            route, state = last.route, searched.state
        if stamp != search.stamp:
            search.update(rows, state, follows=stamp == search.previous_stamp)
        labels = state.labels.copy()
        is_kept = self.cache.put(
            (_LABELS, block.index), _Labelled(search.stamp, labels, route), labels.nbytes, _LABELS
        )
        self._keep(block, route.by_codes, _Searched(search.stamp, state, rows.factors, rows.squares))
        before = last.labels if last is not None and last.stamp == search.previous_stamp else None
        return Found(rows, labels, before, is_kept)

    def __call__(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        found = self.find(block)
        return found.labels, found.squared_distances(self.search.centers)
