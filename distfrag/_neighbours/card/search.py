"""The search and its queries on a card. Their answers are those of the processor."""

import functools
from dataclasses import dataclass

import numpy as np

from distfrag._data.rows.arrays import Rows
from distfrag._neighbours.card.rows import BatchPass, CardRows, sent
from distfrag._neighbours.card.targets import Targets
from distfrag._neighbours.queries import Neighbours, nearest_of, plan_search
from distfrag._neighbours.reading import unit_rows
from distfrag._neighbours.search import Search
from distfrag._runtime.blocks import Block
from distfrag._runtime.cards import download, working


class CardSearch(Search):
    @functools.cached_property
    def _targets(self) -> Targets:
        return Targets(CardRows.of(self.centers))

    def labels(self, rows: np.ndarray) -> np.ndarray:
        return self.assign(rows)[0]

    def assign(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with working():
            asking = CardRows.of(rows, self.cosine)
            labels, squared, _ = self._targets.labels(asking, asking.numbers())
            return download(labels.int()), download(squared)

    def nearest(self, rows: np.ndarray, m: int) -> Neighbours:
        with working():
            asking = CardRows.of(unit_rows(rows) if self.cosine else rows)
            return Neighbours(*map(download, self._targets.nearest(asking, asking.numbers(), m)))


@dataclass(frozen=True)
class _Ask:
    queries: np.ndarray
    m: int
    cosine: bool
    threads: int

    def __call__(self, batch: Block) -> Neighbours:
        with sent(batch, self.cosine, self.threads) as rows, working():
            queries = CardRows.of(self.queries)
            found = Targets(rows).nearest(queries, queries.numbers(), min(self.m, len(batch)))
            return Neighbours(batch.start + download(found[0]), download(found[1]))


def nearest_rows(rows: Rows, queries: np.ndarray, m: int, *, cosine: bool = False) -> Neighbours:
    plan = plan_search(rows, len(queries), m)
    ask = _Ask(unit_rows(queries) if cosine else queries, m, cosine, plan.threads)
    return BatchPass(rows, "searching", plan).run(ask, functools.partial(nearest_of, m))
