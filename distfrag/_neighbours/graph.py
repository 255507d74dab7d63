"""A graph of centres, for when they are too many to compare each row with all. It is not exact.

The first few centres are *hubs*. They should be spread over the data, as those of a greedy start are. Each
centre is listed under its nearest few hubs, and linked to the nearest centres in the list of the first. A
row enters the graph through the lists of its own nearest hubs. Nothing grows faster than k^1.5.
"""

import functools
import math
import threading
from typing import TypeAlias

import numpy as np

from distfrag._neighbours.basis import Basis
from distfrag._neighbours.kernels.distances import FullRows
from distfrag._neighbours.kernels.quantised import WORD, Quantised
from distfrag._neighbours.kernels.visit import Party, visit
from distfrag._neighbours.kernels.walk import Found, Graph, Links, scratch_for, walk
from distfrag._neighbours.quantising import Quantiser
from distfrag._neighbours.reading import full_rows, kernel_dtype
from distfrag._neighbours.routes.route import CenterSet
from distfrag._neighbours.search import Search
from distfrag._runtime.kernels.groups import group_by
from distfrag._runtime.passes.threads import map_on_threads, pieces

_FEWEST_HUBS, _MOST_HUBS = 4, 16  # Times the root of k.
_CENTERS_A_HUB = 64  # Within those limits. Long lists of many centres miss the cache.
_HUBS_EACH = 8  # Those that list a centre.
_LINKS = 24
_RETURNED = 8  # Its nearest so many link back to a centre, which might otherwise be nobody's neighbour.
_RETRIED = 3, 4, 5, 6, 7, 8  # The farthest third of the rows try their second hub, a quarter the third...
_PIECE_VALUES, _PIECE_CENTERS = 1 << 18, 1024

_Prepared: TypeAlias = tuple[FullRows, Quantised, Graph]
_preparing = threading.Lock()


def _hubs(centers: np.ndarray) -> np.ndarray:
    k, root = len(centers), math.isqrt(len(centers))
    return centers[: min(max(k // _CENTERS_A_HUB, _FEWEST_HUBS * root), _MOST_HUBS * root)]


def _neighbours(centers: np.ndarray, group: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """Return the nearest offered centres of those that ask. A short list is filled up with the asker."""
    asking, offered = group
    nearest = Search(centers[offered]).nearest(centers[asking], min(_LINKS + 1, len(offered))).indices
    return np.hstack([offered[nearest], asking[:, None].repeat(_LINKS + 1 - nearest.shape[1], axis=1)])


def find_links(centers: np.ndarray) -> Links:
    """Return the list of each centre's neighbours, and then that of each hub's centres."""
    k, hubs = len(centers), Search(_hubs(centers))
    each, n_hubs = min(_HUBS_EACH, len(hubs.centers)), len(hubs.centers)
    parts = pieces(centers, max(64, _PIECE_VALUES // centers.shape[1]))
    near = np.concatenate(map_on_threads(lambda part: hubs.nearest(part, each).indices, parts))
    groups = [
        (some, places // each)
        for asking, places in zip(
            group_by(near[:, 0], n_hubs).split(), group_by(near.ravel(), n_hubs).split(), strict=True
        )
        for some in pieces(asking, _PIECE_CENTERS)
    ]
    nearest = np.concatenate(map_on_threads(functools.partial(_neighbours, centers), groups))
    own = np.concatenate([asking for asking, _ in groups])[:, None]
    kinds = own * k + nearest, nearest[:, : _RETURNED + 1] * k + own, (k + near) * k + np.arange(k)[:, None]
    pairs = np.concatenate(kinds, axis=None)  # Each is its list times k, plus its centre.
    pairs.sort()
    pairs = pairs[np.append(True, pairs[1:] != pairs[:-1]) & ((pairs % (k + 1) != 0) | (pairs >= k * k))]
    return Links(np.searchsorted(pairs, k * np.arange(k + n_hubs + 1)), (pairs % k).astype(np.int32))


def farthest(squared: np.ndarray, count: int) -> np.ndarray:
    """Return the places of the `count` greatest. Of those that tie, the first count."""
    edge = np.partition(squared, -count)[-count]
    return np.concatenate([np.flatnonzero(squared > edge), np.flatnonzero(squared == edge)])[:count]


class GraphSearch:
    """Centres as for `Search`, and their `links`. Only those travel to a worker, which prepares the rest."""

    def __init__(self, centers: np.ndarray, links: Links, basis: Basis, *, cosine: bool) -> None:
        self._set, self._links, self.cosine = CenterSet(centers, cosine, basis), links, cosine
        self._hubs, self._longest = Search(_hubs(centers), basis, cosine=cosine), np.diff(links.starts).max()
        self._prepared: dict[np.dtype, tuple[Quantiser, Graph]] = {}

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_prepared": {}}

    @property
    def centers(self) -> np.ndarray:
        return self._set.values

    def _for_kernels(self, rows: np.ndarray) -> _Prepared:
        full = full_rows(rows, self.cosine)
        with _preparing:
            if (dtype := kernel_dtype(full.values.dtype)) not in self._prepared:
                quantiser = Quantiser(self._set.basis.frame, dtype, self.cosine)
                links = Links(*(np.require(each, requirements=["A", "W"]) for each in self._links))
                quantised = quantiser.centers(self.centers, 0, WORD)
                self._prepared[dtype] = (
                    quantiser,
                    Graph(self.centers, quantised, quantiser.frame.scale, links),
                )
        quantiser, graph = self._prepared[dtype]
        return full, quantiser.rows(full), graph

    def _visit(self, prepared: _Prepared, lists: np.ndarray, some: np.ndarray, found: Found) -> None:
        party = Party.empty(prepared[1].values.shape[1], self._longest)
        visit(*prepared, lists, some[lists[some].argsort()], found, party)

    def _enter(self, rows: np.ndarray, prepared: _Prepared) -> np.ndarray:
        """Return labels to walk from. Rows that are left far from their centre try more hubs."""
        lists, n = self._hubs.labels(rows) + np.int32(len(self.centers)), len(rows)
        self._visit(prepared, lists, np.arange(n), found := Found(np.zeros(n, np.int32), np.full(n, np.inf)))
        far = farthest(found.squared, -(-n // _RETRIED[0]))
        hubs = self._hubs.nearest(rows[far], min(1 + len(_RETRIED), len(self._hubs.centers))).indices
        for part, others in zip(_RETRIED, hubs.T[1:], strict=False):
            lists[far] = others + len(self.centers)
            self._visit(prepared, lists, far[farthest(found.squared[far], -(-n // part))], found)
        return found.labels

    def assign(self, rows: np.ndarray, labels: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' labels and squared distances, which are no greater than those from `labels`."""
        prepared = self._for_kernels(rows)
        labels = self._enter(rows, prepared) if labels is None else labels.astype(np.int32)
        walk(*prepared, found := Found(labels, np.empty(len(rows))), scratch_for(self._longest))
        return found

    def runner_up(self, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return each row's squared distance to the nearest neighbour of its centre."""
        found = Found(labels.astype(np.int32), np.full(len(rows), np.inf))
        self._visit(self._for_kernels(rows), found.labels.copy(), np.arange(len(rows)), found)
        return found.squared
