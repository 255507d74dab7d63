"""Comparing the entries of a bucket's cells. An entry is a row in one cell, as a ball round its sketch.

The balls of two near copies overlap, whatever was rounded. One matrix product tests a tile of pairs.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from distfrag._answers.curation.kernels import join_near, roots_of
from distfrag._answers.curation.sketches import EPS, Sketches, factors_of, squared_lengths, widened

LINK = np.dtype([("first", "<i8"), ("second", "<i8"), ("distance", "<f8")])

_TILE_ROWS, _TILE_COLUMNS = 256, 768
_PROBED_CELL, _PROBE_COLUMNS = 3000, 32  # A large cell may be a crowd, which a few columns show.
_LARGEST_HALF = 60_000.0
_HALF_ERROR, _HALF_FLOOR = 2.0**-10, 1e-6


def entry_dtype(width: int, row: tuple[Any, int] | None = None) -> np.dtype:
    """Return the type of entries. With `row`, a type and a length, they carry the row's values too."""
    fields: list[Any] = [("row", "<i8"), ("radius", "<f4"), ("cell", "<i2"), ("is_home", "?")]
    return np.dtype([*fields, ("sketch", "<f2", (width,)), *([("values", row[0], (row[1],))] if row else [])])


def as_entries(sketches: Sketches, width: int, within: float) -> np.ndarray:
    """Return an entry for each sketch, still without its row and cell."""
    entries = np.zeros(len(sketches.values), entry_dtype(width))
    values = np.clip(sketches.values[:, :width], -_LARGEST_HALF, _LARGEST_HALF)  # Moves no two apart.
    entries["sketch"] = values
    rounding = _HALF_ERROR * np.sqrt(squared_lengths(values)) + _HALF_FLOOR
    entries["radius"] = within / 2 * (1 + 8 * EPS) + sketches.errors + rounding
    return entries


class Piece:
    """Entries that are in memory together. `nodes` numbers them within their bucket."""

    def __init__(self, entries: np.ndarray, first_node: int) -> None:
        self.entries, self.nodes = entries, np.arange(first_node, first_node + len(entries))
        order = np.argsort(2 * entries["cell"].astype(np.int16) + ~entries["is_home"], kind="stable")
        cells, starts = np.unique(entries["cell"][order], return_index=True)
        # The places of each cell's entries, those at home first.
        self.cells = dict(zip(cells.tolist(), np.split(order, starts[1:]), strict=True))
        self.exact: tuple[np.ndarray, ...] | None = None


class Judge(Protocol):
    def labels(self, nodes: np.ndarray) -> np.ndarray:
        """Return a label for each node. Two of one label need not be compared."""

    def examine(self, left: Piece, left_places: np.ndarray, right: Piece, right_places: np.ndarray) -> None:
        """Take note of pairs whose balls overlap."""


class Suspects:
    """Marks the entries that overlap any other. Only their rows are fetched and measured."""

    def __init__(self, n_nodes: int) -> None:
        self.is_marked = np.zeros(n_nodes, bool)

    def labels(self, nodes: np.ndarray) -> np.ndarray:
        return np.where(self.is_marked[nodes], -1, nodes)

    def examine(self, left: Piece, left_places: np.ndarray, right: Piece, right_places: np.ndarray) -> None:
        firsts, seconds = left.nodes[left_places], right.nodes[right_places]
        self.is_marked[firsts[firsts != seconds]] = self.is_marked[seconds[firsts != seconds]] = True


class Forest:
    """Measures pairs exactly, and keeps as `links` those that join two groups."""

    def __init__(self, n_nodes: int, within: float, unit: bool) -> None:
        self.links: list[np.ndarray] = []
        self._parents, self._within, self._unit = np.arange(n_nodes), within, unit

    def labels(self, nodes: np.ndarray) -> np.ndarray:
        return np.asarray(roots_of(self._parents, nodes))

    def _side(self, piece: Piece) -> tuple[np.ndarray, ...]:
        if piece.exact is None:
            rows = widened(piece.entries["values"])
            piece.exact = piece.nodes, rows, factors_of(rows, self._unit)
        return piece.exact

    def examine(self, left: Piece, left_places: np.ndarray, right: Piece, right_places: np.ndarray) -> None:
        distances, pairs = np.full(len(left_places), -1.0), (left_places, right_places)
        join_near(self._parents, self._side(left), self._side(right), pairs, self._within, distances)
        joined = np.flatnonzero(distances >= 0)
        links = np.empty(len(joined), LINK)
        links["first"] = left.entries["row"][left_places[joined]]
        links["second"] = right.entries["row"][right_places[joined]]
        links["distance"] = distances[joined]
        self.links.append(links)


@dataclass(frozen=True)
class _Side:
    """Some entries of a piece. A row of `balls` is (sketch, radius, t, 1), or ends in (1, t) on the right.

    t is half of radius^2 - |sketch|^2, rounded well up. The product of a left and a right row is then
    half of (sum of radii)^2 - distance^2.
    """

    piece: Piece
    places: np.ndarray
    balls: np.ndarray

    @classmethod
    def of(cls, piece: Piece, places: np.ndarray, origin: np.ndarray) -> "_Side":
        entries, balls = piece.entries.take(places), np.ones((len(places), len(origin) + 3), np.float32)
        sketches, radii = balls[:, :-3], entries["radius"]
        np.subtract(entries["sketch"], origin, out=sketches)
        rounding = 4 * (len(origin) + 8) * EPS
        balls[:, -3] = radii
        balls[:, -2] = (radii**2 * (1 + rounding) - squared_lengths(sketches) * (1 - rounding)) / 2
        return cls(piece, places, balls)

    def on_the_right(self) -> "_Side":
        return _Side(self.piece, self.places, np.hstack([self.balls[:, :-2], self.balls[:, :-3:-1]]))

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, some: Any) -> "_Side":
        return _Side(self.piece, self.places[some], self.balls[some])

    def labels(self, judge: Judge) -> np.ndarray:
        return judge.labels(self.piece.nodes[self.places])


def _compare_tile(tile: _Side, homes: _Side, judge: Judge) -> None:
    """Once many of the tile share a label, they skip the homes that have it. So a crowd is not quadratic."""
    waiting = [(tile, homes)]
    while waiting:
        left, right = waiting.pop()
        stop = 0
        while len(left) and stop < len(right):
            is_probe = stop == 0 and len(right) > _PROBED_CELL
            start, stop = stop, stop + (_PROBE_COLUMNS if is_probe else _TILE_COLUMNS)
            products = left.balls @ right.balls[start:stop].T
            if not len(overlaps := np.flatnonzero(products >= 0)):
                continue
            i, j = np.divmod(overlaps, products.shape[1])
            judge.examine(left.piece, left.places[i], right.piece, right.places[start + j])
            if len(overlaps) <= 2 * len(left) or stop >= len(right):
                continue
            labels, rest = left.labels(judge), right[stop:]
            is_common = labels == (common := np.sort(labels)[len(labels) // 2])
            if 4 * np.count_nonzero(is_common) >= len(left):
                waiting += [(left[~is_common], rest), (left[is_common], rest[rest.labels(judge) != common])]
                break


def _compare_cell(left: Piece, right: Piece, cell: int, judge: Judge, *, with_homes: bool) -> None:
    """Compare the left's visitors to a cell, and perhaps those at home, with the right's at home."""
    places, home_places = left.cells[cell], right.cells[cell]
    places = places if with_homes else places[~left.entries["is_home"][places]]
    home_places = home_places[right.entries["is_home"][home_places]]
    if not (len(places) and len(home_places)):
        return
    origin = right.entries["sketch"][home_places[0]].astype(np.float32)
    entries, homes = _Side.of(left, places, origin), _Side.of(right, home_places, origin).on_the_right()
    for first in range(0, len(entries), _TILE_ROWS):
        stop = first + _TILE_ROWS
        _compare_tile(entries[first:stop], homes[:stop] if left is right else homes, judge)


def compare_all(counts: Sequence[int], read: Callable[[int], np.ndarray], judge: Judge) -> None:
    """Show the judge a bucket's overlapping pairs. Its piece i has `counts[i]` entries, ``read(i)``."""
    starts = [0, *itertools.accumulate(counts)]

    def is_settled(*pieces: int) -> bool:
        labels = judge.labels(np.concatenate([np.arange(starts[i], starts[i + 1]) for i in pieces]))
        return bool((labels == labels[0]).all())

    for number in range(len(counts)):
        open_ones = (other for other in range(number, len(counts)) if not is_settled(number, other))
        piece = None
        for other in open_ones:
            piece = piece or Piece(read(number), starts[number])
            later = piece if other == number else Piece(read(other), starts[other])
            for cell in sorted(piece.cells.keys() & later.cells.keys()):
                _compare_cell(later, piece, cell, judge, with_homes=True)
                if later is not piece:
                    _compare_cell(piece, later, cell, judge, with_homes=False)
