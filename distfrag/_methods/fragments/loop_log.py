"""The merge loop's log: the decisions so far, from which everything else can be rebuilt."""

import numpy as np

from distfrag._methods.fragments.kernels.merge_decisions import Ledger, next_pivot, record
from distfrag._methods.fragments.kernels.merge_values import Table


def extended(array: np.ndarray, length: int) -> np.ndarray:
    """Return a copy with zeros added to this length."""
    longer = np.zeros((length, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


def first_table(n: int, pixels: int) -> Table:
    """Return the table in which fragment i is patch i, whole."""
    return Table(np.ones(n, np.int64), np.full(n, pixels, np.int64), np.arange(n), np.array([n]))


def extended_table(table: Table, capacity: int) -> Table:
    return Table._make([*(extended(column, capacity) for column in table[:3]), table.n_fragments])


def _tournament(leaves: np.ndarray) -> np.ndarray:
    levels = [leaves]
    while len(levels[-1]) > 1:
        levels.append(levels[-1].reshape(-1, 2).max(axis=1))
    return np.concatenate([[0.0], *reversed(levels)])


class Log:
    """The decisions made for n patches of so many pixels, and each fragment's weight and size."""

    def __init__(self, n: int, pixels: int, beta: float) -> None:
        self.n, self.beta = n, beta
        worth = _tournament(extended(np.full(n, beta * pixels - 1), 1 << (n - 1).bit_length()))
        totals = np.array([0, n * pixels, 4 * n])
        self.ledger = Ledger(
            first_table(n, pixels), beta, worth, np.zeros((0, 3), np.int64), np.zeros(0), totals
        )

    @property
    def decisions(self) -> np.ndarray:
        """Rows (pivot, partner, shared pixels), with partner -1 where the pivot retired."""
        return self.ledger.log[: self.ledger.totals[0]]

    @property
    def n_fragments(self) -> int:
        return int(self.ledger.table.n_fragments[0])

    @property
    def n_merges(self) -> int:
        return self.n_fragments - self.n

    @property
    def weights(self) -> np.ndarray:
        return self.ledger.table.weight[: self.n_fragments]

    @property
    def sizes(self) -> np.ndarray:
        return self.ledger.table.size[: self.n_fragments]

    @property
    def worths(self) -> np.ndarray:
        return self.ledger.worth[len(self.ledger.worth) // 2 :][: self.n_fragments]

    @property
    def code_length(self) -> float:
        return float(self.beta * self.ledger.totals[1] + self.ledger.totals[2])

    def pivot(self) -> int:
        """Return the next pivot, or -1 if none is left."""
        return int(next_pivot(self.ledger.worth))

    def gains(self, pivot: int, shared: np.ndarray) -> np.ndarray:
        """Return the gain of merging the pivot with each fragment, given what they share."""
        return self.beta * shared - (self.weights[pivot] + self.weights) - 2

    def reserve(self, decisions: int) -> None:
        """Make room for this many more decisions."""
        ledger, needed = self.ledger, self.n_fragments + decisions
        if needed > len(ledger.table.weight):
            capacity = 1 << needed.bit_length()
            worth = _tournament(extended(self.worths, capacity))
            ledger = ledger._replace(table=extended_table(ledger.table, capacity), worth=worth)
        if (needed := len(self.decisions) + decisions) > len(ledger.log):
            log, lengths = extended(ledger.log, 2 * needed), extended(ledger.lengths, 2 * needed)
            ledger = ledger._replace(log=log, lengths=lengths)
        self.ledger = ledger

    def record(self, a: int, b: int, shared: int) -> None:
        self.reserve(1)
        record(self.ledger, a, b, shared)

    def label_sets(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each patch's labels as CSR, numbering in order the fragments that are not empty."""
        members = list(np.arange(self.n, dtype=np.int32)[:, None])
        for a, b, _ in self.decisions.tolist():
            if b >= 0:
                members.append(np.concatenate((members[a], members[b])))
        kept = np.flatnonzero(self.sizes)
        patches = np.concatenate([members[fragment] for fragment in kept.tolist()])
        labels = np.repeat(np.arange(len(kept), dtype=np.int32), self.weights[kept])
        return np.append(0, np.cumsum(np.bincount(patches))), labels[np.argsort(patches, kind="stable")]
