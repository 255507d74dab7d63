"""Exact labels on a card.

Half precision settles the rows whose best centre leads by a proven margin, and float64 products most of
the others. Ties within float64's rounding go to `exact_squared` on the processor, which defines the answer.
"""

from typing import NamedTuple

import numpy as np
import torch

from distfrag._neighbours.basis import Basis
from distfrag._neighbours.card.kernels import leaders
from distfrag._neighbours.kernels.distances import FullRows
from distfrag._neighbours.reading import squared_distances
from distfrag._runtime.cards import upload
from distfrag._runtime.kernels.simd import HALF

TABLE_VALUES = 1 << 25  # Of float64, in one tensor.
_LARGEST_HALF = 60_000.0
_PAIR_VALUES = 1 << 20  # Of the rows that the processor measures at once.


class CardRows(NamedTuple):
    """Rows in their own type, each with its factor under the cosine metric."""

    values: torch.Tensor
    factors: torch.Tensor | None

    @classmethod
    def of(cls, rows: FullRows, card: torch.device) -> "CardRows":
        values = rows.values.view(np.float16) if rows.values.dtype == HALF else rows.values
        values = values.astype(np.float32) if values.dtype == np.uint16 else values  # torch hardly knows it.
        return cls(upload(values, card), upload(rows.factors, card) if len(rows.factors) else None)

    def exact(self, chosen: torch.Tensor | slice = slice(None)) -> torch.Tensor:
        """Return rows in float64, as the metric sees them. Never write to them."""
        values = self.values[chosen].double()
        return values if self.factors is None else values * self.factors[chosen, None]


class Rounded(NamedTuple):
    """Vectors in a basis's frame as float16, with their lengths there and how far rounding moved them."""

    values: torch.Tensor
    lengths: torch.Tensor
    errors: torch.Tensor

    @classmethod
    def of(cls, exact: torch.Tensor, basis: Basis) -> "Rounded":
        framed = (exact - torch.tensor(basis.origin, device=exact.device)) * basis.scale
        values = framed.clamp(-_LARGEST_HALF, _LARGEST_HALF).half()
        framing = 2.0**-50 * (exact.norm(dim=1) * basis.scale + framed.norm(dim=1))
        return cls(values, framed.norm(dim=1), (framed - values).norm(dim=1) + framing)


def squared_bounds(a: torch.Tensor, b: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return a lower and an upper bound on `exact_squared` for each pair of float64 rows of a and b."""
    origin = b[:: 1 + len(b) // 255].median(dim=0).values
    from_a, from_b = a - origin, b - origin
    sums = from_a.square().sum(1)[:, None] + from_b.square().sum(1)
    squared = torch.addmm(sums, from_a, from_b.T, alpha=-2)
    # The second term is for rows that were scaled to length one, where only one of the two rounds twice.
    margins = (
        (a.shape[1] + 8) * 2.0**-50 * sums + 2.0**-49 * sums.sqrt() * (origin.norm() + sums.sqrt()) + 1e-300
    )
    return (squared - margins).nan_to_num(0, 0, 0), (squared + margins).nan_to_num(
        torch.inf, torch.inf, torch.inf
    )


def measure_pairs(
    rows: CardRows, chosen: torch.Tensor, centers: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Return `exact_squared` from each chosen row to the centre of its label."""
    step, parts = max(1, _PAIR_VALUES // centers.shape[1]), [np.empty(0)]
    for first in range(0, len(chosen), step):
        some, own = chosen[first : first + step], labels[first : first + step].astype(np.int32)
        factors = np.empty(0) if rows.factors is None else rows.factors[some].cpu().numpy()
        parts.append(squared_distances(rows.values[some].cpu().numpy(), centers, own, factors))
    return np.concatenate(parts)


class CardCenters:
    def __init__(self, centers: np.ndarray, basis: Basis, card: torch.device) -> None:
        self._on_host, self.basis, self.exact = centers, basis, upload(centers, card)
        self._rounded = Rounded.of(self.exact, basis)
        self._halves = (self._rounded.lengths.square() / 2).float()

    def labels(self, rows: CardRows, rounded: Rounded) -> torch.Tensor:
        """Return each row's nearest centre. `rounded` holds the same rows."""
        labels, leads = leaders(rounded.values, self._rounded.values, self._halves)
        moved, (k, d) = self._rounded.errors.max(), self.exact.shape
        longest, lengths = self._rounded.lengths.max() + moved, rounded.lengths + rounded.errors
        summing = (d + 4) * 2.0**-23 * (lengths + longest) * longest  # Matrix units may truncate.
        defining = (d + 4) * 2.0**-52 * (lengths + longest).square() + 1e-30
        margins = 2 * ((lengths + longest) * moved + rounded.errors * longest + summing + defining)
        is_sure = (leads > margins) & self._halves.isfinite().all()
        doubtful, step = (~is_sure).nonzero()[:, 0], max(1, TABLE_VALUES // max(k, d))
        for first in range(0, len(doubtful), step):
            labels[doubtful[first : first + step]] = self._settle(rows, doubtful[first : first + step])
        return labels

    def _settle(self, rows: CardRows, chosen: torch.Tensor) -> torch.Tensor:
        lower, upper = squared_bounds(rows.exact(chosen), self.exact)
        least, labels = upper.min(dim=1)
        is_rival = lower <= least[:, None]
        places, rivals = (is_rival & (is_rival.sum(dim=1, keepdim=True) > 1)).nonzero().T
        squared = measure_pairs(rows, chosen[places], self._on_host, rivals.cpu().numpy())
        order = np.lexsort((squared, places.cpu().numpy()))  # Stable, so a tie goes to the smallest number.
        firsts = order[np.unique(places.cpu().numpy()[order], return_index=True)[1]]
        winners = torch.from_numpy(firsts).to(labels.device)
        labels[places[winners]] = rivals[winners]
        return labels
