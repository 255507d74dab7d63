"""A grammar with offsets. A rule joins two symbols that lie at a fixed offset, within a pixel.

Motifs are the symbols from 0, and rules follow them. A symbol lies where its first motif does.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypedDict

import numpy as np
from scipy.spatial import KDTree

from distfrag._methods.syntax.learn import classify
from distfrag._runtime.ragged import offsets_of, pick_runs

RULE = np.dtype([(name, np.int64) for name in ("first", "second", "down", "across", "level", "count")])
MOST_SYMBOLS = 1 << 18
OFFSETS = 1 << 13  # An offset lies within half of this either way.

_NEIGHBOURS = 8
_MOST_CLASSES = 300
_SLACK = np.array([down * OFFSETS + across for down in (-1, 0, 1) for across in (-1, 0, 1)])


class Tree(TypedDict):
    symbol: int
    top: int
    left: int
    children: list["Tree"]


def pair_keys(first: np.ndarray, second: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """Number pairs of symbols at an offset, so that a pixel across adds 1, and a pixel down `OFFSETS`."""
    pairs = np.asarray(first, np.int64) * MOST_SYMBOLS + second
    return np.asarray((pairs * OFFSETS + down + OFFSETS // 2) * OFFSETS + across + OFFSETS // 2)


def disjoint(firsts: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Return the pairs that share no node with one taken before them."""
    used: set[int] = set()
    taken = []
    for number, pair in enumerate(zip(firsts.tolist(), seconds.tolist(), strict=True)):
        if used.isdisjoint(pair):
            used.update(pair)
            taken.append(number)
    return np.array(taken, np.int64)


class Links(NamedTuple):
    """Pairs of neighbouring nodes, each way round, and whether the two all but touch."""

    first: np.ndarray
    second: np.ndarray
    is_close: np.ndarray

    def take(self, chosen: np.ndarray) -> "Links":
        return Links(*(each[chosen] for each in self))


def _links(occurrences: np.ndarray, sizes: np.ndarray) -> Links:
    """Link each occurrence to its nearest in its image, if the gap is no wider than the larger of them."""
    count = len(occurrences)
    corners, sizes = np.column_stack([occurrences["top"], occurrences["left"]]), sizes[occurrences["motif"]]
    points = np.column_stack([occurrences["image"] * 4.0 * OFFSETS, corners + sizes / 2])
    nearest = KDTree(points).query(points, _NEIGHBOURS + 1, distance_upper_bound=OFFSETS)[1]
    a, b = np.nonzero(nearest < count)[0], nearest[nearest < count]
    pairs = np.unique(np.minimum(a, b) * count + np.maximum(a, b))
    a, b = np.divmod(pairs, max(count, 1))
    gaps = np.maximum(corners[a] - corners[b] - sizes[b], corners[b] - corners[a] - sizes[a]).max(axis=1)
    sides = sizes.max(axis=1)
    kept = (a != b) & (gaps <= np.maximum(sides[a], sides[b]))
    is_close = gaps <= np.maximum(2, np.minimum(sides[a], sides[b]) // 4)
    a, b = a[kept], b[kept]
    return Links(np.concatenate([a, b]), np.concatenate([b, a]), np.tile(is_close[kept], 2))


class Nodes:
    """Occurrences on their way to becoming trees. A node has the number of its first occurrence."""

    def __init__(self, occurrences: np.ndarray, sizes: np.ndarray) -> None:
        self._tops, self._lefts = (occurrences[name].astype(np.int64) for name in ("top", "left"))
        self._n_motifs = len(sizes)
        self.symbols = occurrences["motif"].astype(np.int64)
        self.roots = np.arange(len(occurrences))
        self.ranks = np.zeros_like(self.roots)  # Each occurrence's place among its root's leaves.
        self._n_leaves = np.ones_like(self.roots)
        self.links = _links(occurrences, sizes)

    def offsets(self, links: Links) -> tuple[np.ndarray, np.ndarray]:
        return tuple(each[links.second] - each[links.first] for each in (self._tops, self._lefts))

    def keys(self, links: Links) -> np.ndarray:
        return pair_keys(self.symbols[links.first], self.symbols[links.second], *self.offsets(links))

    def apply(self, rules: np.ndarray, first_symbol: int) -> np.ndarray:
        """Apply the rules of one level, the earlier ones first. Return how often each was used."""
        known = (
            pair_keys(*(rules[name] for name in ("first", "second", "down", "across")))[:, None] + _SLACK
        ).ravel()
        order, keys = np.argsort(known, kind="stable"), self.keys(self.links)
        at = order[np.minimum(np.searchsorted(known, keys, sorter=order), len(known) - 1)]
        fitting = np.flatnonzero(known[at] == keys)
        links, rule = self.links.take(fitting), at[fitting] // len(_SLACK)
        order = np.lexsort((links.second, links.first, rule))
        taken = order[disjoint(links.first[order], links.second[order])]
        if len(taken):
            self._join(links.first[taken], links.second[taken], first_symbol + rule[taken])
        return np.bincount(rule[taken], minlength=len(rules))

    def apply_all(self, rules: np.ndarray) -> np.ndarray:
        """Apply the rules of a grammar, level by level. Return how often each was used."""
        uses = np.zeros(len(rules), np.int64)
        firsts = np.unique(rules["level"], return_index=True)[1].tolist()
        for first, stop in itertools.pairwise([*firsts, len(rules)]):
            uses[first:stop] = self.apply(rules[first:stop], self._n_motifs + first)
        return uses

    def _join(self, firsts: np.ndarray, seconds: np.ndarray, symbols: np.ndarray) -> None:
        into, before = np.arange(len(self.roots)), np.zeros_like(self.roots)
        into[seconds], before[seconds] = firsts, self._n_leaves[firsts]
        self.ranks += before[self.roots]
        self.roots, self.symbols[firsts] = into[self.roots], symbols
        self._n_leaves[firsts] += self._n_leaves[seconds]
        links = Links(into[self.links.first], into[self.links.second], self.links.is_close)
        down, across = self.offsets(links)
        is_in_reach = np.maximum(abs(down), abs(across)) < OFFSETS // 2 - 1
        self.links = links.take(np.flatnonzero((links.first != links.second) & is_in_reach))


class Forest(NamedTuple):
    """Occurrences as trees: a root's image, symbol and place, and for the leaves, tree after tree, their
    nudges (down, across) from where the rules put them."""

    images: np.ndarray
    symbols: np.ndarray
    corners: np.ndarray
    nudges: np.ndarray


class Leaves(NamedTuple):
    """For each leaf of a forest: its tree, its motif and its corner."""

    trees: np.ndarray
    motifs: np.ndarray
    corners: np.ndarray


@dataclass(frozen=True, eq=False)
class Grammar:
    """The height and width of each motif, and the `RULE`s in the order in which they apply."""

    sizes: np.ndarray
    rules: np.ndarray

    @property
    def n_motifs(self) -> int:
        return len(self.sizes)

    @cached_property
    def _spelling(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Where each symbol's leaves start, their motifs, and their offsets from the first."""
        leaves = [np.array([[motif, 0, 0]]) for motif in range(self.n_motifs)]
        for first, second, down, across, *_ in self.rules.tolist():
            leaves.append(np.concatenate([leaves[first], leaves[second] + (0, down, across)]))
        joined = np.concatenate([np.empty((0, 3), np.int64), *leaves])
        return offsets_of([len(each) for each in leaves]), joined[:, 0], joined[:, 1:]

    def spell(self, symbols: np.ndarray | list[int]) -> Leaves:
        """Return the leaves of symbols that lie at the origin."""
        starts, motifs, offsets = self._spelling
        bounds, at = pick_runs(starts, np.asarray(symbols, np.int64))
        return Leaves(np.repeat(np.arange(len(bounds) - 1), np.diff(bounds)), motifs[at], offsets[at])

    def parse(self, occurrences: np.ndarray) -> tuple[Forest, np.ndarray]:
        """Return the forest of some occurrences, and the row of each of its leaves among them."""
        nodes = Nodes(occurrences, self.sizes)
        nodes.apply_all(self.rules)
        rows, roots = np.lexsort((nodes.ranks, nodes.roots)), np.flatnonzero(nodes.ranks == 0)
        corners = np.column_stack([occurrences["top"], occurrences["left"]]).astype(np.int64)
        leaves = self.spell(nodes.symbols[roots])
        nudges = corners[rows] - corners[roots][leaves.trees] - leaves.corners
        return Forest(occurrences["image"][roots], nodes.symbols[roots], corners[roots], nudges), rows

    def expand(self, forest: Forest) -> Leaves:
        """Return the occurrences that a forest stands for, exactly."""
        leaves = self.spell(forest.symbols)
        return leaves._replace(corners=leaves.corners + forest.corners[leaves.trees] + forest.nudges)

    def trees(self, forest: Forest) -> list[Tree]:
        """Return a forest as plain data. A node lies where its first leaf does."""
        corners, rules = iter(self.expand(forest).corners.tolist()), self.rules.tolist()
        trees = [Tree(symbol=symbol, top=0, left=0, children=[]) for symbol in forest.symbols.tolist()]
        waiting, unplaced = trees[::-1], []
        while waiting:
            unplaced.append(node := waiting.pop())
            parts = rules[node["symbol"] - self.n_motifs][:2] if node["symbol"] >= self.n_motifs else ()
            node["children"] = [Tree(symbol=symbol, top=0, left=0, children=[]) for symbol in parts]
            waiting += node["children"][::-1]
            if not parts:
                top, left = next(corners)
                for each in unplaced:
                    each["top"], each["left"] = top, left
                unplaced.clear()
        return trees

    @cached_property
    def classes(self) -> list[set[int]]:
        """Sets of symbols that have the same partners in rules, found as syntax analysis finds them."""
        pairs = np.unique(np.sort(np.column_stack([self.rules["first"], self.rules["second"]])), axis=0)
        pairs, n_symbols = pairs[pairs[:, 0] != pairs[:, 1]], self.n_motifs + len(self.rules)
        if not len(pairs):
            return []
        _, labels, joined = classify(pairs, n_symbols, _MOST_CLASSES)
        members: dict[int, set[int]] = {}
        for symbol, (a, b) in enumerate(joined.tolist(), n_symbols):
            members[symbol] = members.get(a, {a}) | members.get(b, {b})
        return [members[symbol] for symbol in np.unique(labels).tolist() if symbol in members]
