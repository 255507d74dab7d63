"""The user's X, whatever holds it, as blocks of rows in their own type."""

import logging
import math
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import Task, TaskRef

from distfrag._data.rows.features import open_patch_store
from distfrag._runtime.blocks import Source
from distfrag._runtime.errors import InputError
from distfrag._runtime.sources import Concatenated, Graph, Mapped, as_dask, gather, take
from distfrag._runtime.stores.arrays import StoredArray, rows_per_block
from distfrag._runtime.stores.store import Store, is_store, open_store

_log = logging.getLogger("distfrag")


def _require_dense(array: Any, name: str) -> None:
    if "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(array):
        raise InputError(f"{name} is sparse, but dense data is required; convert it with .toarray()")
    if isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array):
        raise InputError(f"{name} has masked values; remove them, or fill them with .filled(value)")


def _is_finite(block: np.ndarray) -> bool:
    if block.dtype == np.float16:  # By its bits, since NumPy compares these one at a time.
        return bool(block.view(np.int16).max() < 0x7C00 and block.view(np.uint16).max() < 0xFC00)
    return bool(np.isfinite(block.min()) and np.isfinite(block.max()))


def _checked(block: Any, dtype: np.dtype, start: int, name: str) -> np.ndarray:
    """Return a block as a C-ordered (rows, values) array in native byte order, if it is finite."""
    _require_dense(block, name)  # A Dask array's chunks need not be what it declares.
    block = np.asarray(block)
    if not np.can_cast(block.dtype, dtype):
        raise InputError(
            f"{name} declares type {dtype}, but a chunk of it holds {block.dtype}; correct its dtype"
        )
    block = np.ascontiguousarray(block, dtype).reshape(len(block), -1)
    if block.dtype.kind == "f" and not _is_finite(block):
        row = int(np.argmin(np.isfinite(block).all(axis=1)))
        fault = "NaN" if np.isnan(block[row]).any() else "infinity"
        raise InputError(f"{name} contains {fault}, first in row {start + row}; remove or fill such values")
    return block


class Rows(Source):
    """Rows of `patch_shape`. Blocks are finite, C-ordered (rows, n_values) arrays; never write to one.

    `store` is the patch store that they come from, if any.
    """

    def __init__(
        self, array: Any, *, store: Store | None = None, block_rows: int | None = None, name: str = "X"
    ):
        self.patch_shape = tuple(map(int, array.shape[1:]))
        self.n_values = math.prod(self.patch_shape)
        self.dtype = np.dtype(array.dtype).newbyteorder("=")
        super().__init__(array.shape[0], block_rows or rows_per_block(self.patch_shape, self.dtype))
        self.store = store
        self.in_memory = isinstance(array, np.ndarray)
        self._array, self._name = array, name
        self._known_finite: set[int] = set()
        self._graph: Graph | None = None

    @property
    def n_channels(self) -> int:
        return self.patch_shape[2] if len(self.patch_shape) == 3 else 1

    @property
    def block_bytes(self) -> int:
        return min(self.block_rows, self.n_rows) * self.n_values * self.dtype.itemsize

    def read(self, index: int) -> np.ndarray:
        start = index * self.block_rows
        if isinstance(self._array, StoredArray):
            return _checked(self._array.read_chunk(index), self.dtype, start, self._name)
        block = self._array[start : start + self.block_rows]
        if index in self._known_finite:
            return np.ascontiguousarray(block, self.dtype).reshape(len(block), -1)
        block = _checked(block, self.dtype, start, self._name)
        if self.in_memory:
            self._known_finite.add(index)
        return block

    def dask_graph(self) -> Graph | None:
        if self._graph is None and _is_dask(self._array):
            from dask import optimize

            (array,) = optimize(self._array.rechunk((self.block_rows, *self.patch_shape)))
            graph, zeros = dict(array.__dask_graph__()), (0,) * len(self.patch_shape)
            keys = [(f"rows-{array.name}", index) for index in range(self.n_blocks)]
            for index, key in enumerate(keys):
                chunk = TaskRef((array.name, index, *zeros))
                graph[key] = Task(key, _checked, chunk, self.dtype, index * self.block_rows, self._name)
            self._graph = graph, list(map(TaskRef, keys))
        return self._graph

    def take(self, indices: Any) -> Any:
        """Bring the rows of these numbers to the driver, as (len(indices), n_values)."""
        indices = np.asarray(indices, np.int64)
        if not len(indices):
            return np.empty((0, self.n_values), self.dtype)
        if isinstance(self._array, np.ndarray):
            rows = np.ascontiguousarray(self._array[indices], self.dtype).reshape(len(indices), -1)
            if self.dtype.kind != "f" or np.isfinite(rows).all():
                return rows
        return take(self, indices)

    def map(
        self,
        function: Callable[..., np.ndarray],
        patch_shape: tuple[int, ...] | None = None,
        dtype: Any = None,
        *,
        numbered: bool = False,
    ) -> "Rows":
        """Return the rows that `function` makes of each block whenever it is read. See `Mapped`."""
        source = Mapped(self, function, numbered=numbered)
        return SourcedRows(source, patch_shape or self.patch_shape, dtype or self.dtype, store=self.store)

    def collect(
        self, function: Callable[[np.ndarray], np.ndarray], dtype: Any, width: int | None = None
    ) -> Any:
        """Return a value, or `width` values, for each row: in NumPy if the rows are, else lazily."""
        if self.in_memory:
            return np.concatenate(gather(self, function, title="computing")).astype(dtype, copy=False)
        return as_dask(Mapped(self, function), () if width is None else (width,), dtype)


class Outline(NamedTuple):
    """The shape and type of an array that is not there. `Rows` of it can be planned for, but not read."""

    shape: tuple[int, ...]
    dtype: Any


class SourcedRows(Rows):
    """The blocks of any source as rows. They must be finite, C-ordered (rows, n_values) arrays."""

    def __init__(
        self, source: Source, patch_shape: tuple[int, ...], dtype: Any, *, store: Store | None = None
    ) -> None:
        outline = Outline((source.n_rows, *patch_shape), dtype)
        super().__init__(outline, store=store, block_rows=source.block_rows)
        self._source, self.in_memory = source, source.in_memory

    def read(self, index: int) -> Any:
        return self._source.read(index)

    def dask_graph(self) -> Graph | None:
        self._graph = self._graph or self._source.dask_graph()
        return self._graph


def concatenate(parts: Sequence[Rows]) -> Rows:
    """Return several sets of rows as one, in the blocks that a single store of them would have."""
    first = parts[0]
    for part in parts:
        if (part.patch_shape, part.dtype) != (first.patch_shape, first.dtype):
            raise InputError(
                f"{first._name} holds {first.dtype} rows of shape {first.patch_shape}, but {part._name} "
                f"{part.dtype} ones of shape {part.patch_shape}; ingest them with the same settings"
            )
    joined = Concatenated(parts, rows_per_block(first.patch_shape, first.dtype))
    return first if len(parts) == 1 else SourcedRows(joined, first.patch_shape, first.dtype)


def _is_instance(value: Any, module: str, name: str) -> bool:
    """Test for a class without importing its library: if that is not loaded, the answer is no."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _is_dask(value: Any) -> bool:
    return _is_instance(value, "dask.array", "Array")


def stored_rows(store: Store) -> Rows:
    patches = store["patches"]
    return Rows(patches, store=store, block_rows=patches.chunk_rows, name=str(store))


def _zarr_rows(array: Any) -> Rows | None:
    """Return checked rows if a Zarr array is the `patches` of one of our stores on disk."""
    path = str(array.store_path).removesuffix("/")
    if path.startswith("file://") and path.endswith("/patches") and is_store(path.removesuffix("/patches")):
        return stored_rows(open_store(path.removesuffix("/patches"), "patches"))
    return None


def unwrap(X: Any, name: str = "X") -> Any:
    """Return the NumPy, Dask or Zarr array behind an array-like of real numbers."""
    if _is_instance(X, "xarray", "Dataset"):
        if "patches" not in X:
            raise InputError(f"{name} is a Dataset without `patches`; pass the variable to use")
        X = X["patches"]
    if _is_instance(X, "xarray", "DataArray"):
        X = X.data
    _require_dense(X._meta if _is_dask(X) else X, name)
    if not (_is_dask(X) or _is_instance(X, "zarr", "Array")):
        X = np.asarray(X)
        if X.dtype == object:
            X = X.astype(np.float64)
    if X.dtype.kind == "c":
        raise InputError(f"Complex data not supported: {name} must hold real numbers")
    if X.dtype.kind not in "biuf":
        raise InputError(f"{name} holds values of type {X.dtype}; convert them to numbers")
    if any(math.isnan(size) for size in X.shape):
        _log.info("the sizes of %s's chunks are unknown, so it is computed once to count them", name)
        X = X.copy().compute_chunk_sizes()
    return X


def as_rows(X: Any) -> Rows:
    """Accept a NumPy, Dask, Zarr or xarray array, or a patch store's path or URL."""
    if isinstance(X, Rows):
        return X
    if isinstance(X, Store):
        return stored_rows(X)
    if isinstance(X, str | os.PathLike):
        return stored_rows(open_patch_store(X))
    array = unwrap(X)
    if _is_instance(array, "zarr", "Array") and (rows := _zarr_rows(array)) is not None:
        return rows
    if not 2 <= array.ndim <= 4:
        raise InputError(
            f"X has shape {array.shape}, not (n, d), (n, y, x) or (n, y, x, channel). "
            "Reshape your data so that the first axis counts the patches"
        )
    if not all(array.shape):
        empty = "feature(s)" if array.shape[0] else "sample(s)"
        raise InputError(f"X has 0 {empty} (shape={array.shape}) while a minimum of 1 is required.")
    return Rows(array)


def sample_indices(n_rows: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return `size` distinct row numbers, uniform and sorted, in memory proportional to `size`."""
    if size >= n_rows:
        return np.arange(n_rows)
    return np.sort(rng.choice(n_rows, size, replace=False, shuffle=False))
