"""Centres that move, and rows on a card that follow them.

A row keeps a lower bound on its distance to all other centres. After a step it meets only the centres that
moved most, and its bound falls by the greatest move of the rest. It is searched anew if that is too low.
"""

import functools
import os
from typing import NamedTuple

import numpy as np
import torch

from distfrag._neighbours.card.kernels import PADDING, measure
from distfrag._neighbours.card.rows import CardRows
from distfrag._neighbours.card.targets import Targets, distance_above
from distfrag._neighbours.reading import squared_distances
from distfrag._runtime.cards import download, own_card

_JUDGES = 1024  # The rows by which the cost of each choice is estimated.
_MOST_COST = 0.85  # Of a whole search. Beyond it, fresh bounds are worth the rest.


def squared_between(rows: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Return `exact_squared` from each row to its target, or to the only one. It needs no card."""
    numbers = torch.arange(len(rows), device=rows.device)
    own = numbers % len(targets)
    if rows.is_cuda:
        return measure(rows, None, targets, numbers, own)
    return torch.from_numpy(squared_distances(rows.numpy(), targets.numpy(), own.int().numpy()))


class Labelled(NamedTuple):
    stamp: bytes  # Of the centres.
    labels: torch.Tensor
    squared: torch.Tensor
    lower: torch.Tensor


class CardCenters:
    """Float64 centres (k, d). They go to a process's card when they are first used there."""

    def __init__(self, values: torch.Tensor, last: "CardCenters | None" = None) -> None:
        self.values, self.stamp = values, os.urandom(8)
        self._since = None if last is None else last.stamp
        self._shifts = values[:0, 0] if last is None else squared_between(values, last.values)

    def __getstate__(self) -> tuple[np.ndarray, bytes, bytes | None, np.ndarray]:
        return download(self.values), self.stamp, self._since, download(self._shifts)

    def __setstate__(self, state: tuple[np.ndarray, bytes, bytes | None, np.ndarray]) -> None:
        values, self.stamp, self._since, shifts = state
        self.values, self._shifts = (
            torch.from_numpy(np.require(each, None, ["A", "W"])) for each in (values, shifts)
        )

    @functools.cached_property
    def targets(self) -> Targets:
        return Targets(CardRows(self.values.to(own_card())))

    @functools.cached_property
    def _moves(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The centres, from the one that moved most, and the move of each that starts a padding."""
        shifts, order = self._shifts.to(own_card()).sort(descending=True)
        return order, distance_above(shifts[::PADDING])

    def follow(self, rows: CardRows, known: Labelled | None = None) -> Labelled:
        """Label rows. `known` is what an earlier call gave for them, with any centres."""
        if known is not None and known.stamp == self.stamp:
            return known
        count = self._paddings_to_meet(known) if known is not None and known.stamp == self._since else None
        if known is None or count is None:
            return Labelled(self.stamp, *self.targets.labels(rows, rows.numbers()))
        (order, moves), labels = self._moves, known.labels.clone()
        squared, lower = self.targets.squared(rows, rows.numbers(), labels), known.lower - moves[count]
        if count:
            lower = lower.minimum(self.targets.lower_bounds(rows, labels, order[: count * PADDING]))
        if len(unsure := (~(distance_above(squared) < lower)).nonzero()[:, 0]):
            labels[unsure], squared[unsure], lower[unsure] = self.targets.labels(rows, unsure)
        return Labelled(self.stamp, labels, squared, lower)

    def _paddings_to_meet(self, known: Labelled) -> int | None:
        """Weigh more centres for every row against more rows to search anew. None is for searching all."""
        moves, few = self._moves[1], slice(None, None, 1 + len(known.lower) // _JUDGES)
        is_unsure = known.lower[few] - known.squared[few].sqrt() <= moves[:, None]
        costs = download(is_unsure.float().mean(dim=1)) + np.arange(len(moves)) / len(moves)
        return int(costs.argmin()) if costs.min() < _MOST_COST else None
