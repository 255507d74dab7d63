"""Kernels on grey planes of float32. Plain arithmetic in one order gives the same bits anywhere."""

import numpy as np

from distfrag._runtime.kernels.jit import inline, kernel, lean_kernel
from distfrag._runtime.kernels.simd import load, splat, store

_LANES = 16


@kernel
def _taps(sigma: float) -> np.ndarray:
    """Return the middle and one side of a bell of this width, whose weights add up to 1."""
    taps = np.empty(int(2.5 * sigma + 1.6))
    for i in range(len(taps)):
        taps[i] = (1 + i * i / (128 * sigma * sigma)) ** -64  # Nearly exp(-i^2 / 2 sigma^2).
    return (taps / (2 * taps.sum() - taps[0])).astype(np.float32)


@inline
def _weighted(
    values: np.ndarray, middle: int, step: int, taps: np.ndarray, out: np.ndarray, place: int
) -> None:
    total = load(values, middle, _LANES) * splat(taps[0], _LANES)
    for i in range(1, len(taps)):
        pair = load(values, middle - i * step, _LANES) + load(values, middle + i * step, _LANES)
        total = total + pair * splat(taps[i], _LANES)
    store(out, place, total)


@lean_kernel
def _blur(
    plane: np.ndarray,
    taps_y: np.ndarray,
    taps_x: np.ndarray,
    line: np.ndarray,
    across: np.ndarray,
    out: np.ndarray,
) -> None:
    (height, width), reach_y, reach_x = plane.shape, len(taps_y) - 1, len(taps_x) - 1
    stride = across.shape[1]
    for y in range(-reach_y, height + reach_y):
        if y == -reach_y or 0 < y < height:
            row, inside = plane[max(y, 0)], line[reach_x:]
            for x in range(width):
                inside[x] = row[x]
            line[:reach_x], inside[width:] = row[0], row[-1]
        for x in range(0, width, _LANES):
            _weighted(line, x + reach_x, 1, taps_x, across, (y + reach_y) * stride + x)
    for y in range(height):
        for x in range(0, width, _LANES):  # The next row overwrites what spills past the end of this one.
            _weighted(across, (y + reach_y) * stride + x, stride, taps_y, out, y * width + x)


@kernel
def blurred(plane: np.ndarray, sigma_y: float, sigma_x: float) -> np.ndarray:
    """Return a plane under a Gaussian blur. Its edges count as continued outwards."""
    (height, width), taps_y, taps_x = plane.shape, _taps(sigma_y), _taps(sigma_x)
    stride = -(-width // _LANES) * _LANES
    line = np.empty(stride + 2 * len(taps_x), np.float32)
    across = np.empty((height + 2 * len(taps_y), stride), np.float32)
    out = np.empty(height * width + _LANES, np.float32)
    _blur(plane, taps_y, taps_x, line, across, out)
    return out[: height * width].reshape(height, width)


@kernel
def halved(plane: np.ndarray) -> np.ndarray:
    """Return the means of squares of four pixels. An odd last row or column is left out."""
    out = np.empty((plane.shape[0] // 2, plane.shape[1] // 2), np.float32)
    for y in range(out.shape[0]):
        upper, lower, row = plane[2 * y], plane[2 * y + 1], out[y]
        for x in range(len(row)):
            row[x] = (upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1]) * np.float32(0.25)
    return out


@lean_kernel
def resample(plane: np.ndarray, grid: np.ndarray, out: np.ndarray) -> None:
    """Fill ``out[i, j]`` with the plane at ``grid @ (i, j, 1)``, bilinearly. Pixels lie at whole numbers."""
    height, width = plane.shape
    low, most_y, most_x = np.float32(0), np.float32(height - 1.001), np.float32(width - 1.001)
    step_y, step_x = np.float32(grid[0, 1]), np.float32(grid[1, 1])
    for i in range(out.shape[0]):
        first_y, first_x = np.float32(grid[0, 0] * i + grid[0, 2]), np.float32(grid[1, 0] * i + grid[1, 2])
        for j in range(out.shape[1]):
            y = min(most_y, max(low, first_y + step_y * np.float32(j)))
            x = min(most_x, max(low, first_x + step_x * np.float32(j)))
            top, left = np.uint32(y), np.uint32(x)
            below, right = top + np.uint32(1), left + np.uint32(1)
            down, along = y - np.float32(top), x - np.float32(left)
            upper = plane[top, left] + along * (plane[top, right] - plane[top, left])
            lower = plane[below, left] + along * (plane[below, right] - plane[below, left])
            out[i, j] = upper + down * (lower - upper)
