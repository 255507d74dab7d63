"""Kernels on grey planes of float32. Plain arithmetic in one order gives the same bits anywhere."""

import numpy as np

from distfrag._runtime.kernels.jit import kernel, lean_kernel
from distfrag._runtime.kernels.simd import load, splat, store

_LANES = 16


@kernel
def _taps(sigma: float) -> np.ndarray:
    """Return the middle and one side of a bell of this width, whose weights add up to 1."""
    taps = np.empty(int(2.5 * sigma + 1.6))
    for i in range(len(taps)):
        taps[i] = (1 + i * i / (128 * sigma * sigma)) ** -64  # Nearly exp(-i^2 / 2 sigma^2).
    return (taps / (2 * taps.sum() - taps[0])).astype(np.float32)


@lean_kernel
def _blur_down(plane: np.ndarray, taps: np.ndarray, margin: int, out: np.ndarray) -> None:
    """Fill each row of `out` from `margin` on. The plane is at least `_LANES` wide."""
    height, width = plane.shape
    for y in range(height):
        for step in range(0, width, _LANES):
            x = min(step, width - _LANES)
            total = load(plane, y * width + x, _LANES) * splat(taps[0], _LANES)
            for i in range(1, len(taps)):
                above, below = max(y - i, 0) * width + x, min(y + i, height - 1) * width + x
                total = total + (load(plane, above, _LANES) + load(plane, below, _LANES)) * splat(
                    taps[i], _LANES
                )
            store(out, y * out.shape[1] + margin + x, total)


@lean_kernel
def _blur_along(rows: np.ndarray, width: int, taps: np.ndarray, out: np.ndarray) -> None:
    """Each row has a margin of `len(taps)` on either side, which is filled here."""
    margin = len(taps)
    for row in rows:
        for i in range(margin):
            row[i], row[margin + width + i] = row[margin], row[margin + width - 1]
    for y in range(len(rows)):
        for x in range(0, width, _LANES):  # The next row overwrites what spills past the end of this one.
            middle = y * rows.shape[1] + margin + x
            total = load(rows, middle, _LANES) * splat(taps[0], _LANES)
            for i in range(1, margin):
                total = total + (load(rows, middle - i, _LANES) + load(rows, middle + i, _LANES)) * splat(
                    taps[i], _LANES
                )
            store(out, y * width + x, total)


@kernel
def blurred(plane: np.ndarray, sigma_y: float, sigma_x: float) -> np.ndarray:
    """Return a plane under a Gaussian blur. Its edges count as continued outwards."""
    (height, width), taps = plane.shape, _taps(sigma_x)
    if width < _LANES:
        narrow, plane = plane, np.zeros((height, _LANES), np.float32)
        for y, x in np.ndindex(height, width):
            plane[y, x] = narrow[y, x]
    rows = np.zeros((height, width + 2 * len(taps) + _LANES), np.float32)
    out = np.empty(height * width + _LANES, np.float32)
    _blur_down(plane, _taps(sigma_y), len(taps), rows)
    _blur_along(rows, width, taps, out)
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
