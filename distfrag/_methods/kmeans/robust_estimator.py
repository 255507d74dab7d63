"""`RobustKMeans`."""

from numpy.typing import ArrayLike

from distfrag._methods.kmeans.base import BaseKMeans, RandomState, model_of
from distfrag._methods.kmeans.estimators import fitted_bound, held_out_bound
from distfrag._methods.kmeans.learners import RobustLearner
from distfrag._methods.statistics import bounds


class RobustKMeans(BaseKMeans):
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
    algorithm : {"exact", "graph"}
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
    cluster_centers_, labels_, inertia_, n_iter_, init_size_, nearest_share_
        As in `KMeans`.
    sigma_ : float
    ignored_share_ : float
        The share of the rows, by weight, that lie more than 3 sigma from their centre.
        Above a tenth, `fit` warns.
    history_ : array of shape (n_iter_,)
        The criterion before each step.
    """

    _learner = RobustLearner

    def __init__(
        self,
        n_clusters: int = 8,
        sigma: float | str = "auto",
        *,
        metric: str = "euclidean",
        algorithm: str = "exact",
        init: str | ArrayLike = "robust",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-6,
        init_size: int | str = "auto",
        sample: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.sigma = sigma
        self.metric = metric
        self.algorithm = algorithm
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
        scale = model_of(self).scale
        assert scale is not None
        return scale

    def bound(self, *, delta: float = 0.05) -> bounds.RiskBound:
        """Bound the expected loss 2 sigma^2 (1 - w) of a fresh row, from the fitted rows.

        It is proven only for a sigma that was fixed beforehand, which "auto" is not.
        """
        model = model_of(self)
        found = bounds.robust_kmeans(model.n_rows, len(model.centers), sigma=self.sigma_, delta=delta)
        doubt = "sigma was chosen on the same rows" if model.settings["sigma"] == "auto" else None
        return fitted_bound(model, found.deviation, found.loss_range, delta, doubt)

    def holdout_bound(self, X: object, *, delta: float = 0.05) -> bounds.RiskBound:
        """Bound the same risk as `bound`, for any sigma, from rows X that played no part in the fit."""
        return held_out_bound(model_of(self), self._new_rows(X), 2 * self.sigma_**2, delta, None)
