"""Rows in the forms that kernels read, and their exact distances to centres."""

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from distfrag._data.rows.arrays import Rows, SourcedRows
from distfrag._data.rows.store import ZeroVectorError
from distfrag._neighbours.kernels.distances import (
    FullRows,
    first_zero_row,
    measure,
    measure_shifts,
    square_rows,
    widen,
)
from distfrag._runtime.errors import InputError
from distfrag._runtime.kernels.simd import HALF
from distfrag._runtime.passes.threads import in_turns
from distfrag._runtime.sources import Mapped

T = TypeVar("T")

METRICS = ("euclidean", "cosine")
NO_FACTORS = np.empty(0)
ROUNDING = 1e-26  # Of a centre's squared length.


class _Scratch(threading.local):
    def __init__(self) -> None:
        self.by_maker: dict[object, tuple[tuple[int, ...], Any]] = {}


_scratch = _Scratch()


def thread_scratch(make: Callable[..., T], *sizes: int) -> T:
    """Return this thread's ``make(*sizes)``, made anew only for other sizes. Fresh pages are slow."""
    kept = _scratch.by_maker.get(make)
    if kept is None or kept[0] != sizes:
        kept = _scratch.by_maker[make] = sizes, make(*sizes)
    scratch: T = kept[1]
    return scratch


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


@functools.cache
def kernel_dtype(dtype: np.dtype) -> np.dtype:
    """Return the type in which kernels compute on rows: their own, unless it is a rare one."""
    if dtype.kind in "iu" and dtype.itemsize <= 2:
        return dtype
    is_narrow = dtype == HALF or np.can_cast(dtype, np.float32)
    return np.dtype(np.uint8 if dtype.kind == "b" else np.float32 if is_narrow else np.float64)


def read_only(array: np.ndarray) -> np.ndarray:
    """Kernels get all rows read-only, since numba would compile them a second time for writable ones."""
    view = array.view() if array.flags.c_contiguous and array.flags.aligned else array.copy()
    view.flags.writeable = False
    return view


def as_stored(rows: np.ndarray) -> np.ndarray:
    """Return rows for kernels that read them through `load`, and so take float16 as it is."""
    if rows.dtype in (np.float16, HALF):
        return read_only(rows).view(HALF)
    return read_only(rows.astype(kernel_dtype(rows.dtype), copy=False))


def for_kernels(rows: np.ndarray) -> np.ndarray:
    """Return rows in their `kernel_dtype`. They must be finite."""
    rows = as_stored(rows)
    if rows.dtype != HALF:
        return rows
    floats = np.empty(rows.shape, np.float32)
    widen(rows.reshape(-1), floats.reshape(-1))
    return read_only(floats)


def squared_distances(
    rows: np.ndarray, centers: np.ndarray, labels: np.ndarray, factors: np.ndarray = NO_FACTORS
) -> np.ndarray:
    squared = np.empty(len(rows))
    measure(as_stored(rows), factors, centers, labels, squared)
    return squared


def squared_shifts(centers: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """Return each centre's squared distance from the one of the same number."""
    squared = np.empty(len(centers))
    in_turns(measure_shifts, *centers.shape, read_only(centers), read_only(previous), squared)
    return squared


def squared_lengths(rows: np.ndarray) -> np.ndarray:
    return squared_distances(rows, np.zeros((1, rows.shape[1])), np.zeros(len(rows), np.int32))


def rounding_of(centers: np.ndarray) -> np.ndarray:
    """Return the squared distance from each centre that rounding alone could explain."""
    return ROUNDING * squared_lengths(centers)


def with_directions(rows: np.ndarray, start: int = 0, *, name: str) -> np.ndarray:
    """Return rows, which are numbered from `start`, unless one is a zero vector."""
    if (zero := first_zero_row(as_stored(rows))) >= 0:
        raise ZeroVectorError(start + zero, name)
    return rows


class DirectedRows(SourcedRows):
    """Rows for the cosine metric: a zero vector is refused when its block is read."""

    def __init__(self, rows: Rows) -> None:
        self._rows, check = rows, functools.partial(with_directions, name=rows.name)
        super().__init__(Mapped(rows, check, numbered=True), rows.patch_shape, rows.dtype)
        self.known_as(rows.fingerprints, rows.origins)

    def read_blocks(self, indices: range) -> np.ndarray:
        return with_directions(
            self._rows.read_blocks(indices), self.start_of(indices.start), name=self._rows.name
        )


def unit_factors(rows: np.ndarray) -> np.ndarray:
    """Return one over each row's length."""
    squares = squared_lengths(rows)
    if not 1e-290 < squares.min(initial=1) <= squares.max(initial=1) < np.inf:
        raise InputError("a row is too short or too long for its direction to be found; scale the values")
    return 1 / np.sqrt(squares)


def unit_rows(rows: np.ndarray, dtype: type = np.float64) -> np.ndarray:
    """Return a copy of a few rows, each of length one."""
    return np.multiply(for_kernels(rows), unit_factors(rows)[:, None], out=np.empty(rows.shape, dtype))


def full_rows(rows: np.ndarray, cosine: bool) -> FullRows:
    rows = as_stored(rows)
    squares = np.empty(len(rows) if rows.dtype == np.uint8 and not cosine else 0)
    if len(squares):
        square_rows(rows, squares)
    return FullRows(rows, unit_factors(rows) if cosine else NO_FACTORS, squares)


def spread_rows(rows: FullRows, most: int) -> FullRows:
    """Return up to `most` rows from all over a block."""
    count = min(most, len(rows.values))
    values, factors, squares = (each[:: len(rows.values) // count][:count].copy() for each in rows)
    return FullRows(read_only(values), factors, squares)
