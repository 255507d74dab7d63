"""The search and its queries, with a card for their filter. Their answers are those of the processor."""

import numpy as np
import torch

from distfrag._neighbours.card.labels import (
    TABLE_VALUES,
    CardCenters,
    CardRows,
    Rounded,
    measure_pairs,
    squared_bounds,
)
from distfrag._neighbours.kernels.collect import Heaps
from distfrag._neighbours.kernels.distances import FullRows
from distfrag._neighbours.queries import Neighbours, Queries
from distfrag._neighbours.reading import full_rows
from distfrag._neighbours.routes.direct import DirectRoute, Labels
from distfrag._neighbours.routes.route import CenterSet
from distfrag._neighbours.search import RouteType, Search
from distfrag._runtime.cards import card_lock, own_card, upload


class CardRoute(DirectRoute):
    """It keeps only the labels of rows. The steps of k-means keep rows on the card themselves."""

    def __init__(self, centers: CenterSet, dtype: np.dtype, hint: object = None) -> None:
        self.centers = CardCenters(centers.values, centers.basis, own_card())

    def update(self, rows: FullRows, state: Labels, drift: np.ndarray | None) -> int:
        with card_lock:
            sent = CardRows.of(rows, own_card())
            state.labels[:] = (
                self.centers.labels(sent, Rounded.of(sent.exact(), self.centers.basis)).cpu().numpy()
            )
        return 0


class CardSearch(Search):
    def quickest_route(self, rows: FullRows, *, kept: bool) -> RouteType:
        return CardRoute

    def nearest(self, rows: np.ndarray, m: int) -> Neighbours:
        return CardQueries(rows, m, cosine=self.cosine).among(self.centers)

    def on_card(self) -> CardCenters:
        """Return the centres, which are sent to this process's card once."""
        route = self._route(CardRoute, full_rows(self.centers[:1], False))
        assert isinstance(route, CardRoute)
        return route.centers


class CardQueries(Queries):
    def offer(self, heaps: Heaps | None, values: np.ndarray, start: int, cosine: bool) -> Heaps:
        heaps = heaps or Heaps.empty(len(self._exact), self._m)
        if not len(self._exact):
            return heaps
        with card_lock:
            card, step = own_card(), max(1, TABLE_VALUES // len(self._exact))
            queries = upload(self._exact, card)
            for first in range(0, len(values), step):
                rows = CardRows.of(full_rows(values[first : first + step], cosine), card)
                heaps = self._collect(heaps, queries, rows, start + first)
        return heaps

    def _collect(self, heaps: Heaps, queries: torch.Tensor, rows: CardRows, start: int) -> Heaps:
        indices, squared = heaps
        lower, upper = squared_bounds(queries, rows.exact())
        known = torch.cat([upload(squared, queries.device), upper], dim=1)
        limits = known.topk(self._m, dim=1, largest=False).values[:, -1:]
        asking, found = (lower <= limits).nonzero().T
        owners = asking.cpu().numpy()
        squared = np.concatenate([squared.ravel(), measure_pairs(rows, found, self._exact, owners)])
        indices = np.concatenate([indices.ravel(), start + found.cpu().numpy()])
        owners = np.concatenate([np.arange(len(queries)).repeat(self._m), owners])
        order = np.lexsort((indices, squared, owners))
        falling = np.searchsorted(owners[order], np.arange(len(queries)))[:, None] + np.arange(self._m)[::-1]
        return Heaps(indices[order[falling]], squared[order[falling]])
