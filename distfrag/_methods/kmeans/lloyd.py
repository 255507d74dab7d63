"""Lloyd's step for the squared loss, and what the robust step shares with it."""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from distfrag._methods.kmeans.descent import Assigner, Descent, Step
from distfrag._methods.kmeans.kernels import cluster_sums, step_sums
from distfrag._methods.kmeans.kernels.step_sums import Sums
from distfrag._methods.kmeans.resident_steps import ResidentSteps
from distfrag._methods.kmeans.weights import weights_of
from distfrag._methods.kmeans.workspace import Workspace
from distfrag._neighbours.basis import OVERFLOW
from distfrag._neighbours.blocks import BlockSearch, Found
from distfrag._neighbours.reading import (
    NO_FACTORS,
    for_kernels,
    kernel_dtype,
    rounding_of,
    squared_distances,
    squared_lengths,
    squared_shifts,
)
from distfrag._neighbours.search import Search
from distfrag._runtime.blocks import Block
from distfrag._runtime.errors import InputError
from distfrag._runtime.kernels.buffers import aligned_empty, aligned_zeros
from distfrag._runtime.passes import add_each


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
    """The centres that follow `origins`, with their squared shifts, and what `recenter` says they explain."""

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
        self._resident = ResidentSteps(space)

    def _searching(self, centers: np.ndarray) -> BlockSearch:
        space, last, moved = self._space, self._search, self._moved
        if last is None:
            self._search = Search(centers, space.basis, cosine=space.cosine, examples=space.on_trial)
        elif last.centers is not centers:
            is_plain = moved and moved.origins is last.centers and moved.centers is centers
            self._search = last.updated(centers, moved.shifts if moved and is_plain else None)
        assert self._search is not None
        keeps_rows, streamed = space.rows.dask_graph() is None, space.rows if space.is_streamed else None
        return BlockSearch(self._search, space.cache, keeps_rows, streamed)

    def _placed(self, seeds: np.ndarray) -> np.ndarray:
        """Return starting centres where the metric wants them."""
        if not self._space.cosine:
            return seeds
        return on_sphere(seeds.copy(), np.broadcast_to(self._space.examples[0], seeds.shape))

    @functools.cached_property
    def _limits(self) -> tuple[float, float]:
        """The least and greatest value of a centre."""
        dtype = self._space.rows.dtype
        if dtype.kind not in "iu" or self._space.cosine:
            return -math.inf, math.inf
        return float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)

    def ahead(self, centers: np.ndarray, previous: np.ndarray, momentum: float) -> np.ndarray:
        origins = centers if self._search is None else self._search.centers
        ahead, shifts = cluster_sums.extrapolate(centers, previous, momentum, self._limits, origins)
        if self._space.cosine:
            return on_sphere(ahead, centers)
        self._moved = _Moved(origins, ahead, shifts, math.nan)
        return ahead

    def _advance(
        self, centers: np.ndarray, sums: np.ndarray, totals: np.ndarray, unit: float = 1.0
    ) -> _Moved:
        """Move the centres to the means of their clusters, whose rows add up to sums * unit."""
        origin, room = self._space.basis.origin, aligned_empty(centers.shape)
        return self._moved_by(centers, cluster_sums.recenter(sums, unit, totals, centers, origin, room))

    def _moved_by(self, centers: np.ndarray, recentering: cluster_sums.Recentering) -> _Moved:
        means, shifts, explained = recentering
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

    @classmethod
    def of(cls, sums: np.ndarray, totals: np.ndarray) -> "Totals":
        return cls(sums, totals, Fraction(), Fraction(), np.zeros(sums.shape[1]), 0, 0)

    def merged(self, other: "Totals") -> "Totals":
        return Totals._make(add_each(self, other))

    def with_spread(self, squared: np.ndarray, weights: np.ndarray) -> "Totals":
        return self._replace(
            spread=self.spread + exactly((squared * weights).sum()),
            plain_spread=self.plain_spread + exactly(squared.sum()),
        )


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
        k, d = self.finder.search.centers.shape
        if total is None:
            dtype = np.float64 if self.whole_scale is None else np.int64
            total = Totals.of(aligned_zeros((k, d), dtype), np.zeros(k, dtype))
        weights, squared = given_weights(block), []
        for found in self.finder.find(block):
            total = self._add(total, found, weights[found.place])
            if self.origin is not None:
                zeros = np.zeros(len(found.labels), np.int32)
                squared.append(
                    squared_distances(found.rows.values, self.origin[None], zeros, found.rows.factors)
                )
                if len(weights):
                    step_sums.add_members(
                        found.rows, zeros, NO_FACTORS, Sums(total.plain_sum[None], np.zeros(1))
                    )
        return total.with_spread(np.concatenate(squared), weights_of(block)) if squared else total

    def _add(self, total: Totals, found: Found, weights: np.ndarray) -> Totals:
        sums, (rows, labels, before, is_kept, _) = Sums(total.sums, total.totals), found
        if self.whole_scale is None:
            step_sums.add_members(rows, labels, weights, sums)
        elif (left := before if self.moves_only else np.full(len(labels), -1, np.int32)) is not None:
            step_sums.move_rows(rows, self.whole_scale, (left != labels).nonzero()[0], left, labels, sums)
        if before is not None and is_kept:
            return total
        return total._replace(
            n_forgetful=total.n_forgetful + (before is None), n_unkept=total.n_unkept + (not is_kept)
        )


def keep_farthest(count: int, *parts: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    order = np.argsort(-columns[0], kind="stable")[:count]
    return tuple(column[order] for column in columns)


def _farthest_rows(finder: BlockSearch, count: int, block: Block) -> tuple[np.ndarray, ...]:
    weights, centers = weights_of(block), finder.search.centers
    parts = (_farthest_found(found, weights[found.place], centers, count) for found in finder.find(block))
    return functools.reduce(functools.partial(keep_farthest, count), parts)


def _farthest_found(
    found: Found, weights: np.ndarray, centers: np.ndarray, count: int
) -> tuple[np.ndarray, ...]:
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

    def _add_up(self, fold: _AddBlock) -> Totals:
        finder, scale = fold.finder, fold.whole_scale
        if scale is not None and fold.moves_only and (moves := self._resident.moves(finder, scale)):
            return Totals.of(*moves)
        return self._space.sum_clusters(
            len(finder.search.centers), fold, Totals.merged, is_exact=scale is not None
        )

    def _sum_clusters(self, finder: BlockSearch) -> Totals:
        """Whole sums are exact, so while all blocks remember their labels only moves are added."""
        stamp, last = self._summed or (b"", None)
        last = last if stamp == finder.search.previous_stamp else None
        origin = self._space.basis.origin if self._spread is None else None
        total = self._add_up(_AddBlock(finder, self._whole_scale, last is not None, origin))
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
        needs_only_float_sums = self._whole_scale is None and self._spread is not None
        if needs_only_float_sums and (found := self._resident.sums(finder, math.inf)):
            total, moved = Totals.of(found[0].sums, found[0].totals), self._moved_by(centers, found[1])
        else:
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
