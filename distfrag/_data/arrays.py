"""Arrays that the caller holds, in whichever library."""

import logging
import math
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from distfrag._runtime.errors import InputError

_log = logging.getLogger("distfrag")


def require_dense(array: object, name: str) -> None:
    if "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(array):
        raise InputError(f"{name} is sparse, but dense data is required; convert it with .toarray()")
    if isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array):
        raise InputError(f"{name} has masked values; remove them, or fill them with .filled(value)")


def is_instance(value: object, module: str, name: str) -> bool:
    """Test for a class without importing its library: if that is not loaded, the answer is no."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def is_dask(value: object) -> bool:
    return is_instance(value, "dask.array", "Array")


def unwrap(X: Any, name: str = "X") -> Any:
    """Return the NumPy, Dask or Zarr array behind an array-like of real numbers."""
    if is_instance(X, "xarray", "Dataset"):
        if "patches" not in X:
            raise InputError(f"{name} is a Dataset without `patches`; pass the variable to use")
        X = X["patches"]
    if is_instance(X, "xarray", "DataArray"):
        X = X.data
    require_dense(X._meta if is_dask(X) else X, name)
    if not (is_dask(X) or is_instance(X, "zarr", "Array")):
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


def sample_indices(n_rows: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return `size` distinct row numbers, uniform and sorted, in memory proportional to `size`."""
    if size >= n_rows:
        return np.arange(n_rows)
    return np.sort(rng.choice(n_rows, size, replace=False, shuffle=False))


def in_blocks(batches: Iterator[np.ndarray], sizes: Iterable[int]) -> Iterator[np.ndarray]:
    """Give the rows of `batches` again, in blocks of these sizes."""
    rest = np.empty(0)
    for size in sizes:
        parts = []
        while size:
            rest = rest if len(rest) else next(batches)
            parts.append(rest[:size])
            rest, size = rest[size:], size - len(parts[-1])
        yield np.concatenate(parts)
