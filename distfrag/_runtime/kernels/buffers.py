"""Arrays for kernels to read by vector."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike


def _aligned(allocate: Callable[..., np.ndarray], shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    space = allocate(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, space, -space.__array_interface__["data"][0] % 64)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> np.ndarray:
    """Return zeros that start on a cache line. NumPy's do not, and loads across two lines are slower."""
    return _aligned(np.zeros, shape, dtype)


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> np.ndarray:
    return _aligned(np.empty, shape, dtype)


def aligned_copy(array: np.ndarray, dtype: DTypeLike | None = None) -> np.ndarray:
    copy = aligned_empty(array.shape, dtype or array.dtype)
    copy[...] = array
    return copy
