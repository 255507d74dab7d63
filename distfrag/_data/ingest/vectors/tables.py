"""One file of vectors, whatever its format: which of its columns hold what, and their rows in order."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias

import numpy as np

from distfrag._data.files.failures import needs_option, unsupported
from distfrag._data.files.formats.variables import Variable

STEP_BYTES, SPAN_BYTES = 4 << 20, 64 << 20  # Read at once: as a rule, and at most.
ID_ROWS = 1024  # Read at once, since an id may be long.
COORDS = "coords"  # The left and top of each vector's tile, as CLAM and Trident save them.

Role: TypeAlias = Literal["vectors", "ids", "coords"]


@dataclass(frozen=True)
class Columns:
    """The names that the user gave for the vectors and their ids, if any."""

    vectors: str | None = None
    ids: str | None = None

    def choose(self, names: Sequence[str], tables: Sequence[str]) -> dict[Role, str]:
        """Return the column that has each role. `tables` are those with a list of numbers in each row."""
        for name, option in ((self.vectors, "column"), (self.ids, "id_column")):
            if name is not None and name not in names:
                raise needs_option(f"it has no column {name!r}, only {_listed(names)}", f"correct `{option}`")
        others = [name for name in tables if name != self.ids and name.rpartition("/")[2] != COORDS]
        if not (suitable := [self.vectors] if self.vectors else others):
            but = f", but for {COORDS}" if COORDS in tables else ""
            raise unsupported(
                f"none of its columns ({_listed(names)}) holds a list of numbers in each row{but}",
                "leave the file out, or save the vectors as one such column",
            )
        if len(suitable) > 1:
            reason = f"it has several columns of vectors ({_listed(suitable)})"
            raise needs_option(reason, "choose one with `column`")
        chosen: dict[Role, str] = {"vectors": suitable[0]}
        if self.ids is not None:
            chosen["ids"] = self.ids
        coords = suitable[0][: suitable[0].rfind("/") + 1] + COORDS  # Those in the vectors' own group.
        if coords in tables and coords not in chosen.values():
            chosen["coords"] = coords
        return chosen


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:12])) + (", ..." if len(names) > 12 else "")


@dataclass(frozen=True)
class TableHeader:
    """What a file holds. Reading may start cheaply at the rows in `starts`, and needs `reading_bytes`."""

    n_rows: int
    n_values: int = 0
    dtype: np.dtype | None = None
    starts: Sequence[int] = ()
    reading_bytes: int = 0
    id_rows: int = ID_ROWS  # How many ids are decoded at once.
    has_id_column: bool = False
    has_coords: bool = False


class Table(Protocol):
    header: TableHeader

    def read(self, role: Role, start: int) -> Iterator[np.ndarray]:
        """Yield a column's rows from `start` to the end, a few megabytes at a time."""


def number_type(dtype: np.dtype) -> np.dtype:
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        cure = "save them as float16, float32, float64 or integers"
        raise unsupported(f"its vectors are of type {dtype}", cure)
    return dtype.newbyteorder("=")


def _is_table(shape: tuple[int, ...]) -> bool:
    """Say whether an array is (n, d), but for axes of length 1 such as a network's pooling leaves."""
    return len(shape) >= 2 and sum(size != 1 for size in shape[1:]) <= 1


def _step(array: Variable) -> int:
    """Return how many rows to read at once: whole chunks, if those are not too large."""
    row_bytes = max(1, math.prod(array.shape[1:]) * array.dtype.itemsize)
    wanted = ID_ROWS if array.dtype.kind in "OT" else max(1, STEP_BYTES // row_bytes)
    chunk_rows = max(1, array.chunks[0])
    return min(-(-wanted // chunk_rows) * chunk_rows, max(1, SPAN_BYTES // row_bytes))


@dataclass(frozen=True)
class _Unbatched:
    """An array without its first axis, of length 1."""

    array: Variable
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        return np.asarray(self.array[(slice(None), *key)][0])


def _without_batch_axis(arrays: Mapping[str, Variable]) -> Mapping[str, Variable]:
    """A slide may be saved as a batch of one. Coords of (1, rows, 2) tell that from one image's tokens."""
    if COORDS not in arrays or arrays[COORDS].shape[::2] != (1, 2):
        return arrays
    return {
        name: Variable(name, _Unbatched(each, each.shape[1:], each.dtype), each.chunks[1:])
        for name, each in arrays.items()
        if each.shape[:1] == (1,)
    }


class ArrayTable:
    """The named arrays of a file, or its only one, whose name is "".

    A file that `is_stream` must be read from its start, and `held_bytes` of it are in memory meanwhile.
    """

    def __init__(
        self, arrays: Mapping[str, Variable], columns: Columns, *, is_stream: bool, held_bytes: int = 0
    ) -> None:
        names = sorted(arrays := _without_batch_axis(arrays))
        tables = [name for name in names if _is_table(arrays[name].shape) and arrays[name].shape[1:] != (1,)]
        if not arrays:
            raise needs_option("no array is listed in it", "name that of the vectors with `column`")
        if "" in arrays and columns != Columns():
            raise needs_option("it is a single array, without columns", "leave out `column` and `id_column`")
        if all(array.shape[:1] == (0,) for array in arrays.values()):
            self.header = TableHeader(0)
            return
        chosen: dict[Role, str] = {"vectors": ""} if "" in arrays else columns.choose(names, tables)
        self._arrays = {role: arrays[name] for role, name in chosen.items()}
        vectors = self._arrays["vectors"]
        self._is_one_vector = len(vectors.shape) == 1 and len(arrays) == 1 and vectors.dtype.kind == "f"
        shape, dtype = (1,) * self._is_one_vector + vectors.shape, number_type(vectors.dtype)
        if not _is_table(shape) or not (n_values := math.prod(shape[1:])):
            reason = f"its shape is {shape}, not (rows, values)"
            raise unsupported(reason, "reshape it, or leave the file out")
        if (ids := self._arrays.get("ids")) and ids.shape not in (shape[:1], (shape[0], 1)):
            reason = f"it has {shape[0]} vectors but ids of shape {ids.shape}"
            raise unsupported(reason, "give one id for each")
        decoded = min(shape[0], _step(vectors)) * n_values + math.prod(vectors.chunks)
        self.header = TableHeader(
            n_rows=shape[0],
            n_values=n_values,
            dtype=dtype,
            starts=range(0, shape[0], max(1, shape[0]) if is_stream else _step(vectors)),
            reading_bytes=held_bytes + (8 if vectors.is_packed else 3) * decoded * dtype.itemsize,
            id_rows=min(shape[0], _step(ids)) if ids else 0,
            has_id_column="id" in arrays and arrays["id"].shape in (shape[:1], (shape[0], 1)),
            has_coords="coords" in chosen and self._arrays["coords"].shape == (shape[0], 2),
        )

    def read(self, role: Role, start: int) -> Iterator[np.ndarray]:
        array, step = self._arrays[role], _step(self._arrays[role])
        if self._is_one_vector:
            yield array[:][None]
            return
        for first in range(start - start % step, self.header.n_rows, step):
            values = array[max(first, start) : first + step]
            if role == "ids":  # Copied in parts, so that no part keeps a large chunk in memory.
                yield from (values[at : at + ID_ROWS].flatten() for at in range(0, len(values), ID_ROWS))
            else:
                yield values.reshape(len(values), -1)
            del values
