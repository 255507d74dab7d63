"""The nearest m of each query: among rows in memory, or in one pass over any number of rows."""

import functools
from typing import NamedTuple

import numpy as np

from distfrag._data.rows.arrays import Rows
from distfrag._neighbours.basis import Basis
from distfrag._neighbours.kernels.collect import Heaps, QuerySet, collect, scratch_for
from distfrag._neighbours.kernels.instructions import PANEL
from distfrag._neighbours.quantising import Quantiser
from distfrag._neighbours.reading import for_kernels, full_rows, kernel_dtype, round_up, unit_rows
from distfrag._runtime.blocks import Block
from distfrag._runtime.cards import host_bytes
from distfrag._runtime.errors import InputError
from distfrag._runtime.memory import MemoryPlan, plan_memory
from distfrag._runtime.passes import RepeatedPass, gather_pass
from distfrag._runtime.sources import gather

_FRAME_QUERIES = 256
_BATCH_BYTES = 48 << 20  # What a task holds for the queries of one pass.
_FEW_BLOCKS, _LEAST_SHARE = 8, 256  # With so few blocks of rows, tasks take shares of the queries instead.


class Neighbours(NamedTuple):
    """For each query its nearest rows, the nearest first. Of two that tie, the earlier comes first."""

    indices: np.ndarray  # (n, m) int64
    squared: np.ndarray  # (n, m) float64


def nearest_of(m: int, *parts: tuple[np.ndarray, np.ndarray]) -> Neighbours:
    """Return each query's nearest `m` among several lists of indices and squared distances."""
    indices, squared = (np.hstack(column) for column in zip(*parts, strict=True))
    order = np.lexsort((indices, squared))[:, :m]
    return Neighbours(*(np.take_along_axis(each, order, axis=1) for each in (indices, squared)))


def _sorted(*parts: Heaps) -> Neighbours:
    return nearest_of(parts[0].keys.shape[1], *parts)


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

    def offer(self, heaps: Heaps | None, values: np.ndarray, start: int, cosine: bool) -> Heaps:
        """Let the queries collect from rows that are numbered from `start`. `cosine` scales those."""
        heaps, rows = heaps or Heaps.empty(len(self._exact), self._m), full_rows(values, cosine)
        if len(self._exact):
            quantiser, queries = self._prepared_for(kernel_dtype(rows.values.dtype), cosine)
            work = scratch_for(len(values), quantiser.width, heaps)
            collect(rows, quantiser.rows(rows), start, queries, heaps, work)
        return heaps

    def add_block(self, heaps: Heaps | None, block: Block) -> Heaps:
        return self.offer(heaps, block.data, block.start, self._cosine)

    def among(self, centers: np.ndarray) -> Neighbours:
        """Search centres in this thread. They are taken as they are, whatever the metric."""
        return _sorted(self.offer(None, centers, 0, False))


def _share_among(blocks: list[np.ndarray], m: int, cosine: bool, share: Block) -> Neighbours:
    queries, heaps, start = Queries(share.data, m, cosine=cosine), None, 0
    for block in blocks:
        heaps, start = queries.offer(heaps, block, start, cosine), start + len(block)
    assert heaps is not None
    return _sorted(heaps)


def nearest_rows(rows: Rows, queries: np.ndarray, m: int, *, cosine: bool = False) -> Neighbours:
    """Return each query's nearest `m` among rows, of which there must be so many, by one pass.

    Give up to `query_batch` queries at a time.
    """
    plan = plan_search(rows, len(queries), m)
    if rows.n_blocks <= _FEW_BLOCKS and rows.n_blocks * _LEAST_SHARE < len(queries):
        blocks = gather(rows, np.asarray, title="reading", plan=plan)
        shares = Rows(
            queries, block_rows=max(_LEAST_SHARE, round_up(len(queries) // (4 * plan.threads), PANEL))
        )
        work = functools.partial(_share_among, blocks, m, cosine)
        parts = gather_pass(shares, work, title="searching", plan=plan, minor=True)
        return Neighbours(*map(np.concatenate, zip(*parts, strict=True)))
    passes = RepeatedPass(rows, "searching", plan, minor=False)
    return _sorted(passes.fold_exact(Queries(queries, m, cosine=cosine).add_block, _merged))


def _query_bytes(n_values: int, m: int) -> int:
    """Return what a task holds for a query: its values in three forms, and a few heaps."""
    return 11 * n_values + 256 + 96 * m


def query_batch(n_values: int, m: int) -> int:
    """Return how many queries share a pass. It depends on no limit, so that a job resumes under any."""
    return max(64, _BATCH_BYTES // _query_bytes(n_values, m))


def plan_search(rows: Rows, n_queries: int, m: int) -> MemoryPlan:
    held = n_queries * _query_bytes(rows.n_values, m)
    reading = 4 * rows.block_bytes + 160 * min(rows.block_rows, rows.n_rows) + (4 << 20)
    on_driver, on_task = host_bytes()
    return plan_memory(
        "the search",
        driver_bytes=2 * held + _FEW_BLOCKS * rows.block_bytes + on_driver,
        task_bytes=held + reading + on_task,
        cure="ask for fewer neighbours",
    )


def require_comparable(rows: Rows, queries: Rows) -> None:
    """Flat rows go with patches of as many values. Patches go only with patches of their shape."""
    shapes = queries.patch_shape, rows.patch_shape
    if queries.n_values != rows.n_values or (1 not in map(len, shapes) and shapes[0][:2] != shapes[1][:2]):
        theirs, ours = ("x".join(map(str, shape)) for shape in shapes)
        raise InputError(
            f"the queries have shape {theirs}, but the rows of {rows} have {ours}; give alike ones"
        )
