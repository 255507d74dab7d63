"""Whole steps over spans that stay in memory. Threads take their turns without the interpreter.

A call takes `most` turns at most, so that its thread can be stopped.
"""

from typing import NamedTuple

import numpy as np
from numba.typed import List

from distfrag._methods.kmeans.kernels.cluster_sums import Recentering, move_center
from distfrag._methods.kmeans.kernels.shifted_sums import ShiftedSums
from distfrag._methods.kmeans.kernels.step_sums import Sums, absorb, add_members, move_rows, pull
from distfrag._neighbours.kernels.bounds import unsigned
from distfrag._neighbours.kernels.fine import FineCenters
from distfrag._neighbours.kernels.following import Span, follow
from distfrag._runtime.kernels.jit import kernel
from distfrag._runtime.kernels.turns import add_at_once, next_turn

BAND = 32


@kernel
def move_spans(
    turns: np.ndarray, most: int, search: tuple[object, ...], spans: list[Span], scale: float, total: Sums
) -> None:
    """Label spans, and move the rows whose labels have changed, as `move_rows` does."""
    for _ in range(most):
        for number in next_turn(turns):
            span = spans[number]
            before, labels = span.state.labels.copy(), span.state.labels
            follow(span, search)
            moved, count = np.empty(len(labels), np.int64), 0
            for i in range(len(labels)):
                moved[count], count = i, count + (labels[i] != before[i])
            move_rows(span.rows, scale, moved[:count], before, labels, total)


class Tree(NamedTuple):
    """A `SharedTree` for kernels."""

    firsts: np.ndarray  # The first span of each run, and then the number of spans.
    nodes: np.ndarray  # Of each run.
    arrived: np.ndarray  # For each node, how many of the two things that it waits for are done.
    totals: list[ShiftedSums]  # Of the complete nodes that wait for their other half. The first is no node's.


@kernel
def _no_sums(width: float, k: int, d: int) -> ShiftedSums:
    space = np.zeros(k * (d + 4) + 8)
    sums, rest = space[-np.int64(space.ctypes.data) % 64 // 8 :][: k * d], space[k * d + 8 :]
    for j in range(k):
        rest[j] = np.inf
    return ShiftedSums(width, rest[:k], sums.reshape(k, d), rest[k : 2 * k], rest[2 * k :].reshape(k, 2))


@kernel
def new_tree(firsts: np.ndarray, nodes: np.ndarray, n_nodes: int) -> Tree:
    totals, nothing = List(), _no_sums(1.0, unsigned(0), unsigned(0))
    for _ in range(n_nodes):
        totals.append(nothing)
    return Tree(firsts, nodes, np.zeros(n_nodes, np.int64), totals)


@kernel
def _hand_in(turns: np.ndarray, tree: Tree, node: int, total: ShiftedSums) -> None:
    """Merge each branch that a run completes, until other threads would have to wait for that."""
    totals = tree.totals
    totals[node] = total
    while node > 1 and turns[0] < turns[1] and add_at_once(tree.arrived, node >> 1, 1):
        left, node = node & ~1, node >> 1
        absorb(totals[left], totals[left + 1], unsigned(0), unsigned(len(total.sums)))
        totals[node] = totals[left]
        totals[left] = totals[left + 1] = totals[0]


@kernel
def finish(
    turns: np.ndarray, totals: list[ShiftedSums], centers: np.ndarray, origin: np.ndarray, out: Recentering
) -> ShiftedSums:
    """Merge the branches that are left and `recenter`, taking bands of clusters in turns. Return the root."""
    homes = np.zeros(len(totals), np.int64)  # Of each branch: the node whose total will be its own.
    for node in range(len(totals) - 1, 0, -1):
        homes[node] = node if len(totals[node].sums) else homes[2 * node] if 2 * node < len(homes) else 0
    root, some = totals[homes[1]], next_turn(turns)
    while len(some):
        first, stop = some.start * BAND, min(some.stop * BAND, len(centers))
        for left in range(len(totals) - 2, 1, -2):
            if homes[left]:
                absorb(totals[homes[left]], totals[homes[left + 1]], first, stop)
        for j in range(first, stop):
            move_center(j, root.sums, 1.0, root.totals[j], centers, origin, out)
        some = next_turn(turns)
    return root


@kernel
def sum_runs(
    turns: np.ndarray,
    most: int,
    search: tuple[object, ...],
    spans: list[Span],
    centers: np.ndarray,
    fine: FineCenters,
    width: float,
    tree: Tree,
) -> None:
    """Label runs and `pull` their rows or, for an infinite width, add them.

    With more turns than runs, the first turns only label the last runs. The last turns are then brief, so
    that the threads end together. Of such a run's two turns, the one that ends later adds its rows.
    """
    (k, d), n_runs = centers.shape, len(tree.firsts) - 1
    n_early = turns[1] - n_runs
    for _ in range(most):
        for turn in next_turn(turns):
            run = (turn - n_early) % n_runs
            own, is_split = range(tree.firsts[run], tree.firsts[run + 1]), run >= n_runs - n_early
            if turn < n_runs:
                for number in own:
                    follow(spans[number], search)
            if is_split and not add_at_once(tree.arrived, tree.nodes[run], 1):
                continue
            total = _no_sums(width, k, d)
            for number in own:
                rows, state, weights = spans[number]
                if width < np.inf:
                    pull(rows, centers, fine, state.labels, weights, total)
                else:
                    add_members(rows, state.labels, weights, Sums(total.sums, total.totals))
            _hand_in(turns, tree, tree.nodes[run], total)
