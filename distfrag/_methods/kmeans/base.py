"""What the k-means estimators share: checking, fitting, labelling and saving."""

import contextlib
import copy
import functools
import logging
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from distfrag._data.arrays import unwrap
from distfrag._data.rows.arrays import Rows, as_rows
from distfrag._methods.kmeans.descent import Assigner, Descent, descend
from distfrag._methods.kmeans.held_out import HeldOut, Influential
from distfrag._methods.kmeans.labelling import (
    Labeller,
    Sink,
    Tally,
    TallyBlock,
    assign_data,
    labels_only,
    typicality,
)
from distfrag._methods.kmeans.lloyd import SMALL_SUMS
from distfrag._methods.kmeans.store import save_model
from distfrag._methods.kmeans.weights import as_weights, draw_sample
from distfrag._neighbours.coding import coded_bytes
from distfrag._neighbours.kernels.tables import TwoNearest
from distfrag._neighbours.sketching import state_bytes
from distfrag._runtime.errors import InputError
from distfrag._runtime.limits import single_threaded_blas
from distfrag._runtime.memory import MemoryPlan, plan_memory
from distfrag._runtime.parameters import is_word, one_of, real_number, seed_from, whole_number
from distfrag._runtime.passes import RepeatedPass
from distfrag._runtime.stores.folder import Location
from distfrag._runtime.stores.output import Output

_MANY_IGNORED = 0.1

_log = logging.getLogger("distfrag")


def _shape_text(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


class BaseKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator, ABC):
    """A subclass gives its parameters, its `Descent`, and its loss between rows and centres."""

    n_clusters: int
    init: Any
    n_init: int | str
    max_iter: int
    tol: float
    init_size: int | str
    sample: int | None
    random_state: Any

    _loss: ClassVar[str]  # As `kmeans --loss` names it.
    _inits: ClassVar[tuple[str, ...]]
    _distance: ClassVar[Callable[[np.ndarray], np.ndarray]] = np.sqrt  # Of a loss, as `transform` gives.
    _influential = Influential.none()  # For a model that was saved or pickled without any.

    @abstractmethod
    def _descent(
        self, rows: Rows, weights: Rows | None, plan: MemoryPlan
    ) -> contextlib.AbstractContextManager[Descent]:
        """Return the descent on these rows. It seeds from `_given_centers`, or `_seeding_rows`."""

    @abstractmethod
    def _labeller(self, rows: Rows) -> Labeller:
        """Return a picklable function that labels blocks of these rows with the fitted centres."""

    @abstractmethod
    def _distances(self) -> Callable[[Any], np.ndarray]:
        """Return a picklable function from a block's rows to their (n, k) distances."""

    @abstractmethod
    def _two_nearest(self) -> Callable[[Any], TwoNearest]:
        """Return a picklable function from some rows to their two nearest centres."""

    def _held_out(self) -> HeldOut:
        return HeldOut(self._influential, self._risk, type(self)._distance, self._two_nearest())

    def _rows(self, X: Any) -> Rows:
        return as_rows(X)

    def _width(self) -> float | None:
        """Return w if the fitted model's risk is w (1 - exp(-loss / w)), or None if it is the loss."""
        return None

    @abstractmethod
    def _auto_init_size(self, rows: Rows) -> int:
        """Return the size of the seeding sample for `init_size="auto"`."""

    def _check_parameters(self) -> None:
        k = whole_number("n_clusters", self.n_clusters)
        whole_number("max_iter", self.max_iter)
        real_number("tol", self.tol)
        if isinstance(self.init, str):
            one_of("init", self.init, self._inits)
        elif callable(self.init):
            raise InputError("`init` cannot be a function; call it, and give the centres that it returns")
        for name, least, default in (("n_init", 1, "auto"), ("init_size", k, "auto"), ("sample", k, None)):
            if not is_word(getattr(self, name), default):
                whole_number(name, getattr(self, name), least)

    def _given_centers(self, rows: Rows) -> np.ndarray | None:
        if isinstance(self.init, str):
            return None
        centers = np.array(unwrap(self.init, "init"), np.float64, order="C")
        shape = (self.n_clusters, rows.n_values)
        if centers.shape not in (shape, (self.n_clusters, *rows.patch_shape)):
            raise InputError(f"init has shape {centers.shape}; give one centre for each cluster, as {shape}")
        if not np.isfinite(centers).all():
            raise InputError("init contains NaN or infinity; give finite centres")
        return centers.reshape(shape)

    def _seeding_size(self, rows: Rows) -> int:
        return min(
            rows.n_rows, self._auto_init_size(rows) if self.init_size == "auto" else int(self.init_size)
        )

    def _seeding_rows(self, rows: Rows, weights: Rows | None, rng: np.random.Generator) -> tuple[Any, Any]:
        """Draw the rows that seeding works on, and their weights."""
        size = self._seeding_size(rows)
        if size < rows.n_rows:
            _log.info("k-means seeds on a sample of %s of %s rows", f"{size:,}", f"{rows.n_rows:,}")
        return draw_sample(rows, weights, size, rng)

    def _plan(self, rows: Rows) -> MemoryPlan:
        centers, row_bytes = 8 * self.n_clusters * rows.n_values, rows.n_values * rows.dtype.itemsize
        sampled = min(self.sample or 0, rows.n_rows) * (2 * row_bytes + 32)
        seeding = self._seeding_size(rows) * (2 * row_bytes + 600)
        per_row = max(state_bytes(rows.n_values), coded_bytes(rows.n_values, 0)) + 64
        searching = min(rows.block_rows, rows.n_rows) * per_row + 600 * self.n_clusters + (4 << 20)
        task = (4 if centers > 8 * SMALL_SUMS else 8) * centers + 4 * rows.block_bytes + searching
        cure = "lower `n_clusters` or `sample`" if self.sample else "lower `n_clusters`"
        return plan_memory(
            "k-means", driver_bytes=16 * centers + sampled + seeding, task_bytes=task, cure=cure
        )

    def _check_fit(self, rows: Rows) -> MemoryPlan:
        """Refuse a fit that cannot work, before anything is read or written."""
        self._check_parameters()
        self._given_centers(rows)
        if self.n_clusters > rows.n_rows:
            raise InputError(
                f"{self.n_clusters} clusters need at least as many rows, but n_samples={rows.n_rows}; "
                "lower `n_clusters` or cut more patches"
            )
        return self._plan(rows)

    def _tally(
        self,
        rows: Rows,
        weights: Rows | None,
        assign: Assigner | None = None,
        *,
        keep_labels: bool = False,
        sink: Sink | None = None,
    ) -> Tally:
        assign = assign or functools.partial(assign_data, self._labeller(rows))
        work = TallyBlock(assign, len(self.cluster_centers_), self._width(), keep_labels, sink)
        return RepeatedPass(rows, "labelling", beside=weights, minor=False).run(work, Tally.merged)

    def _fit_rows(
        self,
        rows: Rows,
        weights: Rows | None,
        output: Output | None = None,
        make_sink: Callable[[], Sink] | None = None,
    ) -> Tally:
        """Fit the centres, resuming from `output`, and label all rows into the sink that is then made."""
        plan, self._seed = self._check_fit(rows), seed_from(self.random_state)
        self._patch_shape, self.n_features_in_, self._n_rows = rows.patch_shape, rows.n_values, rows.n_rows
        self._dtype, self._is_weighted = rows.dtype.name, weights is not None
        used, used_weights = rows, weights
        if self.sample is not None and self.sample < rows.n_rows:
            _log.info("k-means fits a sample of %s of %s rows", f"{self.sample:,}", f"{rows.n_rows:,}")
            drawn, drawn_weights = draw_sample(
                rows, weights, self.sample, np.random.default_rng([self._seed, 0])
            )
            used = self._rows(drawn if len(rows.patch_shape) == 1 else drawn.reshape(-1, *rows.patch_shape))
            used_weights = as_weights(drawn_weights, used)
        self.init_size_ = self._seeding_size(used)
        is_seeded = isinstance(self.init, str)  # From given centres, the steps are the published ones.
        n_init = int(self.n_init) if is_seeded and self.n_init != "auto" else 1
        with single_threaded_blas, self._descent(used, used_weights, plan) as descent:
            run, self._resumed_from = descend(
                descent, n_init, self.max_iter, self._seed, output, hasten=is_seeded
            )
            self.cluster_centers_, self.history_, self.n_iter_ = (
                run.centers,
                np.array(run.history),
                len(run.history),
            )
            self._scale, self._converged = descent.scale, run.converged
            assign = descent.assigner(run.centers) if used is rows else None
            sink = None if make_sink is None else make_sink()
            tally = self._tally(rows, weights, assign, keep_labels=rows.in_memory, sink=sink)
        self.inertia_, self._risk, self._sizes = tally.loss, tally.risk / tally.weight, tally.sizes
        self._largest_loss, self.ignored_share_ = tally.largest, tally.ignored_share
        self._influential = tally.pulls.influential()
        return tally

    def _warnings(self) -> Iterator[Warning]:
        found, k = np.count_nonzero(self._sizes), len(self._sizes)
        if found < k:
            yield ConvergenceWarning(
                f"only {found} of {k} clusters have rows; the data may hold few distinct ones"
            )
        if self.ignored_share_ > _MANY_IGNORED:
            scale = "tau" if self._loss == "kl" else "sigma"
            yield UserWarning(
                f"the fit ignored {self.ignored_share_:.0%} of the rows as outliers; "
                f"if they are not, raise `{scale}` from {self._scale:.3g}"
            )

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centres.

        Parameters
        ----------
        X : array-like, or the path or URL of a patch store
            Of shape (n, d), (n, y, x) or (n, y, x, channel). NumPy, Dask, Zarr and xarray arrays work.
        y : ignored
        sample_weight : array-like of shape (n,), optional
        """
        fitted = copy.copy(self)  # A fit that fails or is interrupted must leave this model as it was.
        fitted._fit(X, sample_weight)
        self.__dict__ = fitted.__dict__
        for warning in self._warnings():
            warnings.warn(warning, stacklevel=2)
        return self

    def _fit(self, X: Any, sample_weight: Any) -> None:
        rows = self._rows(X)
        weights = as_weights(sample_weight, rows)
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(X, "columns"):
            validate_data(self, X, skip_check_array=True)
        tally = self._fit_rows(rows, weights)
        self.labels_ = np.concatenate(tally.labels) if rows.in_memory else self._predict(rows)

    def _new_rows(self, X: Any) -> Rows:
        check_is_fitted(self)
        if np.shape(self.cluster_centers_)[1:] != (self.n_features_in_,):  # The kernels check no bounds.
            raise InputError(
                f"cluster_centers_ was set to shape {np.shape(self.cluster_centers_)}; "
                f"give centres as (k, {self.n_features_in_})"
            )
        rows, mine = self._rows(X), self._patch_shape
        if hasattr(X, "columns"):
            validate_data(self, X, skip_check_array=True, reset=False)
        flat, name = 1 in (len(mine), len(rows.patch_shape)), type(self).__name__
        if flat and rows.n_values != self.n_features_in_:
            raise InputError(
                f"X has {rows.n_values} features, but {name} is expecting {self.n_features_in_} features "
                "as input; give rows like those it was fitted on"
            )
        if not flat and (rows.patch_shape[:2], rows.n_values) != (mine[:2], self.n_features_in_):
            raise InputError(
                f"the model is for patches of {_shape_text(mine)}, not {_shape_text(rows.patch_shape)}; "
                "ingest with the same `size` and `channels`"
            )
        return rows

    def _predict(self, rows: Rows) -> Any:
        return rows.collect(functools.partial(labels_only, self._labeller(rows)), np.int32)

    def predict(self, X: Any) -> Any:
        """Return each row's nearest centre, the first of any that tie. Lazy input gives a Dask array."""
        return self._predict(self._new_rows(X))

    def transform(self, X: Any) -> Any:
        """Return the (n, k) distances from rows to centres. Lazy input gives a Dask array."""
        return self._new_rows(X).collect(self._distances(), np.float64, len(self.cluster_centers_))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return minus the sum of the rows' losses: of their bounded losses, for a robust model."""
        rows = self._new_rows(X)
        return -self._tally(rows, as_weights(sample_weight, rows)).risk

    def score_samples(self, X: Any) -> Any:
        """Return minus each row's distance to its centre: the least typical rows score lowest.

        A fitted row that has over 1/16 of its cluster's pull is measured against the centres as they
        would be without it, so that an outlier with a centre of its own does not pass for typical.
        """
        rows = self._new_rows(X)
        return rows.collect(functools.partial(typicality, self._labeller(rows), self._held_out()), np.float64)

    def save(self, path: Location, *, overwrite: bool = False) -> None:
        """Write the fitted model, without its rows' labels, to a Zarr store that `distfrag.load` opens."""
        check_is_fitted(self)
        save_model(self, path, overwrite)

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)
