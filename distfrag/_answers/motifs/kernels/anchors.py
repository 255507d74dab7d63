"""Anchors: points that move with the picture, and their descriptors."""

from typing import Any

import numpy as np

from distfrag._runtime.kernels.jit import inline, lean_kernel
from distfrag._runtime.kernels.simd import at_most, load, lowest_bit, maximum, minimum, splat, store

LANES = 16
GRID = 6  # A descriptor is a grid of this side, without its corners.
DESCRIPTOR = GRID * GRID - 4
# The rows and columns of its samples, from the middle outwards.
_GRID_POINTS = np.indices((GRID, GRID)).reshape(2, -1).T
SAMPLES = _GRID_POINTS[
    np.argsort(np.square(2 * _GRID_POINTS - GRID + 1).sum(axis=1), kind="stable")[:DESCRIPTOR]
]
LARGEST_VALUE = 350  # Of a descriptor, so that a wild pixel does not rule it.


@inline
def _binomial(values: np.ndarray, first: int, second: int, middle: int, fourth: int, fifth: int) -> Any:
    outer = load(values, first, LANES) + load(values, fifth, LANES)
    inner = load(values, second, LANES) + load(values, fourth, LANES)
    centre = load(values, middle, LANES) * splat(np.float32(6), LANES)
    return (outer + inner * splat(np.float32(4), LANES) + centre) * splat(np.float32(1 / 16), LANES)


@lean_kernel
def blur(source: np.ndarray, gap: int, line: np.ndarray, target: np.ndarray, lost: np.ndarray) -> None:
    """Filter (image, y, x) by 1 4 6 4 1 with taps `gap` apart, both ways, and keep what is `lost`.

    Edges repeat. Rows are whole vectors long, and `line` holds a row and a vector more at each end.
    """
    n_images, height, width = source.shape
    for y in range(n_images * height):
        top = y - y % height
        bottom = top + height - 1
        far_above, above = max(y - 2 * gap, top) * width, max(y - gap, top) * width
        below, far_below = min(y + gap, bottom) * width, min(y + 2 * gap, bottom) * width
        for x in range(0, width, LANES):
            blurred = _binomial(source, far_above + x, above + x, y * width + x, below + x, far_below + x)
            store(line, LANES + x, blurred)
        store(line, 0, splat(line[LANES], LANES))
        store(line, LANES + width, splat(line[LANES + width - 1], LANES))
        for x in range(LANES, LANES + width, LANES):
            at, blurred = (
                y * width + x - LANES,
                _binomial(line, x - 2 * gap, x - gap, x, x + gap, x + 2 * gap),
            )
            store(target, at, blurred)
            store(lost, at, load(source, at, LANES) - blurred)


@inline
def _vertex(before: float, middle: float, after: float) -> float:
    curvature = before + after - 2 * middle
    return min(max((before - after) / (2 * curvature), -0.49), 0.49) if curvature != 0 else 0.0


@lean_kernel
def find_extrema(
    response: np.ndarray, valid: np.ndarray, darkest: float, brightest: float, found: np.ndarray
) -> int:
    """List the valid extrema of (image, y, x) that reach `darkest` or `brightest`, and count them.

    Each row of `found` gets the image, y, x (between pixels) and the response. Of equal neighbours the
    first counts. A vector at each end of a row is left out.
    """
    n_images, height, width = response.shape
    count = 0
    high, low = splat(np.float32(brightest), LANES), splat(np.float32(darkest), LANES)
    for row in range(n_images * (height - 2)):
        image, y = row // (height - 2), 1 + row % (height - 2)
        plane = response[image]
        for start in range(LANES, width - LANES, LANES):
            at = (image * height + y) * width + start
            here = load(response, at, LANES)
            peaks, pits = at_most(high, here), at_most(here, low)
            if not peaks | pits:
                continue
            top_before = bottom_before = load(response, at - 1, LANES)
            top_after = bottom_after = load(response, at + 1, LANES)
            for step in range(width - 1, width + 2):
                before, after = load(response, at - step, LANES), load(response, at + step, LANES)
                top_before, bottom_before = maximum(top_before, before), minimum(bottom_before, before)
                top_after, bottom_after = maximum(top_after, after), minimum(bottom_after, after)
            peaks &= at_most(top_after, here) & ~at_most(here, top_before)
            pits &= at_most(here, bottom_after) & ~at_most(bottom_before, here)
            lanes = peaks | pits
            while lanes and count < len(found):
                x = start + lowest_bit(lanes)
                lanes &= lanes - np.uint64(1)
                if valid[image, y, x]:
                    found[count, 0], found[count, 3] = image, plane[y, x]
                    found[count, 1] = y + _vertex(plane[y - 1, x], plane[y, x], plane[y + 1, x])
                    found[count, 2] = x + _vertex(plane[y, x - 1], plane[y, x], plane[y, x + 1])
                    count += 1
    return count


@lean_kernel
def describe(
    planes: np.ndarray,
    images: np.ndarray,
    ys: np.ndarray,
    xs: np.ndarray,
    spacing: float,
    descriptors: np.ndarray,
) -> None:
    """Sample (image, y, x) on a grid round each point, bilinearly, and round to whole numbers."""
    _, height, width = planes.shape
    for i in range(len(ys)):
        plane = planes[images[i]]
        top, left = ys[i] - spacing * (GRID - 1) / 2, xs[i] - spacing * (GRID - 1) / 2
        row, column = int(np.floor(top)), int(np.floor(left))
        down, across = np.float32(top - row), np.float32(left - column)
        for place in range(DESCRIPTOR):
            y = np.uint64(min(max(row + SAMPLES[place, 0] * spacing, 0), height - 2))
            x, one = np.uint64(min(max(column + SAMPLES[place, 1] * spacing, 0), width - 2)), np.uint64(1)
            upper = plane[y, x] + across * (plane[y, x + one] - plane[y, x])
            lower = plane[y + one, x] + across * (plane[y + one, x + one] - plane[y + one, x])
            value = np.rint(upper + down * (lower - upper))
            descriptors[i, place] = min(max(value, np.float32(-LARGEST_VALUE)), np.float32(LARGEST_VALUE))
