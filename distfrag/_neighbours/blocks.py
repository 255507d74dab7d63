"""A search over the spans of a fit, with what earlier steps have left in the cache."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distfrag._neighbours.kernels.distances import FullRows
from distfrag._neighbours.reading import as_stored, full_rows, squared_distances
from distfrag._neighbours.search import Following, Search, Tracked
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.cache import JobCache

_ROWS, _STATE, _LABELS = range(3)  # What a fit caches of a block, from the least precious.
_WHOLE = slice(None)


class Found(NamedTuple):
    """Some rows of a span, with their labels. `before` has those of the previous step, if they are known."""

    rows: FullRows
    labels: np.ndarray
    before: np.ndarray | None
    is_kept: bool
    place: slice  # In the span.

    def squared_distances(self, centers: np.ndarray) -> np.ndarray:
        return squared_distances(self.rows.values, centers, self.labels, self.rows.factors)


@dataclass(slots=True)
class _Labelled:
    last: tuple[bytes, np.ndarray] | None = None  # A search's stamp, and the labels that it gave.
    is_kept: bool = False


@dataclass(slots=True)
class Searched:
    tracked: Tracked
    factors: np.ndarray
    squares: np.ndarray
    labelled: _Labelled
    stamp: bytes | None = None


def _view_of(spans: Source, index: int) -> np.ndarray | None:
    """Return a span's rows if they are a view of the caller's array, and so need no room in the cache."""
    if not spans.in_memory:
        return None
    values = as_stored(spans.read(index))
    return values if np.may_share_memory(values, spans.read(index)) else None


@dataclass(frozen=True)
class BlockSearch:
    """It keeps each span's labels, state and rows while there is room.

    Rows that are `streamed` are read and searched a block at a time, which spares joining them.
    """

    search: Search
    cache: JobCache
    keeps_rows: bool
    streamed: Source | None

    def _read(self, block: Block) -> np.ndarray:
        rows = as_stored(block.data if self.streamed is None else self.streamed.read(block.index))
        if self.keeps_rows:
            self.cache.put((_ROWS, block.index), rows, rows.nbytes, _ROWS)
        return rows

    def _track(self, index: int, rows: FullRows) -> Searched:
        (k, d), n, search, cache = self.search.centers.shape, len(rows.values), self.search, self.cache
        if (labelled := cache.get((_LABELS, index))) is None:
            labelled = _Labelled()
            labelled.is_kept = cache.put((_LABELS, index), labelled, 4 * n, _LABELS)
        route = search.quickest_route(rows, kept=True)
        kept = cache.put((_STATE, index), None, n * route.state_bytes(d, k), _STATE)  # It reserves the room.
        tracked = search.track(rows, route if kept else search.quickest_route(rows, kept=False), kept=kept)
        if labelled.last is not None:
            tracked.state.labels[:] = labelled.last[1]
        return Searched(tracked, rows.factors, rows.squares, labelled)

    def _find(self, block: Block, place: slice) -> Found:
        search, cache, key = self.search, self.cache, (_STATE, block.index)
        if (values := cache.get((_ROWS, block.index))) is None:
            values = self._read(block)
        searched = cache.take(key) or self._track(block.index, full_rows(values, search.cosine))
        rows, labelled = FullRows(values, searched.factors, searched.squares), searched.labelled
        search.advance(rows, searched.tracked, searched.stamp)
        last, labels = labelled.last, searched.tracked.state.labels.copy()
        searched.stamp, labelled.last = search.stamp, (search.stamp, labels)
        cache.give_back(key, searched, _STATE)
        before = last[1] if last is not None and last[0] == search.previous_stamp else None
        return Found(rows, labels, before, labelled.is_kept, place)

    def all_kept(self, spans: Source) -> list[tuple[FullRows, Searched]]:
        """Return every span's rows and state, or nothing unless all are at hand in this process."""
        states = [self.cache.get((_STATE, index)) for index in range(spans.n_blocks)]
        if self.streamed is not None or not all(states) or len({each.tracked.route for each in states}) > 1:
            return []
        kept = []
        for index, searched in enumerate(states):
            values = self.cache.get((_ROWS, index))
            if values is None and (values := _view_of(spans, index)) is None:
                return []
            kept.append((FullRows(values, searched.factors, searched.squares), searched))
        return kept

    def following(self, states: list[Searched]) -> Following | None:
        """Return how a kernel brings all these spans to this search, if one can. The caller must do so."""
        if any(each.stamp != self.search.previous_stamp for each in states):
            return None
        if following := self.search.following(states[0].tracked):
            for each in states:
                each.stamp, each.labelled.last = self.search.stamp, None
        return following

    def find(self, span: Block) -> Iterable[Found]:
        if self.streamed is None:
            return [self._find(span, _WHOLE)]
        return (
            self._find(each, slice(each.start - span.start, each.stop - span.start)) for each in span.parts()
        )

    def __call__(self, span: Block) -> tuple[np.ndarray, np.ndarray]:
        parts = [(found.labels, found.squared_distances(self.search.centers)) for found in self.find(span)]
        labels, squared = map(np.concatenate, zip(*parts, strict=True))
        return labels, squared
