"""Marking the entries of a cell whose balls overlap, for as long as few do. `pairs` describes the balls."""

from typing import NamedTuple

import numpy as np

from distfrag._neighbours.kernels.bounds import unsigned
from distfrag._neighbours.kernels.instructions import PANEL
from distfrag._runtime.kernels.jit import inline, lean_kernel
from distfrag._runtime.kernels.simd import Vector, at_most, lane, load, lowest_bit, multiply_add, splat

TILE_ROWS = 252
_AT_ONCE = 6
_CROWD = 4 * TILE_ROWS  # Overlapping pairs, of one tile.


class Balls(NamedTuple):
    values: np.ndarray  # float32 (n, width) or, on the right, `in_lanes` of PANEL
    nodes: np.ndarray


@inline
def _add(total: Vector, balls: np.ndarray, at: int, panel: Vector) -> Vector:
    return multiply_add(splat(lane(load(balls, at, 1), 0), PANEL), panel, total)


@inline
def _mark(products: Vector, node: int, others: np.ndarray, is_suspect: np.ndarray) -> int:
    lanes, count = at_most(splat(np.float32(0), PANEL), products), 0
    while lanes:
        place, lanes = unsigned(lowest_bit(lanes)), lanes & (lanes - np.uint64(1))
        if place < len(others) and others[place] != node:
            is_suspect[node], is_suspect[others[place]], count = True, True, count + 1
    return count


@inline
def _meet_panel(left: Balls, first: int, stop: int, right: Balls, panel: int, is_suspect: np.ndarray) -> int:
    """Past the end, the last row is met again."""
    values, width, others, count = left.values, left.values.shape[1], right.nodes[panel * PANEL :], 0
    for i0 in range(first, stop, _AT_ONCE):
        i1, i2 = unsigned(min(i0 + 1, stop - 1)), unsigned(min(i0 + 2, stop - 1))
        i3, i4 = unsigned(min(i0 + 3, stop - 1)), unsigned(min(i0 + 4, stop - 1))
        i5 = unsigned(min(i0 + 5, stop - 1))
        a = b = c = d = e = f = splat(np.float32(0), PANEL)
        for s in range(width):
            theirs = load(right.values, (panel * width + s) * PANEL, PANEL)
            a, b = _add(a, values, i0 * width + s, theirs), _add(b, values, i1 * width + s, theirs)
            c, d = _add(c, values, i2 * width + s, theirs), _add(d, values, i3 * width + s, theirs)
            e, f = _add(e, values, i4 * width + s, theirs), _add(f, values, i5 * width + s, theirs)
        count += _mark(a, left.nodes[i0], others, is_suspect) + _mark(b, left.nodes[i1], others, is_suspect)
        count += _mark(c, left.nodes[i2], others, is_suspect) + _mark(d, left.nodes[i3], others, is_suspect)
        count += _mark(e, left.nodes[i4], others, is_suspect) + _mark(f, left.nodes[i5], others, is_suspect)
    return count


@lean_kernel
def mark_until_crowd(left: Balls, start: int, right: Balls, is_same: bool, is_suspect: np.ndarray) -> int:
    """Mark tile after tile of the left from row `start`. Return the first row of one that meets a crowd.

    With `is_same`, the left begins with the rows of the right, so each need only meet those before it.
    """
    for first in range(start, len(left.nodes), TILE_ROWS):
        stop, count = min(first + TILE_ROWS, len(left.nodes)), 0
        for panel in range(min(len(right.values), -(-stop // PANEL)) if is_same else len(right.values)):
            count += _meet_panel(left, first, stop, right, panel, is_suspect)
            if count > _CROWD:
                return first
    return len(left.nodes)
