"""Exact distances between candidate pairs, and the disjoint sets that near pairs join."""

import numpy as np

from distfrag._runtime.kernels.jit import inline, kernel, lean_kernel
from distfrag._runtime.kernels.simd import convert, lane_sum, load, splat


@inline
def _root(parents: np.ndarray, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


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


@kernel
def roots_of(parents: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Return the least member of each node's set."""
    roots = np.empty_like(nodes)
    for i in range(len(nodes)):
        roots[i] = _root(parents, nodes[i])
    return roots


@lean_kernel
def join_sets(parents: np.ndarray, firsts: np.ndarray, seconds: np.ndarray) -> None:
    for i in range(len(firsts)):
        a, b = _root(parents, firsts[i]), _root(parents, seconds[i])
        parents[max(a, b)] = min(a, b)


@lean_kernel
def join_near(
    parents: np.ndarray, left: tuple, right: tuple, pairs: tuple, within: float, distances: np.ndarray
) -> None:
    """Join the sets of those pairs that lie `within` of each other, and fill in their `distances`.

    A side is its (nodes, rows, factors), and a row counts as multiplied by its factor. `pairs` holds
    the places on the left and on the right. A pair that is in one set already is not measured.
    """
    (left_nodes, left_rows, left_factors), (right_nodes, right_rows, right_factors) = left, right
    left_places, right_places = pairs
    for pair in range(len(left_places)):
        i, j = left_places[pair], right_places[pair]
        a, b = _root(parents, left_nodes[i]), _root(parents, right_nodes[j])
        if a != b:
            distance = _distance(left_rows[i], left_factors[i], right_rows[j], right_factors[j])
            if distance <= within:
                parents[max(a, b)] = min(a, b)
                distances[pair] = distance


@lean_kernel
def center_rows(
    rows: np.ndarray, factors: np.ndarray, origin: np.ndarray, scale: float, out: np.ndarray
) -> None:
    """Fill float32 `out` with (rows * factors - origin) * scale, clipped so that its squares stay finite."""
    for i in range(len(rows)):
        for s in range(rows.shape[1]):
            out[i, s] = min(1e12, max(-1e12, (rows[i, s] * factors[i] - origin[s]) * scale))
