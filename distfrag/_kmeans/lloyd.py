"""Lloyd's step for the squared loss, and what the robust step shares with it."""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from distfrag._engine.blocks import Block
from distfrag._engine.cache import JobCache, job_cache
from distfrag._engine.memory import MemoryPlan
from distfrag._engine.passes import add_each, fold_pass, run_pass
from distfrag._engine.rows import Rows
from distfrag._kernels import cluster_sums
from distfrag._kernels.buffers import aligned_zeros
from distfrag._kmeans.descent import Assigner, Descent, Step
from distfrag._kmeans.search import BlockSearch, Search, squared_distances
from distfrag._kmeans.sketching import Basis, kernel_dtype, state_bytes
from distfrag._kmeans.weights import weights_of

_BASIS_ROWS, _BASIS_BLOCKS, _BASIS_VALUES = 1536, 16, 1 << 22


@dataclass(frozen=True)
class Workspace:
    """The rows of a fit, and what its passes share."""

    rows: Rows
    weights: Rows | None
    plan: MemoryPlan
    basis: Basis
    states: JobCache
    blocks: JobCache

    @property
    def pass_options(self) -> dict[str, Any]:
        return {
            "title": "k-means step",
            "minor": True,
            "plan": self.plan,
            "beside": self.weights,
            "sticky": True,
        }


def _spread_rows(rows: Rows) -> np.ndarray:
    """Return rows from a few blocks spread over the data, for the basis."""
    blocks = np.unique(np.linspace(0, rows.n_blocks - 1, _BASIS_BLOCKS).astype(np.int64))
    each = -(-min(_BASIS_ROWS, max(32, _BASIS_VALUES // rows.n_values)) // len(blocks))
    rng, starts = np.random.default_rng(0), blocks * rows.block_rows
    sizes = np.minimum(rows.block_rows, rows.n_rows - starts)
    picks = [
        start + rng.choice(size, min(size, each), replace=False)
        for start, size in zip(starts, sizes, strict=True)
    ]
    return rows.take(np.sort(np.concatenate(picks)))


@contextlib.contextmanager
def workspace(rows: Rows, weights: Rows | None, plan: MemoryPlan) -> Iterator[Workspace]:
    for_states = min(plan.cache_bytes, rows.n_rows * state_bytes(rows.n_values))
    is_read = not rows.in_memory and rows.dask_graph() is None
    with (
        job_cache(for_states) as states,
        job_cache(plan.cache_bytes - for_states if is_read else 0) as blocks,
    ):
        yield Workspace(rows, weights, plan, Basis.fit(_spread_rows(rows)), states, blocks)


class EuclideanDescent(Descent):
    """A descent that assigns each row to its nearest centre."""

    def __init__(self, space: Workspace, tol: float):
        self._space, self._tol = space, tol
        self._search: Search | None = None

    def _searching(self, centers: np.ndarray) -> BlockSearch:
        space = self._space
        if self._search is None or self._search.centers is not centers:
            self._search = Search(centers, kernel_dtype(space.rows.dtype), space.basis, self._search)
        return BlockSearch(self._search, space.states, space.blocks)

    def _advance(self, centers: np.ndarray, sums: np.ndarray, totals: np.ndarray) -> Search:
        """Return the search of the clusters' means, which knows how far each has shifted."""
        means = aligned_zeros(centers.shape)
        cluster_sums.average(sums, totals, centers, means)
        return self._searching(means).search

    def assigner(self, centers: np.ndarray) -> Assigner:
        return self._searching(centers)


class _Sums(NamedTuple):
    sums: np.ndarray
    totals: np.ndarray
    spread: np.ndarray  # Sums of squared distances to the origin: weighted, and not.
    plain_sum: np.ndarray  # Of the rows without their weights, if they have any.
    lapses: np.ndarray  # Blocks that did not know their last labels, and that cannot keep these.


@dataclass(frozen=True)
class _AddBlock:
    """Adds a block's rows to their clusters or, if `moves_only`, those that changed cluster."""

    finder: BlockSearch
    exact: bool
    moves_only: bool
    with_spread: bool

    def __call__(self, total: _Sums | None, block: Block) -> _Sums:
        search, found = self.finder.search, self.finder.find(block)
        if total is None:
            (k, d), dtype = search.centers.shape, np.int64 if self.exact else np.float64
            total = _Sums(
                aligned_zeros((k, d), dtype), np.zeros(k, dtype), np.zeros(2), np.zeros(d), np.zeros(2, int)
            )
        total.lapses[:] += found.before is None, not found.is_kept
        if not self.exact:
            cluster_sums.add_rows(found.rows, found.labels, weights_of(block), total.sums, total.totals)
        elif not self.moves_only or found.before is not None:
            before = found.before if self.moves_only else np.full(len(block), -1, np.int32)
            cluster_sums.move_rows(
                found.rows, before, found.labels, total.sums, total.totals, np.empty_like(before)
            )
        if self.with_spread:
            squared = squared_distances(found.rows, search.basis.origin[None], np.zeros(len(block), np.int32))
            total.spread[:] += (squared * weights_of(block)).sum(), squared.sum()
            if block.beside is not None:
                total.plain_sum[:] += found.rows.sum(axis=0, dtype=np.float64)
        return total


def _merge_sums(a: _Sums, b: _Sums) -> _Sums:
    return _Sums(*add_each(a, b))


def _keep_farthest(count: int, *parts: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    order = np.argsort(-columns[0], kind="stable")[:count]
    return tuple(column[order] for column in columns)


def rounding_of(centers: np.ndarray) -> np.ndarray:
    """Return the squared distance from each centre that rounding alone could explain."""
    return np.asarray(1e-26 * np.einsum("ij,ij->i", centers, centers))


def _farthest_rows(finder: BlockSearch, count: int, block: Block) -> tuple[np.ndarray, ...]:
    found, weights, centers = finder.find(block), weights_of(block), finder.search.centers
    squared = squared_distances(found.rows, centers, found.labels)
    # A mean of equal floats can miss them by rounding, which is no reason to split them.
    squared[(weights == 0) | (squared <= rounding_of(centers)[found.labels])] = 0
    rank = max(0, len(squared) - count)
    far = np.flatnonzero((squared >= np.partition(squared, rank)[rank]) & (squared > 0))
    return _keep_farthest(count, (squared[far], found.rows[far], found.labels[far], weights[far]))


def _block_loss(finder: BlockSearch, block: Block) -> float:
    return float((finder(block)[1] * weights_of(block)).sum())


class SquaredDescent(EuclideanDescent):
    """Lloyd's algorithm. It stops as scikit-learn's does: on a shift below `tol` times the variance."""

    def __init__(self, space: Workspace, tol: float, seeder: Callable[[np.random.Generator], np.ndarray]):
        super().__init__(space, tol)
        self._seeder = seeder
        self._exact = space.weights is None and kernel_dtype(space.rows.dtype).kind != "f"
        self._may_add_moves = self._exact
        self._summed: tuple[bytes, _Sums] | None = None
        self._spread: float | None = None
        self._variance = 0.0

    def seed(self, rng: np.random.Generator) -> np.ndarray:
        return self._seeder(rng)

    def _sum_clusters(self, finder: BlockSearch) -> _Sums:
        """Integer sums are exact, so while all blocks remember their labels only moves are added."""
        last = self._summed[1] if self._summed and self._summed[0] == finder.search.previous_stamp else None
        fold = _AddBlock(finder, self._exact, last is not None, self._spread is None)
        order_free = self._exact and not fold.with_spread
        total = fold_pass(
            self._space.rows, fold, _merge_sums, order_free=order_free, **self._space.pass_options
        )
        self._summed = None
        if last is not None:
            if total.lapses[0]:
                self._may_add_moves = False
                return self._sum_clusters(finder)
            total.sums[:] += last.sums
            total.totals[:] += last.totals
        if self._may_add_moves and not total.lapses[1]:
            self._summed = finder.search.stamp, total
        return total

    def _note_spread(self, total: _Sums) -> None:
        rows, origin = self._space.rows, self._space.basis.origin
        mean = (total.sums.sum(axis=0) if self._space.weights is None else total.plain_sum) / rows.n_rows
        self._spread = float(total.spread[0])
        self._variance = (
            max(0.0, total.spread[1] / rows.n_rows - np.square(mean - origin).sum()) / rows.n_values
        )

    def _refill(self, finder: BlockSearch, total: _Sums) -> tuple[np.ndarray, np.ndarray]:
        """Give each empty cluster one of the rows farthest from their centres, as scikit-learn does."""
        empty = np.flatnonzero(total.totals == 0)
        if not len(empty):
            return total.sums, total.totals
        work, merge = (
            functools.partial(_farthest_rows, finder, len(empty)),
            functools.partial(_keep_farthest, len(empty)),
        )
        _, rows, labels, weights = run_pass(self._space.rows, work, merge, **self._space.pass_options)
        sums, totals = total.sums.astype(np.float64), total.totals.astype(np.float64)
        for cluster, row, label, weight in zip(empty, rows, labels, weights, strict=False):
            sums[cluster], totals[cluster] = weight * row, weight
            sums[label] -= sums[cluster]
            totals[label] -= weight
        totals[totals < 1e-12 * total.totals] = 0
        return sums, totals

    def _criterion(self, finder: BlockSearch, total: _Sums) -> float:
        """It follows from the clusters' sums, unless far rows or a far origin drown it in their rounding."""
        assert self._spread is not None
        origin, weight = self._space.basis.origin, float(total.totals.sum())
        loss = self._spread - cluster_sums.explained_squares(
            total.sums, total.totals, finder.search.centers, origin
        )
        magnitude = self._spread + np.linalg.norm(origin) * math.sqrt(self._spread) * math.sqrt(weight)
        if loss < 1e-7 * magnitude:
            work = functools.partial(_block_loss, finder)
            loss = run_pass(self._space.rows, work, operator.add, **self._space.pass_options)
        return float(loss / weight)

    def step(self, centers: np.ndarray) -> Step:
        finder = self._searching(centers)
        total = self._sum_clusters(finder)
        if self._spread is None:
            self._note_spread(total)
        criterion = self._criterion(finder, total)
        following = self._advance(centers, *self._refill(finder, total))
        return Step(following.centers, criterion, bool(following.shifts.sum() <= self._tol * self._variance))
