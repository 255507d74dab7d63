"""Comparing the members of a motif with each other."""

from typing import NamedTuple

import numpy as np

from distfrag._runtime.kernels.jit import inline, kernel, lean_kernel


class Atlas(NamedTuple):
    """Pieces (channel, y, x) of any sizes, end to end, with NaN where there is no data."""

    values: np.ndarray
    starts: np.ndarray
    heights: np.ndarray
    widths: np.ndarray
    n_channels: int


SPOT = np.dtype([("piece", np.int32), ("y", np.int32), ("x", np.int32)], align=True)


@lean_kernel
def cut(atlas: Atlas, spots: np.ndarray, windows: np.ndarray) -> None:
    """Fill `windows` (spot, channel, y, x), whose top left corners are the spots. NaN lies outside."""
    for i in range(len(spots)):
        spot = spots[i]
        height, width = atlas.heights[spot.piece], atlas.widths[spot.piece]
        for channel in range(atlas.n_channels):
            for row in range(windows.shape[2]):
                y = spot.y + row
                start = atlas.starts[spot.piece] + (channel * height + y) * width
                for column in range(windows.shape[3]):
                    x = spot.x + column
                    inside = 0 <= y < height and 0 <= x < width
                    windows[i, channel, row, column] = atlas.values[start + x] if inside else np.nan


@inline
def _difference(
    atlas: Atlas, seed: np.record, other: np.record, down: int, across: int, radius: int
) -> float:
    """Return the mean squared difference of two windows, or infinity if they share too few pixels."""
    height, width = atlas.heights[seed.piece], atlas.widths[seed.piece]
    other_height, other_width = atlas.heights[other.piece], atlas.widths[other.piece]
    y, x = other.y + down, other.x + across
    first, stop = max(-radius, -seed.x, -x), min(radius, width - seed.x, other_width - x)
    total, count = np.float32(0), 0
    for channel in range(atlas.n_channels):
        for row in range(
            max(-radius, -seed.y, -y), min(radius, height - seed.y, other_height - y), radius // 6
        ):
            here = atlas.starts[seed.piece] + (channel * height + seed.y + row) * width + seed.x
            there = atlas.starts[other.piece] + (channel * other_height + y + row) * other_width + x
            for column in range(first, stop):
                gap = atlas.values[np.uint64(here + column)] - atlas.values[np.uint64(there + column)]
                if gap == gap:
                    total, count = total + gap * gap, count + 1
    return float(total / count) if count >= 12 * radius * atlas.n_channels else np.inf


@lean_kernel
def align(atlas: Atlas, groups: np.ndarray, radius: int, errors: np.ndarray) -> None:
    """Move the spots (group, member) downhill in their difference from each group's first."""
    for i in range(groups.shape[0]):
        seed, least = groups[i, 0], np.inf
        errors[i, 0] = 0
        for j in range(1, groups.shape[1]):
            other = groups[i, j]
            best = _difference(atlas, seed, other, 0, 0, radius) if other.piece >= 0 else np.inf
            for _ in range(radius // 3 if best < min(6 * least, np.inf) else 0):
                down = across = 0
                for way in range(4):
                    y, x = (2 * (way & 1) - 1) * (way < 2), (2 * (way & 1) - 1) * (way >= 2)
                    error = _difference(atlas, seed, other, y, x, radius)
                    if error < best:
                        down, across, best = y, x, error
                if not down and not across:
                    break
                other.y, other.x = other.y + down, other.x + across
            errors[i, j], least = best, min(least, best)


@kernel
def innovation(planes: np.ndarray) -> tuple[float, int]:
    """Return the variance that is left when pixels of (n, y, x) are predicted from four earlier neighbours.

    The prediction is the best linear one. Pixels that are NaN, or have such a neighbour, are left out.
    Also return how many pixels were predicted.
    """
    terms, moments, count = np.ones(6), np.zeros((6, 6)), 0
    for i in range(planes.shape[0]):
        for y in range(1, planes.shape[1]):
            for x in range(1, planes.shape[2] - 1):
                terms[1], terms[2] = planes[i, y, x - 1], planes[i, y - 1, x - 1]
                terms[3], terms[4], terms[5] = planes[i, y - 1, x], planes[i, y - 1, x + 1], planes[i, y, x]
                if not np.isnan(terms[1] + terms[2] + terms[3] + terms[4] + terms[5]):
                    count += 1
                    for a in range(6):
                        for b in range(6):
                            moments[a, b] += terms[a] * terms[b]
    for pivot in range(5):
        if moments[pivot, pivot] > 1e-6:
            for a in range(pivot + 1, 6):
                for b in range(pivot + 1, 6):
                    moments[a, b] -= moments[a, pivot] * moments[pivot, b] / moments[pivot, pivot]
    return max(moments[5, 5], 0.0) / max(count - 5, 1), count
