"""`NearestNeighbors`."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from distfrag._data.rows.arrays import Rows, as_rows
from distfrag._neighbours.devices import nearest_on_device, rows_for_device
from distfrag._neighbours.queries import Neighbours, query_batch, require_comparable
from distfrag._neighbours.reading import METRICS, DirectedRows
from distfrag._runtime.blocks import Block
from distfrag._runtime.errors import InputError
from distfrag._runtime.parameters import one_of, whole_number
from distfrag._runtime.passes import run_pass


def _read(block: Block) -> None:
    """Rows are checked as they are read."""
    _ = block.data


def _without_own(found: Neighbours, numbers: np.ndarray) -> Neighbours:
    """Drop each row from its own list or, if earlier copies of it fill the list, the last of those."""
    is_own = found.indices == numbers[:, None]
    is_own[:, -1] |= ~is_own.any(axis=1)
    return Neighbours(*(each[~is_own].reshape(len(numbers), -1) for each in found))


class NearestNeighbors(BaseEstimator):
    """The exact nearest rows of each query, among rows of any number.

    No index is built: each search is a pass over the rows, on threads or workers, for thousands of
    queries at a time. So the estimator keeps X, and a pickle of it holds any X that is in memory.

    Parameters
    ----------
    n_neighbors : int
    metric : {"euclidean", "cosine"}
        The cosine distance is 1 - cos, as in scikit-learn. Under it a zero row is refused.

    Attributes
    ----------
    n_samples_fit_, n_features_in_ : int

    Examples
    --------
    >>> distances, indices = NearestNeighbors(2).fit([[0, 0], [3, 4], [9, 9]]).kneighbors([[3, 0]])
    >>> distances.tolist(), indices.tolist()
    ([[3.0, 4.0]], [[0, 1]])
    """

    def __init__(self, n_neighbors: int = 5, *, metric: str = "euclidean") -> None:
        self.n_neighbors = n_neighbors
        self.metric = metric

    def fit(self, X: object, y: None = None) -> Self:
        """Take the rows to search: a NumPy, Dask, Zarr or xarray array, or the path or URL of a store."""
        whole_number("n_neighbors", self.n_neighbors)
        cosine = one_of("metric", self.metric, METRICS) == "cosine"
        rows = DirectedRows(rows_for_device(X)) if cosine else rows_for_device(X)
        if rows.in_memory:
            run_pass(rows, _read, title="checking", minor=True)
        self._rows, self._cosine = rows, cosine
        self.n_samples_fit_, self.n_features_in_ = rows.n_rows, rows.n_values
        return self

    def _queries(self, queries: object) -> Rows:
        rows = as_rows(queries)
        require_comparable(self._rows, rows)
        return DirectedRows(rows) if self._cosine else rows

    def kneighbors(
        self, queries: object = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> tuple[np.ndarray, np.ndarray] | np.ndarray:
        """Find each query's nearest rows, the nearest first. Of two that tie, the earlier comes first.

        Parameters
        ----------
        queries : array-like or path, optional
            Of any kind that `fit` takes. By default the fitted rows, and none is its own neighbour.
        n_neighbors : int, optional
            In place of the estimator's.
        return_distance : bool

        Returns
        -------
        distances : float64 array of shape (n_queries, n_neighbors)
            Left out unless `return_distance`.
        indices : int64 array of the same shape
        """
        check_is_fitted(self)
        rows, are_own = self._rows, queries is None
        count = whole_number("n_neighbors", self.n_neighbors if n_neighbors is None else n_neighbors)
        if count + are_own > rows.n_rows:
            raise InputError(
                f"`n_neighbors={count}` is too many: a query has {rows.n_rows - are_own} rows to choose from"
            )
        asking, batch = (
            rows if are_own else self._queries(queries),
            query_batch(rows.n_values, count + are_own),
        )
        distances, indices = np.empty((asking.n_rows, count)), np.empty((asking.n_rows, count), np.int64)
        for first in range(0, asking.n_rows, batch):
            numbers = np.arange(first, min(first + batch, asking.n_rows))
            found = nearest_on_device(rows, asking.take(numbers), count + are_own, cosine=self._cosine)
            indices[numbers], squared = _without_own(found, numbers) if are_own else found
            distances[numbers] = squared / 2 if self._cosine else np.sqrt(squared)
        return (distances, indices) if return_distance else indices
