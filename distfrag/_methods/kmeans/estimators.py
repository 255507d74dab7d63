"""`KMeans`, and what it shares with `RobustKMeans`."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from distfrag._data.rows.arrays import Rows
from distfrag._methods.kmeans.base import BaseKMeans, RandomState, model_of
from distfrag._methods.kmeans.learners import SquaredLearner
from distfrag._methods.kmeans.model import Model
from distfrag._methods.statistics import bounds
from distfrag._runtime.errors import InputError
from distfrag._runtime.parameters import real_number


def _radius_doubt(largest_loss: float, loss_range: float) -> str | None:
    return "some rows lie outside the stated radius" if largest_loss > loss_range * (1 + 1e-12) else None


def fitted_bound(
    model: Model, margin: float, loss_range: float, delta: float, doubt: str | None
) -> bounds.RiskBound:
    reason = doubt or ("the rows were weighted" if model.is_weighted else None)
    return bounds.RiskBound(
        empirical=model.risk, margin=margin, loss_range=loss_range, delta=delta, reason=reason
    )


def held_out_bound(
    model: Model, rows: Rows, width: float, delta: float, doubt: str | None
) -> bounds.RiskBound:
    margin, tally = bounds.holdout(rows.n_rows, width=width, delta=delta).margin, model.tally(rows)
    if model.width is None:
        doubt = _radius_doubt(tally.largest, width) or doubt
    risk = tally.risk / tally.weight
    return bounds.RiskBound(empirical=risk, margin=margin, loss_range=width, delta=delta, reason=doubt)


class KMeans(BaseKMeans):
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
    algorithm : {"exact", "graph"}
        "graph" is for thousands of clusters and more. A row meets only the neighbours of its centre, so a
        few of `labels_` are not the nearest, while `predict` stays exact. It makes one start, and stops
        when moving the centres gains under 20 `tol` of the error.
    init : {"k-means++", "random"} or array of shape (n_clusters, d)
    n_init : int or "auto"
        The number of starts, of which the best is kept; "auto" is one. Given centres are one start.
    max_iter : int
    tol : float
        From a start of its own, stop when five steps have gained under `tol` of the error. From given
        centres, stop when their squared shifts add up to at most `tol` times the mean variance.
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
    nearest_share_ : float or None
        With "graph", the share of `labels_` that are the nearest, measured on 2,000 rows.
    """

    _learner = SquaredLearner

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: str = "euclidean",
        algorithm: str = "exact",
        init: str | ArrayLike = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        init_size: int | str = "auto",
        sample: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.algorithm = algorithm
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.init_size = init_size
        self.sample = sample
        self.random_state = random_state

    def _radius(self, dtype: DTypeLike, radius: float | None) -> tuple[float, str | None]:
        """Return the radius of a ball that holds every possible row and the centres, and any doubt."""
        if radius is not None:
            return real_number("radius", radius, positive=True), None
        if self._model.settings.get("metric") == "cosine":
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
        model = model_of(self)
        ball, doubt = self._radius(model.dtype, radius)
        found = bounds.quadratic_kmeans(model.n_rows, len(model.centers), B=ball, delta=delta)
        doubt = doubt or _radius_doubt(model.largest_loss, found.loss_range)
        return fitted_bound(model, found.deviation, found.loss_range, delta, doubt)

    def holdout_bound(
        self, X: object, *, delta: float = 0.05, radius: float | None = None
    ) -> bounds.RiskBound:
        """Bound the same risk as `bound`, more tightly, from rows X that played no part in the fit."""
        rows = self._new_rows(X)
        ball, doubt = self._radius(rows.dtype, radius)
        return held_out_bound(self._model, rows, 4 * ball**2, delta, doubt)
