"""A graph of centres, for when they are too many to compare each row with all. It is not exact.

Each centre is linked to others near it. A row without a label enters at the nearest of the first centres,
which should be spread over the data, as those of a greedy start are. Nothing grows faster than k^1.5.
"""

import functools
import math
import threading
from collections.abc import Callable

import numpy as np

from distfrag._neighbours.basis import Basis
from distfrag._neighbours.kernels.quantised import WORD
from distfrag._neighbours.kernels.walk import Graph, measure_runners_up, walk
from distfrag._neighbours.quantising import Quantiser
from distfrag._neighbours.reading import full_rows, kernel_dtype
from distfrag._neighbours.routes.route import CenterSet
from distfrag._neighbours.search import Search
from distfrag._runtime.passes.threads import map_on_threads, pieces, split_by

LINKS = 32
_ENTRIES, _HUBS = 16, 4  # Times the root of k.
_HUBS_EACH = 8
_PIECE_VALUES = 1 << 18

_preparing = threading.Lock()


def entry_count(k: int) -> int:
    return _ENTRIES * math.isqrt(k)


def _links_of(centers: np.ndarray, group: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    asking, offered = group
    nearest = Search(centers[offered]).nearest(centers[asking], min(LINKS + 1, len(offered))).indices
    links = asking[:, None].repeat(LINKS, axis=1)
    links[:, : nearest.shape[1] - 1] = offered[nearest[:, 1:]]  # The first is itself, or an equal centre.
    return links


def find_links(centers: np.ndarray) -> np.ndarray:
    """Link each centre to the nearest among those that count its nearest *hub* among their nearest few."""
    hubs = Search(centers[: _HUBS * math.isqrt(len(centers))])
    each, n_hubs = min(_HUBS_EACH, len(hubs.centers)), len(hubs.centers)
    parts = pieces(centers, max(64, _PIECE_VALUES // centers.shape[1]))
    near = np.concatenate(map_on_threads(lambda part: hubs.nearest(part, each).indices, parts))
    groups = [
        (some, offered // each)
        for asking, offered in zip(split_by(near[:, 0], n_hubs), split_by(near.ravel(), n_hubs), strict=True)
        for some in pieces(asking, 1024)
    ]
    links = np.empty((len(centers), LINKS), np.int32)
    for (asking, _), found in zip(
        groups, map_on_threads(functools.partial(_links_of, centers), groups), strict=True
    ):
        links[asking] = found
    return links


class GraphSearch:
    """Centres as for `Search`, and their `links`. Only those travel to a worker, which prepares the rest."""

    def __init__(self, centers: np.ndarray, links: np.ndarray, basis: Basis, *, cosine: bool) -> None:
        self._set, self._links = CenterSet(centers, cosine, basis), links
        self.cosine, self._entries = (
            cosine,
            Search(centers[: entry_count(len(centers))], basis, cosine=cosine),
        )
        self._prepared: dict[np.dtype, tuple[Quantiser, Graph]] = {}

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_prepared": {}}

    @property
    def centers(self) -> np.ndarray:
        return self._set.values

    def _prepared_for(self, dtype: np.dtype) -> tuple[Quantiser, Graph]:
        with _preparing:
            if dtype not in self._prepared:
                quantiser, centers = (
                    Quantiser(self._set.basis.frame, dtype, self._set.cosine),
                    self._set.values,
                )
                links = np.require(self._links, requirements=["A", "W"])
                graph = Graph(centers, quantiser.centers(centers, 0, WORD), quantiser.frame.scale, links)
                self._prepared[dtype] = quantiser, graph
            return self._prepared[dtype]

    def _run(self, kernel: Callable[..., None], rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        full, squared = full_rows(rows, self._set.cosine), np.empty(len(rows))
        quantiser, graph = self._prepared_for(kernel_dtype(full.values.dtype))
        kernel(full, quantiser.rows(full), graph, labels, squared, np.empty(LINKS, np.float32))
        return squared

    def assign(self, rows: np.ndarray, labels: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' labels and squared distances, which are no greater than those from `labels`."""
        labels = self._entries.labels(rows) if labels is None else labels.astype(np.int32)
        return labels, self._run(walk, rows, labels)

    def runner_up(self, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return each row's squared distance to the nearest neighbour of its centre."""
        return self._run(measure_runners_up, rows, labels.astype(np.int32))
