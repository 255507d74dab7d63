"""Lloyd's step for the squared loss, and what the robust step shares with it."""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple, TypeVar

import numpy as np

from distfrag._data.rows.arrays import Rows
from distfrag._methods.kmeans.descent import Assigner, Descent, Step
from distfrag._methods.kmeans.kernels import cluster_sums, step_sums
from distfrag._methods.kmeans.kernels.step_sums import Sums
from distfrag._methods.kmeans.weights import weights_of
from distfrag._neighbours.basis import OVERFLOW, Basis
from distfrag._neighbours.blocks import BlockSearch, Found
from distfrag._neighbours.reading import (
    NO_FACTORS,
    for_kernels,
    kernel_dtype,
    rounding_of,
    squared_distances,
    squared_lengths,
    squared_shifts,
    unit_rows,
)
from distfrag._neighbours.search import Search, state_bytes
from distfrag._runtime.blocks import Block
from distfrag._runtime.cache import JobCache, job_cache
from distfrag._runtime.errors import InputError
from distfrag._runtime.kernels.buffers import aligned_empty, aligned_zeros
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.passes import Fold, Merge, RepeatedPass, add_each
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
    """The rows of a fit and what its passes share. `examples` are a few rows, as the metric sees them."""

    rows: Rows
    weights: Rows | None
    plan: MemoryPlan
    cosine: bool
    examples: np.ndarray
    basis: Basis
    cache: JobCache
    passes: RepeatedPass  # Over spans of the rows.

    def sum_clusters(
        self, k: int, fold: Fold[T], merge: Merge[T], absorb: Merge[T] | None = None, is_exact: bool = False
    ) -> T:
        """Make a pass that sums k clusters, in runs so long that merging such sums costs little."""
        spans, d = self.passes.source, self.rows.n_values
        needed = -(-min(_ROWS_A_CLUSTER * k, _MOST_RUN_ROWS) // spans.block_rows)
        wanted = -(-_RUN_IN_SUMS * 8 * k // (spans.block_rows * self.rows.dtype.itemsize))
        # Runs are what threads share, so there must be enough of them.
        least_run = max(needed, min(wanted, spans.n_blocks // _FEWEST_RUNS, math.isqrt(spans.n_blocks) // 4))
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
    return Spans(rows, min(_SPAN_BYTES // span_row_bytes(rows), most_rows))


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
    rows: Rows, weights: Rows | None, spans: Spans, plan: MemoryPlan, cosine: bool = False
) -> Iterator[Workspace]:
    numbers = spread_numbers(rows, min(_BASIS_ROWS, max(32, _BASIS_VALUES // rows.n_values)))
    examples = (unit_rows if cosine else for_kernels)(rows.take(numbers))
    basis = Basis.fit(examples, 0 if rows.n_rows * rows.n_values < _FEW_VALUES else None)
    passes = RepeatedPass(spans, "k-means step", plan, None if weights is None else spans.like(weights))
    with job_cache(plan.cache_bytes) as cache:
        yield Workspace(rows, weights, plan, cosine, examples, basis, cache, passes)


def given_weights(block: Block) -> np.ndarray:
    """Return a block's weights as kernels take them: empty, if the pass has none."""
    return NO_FACTORS if block.beside is None else weights_of(block)


def on_sphere(centers: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    """Scale centres to length one, in place. One that has no direction is taken from `fallback`."""
    lengths = np.sqrt(squared_lengths(centers))
    # A centre that is there already keeps its bits, so that it is seen not to have moved.
    lengths[np.abs(lengths - 1) < 1e-15] = 1
    lost = lengths < 1e-100
    centers[lost], lengths[lost] = fallback[lost], 1
    centers /= lengths[:, None]
    return centers


class _Moved(NamedTuple):
    """The centres that follow `origins`, with their squared shifts, and the result of `recenter`."""

    origins: np.ndarray
    centers: np.ndarray
    shifts: np.ndarray
    explained: float


class EuclideanDescent(Descent):
    """A descent that assigns each row to its nearest centre."""

    def __init__(self, space: Workspace, tol: float):
        self._space, self._tol, self.spans = space, tol, (space.passes.source, space.passes.beside)
        self._search: Search | None = None
        self._moved: _Moved | None = None

    def _searching(self, centers: np.ndarray) -> BlockSearch:
        space, last, moved = self._space, self._search, self._moved
        if last is None:
            self._search = Search(centers, space.basis, cosine=space.cosine)
        elif last.centers is not centers:
            is_plain = moved and moved.origins is last.centers and moved.centers is centers
            self._search = last.updated(centers, moved.shifts if moved and is_plain else None)
        assert self._search is not None
        return BlockSearch(self._search, space.cache, keeps_rows=space.rows.dask_graph() is None)

    def _placed(self, seeds: np.ndarray) -> np.ndarray:
        """Return starting centres where the metric wants them."""
        if not self._space.cosine:
            return seeds
        return on_sphere(seeds.copy(), np.broadcast_to(self._space.examples[0], seeds.shape))

    def allowed(self, centers: np.ndarray, fallback: np.ndarray) -> np.ndarray:
        if self._space.cosine:
            return on_sphere(centers, fallback)
        if (dtype := self._space.rows.dtype).kind in "iu":
            np.clip(centers, np.iinfo(dtype).min, np.iinfo(dtype).max, out=centers)
        return centers

    def _advance(
        self, centers: np.ndarray, sums: np.ndarray, totals: np.ndarray, unit: float = 1.0
    ) -> _Moved:
        """Move the centres to the means of their clusters, whose rows add up to sums * unit."""
        origin, room = self._space.basis.origin, aligned_empty(centers.shape)
        means, shifts, explained = cluster_sums.recenter(sums, unit, totals, centers, origin, room)
        if self._space.cosine:
            shifts = squared_shifts(on_sphere(means, centers), centers)
        self._moved = _Moved(centers, means, shifts, float(explained.sum()))
        return self._moved

    def assigner(self, centers: np.ndarray) -> Assigner:
        return self._searching(centers)


def _whole_scale(space: Workspace) -> float | None:
    """Return a power of two that makes the rows whole numbers whose sums fit an int64, or None.

    Such sums are exact in any order, so rows can enter and leave them. Floats are rounded for it
    only if that loses less than the 24 bits of a float32 do, in every column of the smaller examples.
    """
    dtype = kernel_dtype(space.rows.dtype)
    if space.weights is not None or dtype == np.float64:
        return None
    if dtype.kind != "f" and not space.cosine:
        return 1.0
    squares = squared_lengths(space.examples)
    scale = 2.0 ** (59 - math.frexp(space.rows.n_rows * math.sqrt(squares.mean()))[1])
    small = np.abs(space.examples[np.argsort(squares, kind="stable")[: len(squares) // 2 + 1]])
    is_fine = small.sum(axis=0, dtype=np.float64) * scale >= 2.0**26 * np.count_nonzero(small, axis=0)
    return scale if is_fine.all() and small.any() else None


class Totals(NamedTuple):
    """A pass's sums. The spreads are of squared distances to the origin, added exactly to be order-free."""

    sums: np.ndarray
    totals: np.ndarray
    spread: Fraction
    plain_spread: Fraction  # Without the weights.
    plain_sum: np.ndarray  # Of the rows without their weights, if they have any.
    n_forgetful: int  # Blocks that did not know their last labels.
    n_unkept: int  # Blocks that cannot keep these.

    def merged(self, other: "Totals") -> "Totals":
        return Totals._make(add_each(self, other))


def exactly(value: float) -> Fraction:
    if not math.isfinite(value):
        raise InputError(OVERFLOW)
    return Fraction(value)


def _values(found: Found, chosen: np.ndarray) -> np.ndarray:
    """Return some of a block's rows as the metric sees them."""
    values, factors = for_kernels(found.rows.values[chosen]), found.rows.factors
    return values * factors[chosen, None] if len(factors) else values


@dataclass(frozen=True)
class _AddBlock:
    """Adds a block's rows to their clusters or, if `moves_only`, those that changed cluster."""

    finder: BlockSearch
    whole_scale: float | None
    moves_only: bool
    origin: np.ndarray | None  # Of the spreads, if they are wanted.

    def __call__(self, total: Totals | None, block: Block) -> Totals:
        found, (k, d) = self.finder.find(block), self.finder.search.centers.shape
        if total is None:
            dtype = np.float64 if self.whole_scale is None else np.int64
            total = Totals(
                aligned_zeros((k, d), dtype), np.zeros(k, dtype), Fraction(), Fraction(), np.zeros(d), 0, 0
            )
        sums = Sums(total.sums, total.totals)
        if self.whole_scale is None:
            step_sums.add_members(found.rows, found.labels, given_weights(block), sums)
        elif (before := found.before if self.moves_only else np.full(len(block), -1, np.int32)) is not None:
            (moved,) = (before != found.labels).nonzero()
            step_sums.move_rows(found.rows, self.whole_scale, moved, before, found.labels, sums)
        if self.origin is not None:
            total = self._add_spread(total, block, found, self.origin)
        if found.before is not None and found.is_kept:
            return total
        return total._replace(
            n_forgetful=total.n_forgetful + (found.before is None),
            n_unkept=total.n_unkept + (not found.is_kept),
        )

    def _add_spread(self, total: Totals, block: Block, found: Found, origin: np.ndarray) -> Totals:
        zeros = np.zeros(len(block), np.int32)
        squared = squared_distances(found.rows.values, origin[None], zeros, found.rows.factors)
        if block.beside is not None:
            step_sums.add_members(found.rows, zeros, NO_FACTORS, Sums(total.plain_sum[None], np.zeros(1)))
        return total._replace(
            spread=total.spread + exactly((squared * weights_of(block)).sum()),
            plain_spread=total.plain_spread + exactly(squared.sum()),
        )


def keep_farthest(count: int, *parts: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    order = np.argsort(-columns[0], kind="stable")[:count]
    return tuple(column[order] for column in columns)


def _farthest_rows(finder: BlockSearch, count: int, block: Block) -> tuple[np.ndarray, ...]:
    found, weights, centers = finder.find(block), weights_of(block), finder.search.centers
    squared = found.squared_distances(centers)
    # A mean of equal floats can miss them by rounding, which is no reason to split them.
    squared[(weights == 0) | (squared <= rounding_of(centers)[found.labels])] = 0
    rank = max(0, len(squared) - count)
    far = np.flatnonzero((squared >= np.partition(squared, rank)[rank]) & (squared > 0))
    return keep_farthest(count, (squared[far], _values(found, far), found.labels[far], weights[far]))


def _block_loss(finder: BlockSearch, block: Block) -> float:
    return float((finder(block)[1] * weights_of(block)).sum())


class SquaredDescent(EuclideanDescent):
    """Lloyd's algorithm. It stops as scikit-learn's does: on a shift below `tol` times the variance."""

    def __init__(
        self,
        space: Workspace,
        tol: float,
        least_gain: float,
        seeder: Callable[[np.random.Generator], np.ndarray],
    ):
        super().__init__(space, tol)
        self._seeder, self.least_gain = seeder, least_gain
        self._whole_scale = _whole_scale(space)
        self._may_add_moves = True
        self._summed: tuple[bytes, Totals] | None = None
        self._spread: float | None = None
        self._variance = 0.0

    def seed(self, rng: np.random.Generator) -> np.ndarray:
        return self._placed(self._seeder(rng))

    def _sum_clusters(self, finder: BlockSearch) -> Totals:
        """Whole sums are exact, so while all blocks remember their labels only moves are added."""
        stamp, last = self._summed or (b"", None)
        last = last if stamp == finder.search.previous_stamp else None
        space, is_whole = self._space, self._whole_scale is not None
        origin = space.basis.origin if self._spread is None else None
        fold = _AddBlock(finder, self._whole_scale, last is not None, origin)
        total = space.sum_clusters(len(finder.search.centers), fold, Totals.merged, is_exact=is_whole)
        self._summed = None
        if origin is not None and not self._whole_sums_fit(total):
            self._whole_scale = None
            return self._sum_clusters(finder)
        if last is not None:
            if total.n_forgetful:
                self._may_add_moves = False
                return self._sum_clusters(finder)
            total.sums[:] += last.sums
            total.totals[:] += last.totals
        if self._whole_scale is not None and self._may_add_moves and not total.n_unkept:
            self._summed = finder.search.stamp, total
        return total

    @property
    def _unit(self) -> float:
        """The value that a 1 in a pass's sums stands for."""
        return 1 / (self._whole_scale or 1)

    def _whole_sums_fit(self, total: Totals) -> bool:
        """Check the sums against overflow, since their scale came from only a few examples."""
        n, origin = self._space.rows.n_rows, self._space.basis.origin
        most = n * float(np.abs(origin).max()) + math.sqrt(n) * math.sqrt(total.spread)
        return self._whole_scale is None or most * self._whole_scale < 2.0**62

    def _note_spread(self, total: Totals) -> None:
        rows, origin = self._space.rows, self._space.basis.origin
        summed = total.sums.sum(axis=0) * self._unit if self._space.weights is None else total.plain_sum
        mean = summed / rows.n_rows
        self._spread = float(total.spread)
        self._variance = (
            max(0.0, float(total.plain_spread / rows.n_rows) - np.square(mean - origin).sum()) / rows.n_values
        )

    def _refill(self, finder: BlockSearch, total: Totals) -> tuple[np.ndarray, np.ndarray]:
        """Give each empty cluster one of the rows farthest from their centres, as scikit-learn does."""
        empty = np.flatnonzero(total.totals == 0)
        work, merge = (
            functools.partial(_farthest_rows, finder, len(empty)),
            functools.partial(keep_farthest, len(empty)),
        )
        _, rows, labels, weights = self._space.passes.run(work, merge)
        sums, totals = total.sums * self._unit, total.totals.astype(np.float64)
        for cluster, row, label, weight in zip(empty, rows, labels, weights, strict=False):
            sums[cluster], totals[cluster] = weight * row, weight
            sums[label] -= sums[cluster]
            totals[label] -= weight
        totals[totals < 1e-12 * total.totals] = 0
        return sums, totals

    def _criterion(self, finder: BlockSearch, total: Totals, explained: float) -> float:
        """Get the mean loss from the sums or, if far rows make those too coarse for it, by another pass."""
        assert self._spread is not None
        origin, weight = self._space.basis.origin, float(total.totals.sum())
        loss = self._spread - explained
        magnitude = self._spread + np.linalg.norm(origin) * math.sqrt(self._spread) * math.sqrt(weight)
        if loss < 1e-7 * magnitude:
            work = functools.partial(_block_loss, finder)
            loss = self._space.passes.run(work, operator.add)
        return float(loss / weight)

    def step(self, centers: np.ndarray) -> Step:
        finder = self._searching(centers)
        total = self._sum_clusters(finder)
        if self._spread is None:
            self._note_spread(total)
        moved = self._advance(centers, total.sums, total.totals, self._unit)
        criterion = self._criterion(finder, total, moved.explained)
        if has_empty := not total.totals.all():
            moved = self._advance(centers, *self._refill(finder, total))
        return Step(
            moved.centers, criterion, bool(moved.shifts.sum() <= self._tol * self._variance), has_empty
        )
