"""`InformationKMeans`."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from distfrag._data.rows.arrays import Rows
from distfrag._methods.kmeans import seeding
from distfrag._methods.kmeans.base import BaseKMeans
from distfrag._methods.kmeans.descent import Descent
from distfrag._methods.kmeans.histograms import PIECE_VALUES, Divergences, Histograms
from distfrag._methods.kmeans.information_steps import HistogramSample, InformationDescent
from distfrag._methods.kmeans.labelling import Labeller
from distfrag._methods.kmeans.width import SAMPLE_VALUES, robust_start
from distfrag._neighbours.kernels.tables import TwoNearest
from distfrag._runtime.errors import InputError
from distfrag._runtime.memory import MemoryPlan, plan_memory
from distfrag._runtime.parameters import is_word, real_number


class InformationKMeans(BaseKMeans):
    """k-means for histograms, such as bags of words, under the Kullback divergence.

    A row of counts becomes the distribution p = (1 - smoothing) counts / total + smoothing / d, and
    joins the centre q of least KL(q, p). A centre is the normalised geometric mean of its rows. No
    step raises the criterion. The idea is Appert and Catoni's (arXiv:2101.05728).

    X holds counts of 0 or more, and no row is all zeros. Besides what `KMeans` takes, it may be a
    SciPy sparse matrix or a Dask array of them, and then stays sparse. `transform`, `score` and
    `score_samples` work with divergences, in nats.

    Parameters
    ----------
    n_clusters : int
    smoothing : float
        The share of the uniform distribution mixed into each row, below 1. It may be 0 only if every
        count is positive. The lower it is, the more a centre avoids the bins that some of its rows lack.
    tau : float, "auto" or None
        The scale of the robust form, in which a row pulls its centre with weight w = exp(-KL / tau).
        "auto" is twice the median divergence on the seeding sample, or more if held-out rows speak for
        it. It is set once, before the first step. None gives the plain form.
    init : {"auto", "k-means++", "robust", "random"} or array of shape (n_clusters, d)
        The seedings of `KMeans` and `RobustKMeans`, under the divergence. "auto" is "k-means++" for
        the plain form and "robust" otherwise. Given centres are normalised, and not smoothed.
    n_init : int or "auto"
        The number of starts; "auto" is one. All are compared at the tau of the first.
    max_iter : int
    tol : float
        Stop when no centre's divergence from its successor is above `tol` times the criterion. Unless
        the centres were given, steps have momentum, and also stop when five have gained under that much.
    init_size : int or "auto"
        The rows of the seeding sample. "auto" is 50 a cluster, and for a robust form as in `RobustKMeans`.
    sample : int, optional
        Fit on this many rows, drawn uniformly and held in memory. By default every step reads all rows.
    random_state : int, numpy generator or None

    Attributes
    ----------
    cluster_centers_ : float64 array of shape (n_clusters, d)
        Each sums to 1. A cluster that loses all its rows keeps its centre.
    inertia_ : float
        The weighted sum of all rows' divergences from their centres.
    tau_ : float or None
    ignored_share_ : float
        The share of the rows whose divergence is above 4.5 tau; 0 in the plain form.
    history_ : array of shape (n_iter_,)
        The criterion before each step: the mean divergence, or -tau log(mean w).
    labels_, n_iter_, init_size_
        As in `KMeans`.

    Examples
    --------
    >>> counts = [[9, 1, 0], [7, 2, 0], [0, 1, 5], [1, 2, 30]]
    >>> labels = InformationKMeans(2, random_state=0).fit_predict(counts)
    >>> (labels == labels[0]).tolist()
    [True, True, False, False]
    """

    _loss = "kl"
    _inits = ("auto", "k-means++", "robust", "random")
    _distance = np.asarray

    def __init__(
        self,
        n_clusters: int = 8,
        smoothing: float = 0.01,
        *,
        tau: float | str | None = None,
        init: Any = "auto",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        init_size: int | str = "auto",
        sample: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.smoothing = smoothing
        self.tau = tau
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.init_size = init_size
        self.sample = sample
        self.random_state = random_state

    @property
    def tau_(self) -> float | None:
        """The tau in use, or None for the plain form."""
        check_is_fitted(self)
        return self._scale

    def _width(self) -> float | None:
        return self._scale

    def _auto_init_size(self, rows: Rows) -> int:
        assert isinstance(rows, Histograms)
        held_values = rows.row_bytes // 16 if rows.is_sparse else rows.n_values
        most_values = 0 if self.tau is None else SAMPLE_VALUES // 4  # Their logs are float64.
        return seeding.default_sample_size(self.n_clusters, held_values, most_values)

    def _given_smoothing(self) -> float:
        if (smoothing := real_number("smoothing", self.smoothing)) >= 1:
            raise InputError(
                f"`smoothing` must be below 1, which would make all rows alike, not {smoothing:g}"
            )
        return smoothing

    def _given_tau(self) -> float | None:
        if self.tau is None or is_word(self.tau, "auto"):
            return None
        tau = real_number("`tau`, unless it is 'auto' or None,", self.tau, positive=True)
        if not 1e-150 < tau < 1e150:
            raise InputError(f"`tau={tau}` is too extreme; give one on the scale of the divergences, in nats")
        return tau

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._given_smoothing()
        self._given_tau()

    def _rows(self, X: Any) -> Rows:
        return Histograms(X, allow_zeros=self._given_smoothing() > 0)

    def _given_centers(self, rows: Rows) -> np.ndarray | None:
        if (centers := super()._given_centers(rows)) is None:
            return None
        totals = centers.sum(axis=1, keepdims=True)
        if centers.min() < 0 or not 0 < totals.min() <= totals.max() < math.inf:
            raise InputError(
                "`init` has a negative value or a row of zeros; give a histogram for each cluster"
            )
        return np.asarray(centers / totals)

    def _plan(self, rows: Rows) -> MemoryPlan:
        assert isinstance(rows, Histograms)
        k, d = self.n_clusters, rows.n_values
        logs = 3 * rows.row_bytes if rows.is_sparse else 16 * d
        sampled = min(self.sample or 0, rows.n_rows) * (2 * rows.row_bytes + 32)
        seeding_rows = self._seeding_size(rows) * (2 * rows.row_bytes + 2 * logs + 500)
        candidates = 4 * 8 * min(seeding.CANDIDATES_AT_ONCE, seeding.LEAST_CANDIDATES + 2 * k) * d
        dense_errors = 0 if not rows.stores else 8 * min(rows.block_rows, rows.n_rows) * d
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
        sample = HistogramSample(*self._seeding_rows(rows, weights, rng), self._given_smoothing())
        init: Any = self.init if given is None else given
        if is_word(init, "auto"):
            init = "k-means++" if self.tau is None else "robust"
        if self.tau is None and not is_word(init, "robust"):
            return seeding.plain_centers(sample, self.n_clusters, init, rng), None
        centers, tau = robust_start(sample, self.n_clusters, init, tau, rng)
        # An exact fit suggests no scale, and one nat is as good as any.
        return centers, None if self.tau is None else tau or 1.0

    @contextlib.contextmanager
    def _descent(self, rows: Rows, weights: Rows | None, plan: MemoryPlan) -> Iterator[Descent]:
        options, seeder = {"plan": plan, "beside": weights}, functools.partial(self._start, rows, weights)
        yield InformationDescent(rows, options, self._given_smoothing(), self.tol, self._given_tau(), seeder)

    def _labeller(self, rows: Rows) -> Labeller:
        return Divergences(self.cluster_centers_, self._given_smoothing()).label

    def _distances(self) -> Callable[[Any], np.ndarray]:
        return Divergences(self.cluster_centers_, self._given_smoothing()).table

    def _two_nearest(self) -> Callable[[Any], TwoNearest]:
        return Divergences(self.cluster_centers_, self._given_smoothing()).two_nearest

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        return tags
