"""The robust step of Catoni 2021: each row pulls its centre with weight exp(-D / (2 sigma^2))."""

import functools
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distfrag._methods.kmeans.descent import Assigner, Step
from distfrag._methods.kmeans.kernels import cluster_sums, step_sums
from distfrag._methods.kmeans.kernels.step_sums import NEGLIGIBLE, SAFE_WIDTHS
from distfrag._methods.kmeans.lloyd import EuclideanDescent, Workspace, given_weights
from distfrag._methods.kmeans.weights import weights_of
from distfrag._neighbours.blocks import BlockSearch
from distfrag._neighbours.distances import NO_FINE_CENTERS, fine_centers
from distfrag._neighbours.kernels.fine import FineCenters
from distfrag._neighbours.reading import kernel_dtype, rounding_of
from distfrag._runtime.blocks import Block
from distfrag._runtime.kernels import portable_math
from distfrag._runtime.kernels.buffers import aligned_copy, aligned_zeros
from distfrag._runtime.kernels.jit import typed_by
from distfrag._runtime.passes import add_each


class ShiftedSums(NamedTuple):
    """Weighted sums by cluster. Weights are relative to that of the `least` loss, so none underflows.

    `width` is the loss at which a weight falls to 1/e: 2 sigma^2 for squared distances.
    """

    width: float
    least: np.ndarray
    sums: np.ndarray
    totals: np.ndarray
    plain: np.ndarray  # The sample weights' sum, and its part that the robust weights take away.

    @classmethod
    def empty(cls, width: float, k: int, d: int) -> "ShiftedSums":
        return cls(width, np.full(k, np.inf), aligned_zeros((k, d)), np.zeros(k), np.zeros(2))

    def _fading(self, least: np.ndarray) -> np.ndarray:
        gap = np.subtract(least, self.least, out=np.zeros(len(least)), where=np.isfinite(self.least))
        return portable_math.exp(gap / self.width) if gap.any() else gap + 1

    def weigh(self, labels: np.ndarray, losses: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Make room for new rows, in place, and return the weights with which to add them."""
        least = self.least.copy()
        cluster_sums.lower_least(labels, losses, weights, least)
        least[least < SAFE_WIDTHS * self.width] = 0
        fading = self._fading(least)
        faded = np.flatnonzero(fading < 1)
        self.sums[faded] *= fading[faded, None]
        self.totals[:] *= fading
        self.least[:] = least
        self.plain[:] += weights.sum(), -(weights * portable_math.expm1(losses / -self.width)).sum()
        exponents = np.minimum(least[labels] - losses, 0) / self.width
        return np.where(exponents > -NEGLIGIBLE, weights * portable_math.exp(exponents), 0)

    def _copy(self) -> "ShiftedSums":
        return ShiftedSums(self.width, *map(aligned_copy, self[1:]))

    def merged(self, other: "ShiftedSums") -> "ShiftedSums":
        step_sums.absorb(total := self._copy(), other._copy())
        return total

    def criterion(self) -> float:
        """Return -width * log(average weight), by whichever route keeps its digits."""
        total, lost = self.plain
        if lost < total / 2:
            return -self.width * portable_math.log1p(-lost / total)
        used = self.totals > 0
        logs = portable_math.log(self.totals[used] / total) - self.least[used] / self.width
        summed = portable_math.exp(logs - logs.max()).sum(keepdims=True)
        return float(-self.width * (logs.max() + portable_math.log(summed)[0]))


@dataclass(frozen=True)
class _PullBlock:
    finder: BlockSearch
    width: float
    are_bytes: bool  # Whether rows are uint8, and taken as they are.
    spares: deque[ShiftedSums]  # Empty sums that merges have left over. Fresh pages are slow.

    @functools.cached_property
    def _fine(self) -> FineCenters:
        centers = self.finder.search.centers
        is_wide = self.width >= centers.shape[1]  # A narrow width would magnify their rounding.
        return fine_centers(centers) if self.are_bytes and is_wide else NO_FINE_CENTERS

    def __call__(self, total: ShiftedSums | None, block: Block) -> ShiftedSums:
        found, centers = self.finder.find(block), self.finder.search.centers
        total = total or self._empty()
        arguments = found.rows, centers, self._fine, found.labels, given_weights(block), total
        typed_by(found.rows.values.dtype, step_sums.pull, *arguments)
        return total

    def _empty(self) -> ShiftedSums:
        try:
            return self.spares.pop()
        except IndexError:
            return ShiftedSums.empty(self.width, *self.finder.search.centers.shape)

    def absorb(self, total: ShiftedSums, other: ShiftedSums) -> ShiftedSums:
        typed_by(None, step_sums.absorb, total, other)
        self.spares.append(other)
        return total


def _sum_positive(assign: Assigner, block: Block) -> tuple[float, float]:
    squared, weights = assign(block)[1], weights_of(block)
    return float((weights * squared).sum()), float(weights[squared > 0].sum())


class RobustDescent(EuclideanDescent):
    """`seeder(rng, sigma)` returns centres and a sigma, which is None if its sample fits them exactly."""

    def __init__(
        self,
        space: Workspace,
        tol: float,
        sigma: float | None,
        seeder: Callable[[np.random.Generator, float | None], tuple[np.ndarray, float | None]],
    ):
        super().__init__(space, tol)
        self.scale, self._seeder, self.least_gain = sigma, seeder, 100 * tol
        self._spares: deque[ShiftedSums] = deque()

    def seed(self, rng: np.random.Generator) -> np.ndarray:
        centers, self.scale = self._seeder(rng, self.scale)
        centers = self._placed(centers)
        if self.scale is None:
            work = functools.partial(_sum_positive, self.assigner(centers))
            squares, count = self._space.passes.run(work, add_each)
            self.scale = 2 * math.sqrt(squares / count) if count else 1.0  # An exact fit suits any sigma.
        return centers

    def _pull(self, finder: BlockSearch, width: float) -> ShiftedSums:
        are_bytes = kernel_dtype(self._space.rows.dtype) == np.uint8 and not self._space.cosine
        fold = _PullBlock(finder, width, are_bytes, self._spares)
        return self._space.sum_clusters(len(finder.search.centers), fold, ShiftedSums.merged, fold.absorb)

    def step(self, centers: np.ndarray) -> Step:
        assert self.scale is not None
        total = self._pull(self._searching(centers), 2 * self.scale**2)
        moved = self._advance(centers, total.sums, total.totals)
        return self._step_to(moved.centers, moved.shifts, total, lambda: rounding_of(centers))

    def _step_to(
        self, means: np.ndarray, shifts: np.ndarray, total: ShiftedSums, rounding: Callable[[], np.ndarray]
    ) -> Step:
        criterion, limit = total.criterion(), self._tol * total.width / 2
        # Sigma alone would pass any shift if it is wide, and the criterion alone none if the fit is exact.
        is_still = (
            shifts.max() <= limit and (shifts <= np.maximum(4 * self._tol * criterion, rounding())).all()
        )
        return Step(means, criterion, bool(is_still), not total.totals.all())
