"""The steps of k-means on a graphics card. Rows stay there while it has room.

Without workers, sums and centres stay there too. The driver of workers needs no card: it does the same
arithmetic on tensors in its own memory.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

import numpy as np
import torch

from distfrag._methods.kmeans.card_sums import CardSums, sum_clusters
from distfrag._methods.kmeans.descent import Assigner, Step
from distfrag._methods.kmeans.kernels.shifted_sums import ShiftedSums
from distfrag._methods.kmeans.kernels.step_sums import NEGLIGIBLE, SAFE_WIDTHS
from distfrag._methods.kmeans.lloyd import EuclideanDescent, SquaredDescent, keep_farthest
from distfrag._methods.kmeans.robust import RobustDescent
from distfrag._methods.kmeans.weights import weights_of
from distfrag._neighbours.basis import OVERFLOW
from distfrag._neighbours.card.centers import CardCenters, Labelled, squared_between
from distfrag._neighbours.card.kernels import measure
from distfrag._neighbours.card.rows import BatchPass, CardRows, sent
from distfrag._neighbours.reading import ROUNDING
from distfrag._runtime.blocks import Block
from distfrag._runtime.cache import JobCache
from distfrag._runtime.cards import Upload, download, has_room, working
from distfrag._runtime.errors import InputError
from distfrag._runtime.limits import has_workers
from distfrag._runtime.passes import Merge, add_each

T = TypeVar("T")
Farthest: TypeAlias = tuple[np.ndarray, ...]  # Rows' squared distances, values, labels and weights.

_HELD_SUMS = 16  # Room is left for so many arrays of the centres' size.


@dataclass
class _Batch:
    rows: CardRows
    weights: torch.Tensor
    known: Labelled

    def follow(self, centers: CardCenters) -> Labelled:
        self.known = centers.follow(self.rows, self.known)
        return self.known


@dataclass(frozen=True)
class _Following:
    """Brings batches up to some centres, and keeps them while the card has room."""

    centers: CardCenters
    cache: JobCache
    cosine: bool
    threads: int
    batch_rows: int

    def visit(self, work: Callable[[CardCenters, _Batch], T], block: Block) -> T:
        if (batch := self.cache.get(("card", block.index))) is not None:
            with working():
                batch.follow(self.centers)
                return work(self.centers, batch)
        with sent(block, self.cosine, self.threads) as rows, working():
            batch = _Batch(rows, Upload.of(weights_of(block)), self.centers.follow(rows))
            if has_room(_HELD_SUMS * self.centers.values.nbytes):
                self.cache.put(("card", block.index), batch, 0)  # It takes none of the host's memory.
            return work(self.centers, batch)

    def __call__(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """Label a span of rows. Batches that are still on the card have done that already, or do it once."""
        index, first = divmod(block.start, self.batch_rows)
        batches = [self.cache.get(("card", each)) for each in range(index, -(-block.stop // self.batch_rows))]
        values = None if all(batches) else block.data
        with working():
            if values is None:
                found = [each.follow(self.centers) for each in batches]
            else:
                found, first = [self.centers.follow(CardRows.of(values, self.cosine))], 0
            labels = torch.cat([each.labels for each in found])[first:][: len(block)]
            squared = torch.cat([each.squared for each in found])[first:][: len(block)]
            return download(labels.int()), download(squared)


def _sum_batch(width: float, centers: CardCenters, batch: _Batch) -> CardSums:
    """`plain` is the weight and the loss or, for a finite width, the weight and what it loses."""
    (_, labels, losses, _), weights, k = batch.known, batch.weights, len(centers.values)
    least, pulls = weights.new_zeros(k), weights
    if width < math.inf:
        least = least.add(torch.inf).scatter_reduce(0, labels, losses.where(weights > 0, torch.inf), "amin")
        least = least.where(least >= SAFE_WIDTHS * width, 0)
        exponents = (least[labels] - losses).clamp(max=0) / width
        pulls = (weights * exponents.exp()).where(exponents > -NEGLIGIBLE, 0)
        losses = -(losses / -width).expm1()
    sums, totals = sum_clusters(batch.rows, labels, pulls, k)
    plain = torch.stack([weights.sum(), (weights * losses).sum()])
    return CardSums(width, download(least), sums, download(totals), download(plain))


def _spread(origin: np.ndarray, centers: CardCenters, batch: _Batch) -> tuple[np.ndarray, float]:
    """Return the sum of the rows, and of their squared distances to `origin`, without their weights."""
    rows, numbers, k = batch.rows, batch.rows.numbers(), min(1024, len(centers.values))
    sums = sum_clusters(rows, numbers % k, torch.ones_like(batch.weights), k)[0]
    squared = measure(*rows, Upload.of(origin[None]), numbers, torch.zeros_like(numbers))
    return download(sums.sum(dim=0)), float(squared.sum())


def _rounding(centers: torch.Tensor) -> torch.Tensor:
    return ROUNDING * squared_between(centers, torch.zeros_like(centers[:1]))


def _farthest(count: int, centers: CardCenters, batch: _Batch) -> Farthest:
    _, labels, squared, _ = batch.known
    # A mean of equal floats can miss them by rounding, which is no reason to split them.
    rounding = _rounding(centers.targets.rows.values)
    squared = squared.where((batch.weights > 0) & (squared > rounding[labels]), 0)
    far = squared.argsort(descending=True, stable=True)[:count]
    far = far[squared[far] > 0]
    return tuple(map(download, (squared[far], batch.rows.exact(far), labels[far], batch.weights[far])))


def _on_sphere(centers: torch.Tensor, fallback: torch.Tensor) -> torch.Tensor:
    """As `on_sphere`."""
    lengths = np.sqrt(download(squared_between(centers, torch.zeros_like(centers[:1]))))
    lengths[np.abs(lengths - 1) < 1e-15] = 1
    return _divided(centers, lengths * (lengths >= 1e-100), fallback)


def _divided(sums: torch.Tensor, totals: np.ndarray, fallback: torch.Tensor) -> torch.Tensor:
    divisors = torch.from_numpy(totals).to(sums.device)[:, None]
    return (sums / divisors).where(divisors > 0, fallback)


class _CardDescent(EuclideanDescent):
    """Its centres are tensors, from `take_in` until `hand_out`."""

    checkpoint_seconds = 10.0
    _last: CardCenters | None = None

    @functools.cached_property
    def _batches(self) -> BatchPass:
        return BatchPass(self._space.rows, "k-means step", self._space.plan, self._space.weights)

    def take_in(self, values: np.ndarray) -> torch.Tensor:
        if has_workers():
            return torch.tensor(values)
        return CardRows.of(values, threads=self._space.plan.threads).values

    def hand_out(self, values: torch.Tensor) -> np.ndarray:
        return download(values)

    def ahead(self, centers: torch.Tensor, previous: torch.Tensor, momentum: float) -> torch.Tensor:
        ahead = (centers - previous) * momentum + centers
        return _on_sphere(ahead, centers) if self._space.cosine else ahead.clamp(*self._limits)

    def _following(self, centers: torch.Tensor) -> _Following:
        if self._last is None or self._last.values is not centers:
            self._last = CardCenters(centers, self._last)
        space = self._space
        return _Following(self._last, space.cache, space.cosine, space.plan.threads, self._batches.batch_rows)

    def _pass(self, centers: torch.Tensor, work: Callable[[CardCenters, _Batch], T], merge: Merge[T]) -> T:
        return self._batches.run(functools.partial(self._following(centers).visit, work), merge)

    def _sums(self, centers: torch.Tensor, width: float) -> CardSums:
        total = self._pass(centers, functools.partial(_sum_batch, width), CardSums.merged)
        return total._replace(sums=total.sums.to(centers.device))

    def _means(self, total: CardSums, centers: torch.Tensor) -> tuple[torch.Tensor, np.ndarray]:
        """Return the new centres and their squared shifts."""
        means = _divided(total.sums, total.totals, centers)
        means = _on_sphere(means, centers) if self._space.cosine else means
        return means, download(squared_between(means, centers))

    def assigner(self, centers: np.ndarray) -> Assigner:
        return self._following(self.take_in(centers))


class CardSquaredDescent(_CardDescent, SquaredDescent):
    def _refilled(self, total: CardSums, centers: torch.Tensor) -> CardSums:
        """Give each empty cluster one of the rows farthest from their centres, as scikit-learn does."""
        empty, totals = np.flatnonzero(total.totals == 0), total.totals.copy()
        work, merge = (functools.partial(each, len(empty)) for each in (_farthest, keep_farthest))
        _, rows, labels, weights = self._pass(centers, work, merge)
        touched, places = np.unique(np.concatenate([empty[: len(rows)], labels]), return_inverse=True)
        signed, changes = np.concatenate([weights, -weights]), np.zeros((len(touched), rows.shape[1]))
        np.add.at(changes, places, signed[:, None] * np.vstack([rows, rows]))
        np.add.at(totals, touched[places], signed)
        totals[totals < 1e-12 * total.totals] = 0
        added = (torch.from_numpy(each).to(centers.device) for each in (touched, changes))
        return total._replace(sums=total.sums.index_add(0, *added), totals=totals)

    def step(self, centers: torch.Tensor) -> Step:
        total, rows, origin = self._sums(centers, math.inf), self._space.rows, self._space.basis.origin
        weight, loss = total.plain
        if not math.isfinite(loss):
            raise InputError(OVERFLOW)
        if self._tol and self._spread is None:
            summed, self._spread = self._pass(centers, functools.partial(_spread, origin), add_each)
            offset = np.square(summed / rows.n_rows - origin).sum()
            self._variance = max(0.0, self._spread / rows.n_rows - offset) / rows.n_values
        has_empty = not total.totals.all()
        means, shifts = self._means(self._refilled(total, centers) if has_empty else total, centers)
        return Step(means, float(loss / weight), bool(shifts.sum() <= self._tol * self._variance), has_empty)


class CardRobustDescent(_CardDescent, RobustDescent):
    def step(self, centers: torch.Tensor) -> Step:
        assert self.scale is not None
        total = self._sums(centers, 2 * self.scale**2)
        means, shifts = self._means(total, centers)
        return self._step_to(
            means,
            shifts,
            ShiftedSums(*total._replace(plain=total.plain[None])),
            lambda: download(_rounding(centers)),
        )
