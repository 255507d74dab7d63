"""Distances and means among the rows of a seeding sample. Threads share each of these kernels `in_turns`."""

from typing import NamedTuple

import numpy as np

from distfrag._methods.kmeans.kernels.step_sums import CHUNK, add_pulled
from distfrag._neighbours.kernels.distances import exact_squared, value_at
from distfrag._neighbours.kernels.tables import (
    DISTANCE_LANES,
    TwoNearest,
    fill_tile,
    gather_tile,
    note_two_nearest,
    tile_rows,
)
from distfrag._neighbours.reading import ROUNDING
from distfrag._runtime.kernels.groups import Groups
from distfrag._runtime.kernels.jit import inline, kernel
from distfrag._runtime.kernels.turns import next_turn


class Cells(NamedTuple):
    """For each *cell*, some rows of the sample and the centres near them, which are all that they meet."""

    rows: Groups
    centers: Groups


@inline
def _pack(centers: np.ndarray, numbers: np.ndarray, packed: np.ndarray) -> None:
    """Lay the centres of these numbers out `in_lanes`."""
    d = centers.shape[1]
    for at in range(len(packed) * DISTANCE_LANES):
        first, group = numbers[min(at, len(numbers) - 1)] * d, packed[at // DISTANCE_LANES]
        for s in range(d):
            group[s, at & (DISTANCE_LANES - 1)] = value_at(centers, first + s)


@kernel
def fill_table(
    turns: np.ndarray, values: np.ndarray, rows: np.ndarray, candidates: np.ndarray, table: np.ndarray
) -> None:
    """Fill in the squared distances between two lists of rows. The items are tiles of `rows`."""
    d, size = values.shape[1], tile_rows(values.shape[1])
    packed = np.empty((table.shape[1] // DISTANCE_LANES, d, DISTANCE_LANES), table.dtype)
    tile = np.empty((size, d), table.dtype)
    _pack(values, candidates, packed)
    tiles = next_turn(turns)
    while len(tiles):
        for first in range(tiles.start * size, tiles.stop * size, size):
            gather_tile(values, rows[first : first + size], tile)
            fill_tile(tile, packed, table[first : first + size])
        tiles = next_turn(turns)


class _Scratch(NamedTuple):
    held: np.ndarray  # (1,) the cell whose centres are packed
    packed: np.ndarray
    rounding: np.ndarray  # For each centre, the loss that rounding alone could explain
    origin: np.ndarray
    tile: np.ndarray
    table: np.ndarray


@inline
def _search_cell(
    values: np.ndarray,
    rows: np.ndarray,
    centers: np.ndarray,
    cells: Groups,
    cell: int,
    work: _Scratch,
    found: TwoNearest,
) -> None:
    numbers = cells.members[cells.starts[cell] : cells.starts[cell + 1]]
    packed = work.packed[: -(-len(numbers) // DISTANCE_LANES)]
    if work.held[0] != cell:
        work.held[0] = cell
        _pack(centers, numbers, packed)
        for j in numbers:
            work.rounding[j] = ROUNDING * exact_squared(centers, j, work.origin, 0)
    gather_tile(values, rows, work.tile)
    fill_tile(work.tile, packed, work.table[: len(rows)])
    note_two_nearest(work.table, rows, numbers, found)
    for i in rows:
        if found.losses[i] < np.inf and found.losses[i] <= work.rounding[found.labels[i]]:
            found.losses[i] = 0


@kernel
def find_two_nearest(
    turns: np.ndarray,
    values: np.ndarray,
    centers: np.ndarray,
    cells: Cells,
    like: np.ndarray,
    found: TwoNearest,
) -> None:
    """Search within cells, in the precision of `like`. The items are tiles of the cells' rows, end to end."""
    d, size, (rows, starts), width = values.shape[1], tile_rows(values.shape[1]), cells.rows, 0
    for cell in range(len(starts) - 1):
        width = max(width, cells.centers.starts[cell + 1] - cells.centers.starts[cell] + DISTANCE_LANES - 1)
    work = _Scratch(
        np.full(1, -1),
        np.empty((width // DISTANCE_LANES, d, DISTANCE_LANES), like.dtype),
        np.empty(len(centers)),
        np.zeros((1, d)),
        np.empty((size, d), like.dtype),
        np.empty((size, width - width % DISTANCE_LANES), like.dtype),
    )
    tiles = next_turn(turns)
    while len(tiles):
        for first in range(tiles.start * size, tiles.stop * size, size):
            for cell in range(max(0, work.held[0]), len(starts) - 1):
                if starts[cell] >= first + size:
                    break
                own = rows[max(first, starts[cell]) : min(first + size, starts[cell + 1])]
                if len(own):
                    _search_cell(values, own, centers, cells.centers, cell, work, found)
        tiles = next_turn(turns)


@kernel
def take_means(
    turns: np.ndarray,
    values: np.ndarray,
    clusters: Groups,
    pulls: np.ndarray,
    previous: np.ndarray,
    means: np.ndarray,
) -> None:
    """Fill in the weighted mean of each cluster's rows. One without weight keeps its `previous` centre."""
    chunk = np.empty(CHUNK)
    some = next_turn(turns)
    while len(some):
        for j in some:
            means[j], total, stop = 0, 0.0, clusters.starts[j + 1]
            for first in range(clusters.starts[j], stop, CHUNK):
                coming, count = clusters.members[first:], min(CHUNK, stop - first)
                for at in range(count):
                    chunk[at] = pulls[coming[at]]
                    total += chunk[at]
                add_pulled(values, coming, chunk[:count], means, j)
            for s in range(means.shape[1]):
                means[j, s] = means[j, s] / total if total > 0 else previous[j, s]
        some = next_turn(turns)
