"""A vocabulary: how windows are normalised and whitened, and the words that they are compared with.

The recipe is that of Coates, Lee and Ng (2011).
"""

import functools
import math
from dataclasses import dataclass
from typing import Annotated, Literal, Self

import numpy as np

from distfrag._data.rows.whitening import DAMPING, FLOOR_SHARE, whitening_of
from distfrag._encoders.fitting import fit_quietly
from distfrag._encoders.parts import Stored
from distfrag._encoders.shades import LARGEST_SHADE
from distfrag._encoders.words.kernels.windows import (
    BANK,
    RUN,
    Filters,
    add_word_scores,
    nearest_words,
    window_variances,
)
from distfrag._methods.kmeans.estimators import KMeans
from distfrag._methods.kmeans.robust_estimator import RobustKMeans
from distfrag._runtime.kernels.buffers import aligned_copy

Centering = Literal["window", "channel", "none"]


def _pack(weights: np.ndarray, shifts: np.ndarray, groups: int) -> Filters:
    """Round filters (n, size, size, channel) to integers that add up to 0 within each group of channels."""
    n, size = weights.shape[:2]
    weights = weights.reshape(n, -1, groups or 1)
    if groups:
        weights = weights - weights.mean(axis=1, keepdims=True)
    # No product may pass int32, whatever the window. Rounding moves a tap by at most 1.
    room = 2**31 / LARGEST_SHADE - weights[0].size - 1
    step = max(np.abs(weights).sum(axis=(1, 2)).max() / room, np.abs(weights).max() / 32000) or 1.0
    taps = np.diff(np.rint(np.cumsum(weights / step, axis=1)), axis=1, prepend=0).reshape(n, size, -1)
    taps = np.pad(taps, ((0, 0), (0, 0), (0, taps.shape[2] % 2)))
    banks = taps.reshape(n // BANK, BANK, size, -1, 2).transpose(0, 2, 3, 1, 4)
    return Filters(aligned_copy(banks, np.int16), np.float32(step), aligned_copy(shifts, np.float32))


def _with_spare_value(shades: np.ndarray) -> np.ndarray:
    """Copy shades so that the kernels may read one value past their end."""
    copy = np.zeros(shades.size + 1, np.int16)[:-1].reshape(shades.shape)
    copy[...] = shades
    return copy


def _groups(centering: Centering, n_channels: int) -> int:
    """Return how many means are taken from a window."""
    return {"window": 1, "channel": n_channels, "none": 0}[centering]


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Words for square windows of shades.

    A window loses its mean, as `centering` says, and is divided by sqrt(variance + floor), or by
    sqrt(floor) unless `by_contrast`. It is whitened as ``(x - mean) @ whitening``, and compared with
    `centers`. Arrays of shades are (n, y, x, channel), and a window's result lies at its top left corner.
    """

    size: Annotated[int, Stored("size")]
    centering: Annotated[Centering, Stored("centering")]
    by_contrast: Annotated[bool, Stored("by_contrast")]
    floor: Annotated[float, Stored("floor")]
    mean: Annotated[np.ndarray, Stored("mean")]
    whitening: Annotated[np.ndarray, Stored("whitening")]
    centers: Annotated[np.ndarray, Stored("centers")]

    @classmethod
    def learn(
        cls,
        windows: np.ndarray,
        kmeans: KMeans | RobustKMeans,
        centering: Centering,
        *,
        by_contrast: bool = False,
        damping: float = DAMPING,
    ) -> Self:
        """Whiten windows (n, size, size, channel) and cluster them with an unfitted k-means."""
        groups = _groups(centering, windows.shape[3])
        values = windows.reshape(len(windows), -1, groups or 1).astype(float)
        if groups:
            values -= values.mean(axis=1, keepdims=True)
        rows = values.reshape(len(windows), -1)
        variances = np.einsum("ij,ij->i", rows, rows)[:, None] / rows.shape[1]
        floor = max(1.0, float(variances.mean()) * (FLOOR_SHARE if by_contrast else 1))
        rows /= np.sqrt(variances + floor if by_contrast else floor)
        mean = rows.mean(axis=0)
        rows -= mean
        whitening = whitening_of(rows, damping)
        whitened = rows.astype(np.float32) @ whitening.astype(np.float32)
        centers = fit_quietly(kmeans, whitened).cluster_centers_
        return cls(windows.shape[1], centering, by_contrast, floor, mean, whitening, centers)

    @property
    def n_words(self) -> int:
        return len(self.centers)

    @property
    def n_channels(self) -> int:
        return len(self.mean) // self.size**2

    def pictures(self) -> np.ndarray:
        """Return the words (k, size, size, channel) as normalised windows, with the whitening undone."""
        rows = np.linalg.solve(self.whitening.T, self.centers.T).T + self.mean
        return rows.reshape(-1, self.size, self.size, self.n_channels)

    @functools.cached_property
    def score_units(self) -> float:
        """How many of the kernels' whole numbers make a distance of 1, without overflow in their sums."""
        farthest = 4 * math.sqrt(len(self.mean)) * np.abs(self.whitening).sum(axis=0).max()
        return 2.0 ** math.floor(math.log2(2**31 / farthest / (max(RUN, self.n_words) + BANK)))

    @functools.cached_property
    def _filters(self) -> tuple[Filters, Filters]:
        shape, groups = (-1, self.size, self.size, self.n_channels), _groups(self.centering, self.n_channels)
        whitening, centers = self.score_units * self.whitening, self.score_units * self.centers
        axes = np.pad(whitening.T, ((0, -len(self.mean) % BANK), (0, 0)))
        centers = np.concatenate([centers, centers[:1].repeat(-self.n_words % BANK, axis=0)])
        # Not a matrix product, which rounds differently on different processors.
        words = np.array([-2 * (whitening * center).sum(axis=1) for center in centers])
        word_shifts = np.square(centers).sum(axis=1) - (words * self.mean).sum(axis=1)
        return (
            _pack(axes.reshape(shape), -(axes * self.mean).sum(axis=1), groups),
            _pack(words.reshape(shape), word_shifts, groups),
        )

    def _corners(self, shades: np.ndarray) -> tuple[int, ...]:
        return len(shades), *(max(0, length - self.size + 1) for length in shades.shape[1:3])

    def variances(self, shades: np.ndarray) -> np.ndarray:
        variances = np.empty(self._corners(shades), np.float32)
        if variances.size:
            groups = _groups(self.centering, self.n_channels)
            window_variances(np.ascontiguousarray(shades), self.size, groups, variances)
        return variances

    def _gains(self, shades: np.ndarray, variances: np.ndarray | None) -> np.ndarray:
        if not self.by_contrast:
            return np.full(self._corners(shades), 1 / math.sqrt(self.floor), np.float32)
        spreads = (self.variances(shades) if variances is None else variances) + np.float32(self.floor)
        return np.reciprocal(np.sqrt(spreads, out=spreads), out=spreads)

    def nearest(self, shades: np.ndarray, variances: np.ndarray | None = None) -> np.ndarray:
        """Return each window's word. Pass the windows' `variances` if they are at hand."""
        gains = self._gains(shades, variances)
        words, unwanted = np.empty(gains.shape, np.int16), np.empty((0, 0, 0), np.float32)
        nearest_words(_with_spare_value(shades), gains, *self._filters, words, unwanted)
        return words

    def distances(self, shades: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each window's word, and its distance from it."""
        gains = self._gains(shades, None)
        words, squares = np.empty(gains.shape, np.int16), np.empty(gains.shape, np.float32)
        nearest_words(_with_spare_value(shades), gains, *self._filters, words, squares)
        return words, np.sqrt(squares, out=squares) / np.float32(self.score_units)

    @functools.cached_property
    def _flat_scores(self) -> np.ndarray:
        window = _with_spare_value(np.zeros((1, self.size, self.size, self.n_channels)))
        totals, nothing = np.zeros((1, self.n_words + 1), np.int64), np.zeros(self.n_words, np.int64)
        add_word_scores(window, np.ones((1, 1, 1), np.float32), *self._filters, nothing, (0, 1, 0, 1), totals)
        return totals[0, :-1]

    def score_sums(
        self, shades: np.ndarray, usable: np.ndarray | None, boxes: list[tuple[int, int, int, int]]
    ) -> np.ndarray:
        """Add up max(0, mean distance - distance) over the `usable` windows in each box, in `score_units`.

        A box is (top, bottom, left, right). The result is (box, n, words + 1): last come the counts.
        """
        variances = self.variances(shades)
        gains = self._gains(shades, variances)
        gains *= variances > 0
        if usable is not None:
            gains[~usable] = -1
        shades, totals = (
            _with_spare_value(shades),
            np.zeros((len(boxes), len(shades), self.n_words + 1), np.int64),
        )
        for (top, bottom, left, right), sums in zip(boxes, totals, strict=True):
            if top < bottom and left < right:
                add_word_scores(
                    shades, gains, *self._filters, self._flat_scores, (top, bottom, left, right), sums
                )
        return totals
