"""The rows of a fit, cut into spans, and what its passes share."""

import contextlib
import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from distfrag._data.rows.arrays import Rows
from distfrag._data.rows.origins import Origins
from distfrag._neighbours.basis import Basis
from distfrag._neighbours.reading import for_kernels, unit_rows
from distfrag._neighbours.search import Examples, state_bytes
from distfrag._runtime.cache import JobCache, job_cache
from distfrag._runtime.limits import active_client
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.passes import Fold, Merge, RepeatedPass
from distfrag._runtime.spans import Spans

_BASIS_ROWS, _BASIS_BLOCKS, _BASIS_VALUES = 1024, 16, 1 << 22
_FEW_VALUES = 1 << 17  # Fewer would not repay the finding of their principal axes.
_ROWS_A_CLUSTER, _MOST_RUN_ROWS = 8, 1 << 14
_RUN_IN_SUMS = 32  # Merging a run's sums costs little if its rows have so many times their bytes.
_FEWEST_RUNS = 16
_SPAN_BYTES = 48 << 20
T = TypeVar("T")

SMALL_SUMS = 1 << 20  # Values. A task may hold several sums of up to this size.


@dataclass(frozen=True)
class Workspace:
    """`examples` are a few rows, as the metric sees them."""

    rows: Rows
    weights: Rows | None
    plan: MemoryPlan
    cosine: bool
    examples: np.ndarray
    on_trial: Examples  # Fewer, as they are stored.
    basis: Basis
    cache: JobCache
    passes: RepeatedPass  # Over spans of the rows.
    is_streamed: bool  # Whether they are read block by block, since the cache cannot keep them.

    def least_run(self, k: int) -> int:
        """Return the spans in a run: so many that merging the sums of k clusters costs little."""
        spans = self.passes.source
        needed = -(-min(_ROWS_A_CLUSTER * k, _MOST_RUN_ROWS) // spans.block_rows)
        wanted = -(-_RUN_IN_SUMS * 8 * k // (spans.block_rows * self.rows.dtype.itemsize))
        # Runs are what threads share, so there must be enough of them.
        return max(needed, min(wanted, spans.n_blocks // _FEWEST_RUNS, math.isqrt(spans.n_blocks) // 4))

    def sum_clusters(
        self, k: int, fold: Fold[T], merge: Merge[T], absorb: Merge[T] | None = None, is_exact: bool = False
    ) -> T:
        least_run, d = self.least_run(k), self.rows.n_values
        if is_exact:
            return self.passes.fold_exact(fold, merge, least_run, k * d > SMALL_SUMS)
        if k * d > SMALL_SUMS:
            return self.passes.fold_large(fold, merge, least_run)
        return self.passes.fold(fold, merge, least_run, absorb)


def span_row_bytes(rows: Rows) -> int:
    """Return what a task holds for each row of a span."""
    return rows.n_values * rows.dtype.itemsize + state_bytes(rows.n_values) + 64


def spans_of(rows: Rows, most_rows: int) -> Spans:
    """They decide the order of sums, so `most_rows` must depend on no limit."""
    if is_stored(rows):  # They go to the workers with each step.
        rows = copy.copy(rows)
        rows.origins = Origins()
    return Spans(rows, min(_SPAN_BYTES // span_row_bytes(rows), most_rows))


def is_stored(rows: Rows) -> bool:
    """Say whether tasks read the rows' blocks for themselves."""
    return not rows.in_memory and rows.dask_graph() is None


def _fits_cache(rows: Rows, k: int, plan: MemoryPlan) -> bool:
    n_processes = 1 if (client := active_client()) is None else len(client.nthreads())
    row_bytes = rows.n_values * rows.dtype.itemsize + state_bytes(rows.n_values, k) + 4
    return rows.n_rows * row_bytes <= n_processes * plan.cache_bytes


def spread_numbers(rows: Rows, count: int) -> np.ndarray:
    """Return the numbers of about `count` rows, from a few blocks spread over the data."""
    blocks = np.array(sorted({(rows.n_blocks - 1) * i // (_BASIS_BLOCKS - 1) for i in range(_BASIS_BLOCKS)}))
    each = -(-count // len(blocks))
    rng, starts = np.random.default_rng(0), blocks * rows.block_rows
    sizes = np.minimum(rows.block_rows, rows.n_rows - starts)
    picks = [
        start + rng.choice(size, min(size, each), replace=False)
        for start, size in zip(starts, sizes, strict=True)
    ]
    return np.sort(np.concatenate(picks))


@contextlib.contextmanager
def workspace(
    rows: Rows, weights: Rows | None, spans: Spans, k: int, plan: MemoryPlan, cosine: bool
) -> Iterator[Workspace]:
    numbers = spread_numbers(rows, min(_BASIS_ROWS, max(32, _BASIS_VALUES // rows.n_values)))
    taken = rows.take(numbers)
    examples = (unit_rows if cosine else for_kernels)(taken)
    on_trial = Examples(taken, rows.n_rows, cosine)
    basis = Basis.fit(examples, 0 if rows.n_rows * rows.n_values < _FEW_VALUES else None)
    passes = RepeatedPass(spans, "k-means step", plan, None if weights is None else spans.like(weights))
    with job_cache(plan.cache_bytes) as cache:
        is_streamed = is_stored(rows) and not _fits_cache(rows, k, plan)
        yield Workspace(rows, weights, plan, cosine, examples, on_trial, basis, cache, passes, is_streamed)
