"""`KMeans`, and what it shares with `RobustKMeans`."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from distfrag._data.rows.arrays import Rows
from distfrag._methods.kmeans import seeding
from distfrag._methods.kmeans.base import BaseKMeans
from distfrag._methods.kmeans.descent import Descent
from distfrag._methods.kmeans.labelling import Labeller
from distfrag._methods.kmeans.lloyd import SquaredDescent, Workspace, on_sphere, workspace
from distfrag._methods.kmeans.seeding_sample import EuclideanSample
from distfrag._methods.statistics import bounds
from distfrag._neighbours.kernels.tables import TwoNearest
from distfrag._neighbours.reading import unit_rows, with_directions
from distfrag._neighbours.runners_up import RunnersUp
from distfrag._neighbours.search import Search, euclidean_distances
from distfrag._neighbours.sketching import Basis
from distfrag._runtime.errors import InputError
from distfrag._runtime.limits import single_threaded_blas
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.parameters import one_of, real_number

_SEEDING_VALUES = 48 << 20
_BASIS_CENTERS = 1024
METRICS = ("euclidean", "cosine")


def _radius_doubt(largest_loss: float, loss_range: float) -> str | None:
    return "some rows lie outside the stated radius" if largest_loss > loss_range * (1 + 1e-12) else None


def _distances_on_sphere(centers: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return euclidean_distances(centers, unit_rows(rows))


class EuclideanKMeans(BaseKMeans):
    """Squared distances between rows or, under the cosine metric, between rows scaled to length one."""

    metric: str = "euclidean"  # Also for a model that was pickled before there was a choice.

    @property
    def _cosine(self) -> bool:
        return self.metric == "cosine"

    def _check_parameters(self) -> None:
        super()._check_parameters()
        one_of("metric", self.metric, METRICS)

    def _rows(self, X: Any) -> Rows:
        rows = super()._rows(X)
        if not self._cosine:
            return rows
        return rows.map(functools.partial(with_directions, name=rows.name), numbered=True)

    def _given_centers(self, rows: Rows) -> np.ndarray | None:
        centers = super()._given_centers(rows)
        if centers is None or not self._cosine:
            return centers
        return on_sphere(centers, unit_rows(with_directions(centers, name="`init`")))

    def _seeding_rows(self, rows: Rows, weights: Rows | None, rng: np.random.Generator) -> tuple[Any, Any]:
        sample, sample_weights = super()._seeding_rows(rows, weights, rng)
        return (unit_rows(sample, np.float32) if self._cosine else sample), sample_weights

    def _labeller(self, rows: Rows) -> Labeller:
        centers = np.array(self.cluster_centers_, np.float64, order="C")
        with single_threaded_blas:
            basis = Basis.fit(centers[:: -(-len(centers) // _BASIS_CENTERS)])
            return Search(centers, rows.dtype, basis, cosine=self._cosine)

    def _distances(self) -> Callable[[np.ndarray], np.ndarray]:
        return functools.partial(
            _distances_on_sphere if self._cosine else euclidean_distances, self.cluster_centers_
        )

    def _two_nearest(self) -> Callable[[np.ndarray], TwoNearest]:
        return RunnersUp(self.cluster_centers_, cosine=self._cosine)

    def _seeding_sample(self, space: Workspace, rng: np.random.Generator) -> EuclideanSample:
        return EuclideanSample(
            *self._seeding_rows(space.rows, space.weights, rng), space.basis, space.rows.n_channels
        )

    def _seed_centers(self, space: Workspace, rng: np.random.Generator) -> np.ndarray:
        if (given := self._given_centers(space.rows)) is not None:
            return given
        return seeding.plain_centers(self._seeding_sample(space, rng), self.n_clusters, self.init, rng)

    def _holdout(self, rows: Rows, width: float, delta: float, doubt: str | None) -> bounds.RiskBound:
        margin = bounds.holdout(rows.n_rows, width=width, delta=delta).margin
        tally = self._tally(rows, None)
        if self._width() is None:
            doubt = _radius_doubt(tally.largest, width) or doubt
        risk = tally.risk / tally.weight
        return bounds.RiskBound(empirical=risk, margin=margin, loss_range=width, delta=delta, reason=doubt)

    def _weights_doubt(self) -> str | None:
        return "the rows were weighted" if self._is_weighted else None


class KMeans(EuclideanKMeans):
    """Exact k-means by Lloyd's algorithm, on data of any size.

    From given centres it takes scikit-learn's steps. From a start of its own it adds momentum, where
    that lowers the error. Bounds only spare it distances that cannot matter, so its results do not
    depend on threads, workers or memory.

    Parameters
    ----------
    n_clusters : int
    metric : {"euclidean", "cosine"}
        With "cosine", rows count as scaled to length one, and so are the centres. Distances are those
        between unit vectors, whose square is 2 - 2 cos. A zero row is refused.
    init : {"k-means++", "random"} or array of shape (n_clusters, d)
    n_init : int or "auto"
        The number of starts, of which the best is kept; "auto" is one. Given centres are one start.
    max_iter : int
    tol : float
        Stop when the centres' squared shifts add up to at most `tol` times the mean variance or,
        unless the centres were given, when five steps have gained under `tol` of the error.
    init_size : int or "auto"
        The number of rows, drawn uniformly, among which the start is chosen. "auto" is 65,536, or
        as many as hold 50 million values if that is fewer, but at least 50 a cluster (16 for very
        many clusters).
    sample : int, optional
        Fit on this many rows, drawn uniformly and held in memory. By default every step reads all rows.
    random_state : int, numpy generator or None

    Attributes
    ----------
    cluster_centers_ : float64 array of shape (n_clusters, d)
    labels_ : array of shape (n,)
        Of all rows; a Dask array if X was not in memory.
    inertia_ : float
        The weighted sum of all rows' squared distances to their centres.
    n_iter_ : int
    history_ : array of shape (n_iter_,)
        The mean squared distance before each step.
    init_size_ : int
        The size that `init_size` came to.
    """

    _loss = "squared"
    _inits = ("k-means++", "random")

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: str = "euclidean",
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        init_size: int | str = "auto",
        sample: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.init_size = init_size
        self.sample = sample
        self.random_state = random_state

    def _auto_init_size(self, rows: Rows) -> int:
        return seeding.default_sample_size(self.n_clusters, rows.n_values, _SEEDING_VALUES)

    @contextlib.contextmanager
    def _descent(self, rows: Rows, weights: Rows | None, plan: MemoryPlan) -> Iterator[Descent]:
        with workspace(rows, weights, plan, self._cosine) as space:
            yield SquaredDescent(space, self.tol, functools.partial(self._seed_centers, space))

    def _radius(self, dtype: Any, radius: float | None) -> tuple[float, str | None]:
        """Return the radius of a ball that holds every possible row and the centres, and any doubt."""
        if radius is not None:
            return real_number("radius", radius, positive=True), None
        if self._cosine:
            return 1.0, None
        if np.dtype(dtype).kind == "f":
            raise InputError(
                "the squared loss of floats has no bound of its own; pass radius=, or use RobustKMeans"
            )
        low, high = (0, 1) if np.dtype(dtype).kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        inside = low <= self.cluster_centers_.min() and self.cluster_centers_.max() <= high
        doubt = None if inside else f"some centres lie outside the range of {np.dtype(dtype)}"
        return (high - low) / 2 * self.n_features_in_**0.5, doubt

    def bound(self, *, delta: float = 0.05, radius: float | None = None) -> bounds.RiskBound:
        """Bound the expected squared distance of a fresh row to its centre, from the fitted rows.

        `radius` is that of a ball known to hold every row. For integers it follows from their type.
        """
        check_is_fitted(self)
        ball, doubt = self._radius(self._dtype, radius)
        found = bounds.quadratic_kmeans(self._n_rows, len(self.cluster_centers_), B=ball, delta=delta)
        reason = doubt or _radius_doubt(self._largest_loss, found.loss_range) or self._weights_doubt()
        return bounds.RiskBound(
            empirical=self._risk,
            margin=found.deviation,
            loss_range=found.loss_range,
            delta=delta,
            reason=reason,
        )

    def holdout_bound(self, X: Any, *, delta: float = 0.05, radius: float | None = None) -> bounds.RiskBound:
        """Bound the same risk as `bound`, more tightly, from rows X that played no part in the fit."""
        rows = self._new_rows(X)
        ball, doubt = self._radius(rows.dtype, radius)
        return self._holdout(rows, 4 * ball**2, delta, doubt)
