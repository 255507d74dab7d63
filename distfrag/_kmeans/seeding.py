"""Starting centres, chosen among a sample that the driver holds."""

import math

import numpy as np

from distfrag._engine.progress import Progress
from distfrag._kernels import cluster_sums, nearest_seeding
from distfrag._kmeans.robust import ShiftedSums
from distfrag._kmeans.search import Search
from distfrag._kmeans.sketching import Basis, for_kernels, rough_centers, sketch_table

ROBUST_CANDIDATES = 32
_WARM_UP_STEPS = 6


def weighted_draws(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw numbers with replacement, in proportion to `weights`, or uniformly if all are zero."""
    cumulative = np.cumsum(weights)
    if not 0 < cumulative[-1] < math.inf:
        return rng.integers(len(weights), size=count)
    return np.minimum(
        np.searchsorted(cumulative, rng.random(count) * cumulative[-1], "right"), len(weights) - 1
    )


class SeedingSample:
    """Rows and weights, sketched so that a candidate centre is compared with few of them."""

    def __init__(self, rows: np.ndarray, weights: np.ndarray | None, basis: Basis) -> None:
        self.rows, self.basis = for_kernels(rows), basis
        self.weights = np.ones(len(rows)) if weights is None else weights
        self._is_weighted = weights is not None
        self._state = basis.new_state(self.rows)
        self._found, self._found_squared = np.empty((2, 0), np.int32), np.empty(0)

    def median(self, values: np.ndarray, among: np.ndarray | slice = slice(None)) -> float:
        if not self._is_weighted:
            return float(np.median(values[among]))
        return float(np.quantile(values[among], 0.5, weights=self.weights[among], method="inverted_cdf"))

    def sigma(self, squared: np.ndarray) -> float | None:
        """Return the default scale: sigma^2 = 4 median of the positive squared distances, if any."""
        positive = squared > 0
        return 2 * math.sqrt(self.median(squared, positive)) if positive.any() else None

    def closer(
        self, candidates: np.ndarray, squared: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the rows, candidates and squared distances of the pairs nearer than the row's `squared`."""
        state, capacity = self._state, len(candidates) * len(self.rows)
        if len(self._found_squared) < capacity:
            self._found, self._found_squared = np.empty((2, capacity), np.int32), np.empty(capacity)
        rough = rough_centers(self.rows[candidates], self.rows.dtype, self.basis.scale)
        table, slack = (
            sketch_table(state.pairs[candidates].view(np.int16)),
            float(state.slack[candidates].max()),
        )
        count = nearest_seeding.find_closer(
            self.rows, state, squared, rough, table, slack, self._found, self._found_squared
        )
        return self._found[0, :count], self._found[1, :count], self._found_squared[:count]

    def two_nearest(
        self, rows: np.ndarray, centers: np.ndarray, absent: int, labels: np.ndarray, squared: np.ndarray
    ) -> None:
        rough = rough_centers(self.rows[centers], self.rows.dtype, self.basis.scale)
        nearest_seeding.find_two_nearest(self.rows, self._state.squares, rows, rough, absent, labels, squared)


def random_rows(sample: SeedingSample, k: int, rng: np.random.Generator) -> np.ndarray:
    n = len(sample.rows)
    return sample.rows[rng.choice(n, k, replace=k > n, p=sample.weights / sample.weights.sum())]


def kmeans_plusplus(sample: SeedingSample, k: int, rng: np.random.Generator) -> np.ndarray:
    """Greedy k-means++ (Arthur and Vassilvitskii 2007), with as many trials as scikit-learn makes."""
    squared = np.full(len(sample.rows), np.inf)
    chosen: list[int] = []
    with Progress("seeding", k, "centres", minor=True) as progress:
        for _ in range(k):
            odds, trials = (sample.weights * squared, 2 + int(math.log(k))) if chosen else (sample.weights, 1)
            candidates = weighted_draws(odds, trials, rng)
            rows, which, closer = sample.closer(candidates, squared)
            best = np.bincount(which, sample.weights[rows] * (squared[rows] - closer), trials).argmax()
            won = np.flatnonzero(which == best)
            squared[rows[won]] = closer[won]
            chosen.append(candidates[best])
            progress.advance()
    return sample.rows[chosen]


class _RobustSeeding:
    """Centres in k + 1 places, one of them free, and each row's two nearest."""

    def __init__(self, sample: SeedingSample, k: int, sigma: float | None, rng: np.random.Generator) -> None:
        n = len(sample.rows)
        self._sample, self._sigma, self._rng = sample, sigma, rng
        self._labels, self._squared = np.full((2, n), -1), np.full((2, n), np.inf)
        candidates = weighted_draws(sample.weights, ROBUST_CANDIDATES, rng)
        rows, which, closer = sample.closer(candidates, self._squared[0])
        squared = np.full((len(candidates), n), np.inf)
        squared[which, rows] = closer
        first = int(np.argmin([sample.median(each) for each in squared]))
        self.centers = np.full(k + 1, candidates[first])
        self._labels[0], self._squared[0] = 0, squared[first]

    def add(self, place: int) -> float:
        """Of rows drawn by their loss, add the one that lowers the criterion most. Return 2 sigma^2."""
        sample, labels, squared = self._sample, self._labels, self._squared
        width = 2 * (self._sigma or sample.sigma(squared[0]) or 1.0) ** 2
        losses = -np.expm1(squared[0] / -width)
        candidates = weighted_draws(sample.weights * losses, ROBUST_CANDIDATES, self._rng)
        rows, which, closer = sample.closer(candidates, squared[0])
        gains = sample.weights[rows] * (losses[rows] + np.expm1(closer / -width))
        best = np.bincount(which, gains, len(candidates)).argmax()
        self.centers[place] = candidates[best]

        rows, _, closer = sample.closer(candidates[best : best + 1], squared[1])
        labels[1, rows], squared[1, rows] = place, closer
        won = rows[closer < squared[0, rows]]
        labels[:, won], squared[:, won] = labels[::-1, won], squared[::-1, won]
        return width

    def drop(self, width: float) -> int:
        """Remove the centre whose loss raises the criterion least, and return its place."""
        nearest_weight, second_weight = np.exp(self._squared / -width)
        rises = self._sample.weights * (nearest_weight - second_weight)
        place = int(np.bincount(self._labels[0], rises, len(self.centers)).argmin())
        orphans = np.flatnonzero((self._labels == place).any(axis=0))
        self._sample.two_nearest(orphans, self.centers, place, self._labels, self._squared)
        return place


def robust_rows(sample: SeedingSample, k: int, sigma: float | None, rng: np.random.Generator) -> np.ndarray:
    """Add k centres greedily under the bounded loss, where a lone outlier counts little; then swap k."""
    seeding, free = _RobustSeeding(sample, k, sigma, rng), k
    with Progress("seeding", 2 * k - 1, "rounds", minor=True) as progress:
        for place in range(1, k):
            seeding.add(place)
            progress.advance()
        for _ in range(k):
            free = seeding.drop(seeding.add(free))
            progress.advance()
    return sample.rows[np.delete(seeding.centers, free)]


def settle_sigma(
    sample: SeedingSample, centers: np.ndarray, *, move: bool
) -> tuple[np.ndarray, float | None]:
    """Return centres and the default sigma; if they may `move`, after a few steps that refresh it."""
    for _ in range(_WARM_UP_STEPS if move else 1):
        labels, squared = Search(centers, sample.rows.dtype, sample.basis)(sample.rows)
        # A mean of equal floats can miss them by rounding, which is no scale.
        squared[squared <= 1e-26 * np.einsum("ij,ij->i", centers, centers)[labels]] = 0
        sigma = sample.sigma(squared)
        if sigma is None or not move:
            break
        total = ShiftedSums.empty(2 * sigma**2, *centers.shape)
        weights = total.weigh(labels, squared, sample.weights)
        cluster_sums.add_rows(sample.rows, labels, weights, total.sums, total.totals)
        cluster_sums.average(total.sums, total.totals, centers, centers)
    return centers, sigma
