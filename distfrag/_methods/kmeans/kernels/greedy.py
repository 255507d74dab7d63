"""The greedy choice of centres among candidates."""

from typing import NamedTuple

import numpy as np

from distfrag._methods.kmeans.kernels.losses import bound
from distfrag._runtime.kernels.groups import Groups
from distfrag._runtime.kernels.jit import inline, kernel, lean_kernel

OWN_EVIDENCE = 1e-6  # Under a robust loss a row's gain from its own centre only breaks ties.
_MOST_JUDGES = 8192  # Of one cell.


class Offers(NamedTuple):
    """What candidates would do for rows. Those of candidate j are entries `starts[j]` to `starts[j + 1]`."""

    starts: np.ndarray
    rows: np.ndarray
    losses: np.ndarray  # The row's loss if the candidate becomes its centre.
    weights: np.ndarray  # How much the row counts towards this candidate.


class Trial(NamedTuple):
    """Candidates, and the rows of their cell that judge them. Each judge stands for `weights` of rows."""

    candidates: np.ndarray
    judges: np.ndarray
    weights: np.ndarray


@kernel
def draw_judges(
    cells: Groups, is_candidate: np.ndarray, chances: np.ndarray, luck: np.ndarray, weights: np.ndarray
) -> tuple[Groups, Groups, np.ndarray]:
    """Return each cell's candidates and judges, and the weights of these. `luck` is uniform from 0 to 1."""
    candidates = Groups(np.empty_like(cells.members), np.zeros_like(cells.starts))
    judges = Groups(np.empty_like(cells.members), np.zeros_like(cells.starts))
    shares = np.empty(len(luck))
    n_candidates = n_judges = 0
    for cell in range(len(cells.starts) - 1):
        rows, expected = cells.members[cells.starts[cell] : cells.starts[cell + 1]], 0.0
        for i in rows:
            expected += chances[i]
        for i in rows:
            chance = chances[i] / max(1, expected / _MOST_JUDGES)
            candidates.members[n_candidates], judges.members[n_judges] = i, i
            shares[n_judges] = weights[i] / chance
            n_candidates, n_judges = n_candidates + is_candidate[i], n_judges + (luck[i] < chance)
        candidates.starts[cell + 1], judges.starts[cell + 1] = n_candidates, n_judges
    return candidates, judges, shares


@kernel
def list_offers(
    trial: Trial, table: np.ndarray, held: np.ndarray, own_weights: np.ndarray, width: float
) -> Offers:
    """List the judges whose loss to a candidate, in `table`, is below the loss that they have `held` so far.

    A candidate's own row comes first. It counts once and exactly, whether or not it was drawn as a judge.
    """
    count, sizes = len(trial.candidates), np.ones(len(trial.candidates), np.int32)
    limits = np.empty(len(trial.judges), table.dtype)
    for at, judge in enumerate(trial.judges):
        limits[at] = held[judge]
    for at in range(len(limits)):
        for j in range(count):
            sizes[j] += table[at, j] < limits[at]
    starts = np.zeros(count + 1, np.int64)
    for j in range(count):
        starts[j + 1] = starts[j] + sizes[j]
    rows, losses, weights = np.empty(starts[-1], np.int64), np.zeros(starts[-1]), np.empty(starts[-1])
    for j in range(count):
        rows[starts[j]], weights[starts[j]] = trial.candidates[j], own_weights[trial.candidates[j]]
    places, gainers = starts + 1, np.empty(count + 1, np.uint32)
    for at in range(len(limits)):
        judge, n_gainers = trial.judges[at], 0
        for j in range(count):
            gainers[np.uint32(n_gainers)] = j
            n_gainers += table[at, j] < limits[at]
        for j in gainers[:n_gainers]:
            place, places[j] = np.uint64(places[j]), places[j] + 1
            rows[place], losses[place] = judge, table[at, j]
            weights[place] = 0 if judge == trial.candidates[j] else trial.weights[at]
    for entry in range(len(losses)):
        losses[entry] = bound(losses[entry], width)
    return Offers(starts, rows, losses, weights)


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
