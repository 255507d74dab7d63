"""What the k-means estimators share. They hold a `Model`, which a `Learner` makes."""

import functools
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from distfrag._data.rows.arrays import Rows
from distfrag._methods.kmeans.labelling import typicality
from distfrag._methods.kmeans.learn import Learner
from distfrag._methods.kmeans.model import Model
from distfrag._methods.kmeans.store import save_model
from distfrag._methods.kmeans.weights import as_weights
from distfrag._runtime.errors import InputError
from distfrag._runtime.parameters import seed_from
from distfrag._runtime.stores.folder import Location

if TYPE_CHECKING:
    import dask.array

Collected: TypeAlias = "np.ndarray | dask.array.Array"
RandomState: TypeAlias = int | np.random.RandomState | np.random.Generator | None


class BaseKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    _learner: ClassVar[type[Learner]]
    _model: Model
    labels_: Collected

    def fit(self, X: object, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the centres.

        Parameters
        ----------
        X : array-like, or the path or URL of a patch store
            Of shape (n, d), (n, y, x) or (n, y, x, channel). NumPy, Dask, Zarr and xarray arrays work.
        y : ignored
        sample_weight : array-like of shape (n,), optional
        """
        learner, named = learner_of(self), BaseEstimator()
        if hasattr(X, "columns"):  # Not on `self`, since a fit that fails must leave it as it was.
            validate_data(named, X, skip_check_array=True)
        rows, names = learner.geometry.rows(X), list(getattr(named, "feature_names_in_", ())) or None
        fit = learner.fit(rows, as_weights(sample_weight, rows))
        hold(self, replace(fit.model, feature_names=names))
        self.labels_ = np.concatenate(fit.tally.labels) if rows.in_memory else self._predict(rows)
        self._labels_hold_input = not (rows.in_memory or rows.stores)
        for text, category in ((fit.empty_clusters, ConvergenceWarning), (fit.ignored_rows, UserWarning)):
            if text:
                warnings.warn(text, category, stacklevel=2)
        return self

    def __getstate__(self) -> dict[str, object]:
        """Lazy labels, or a lazy `init`, would take the whole of the input along."""
        state = dict(super().__getstate__())
        if state.pop("_labels_hold_input", False):
            del state["labels_"]
        if hasattr(state["init"], "compute"):
            state["init"] = np.asarray(state["init"])
        return state

    @property
    def cluster_centers_(self) -> np.ndarray:
        return model_of(self).centers

    @cluster_centers_.setter
    def cluster_centers_(self, centers: ArrayLike) -> None:
        self._model = replace(model_of(self), centers=np.array(centers, np.float64, order="C"))

    def _new_rows(self, X: object) -> Rows:
        model = model_of(self)
        if model.centers.shape[1:] != (self.n_features_in_,):  # The kernels check no bounds.
            raise InputError(
                f"cluster_centers_ was set to shape {model.centers.shape}; "
                f"give centres as (k, {self.n_features_in_})"
            )
        if hasattr(X, "columns"):
            validate_data(self, X, skip_check_array=True, reset=False)
        return model.rows(X, type(self).__name__)

    def _predict(self, rows: Rows) -> Collected:
        return rows.collect(self._model.geometry.predictor(self._model.centers), np.int32)

    def predict(self, X: object) -> Collected:
        """Return each row's nearest centre, the first of any that tie. Lazy input gives a Dask array."""
        return self._predict(self._new_rows(X))

    def transform(self, X: object) -> Collected:
        """Return the (n, k) distances from rows to centres. Lazy input gives a Dask array."""
        rows, centers = self._new_rows(X), self._model.centers
        return rows.collect(self._model.geometry.distances(centers), np.float64, len(centers))

    def score(self, X: object, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Return minus the sum of the rows' losses: of their bounded losses, for a robust model."""
        rows = self._new_rows(X)
        return -self._model.tally(rows, as_weights(sample_weight, rows)).risk

    def score_samples(self, X: object) -> Collected:
        """Return minus each row's distance to its centre: the least typical rows score lowest.

        A fitted row that has over 1/16 of its cluster's pull is measured against the centres as they would
        be without it and its copies, so that an outlier with a centre of its own does not pass for typical.
        """
        rows, model = self._new_rows(X), self._model
        return rows.collect(functools.partial(typicality, model.labeller(), model.held_out()), np.float64)

    def save(self, path: Location, *, overwrite: bool = False) -> None:
        """Write the fitted model, without its rows' labels, to a Zarr store that `distfrag.load` opens."""
        save_model(model_of(self), path, overwrite)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)


def learner_of(estimator: BaseKMeans) -> Learner:
    """Return an estimator's settings, checked."""
    settings = estimator.get_params()
    return estimator._learner(seed=seed_from(settings.pop("random_state")), **settings)


def model_of(estimator: BaseKMeans) -> Model:
    if not estimator.__sklearn_is_fitted__():
        check_is_fitted(estimator)
    return estimator._model


def hold(estimator: BaseKMeans, model: Model) -> None:
    """Make an estimator a fitted one."""
    estimator._model, estimator.n_features_in_ = model, model.centers.shape[1]
    estimator.history_, estimator.n_iter_ = model.history, len(model.history)
    estimator.inertia_, estimator.ignored_share_ = model.inertia, model.ignored_share
    estimator.init_size_, estimator.nearest_share_ = model.init_size, model.nearest_share
    if model.feature_names is not None:
        estimator.feature_names_in_ = np.array(model.feature_names, object)
    elif hasattr(estimator, "feature_names_in_"):
        del estimator.feature_names_in_
