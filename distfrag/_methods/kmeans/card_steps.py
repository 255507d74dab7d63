"""The steps of k-means on a graphics card. Rows stay there while it has room, and so do a pass's sums."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from distfrag._methods.kmeans.kernels.step_sums import NEGLIGIBLE, SAFE_WIDTHS
from distfrag._methods.kmeans.lloyd import SquaredDescent, Totals, Workspace, exactly
from distfrag._methods.kmeans.robust import RobustDescent, ShiftedSums
from distfrag._methods.kmeans.weights import weights_of
from distfrag._neighbours.blocks import BlockSearch
from distfrag._neighbours.card.labels import CardRows, Rounded
from distfrag._neighbours.card.search import CardSearch
from distfrag._neighbours.reading import full_rows
from distfrag._runtime.blocks import Block
from distfrag._runtime.cache import JobCache
from distfrag._runtime.cards import BATCH_VALUES, card_lock, has_room, own_card, upload
from distfrag._runtime.passes import RepeatedPass
from distfrag._runtime.sources import Concatenated

_RUN_BATCHES = 16  # The sums of so many come to the host together.


class _Batch(NamedTuple):
    rows: CardRows
    rounded: Rounded
    weights: torch.Tensor


class _Sums(NamedTuple):
    """The arrays of `ShiftedSums`. They leave the card when they are merged or sent to another process."""

    width: float
    arrays: tuple[torch.Tensor | np.ndarray, ...]

    def on_host(self) -> ShiftedSums:
        return ShiftedSums(self.width, *(torch.as_tensor(each).cpu().numpy() for each in self.arrays))

    def merged(self, other: "_Sums") -> "_Sums":
        return _Sums(self.width, self.on_host().merged(other.on_host())[1:])

    def __reduce__(self) -> tuple[type["_Sums"], tuple[object, ...]]:
        return _Sums, (self.width, self.on_host()[1:])


@dataclass(frozen=True)
class _AddBatch:
    """`width` is infinite for the squared loss. With an `origin`, `plain` gets the spreads of `Totals`."""

    search: CardSearch
    cache: JobCache
    width: float
    origin: np.ndarray | None = None

    def _batch(self, block: Block, card: torch.device) -> _Batch:
        if (batch := self.cache.get(("card", block.index))) is None:
            host_rows, weights = full_rows(block.data, self.search.cosine), weights_of(block)
            with card_lock:
                rows = CardRows.of(host_rows, card)
                batch = _Batch(rows, Rounded.of(rows.exact(), self.search.basis), upload(weights, card))
                if has_room(card):
                    self.cache.put(("card", block.index), batch, 0)  # It takes none of the host's memory.
        assert isinstance(batch, _Batch)
        return batch

    def __call__(self, total: _Sums | None, block: Block) -> _Sums:
        card, (k, d) = own_card(), self.search.centers.shape
        batch = self._batch(block, card)
        with card_lock:
            if total is None:
                shapes = (k,), (k, d), (k,), (2 if self.origin is None else 2 + d,)
                least, sums, totals, plain = (
                    torch.zeros(each, dtype=torch.float64, device=card) for each in shapes
                )
                least += np.inf if self.width < np.inf else 0
            else:
                least, sums, totals, plain = (torch.as_tensor(each, device=card) for each in total.arrays)
            centers, values, pulls = self.search.on_card(), batch.rows.exact(), batch.weights
            labels = centers.labels(batch.rows, batch.rounded)
            if self.origin is not None:
                spreads = (values - upload(self.origin, card)).square().sum(dim=1)
                plain += torch.cat([torch.stack([(spreads * pulls).sum(), spreads.sum()]), values.sum(dim=0)])
            if self.width < np.inf:
                losses = (values - centers.exact[labels]).square().sum(dim=1)
                plain += torch.stack([pulls.sum(), -(pulls * (losses / -self.width).expm1()).sum()])
                pulls, least, fading = self._weigh(labels, losses, pulls, least)
                sums, totals = sums * fading[:, None], totals * fading
            # Unlike `index_add_`, this adds in one order on a card, so that a run repeats.
            sums.index_put_((labels,), values * pulls[:, None], accumulate=True)
            totals.index_put_((labels,), pulls, accumulate=True)
        return _Sums(self.width, (least, sums, totals, plain))

    def _weigh(
        self, labels: torch.Tensor, losses: torch.Tensor, weights: torch.Tensor, least: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """As `ShiftedSums.weigh`. Return the rows' pulls, the new least losses, and how the old sums fade."""
        lowered = least.scatter_reduce(0, labels, losses.where(weights > 0, torch.inf), "amin")
        lowered = lowered.where(lowered >= SAFE_WIDTHS * self.width, 0)
        fading = ((lowered - least) / self.width).exp().where(least.isfinite(), 1)
        exponents = (lowered[labels] - losses).clamp(max=0) / self.width
        return (weights * exponents.exp()).where(exponents > -NEGLIGIBLE, 0), lowered, fading


class _OnCard:
    _space: Workspace

    @cached_property
    def _batches(self) -> RepeatedPass:
        """Several blocks at a time, since one would leave most of a card idle. Dask's chunks go singly."""
        space = self._space
        sources = [space.rows] if space.weights is None else [space.rows, space.weights]
        if any(each.dask_graph() is not None for each in sources):
            return space.passes
        length = space.rows.block_rows * max(1, BATCH_VALUES // (space.rows.block_rows * space.rows.n_values))
        weights = None if space.weights is None else Concatenated([space.weights], length)
        return RepeatedPass(Concatenated([space.rows], length), "k-means step", space.plan, weights)

    def _sum_on_card(
        self, finder: BlockSearch, width: float, origin: np.ndarray | None = None
    ) -> ShiftedSums:
        assert isinstance(finder.search, CardSearch)
        fold = _AddBatch(finder.search, self._space.cache, width, origin)
        return self._batches.fold_large(fold, _Sums.merged, _RUN_BATCHES).on_host()


class CardSquaredDescent(_OnCard, SquaredDescent):
    def _scale_of_sums(self) -> None:
        """A card's sums are floats."""

    def _sum_clusters(self, finder: BlockSearch) -> Totals:
        total = self._sum_on_card(finder, np.inf, self._space.basis.origin if self._spread is None else None)
        spreads: list[Fraction] = [exactly(each) for each in total.plain[:2]]
        return Totals(total.sums, total.totals, spreads[0], spreads[1], total.plain[2:], 0, 0)


class CardRobustDescent(_OnCard, RobustDescent):
    def _pull(self, finder: BlockSearch, width: float) -> ShiftedSums:
        return self._sum_on_card(finder, width)
