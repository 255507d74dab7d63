"""Seeding and Lloyd's step under the Kullback divergence."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from distfrag._methods.kmeans.descent import Assigner, Descent, Step
from distfrag._methods.kmeans.histograms import Counts, Divergences, Logs
from distfrag._methods.kmeans.kernels.divergences import take_geometric_means
from distfrag._methods.kmeans.kernels.sample import Cells
from distfrag._methods.kmeans.kernels.shifted_sums import ShiftedSums
from distfrag._methods.kmeans.seeding_sample import SeedingSample
from distfrag._methods.kmeans.weights import weights_of
from distfrag._neighbours.kernels.tables import TwoNearest, note_two_nearest
from distfrag._neighbours.reading import read_only
from distfrag._runtime.blocks import Block
from distfrag._runtime.passes import RepeatedPass, add_each
from distfrag._runtime.passes.threads import map_on_threads, pieces

_PIECE_VALUES = 1 << 18  # Of the rows, or of the table, that a thread works on at a time.
_ROUNDING = 1e-12  # A divergence is a difference of sums of logs, so below this it is noise.


class _PlainSums(NamedTuple):
    """As `ShiftedSums`, with every robust weight 1."""

    sums: np.ndarray
    totals: np.ndarray
    loss: np.ndarray

    def weigh(self, labels: np.ndarray, losses: np.ndarray, weights: np.ndarray) -> np.ndarray:
        self.loss[:] += (weights * losses).sum()
        return weights

    def merged(self, other: "_PlainSums") -> "_PlainSums":
        return _PlainSums(*add_each(self, other))

    def criterion(self) -> float:
        return float(self.loss[0] / self.totals.sum())


_Sums: TypeAlias = _PlainSums | ShiftedSums


def _no_sums(tau: float | None, k: int, d: int) -> _Sums:
    return (
        _PlainSums(np.zeros((k, d)), np.zeros(k), np.zeros(1))
        if tau is None
        else ShiftedSums.empty(tau, k, d)
    )


def _add_block(divergences: Divergences, tau: float | None, total: _Sums | None, block: Block) -> _Sums:
    total, weights = total or _no_sums(tau, *divergences.shape), weights_of(block)
    for rows, logs in divergences.pieces(block.data):
        labels, losses = divergences.nearest(logs)
        logs.add_to(total.sums, total.totals, labels, total.weigh(labels, losses, weights[rows]))
    return total


def _merge(a: Any, b: Any) -> Any:
    return a.merged(b)


def _geometric_means(total: _Sums, previous: np.ndarray, crossed: np.ndarray) -> np.ndarray:
    """Return each cluster's normalised geometric mean, and set its `crossed`, unless it has no weight."""
    centers = previous.copy()
    sums, totals, previous = map(read_only, (total.sums, total.totals, previous))
    take_geometric_means(sums, totals, previous, centers, crossed)
    return centers


class HistogramSample(SeedingSample):
    """The loss is a divergence, and its width is tau. The values are those of `Logs`."""

    width_in_medians = 2

    def __init__(self, counts: Counts, weights: np.ndarray | None, smoothing: float) -> None:
        values, self._floor = Logs.of(counts, smoothing)
        super().__init__(values, weights)

    def of_centers(self, centers: np.ndarray) -> "HistogramSample":
        return HistogramSample(centers, None, 0)

    def as_centers(self, rows: np.ndarray) -> np.ndarray:
        return self._logs(rows).probabilities()

    def _pieces(self, rows: np.ndarray, n_centers: int) -> list[np.ndarray]:
        is_sparse = sparse.issparse(self.values)
        return pieces(rows, max(16, _PIECE_VALUES // max(n_centers, 1 if is_sparse else self.n_values)))

    def _logs(self, rows: np.ndarray | slice) -> Logs:
        return Logs(self.values[rows], self._floor)

    def table(self, rows: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        divergences = Divergences(
            self.as_centers(candidates), smoothing=0
        )  # These logs are smoothed already.
        parts = self._pieces(rows, len(candidates)) or [rows]
        return np.concatenate(map_on_threads(lambda part: divergences.padded_table(self._logs(part)), parts))

    def two_nearest(self, centers: np.ndarray, cells: Cells) -> TwoNearest:
        found = TwoNearest.empty(len(self))

        def search(part: tuple[np.ndarray, np.ndarray, Divergences]) -> None:
            rows, numbers, divergences = part
            note_two_nearest(divergences.padded_table(self._logs(rows)), rows, numbers, found)

        parts = []
        for rows, numbers in zip(cells.rows.split(), cells.centers.split(), strict=True):
            divergences = Divergences(centers[numbers], smoothing=0)
            parts += [(part, numbers, divergences) for part in self._pieces(rows, len(numbers))]
        map_on_threads(search, parts)
        found.losses[found.losses <= _ROUNDING] = 0
        return found

    def nearest(self, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        divergences = Divergences(centers, smoothing=0)
        parts = [
            self._logs(slice(part[0], part[-1] + 1))
            for part in self._pieces(np.arange(len(self)), len(centers))
        ]
        labels, losses = map(np.concatenate, zip(*map_on_threads(divergences.nearest, parts), strict=True))
        losses[losses <= _ROUNDING] = 0
        return labels, losses

    def means(self, labels: np.ndarray, pulls: np.ndarray, previous: np.ndarray) -> np.ndarray:
        total = _no_sums(None, *previous.shape)
        Logs(self.values, self._floor).add_to(total.sums, total.totals, labels, pulls)
        return _geometric_means(total, previous, np.empty(len(previous)))


class InformationDescent(Descent):
    """`seeder(rng, tau)` returns centres and tau, which stays None for the plain loss."""

    def __init__(
        self,
        passes: RepeatedPass,
        smoothing: float,
        tol: float,
        tau: float | None,
        seeder: Callable[[np.random.Generator, float | None], tuple[np.ndarray, float | None]],
    ) -> None:
        self._passes, self._smoothing = passes, smoothing
        self._tol, self.scale, self._seeder = tol, tau, seeder
        self.least_gain = tol

    def seed(self, rng: np.random.Generator) -> np.ndarray:
        centers, self.scale = self._seeder(rng, self.scale)
        return centers

    def step(self, centers: np.ndarray) -> Step:
        divergences = Divergences(centers, self._smoothing)
        fold = functools.partial(_add_block, divergences, self.scale)
        total = self._passes.fold_large(fold, _merge)
        crossed = divergences.negentropy.copy()
        following, criterion = _geometric_means(total, centers, crossed), total.criterion()
        shift = (divergences.negentropy - crossed).max()
        is_still = shift <= self._tol * criterion + _ROUNDING / 100 or np.array_equal(following, centers)
        return Step(following, criterion, bool(is_still), not total.totals.all())

    def ahead(self, centers: np.ndarray, previous: np.ndarray, momentum: float) -> np.ndarray:
        """Keep each bin at half of what it was, or more, so that a centre stays a distribution."""
        ahead = np.maximum(super().ahead(centers, previous, momentum), centers / 2)
        ahead /= ahead.sum(axis=1, keepdims=True)
        return ahead

    def assigner(self, centers: np.ndarray) -> Assigner:
        return Divergences(centers, self._smoothing).assign
