"""The robust loss of a `width`, width (1 - exp(-loss / width)). An infinite one gives the plain loss."""

import numpy as np

from distfrag._methods.kmeans.kernels.cluster_sums import lower_least
from distfrag._runtime.kernels.jit import inline, kernel
from distfrag._runtime.kernels.portable_math import split_exp


@inline
def bound(loss: float, width: float) -> float:
    power, excess = split_exp(loss / -width)
    return loss if width == np.inf else -width * ((power - 1) + power * excess)


@kernel
def bounded(losses: np.ndarray, width: float) -> np.ndarray:
    results = np.empty(len(losses))
    for i in range(len(losses)):
        results[i] = bound(losses[i], width)
    return results


@kernel
def pulls_of(labels: np.ndarray, losses: np.ndarray, weights: np.ndarray, width: float, k: int) -> np.ndarray:
    """Return the rows' weights, relative to their cluster's nearest row so that they cannot all vanish."""
    if width == np.inf:
        return weights
    least, pulls = np.full(k, np.inf), np.empty(len(labels))
    lower_least(labels, losses, weights, least)
    for i in range(len(labels)):
        pulls[i] = least[np.uint32(labels[i])]
    for i in range(len(labels)):  # Apart, so that it is vectorised.
        power, excess = split_exp((pulls[i] - losses[i]) / width)
        pulls[i] = weights[i] * (power + power * excess)
    return pulls
