"""A row *walks* a graph of centres: to the nearest neighbour of its centre, for as long as that is nearer.

Bytes only spare it exact distances that cannot matter, so its path is the same on every processor.
"""

from typing import NamedTuple

import numpy as np

from distfrag._neighbours.kernels.bounds import first_lanes, unsigned
from distfrag._neighbours.kernels.distances import FullRows, exact_squared, factor_of, prefetch_row
from distfrag._neighbours.kernels.quantised import ERROR, SQUARE, STEP, WORD, Quantised, QuantisedCenters
from distfrag._neighbours.kernels.revise import meet_four, scores_of_sixteen
from distfrag._runtime.kernels.jit import inline, lean_kernel
from distfrag._runtime.kernels.simd import (
    at_most,
    lane_min,
    load,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    splat,
    square_root,
    store,
)


class Links(NamedTuple):
    """Lists of centres: list j is targets[starts[j] : starts[j + 1]]."""

    starts: np.ndarray  # int64
    targets: np.ndarray  # int32


class Graph(NamedTuple):
    centers: np.ndarray  # (k, d) float64
    quantised: QuantisedCenters
    scale: float  # From the data's units to those of the quantised rows.
    links: Links  # The first k lists are of the centres' neighbours.


class Found(NamedTuple):
    labels: np.ndarray
    squared: np.ndarray


class Scratch(NamedTuple):
    """For each centre of one list."""

    products: np.ndarray
    facts: np.ndarray
    scores: np.ndarray
    errors: np.ndarray


def scratch_for(longest: int) -> Scratch:
    count = longest + 16
    return Scratch(np.zeros(count, np.int32), *(np.zeros(size * count, np.float32) for size in (4, 1, 1)))


@inline
def _fetch(rows: FullRows, quantised: Quantised, graph: Graph, i: int, labels: np.ndarray) -> None:
    """Fetch a row, its centre, and the start of each of that centre's first neighbours."""
    prefetch_row(rows.values, i)
    prefetch_row(quantised.values, i)
    prefetch_row(graph.centers, labels[i])
    starts, targets = graph.links
    for j in targets[starts[labels[i]] : starts[labels[i] + 1]][:64]:
        prefetch(graph.quantised.facts, 4 * np.int64(j))
        prefetch(graph.quantised.values, quantised.values.shape[1] * np.int64(j))
        prefetch(graph.quantised.values, quantised.values.shape[1] * np.int64(j) + WORD)


@inline
def _score(rows: Quantised, i: int, centers: QuantisedCenters, listed: np.ndarray, work: Scratch) -> float:
    """Fill in the squared distances between bytes, and return an upper bound on the least true distance."""
    last, upper = len(listed) - 1, splat(np.float32(np.inf), 16)
    for four in range((len(listed) + 15) // 16 * 4):  # Past the end, the last centre is met again.
        at = 4 * four
        met = (
            listed[min(at, last)],
            listed[min(at + 1, last)],
            listed[min(at + 2, last)],
            listed[min(at + 3, last)],
        )
        meet_four(rows, i, centers, met, four, work.products, work.facts)
    for at in range(0, len(listed), 16):
        step, square = splat(rows.facts[i, STEP], 16), splat(rows.facts[i, SQUARE], 16)
        scores, errors = scores_of_sixteen(at, step, square, work.products, work.facts)
        store(work.scores, at, scores)
        store(work.errors, at, errors)
        upper = minimum(square_root(maximum(scores, splat(np.float32(0), 16))) + errors, upper)
    return lane_min(upper) + rows.facts[i, ERROR]


@inline
def try_listed(
    rows: FullRows,
    quantised: Quantised,
    i: int,
    graph: Graph,
    number: int,
    found: Found,
    work: Scratch,
) -> None:
    """Give row i the first nearest centre of a list, if that is nearer than the one that it has."""
    listed = graph.links.targets[graph.links.starts[number] : graph.links.starts[number + 1]]
    best, least = unsigned(found.labels[i]), found.squared[i]
    upper = _score(quantised, i, graph.quantised, listed, work)
    reach = splat(np.float32(min(upper, np.sqrt(least) * graph.scale) + quantised.facts[i, ERROR]), 16)
    for first in range(0, len(listed), 16):
        limits = reach + load(work.errors, first, 16)
        lanes = at_most(load(work.scores, first, 16), limits * limits) & first_lanes(len(listed) - first)
        while lanes:
            j, lanes = unsigned(listed[unsigned(first + lowest_bit(lanes))]), lanes & (lanes - np.uint64(1))
            squared = exact_squared(rows.values, i, graph.centers, j, factor_of(rows.factors, i), i)
            best, least = j if squared < least else best, min(squared, least)
    found.labels[i], found.squared[i] = best, least


@lean_kernel
def walk(rows: FullRows, quantised: Quantised, graph: Graph, found: Found, work: Scratch) -> None:
    """Move each row on from its label, and fill in its squared distance."""
    labels = found.labels
    for i in range(len(labels)):
        _fetch(rows, quantised, graph, min(i + 1, len(labels) - 1), labels)
        own = -1
        found.squared[i] = exact_squared(
            rows.values, i, graph.centers, labels[i], factor_of(rows.factors, i), i
        )
        while labels[i] != own:
            own = labels[i]
            try_listed(rows, quantised, unsigned(i), graph, unsigned(own), found, work)
