"""The sums of a robust step, and its criterion."""

from typing import NamedTuple

import numpy as np

from distfrag._methods.kmeans.kernels import cluster_sums, step_sums
from distfrag._methods.kmeans.kernels.step_sums import NEGLIGIBLE, SAFE_WIDTHS
from distfrag._runtime.kernels import portable_math
from distfrag._runtime.kernels.buffers import aligned_copy, aligned_zeros
from distfrag._runtime.kernels.jit import typed_by


class ShiftedSums(NamedTuple):
    """Weighted sums by cluster. Weights are relative to that of the `least` loss, so none underflows.

    `width` is the loss at which a weight falls to 1/e: 2 sigma^2 for squared distances.
    """

    width: float
    least: np.ndarray
    sums: np.ndarray
    totals: np.ndarray
    plain: np.ndarray  # (k, 2) the sample weights' sums, and their parts that the robust weights take away.

    @classmethod
    def empty(cls, width: float, k: int, d: int) -> "ShiftedSums":
        return cls(width, np.full(k, np.inf), aligned_zeros((k, d)), np.zeros(k), np.zeros((k, 2)))

    def _fading(self, least: np.ndarray) -> np.ndarray:
        gap = np.subtract(least, self.least, out=np.zeros(len(least)), where=np.isfinite(self.least))
        return portable_math.exp(gap / self.width) if gap.any() else gap + 1

    def weigh(self, labels: np.ndarray, losses: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Make room for new rows, in place, and return the weights with which to add them."""
        least = self.least.copy()
        cluster_sums.lower_least(labels, losses, weights, least)
        least[least < SAFE_WIDTHS * self.width] = 0
        fading = self._fading(least)
        faded = np.flatnonzero(fading < 1)
        self.sums[faded] *= fading[faded, None]
        self.totals[:] *= fading
        self.least[:] = least
        self.plain[0] += weights.sum(), -(weights * portable_math.expm1(losses / -self.width)).sum()
        exponents = np.minimum(least[labels] - losses, 0) / self.width
        return np.where(exponents > -NEGLIGIBLE, weights * portable_math.exp(exponents), 0)

    def absorbed(self, other: "ShiftedSums") -> "ShiftedSums":
        """Add the sums of later rows, in place."""
        typed_by(None, step_sums.absorb, self, other, 0, len(self.sums))
        return self

    def merged(self, other: "ShiftedSums") -> "ShiftedSums":
        return self._copy().absorbed(other._copy())

    def _copy(self) -> "ShiftedSums":
        """Arrays that have travelled may be read-only or unaligned, for which numba would compile again."""
        return ShiftedSums(self.width, *map(aligned_copy, self[1:]))

    def criterion(self) -> float:
        """Return -width * log(average weight), by whichever route keeps its digits."""
        total, lost = self.plain.sum(axis=0)
        if lost < total / 2:
            return -self.width * portable_math.log1p(-lost / total)
        used = self.totals > 0
        logs = portable_math.log(self.totals[used] / total) - self.least[used] / self.width
        summed = portable_math.exp(logs - logs.max()).sum(keepdims=True)
        return float(-self.width * (logs.max() + portable_math.log(summed)[0]))
