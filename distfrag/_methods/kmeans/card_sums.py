"""The sums of clusters on a card. Each is added in the order of its rows, so that a run repeats."""

from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl

from distfrag._neighbours.card.rows import CardRows
from distfrag._runtime.cards import download
from distfrag._runtime.kernels import portable_math

_LARGE_CLUSTER = 2048  # Rows of a batch. Such clusters are too few to fill a card with one warp each.


@triton.jit
def _add_members(
    rows: tl.tensor,
    factors: tl.tensor,
    pulls: tl.tensor,
    order: tl.tensor,
    starts: tl.tensor,
    sums: tl.tensor,
    totals: tl.tensor,
    D: tl.constexpr,
    MEMBERS: tl.constexpr,
    VALUES: tl.constexpr,
) -> None:
    cluster, column = tl.program_id(0).to(tl.int64), tl.program_id(1) * VALUES + tl.arange(0, VALUES)
    summed, total = tl.zeros((MEMBERS, VALUES), tl.float64), tl.zeros((MEMBERS,), tl.float64)
    stop = tl.load(starts + cluster + 1)
    for first in range(tl.load(starts + cluster), stop, MEMBERS):
        place = first + tl.arange(0, MEMBERS)
        row = tl.load(order + place, place < stop, 0)
        pull = tl.load(pulls + row, place < stop, 0)
        total += pull
        if factors is not None:
            pull *= tl.load(factors + row)
        is_there = (place < stop)[:, None] & (column < D)[None, :]
        values = tl.load(rows + row[:, None] * D + column[None, :], is_there, 0)
        summed += values.to(tl.float64) * pull[:, None]
    tl.store(sums + cluster * D + column, tl.sum(summed, 0), column < D)
    tl.store(totals + cluster, tl.sum(total), tl.program_id(1) == 0)


def sum_clusters(
    rows: CardRows, labels: torch.Tensor, pulls: torch.Tensor, k: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each cluster's sum of rows times their pulls, and of the pulls."""
    d, (ranked, order) = rows.values.shape[1], labels.int().sort(stable=True)
    starts = torch.searchsorted(ranked, torch.arange(k + 1, dtype=torch.int32, device=labels.device))
    members, values, warps = (64, 64, 4) if len(labels) >= _LARGE_CLUSTER * k else (8, 128, 1)
    results, width = (pulls.new_empty((k, d)), pulls.new_empty(k)), min(values, triton.next_power_of_2(d))
    _add_members[k, triton.cdiv(d, width)](
        *rows, pulls, order, starts, *results, d, members * values // width, width, num_warps=warps
    )
    return results


class CardSums(NamedTuple):
    """As `ShiftedSums`, but `sums` stay on the card unless they go to another process.

    They are merged by single products and additions, which have the same bits on a processor.
    """

    width: float
    least: np.ndarray
    sums: torch.Tensor
    totals: np.ndarray
    plain: np.ndarray

    def __reduce__(self) -> tuple[object, tuple[object, ...]]:
        return _arrived, (self.width, self.least, download(self.sums), self.totals, self.plain)

    def __deepcopy__(self, _: object) -> "CardSums":
        return self  # They are never changed.

    def _faded(self, least: np.ndarray, device: torch.device) -> tuple[torch.Tensor, np.ndarray]:
        is_faded, sums = (self.least > least) & (self.totals > 0), self.sums.to(device)
        if not is_faded.any():
            return sums, self.totals
        gaps = np.subtract(least, self.least, out=np.zeros(len(least)), where=is_faded)
        fading = portable_math.exp(gaps / self.width)
        return sums * torch.from_numpy(fading).to(device)[:, None], self.totals * fading

    def merged(self, other: "CardSums") -> "CardSums":
        least, device = (
            np.minimum(self.least, other.least),
            (self if self.sums.is_cuda else other).sums.device,
        )
        mine, theirs = self._faded(least, device), other._faded(least, device)
        return CardSums(self.width, least, mine[0] + theirs[0], mine[1] + theirs[1], self.plain + other.plain)


def _arrived(
    width: float, least: np.ndarray, sums: np.ndarray, totals: np.ndarray, plain: np.ndarray
) -> CardSums:
    return CardSums(width, least, torch.from_numpy(np.require(sums, None, ["A", "W"])), totals, plain)
