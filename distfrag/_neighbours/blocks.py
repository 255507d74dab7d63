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


class Found(NamedTuple):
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


@dataclass(slots=True)
class _Searched:
    tracked: Tracked
    factors: np.ndarray
    squares: np.ndarray
    size: int  # In the cache.
    stamp: bytes | None = None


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

    def _track(self, block: Block, rows: FullRows, last: _Labelled | None) -> _Searched:
        (k, d), search = self.search.centers.shape, self.search
        route = search.quickest_route(rows, kept=True) if last is None else last.route
        size = len(block) * route.state_bytes(d, k)
        kept = self.cache.put((_STATE, block.index), None, size, _STATE)  # It reserves the room.
        if last is None and not kept:
            route = search.quickest_route(rows, kept=False)
        tracked = search.track(rows, route, kept=kept)
        if last is not None:
            tracked.state.labels[:] = last.labels
        return _Searched(tracked, rows.factors, rows.squares, len(block) * route.state_bytes(d, k))

    def find(self, block: Block) -> Found:
        search, values, cache = self.search, self._read(block), self.cache
        last, searched = cache.get((_LABELS, block.index)), cache.take((_STATE, block.index))
        if searched is None or last is None:
            searched = self._track(block, full_rows(values, search.cosine), last)
        rows, tracked = FullRows(values, searched.factors, searched.squares), searched.tracked
        search.advance(rows, tracked, searched.stamp)
        labels, searched.stamp = tracked.state.labels.copy(), search.stamp
        labelled = _Labelled(search.stamp, labels, tracked.route)
        is_kept = cache.put((_LABELS, block.index), labelled, labels.nbytes, _LABELS)
        cache.put((_STATE, block.index), searched, searched.size, _STATE)
        before = last.labels if last is not None and last.stamp == search.previous_stamp else None
        return Found(rows, labels, before, is_kept)

    def __call__(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        found = self.find(block)
        return found.labels, found.squared_distances(self.search.centers)
