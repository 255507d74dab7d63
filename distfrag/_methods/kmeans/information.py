"""`InformationKMeans`."""

from numpy.typing import ArrayLike
from sklearn.utils import Tags

from distfrag._methods.kmeans.base import BaseKMeans, RandomState, model_of
from distfrag._methods.kmeans.learners import InformationLearner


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

    _learner = InformationLearner

    def __init__(
        self,
        n_clusters: int = 8,
        smoothing: float = 0.01,
        *,
        tau: float | str | None = None,
        init: str | ArrayLike = "auto",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        init_size: int | str = "auto",
        sample: int | None = None,
        random_state: RandomState = None,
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
        return model_of(self).scale

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        return tags
