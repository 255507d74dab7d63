"""Arrays for kernels to read by vector."""

import math
from typing import Any

import numpy as np


def aligned_zeros(shape: tuple[int, ...], dtype: Any = np.float64) -> np.ndarray:
    """Return zeros that start on a cache line. NumPy's do not, and loads across two lines are slower."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    space = np.zeros(size + 64, np.uint8)
    return space[-space.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def aligned_copy(array: np.ndarray, dtype: Any = None) -> np.ndarray:
    copy = aligned_zeros(array.shape, dtype or array.dtype)
    copy[...] = array
    return copy
