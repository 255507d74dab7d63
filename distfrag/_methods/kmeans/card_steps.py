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
from distfrag._methods.kmeans.descent import Assigner, Descent, Step
from distfrag._methods.kmeans.kernels.step_sums import NEGLIGIBLE, SAFE_WIDTHS
from distfrag._methods.kmeans.lloyd import Workspace
from distfrag._methods.kmeans.robust import ShiftedSums
from distfrag._methods.kmeans.weights import weights_of
from distfrag._neighbours.basis import OVERFLOW
from distfrag._neighbours.card.centers import CardCenters, Labelled, squared_between
from distfrag._neighbours.card.kernels import measure
from distfrag._neighbours.card.rows import BatchPass, CardRows, sent
from distfrag._runtime.blocks import Block
from distfrag._runtime.cache import JobCache
from distfrag._runtime.cards import Upload, download, has_room, working
from distfrag._runtime.errors import InputError
from distfrag._runtime.limits import has_workers
from distfrag._runtime.passes import Merge, add_each

T = TypeVar("T")
Farthest: TypeAlias = tuple[np.ndarray, ...]  # Rows' squared distances, values, labels and weights.

_HELD_SUMS = 16  # Room is left for so many arrays of the centres' size.
_ROUNDING = 1e-26  # Of a centre's squared length: the squared distance that rounding alone could explain.


@dataclass
class _Batch:
    rows: CardRows
    weights: torch.Tensor
    known: Labelled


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
                batch.known = self.centers.follow(batch.rows, batch.known)
                return work(self.centers, batch)
        with sent(block, self.cosine, self.threads) as rows, working():
            batch = _Batch(rows, Upload.of(weights_of(block)), self.centers.follow(rows))
            if has_room(_HELD_SUMS * self.centers.values.nbytes):
                self.cache.put(("card", block.index), batch, 0)  # It takes none of the host's memory.
            return work(self.centers, batch)

    def __call__(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """Label one block of the rows, which is part of a batch."""
        index, first = divmod(block.start, self.batch_rows)
        if (batch := self.cache.get(("card", index))) is None:
            batch, first = CardRows.of(block.data, self.cosine), 0
        with working():
            if isinstance(batch, CardRows):
                known = self.centers.follow(batch)
            else:
                known = batch.known = self.centers.follow(batch.rows, batch.known)
        part = slice(first, first + len(block))
        return download(known.labels[part]).astype(np.int32), download(known.squared[part])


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


def _sum_positive(_: CardCenters, batch: _Batch) -> tuple[float, float]:
    squared, weights = batch.known.squared, batch.weights
    return float((weights * squared).sum()), float(weights[squared > 0].sum())


def _rounding(centers: torch.Tensor) -> torch.Tensor:
    return _ROUNDING * squared_between(centers, torch.zeros_like(centers[:1]))


def _farthest(count: int, centers: CardCenters, batch: _Batch) -> Farthest:
    _, labels, squared, _ = batch.known
    # A mean of equal floats can miss them by rounding, which is no reason to split them.
    squared = squared.where(
        (batch.weights > 0) & (squared > _rounding(centers.targets.rows.values)[labels]), 0
    )
    far = squared.argsort(descending=True, stable=True)[:count]
    far = far[squared[far] > 0]
    return tuple(map(download, (squared[far], batch.rows.exact(far), labels[far], batch.weights[far])))


def _keep_farthest(count: int, first: Farthest, second: Farthest) -> Farthest:
    columns = list(map(np.concatenate, zip(first, second, strict=True)))
    order = np.argsort(-columns[0], kind="stable")[:count]
    return tuple(column[order] for column in columns)


def _on_sphere(centers: torch.Tensor, fallback: torch.Tensor) -> torch.Tensor:
    """As `on_sphere`."""
    lengths = np.sqrt(download(squared_between(centers, torch.zeros_like(centers[:1]))))
    lengths[np.abs(lengths - 1) < 1e-15] = 1
    return _divided(centers, lengths * (lengths >= 1e-100), fallback)


def _divided(sums: torch.Tensor, totals: np.ndarray, fallback: torch.Tensor) -> torch.Tensor:
    divisors = torch.from_numpy(totals).to(sums.device)[:, None]
    return (sums / divisors).where(divisors > 0, fallback)


class _CardDescent(Descent):
    """Its centres are tensors, from `take_in` until `hand_out`."""

    def __init__(self, space: Workspace, tol: float) -> None:
        self._space, self._tol = space, tol
        self._batches = BatchPass(space.rows, "k-means step", space.plan, space.weights)
        self._last: CardCenters | None = None

    def take_in(self, values: np.ndarray) -> torch.Tensor:
        if has_workers():
            return torch.tensor(values)
        return CardRows.of(values, threads=self._space.plan.threads).values

    def hand_out(self, values: torch.Tensor) -> np.ndarray:
        return download(values)

    def allowed(self, centers: torch.Tensor, fallback: torch.Tensor) -> torch.Tensor:
        if self._space.cosine:
            return _on_sphere(centers, fallback)
        dtype = self._space.rows.dtype
        return (
            centers.clamp(float(np.iinfo(dtype).min), float(np.iinfo(dtype).max))
            if dtype.kind in "iu"
            else centers
        )

    def _placed(self, seeds: np.ndarray) -> np.ndarray:
        if not self._space.cosine:
            return seeds
        return download(_on_sphere(self.take_in(seeds), self.take_in(self._space.examples[:1])))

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


class CardSquaredDescent(_CardDescent):
    """The steps of `SquaredDescent`."""

    def __init__(
        self,
        space: Workspace,
        tol: float,
        least_gain: float,
        seeder: Callable[[np.random.Generator], np.ndarray],
    ) -> None:
        super().__init__(space, tol)
        self._seeder, self.least_gain = seeder, least_gain
        self._variance = None if tol else 0.0

    def seed(self, rng: np.random.Generator) -> np.ndarray:
        return self._placed(self._seeder(rng))

    def _refilled(self, total: CardSums, centers: torch.Tensor) -> CardSums:
        """Give each empty cluster one of the rows farthest from their centres, as scikit-learn does."""
        empty, totals = np.flatnonzero(total.totals == 0), total.totals.copy()
        work, merge = (functools.partial(each, len(empty)) for each in (_farthest, _keep_farthest))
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
        if self._variance is None:
            summed, spread = self._pass(centers, functools.partial(_spread, origin), add_each)
            offset = np.square(summed / rows.n_rows - origin).sum()
            self._variance = max(0.0, spread / rows.n_rows - offset) / rows.n_values
        has_empty = not total.totals.all()
        means, shifts = self._means(self._refilled(total, centers) if has_empty else total, centers)
        return Step(means, float(loss / weight), bool(shifts.sum() <= self._tol * self._variance), has_empty)


class CardRobustDescent(_CardDescent):
    """The steps of `RobustDescent`."""

    def __init__(
        self,
        space: Workspace,
        tol: float,
        sigma: float | None,
        seeder: Callable[[np.random.Generator, float | None], tuple[np.ndarray, float | None]],
    ) -> None:
        super().__init__(space, tol)
        self.scale, self._seeder, self.least_gain = sigma, seeder, 100 * tol

    def seed(self, rng: np.random.Generator) -> np.ndarray:
        centers, self.scale = self._seeder(rng, self.scale)
        centers = self._placed(centers)
        if self.scale is None:
            squares, count = self._pass(self.take_in(centers), _sum_positive, add_each)
            self.scale = 2 * math.sqrt(squares / count) if count else 1.0  # An exact fit suits any sigma.
        return centers

    def step(self, centers: torch.Tensor) -> Step:
        assert self.scale is not None
        total = self._sums(centers, 2 * self.scale**2)
        means, shifts = self._means(total, centers)
        criterion, rounding = ShiftedSums(*total).criterion(), download(_rounding(centers))
        limits = np.minimum(self._tol * self.scale**2, np.maximum(4 * self._tol * criterion, rounding))
        return Step(means, criterion, bool((shifts <= limits).all()), not total.totals.all())
