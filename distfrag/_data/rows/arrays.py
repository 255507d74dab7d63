"""The one type of rows, and the user's X as such, whatever holds it."""

import functools
import math
import operator
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from dask.task_spec import Task, TaskRef
from numpy.typing import ArrayLike, DTypeLike

from distfrag._data.arrays import is_dask, is_instance, require_dense, unwrap
from distfrag._data.rows.origins import Origins
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.errors import InputError
from distfrag._runtime.limits import active_client
from distfrag._runtime.passes import RepeatedPass
from distfrag._runtime.passes.threads import map_on_threads
from distfrag._runtime.sources import Graph, Mapped, as_dask, gather, take
from distfrag._runtime.stores.arrays import ChunkedArray, rows_per_block
from distfrag._runtime.stores.store import Store, digest, is_store, open_store

if TYPE_CHECKING:
    import dask.array
    import zarr

ROW_ARRAYS = {"patches": "patches", "features": "features"}  # The kinds of store that hold rows, and where.
_TAKEN_VALUES = 1 << 19  # At a time, by one thread.


def _is_finite(block: np.ndarray) -> bool:
    if block.dtype == np.float16:  # By its bits, since NumPy compares these one at a time.
        return bool(block.view(np.int16).max() < 0x7C00 and block.view(np.uint16).max() < 0xFC00)
    return bool(np.isfinite(block.min()) and np.isfinite(block.max()))


def _checked(block: ArrayLike, dtype: np.dtype, start: int, name: str) -> np.ndarray:
    """Return a block as a C-ordered (rows, values) array in native byte order, if it is finite."""
    require_dense(block, name)  # A Dask array's chunks need not be what it declares.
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


def _fill(
    values: np.ndarray, function: Callable[[np.ndarray], np.ndarray], _: int | None, block: Block
) -> int:
    values[block.start : block.stop] = function(block.data)
    return 0


class Rows(Source):
    """Rows of `patch_shape`. Blocks are finite, C-ordered (rows, n_values) arrays; never write to one.

    Patches, vectors, features, windows and arrays in memory are all of this type. Those that come from
    stores have `origins`, and a `fingerprint` that changes whenever their values do.
    """

    origins = Origins()
    fingerprints: tuple[str, ...] = ()  # Of each store's part of the rows.

    def __init__(self, array: Any, *, block_rows: int | None = None, name: str = "X"):
        self.patch_shape = tuple(map(int, array.shape[1:]))
        self.n_values = math.prod(self.patch_shape)
        self.dtype = np.dtype(array.dtype).newbyteorder("=")
        block_rows = array.chunk_rows if isinstance(array, ChunkedArray) else block_rows
        super().__init__(array.shape[0], block_rows or rows_per_block(self.patch_shape, self.dtype))
        self.in_memory = isinstance(array, np.ndarray)
        self._array, self.name = array, name
        self._known_finite: set[int] = set()
        self._graph: Graph | None = None

    def __str__(self) -> str:
        return self.name

    def known_as(self, fingerprints: Sequence[str], origins: Origins) -> Self:
        """Say which stores these rows are read from, and return them."""
        self.fingerprints, self.origins = tuple(fingerprints), origins
        self.name = " + ".join(map(str, origins.stores)) or self.name
        return self

    @property
    def fingerprint(self) -> str:
        return self.fingerprints[0] if len(self.fingerprints) == 1 else digest(self.fingerprints)

    @property
    def stores(self) -> tuple[Store, ...]:
        return self.origins.stores

    @property
    def n_channels(self) -> int:
        return self.patch_shape[2] if len(self.patch_shape) == 3 else 1

    @property
    def block_bytes(self) -> int:
        return min(self.block_rows, self.n_rows) * self.n_values * self.dtype.itemsize

    def read(self, index: int) -> np.ndarray:
        if isinstance(self._array, ChunkedArray):
            return _checked(self._array.read_chunk(index), self.dtype, index * self.block_rows, self.name)
        return self._sliced(range(index, index + 1))

    def read_blocks(self, indices: range) -> Any:
        return self._sliced(indices) if isinstance(self._array, np.ndarray) else super().read_blocks(indices)

    def _sliced(self, indices: range) -> np.ndarray:
        start = indices.start * self.block_rows
        block = self._array[start : indices.stop * self.block_rows]
        if self._known_finite.issuperset(indices):
            return np.ascontiguousarray(block, self.dtype).reshape(len(block), -1)
        block = _checked(block, self.dtype, start, self.name)
        if self.in_memory:
            self._known_finite.update(indices)
        return block

    def in_blocks_of(self, block_rows: int) -> "Rows":
        """Cut a NumPy array into other blocks. Any other rows keep theirs."""
        is_plain = isinstance(self._array, np.ndarray)
        return Rows(self._array, block_rows=block_rows, name=self.name) if is_plain else self

    def dask_graph(self) -> Graph | None:
        if self._graph is None and is_dask(self._array):
            from dask import optimize

            (array,) = optimize(self._array.rechunk((self.block_rows, *self.patch_shape)))
            graph, zeros = dict(array.__dask_graph__()), (0,) * len(self.patch_shape)
            keys = [(f"rows-{array.name}", index) for index in range(self.n_blocks)]
            for index, key in enumerate(keys):
                chunk = TaskRef((array.name, index, *zeros))
                graph[key] = Task(key, _checked, chunk, self.dtype, index * self.block_rows, self.name)
            self._graph = graph, list(map(TaskRef, keys))
        return self._graph

    def take(self, indices: ArrayLike) -> np.ndarray:
        """Bring the rows of these numbers to the driver, as (len(indices), n_values)."""
        indices = np.asarray(indices, np.int64)
        if not len(indices):
            return np.empty((0, self.n_values), self.dtype)
        if isinstance(self._array, np.ndarray):
            rows = np.empty((len(indices), self.n_values), self.dtype)
            step = -(-_TAKEN_VALUES // self.n_values)

            def fill(some: slice) -> bool:
                rows[some] = self._array[indices[some]].reshape(-1, self.n_values)
                return self.dtype.kind != "f" or _is_finite(rows[some])

            if all(map_on_threads(fill, [slice(first, first + step) for first in range(0, len(rows), step)])):
                return rows
        return take(self, indices)

    def map(
        self,
        function: Callable[..., np.ndarray],
        patch_shape: tuple[int, ...] | None = None,
        dtype: DTypeLike | None = None,
        *,
        numbered: bool = False,
    ) -> "Rows":
        """Return the rows that `function` makes of each block whenever it is read. See `Mapped`."""
        source = Mapped(self, function, numbered=numbered)
        rows = SourcedRows(source, patch_shape or self.patch_shape, dtype or self.dtype)
        return rows.known_as(self.fingerprints, self.origins)

    def collect(
        self, function: Callable[[np.ndarray], np.ndarray], dtype: DTypeLike, width: int | None = None
    ) -> "np.ndarray | dask.array.Array":
        """Return a value, or `width` values, for each row: in NumPy if the rows are, else lazily."""
        shape = () if width is None else (width,)
        if not self.in_memory:
            return as_dask(Mapped(self, function), shape, dtype)
        if active_client() is not None:
            return np.concatenate(gather(self, function, title="computing")).astype(dtype, copy=False)
        values = np.empty((self.n_rows, *shape), dtype)  # Threads fill it, which saves a copy of the whole.
        RepeatedPass(self, "computing").fold_exact(functools.partial(_fill, values, function), operator.add)
        return values


class Outline(NamedTuple):
    """The shape and type of an array that is not there. `Rows` of it can be planned for, but not read."""

    shape: tuple[int, ...]
    dtype: DTypeLike


class SourcedRows(Rows):
    """The blocks of any source as rows. They must be finite, C-ordered (rows, n_values) arrays."""

    def __init__(self, source: Source, patch_shape: tuple[int, ...], dtype: DTypeLike) -> None:
        outline = Outline((source.n_rows, *patch_shape), dtype)
        super().__init__(outline, block_rows=source.block_rows)
        self._source, self.in_memory = source, source.in_memory

    def read(self, index: int) -> Any:
        return self._source.read(index)

    def dask_graph(self) -> Graph | None:
        self._graph = self._graph or self._source.dask_graph()
        return self._graph


def stored_rows(store: Store) -> Rows:
    """Return the rows of a store of one of the kinds in `ROW_ARRAYS`."""
    return Rows(store[ROW_ARRAYS[store.kind]]).known_as([store.fingerprint], Origins.of(store))


def _zarr_rows(array: "zarr.Array") -> Rows | None:
    """Return checked rows if a Zarr array is the `patches` of one of our stores on disk."""
    path = str(array.store_path).removesuffix("/")
    if path.startswith("file://") and path.endswith("/patches") and is_store(path.removesuffix("/patches")):
        return stored_rows(open_store(path.removesuffix("/patches"), "patches"))
    return None


def as_rows(X: object) -> Rows:
    """Accept a NumPy, Dask, Zarr or xarray array, or a patch store's path or URL."""
    if isinstance(X, Rows):
        return X
    if isinstance(X, Store):
        return stored_rows(X)
    if isinstance(X, str | os.PathLike):
        return stored_rows(open_store(X, *ROW_ARRAYS))
    array = unwrap(X)
    if is_instance(array, "zarr", "Array") and (rows := _zarr_rows(array)) is not None:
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
