"""Arrays for kernels to read by vector."""

import ctypes
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

_HUGE_PAGE = 2 << 20


def _aligned(allocate: Callable[..., np.ndarray], shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    # Small pages before a large array would be slow to get and free.
    line = _HUGE_PAGE if size >= 4 * _HUGE_PAGE else 64
    space = allocate(size + line, np.uint8)
    return np.ndarray(shape, dtype, space, -ctypes.addressof(ctypes.c_char.from_buffer(space.data)) % line)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> np.ndarray:
    """Return zeros that start on a cache line. NumPy's do not, and loads across two lines are slower."""
    return _aligned(np.zeros, shape, dtype)


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> np.ndarray:
    return _aligned(np.empty, shape, dtype)


def aligned_copy(array: np.ndarray, dtype: DTypeLike | None = None) -> np.ndarray:
    copy = aligned_empty(array.shape, dtype or array.dtype)
    copy[...] = array
    return copy
