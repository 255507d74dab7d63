"""Starting centres: greedy k-means++ in rounds, to more than k, and then the least useful are dropped.

A `width` is that of the robust loss, width (1 - exp(-loss / width)). An infinite one gives the plain loss.
"""

import math
from typing import NamedTuple

import numpy as np

from distfrag._methods.kmeans.held_out import without_own_pull
from distfrag._methods.kmeans.kernels.dropping import drop_cheapest, price_centers
from distfrag._methods.kmeans.kernels.greedy import (
    OWN_EVIDENCE,
    Offers,
    Trial,
    choose_greedily,
    draw_judges,
    list_offers,
)
from distfrag._methods.kmeans.kernels.losses import bounded, pulls_of
from distfrag._methods.kmeans.kernels.sample import Cells
from distfrag._methods.kmeans.seeding_sample import SeedingSample
from distfrag._neighbours.kernels.tables import DISTANCE_LANES, TwoNearest
from distfrag._neighbours.reading import round_up
from distfrag._runtime.kernels.groups import Groups, group_by, one_group
from distfrag._runtime.passes.threads import kept_thread_count, map_on_threads, pieces
from distfrag._runtime.progress import Progress
from distfrag._runtime.ragged import offsets_of

LEAST_CANDIDATES = 48
LARGEST_CELL = 192  # In centres. Up to so many, every row is compared with all of them.
CANDIDATES_AT_ONCE = 256

_CELL_CENTERS = 64
_MOST_SEARCHED = 512  # Among so many centres, the search for the nearest alone is quicker than cells.
_CANDIDATES_EACH = 6  # For each centre that a round adds.
_JUDGES_EACH, _LEAST_JUDGES = 24, 2048  # The rows that measure the candidates' gains, for each centre.
_FIRST_JUDGES = 256
_DROPPING_ROUNDS = 3
_TRIALS_A_THREAD, _LEAST_TRIAL_WORK = 12, 1 << 23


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
        below, part = divmod(share * (len(values) - 1), 1)
        ranked = np.partition(values, int(below))  # np.quantile takes four times as long.
        low, high = ranked[int(below)], ranked[int(below) + bool(part) :].min()
        return float(high - (high - low) * (1 - part))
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
    for group in filter(len, group_by(points.nearest(pivots)[0], len(pivots)).split()):
        if len(group) <= LARGEST_CELL:
            groups.append(group)
        elif is_last or len(group) == len(points):
            groups += np.array_split(group, -(-len(group) // LARGEST_CELL))
        else:
            groups += [group[part] for part in _groups(points.subset(group), rng)]
    return groups


def _cells(sample: SeedingSample, start: Start, rng: np.random.Generator) -> Cells:
    """Cluster the centres, anew each time so that no border lasts. Rows go where their centres go."""
    k = len(start.centers)
    if k <= LARGEST_CELL:
        return Cells(one_group(len(sample)), one_group(k))
    homes, groups = np.empty(k, np.int32), _groups(sample.of_centers(start.centers), rng)
    for number, group in enumerate(groups):
        homes[group] = number
    return Cells(group_by(homes.take(start.labels), len(groups)), group_by(homes, len(groups)))


def _trials(candidates: Groups, judges: Groups, weights: np.ndarray, n_values: int) -> list[Trial]:
    """Cut the cells' candidates into batches, of which there are a few for each thread."""
    cells = list(zip(candidates.split(), judges.split(), Groups(weights, judges.starts).split(), strict=True))
    in_all = sum(len(own) * len(judged) for own, judged, _ in cells)
    pairs = max(in_all // (_TRIALS_A_THREAD * kept_thread_count()), _LEAST_TRIAL_WORK // n_values)
    return [
        Trial(batch, judged, shares)
        for own, judged, shares in cells
        for batch in pieces(
            own, min(CANDIDATES_AT_ONCE, round_up(pairs // (len(judged) + 1) + 1, DISTANCE_LANES))
        )
    ]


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
    judged = draw_judges(_cells(sample, start, rng).rows, is_candidate, chances, luck, sample.weights)
    trials = _trials(*judged, sample.n_values)
    own_weights = sample.weights * (1 if width == math.inf else OWN_EVIDENCE if among is None else 0)

    def offer(trial: Trial) -> Offers:
        return list_offers(
            trial, sample.table(trial.judges, trial.candidates), start.losses, own_weights, width
        )

    if len(trials) < 3 * kept_thread_count():  # The threads share each table instead.
        parts = list(map(offer, trials))
    else:
        parts = map_on_threads(offer, trials, lambda trial: len(trial.candidates) * len(trial.judges))
    offers = Offers(
        starts=offsets_of(np.concatenate([part.starts[1:] - part.starts[:-1] for part in parts])),
        rows=np.concatenate([part.rows for part in parts]),
        losses=np.concatenate([part.losses for part in parts]),
        weights=np.concatenate([part.weights for part in parts]),
    )
    return np.concatenate([trial.candidates for trial in trials])[choose_greedily(offers, losses, count)]


def _first_center(sample: SeedingSample, rng: np.random.Generator) -> Start:
    """Of some random rows, take the one whose median loss is least, which no outlier's is."""
    candidates = weighted_draws(sample.weights, LEAST_CANDIDATES, rng)
    table = sample.table(weighted_draws(sample.weights, _FIRST_JUDGES, rng), candidates)[:, : len(candidates)]
    middles = np.sort(table.T)[:, _FIRST_JUDGES // 2 - 1 : _FIRST_JUDGES // 2 + 1]
    centers = sample.as_centers(candidates[[middles.sum(axis=1).argmin()]])
    return Start(centers, *sample.nearest(centers))


def _with_centers_on(
    sample: SeedingSample, start: Start, rows: np.ndarray, rng: np.random.Generator
) -> Start:
    added = sample.as_centers(rows)
    if len(rows) <= sample.most_searched:
        labels, losses = sample.nearest(added)
    else:
        cells, homes = _cells(sample, start, rng).rows, np.empty(len(sample), np.int32)
        homes[cells.members] = np.repeat(np.arange(len(cells.starts) - 1), np.diff(cells.starts))
        labels, losses = sample.two_nearest(
            added, Cells(cells, group_by(homes[rows], len(cells.starts) - 1))
        )[:2]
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
                sample, start, count, width or median_width(sample, start.losses) or 1.0, rng
            )
            if not len(rows):  # Every row lies on a centre.
                spare = np.repeat(start.centers[:1], max(0, k - held), axis=0)
                return start._replace(centers=np.vstack([start.centers, spare]))
            start = _with_centers_on(sample, start, rows, rng)
            progress.advance(len(rows))
    return start


def _means(sample: SeedingSample, start: Start, width: float) -> np.ndarray:
    pulls = pulls_of(start.labels, start.losses, sample.weights, width, len(start.centers))
    return sample.means(start.labels, pulls, start.centers)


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
        pulls = pulls_of(found.labels, losses, sample.weights, width, k)
        shares = pulls / np.bincount(found.labels, pulls, k)[found.labels]
        losses = np.minimum(without_own_pull(losses, shares), found.second_losses)
    prices = price_centers(found, losses, sample.weights, width, k)
    is_kept, labels, losses = drop_cheapest(found, prices, np.argsort(prices.costs, kind="stable"), count)
    return Start(centers[is_kept], labels, losses)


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
