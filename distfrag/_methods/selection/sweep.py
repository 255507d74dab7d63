"""A sweep over the number of clusters: fit each on most of the rows, and compare them on the rest."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from sklearn.base import clone

from distfrag._data.rows.arrays import Rows, SourcedRows
from distfrag._methods.kmeans.base import learner_of, model_of
from distfrag._methods.kmeans.estimators import KMeans
from distfrag._methods.kmeans.robust_estimator import RobustKMeans
from distfrag._methods.selection.paired import paired_losses
from distfrag._methods.statistics.bounds import holdout
from distfrag._methods.statistics.checks import log_inverse
from distfrag._runtime.errors import InputError
from distfrag._runtime.parameters import real_number, seed_from, whole_numbers
from distfrag._runtime.sources import Mapped

if TYPE_CHECKING:
    import pandas

_LEAST_HELD_OUT = 30  # Rows. Normal intervals mean little on fewer.


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """The outcome of `sweep_k`.

    Attributes
    ----------
    table : pandas.DataFrame
        A row for each `k`, in rising order. `loss` is the mean on held-out rows. `excess` is how far that
        is above the lowest, and `gain` how far below that of the k before; each has an interval, from
        `_low` to `_high`. `smallest`, `median` and `largest` are cluster sizes, and `empty` counts zeros.
    models : list
        The fitted models, in the table's order.
    best_k : int
        The least k whose loss cannot be told from the lowest.
    bound_can_tell : bool
        Whether the proven bound, by which `bounds.choose_k` goes, is narrow enough to choose the same.
    note : str
        The same in words.
    sigma : float or None
        The common scale of the robust loss, or None for the squared loss.
    """

    table: "pandas.DataFrame"
    models: list[Any]
    best_k: int
    bound_can_tell: bool
    note: str
    sigma: float | None


def cluster_counts(n_clusters: Iterable[int] | str) -> list[int]:
    counts = whole_numbers("n_clusters", n_clusters)
    if len(counts) < 2:
        raise InputError("a sweep compares two or more values of `n_clusters`, such as 16,64,256; give more")
    return counts


class Split(NamedTuple):
    training: Rows
    held_out: Rows


def _held_count(n_rows: int, per_block: int, block_rows: int) -> int:
    return n_rows // block_rows * per_block + n_rows % block_rows * per_block // block_rows


class _Part(Mapped):
    """The held-out rows of each block, which are a random few, or all its others."""

    def __init__(self, rows: Rows, per_block: int, seed: int, *, is_held: bool) -> None:
        super().__init__(
            rows, functools.partial(self._pick, rows.block_rows, per_block, seed, is_held), numbered=True
        )
        held = _held_count(rows.n_rows, per_block, rows.block_rows)
        self.n_rows = held if is_held else rows.n_rows - held
        self.block_rows = per_block if is_held else rows.block_rows - per_block

    @staticmethod
    def _pick(
        block_rows: int, per_block: int, seed: int, is_held: bool, data: np.ndarray, start: int
    ) -> np.ndarray:
        index = start // (per_block if is_held else block_rows - per_block)
        ranks = np.random.default_rng([seed, 14, index]).permutation(len(data))
        return np.asarray(data[(ranks < _held_count(len(data), per_block, block_rows)) == is_held])


def split_rows(rows: Rows, held_out: float, seed: int) -> Split:
    """Hold out a random share of every block. Nothing is copied."""
    if not 0 < real_number("held_out", held_out) <= 0.5:
        raise InputError(f"`held_out` is a share above 0 and at most 0.5, not {held_out!r}")
    if rows.block_rows < 2:
        raise InputError(f"rows of {rows.n_values:,} values are too long for a sweep; cut smaller patches")
    per_block = max(1, int(held_out * rows.block_rows + 0.5))
    parts = (_Part(rows, per_block, seed, is_held=is_held) for is_held in (False, True))
    split = Split(*(SourcedRows(part, rows.patch_shape, rows.dtype) for part in parts))
    if split.held_out.n_rows < _LEAST_HELD_OUT:
        raise InputError(
            f"only {split.held_out.n_rows} rows would be held out, and intervals need {_LEAST_HELD_OUT}; "
            "raise `held_out`, or give more rows"
        )
    return split


def _note(counts: list[int], best: int, by_bound: int, margin: float, means: np.ndarray) -> str:
    if best == len(counts) - 1:
        note = f"the loss still falls at k={counts[best]}, the largest tried"
    else:
        note = f"k={counts[best]} is the least whose loss cannot be told from the lowest"
    if by_bound >= best:
        return note
    return (
        f"{note}. The proven bound cannot tell it from k={counts[by_bound]}: its margin of {margin:.3g} "
        f"exceeds their difference of {means[by_bound] - means[best]:.3g}, so go by the paired intervals"
    )


def compare_models(models: Sequence[Any], held_out: Rows, delta: float) -> Sweep:
    """Compare fitted models of one loss, in rising order of k."""
    import pandas as pd

    sigma = min(model.sigma_ for model in models) if isinstance(models[0], RobustKMeans) else None
    width = None if sigma is None else 2 * sigma**2
    losses, counts = paired_losses(models, held_out, width), [model.n_clusters for model in models]
    means, margins = losses.means, losses.margins(delta)
    columns: dict[str, Any] = {"k": counts, "loss": means}
    each, lowest = np.arange(len(models)), int(means.argmin())
    before = np.maximum(0, each - 1)
    for name, gaps, half_widths in (
        ("excess", means - means[lowest], margins[lowest]),
        ("gain", means[before] - means, margins[each, before]),
    ):
        columns |= {name: gaps, f"{name}_low": gaps - half_widths, f"{name}_high": gaps + half_widths}
    sizes = np.array([np.quantile(model_of(model).sizes, [0, 0.5, 1], method="lower") for model in models])
    columns |= dict(zip(("smallest", "median", "largest"), sizes.T, strict=True))
    columns["empty"] = [np.count_nonzero(model_of(model).sizes == 0) for model in models]

    # The squared loss has no range that is known beforehand. Any true one is at least the largest seen.
    loss_range = width or losses.largest
    margin = holdout(held_out.n_rows, width=loss_range, delta=delta / len(models)).margin if loss_range else 0
    best, by_bound = int(np.argmax(columns["excess_low"] <= 0)), int(np.argmax(columns["excess"] <= margin))
    return Sweep(
        table=pd.DataFrame(columns),
        models=list(models),
        best_k=counts[best],
        bound_can_tell=by_bound >= best,
        note=_note(counts, best, by_bound, margin, means),
        sigma=sigma,
    )


def sweep_k(
    estimator: KMeans | RobustKMeans,
    X: Any,
    n_clusters: Iterable[int],
    *,
    held_out: float = 0.1,
    delta: float = 0.05,
) -> Sweep:
    """Fit a copy of `estimator` for each number of clusters, and compare them on held-out rows.

    Parameters
    ----------
    estimator : KMeans or RobustKMeans
        Its `random_state` also draws the held-out rows.
    X : array or path
    n_clusters : list of int
    held_out : float
        The share of X that plays no part in any fit.
    delta : float
        The probability that any of the intervals fails, if the rows are independent.

    Returns
    -------
    Sweep
    """
    if not isinstance(estimator, KMeans | RobustKMeans):
        raise InputError("estimator must be a KMeans or a RobustKMeans, such as KMeans(random_state=0)")
    log_inverse(delta)
    counts, seed = cluster_counts(n_clusters), seed_from(estimator.random_state)
    models = [clone(estimator).set_params(n_clusters=k, random_state=seed) for k in counts]
    largest = learner_of(models[-1])
    split = split_rows(largest.geometry.rows(X), held_out, seed)
    largest.plan(split.training)
    return compare_models([model.fit(split.training) for model in models], split.held_out, delta)
