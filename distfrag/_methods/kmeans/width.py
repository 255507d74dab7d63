"""The default width of a robust loss: that of the median row, unless held-out rows speak for a wider one.

Where most rows are background, the median loss is the background's noise, and all else looks like
outliers. The two differ in that centres fitted to real rows also serve other real rows.
"""

import math
from typing import NamedTuple

import numpy as np

from distfrag._methods.kmeans.seeding import (
    greedy_start,
    median_width,
    plain_centers,
    quantile,
    rows_for_clusters,
    settle,
    weighted_draws,
)
from distfrag._methods.kmeans.seeding_sample import SeedingSample
from distfrag._runtime.kernels import portable_math

SAMPLE_VALUES = 16 << 20

_SETTLING_STEPS = 5
_LEAST_FAR_ROWS = 16
_LEAST_FAR_SHARE = 0.002
_WIDENING, _MOST_TRIALS = 4, 8
_MOST_TRIED, _MANY_FAR = 128, 0.1  # Centres, and a share of the rows.
_LANDMARKS = 8
_BACKGROUND_ROWS = 1024
# Changes in the mean log of the loss: of the rows out of reach, and of those within it.
_LEAST_GAIN, _CLEAR_GAIN = 0.04, 0.5
_SLIGHT_HARM, _GRAVE_HARM = 0.06, 0.35


def _thinned(sample: SeedingSample, size: int, rng: np.random.Generator) -> SeedingSample:
    """Return about `size` rows, reweighted, of which half are shared equally among scales of the loss.

    A uniform sample of mostly background would hold too few of the other rows.
    """
    if len(sample) <= size:
        return sample
    losses = sample.nearest(sample.as_centers(weighted_draws(sample.weights, _LANDMARKS, rng)))[1]
    scales = np.where(losses > 0, np.frexp(losses)[1] // 2, -1000)
    _, bands, sizes = np.unique(scales, return_inverse=True, return_counts=True)
    chances = np.minimum(1, size / 2 * (1 / len(sample) + 1 / (len(sizes) * sizes[bands])))
    kept = np.flatnonzero(rng.random(len(sample)) < chances)
    return sample.subset(kept, sample.weights[kept] / chances[kept])


class _Fit(NamedTuple):
    """A width, and the losses of the held-out rows to the centres that it gives."""

    width: float
    losses: np.ndarray


def _has_far_rows(sample: SeedingSample, losses: np.ndarray, width: float) -> bool:
    far = sample.weights[losses > width]
    return len(far) >= _LEAST_FAR_ROWS and far.sum() >= _LEAST_FAR_SHARE * sample.weights.sum()


def _is_background(held: SeedingSample, fit: _Fit) -> bool:
    """Say whether the rows within reach are all one row, but for their brightness and noise of one size."""
    near = np.flatnonzero(fit.losses <= fit.width)[:_BACKGROUND_ROWS]
    if (losses := held.losses_beside_brightness(near)) is None:
        return False
    weights = held.weights[near]
    low, high = quantile(losses, weights, 0.25), quantile(losses, weights, 0.75)
    fitted = quantile(fit.losses[near], weights, 0.75)
    return bool(high <= 1e-12 * fit.losses.max() or high <= min(1.5 * fitted, 3 * low))


def _spread(held: SeedingSample, among: np.ndarray) -> float:
    """Return the mean loss of some rows to one centre."""
    pulls = held.weights * among
    center = held.means(np.zeros(len(held), np.int32), pulls, held.as_centers(np.arange(1)))
    return float(np.average(held.nearest(center)[1][among], weights=pulls[among]))


def _has_structure(held: SeedingSample, k: int, wider: _Fit, far: np.ndarray) -> bool:
    """Say whether the far rows that a wider fit reaches lie much nearer to its centres than to their mean."""
    reached = far & (wider.losses <= wider.width)
    if np.count_nonzero(reached) < _LEAST_FAR_ROWS or not held.weights[reached].any():
        return False
    loss = np.average(wider.losses[reached], weights=held.weights[reached])
    logs = portable_math.log([_spread(held, reached), loss])
    return bool(logs[0] - logs[1] > held.noise_gain(k) + _CLEAR_GAIN)


def _is_better(held: SeedingSample, k: int, wider: _Fit, fit: _Fit) -> bool:
    """Compare the logs of the losses, in which a row's gain does not grow with its distance."""
    far, weights = fit.losses > fit.width, held.weights
    if far.all() or not far.any():
        return bool(far.any())
    # Without a floor, rows that lay exactly on a centre would forbid the slightest move.
    floor = max(quantile(fit.losses, weights, 0.5), 1e-3 * _spread(held, ~far), 1e-9 * fit.width)
    gains = portable_math.log(fit.losses + floor) - portable_math.log(wider.losses + floor)
    far_gain, near_gain = (np.average(gains[rows], weights=weights[rows]) for rows in (far, ~far))
    if far_gain < _LEAST_GAIN:
        # Narrow fits can lie well among real rows, and still ignore many of them.
        is_much = np.average(far, weights=weights) > _MANY_FAR
        return bool(is_much and near_gain > -_SLIGHT_HARM and _has_structure(held, k, wider, far))
    if near_gain > -_SLIGHT_HARM:
        return True
    if k > 1 and far_gain > held.noise_gain(k) and _is_background(held, fit):
        return True
    mean = np.average(gains, weights=weights)
    standard_error = math.sqrt(np.square(weights * (gains - mean)).sum()) / weights.sum()
    return bool(mean > 2 * standard_error and near_gain > -_GRAVE_HARM)


def _best_width(sample: SeedingSample, k: int, narrowest: float, rng: np.random.Generator) -> float:
    """Fit half of the sample at wider and wider widths, until few rows are out of reach."""
    order = rng.permutation(len(sample))
    fitted, held = sample.subset(order[::2]), sample.subset(order[1::2])
    k = max(1, min(k, len(fitted) // 4))

    def fit(width: float) -> _Fit:
        return _Fit(width, held.nearest(greedy_start(fitted, k, width, rng).centers)[1])

    best = last = fit(narrowest)
    for _ in range(_MOST_TRIALS):
        if not _has_far_rows(held, last.losses, last.width):
            break
        far = last.losses > last.width
        last = fit(max(_WIDENING * last.width, quantile(last.losses[far], held.weights[far], 0.1)))
        if _is_better(held, k, last, best):
            best = last
    return best.width


def _piloted_width(sample: SeedingSample, rng: np.random.Generator) -> float | None:
    """Return the width that a few centres on a few rows call for, if it is wider than the median row's."""
    sample = _thinned(sample, rows_for_clusters(_MOST_TRIED), rng)
    losses = greedy_start(sample, _MOST_TRIED, None, rng).losses
    narrowest = median_width(sample, losses)
    if narrowest is None or not _has_far_rows(sample, losses, narrowest):
        return None
    width = _best_width(sample, _MOST_TRIED, narrowest, rng)
    return width if width > narrowest else None


def _needs_trials(sample: SeedingSample, k: int, losses: np.ndarray, width: float) -> bool:
    """Trials with many centres are dear, so after a pilot they are kept for when much is at stake."""
    is_much = np.average(losses > width, weights=sample.weights) > _MANY_FAR
    return _has_far_rows(sample, losses, width) and bool(k <= _MOST_TRIED or is_much)


def _default_start(
    sample: SeedingSample, k: int, rng: np.random.Generator
) -> tuple[np.ndarray, float | None]:
    if k > _MOST_TRIED and (width := _piloted_width(sample, rng)):
        return greedy_start(sample, k, width, rng).centers, width
    steps = max(0, _SETTLING_STEPS - k // 500)  # A start of many centres has taken more of its own.
    start = settle(sample, greedy_start(sample, k, None, rng), None, steps, rng)
    narrowest = median_width(sample, start.losses)
    if narrowest is None or not _needs_trials(sample, k, start.losses, narrowest):
        return start.centers, narrowest
    width = _best_width(sample, k, narrowest, rng)
    return (start if width == narrowest else greedy_start(sample, k, width, rng)).centers, width


def _width_for(sample: SeedingSample, centers: np.ndarray, rng: np.random.Generator) -> float | None:
    """Return the default width for centres that the user chose. They may leave the real rows far away too."""
    k, losses = len(centers), sample.nearest(centers)[1]
    narrowest = median_width(sample, losses)
    if narrowest is None or not _has_far_rows(sample, losses, narrowest):
        return narrowest
    if k > _MOST_TRIED and (width := _piloted_width(sample, rng)):
        return max(width, narrowest)
    return (
        _best_width(sample, k, narrowest, rng) if _needs_trials(sample, k, losses, narrowest) else narrowest
    )


def robust_start(
    sample: SeedingSample, k: int, init: str | np.ndarray, width: float | None, rng: np.random.Generator
) -> tuple[np.ndarray, float | None]:
    """Return the centres that `init` names or gives, and the width: the default, unless one is given.

    The default is None if the centres fit the sample exactly.
    """
    if isinstance(init, str) and init != "robust":
        init = plain_centers(sample, k, init, rng)
    sample = _thinned(sample, max(4000, rows_for_clusters(k)), rng)
    if not isinstance(init, str):
        return init, width or _width_for(sample, init, rng)
    return (greedy_start(sample, k, width, rng).centers, width) if width else _default_start(sample, k, rng)
