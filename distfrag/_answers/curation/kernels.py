"""Exact distances between candidate pairs."""

from typing import NamedTuple

import numpy as np

from distfrag._neighbours.kernels.distances import FullRows, factor_of, value_at
from distfrag._runtime.kernels.jit import inline, lean_kernel
from distfrag._runtime.kernels.simd import convert, lane_sum, load, splat


class Contenders(NamedTuple):
    """The entries of a piece, with their rows."""

    nodes: np.ndarray
    ranks: np.ndarray
    rows: FullRows


@inline
def _distance(a: FullRows, i: int, b: FullRows, j: int) -> float:
    """Treat both rows alike, so that the distance is the same either way round, and 0 between equals."""
    d, squares, a_factor, b_factor = (
        a.values.shape[1],
        splat(0.0, 8),
        factor_of(a.factors, i),
        factor_of(b.factors, j),
    )
    for s in range(0, d - 7, 8):
        left = convert(load(a.values, i * d + s, 8), np.float64) * splat(a_factor, 8)
        gap = left - convert(load(b.values, j * d + s, 8), np.float64) * splat(b_factor, 8)
        squares = squares + gap * gap
    total = lane_sum(squares)
    for s in range(d - d % 8, d):
        total += (value_at(a.values, i * d + s) * a_factor - value_at(b.values, j * d + s) * b_factor) ** 2
    return np.sqrt(total)


@lean_kernel
def claim_near(
    left: Contenders,
    left_places: np.ndarray,
    right: Contenders,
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
            distances[pair] = _distance(left.rows, i, right.rows, j)
            if distances[pair] <= within and left.ranks[i] < right.ranks[j]:
                is_claimed[right.nodes[j]] = True
