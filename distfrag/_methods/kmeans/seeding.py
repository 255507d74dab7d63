"""Starting centres: greedy k-means++ in rounds, to more than k, and then the least useful are dropped.

A `width` is that of the robust loss, width (1 - exp(-loss / width)). An infinite one gives the plain loss.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from distfrag._methods.kmeans.held_out import without_own_pull
from distfrag._methods.kmeans.kernels import cluster_sums
from distfrag._methods.kmeans.kernels.greedy import Offers, Trial, choose_greedily, list_offers
from distfrag._methods.kmeans.seeding_sample import Cell, SeedingSample
from distfrag._neighbours.kernels.tables import TwoNearest
from distfrag._runtime.kernels import portable_math
from distfrag._runtime.passes.threads import kept_thread_count, map_on_threads, pieces, split_by
from distfrag._runtime.progress import Progress

LEAST_CANDIDATES = 48
LARGEST_CELL = 192  # In centres. Up to so many, every row is compared with all of them.
CANDIDATES_AT_ONCE = 256

_CELL_CENTERS = 64
_MOST_SEARCHED = 512  # Among so many centres, the search for the nearest alone is quicker than cells.
_CANDIDATES_EACH = 6  # For each centre that a round adds.
_JUDGES_EACH, _LEAST_JUDGES = 24, 2048  # The rows that measure the candidates' gains, for each centre.
_MOST_JUDGES = 8192  # Of one batch of candidates.
_FIRST_JUDGES = 256
_OWN_EVIDENCE = 1e-6  # Under a robust loss a row's gain from its own centre only breaks ties.
_DROPPING_ROUNDS, _DEARER = 3, 2


class Start(NamedTuple):
    """Centres, with the labels and losses of the sample's rows."""

    centers: np.ndarray
    labels: np.ndarray
    losses: np.ndarray


def default_sample_size(k: int, n_values: int, most_values: int) -> int:
    """Return 65,536 rows or as many as hold `most_values`, unless the clusters need more."""
    return max(rows_for_clusters(k), min(1 << 16, most_values // n_values))


def rows_for_clusters(k: int) -> int:
    return max(2000, min(50 * k, 200_000), 16 * k)


def quantile(values: np.ndarray, weights: np.ndarray, share: float) -> float:
    if weights.min() == weights.max():
        return float(np.quantile(values, share))
    order = np.argsort(values, kind="stable")
    cumulative = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(cumulative, share * cumulative[-1])]])


def median_width(sample: SeedingSample, losses: np.ndarray) -> float | None:
    """Return the width that suits the median row, or None if all rows lie on centres."""
    positive = losses > 0
    if not positive.any():
        return None
    # Where most rows are repeats, outliers may be most of the others, so lean to the low side.
    typical = quantile(losses, sample.weights, 0.5) or quantile(
        losses[positive], sample.weights[positive], 0.1
    )
    return sample.width_in_medians * typical


def bounded(losses: np.ndarray, width: float) -> np.ndarray:
    return losses if width == math.inf else -width * portable_math.expm1(losses / -width)


def weighted_draws(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw numbers with replacement, in proportion to `weights`, or uniformly if all are zero."""
    cumulative = np.cumsum(weights)
    if not 0 < cumulative[-1] < math.inf:
        return rng.integers(len(weights), size=count)
    return np.minimum(
        np.searchsorted(cumulative, rng.random(count) * cumulative[-1], "right"), len(weights) - 1
    )


def random_centers(sample: SeedingSample, k: int, rng: np.random.Generator) -> np.ndarray:
    n = len(sample)
    return sample.as_centers(rng.choice(n, k, replace=k > n, p=sample.weights / sample.weights.sum()))


def _groups(points: SeedingSample, rng: np.random.Generator) -> list[np.ndarray]:
    """Cluster points into groups of LARGEST_CELL at most."""
    wanted = len(points) // _CELL_CENTERS
    is_last = wanted <= points.most_pivots
    pivots = random_centers(points, wanted if is_last else math.isqrt(wanted), rng)
    for _ in range(2):
        pivots = points.means(points.nearest(pivots)[0], points.weights, pivots)
    groups = []
    for group in filter(len, split_by(points.nearest(pivots)[0], len(pivots))):
        if is_last or not LARGEST_CELL < len(group) < len(points):
            groups += np.array_split(group, -(-len(group) // LARGEST_CELL))
        else:
            groups += [group[part] for part in _groups(points.subset(group), rng)]
    return groups


def _cells(sample: SeedingSample, start: Start, rng: np.random.Generator) -> list[Cell]:
    """Cluster the centres, anew each time so that no border lasts. Rows go where their centres go."""
    k = len(start.centers)
    if k <= LARGEST_CELL:
        return [Cell(np.arange(len(sample)), np.arange(k))]
    groups = _groups(sample.of_centers(start.centers), rng)
    homes = np.empty(k, np.int64)
    for number, group in enumerate(groups):
        homes[group] = number
    return list(map(Cell, split_by(homes[start.labels], len(groups)), groups))


def _table(sample: SeedingSample, rows: np.ndarray, centers: np.ndarray) -> np.ndarray:
    step, shares = sample.piece_rows(len(centers)), sample.shared([Cell(rows, np.arange(len(centers)))])
    parts = [part for share in shares for part in pieces(share.rows, step)] or [rows]
    tables = map_on_threads(sample.table_to(centers), parts)
    return np.concatenate(tables) if len(tables) > 1 else tables[0]


def _offers(
    sample: SeedingSample, losses: np.ndarray, width: float, own_share: float, trial: Trial
) -> Offers:
    table = _table(sample, trial.judges, sample.as_centers(trial.candidates))
    limits = losses[trial.judges].astype(table.dtype)
    offers = list_offers(trial, table, limits, own_share * sample.weights[trial.candidates])
    return offers._replace(losses=bounded(offers.losses, width))


def _best_additions(
    sample: SeedingSample,
    start: Start,
    count: int,
    width: float,
    rng: np.random.Generator,
    among: np.ndarray | None = None,
) -> np.ndarray:
    """Draw candidates in proportion to their loss, and return up to `count` that lower the total most.

    `among` is a mask of the rows to draw from.
    """
    n, losses = len(sample), bounded(start.losses, width)
    odds = sample.weights * losses * (1 if among is None else among)
    if not 0 < odds.sum() < math.inf:
        return np.empty(0, np.int64)
    if width < math.inf and among is None:
        # Outliers have the greatest losses, so half of the draws go to rows within reach.
        within = odds * (1 - losses / width)
        odds = odds / odds.sum() + within / (within.sum() or 1)
    is_candidate = np.zeros(n, bool)
    is_candidate[weighted_draws(odds, max(LEAST_CANDIDATES, _CANDIDATES_EACH * count), rng)] = True
    n_judges = max(_LEAST_JUDGES, _JUDGES_EACH * (len(start.centers) + count))
    chances, luck = np.minimum(1, n_judges * (odds / odds.sum() + 1 / (4 * n))), rng.random(n)
    trials = []
    for cell in _cells(sample, start, rng):
        thinned = chances[cell.rows] / max(1, chances[cell.rows].sum() / _MOST_JUDGES)
        drawn = luck[cell.rows] < thinned
        judges, weights = cell.rows[drawn], sample.weights[cell.rows[drawn]] / thinned[drawn]
        batches = pieces(cell.rows[is_candidate[cell.rows]], CANDIDATES_AT_ONCE)
        trials += [Trial(candidates, judges, weights) for candidates in batches]
    own_share = 1 if width == math.inf else _OWN_EVIDENCE if among is None else 0
    offer = functools.partial(_offers, sample, start.losses, width, own_share)
    if len(trials) < 2 * kept_thread_count():  # The threads share each table instead.
        parts = list(map(offer, trials))
    else:
        parts = map_on_threads(offer, trials, lambda trial: len(trial.candidates) * len(trial.judges))
    offers = Offers(
        starts=np.cumsum(np.concatenate([[0], *(np.diff(part.starts) for part in parts)])),
        rows=np.concatenate([part.rows for part in parts]),
        losses=np.concatenate([part.losses for part in parts]),
        weights=np.concatenate([part.weights for part in parts]),
    )
    return np.concatenate([trial.candidates for trial in trials])[choose_greedily(offers, losses, count)]


def _first_center(sample: SeedingSample, rng: np.random.Generator) -> Start:
    """Of some random rows, take the one whose median loss is least, which no outlier's is."""
    candidates = sample.as_centers(weighted_draws(sample.weights, LEAST_CANDIDATES, rng))
    table = _table(sample, weighted_draws(sample.weights, _FIRST_JUDGES, rng), candidates)[
        :, : len(candidates)
    ]
    centers = candidates[
        [np.sort(table.T)[:, _FIRST_JUDGES // 2 - 1 : _FIRST_JUDGES // 2 + 1].sum(axis=1).argmin()]
    ]
    return Start(centers, *sample.nearest(centers))


def _with_centers_on(
    sample: SeedingSample, start: Start, rows: np.ndarray, rng: np.random.Generator
) -> Start:
    added = sample.as_centers(rows)
    if len(rows) <= sample.most_searched:
        labels, losses = sample.nearest(added)
    else:
        numbers = np.full(len(sample), -1)
        numbers[rows] = np.arange(len(rows))
        cells = (
            Cell(cell.rows, (own := numbers[cell.rows])[own >= 0]) for cell in _cells(sample, start, rng)
        )
        labels, losses = sample.two_nearest(added, [cell for cell in cells if len(cell.centers)])[:2]
    labels = np.where(losses < start.losses, labels + len(start.centers), start.labels)
    return Start(np.vstack([start.centers, added]), labels, np.minimum(losses, start.losses))


def _grow(sample: SeedingSample, k: int, size: int, width: float | None, rng: np.random.Generator) -> Start:
    """Return from k to `size` centres that lie on rows. Rounds add fewer as they near k."""
    start = _first_center(sample, rng)
    with Progress("seeding", size, "centres", minor=True) as progress:
        progress.advance()
        while (held := len(start.centers)) < size:
            count = min(size - held, 3 * held if 8 * held <= k else held if 3 * held <= k else -(-k // 3))
            rows = _best_additions(
                sample, start, count, width or median_width(sample, start.losses) or 1, rng
            )
            if not len(rows):  # Every row lies on a centre.
                spare = np.repeat(start.centers[:1], max(0, k - held), axis=0)
                return start._replace(centers=np.vstack([start.centers, spare]))
            start = _with_centers_on(sample, start, rows, rng)
            progress.advance(len(rows))
    return start


def _pulls(sample: SeedingSample, labels: np.ndarray, losses: np.ndarray, width: float) -> np.ndarray:
    """Return the rows' weights, relative to their cluster's nearest row so that they cannot all vanish."""
    if width == math.inf:
        return sample.weights
    least = np.full(labels.max() + 1, np.inf)
    cluster_sums.lower_least(labels, losses, sample.weights, least)
    return np.asarray(sample.weights * portable_math.exp((least[labels] - losses) / width))


def _means(sample: SeedingSample, start: Start, width: float) -> np.ndarray:
    return sample.means(start.labels, _pulls(sample, start.labels, start.losses, width), start.centers)


def _step(
    sample: SeedingSample, start: Start, width: float, rng: np.random.Generator
) -> tuple[Start, TwoNearest]:
    """Take Lloyd's step, in which a row stays within its cell."""
    centers = _means(sample, start, width)
    found = sample.two_nearest(centers, _cells(sample, start._replace(centers=centers), rng))
    return Start(centers, found.labels, found.losses), found


def _drop(sample: SeedingSample, centers: np.ndarray, found: TwoNearest, count: int, width: float) -> Start:
    """Drop up to `count` centres whose rows lose least by it, but none that inherits from another."""
    k, losses = len(centers), found.losses
    if width < math.inf:
        pulls = _pulls(sample, found.labels, losses, width)
        shares = pulls / np.bincount(found.labels, pulls, k)[found.labels]
        losses = np.minimum(without_own_pull(losses, shares), found.second_losses)
    rises = bounded(found.second_losses, width) - bounded(losses, width)
    if width < math.inf:
        rises += _OWN_EVIDENCE * bounded(found.second_losses, width)
    least = np.full(k, np.inf)
    cluster_sums.lower_least(found.labels, found.losses, sample.weights, least)
    central, heirs = found.losses == least[found.labels], np.arange(k)
    heirs[found.labels[central]] = found.second_labels[central]
    is_kept, inherits = np.ones(k, bool), np.zeros(k, bool)
    costs = np.bincount(found.labels, sample.weights * rises, k)
    order = np.argsort(costs, kind="stable")
    # Where the cheap ones block each other, a much dearer one must not go in their place.
    for center in order[costs[order] <= _DEARER * costs[order[count - 1]]].tolist():
        if count and not inherits[center] and is_kept[heirs[center]]:
            is_kept[center], inherits[heirs[center]], count = False, True, count - 1
    stays, has_second = is_kept[found.labels], is_kept[found.second_labels]
    labels = np.where(stays, found.labels, np.where(has_second, found.second_labels, heirs[found.labels]))
    numbers = np.maximum(0, np.cumsum(is_kept, dtype=np.int32) - 1)
    # A row that was alone in its cell has no second, and pulls nothing until the next search finds it one.
    losses = np.where(stays, found.losses, np.minimum(found.second_losses, 1e300))
    return Start(centers[is_kept], numbers[labels], losses)


def _shrink(
    sample: SeedingSample, start: Start, k: int, each_round: int, width: float, rng: np.random.Generator
) -> Start:
    while (surplus := len(start.centers) - k) > 0:
        start, found = _step(sample, start, width, rng)
        start = _drop(sample, start.centers, found, min(surplus, each_round), width)
    return start


def _mend(sample: SeedingSample, start: Start, width: float, rng: np.random.Generator) -> Start:
    """Offer centres to the rows that are still far from all: the draws may have missed a small cluster."""
    k, reach = len(start.centers), width if width < math.inf else median_width(sample, start.losses)
    far = start.losses > (reach or math.inf)
    if not (count := min(int(np.count_nonzero(far)) // 2, k // 8 + 1)):
        return start
    rows = _best_additions(sample, start, count, width, rng, among=far)
    return (
        _shrink(sample, _with_centers_on(sample, start, rows, rng), k, k, width, rng) if len(rows) else start
    )


def settle(
    sample: SeedingSample, start: Start, width: float | None, steps: int, rng: np.random.Generator
) -> Start:
    """Take steps. Without a width, each uses that of the median row."""
    for _ in range(steps):
        if not start.losses.any():  # A mean of equal floats could miss them by rounding.
            break
        step_width = width or median_width(sample, start.losses) or math.inf
        if len(start.centers) > _MOST_SEARCHED:
            start = _step(sample, start, step_width, rng)[0]
        else:
            centers = _means(sample, start, step_width)
            start = Start(centers, *sample.nearest(centers))
    return start


def plain_centers(sample: SeedingSample, k: int, init: str, rng: np.random.Generator) -> np.ndarray:
    """Return the start that `init` names, "random" or "k-means++", under the plain loss."""
    return (
        random_centers(sample, k, rng) if init == "random" else greedy_start(sample, k, math.inf, rng).centers
    )


def greedy_start(sample: SeedingSample, k: int, width: float | None, rng: np.random.Generator) -> Start:
    """Return k centres for this width or, without one, for that of the median row as they improve."""
    start = _grow(sample, k, k + max(k // 4, min(k, 8)), width, rng)
    width = width or median_width(sample, start.losses) or math.inf
    each_round = -(-(len(start.centers) - k) // _DROPPING_ROUNDS)
    start = _shrink(sample, settle(sample, start, width, 1, rng), k, each_round, width, rng)
    start = _mend(sample, settle(sample, start, width, 1, rng), width, rng)
    # Steps within cells cost the same for any k, while exact ones cost more and more. The graph's do not.
    return settle(sample, start, width, min(8, 1 + k // 1000) if k <= sample.most_searched else 0, rng)
