"""Comparing the entries of a bucket's cells. An entry is a row in one cell, as a ball round its sketch.

The balls of two near copies overlap, whatever was rounded. One matrix product tests a tile of pairs.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from distfrag._answers.curation.groups import LINK, ranks_of
from distfrag._answers.curation.kernels import Contenders, claim_near
from distfrag._answers.curation.overlap_kernels import TILE_ROWS, Balls, mark_until_crowd
from distfrag._neighbours.basis import Sketches
from distfrag._neighbours.kernels.instructions import PANEL
from distfrag._neighbours.kernels.projection import EPS
from distfrag._neighbours.kernels.tables import in_lanes
from distfrag._neighbours.reading import full_rows

_TILE_COLUMNS = 768
_PROBED_CELL, _PROBE_COLUMNS = 3000, 32  # A large cell may be a crowd, which a few columns show.
_AMPLE_LEAKS = 32
_LARGEST_HALF = 60_000.0
_HALF_ERROR, _HALF_FLOOR = 2.0**-10, 1e-6


def entry_dtype(width: int, row: tuple[np.dtype, int] | None = None) -> np.dtype:
    """Return the type of entries. With `row`, a type and a length, they carry the row's values too."""
    fields = [("row", "<i8"), ("radius", "<f4"), ("cell", "<i2"), ("is_home", "?")]
    return np.dtype([*fields, ("sketch", "<f2", (width,)), *([("values", row[0], (row[1],))] if row else [])])


def as_entries(sketches: Sketches, width: int, within: float) -> np.ndarray:
    """Return an entry for each sketch, still without its row and cell."""
    entries = np.zeros(len(sketches.values), entry_dtype(width))
    values = np.clip(sketches.values[:, :width], -_LARGEST_HALF, _LARGEST_HALF)  # Moves no two apart.
    entries["sketch"] = values
    rounding = _HALF_ERROR * np.linalg.norm(values, axis=1) + _HALF_FLOOR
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
        balls[:, -2] = (radii**2 * (1 + rounding) - np.vecdot(sketches, sketches) * (1 - rounding)) / 2
        return cls(piece, places, balls)

    def on_the_right(self) -> "_Side":
        return _Side(self.piece, self.places, np.hstack([self.balls[:, :-2], self.balls[:, :-3:-1]]))

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, some: slice | np.ndarray) -> "_Side":
        return _Side(self.piece, self.places[some], self.balls[some])

    @property
    def nodes(self) -> np.ndarray:
        return self.piece.nodes[self.places]

    def overlaps(self, right: "_Side") -> tuple[np.ndarray, np.ndarray]:
        """Return the places of the overlapping pairs in their pieces, ordered by this side."""
        i, j = np.divmod(np.flatnonzero(self.balls @ right.balls.T >= 0), len(right))
        return self.places[i], right.places[j]


def _sides(left: Piece, places: np.ndarray, right: Piece, others: np.ndarray) -> tuple[_Side, _Side]:
    origin = right.entries["sketch"][others[0]].astype(np.float32)
    return _Side.of(left, places, origin), _Side.of(right, others, origin).on_the_right()


def _mark_tile(tile: _Side, homes: _Side, is_suspect: np.ndarray) -> None:
    """Once many of the tile are suspects, they skip the homes that are too. So a crowd is not quadratic."""
    waiting = [(tile, homes)]
    while waiting:
        left, right = waiting.pop()
        stop = 0
        while len(left) and stop < len(right):
            is_probe = stop == 0 and len(right) > _PROBED_CELL
            start, stop = stop, stop + (_PROBE_COLUMNS if is_probe else _TILE_COLUMNS)
            i, j = left.overlaps(right[start:stop])
            firsts, seconds = left.piece.nodes[i], right.piece.nodes[j]
            is_suspect[firsts[firsts != seconds]] = is_suspect[seconds[firsts != seconds]] = True
            if len(i) <= 2 * len(left) or stop >= len(right):
                continue
            is_marked, rest = is_suspect[left.nodes], right[stop:]
            if 4 * np.count_nonzero(is_marked) >= len(left):
                waiting += [(left[~is_marked], rest), (left[is_marked], rest[~is_suspect[rest.nodes]])]
                break


def _mark_cell(left: Piece, right: Piece, cell: int, is_suspect: np.ndarray, *, with_homes: bool) -> None:
    """Compare the left's visitors to a cell, and perhaps those at home, with the right's at home."""
    places, home_places = left.cells[cell], right.cells[cell]
    places = places if with_homes else places[~left.entries["is_home"][places]]
    home_places = home_places[right.entries["is_home"][home_places]]
    if len(places) and len(home_places):
        entries, homes = _sides(left, places, right, home_places)
        ours = Balls(entries.balls, entries.nodes)
        theirs, stop = Balls(in_lanes(homes.balls, PANEL, np.float32), homes.nodes), 0
        while (first := mark_until_crowd(ours, stop, theirs, left is right, is_suspect)) < len(entries):
            stop = first + TILE_ROWS
            _mark_tile(entries[first:stop], homes[:stop] if left is right else homes, is_suspect)


def find_suspects(counts: Sequence[int], read: Callable[[int], np.ndarray]) -> np.ndarray:
    """Say which entries of a bucket overlap another. Its piece i has `counts[i]` entries, ``read(i)``."""
    starts = [0, *itertools.accumulate(counts)]
    is_suspect = np.zeros(starts[-1], bool)
    parts = np.split(is_suspect, starts[1:-1])
    for number in range(len(counts)):
        piece = None
        for other in range(number, len(counts)):
            if parts[number].all() and parts[other].all():
                continue
            piece = piece or Piece(read(number), starts[number])
            later = piece if other == number else Piece(read(other), starts[other])
            for cell in sorted(piece.cells.keys() & later.cells.keys()):
                _mark_cell(later, piece, cell, is_suspect, with_homes=True)
                if later is not piece:
                    _mark_cell(piece, later, cell, is_suspect, with_homes=False)
    return is_suspect


@dataclass(frozen=True)
class Turn:
    """A turn of the decision that `groups` describes. All rows are `undecided` in the first."""

    number: int
    undecided: np.ndarray | None
    n_own: int
    within: float
    cosine: bool

    def _contenders(self, piece: Piece) -> Contenders:
        ranks = ranks_of(piece.entries["row"], self.number, self.n_own)
        return Contenders(piece.nodes, ranks, full_rows(piece.entries["values"], self.cosine))

    def _claim(
        self, left: Piece, own: Contenders, right: Piece, is_claimed: np.ndarray
    ) -> Iterator[np.ndarray]:
        theirs = own if right is left else self._contenders(right)
        for cell in sorted(left.cells.keys() & right.cells.keys()):
            places = left.cells[cell][~is_claimed[left.nodes[left.cells[cell]]]]
            if not len(targets := right.cells[cell][theirs.ranks[right.cells[cell]] > 0]):
                continue
            claimants, others = _sides(left, places[own.ranks[places].argsort(kind="stable")], right, targets)
            waiting, height = (
                np.arange(len(places)),
                min(TILE_ROWS, -(-TILE_ROWS * _TILE_COLUMNS // len(others))),
            )
            n_leaks = np.zeros(len(right.nodes), int)
            while len(waiting) and len(others):
                i, j = claimants[waiting[:height]].overlaps(others)
                distances = np.full(len(i), np.inf)
                claim_near(own, i, theirs, j, self.within, is_claimed, distances)
                near = distances <= self.within
                columns = [left.entries["row"][i[near]], right.entries["row"][j[near]], distances[near]]
                yield np.rec.fromarrays(columns, LINK)
                if len(leaks := j[near & (own.ranks[i] == 0)]):  # Two crowds would give a link for each pair.
                    np.add.at(n_leaks, leaks, 1)
                    others = others[n_leaks[others.places] < _AMPLE_LEAKS]
                waiting = waiting[height:][~is_claimed[claimants.nodes[waiting[height:]]]]

    def links(self, counts: Sequence[int], read: Callable[[int], np.ndarray]) -> Iterator[np.ndarray]:
        """Yield the claims among a bucket's entries, which are given as for `find_suspects`."""
        starts = [0, *itertools.accumulate(counts)]
        is_claimed = np.zeros(starts[-1], bool)
        for number, part in enumerate(np.split(is_claimed, starts[1:-1])):
            if not part.all():
                piece = Piece(read(number), starts[number])
                if self.undecided is not None:
                    part |= ~np.isin(piece.entries["row"], self.undecided)
            if not part.all():
                own = self._contenders(piece)
                for other in np.roll(range(len(counts)), -number):
                    right = piece if other == number else Piece(read(other), starts[other])
                    yield from self._claim(piece, own, right, is_claimed)
