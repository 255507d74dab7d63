"""`RobustKMeans`."""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from distfrag._data.rows.arrays import Rows
from distfrag._methods.kmeans import seeding
from distfrag._methods.kmeans.descent import Descent
from distfrag._methods.kmeans.estimators import EuclideanKMeans
from distfrag._methods.kmeans.lloyd import Workspace, workspace
from distfrag._methods.kmeans.robust import RobustDescent
from distfrag._methods.kmeans.width import SAMPLE_VALUES, robust_start
from distfrag._methods.statistics import bounds
from distfrag._runtime.errors import InputError
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.parameters import is_word, real_number


class RobustKMeans(EuclideanKMeans):
    """k-means that outliers cannot drag (Catoni 2021).

    A row at squared distance D from its centre pulls it with weight w = exp(-D / (2 sigma^2)). No
    step raises the criterion -2 sigma^2 log(mean w).

    Parameters
    ----------
    n_clusters : int
    sigma : float or "auto"
        A distance between whole rows. "auto" sets sigma^2 to four times the median D on the seeding
        sample, and widens it if the rows that this leaves out of reach prove to have structure, as
        where most rows are background. It is set once, before the first step.
    metric : {"euclidean", "cosine"}
        As in `KMeans`.
    init : {"robust", "k-means++", "random"} or array of shape (n_clusters, d)
        "robust" chooses rows greedily under the bounded loss, by what they do for other rows.
        Outliers capture "k-means++".
    n_init : int or "auto"
        The number of starts; "auto" is one. All are compared at the sigma of the first.
    max_iter : int
    tol : float
        Stop when no centre's squared shift is above `tol` times the lesser of sigma^2 and four
        times the criterion. Unless the centres were given, steps have momentum, and also stop when
        five of them have gained under 100 `tol` of the criterion.
    init_size : int or "auto"
        The rows of the seeding sample. "auto" is 65,536, or as many as hold 16 million values if that
        is fewer, but at least 50 a cluster (16 for very many clusters).
    sample : int, optional
        Fit on this many rows, drawn uniformly and held in memory. By default every step reads all rows.
    random_state : int, numpy generator or None

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, n_iter_, init_size_
        As in `KMeans`.
    sigma_ : float
    ignored_share_ : float
        The share of the rows, by weight, that lie more than 3 sigma from their centre.
        Above a tenth, `fit` warns.
    history_ : array of shape (n_iter_,)
        The criterion before each step.
    """

    _loss = "robust"
    _inits = ("robust", "k-means++", "random")

    def __init__(
        self,
        n_clusters: int = 8,
        sigma: float | str = "auto",
        *,
        metric: str = "euclidean",
        init: Any = "robust",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-6,
        init_size: int | str = "auto",
        sample: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.sigma = sigma
        self.metric = metric
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.init_size = init_size
        self.sample = sample
        self.random_state = random_state

    @property
    def sigma_(self) -> float:
        """The sigma in use."""
        check_is_fitted(self)
        assert self._scale is not None
        return self._scale

    def _width(self) -> float:
        return 2 * self.sigma_**2

    def _auto_init_size(self, rows: Rows) -> int:
        return seeding.default_sample_size(self.n_clusters, rows.n_values, SAMPLE_VALUES)

    def _given_sigma(self) -> float | None:
        if is_word(self.sigma, "auto"):
            return None
        sigma = real_number("sigma", self.sigma, positive=True)
        if not 1e-150 < sigma < 1e150:
            raise InputError(
                f"the square of `sigma={sigma}` is beyond float64; give one on the scale of the data"
            )
        return sigma

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._given_sigma()

    def _start(
        self, space: Workspace, rng: np.random.Generator, sigma: float | None
    ) -> tuple[Any, float | None]:
        given = self._given_centers(space.rows)
        if given is not None and sigma:
            return given, sigma
        sample, init = self._seeding_sample(space, rng), self.init if given is None else given
        centers, width = robust_start(sample, self.n_clusters, init, sigma and 2 * sigma**2, rng)
        return centers, sigma or (width and math.sqrt(width / 2))

    @contextlib.contextmanager
    def _descent(self, rows: Rows, weights: Rows | None, plan: MemoryPlan) -> Iterator[Descent]:
        with workspace(rows, weights, plan, self._cosine) as space:
            yield RobustDescent(space, self.tol, self._given_sigma(), functools.partial(self._start, space))

    def bound(self, *, delta: float = 0.05) -> bounds.RiskBound:
        """Bound the expected loss 2 sigma^2 (1 - w) of a fresh row, from the fitted rows.

        It is proven only for a sigma that was fixed beforehand, which "auto" is not.
        """
        check_is_fitted(self)
        found = bounds.robust_kmeans(self._n_rows, len(self.cluster_centers_), sigma=self.sigma_, delta=delta)
        reason = "sigma was chosen on the same rows" if self.sigma == "auto" else self._weights_doubt()
        return bounds.RiskBound(
            empirical=self._risk,
            margin=found.deviation,
            loss_range=found.loss_range,
            delta=delta,
            reason=reason,
        )

    def holdout_bound(self, X: Any, *, delta: float = 0.05) -> bounds.RiskBound:
        """Bound the same risk as `bound`, for any sigma, from rows X that played no part in the fit."""
        return self._holdout(self._new_rows(X), self._width(), delta, None)
