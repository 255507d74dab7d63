"""Distances in which a fitted row is no evidence for its own centre.

An outlier that has a centre to itself lies at distance 0. So a fit notes the few rows that have much of
their cluster's pull, and a ranking measures them against where the centres would be without them.
A few copies of one row count as one, so that they do not vouch for each other.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

RunnerUp: TypeAlias = Callable[[np.ndarray, np.ndarray], np.ndarray]  # From rows and labels to other losses.

_LEAST_SHARE = 1 / 16  # A row with less shortens its distance by at most so much. It bounds those kept.
_WHOLE_SHARE = 0.9  # Beyond it, a row's loss tells more of the last step's length than of the other rows.
_TIGHT = 1 / 16  # Of the usual loss. A cluster whose rows all have less is one of near copies.
_FEW_COPIES, _FEW_COPIES_SHARE = 3, 0.01  # More copies than both, the second of all rows, are evidence.
_SAME = 1e-9  # Dense and sparse copies of a row give divergences that differ by rounding.


def without_own_pull(losses: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return the losses of rows to where their centres would be without their `shares` of the pull.

    It is exact for a squared distance to a mean. A row that is all of its cluster gets infinity.
    """
    rest = np.square(1 - shares)
    return np.divide(losses, rest, out=np.full(len(losses), np.inf), where=shares < _WHOLE_SHARE)


class Influential(NamedTuple):
    """Fitted rows that have much of their cluster's pull. A label and a loss are enough to know one again."""

    labels: np.ndarray
    losses: np.ndarray
    shares: np.ndarray

    @classmethod
    def none(cls) -> "Influential":
        return cls(np.empty(0, np.int32), np.empty(0), np.empty(0))


class Pulls(NamedTuple):
    """Each cluster's total pull so far, and the rows that may yet prove influential."""

    totals: np.ndarray
    labels: np.ndarray
    losses: np.ndarray
    pulls: np.ndarray

    @classmethod
    def of(cls, labels: np.ndarray, losses: np.ndarray, pulls: np.ndarray, k: int) -> "Pulls":
        return cls(np.bincount(labels, pulls, k), labels, losses, pulls)._sifted()

    def _sifted(self) -> "Pulls":
        kept = np.flatnonzero(self.pulls > _LEAST_SHARE * self.totals[self.labels])
        return Pulls(self.totals, self.labels[kept], self.losses[kept], self.pulls[kept])

    def merged(self, other: "Pulls") -> "Pulls":
        return Pulls(
            self.totals + other.totals,
            np.concatenate([self.labels, other.labels]),
            np.concatenate([self.losses, other.losses]),
            np.concatenate([self.pulls, other.pulls]),
        )._sifted()

    def influential(self, n_rows: int, typical_loss: float) -> Influential:
        """Give each row the share of the pull that it has together with its copies."""
        order = np.lexsort((self.losses, self.labels))
        labels, losses = self.labels[order], self.losses[order]
        shares = self.pulls[order] / self.totals[labels]
        is_tight = losses <= _TIGHT * typical_loss
        is_tight &= np.bincount(labels, shares * is_tight)[labels] >= _WHOLE_SHARE
        # Exact copies have one loss. So have any two rows that are a cluster, and those are told by its size.
        _, groups, counts = np.unique(
            labels + 1j * (losses * ~is_tight), return_inverse=True, return_counts=True
        )
        together, counts = np.bincount(groups, shares)[groups], counts[groups]
        is_pair = (counts == 2) & (together >= _WHOLE_SHARE) & ~is_tight
        are_copies = (counts <= max(_FEW_COPIES, _FEW_COPIES_SHARE * n_rows)) & ~is_pair
        return Influential(labels, losses, np.where(are_copies, together, shares))


@dataclass(frozen=True)
class HeldOut:
    """`distance` turns losses into distances, and `runner_up` gives rows' least loss to another centre."""

    influential: Influential
    typical_loss: float
    distance: Callable[[np.ndarray], np.ndarray]
    runner_up: RunnerUp

    @functools.cached_property
    def _keys(self) -> np.ndarray:
        """Complex numbers, which sort by label and then by distance."""
        return self.influential.labels + 1j * self.distance(self.influential.losses)

    def _shares(self, labels: np.ndarray, distances: np.ndarray) -> np.ndarray:
        """Return the share of the pull that each row had: 0, unless it is an influential one."""
        known, shares = self.influential, np.zeros(len(labels))
        if not len(keys := self._keys):
            return shares
        firsts = np.minimum(np.searchsorted(known.labels, labels), len(keys) - 1)
        rows = np.flatnonzero(known.labels[firsts] == labels)
        sought = labels[rows] + 1j * distances[rows]
        slack = _SAME * (distances[rows] + self.distance(np.array(self.typical_loss)))
        places = np.minimum(np.searchsorted(keys, sought - 1j * slack), len(keys) - 1)
        is_known = (known.labels[places] == labels[rows]) & (abs(keys[places] - sought) <= slack)
        shares[rows[is_known]] = known.shares[places[is_known]]
        return shares

    def __call__(
        self, labels: np.ndarray, distances: np.ndarray, read: Callable[[], np.ndarray]
    ) -> np.ndarray:
        """Return a block's held-out distances. Its rows are `read` only if some are influential."""
        shares = self._shares(labels, distances)
        if not len(rows := np.flatnonzero(shares)):
            return distances
        stretch = self.distance(without_own_pull(np.ones(len(rows)), shares[rows]))
        to_own = np.multiply(distances[rows], stretch, out=stretch, where=np.isfinite(stretch))
        to_other = self.distance(self.runner_up(read()[rows], labels[rows]))
        nearest, held_out = np.minimum(to_own, to_other), distances.copy()
        held_out[rows] = np.where(np.isfinite(nearest), np.maximum(nearest, distances[rows]), distances[rows])
        return held_out
