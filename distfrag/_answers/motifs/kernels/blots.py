"""Blots: the connected pieces of what stands out from a flat ground."""

import numpy as np

from distfrag._answers.motifs.kernels.anchors import DESCRIPTOR, GRID, SAMPLES
from distfrag._runtime.kernels.jit import inline, kernel

BLOT = np.dtype(
    [(name, np.int32) for name in ("image", "area", "outline", "side")]
    + [(name, np.float32) for name in ("y", "x", "relief")]
    + [("samples", np.float32, DESCRIPTOR)],
    align=True,
)


@inline
def _flood(waiting: np.ndarray, width: int, pixels: np.ndarray) -> int:
    """List in `pixels` those that are connected to its first one, which stop `waiting`. Count them."""
    done, count = 0, 1
    waiting[pixels[0]] = False
    while done < count:
        for row in range(pixels[done] - width, pixels[done] + width + 1, width):
            for near in range(row - 1, row + 2):
                if waiting[near]:
                    waiting[near], pixels[count] = False, near
                    count += 1
        done += 1
    return count


@inline
def _measure(blot: np.record, relief: np.ndarray, is_ink: np.ndarray, width: int, pixels: np.ndarray) -> None:
    top, left = pixels[0] // width, pixels[0] % width
    bottom, right, rows, columns, total, outline = top, left, 0, 0, 0.0, 0
    for at in pixels:
        y, x = at // width, at % width
        rows, columns, total = rows + y, columns + x, total + relief[at]
        bottom, left, right = max(bottom, y), min(left, x), max(right, x)
        outline += 4 - 2 * is_ink[at + 1] - 2 * is_ink[at + width]
    blot.area, blot.outline, blot.side = len(pixels), outline, 1 + max(bottom - top, right - left)
    blot.y, blot.x, blot.relief = rows / blot.area, columns / blot.area, total / blot.area


@inline
def _sample(blot: np.record, relief: np.ndarray, width: int, pixels: np.ndarray, grid: np.ndarray) -> None:
    """Share each pixel among the four nearest points of a grid round the centre, two pixels apart."""
    grid[:] = 0
    for at in pixels:
        y, x = (at // width - blot.y + GRID + 1) / 2, (at % width - blot.x + GRID + 1) / 2
        if 0 <= y < GRID + 1 and 0 <= x < GRID + 1:
            for row in range(int(y), int(y) + 2):
                for column in range(int(x), int(x) + 2):
                    grid[row, column] += relief[at] * (1 - abs(y - row)) * (1 - abs(x - column)) / 4
    for place in range(DESCRIPTOR):
        blot.samples[place] = grid[SAMPLES[place, 0] + 1, SAMPLES[place, 1] + 1]


@kernel
def list_blots(reliefs: np.ndarray, ink: np.ndarray, least_area: int, blots: np.ndarray) -> int:
    """Describe the 8-connected pieces of `ink` (image, y, x) that have `least_area` pixels, and count them.

    No ink lies on an image's border. A blot's `samples` are of its own relief alone, so that they are the
    same whatever lies beside it. Its `outline` counts the sides of pixels, and `side` is that of its box.
    """
    _, height, width = ink.shape
    grid, pixels, count = np.empty((GRID + 2, GRID + 2), np.float32), np.empty(height * width, np.int32), 0
    for image in range(len(ink)):
        relief, is_ink, waiting = reliefs[image].ravel(), ink[image].ravel(), ink[image].flatten()
        for start in range(len(waiting)):
            if not waiting[start]:
                continue
            pixels[0] = start
            area = _flood(waiting, width, pixels)
            if area < least_area:
                continue
            blots[count].image = image
            _measure(blots[count], relief, is_ink, width, pixels[:area])
            _sample(blots[count], relief, width, pixels[:area], grid)
            count += 1
    return count
