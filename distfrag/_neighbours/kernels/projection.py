"""Sketches of rows: a few 16-bit coordinates whose distances never exceed the true ones.

A sketch is a row's projection on orthonormal axes, with the length of the remainder as one more
coordinate. It is pulled into a ball of `RADIUS`, which brings no two sketches further apart and
keeps every squared distance within an int32.
"""

from typing import NamedTuple

import numpy as np

from distfrag._neighbours.kernels.bounds import SketchedRows
from distfrag._neighbours.kernels.distances import FullRows, factor_of, prefetch_row, value_at
from distfrag._runtime.kernels.jit import inline, lean_kernel
from distfrag._runtime.kernels.simd import (
    convert,
    fused,
    lane_sum,
    load,
    multiply_add,
    negated,
    reinterpret,
    splat,
    store,
)

RADIUS = 16000.0
REMAINDER = 1  # The remainder's place in a sketch: early, where the boxes of `bounds` see it.
TILE = 4
EPS = 2.0**-24


class Frame(NamedTuple):
    """The coordinates of every filter: (row - origin) * scale, at which most rows lie within RADIUS."""

    origin: np.ndarray
    scale: float


@inline
def center_row(rows: np.ndarray, i: int, factor: float, frame: Frame, out: np.ndarray, at: int) -> float:
    """Put (row * factor - origin) * scale at out.flat[at:], rounded once, and return its squared length."""
    d = rows.shape[1]
    (origin, scale), squares = frame, splat(0.0, 16)
    prefetch_row(rows, i + 2)
    for s in range(0, d - 15, 16):
        values = convert(load(rows, i * d + s, 16), np.float64)
        values = fused(values, splat(factor, 16), negated(load(origin, s, 16))) * splat(scale, 16)
        squares = multiply_add(values, values, squares)
        store(out, at + s, convert(values, np.float32))
    total = lane_sum(squares)
    for s in range(d - d % 16, d):
        value = (value_at(rows, i * d + s) * factor - origin[s]) * scale
        total += value * value
        store(out, at + s, splat(np.float32(value), 1))
    return total


@lean_kernel
def center_rows(rows: FullRows, frame: Frame, out: np.ndarray, squares: np.ndarray) -> None:
    """Fill float32 `out` (n, d) with the centred, scaled rows and `squares` with their squared lengths."""
    for i in range(len(out)):
        squares[i] = center_row(rows.values, i, factor_of(rows.factors, i), frame, out, i * out.shape[1])


@inline
def _project_tile(tile: np.ndarray, axes: np.ndarray, products: np.ndarray) -> None:
    width = tile.shape[1]
    for axis in range(0, len(axes), 2):
        a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = splat(np.float32(0), 8)
        for s in range(0, width, 8):
            a, b = load(axes, axis * width + s, 8), load(axes, (axis + 1) * width + s, 8)
            x = load(tile, s, 8)
            a0, b0 = multiply_add(x, a, a0), multiply_add(x, b, b0)
            x = load(tile, width + s, 8)
            a1, b1 = multiply_add(x, a, a1), multiply_add(x, b, b1)
            x = load(tile, 2 * width + s, 8)
            a2, b2 = multiply_add(x, a, a2), multiply_add(x, b, b2)
            x = load(tile, 3 * width + s, 8)
            a3, b3 = multiply_add(x, a, a3), multiply_add(x, b, b3)
        products[0, axis], products[0, axis + 1] = lane_sum(a0), lane_sum(b0)
        products[1, axis], products[1, axis + 1] = lane_sum(a1), lane_sum(b1)
        products[2, axis], products[2, axis + 1] = lane_sum(a2), lane_sum(b2)
        products[3, axis], products[3, axis + 1] = lane_sum(a3), lane_sum(b3)


@lean_kernel
def sketch_rows(
    rows: FullRows,
    frame: Frame,
    axes: np.ndarray,
    tile: np.ndarray,
    products: np.ndarray,
    state: SketchedRows,
) -> None:
    """Fill the state's sketches, their squared lengths, and the slack that rounding calls for.

    `axes` is (m, width) float32, zero in row REMAINDER; m and width are multiples of 8. `tile`
    (TILE, width), zeroed, and `products` (TILE + 1, m), both float32, are scratch space.
    """
    (m, width), lengths, slack = axes.shape, state.lengths, state.slack
    # A product is a chain of width / 8 steps and 3 more across lanes; its inputs were rounded too.
    gamma = 1.1 * (width // 8 + 8) * EPS
    root_m = np.sqrt(m)
    for first in range(0, len(lengths), TILE):
        count = min(TILE, len(lengths) - first)
        for t in range(count):
            products[TILE, t] = center_row(
                rows.values, first + t, factor_of(rows.factors, first + t), frame, tile, t * width
            )
        _project_tile(tile, axes, products)
        for t in range(count):
            i, squared = first + t, np.float64(products[TILE, t])
            if not squared < 1e30:
                state.pairs[i], lengths[i], slack[i] = 0, 0, np.inf
                continue
            inside = splat(0.0, 8)
            for s in range(0, m, 8):
                part = convert(load(products, t * m + s, 8), np.float64)
                inside = multiply_add(part, part, inside)
            length, remainder = np.sqrt(squared), np.sqrt(max(0.0, squared - lane_sum(inside)))
            moved = gamma * length * root_m
            doubt = moved * (2 * length + moved) + 2 * EPS * squared  # Of the squared remainder.
            products[t, REMAINDER] = remainder
            squares = splat(np.int32(0), 8)
            shrink = min(1.0, RADIUS / max(length, 1.0))
            for s in range(0, m, 8):
                # The offset makes the cast, which truncates, round to the nearest.
                lifted = convert(load(products, t * m + s, 8), np.float64) * splat(shrink, 8) + splat(
                    32768.5, 8
                )
                whole = convert(lifted, np.int32) - splat(np.int32(32768), 8)
                squares = squares + whole * whole
                store(state.pairs, (i * m + s) // 2, reinterpret(convert(whole, np.int16), np.int32))
            lengths[i] = lane_sum(squares)
            slack[i] = 0.51 * root_m + 2 * moved + doubt / max(remainder, np.sqrt(doubt), 1e-9)
