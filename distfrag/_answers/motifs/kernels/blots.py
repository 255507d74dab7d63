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
_WAITING, _TAKEN = 1, 2  # The states of a pixel of ink. Bare ground is 0.
_ANY_WAITING = np.uint64(0x0101010101010101)


@inline
def _flood(states: np.ndarray, pixels: np.ndarray) -> int:
    """List in `pixels` (y, x) the ink that is connected to the first one, and count it.

    `states` has a bare row and column before the image's first, and after its last.
    """
    done, count = 0, 1
    states[pixels[0, 0] + 1, pixels[0, 1] + 1] = _TAKEN
    while done < count:
        y, x = pixels[done, 0], pixels[done, 1]
        for near in range(9):
            row, column = np.uint64(y + near // 3), np.uint64(x + near % 3)
            state = states[row, column]
            # Whether a neighbour is waiting cannot be foreseen, so it is listed without a branch.
            pixels[np.uint64(count), 0], pixels[np.uint64(count), 1] = y + near // 3 - 1, x + near % 3 - 1
            states[row, column] = state + (state == _WAITING)
            count += state == _WAITING
        done += 1
    return count


@inline
def _measure(
    blot: np.record, plane: np.ndarray, ground: np.float32, states: np.ndarray, pixels: np.ndarray
) -> None:
    top, left = pixels[0, 0], pixels[0, 1]
    bottom, right, rows, columns, total, outline = top, left, 0, 0, 0.0, 0
    for i in range(len(pixels)):
        y, x = pixels[i, 0], pixels[i, 1]
        rows, columns, total = rows + y, columns + x, total + (plane[y, x] - ground)
        bottom, left, right = max(bottom, y), min(left, x), max(right, x)
        outline += 4 - 2 * (states[y + 1, x + 2] > 0) - 2 * (states[y + 2, x + 1] > 0)
    blot.area, blot.outline, blot.side = len(pixels), outline, 1 + max(bottom - top, right - left)
    blot.y, blot.x, blot.relief = rows / blot.area, columns / blot.area, total / blot.area


@inline
def _sample(
    blot: np.record, plane: np.ndarray, ground: np.float32, pixels: np.ndarray, grid: np.ndarray
) -> None:
    """Share each pixel among the four nearest points of a grid round the centre, two pixels apart."""
    grid[:] = 0
    for i in range(len(pixels)):
        y, x = (pixels[i, 0] - blot.y + GRID + 1) / 2, (pixels[i, 1] - blot.x + GRID + 1) / 2
        if 0 <= y < GRID + 1 and 0 <= x < GRID + 1:
            relief, down, across = (plane[pixels[i, 0], pixels[i, 1]] - ground) / 4, y - int(y), x - int(x)
            for near in range(4):
                share = (down if near // 2 else 1 - down) * (across if near % 2 else 1 - across)
                grid[np.uint64(int(y) + near // 2), np.uint64(int(x) + near % 2)] += relief * share
    for place in range(DESCRIPTOR):
        blot.samples[place] = grid[SAMPLES[place, 0] + 1, SAMPLES[place, 1] + 1]


@kernel
def list_blots(
    planes: np.ndarray, ground: np.float32, least: np.float32, least_area: int, widest: float
) -> np.ndarray:
    """Return the 8-connected pieces of (image, y, x) that differ from the ground by over `least`.

    They have `least_area` pixels, and the `side` of their box is at most `widest`. A blot's `samples` are
    of its own relief alone, so that they are the same whatever lies beside it. Its `outline` counts the
    sides of pixels.
    """
    n_images, height, width = planes.shape
    states, n_ink = np.zeros((n_images, height + 2, (width + 9) // 8 * 8), np.uint8), 0
    for image in range(n_images):
        for y in range(height):
            values, row = planes[image, y], states[image, y + 1, 1:]
            for x in range(width):
                row[x] = abs(values[x] - ground) > least
                n_ink += row[x]
    blots, count = np.empty(n_ink // least_area + 1, BLOT), 0
    grid, pixels = np.empty((GRID + 2, GRID + 2), np.float32), np.empty((n_ink + 1, 2), np.int32)
    words = states.reshape(-1).view(np.uint64)
    for word in range(len(words)):
        for at in range(8 * word, 8 * word + 8 if words[word] & _ANY_WAITING else 0):
            line, x = divmod(at, states.shape[2])
            image, y = divmod(line, height + 2)
            if states[image, y, x] != _WAITING:
                continue
            pixels[0, 0], pixels[0, 1] = y - 1, x - 1
            own, blot = pixels[: _flood(states[image], pixels)], blots[count]
            if len(own) >= least_area:
                blot.image = image
                _measure(blot, planes[image], ground, states[image], own)
                if blot.side <= widest:
                    _sample(blot, planes[image], ground, own, grid)
                    count += 1
    return blots[:count].copy()
