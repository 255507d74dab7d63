"""The search for each patch's best tiling among given label sets. Tiles and codebooks are as in `pack`."""

from typing import Any

import numpy as np

from distfrag._runtime.kernels.jit import inline, lean_kernel
from distfrag._runtime.kernels.simd import Vector, at_most, convert, load, lowest_bit, minimum, splat, store

LANES = 32

_ALL_LANES = np.uint64(2**LANES - 1)
_ONE = np.uint64(1)


@inline
def _errors(tile: np.ndarray, positions: np.ndarray, contents: np.ndarray, start: int, stop: int) -> Any:
    total = splat(np.float64(0), LANES)
    for entry in range(np.uint64(start), np.uint64(stop)):
        values = convert(load(tile, np.int64(positions[entry]) * tile.shape[1], LANES), np.float64)
        difference = values - splat(np.float64(contents[entry]), LANES)
        total = total + difference * difference
    return total


@lean_kernel
def squared_errors(
    tile: np.ndarray, starts: np.ndarray, positions: np.ndarray, contents: np.ndarray, errors: np.ndarray
) -> None:
    """Fill errors (k, LANES) with each fragment's squared error on each patch."""
    for fragment in range(len(errors)):
        store(
            errors,
            fragment * LANES,
            _errors(tile, positions, contents, starts[fragment], starts[fragment + 1]),
        )


@inline
def _saturate(x: Vector) -> Any:
    """Return 1 - exp(-x) for 8 lanes of x >= 0, to 1e-14 of itself: a series for x / 128, doubled 7 times."""
    one = splat(np.float64(1), 8)
    small = minimum(x, splat(np.float64(37), 8)) * splat(np.float64(1 / 128), 8)
    series = one
    for term in range(8, 1, -1):
        series = one - series * (small * splat(np.float64(1 / term), 8))
    result = small * series
    for _ in range(7):
        result = result * (one + one - result)
    return result


@lean_kernel
def weak_errors(
    tile: np.ndarray,
    starts: np.ndarray,
    positions: np.ndarray,
    contents: np.ndarray,
    scale: float,
    errors: np.ndarray,
) -> None:
    """Fill errors (k, LANES) with each fragment's sum of 1 - exp(-scale * squared error) on each patch."""
    errors[:] = 0
    for fragment in range(len(errors)):
        for entry in range(starts[fragment], starts[fragment + 1]):
            content = splat(np.float64(contents[entry]), 8)
            for lane in range(0, LANES, 8):
                gap = (
                    convert(load(tile, np.int64(positions[entry]) * tile.shape[1] + lane, 8), np.float64)
                    - content
                )
                at = fragment * LANES + lane
                store(errors, at, load(errors, at, 8) + _saturate(gap * gap * splat(scale, 8)))


@lean_kernel
def best_tilings(
    errors: np.ndarray, offsets: np.ndarray, labels: np.ndarray, least: np.ndarray, chosen: np.ndarray
) -> None:
    """For each lane, find the first of the label sets whose fragments' errors have the least sum."""
    least[:] = np.inf
    chosen[:] = 0
    for tiling in range(len(offsets) - 1):
        total = splat(np.float64(0), LANES)
        for at in range(np.uint64(offsets[tiling]), np.uint64(offsets[tiling + 1])):
            total = total + load(errors, np.int64(labels[at]) * LANES, LANES)
        best = load(least, 0, LANES)
        better = at_most(best, total) ^ _ALL_LANES
        store(least, 0, minimum(best, total))
        while better:
            chosen[lowest_bit(better)] = tiling
            better &= better - _ONE
