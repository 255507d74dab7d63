"""The norm-thresholded mean (Catoni 2021): the average of offsets cut down to a common length.

In the sources' symbols `total` is T, `largest` is v, `surprise` is log(1 / delta) and `bias` is rho.
"""

import functools
import math

import numpy as np

from distfrag._methods.statistics.offsets import Offsets, shrinkage


def threshold(n: int, surprise: float, largest: float) -> float:
    """Return the length to which offsets are cut, 1 / lambda."""
    return math.sqrt(1.2 * largest * n / (2 * surprise)) / 4


def clipping_error(length: float, order: float, moment: float) -> float:
    """Bound what is lost by cutting to `length`, from a moment of this order: h_p moment / n^(p/2)."""
    return float((order / (order + 1) / length) ** order * moment / (order + 1))


def radius(n: int, surprise: float, total: float, largest: float, bias: float) -> float:
    """Return the confidence radius from second moments alone, for a centre within `bias` of the mean."""
    total = max(total, largest)
    length = threshold(n, surprise, largest)
    second = total + bias * bias
    main = math.sqrt(4 * total / n) + math.sqrt(2.4 * largest * surprise / n)
    of_spread = clipping_error(length, 1, math.sqrt(second) * math.sqrt(largest))
    of_bias = (
        clipping_error(length, 2, second) * bias * (1 + bias * math.sqrt(0.6 * surprise / (largest * n)))
    )
    return main + of_spread + of_bias


def _cut_sum(length: float, z: np.ndarray, norms: np.ndarray) -> tuple[np.ndarray]:
    return (shrinkage(length, norms) @ z,)


def mean_offset(offsets: Offsets, length: float) -> np.ndarray:
    return np.asarray(offsets.reduce("averaging", functools.partial(_cut_sum, length))[0] / offsets.n)
