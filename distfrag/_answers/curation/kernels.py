"""Exact distances between candidate pairs."""

from typing import NamedTuple

import numpy as np

from distfrag._runtime.kernels.jit import inline, lean_kernel
from distfrag._runtime.kernels.simd import convert, lane_sum, load, splat


class FullRows(NamedTuple):
    """The rows of a piece's entries. A row counts as multiplied by its factor."""

    nodes: np.ndarray
    ranks: np.ndarray
    values: np.ndarray
    factors: np.ndarray


@inline
def _distance(a: np.ndarray, a_factor: float, b: np.ndarray, b_factor: float) -> float:
    d, squares = len(a), splat(0.0, 8)
    for s in range(0, d - 7, 8):
        left = convert(load(a, s, 8), np.float64) * splat(a_factor, 8)
        gap = left - convert(load(b, s, 8), np.float64) * splat(b_factor, 8)
        squares = squares + gap * gap
    total = lane_sum(squares)
    for s in range(d - d % 8, d):
        total += (a[s] * a_factor - b[s] * b_factor) ** 2
    return np.sqrt(total)


@lean_kernel
def claim_near(
    left: FullRows,
    left_places: np.ndarray,
    right: FullRows,
    right_places: np.ndarray,
    within: float,
    is_claimed: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Measure pairs in order, but for those whose left node is claimed by then, and fill in `distances`.

    A right node `within` that distance is marked as claimed if it has the higher rank.
    """
    for pair in range(len(left_places)):
        i, j = left_places[pair], right_places[pair]
        if not is_claimed[left.nodes[i]] and left.nodes[i] != right.nodes[j]:
            distances[pair] = _distance(left.values[i], left.factors[i], right.values[j], right.factors[j])
            if distances[pair] <= within and left.ranks[i] < right.ranks[j]:
                is_claimed[right.nodes[j]] = True


@lean_kernel
def center_rows(
    rows: np.ndarray, factors: np.ndarray, origin: np.ndarray, scale: float, out: np.ndarray
) -> None:
    """Fill float32 `out` with (rows * factors - origin) * scale, clipped so that its squares stay finite."""
    for i in range(len(rows)):
        for s in range(rows.shape[1]):
            out[i, s] = min(1e12, max(-1e12, (rows[i, s] * factors[i] - origin[s]) * scale))
