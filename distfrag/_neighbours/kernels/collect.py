"""Each query collects its nearest m among rows that pass by.

The queries are prepared as centres are for a scan. A panel of them meets a stretch of rows in two
rounds. The first bounds every distance from the bytes, and lists the pairs that may be among the
nearest. The second measures exactly those that the bounds of the whole stretch have left in doubt.
"""

from typing import NamedTuple

import numpy as np

from distfrag._neighbours.kernels.bounds import unsigned
from distfrag._neighbours.kernels.distances import FullRows, exact_squared, factor_of
from distfrag._neighbours.kernels.instructions import PANEL
from distfrag._neighbours.kernels.quantised import ERROR, Quantised, QuantisedCenters
from distfrag._neighbours.kernels.scan import TILE, panel_scores, tile_products
from distfrag._runtime.kernels.buffers import aligned_zeros
from distfrag._runtime.kernels.jit import inline, lean_kernel
from distfrag._runtime.kernels.simd import (
    Vector,
    at_most,
    load,
    lowest_bit,
    splat,
    store,
)

_STRETCH_BYTES, _MOST_STRETCH = 1 << 19, 1 << 12  # Of quantised rows, which should stay in cache; in rows.


class Heaps(NamedTuple):
    """For each query its m nearest rows so far, as a heap whose first is the farthest."""

    indices: np.ndarray  # (n, m) int64
    keys: np.ndarray  # (n, m) float64: squared distances

    @classmethod
    def empty(cls, n: int, m: int) -> "Heaps":
        return cls(np.full((n, m), np.iinfo(np.int64).max), np.full((n, m), np.inf))


class QuerySet(NamedTuple):
    exact: np.ndarray  # (n, d) float64
    quantised: QuantisedCenters
    scale: float  # From the data's units to those of the quantised rows.


class Scratch(NamedTuple):
    places: np.ndarray  # 0, 1, 2... for each row of a block
    scores: np.ndarray  # (TILE, PANEL)
    masks: np.ndarray  # (TILE,) uint64: the queries that each row of a tile may be near to
    uppers: Heaps  # For a panel. Its keys are distances, or upper bounds for rows not yet measured
    reach: np.ndarray  # (PANEL,) the farthest of those, plus the query's error
    pairs: np.ndarray  # The listed pairs, each as row * PANEL + query
    lowers: np.ndarray  # For each, the distance between its bytes, less the row's error


def scratch_for(n_rows: int, width: int, heaps: Heaps) -> Scratch:
    stretch = TILE * max(4, min(_STRETCH_BYTES // width, _MOST_STRETCH, n_rows + TILE) // TILE)
    return Scratch(
        places=np.arange(n_rows),
        scores=aligned_zeros((TILE, PANEL), np.float32),
        masks=np.zeros(TILE, np.uint64),
        uppers=Heaps.empty(*heaps.keys[:PANEL].shape),
        reach=aligned_zeros((PANEL,), np.float32),
        pairs=np.empty(stretch * PANEL, np.int64),
        lowers=np.empty(stretch * PANEL, np.float32),
    )


@inline
def _is_nearer(key: float, index: int, other_key: float, other_index: int) -> bool:
    return (key < other_key) | ((key == other_key) & (index < other_index))


@inline
def _offer(heaps: Heaps, query: int, key: float, index: int) -> None:
    """Put a row in the place of a query's farthest, if it is nearer."""
    indices, keys, place = heaps.indices[unsigned(query)], heaps.keys[unsigned(query)], 0
    if not _is_nearer(key, index, keys[0], indices[0]):
        return
    while 2 * place + 1 < len(keys):
        left, right = unsigned(2 * place + 1), unsigned(min(2 * place + 2, len(keys) - 1))
        child = right if _is_nearer(keys[left], indices[left], keys[right], indices[right]) else left
        if not _is_nearer(key, index, keys[child], indices[child]):
            break
        keys[unsigned(place)], indices[unsigned(place)], place = keys[child], indices[child], child
    keys[unsigned(place)], indices[unsigned(place)] = key, index


@inline
def _mark(
    products: Vector, facts: np.ndarray, turn: int, panel: int, queries: QuerySet, work: Scratch
) -> None:
    scores = panel_scores(products, facts, panel, queries.quantised)
    limits = load(work.reach, 0, PANEL) + splat(facts[ERROR], PANEL)
    store(work.scores, turn * PANEL, scores)
    work.masks[turn] = at_most(scores, limits * limits)


@inline
def _list_pairs(rows: Quantised, stretch: np.ndarray, queries: QuerySet, panel: int, work: Scratch) -> int:
    facts, errors, count = rows.facts, queries.quantised.columns[ERROR, panel * PANEL :], 0
    in_use = ~np.uint64(0) >> np.uint64(64 - min(PANEL, len(queries.exact) - panel * PANEL))
    for start in range(0, len(stretch), TILE):
        tile = stretch[start : start + TILE]
        first, last = unsigned(tile[0]), unsigned(tile[-1])
        a, b, c, d, e, f = tile_products(rows, tile, queries.quantised, panel)
        _mark(a, facts[first], 0, panel, queries, work)
        _mark(b, facts[min(first + 1, last)], 1, panel, queries, work)
        _mark(c, facts[min(first + 2, last)], 2, panel, queries, work)
        _mark(d, facts[min(first + 3, last)], 3, panel, queries, work)
        _mark(e, facts[min(first + 4, last)], 4, panel, queries, work)
        _mark(f, facts[last], 5, panel, queries, work)
        for turn in range(len(tile)):
            i, lanes = first + turn, work.masks[turn] & in_use
            while lanes:
                query, lanes = unsigned(lowest_bit(lanes)), lanes & (lanes - np.uint64(1))
                distance = np.sqrt(max(work.scores[turn, query], np.float32(0)))
                work.pairs[unsigned(count)] = i * PANEL + query
                work.lowers[unsigned(count)], count = distance - facts[i, ERROR], count + 1
                upper = np.float64(distance + facts[i, ERROR] + errors[query])
                _offer(work.uppers, query, upper, 0)
                work.reach[query] = work.uppers.keys[query, 0] + errors[query]
    return count


@lean_kernel
def collect(
    rows: FullRows, quantised: Quantised, start: int, queries: QuerySet, heaps: Heaps, work: Scratch
) -> None:
    """Offer a block's rows, which are numbered from `start`, to the heaps of all queries."""
    errors, length = queries.quantised.columns[ERROR], len(work.pairs) // PANEL
    for first in range(0, len(work.places), length):
        for base in range(0, len(queries.exact), PANEL):
            for query in range(min(PANEL, len(queries.exact) - base)):
                for place in range(heaps.keys.shape[1]):
                    distance = np.sqrt(heaps.keys[base + query, place])
                    work.uppers.keys[query, place] = distance * queries.scale
                work.reach[query] = work.uppers.keys[query, 0] + errors[base + query]
            for at in range(
                _list_pairs(quantised, work.places[first:][:length], queries, base // PANEL, work)
            ):
                i, query = unsigned(work.pairs[at] // PANEL), unsigned(work.pairs[at] % PANEL)
                if work.lowers[at] <= work.reach[query]:
                    factor = factor_of(rows.factors, i)
                    squared = exact_squared(rows.values, i, queries.exact, base + query, factor, i)
                    _offer(heaps, base + query, squared, start + i)
