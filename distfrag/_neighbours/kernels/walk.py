"""A row *walks* a graph of centres: to the nearest neighbour of its centre, for as long as that is nearer.

Bytes only spare it exact distances that cannot matter, so its path is the same on every processor.
"""

from typing import NamedTuple

import numpy as np

from distfrag._neighbours.kernels.bounds import unsigned
from distfrag._neighbours.kernels.distances import FullRows, exact_squared, factor_of
from distfrag._neighbours.kernels.instructions import add_byte_products
from distfrag._neighbours.kernels.quantised import ERROR, OFFSET, SQUARE, STEP, WORD, Quantised
from distfrag._neighbours.kernels.scan import QuantisedCenters
from distfrag._runtime.kernels.jit import inline, lean_kernel
from distfrag._runtime.kernels.simd import lane, lane_sum, load, prefetch, reinterpret, splat


class Graph(NamedTuple):
    centers: np.ndarray  # (k, d) float64
    quantised: QuantisedCenters
    scale: float  # From the data's units to those of the quantised rows.
    links: np.ndarray  # (k, m) int32: each centre's neighbours. A centre with fewer repeats itself.


@inline
def _fetch(graph: Graph, j: int) -> None:
    """Fetch a centre, and the start of each of its neighbours."""
    d, width = graph.centers.shape[1], graph.quantised.values.shape[1]
    for s in range(0, min(d, 256), 8):
        prefetch(graph.centers, j * d + s)
    for other in graph.links[j]:
        prefetch(graph.quantised.facts, 4 * np.int64(other))
        prefetch(graph.quantised.values, width * np.int64(other))
        prefetch(graph.quantised.values, width * np.int64(other) + WORD)


@inline
def _lower_bound(rows: Quantised, i: int, centers: QuantisedCenters, j: int) -> np.float32:
    width, total = rows.values.shape[1], splat(np.int32(0), 16)
    for s in range(0, width, WORD):
        total = add_byte_products(
            total, load(rows.values, i * width + s, WORD), load(centers.values, j * width + s, WORD)
        )
    offset = lane(reinterpret(load(centers.facts, 4 * j + OFFSET, 1), np.int32), 0)
    row, center, product = rows.facts[i], centers.facts[j], np.float32(np.int32(lane_sum(total) + offset))
    squared = product * (row[STEP] * center[STEP]) + (row[SQUARE] + center[SQUARE])
    return np.sqrt(max(squared, np.float32(0))) - (row[ERROR] + center[ERROR])


@inline
def _nearest_link(
    rows: FullRows, quantised: Quantised, i: int, graph: Graph, own: int, least: float, lowers: np.ndarray
) -> tuple[int, float]:
    """Return the nearest neighbour of centre `own` and its squared distance, if that is below `least`."""
    links, best = graph.links[own], own
    for at in range(len(links)):
        lowers[at] = _lower_bound(quantised, i, graph.quantised, unsigned(links[at]))
    reach = np.sqrt(least) * graph.scale
    for at in range(len(links)):
        if lowers[at] <= reach and links[at] != own:
            j = unsigned(links[at])
            squared = exact_squared(rows.values, i, graph.centers, j, factor_of(rows.factors, i), i)
            if squared < least:
                best, least, reach = j, squared, np.sqrt(squared) * graph.scale
    return best, least


@lean_kernel
def walk(
    rows: FullRows,
    quantised: Quantised,
    graph: Graph,
    labels: np.ndarray,
    squared: np.ndarray,
    lowers: np.ndarray,
) -> None:
    """Move each row on from its label, and fill in its squared distance. `lowers` (m,) is scratch."""
    last = len(labels) - 1
    for i in range(len(labels)):
        prefetch(graph.links, labels[min(i + 2, last)] * np.int64(len(lowers)))
        _fetch(graph, unsigned(labels[min(i + 1, last)]))
        own, best = -1, unsigned(labels[i])
        least = exact_squared(rows.values, i, graph.centers, best, factor_of(rows.factors, i), i + 1)
        while best != own:
            own = best
            best, least = _nearest_link(rows, quantised, i, graph, own, least, lowers)
        labels[i], squared[i] = best, least


@lean_kernel
def measure_runners_up(
    rows: FullRows,
    quantised: Quantised,
    graph: Graph,
    labels: np.ndarray,
    squared: np.ndarray,
    lowers: np.ndarray,
) -> None:
    """Fill in each row's squared distance to the nearest neighbour of its centre."""
    for i in range(len(labels)):
        squared[i] = _nearest_link(rows, quantised, i, graph, unsigned(labels[i]), np.inf, lowers)[1]
