"""The `Learner` of each loss: its own settings, its start, its steps and the memory that they need."""

import contextlib
import functools
import logging
import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from distfrag._data.rows.arrays import Rows
from distfrag._methods.kmeans import seeding
from distfrag._methods.kmeans.descent import Descent
from distfrag._methods.kmeans.geometry import Kullback
from distfrag._methods.kmeans.graph_steps import TASK_BYTES, WAVE_BYTES, GraphDescent
from distfrag._methods.kmeans.histograms import PIECE_VALUES
from distfrag._methods.kmeans.information_steps import HistogramSample, InformationDescent
from distfrag._methods.kmeans.learn import Learner
from distfrag._methods.kmeans.lloyd import SquaredDescent
from distfrag._methods.kmeans.robust import RobustDescent
from distfrag._methods.kmeans.seeding_sample import EuclideanSample
from distfrag._methods.kmeans.width import SAMPLE_VALUES, robust_start
from distfrag._methods.kmeans.workspace import (
    SMALL_SUMS,
    Workspace,
    is_stored,
    span_row_bytes,
    spans_of,
    workspace,
)
from distfrag._neighbours.reading import METRICS, unit_rows
from distfrag._runtime.cards import has_card, host_bytes, wants_card
from distfrag._runtime.errors import InputError
from distfrag._runtime.limits import has_workers
from distfrag._runtime.memory import MemoryPlan, plan_memory
from distfrag._runtime.parameters import is_word, one_of, real_number
from distfrag._runtime.passes import RepeatedPass
from distfrag._runtime.passes.threads import pieces
from distfrag._runtime.spans import Spans

_MOST_LEVELLED_VALUES = 256 << 20  # In the graph's seeding sample, if that leaves four rows a cluster.
_SCALED_VALUES = 1 << 20
_SPAN_WORK = 1 << 34  # Rows times centres times values. More would leave too few spans for many threads.
_SLOW_STEP = 5e12  # Rows times centres times values, for each thread.
_MANY_CLUSTERS = 2000  # With fewer, the graph saves little.

_log = logging.getLogger("distfrag")


def _descent_types() -> tuple[type[SquaredDescent], type[RobustDescent]]:
    if not wants_card():
        return SquaredDescent, RobustDescent
    from distfrag._methods.kmeans.card_steps import CardRobustDescent, CardSquaredDescent

    return CardSquaredDescent, CardRobustDescent


def _sample_type() -> type[EuclideanSample]:
    if not (wants_card() and has_card()):  # A cluster's driver may lack one. It gets the same start.
        return EuclideanSample
    from distfrag._methods.kmeans.card_sample import CardSample

    return CardSample


@dataclass(frozen=True, kw_only=True)
class _EuclideanLearner(Learner):
    _seeding_values: ClassVar[int]  # As many as the seeding sample holds, unless the clusters need more.

    metric: str = "euclidean"
    algorithm: str = "exact"

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("metric", self.metric, METRICS)
        one_of("algorithm", self.algorithm, ("exact", "graph"))
        if self.algorithm == "graph" and self.n_init not in ("auto", 1):
            raise InputError("`algorithm='graph'` makes one start; leave out `n_init`")

    @abstractmethod
    def _exact_descent(self, space: Workspace) -> Descent: ...

    @contextlib.contextmanager
    def _descent(self, rows: Rows, weights: Rows | None, plan: MemoryPlan) -> Iterator[Descent]:
        is_slow = rows.n_rows * self.n_clusters * rows.n_values > _SLOW_STEP * plan.threads
        if self.algorithm == "exact" and is_slow and self.n_clusters >= _MANY_CLUSTERS and not wants_card():
            _log.warning(
                "an exact step may take minutes; `algorithm='graph'` is far quicker, and nearly as good"
            )
        with workspace(
            rows, weights, self._spans(rows), self.n_clusters, plan, self.metric == "cosine"
        ) as space:
            exact = self._exact_descent(space)
            yield exact if self.algorithm == "exact" else GraphDescent(space, exact)

    def _spans(self, rows: Rows) -> Spans:
        most_values = _SPAN_WORK // self.n_clusters if self.algorithm == "exact" else TASK_BYTES // 8
        return spans_of(rows, rows.n_rows if wants_card() else most_values // rows.n_values)

    def _auto_init_size(self, rows: Rows) -> int:
        size = seeding.default_sample_size(self.n_clusters, rows.n_values, self._seeding_values)
        k, affordable = self.n_clusters, _MOST_LEVELLED_VALUES // rows.n_values
        return size if self.algorithm == "exact" else min(size, max(200_000, 4 * k, min(8 * k, affordable)))

    def _plan(self, rows: Rows) -> MemoryPlan:
        k, d, row_bytes = self.n_clusters, rows.n_values, rows.n_values * rows.dtype.itemsize
        centers, sampled = 8 * k * d, min(self.sample or 0, rows.n_rows) * (2 * row_bytes + 32)
        span_rows = min(self._spans(rows).block_rows, rows.n_rows)
        if is_stored(rows) and self.algorithm == "exact" and not wants_card():
            # Only the cache holds a whole span.
            span = min(rows.block_rows, span_rows) * span_row_bytes(rows) + 96 * span_rows
        else:  # Blocks that come from memory or from Dask are all there before they are joined.
            span = span_rows * (row_bytes * (not is_stored(rows)) + span_row_bytes(rows))
        block = span + 3 * rows.block_bytes + (4 << 20)
        cure = "lower `n_clusters` or `sample`" if self.sample else "lower `n_clusters`"
        if self.algorithm == "exact":
            on_driver, on_task = host_bytes()
            driver = 16 * centers + self._seeding_size(rows) * (2 * row_bytes + 600) + on_driver
            sums = 0 if wants_card() and not has_workers() else 4 if centers > 8 * SMALL_SUMS else 8
            task = sums * centers + 600 * k + on_task
            cure = f"use `algorithm='graph'`, or {cure}" if k >= _MANY_CLUSTERS else cure
        elif wants_card():
            raise InputError("`algorithm='graph'` does not run on a card; leave `device` out")
        else:
            starting = 4 * centers + self._seeding_size(rows) * (row_bytes + 400)
            wave, labels = min(WAVE_BYTES, 64 * centers), 16 * min(self.sample or rows.n_rows, rows.n_rows)
            driver, task = max(starting, 4 * centers + wave + labels), 2 * min(TASK_BYTES, centers) + 40 * k
            task += 3 * centers + wave if has_workers() else 0
        return plan_memory("k-means", driver_bytes=driver + sampled, task_bytes=task + block, cure=cure)

    def _seeding_sample(self, space: Workspace, rng: np.random.Generator) -> EuclideanSample:
        values, weights = self._seeding_rows(space.rows, space.weights, rng)
        if space.cosine:  # The graph's sample is large, so its rows stay float16 if they are.
            is_half = self.algorithm == "graph" and values.dtype == np.float16
            parts = pieces(values, _SCALED_VALUES // values.shape[1])
            values = np.concatenate(
                [unit_rows(part, np.float16 if is_half else np.float32) for part in parts]
            )
        sample = _sample_type()(values, weights, space.basis, space.rows.n_channels)
        return sample if self.algorithm == "exact" else sample.by_levels(self.n_clusters)


@dataclass(frozen=True, kw_only=True)
class SquaredLearner(_EuclideanLearner):
    loss = "squared"
    inits = ("k-means++", "random")
    _seeding_values = 48 << 20

    init: str | ArrayLike = "k-means++"

    def _start(self, space: Workspace, rng: np.random.Generator) -> np.ndarray:
        if (given := self._given_centers(space.rows)) is not None:
            return given
        return seeding.plain_centers(self._seeding_sample(space, rng), self.n_clusters, str(self.init), rng)

    def _exact_descent(self, space: Workspace) -> Descent:
        # One wild row inflates the variance that shifts are compared with, so our own start ignores them.
        shift_tol = 0 if self._is_seeded else self.tol
        return _descent_types()[0](space, shift_tol, self.tol, functools.partial(self._start, space))


@dataclass(frozen=True, kw_only=True)
class RobustLearner(_EuclideanLearner):
    loss = "robust"
    inits = ("robust", "k-means++", "random")
    _seeding_values = SAMPLE_VALUES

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

    def _start(
        self, space: Workspace, rng: np.random.Generator, sigma: float | None
    ) -> tuple[np.ndarray, float | None]:
        given = self._given_centers(space.rows)
        if given is not None and sigma:
            return given, sigma
        sample, init = self._seeding_sample(space, rng), str(self.init) if given is None else given
        centers, width = robust_start(sample, self.n_clusters, init, sigma and 2 * sigma**2, rng)
        return centers, sigma or (width and math.sqrt(width / 2))

    def _exact_descent(self, space: Workspace) -> Descent:
        sigma = None if self.sigma == "auto" else float(self.sigma)
        return _descent_types()[1](space, self.tol, sigma, functools.partial(self._start, space))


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
        passes = RepeatedPass(rows, "k-means step", plan, weights)
        seeder = functools.partial(self._start, rows, weights)
        yield InformationDescent(passes, self.geometry.smoothing, self.tol, tau, seeder)


LEARNERS: dict[str, type[Learner]] = {
    each.loss: each for each in (RobustLearner, SquaredLearner, InformationLearner)
}
