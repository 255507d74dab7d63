"""Measuring two windows that may show the same scene."""

import numpy as np

from distfrag._runtime.kernels.jit import kernel


@kernel
def pair_moments(first: np.ndarray, second: np.ndarray) -> tuple[float, float, float]:
    """Return the mean squared difference of two windows (channel, y, x), what unrelated ones would
    have, and the part that changes from one pixel to the next."""
    channels, height, width = first.shape
    # Each column has its own sums, so that the loops are vectorised and keep their order.
    squares, twists, unrelated = np.zeros(width), np.zeros(width - 1), 0.0
    for channel in range(channels):
        totals, others, both = np.zeros(width), np.zeros(width), np.zeros(width)
        gaps = np.zeros((2, width), np.float32)
        for y in range(height):
            a, b, gap, above = first[channel, y], second[channel, y], gaps[y % 2], gaps[1 - y % 2]
            for x in range(width):
                gap[x] = a[x] - b[x]
                squares[x] += gap[x] * gap[x]
            for x in range(width):
                totals[x] += a[x]
                others[x] += b[x]
                both[x] += np.float64(a[x]) ** 2 + np.float64(b[x]) ** 2
            for x in range(width - 1 if y else 0):
                twists[x] += (gap[x + 1] - gap[x] - above[x + 1] + above[x]) ** 2
        area = height * width
        unrelated += max(both.sum() / area - (totals.sum() / area) ** 2 - (others.sum() / area) ** 2, 0)
    grain = twists.sum() / (4 * channels * (height - 1) * (width - 1))
    return squares.sum() / first.size, unrelated / channels, grain


@kernel
def shrunk_grey(plane: np.ndarray, step: int, span: float) -> np.ndarray:
    """Return as uint8 the means of squares of `step`, with a `span` round zero as 0 to 255. Edges repeat."""
    height, width = plane.shape
    grey = np.empty((-(-height // step), -(-width // step)), np.uint8)
    line = np.empty(step * grey.shape[1], np.float32)
    for y in range(len(grey)):
        line[:] = 0
        for row in range(y * step, (y + 1) * step):
            values = plane[min(row, height - 1)]
            for x in range(width):
                line[x] += values[x]
        line[width:] = line[width - 1]
        for x in range(grey.shape[1]):
            total = 0.0
            for column in range(x * step, (x + 1) * step):
                total += line[np.uint64(column)]
            grey[y, x] = min(max(np.rint((total / step**2 / span + 0.5) * 255), 0), 255)
    return grey


@kernel
def has_things(grey: np.ndarray, contrast: float, count: int, side: float) -> bool:
    """Say whether what differs from the median of a uint8 picture by `contrast` is more than a few things.

    It is if it fills half the picture or, grown by a pixel, has `count` pieces or one wider than `side`.
    """
    height, width = grey.shape
    below = np.cumsum(np.bincount(grey.ravel()))
    median = (np.searchsorted(below, (grey.size + 1) // 2) + np.searchsorted(below, grey.size // 2 + 1)) / 2
    waiting, standing = np.zeros((height + 2, width + 2), np.bool_), 0
    for y in range(height):
        for x in range(width):
            if abs(grey[y, x] - median) > contrast:
                standing += 1
                waiting[max(y, 1) : min(y + 3, height + 1), max(x, 1) : min(x + 3, width + 1)] = True
    if 2 * standing > grey.size:
        return True
    flat, stride, stack = waiting.ravel(), width + 2, np.empty(grey.size, np.int64)
    for start in range(len(flat)):
        if not flat[start]:
            continue
        flat[start], stack[0], depth, count = False, start, 1, count - 1
        bottom, left, right = start // stride, start % stride, start % stride
        while depth:
            depth -= 1
            at = stack[depth]
            bottom, left, right = max(bottom, at // stride), min(left, at % stride), max(right, at % stride)
            for near in (at - stride, at - 1, at + 1, at + stride):
                if flat[near]:
                    flat[near], stack[depth] = False, near
                    depth += 1
        if not count or 1 + max(bottom - start // stride, right - left) > side:
            return True
    return False
