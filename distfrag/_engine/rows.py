"""The user's X, whatever holds it, as blocks of rows in their own type."""

import functools
import math
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from dask.task_spec import Task, TaskRef

from distfrag._engine.blocks import Block, Source
from distfrag._engine.passes import gather_pass
from distfrag._errors import InputError
from distfrag._storage.arrays import StoredArray, rows_per_block
from distfrag._storage.store import Store, is_store, open_store


def _require_dense(array: Any, name: str) -> None:
    if "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(array):
        raise InputError(f"{name} is sparse, but dense data is required; convert it with .toarray()")
    if isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array):
        raise InputError(f"{name} has masked values; remove them, or fill them with .filled(value)")


def _checked(block: Any, dtype: np.dtype, start: int, name: str) -> np.ndarray:
    """Return a block as a C-ordered (rows, values) array in native byte order, if it is finite."""
    _require_dense(block, name)  # A Dask array's chunks need not be what it declares.
    block = np.asarray(block)
    if not np.can_cast(block.dtype, dtype):
        raise InputError(
            f"{name} declares type {dtype}, but a chunk of it holds {block.dtype}; correct its dtype"
        )
    block = np.ascontiguousarray(block, dtype).reshape(len(block), -1)
    if block.dtype.kind == "f" and not (np.isfinite(block.min()) and np.isfinite(block.max())):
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
        self._graph: tuple[dict[Any, Any], list[TaskRef]] | None = None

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

    def dask_graph(self) -> tuple[dict[Any, Any], list[TaskRef]] | None:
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

    def take(self, indices: Any) -> np.ndarray:
        """Bring the rows of these numbers to the driver, as (len(indices), n_values)."""
        indices = np.asarray(indices, np.int64)
        if not len(indices):
            return np.empty((0, self.n_values), self.dtype)
        if self.in_memory:
            rows = np.ascontiguousarray(self._array[indices], self.dtype).reshape(len(indices), -1)
            if self.dtype.kind == "f" and not np.isfinite(rows).all():
                for index in range(self.n_blocks):
                    self.read(index)  # Raises, with the number of the first bad row.
            return rows
        wanted, places = np.unique(indices, return_inverse=True)
        blocks = np.unique(wanted // self.block_rows).tolist()
        pick = functools.partial(_pick, wanted)
        rows = np.concatenate(gather_pass(self, pick, blocks=blocks, title="reading a sample", minor=True))
        return rows if np.array_equal(wanted, indices) else rows[places]

    def to_dask(self) -> Any:
        """Return the rows as a Dask array of shape (n_rows, n_values), one block a chunk."""
        import dask.array as da

        if _is_dask(self._array):
            flat = self._array.rechunk((self.block_rows, *self.patch_shape)).reshape(self.n_rows, -1)
            check = functools.partial(_check_chunk, self.dtype, self.block_rows, self._name)
            return flat.map_blocks(check, dtype=self.dtype, meta=np.empty((0, 0), self.dtype))
        chunks = da.core.normalize_chunks((self.block_rows, -1), (self.n_rows, self.n_values))
        return lazy_blocks(self.read, chunks, self.dtype)

    def map(self, function: Callable[[np.ndarray], np.ndarray], dtype: Any, width: int | None = None) -> Any:
        """Return a value, or `width` values, for each row: in NumPy if the rows are, else lazily."""
        if self.in_memory:
            apply = functools.partial(_on_data, function)
            return np.concatenate(gather_pass(self, apply, title="computing", minor=True)).astype(
                dtype, copy=False
            )
        rows = self.to_dask()
        if width is None:
            return rows.map_blocks(function, drop_axis=1, meta=np.empty(0, dtype), name=_unique("rows"))
        chunks = (rows.chunks[0], (width,))
        return rows.map_blocks(function, chunks=chunks, meta=np.empty((0, 0), dtype), name=_unique("rows"))


def _unique(prefix: str) -> str:
    return f"{prefix}-{os.urandom(16).hex()}"


def lazy_blocks(read: Callable[[int], np.ndarray], chunks: tuple[tuple[int, ...], ...], dtype: Any) -> Any:
    """Return a Dask array, chunked along its first axis only, whose chunk i is ``read(i)``."""
    import dask.array as da

    meta = np.empty((0,) * len(chunks), dtype)
    return da.map_blocks(functools.partial(_read_chunk, read), chunks=chunks, meta=meta, name=_unique("read"))


def lazy_array(array: StoredArray) -> Any:
    """Return a stored array as a Dask array that checks each chunk as it reads it."""
    import dask.array as da

    chunks = da.core.normalize_chunks((array.chunk_rows, *array.shape[1:]), array.shape)
    return lazy_blocks(array.read_chunk, chunks, array.numpy_dtype)


def _read_chunk(read: Callable[[int], np.ndarray], block_id: Any = None) -> np.ndarray:
    return read(block_id[0])


def _check_chunk(
    dtype: np.dtype, block_rows: int, name: str, chunk: np.ndarray, block_id: Any = None
) -> np.ndarray:
    return _checked(chunk, dtype, block_id[0] * block_rows, name)


def _pick(wanted: np.ndarray, block: Block) -> np.ndarray:
    first, last = np.searchsorted(wanted, [block.start, block.stop])
    return np.asarray(block.data[wanted[first:last] - block.start])


def _on_data(function: Callable[[np.ndarray], np.ndarray], block: Block) -> np.ndarray:
    return function(block.data)


def _is_instance(value: Any, module: str, name: str) -> bool:
    """Test for a class without importing its library: if that is not loaded, the answer is no."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _is_dask(value: Any) -> bool:
    return _is_instance(value, "dask.array", "Array")


def _stored_rows(store: Store) -> Rows:
    patches = store["patches"]
    return Rows(patches, store=store, block_rows=patches.chunk_rows, name=str(store))


def _zarr_rows(array: Any) -> Rows | None:
    """Return checked rows if a Zarr array is the `patches` of one of our stores on disk."""
    path = str(array.store_path).removesuffix("/")
    if path.startswith("file://") and path.endswith("/patches") and is_store(path.removesuffix("/patches")):
        return _stored_rows(open_store(path.removesuffix("/patches"), "patches"))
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
        raise InputError(f"{name} has chunks of unknown size; call its compute_chunk_sizes() first")
    return X


def as_rows(X: Any) -> Rows:
    """Accept a NumPy, Dask, Zarr or xarray array, or a patch store's path or URL."""
    if isinstance(X, Rows):
        return X
    if isinstance(X, str | os.PathLike):
        return _stored_rows(open_store(X, "patches"))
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
