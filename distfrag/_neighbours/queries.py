"""The nearest m of each query: among rows in memory, or in one pass over any number of rows."""

from typing import NamedTuple

import numpy as np

from distfrag._data.rows.arrays import Rows
from distfrag._neighbours.basis import Basis
from distfrag._neighbours.kernels.collect import Heaps, QuerySet, collect, scratch_for
from distfrag._neighbours.kernels.instructions import PANEL
from distfrag._neighbours.quantising import Quantiser
from distfrag._neighbours.reading import for_kernels, full_rows, kernel_dtype, unit_rows
from distfrag._runtime.blocks import Block
from distfrag._runtime.memory import MemoryPlan, plan_memory
from distfrag._runtime.passes import RepeatedPass

_FRAME_QUERIES = 256


class Neighbours(NamedTuple):
    """For each query its nearest rows, the nearest first. Of two that tie, the earlier comes first."""

    indices: np.ndarray  # (n, m) int64
    squared: np.ndarray  # (n, m) float64


def _sorted(*parts: Heaps) -> Neighbours:
    indices, squared = (np.hstack(column) for column in zip(*parts, strict=True))
    order = np.lexsort((indices, squared))[:, : parts[0].keys.shape[1]]
    return Neighbours(*(np.take_along_axis(each, order, axis=1) for each in (indices, squared)))


def _merged(a: Heaps, b: Heaps) -> Heaps:
    return Heaps(*(each[:, ::-1] for each in _sorted(a, b)))  # A falling list is a heap.


class Queries:
    """Some rows that ask for their nearest `m`. They are quantised where they are first used."""

    def __init__(self, values: np.ndarray, m: int, *, cosine: bool = False) -> None:
        self._exact = unit_rows(values) if cosine else np.array(for_kernels(values), np.float64)
        self._m, self._cosine = m, cosine
        self._prepared: dict[tuple[np.dtype, bool], tuple[Quantiser, QuerySet]] = {}

    def _prepared_for(self, dtype: np.dtype, cosine: bool) -> tuple[Quantiser, QuerySet]:
        if (dtype, cosine) not in self._prepared:
            exact, (n, d) = np.require(self._exact, requirements=["A", "W"]), self._exact.shape
            quantiser = Quantiser(Basis.fit(exact[:: -(-n // _FRAME_QUERIES)], 0).frame, dtype, cosine)
            quantised = quantiser.centers(exact, -(-d // 4), PANEL)
            self._prepared[dtype, cosine] = quantiser, QuerySet(exact, quantised, quantiser.frame.scale)
        return self._prepared[dtype, cosine]

    def _offer(self, heaps: Heaps | None, values: np.ndarray, start: int, cosine: bool) -> Heaps:
        heaps, rows = heaps or Heaps.empty(len(self._exact), self._m), full_rows(values, cosine)
        if len(self._exact):
            quantiser, queries = self._prepared_for(kernel_dtype(rows.values.dtype), cosine)
            work = scratch_for(len(values), quantiser.width, self._m)
            collect(rows, quantiser.rows(rows), start, queries, heaps, work)
        return heaps

    def add_block(self, heaps: Heaps | None, block: Block) -> Heaps:
        return self._offer(heaps, block.data, block.start, self._cosine)

    def among(self, centers: np.ndarray) -> Neighbours:
        """Search centres in this thread. They are taken as they are, whatever the metric."""
        return _sorted(self._offer(None, centers, 0, False))


def nearest_rows(rows: Rows, queries: np.ndarray, m: int, *, cosine: bool = False) -> Neighbours:
    """Return each query's nearest `m` among rows, of which there must be so many, by one pass."""
    fold = Queries(queries, m, cosine=cosine).add_block
    passes = RepeatedPass(rows, "searching", plan_search(rows, len(queries), m), minor=False)
    return _sorted(passes.fold_exact(fold, _merged))


def plan_search(rows: Rows, n_queries: int, m: int) -> MemoryPlan:
    held = n_queries * (11 * rows.n_values + 256)
    heaps, block = 16 * n_queries * m, 4 * rows.block_bytes + 160 * min(rows.block_rows, rows.n_rows)
    return plan_memory(
        "the search",
        driver_bytes=2 * held + 6 * heaps,
        task_bytes=held + 6 * heaps + block + (4 << 20),
        cure="ask for fewer neighbours",
    )
