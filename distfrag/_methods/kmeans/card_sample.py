"""The rows among which a start is chosen, held on a card for their searches. The start is the processor's."""

import numpy as np

from distfrag._methods.kmeans.seeding_sample import EuclideanSample
from distfrag._neighbours.card.rows import BATCH_ROWS, CardRows
from distfrag._neighbours.card.targets import Targets
from distfrag._runtime.cards import download, working
from distfrag._runtime.limits import thread_count


class CardSample(EuclideanSample):
    _sent: tuple[np.ndarray, CardRows] | None = None  # A subset inherits it, and has other values.

    def _searched(self, centers: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        if self._sent is None or self._sent[0] is not self.values:
            self._sent = self.values, CardRows.of(self.values, threads=thread_count())
        with working():
            rows, targets = self._sent[1], Targets(CardRows.of(centers, threads=thread_count()))
            found = (targets.labels(rows, some) for some in rows.numbers().split(BATCH_ROWS))
            return [(download(labels.int()), download(squared)) for labels, squared, _ in found]
