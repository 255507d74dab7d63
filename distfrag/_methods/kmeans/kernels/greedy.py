"""The greedy choice of centres among candidates."""

from typing import NamedTuple

import numpy as np

from distfrag._runtime.kernels.jit import inline, lean_kernel


class Offers(NamedTuple):
    """What candidates would do for rows. Those of candidate j are entries `starts[j]` to `starts[j + 1]`."""

    starts: np.ndarray
    rows: np.ndarray
    losses: np.ndarray  # The row's loss if the candidate becomes its centre.
    weights: np.ndarray  # How much the row counts towards this candidate.


@inline
def _gain(offers: Offers, losses: np.ndarray, candidate: int) -> float:
    gain = 0.0
    for entry in range(offers.starts[candidate], offers.starts[candidate + 1]):
        gain += offers.weights[entry] * max(0.0, losses[offers.rows[entry]] - offers.losses[entry])
    return gain


@inline
def _sink(heap: np.ndarray, gains: np.ndarray, place: int) -> None:
    """Restore a heap that has the greatest gain first."""
    while 2 * place + 1 < len(heap):
        child = 2 * place + 1
        if child + 1 < len(heap) and gains[heap[child + 1]] > gains[heap[child]]:
            child += 1
        if gains[heap[child]] <= gains[heap[place]]:
            break
        heap[place], heap[child] = heap[child], heap[place]
        place = child


@lean_kernel
def _choose(
    offers: Offers, losses: np.ndarray, heap: np.ndarray, gains: np.ndarray, chosen: np.ndarray
) -> int:
    for candidate in range(len(heap)):
        gains[candidate] = _gain(offers, losses, candidate)
    for place in range(len(heap) // 2, -1, -1):
        _sink(heap, gains, place)
    count = 0
    while count < len(chosen) and gains[heap[0]] > 0:
        best = heap[0]
        gain = _gain(offers, losses, best)
        if gain == gains[best]:  # Gains only fall, so one that is up to date and on top is the greatest.
            for entry in range(offers.starts[best], offers.starts[best + 1]):
                losses[offers.rows[entry]] = min(losses[offers.rows[entry]], offers.losses[entry])
            chosen[count], count, gain = best, count + 1, 0.0
        gains[best] = gain if gain < gains[best] else 0.0  # Also ends a gain that has overflowed to NaN.
        _sink(heap, gains, 0)
    return count


def choose_greedily(offers: Offers, losses: np.ndarray, count: int) -> np.ndarray:
    """Return up to `count` candidates: each in turn lowers the rows' `losses` most, and by more than 0."""
    n_candidates, chosen = len(offers.starts) - 1, np.empty(count, np.int64)
    return chosen[: _choose(offers, losses.copy(), np.arange(n_candidates), np.empty(n_candidates), chosen)]
