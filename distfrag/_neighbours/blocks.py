"""A search over the blocks of a fit, with what earlier steps have left in the cache."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distfrag._neighbours.kernels.distances import FullRows
from distfrag._neighbours.reading import as_stored, full_rows, squared_distances
from distfrag._neighbours.search import RouteType, Search, Tracked
from distfrag._runtime.blocks import Block
from distfrag._runtime.cache import JobCache

_ROWS, _STATE, _LABELS = range(3)  # What a fit caches of a block, from the least precious.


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
    route: RouteType


class _Searched(NamedTuple):
    stamp: bytes
    tracked: Tracked
    factors: np.ndarray
    squares: np.ndarray


@dataclass(frozen=True)
class BlockSearch:
    """It keeps each block's labels, state and rows while there is room."""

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

    def _keep(self, block: Block, route: RouteType, searched: _Searched | None) -> bool:
        """Keep a state or, with None, reserve its room."""
        k, d = self.search.centers.shape
        return self.cache.put((_STATE, block.index), searched, len(block) * route.state_bytes(d, k), _STATE)

    def _track(self, block: Block, rows: FullRows, last: _Labelled | None) -> Tracked:
        route = self.search.quickest_route(rows, kept=True) if last is None else last.route
        kept = self._keep(block, route, None)
        if last is None and not kept:
            route = self.search.quickest_route(rows, kept=False)
        tracked = self.search.track(rows, route, kept=kept)
        if last is not None:
            tracked.state.labels[:] = last.labels
        return tracked

    def find(self, block: Block) -> Found:
        search, values = self.search, self._read(block)
        last, searched = self.cache.get((_LABELS, block.index)), self.cache.take((_STATE, block.index))
        if searched is None or last is None:
            rows = full_rows(values, search.cosine)
            tracked, since = self._track(block, rows, last), None
        else:
            rows = FullRows(values, searched.factors, searched.squares)
            tracked, since = searched.tracked, searched.stamp
        search.advance(rows, tracked, since)
        labels = tracked.state.labels.copy()
        labelled = _Labelled(search.stamp, labels, tracked.route)
        is_kept = self.cache.put((_LABELS, block.index), labelled, labels.nbytes, _LABELS)
        self._keep(block, tracked.route, _Searched(search.stamp, tracked, rows.factors, rows.squares))
        before = last.labels if last is not None and last.stamp == search.previous_stamp else None
        return Found(rows, labels, before, is_kept)

    def __call__(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        found = self.find(block)
        return found.labels, found.squared_distances(self.search.centers)
