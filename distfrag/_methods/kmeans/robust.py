"""The robust step of Catoni 2021: each row pulls its centre with weight exp(-D / (2 sigma^2))."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from distfrag._methods.kmeans.descent import Assigner, Step
from distfrag._methods.kmeans.kernels import step_sums
from distfrag._methods.kmeans.kernels.shifted_sums import ShiftedSums
from distfrag._methods.kmeans.lloyd import EuclideanDescent, given_weights
from distfrag._methods.kmeans.weights import weights_of
from distfrag._methods.kmeans.workspace import Workspace
from distfrag._neighbours.blocks import BlockSearch
from distfrag._neighbours.distances import NO_FINE_CENTERS, fine_centers
from distfrag._neighbours.kernels.fine import FineCenters
from distfrag._neighbours.reading import kernel_dtype, rounding_of
from distfrag._runtime.blocks import Block
from distfrag._runtime.kernels.jit import typed_by
from distfrag._runtime.passes import add_each


@dataclass(frozen=True)
class _PullBlock:
    finder: BlockSearch
    width: float
    are_bytes: bool  # Whether rows are uint8, and taken as they are.

    @functools.cached_property
    def fine(self) -> FineCenters:
        centers = self.finder.search.centers
        is_wide = self.width >= centers.shape[1]  # A narrow width would magnify their rounding.
        return fine_centers(centers) if self.are_bytes and is_wide else NO_FINE_CENTERS

    def __call__(self, total: ShiftedSums | None, block: Block) -> ShiftedSums:
        centers, weights = self.finder.search.centers, given_weights(block)
        total = total or ShiftedSums.empty(self.width, *centers.shape)
        for rows, labels, _, _, place in self.finder.find(block):
            arguments = rows, centers, self.fine, labels, weights[place], total
            typed_by(rows.values.dtype, step_sums.pull, *arguments)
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

    def seed(self, rng: np.random.Generator) -> np.ndarray:
        centers, self.scale = self._seeder(rng, self.scale)
        centers = self._placed(centers)
        if self.scale is None:
            work = functools.partial(_sum_positive, self.assigner(centers))
            squares, count = self._space.passes.run(work, add_each)
            self.scale = 2 * math.sqrt(squares / count) if count else 1.0  # An exact fit suits any sigma.
        return centers

    def step(self, centers: np.ndarray) -> Step:
        assert self.scale is not None
        space, finder, width = self._space, self._searching(centers), 2 * self.scale**2
        fold = _PullBlock(finder, width, kernel_dtype(space.rows.dtype) == np.uint8 and not space.cosine)
        if found := self._resident.sums(finder, width, lambda: fold.fine):  # Workers make their own.
            total, moved = found[0], self._moved_by(centers, found[1])
        else:
            total = space.sum_clusters(len(centers), fold, ShiftedSums.merged, ShiftedSums.absorbed)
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
