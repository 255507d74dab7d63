"""One file of vectors, whatever its format: what it holds, and its rows in order."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import IO, Any, NamedTuple, Protocol

import numpy as np
import zarr

from distfrag._runtime.errors import InputError
from distfrag._runtime.remote import ZARR_MARKERS, child_names, is_url, zarr_store

SPAN_BYTES = 64 << 20
STEP_BYTES = 4 << 20
TEXT_IDS = np.dtype(object)
_ZARR_DEPTH = 1  # Arrays that lie deeper must be named.


class Unusable(Exception):
    """What is wrong with a file, and the cure. The caller adds the file's name."""


@dataclass(frozen=True)
class Columns:
    """The names that the user gave for the vectors and their ids, if any."""

    vectors: str | None = None
    ids: str | None = None

    def choose_vectors(self, suitable: list[str], names: list[str]) -> str:
        if self.vectors is not None:
            return _require_name(self.vectors, names, "column")
        suitable = [name for name in suitable if name != self.ids]
        if not suitable:
            raise Unusable(
                f"none of its columns ({_listed(names)}) holds a list of numbers in each row; "
                "leave the file out, or save the vectors as one such column"
            )
        if len(suitable) > 1:
            raise Unusable(
                f"it has several columns of vectors ({_listed(suitable)}); choose one with `column`"
            )
        return suitable[0]

    def choose_ids(self, names: list[str]) -> str | None:
        return None if self.ids is None else _require_name(self.ids, names, "id_column")


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:12])) + (", ..." if len(names) > 12 else "")


def _require_name(name: str, names: list[str], option: str) -> str:
    if name not in names:
        raise Unusable(f"it has no column {name!r}, only {_listed(names)}; correct `{option}`")
    return name


@dataclass(frozen=True)
class Header:
    """What a file holds. Reading may start cheaply at the rows in `starts`, and needs `reading_bytes`."""

    n_rows: int
    n_values: int = 0
    dtype: np.dtype | None = None
    id_dtype: np.dtype | None = None
    starts: tuple[int, ...] = ()
    reading_bytes: int = 0
    names: tuple[str, ...] = ()  # Of the other columns.


class Batch(NamedTuple):
    vectors: np.ndarray
    ids: np.ndarray | None


class Shard(Protocol):
    header: Header

    def batches(self, start: int) -> Iterator[Batch]:
        """Yield the rows from `start` to the end, a few megabytes at a time."""


def number_type(dtype: Any) -> np.dtype:
    dtype = np.dtype(dtype)
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise Unusable(f"its vectors are of type {dtype}; save them as float16, float32, float64 or integers")
    return dtype.newbyteorder("=")


def id_type(dtype: Any) -> np.dtype:
    """Return the type in which ids are kept: int64, uint64 or text."""
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        return np.dtype(np.uint64 if (dtype.kind, dtype.itemsize) == ("u", 8) else np.int64)
    if dtype.kind not in "OSUT":
        raise Unusable(f"its ids are of type {dtype}; give an `id_column` of whole numbers or text")
    return TEXT_IDS


def as_ids(values: np.ndarray, first_row: int) -> np.ndarray:
    if values.dtype.kind in "iu":
        return values
    ids = np.empty(len(values), object)
    for row, value in enumerate(values.tolist()):
        try:
            ids[row] = value if isinstance(value, str) else value.decode()
        except (AttributeError, UnicodeDecodeError):
            raise Unusable(
                f"the id of row {first_row + row} is not text; give an `id_column` of whole numbers or text"
            ) from None
    return ids


def _is_table(shape: tuple[int, ...]) -> bool:
    """Say whether an array is (n, d), but for axes of length 1 such as a network's pooling leaves."""
    return len(shape) >= 2 and sum(size != 1 for size in shape[1:]) <= 1


class ArrayShard:
    """Vectors in anything that is sliced like an array, and perhaps their ids in another."""

    def __init__(self, vectors: Any, ids: Any = None, names: tuple[str, ...] = ()) -> None:
        self._vectors, self._ids, shape = vectors, ids, tuple(vectors.shape)
        if shape[:1] == (0,):
            self.header = Header(0)
            return
        dtype, n_values = number_type(vectors.dtype), math.prod(shape[1:])
        if not _is_table(shape) or not n_values:
            raise Unusable(f"its shape is {shape}, not (rows, values); reshape it, or leave the file out")
        if ids is not None and tuple(ids.shape) not in ((shape[0],), (shape[0], 1)):
            raise Unusable(f"it has {shape[0]} vectors but ids of shape {ids.shape}; give one id for each")
        chunks, row_bytes = getattr(vectors, "chunks", None) or (1,), n_values * dtype.itemsize
        whole_chunks = -(-max(1, STEP_BYTES // row_bytes) // chunks[0]) * chunks[0]
        self._step = min(whole_chunks, max(1, SPAN_BYTES // row_bytes))
        self.header = Header(
            n_rows=shape[0],
            n_values=n_values,
            dtype=dtype,
            id_dtype=None if ids is None else id_type(ids.dtype),
            starts=tuple(range(0, shape[0], self._step)),
            reading_bytes=3 * (self._step * row_bytes + math.prod(chunks) * dtype.itemsize),
            names=names,
        )

    @classmethod
    def among(cls, arrays: Mapping[str, Any], columns: Columns) -> "ArrayShard":
        """Choose among the named arrays of an HDF5 file or a Zarr group."""
        names = sorted(arrays)
        tables = [
            name for name in names if _is_table(arrays[name].shape or ()) and arrays[name].shape[1:] != (1,)
        ]
        if not tables and arrays and not any(array.size for array in arrays.values()):
            return cls(np.empty(0))
        columns = Columns(*(name and name.lstrip("/") for name in (columns.vectors, columns.ids)))
        vectors, ids = columns.choose_vectors(tables, names), columns.choose_ids(names)
        others = tuple(name for name in names if name != vectors)
        return cls(arrays[vectors], None if ids is None else arrays[ids], others)

    def batches(self, start: int) -> Iterator[Batch]:
        while start < self.header.n_rows:
            rows = slice(start, min(self.header.n_rows, start - start % self._step + self._step))
            vectors = np.asarray(self._vectors[rows]).reshape(-1, self.header.n_values)
            yield Batch(vectors, None if self._ids is None else as_ids(np.ravel(self._ids[rows]), start))
            start = rows.stop


class _NpyArray:
    """The rows of a .npy file, read by seeking. Unlike `numpy.load`, it maps nothing and never unpickles."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        npy = np.lib.format
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        self.shape, self._is_fortran, self.dtype = read_header(file)
        self._file, self._start = file, file.tell()
        if self.dtype.hasobject:
            raise Unusable(
                "it holds Python objects, as rows of mixed lengths give; save one array of numbers"
            )
        end = self._start + math.prod(self.shape) * self.dtype.itemsize
        if size < end:
            raise Unusable("it is truncated; copy or write it again")
        if size > end:
            raise Unusable("it goes on after its first array; save each array to a file of its own")
        if len(self.shape) == 1 and self.dtype.kind == "f" and self.shape[0]:
            self.shape = (1, *self.shape)  # A file for each vector.

    def _values(self, first: int, count: int) -> np.ndarray:
        self._file.seek(self._start + first * self.dtype.itemsize)
        return np.frombuffer(self._file.read(count * self.dtype.itemsize), self.dtype, count)

    def __getitem__(self, rows: slice) -> np.ndarray:
        n_rows, n_values, count = self.shape[0], math.prod(self.shape[1:]), rows.stop - rows.start
        if self._is_fortran:
            return np.stack([self._values(j * n_rows + rows.start, count) for j in range(n_values)], axis=1)
        return self._values(rows.start * n_values, count * n_values)


def open_npy(file: IO[bytes], size: int, columns: Columns) -> Shard:
    if columns != Columns():
        raise Unusable("a .npy file has no columns; leave out `column` and `id_column`, or use Parquet")
    return ArrayShard(_NpyArray(file, size))


@contextlib.contextmanager
def open_hdf5(file: IO[bytes], columns: Columns) -> Iterator[Shard]:
    try:
        import h5py
    except ImportError:
        raise InputError("reading HDF5 needs h5py; install 'distfrag[hdf5]'") from None

    with h5py.File(file, "r") as root:
        names: list[str] = []
        root.visit(names.append)
        yield ArrayShard.among({n: root[n] for n in names if isinstance(root[n], h5py.Dataset)}, columns)


def _zarr_arrays(group: Any, path: str, depth: int) -> dict[str, Any]:
    """Return the arrays of a group and of those in it, down to `depth`."""
    if group.metadata.consolidated_metadata is not None:
        members = dict(group.members())
    else:
        names = (name for name in child_names(path) if name not in ZARR_MARKERS and name[0] != ".")
        members = {name: node for name in names if (node := group.get(name)) is not None}
    arrays = {name: node for name, node in members.items() if isinstance(node, zarr.Array)}
    for name in members.keys() - arrays.keys() if depth else ():
        inner = _zarr_arrays(members[name], f"{path}/{name}", depth - 1)
        arrays |= {f"{name}/{key}": array for key, array in inner.items()}
    return arrays


def open_zarr(path: str, columns: Columns) -> Shard:
    root = zarr.open(zarr_store(path) if is_url(path) else path, mode="r")
    if "distfrag" in root.attrs:
        raise Unusable("it is a distfrag store already; give it to `kmeans` as it is")
    if isinstance(root, zarr.Group):
        arrays = _zarr_arrays(root, path, _ZARR_DEPTH)
        named = (name.lstrip("/") for name in (columns.vectors, columns.ids) if name)
        arrays |= {name: node for name in named if isinstance(node := root.get(name), zarr.Array)}
        if not arrays:
            raise Unusable("no array is listed in this Zarr group; name the vectors' with `column`")
        return ArrayShard.among(arrays, columns)
    if columns != Columns():
        raise Unusable("it is a single array, without columns; leave out `column` and `id_column`")
    return ArrayShard(root)
