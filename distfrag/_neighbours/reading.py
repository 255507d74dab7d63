"""Rows in the forms that kernels read, and their exact distances to centres."""

import functools
import threading
from collections.abc import Callable
from typing import TypeVar, cast

import numpy as np

from distfrag._data.rows.arrays import Rows
from distfrag._data.rows.store import ZeroVectorError
from distfrag._neighbours.kernels.distances import FullRows, first_zero_row, measure, square_rows, widen
from distfrag._runtime.errors import InputError
from distfrag._runtime.kernels.simd import HALF
from distfrag._runtime.passes.threads import in_stretches

T = TypeVar("T")

METRICS = ("euclidean", "cosine")
NO_FACTORS = np.empty(0)
ROUNDING = 1e-26  # Of a centre's squared length.

_thread = threading.local()


def thread_scratch(name: str, sizes: tuple[int, ...], make: Callable[[], T]) -> T:
    """Return this thread's scratch of that name, made anew for other sizes. Fresh pages are slow."""
    kept = vars(_thread)
    if name not in kept or kept[name][0] != sizes:
        kept[name] = sizes, make()
    return cast(T, kept[name][1])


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
    own = np.arange(len(centers), dtype=np.int32)
    parts = in_stretches(
        lambda some: squared_distances(centers[some], previous, own[some]), len(own), centers.size
    )
    return np.concatenate(parts)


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


def directed_rows(rows: Rows) -> Rows:
    """Return rows for the cosine metric: a zero vector is refused when its block is read."""
    return rows.map(functools.partial(with_directions, name=rows.name), numbered=True)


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
    """Return up to `most` rows from all over a block, and about a sixteenth of them at most."""
    count = min(most, len(rows.values) // 16 + 1)
    values, factors, squares = (each[:: len(rows.values) // count][:count].copy() for each in rows)
    return FullRows(read_only(values), factors, squares)
