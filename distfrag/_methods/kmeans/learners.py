"""The `Learner` of each loss: its own settings, its start, its steps and the memory that they need."""

import contextlib
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from distfrag._data.rows.arrays import Rows
from distfrag._methods.kmeans import seeding
from distfrag._methods.kmeans.descent import Descent
from distfrag._methods.kmeans.geometry import Kullback
from distfrag._methods.kmeans.histograms import PIECE_VALUES
from distfrag._methods.kmeans.information_steps import HistogramSample, InformationDescent
from distfrag._methods.kmeans.learn import Learner
from distfrag._methods.kmeans.lloyd import SMALL_SUMS, SquaredDescent, Workspace, workspace
from distfrag._methods.kmeans.robust import RobustDescent
from distfrag._methods.kmeans.seeding_sample import EuclideanSample
from distfrag._methods.kmeans.width import SAMPLE_VALUES, robust_start
from distfrag._neighbours.reading import METRICS, unit_rows
from distfrag._neighbours.search import state_bytes
from distfrag._runtime.errors import InputError
from distfrag._runtime.memory import MemoryPlan, plan_memory
from distfrag._runtime.parameters import is_word, one_of, real_number
from distfrag._runtime.passes import RepeatedPass

_SEEDING_VALUES = 48 << 20


@dataclass(frozen=True, kw_only=True)
class _EuclideanLearner(Learner):
    metric: str = "euclidean"

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("metric", self.metric, METRICS)

    def _plan(self, rows: Rows) -> MemoryPlan:
        centers, row_bytes = 8 * self.n_clusters * rows.n_values, rows.n_values * rows.dtype.itemsize
        sampled = min(self.sample or 0, rows.n_rows) * (2 * row_bytes + 32)
        seeding_rows = self._seeding_size(rows) * (2 * row_bytes + 600)
        per_row = state_bytes(rows.n_values) + 64
        searching = min(rows.block_rows, rows.n_rows) * per_row + 600 * self.n_clusters + (4 << 20)
        return plan_memory(
            "k-means",
            driver_bytes=16 * centers + sampled + seeding_rows,
            task_bytes=(4 if centers > 8 * SMALL_SUMS else 8) * centers + 4 * rows.block_bytes + searching,
            cure="lower `n_clusters` or `sample`" if self.sample else "lower `n_clusters`",
        )

    def _seeding_sample(self, space: Workspace, rng: np.random.Generator) -> EuclideanSample:
        values, weights = self._seeding_rows(space.rows, space.weights, rng)
        values = unit_rows(values, np.float32) if space.cosine else values
        return EuclideanSample(values, weights, space.basis, space.rows.n_channels)


@dataclass(frozen=True, kw_only=True)
class SquaredLearner(_EuclideanLearner):
    loss = "squared"
    inits = ("k-means++", "random")

    init: str | ArrayLike = "k-means++"

    def _auto_init_size(self, rows: Rows) -> int:
        return seeding.default_sample_size(self.n_clusters, rows.n_values, _SEEDING_VALUES)

    def _start(self, space: Workspace, rng: np.random.Generator) -> np.ndarray:
        if (given := self._given_centers(space.rows)) is not None:
            return given
        return seeding.plain_centers(self._seeding_sample(space, rng), self.n_clusters, str(self.init), rng)

    @contextlib.contextmanager
    def _descent(self, rows: Rows, weights: Rows | None, plan: MemoryPlan) -> Iterator[Descent]:
        # One wild row inflates the variance that shifts are compared with, so our own start ignores them.
        shift_tol = 0 if self._is_seeded else self.tol
        with workspace(rows, weights, plan, self.metric == "cosine") as space:
            yield SquaredDescent(space, shift_tol, self.tol, functools.partial(self._start, space))


@dataclass(frozen=True, kw_only=True)
class RobustLearner(_EuclideanLearner):
    loss = "robust"
    inits = ("robust", "k-means++", "random")

    init: str | ArrayLike = "robust"
    tol: float = 1e-6
    sigma: float | str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        if (
            not is_word(self.sigma, "auto")
            and not 1e-150 < real_number("sigma", self.sigma, positive=True) < 1e150
        ):
            raise InputError(
                f"the square of `sigma={self.sigma}` is beyond float64; give one on the scale of the data"
            )

    def _auto_init_size(self, rows: Rows) -> int:
        return seeding.default_sample_size(self.n_clusters, rows.n_values, SAMPLE_VALUES)

    def _start(
        self, space: Workspace, rng: np.random.Generator, sigma: float | None
    ) -> tuple[np.ndarray, float | None]:
        given = self._given_centers(space.rows)
        if given is not None and sigma:
            return given, sigma
        sample, init = self._seeding_sample(space, rng), str(self.init) if given is None else given
        centers, width = robust_start(sample, self.n_clusters, init, sigma and 2 * sigma**2, rng)
        return centers, sigma or (width and math.sqrt(width / 2))

    @contextlib.contextmanager
    def _descent(self, rows: Rows, weights: Rows | None, plan: MemoryPlan) -> Iterator[Descent]:
        sigma = None if self.sigma == "auto" else float(self.sigma)
        with workspace(rows, weights, plan, self.metric == "cosine") as space:
            yield RobustDescent(space, self.tol, sigma, functools.partial(self._start, space))


@dataclass(frozen=True, kw_only=True)
class InformationLearner(Learner):
    loss = "kl"
    inits = ("auto", "k-means++", "robust", "random")

    init: str | ArrayLike = "auto"
    smoothing: float = 0.01
    tau: float | str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if real_number("smoothing", self.smoothing) >= 1:
            raise InputError(
                f"`smoothing` must be below 1, which would make all rows alike, not {self.smoothing:g}"
            )
        if self.tau is not None and not is_word(self.tau, "auto"):
            tau = real_number("`tau`, unless it is 'auto' or None,", self.tau, positive=True)
            if not 1e-150 < tau < 1e150:
                raise InputError(
                    f"`tau={tau}` is too extreme; give one on the scale of the divergences, in nats"
                )

    @property
    def geometry(self) -> Kullback:
        return Kullback(float(self.smoothing))

    def _auto_init_size(self, rows: Rows) -> int:
        rows = self.geometry.rows(rows)
        held_values = rows.row_bytes // 16 if rows.is_sparse else rows.n_values
        most_values = 0 if self.tau is None else SAMPLE_VALUES // 4  # Their logs are float64.
        return seeding.default_sample_size(self.n_clusters, held_values, most_values)

    def _plan(self, rows: Rows) -> MemoryPlan:
        rows, k, d = self.geometry.rows(rows), self.n_clusters, rows.n_values
        logs = 3 * rows.row_bytes if rows.is_sparse else 16 * d
        sampled = min(self.sample or 0, rows.n_rows) * (2 * rows.row_bytes + 32)
        seeding_rows = self._seeding_size(rows) * (2 * rows.row_bytes + 2 * logs + 500)
        candidates = 4 * 8 * min(seeding.CANDIDATES_AT_ONCE, seeding.LEAST_CANDIDATES + 2 * k) * d
        dense_errors = 8 * min(rows.block_rows, rows.n_rows) * d if rows.stores else 0
        return plan_memory(
            "information k-means",
            driver_bytes=16 * 8 * k * d + sampled + seeding_rows + candidates,
            task_bytes=4 * 8 * k * d + 6 * rows.block_bytes + dense_errors + 4 * 8 * max(d, PIECE_VALUES),
            cure="lower `n_clusters` or `init_size`" + (", or `sample`" if self.sample else ""),
        )

    def _start(
        self, rows: Rows, weights: Rows | None, rng: np.random.Generator, tau: float | None
    ) -> tuple[np.ndarray, float | None]:
        given, needs_tau = self._given_centers(rows), tau is None and self.tau is not None
        if given is not None and not needs_tau:
            return given, tau
        sample = HistogramSample(*self._seeding_rows(rows, weights, rng), self.geometry.smoothing)
        init = str(self.init) if given is None else given
        if is_word(init, "auto"):
            init = "k-means++" if self.tau is None else "robust"
        if self.tau is None and not is_word(init, "robust"):
            return seeding.plain_centers(sample, self.n_clusters, str(init), rng), None
        centers, tau = robust_start(sample, self.n_clusters, init, tau, rng)
        # An exact fit suggests no scale, and one nat is as good as any.
        return centers, None if self.tau is None else tau or 1.0

    @contextlib.contextmanager
    def _descent(self, rows: Rows, weights: Rows | None, plan: MemoryPlan) -> Iterator[Descent]:
        tau = None if self.tau is None or self.tau == "auto" else float(self.tau)
        passes, seeder = (
            RepeatedPass(rows, "k-means step", plan, weights),
            functools.partial(self._start, rows, weights),
        )
        yield InformationDescent(passes, self.geometry.smoothing, self.tol, tau, seeder)


LEARNERS: dict[str, type[Learner]] = {
    each.loss: each for each in (RobustLearner, SquaredLearner, InformationLearner)
}
