"""Dropping the centres of a start that are least needed."""

from typing import NamedTuple

import numpy as np

from distfrag._methods.kmeans.kernels.greedy import OWN_EVIDENCE
from distfrag._methods.kmeans.kernels.losses import bound
from distfrag._neighbours.kernels.tables import TwoNearest
from distfrag._runtime.kernels.jit import kernel

_DEARER = 2


class Prices(NamedTuple):
    costs: np.ndarray  # By how much the rows' loss would rise without each centre.
    heirs: np.ndarray  # The second centre of the row nearest to it.


@kernel
def price_centers(found: TwoNearest, losses: np.ndarray, weights: np.ndarray, width: float, k: int) -> Prices:
    """`losses` are what counts as each row's loss to its own centre."""
    costs, heirs, least, rises = np.zeros(k), np.arange(k), np.full(k, np.inf), np.empty(len(losses))
    for i in range(len(losses)):
        second = bound(found.second_losses[i], width)
        rises[i] = second - bound(losses[i], width) + (OWN_EVIDENCE * second if width < np.inf else 0)
    for i, j in enumerate(found.labels):
        costs[j] += weights[i] * rises[i]
        if weights[i] > 0 and found.losses[i] <= least[j]:
            least[j], heirs[j] = found.losses[i], found.second_labels[i]
    return Prices(costs, heirs)


@kernel
def drop_cheapest(
    found: TwoNearest, prices: Prices, order: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Drop up to `count` centres, in `order`, but none that inherits from another.

    Return a mask of those that are kept, and the rows' labels among these and their losses.
    """
    costs, heirs = prices
    is_kept, inherits = np.ones(len(costs), np.bool_), np.zeros(len(costs), np.bool_)
    dearest = _DEARER * costs[order[count - 1]]  # Where cheap ones block each other, no dear one may go.
    for j in order:
        if count and costs[j] <= dearest and not inherits[j] and is_kept[heirs[j]]:
            is_kept[j], inherits[heirs[j]], count = False, True, count - 1
    numbers, n_kept = np.empty(len(costs), np.int32), 0
    for j in range(len(costs)):
        n_kept += is_kept[j]
        numbers[j] = max(0, n_kept - 1)
    labels, losses = np.empty_like(found.labels), found.losses.copy()
    for i, j in enumerate(found.labels):
        if not is_kept[j]:
            # A row that was alone in its cell has no second, and pulls nothing until a search finds it one.
            j = found.second_labels[i] if is_kept[found.second_labels[i]] else heirs[j]
            losses[i] = min(found.second_losses[i], 1e300)
        labels[i] = numbers[j]
    return is_kept, labels, losses
