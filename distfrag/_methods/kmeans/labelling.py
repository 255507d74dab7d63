"""What tasks do with a fitted model. It stands apart so that workers need not import scikit-learn."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from distfrag._methods.kmeans.descent import Assigner
from distfrag._methods.kmeans.held_out import HeldOut, Pulls
from distfrag._methods.kmeans.weights import weights_of
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.kernels import portable_math
from distfrag._runtime.passes import RepeatedPass
from distfrag._runtime.passes.tasks import fold_summary

# From a block's rows to their labels and losses.
Labeller: TypeAlias = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
# Stores a block's labels and losses, and returns its squared error.
Sink: TypeAlias = Callable[[Block, np.ndarray, np.ndarray], float]

IGNORED_WIDTHS = 4.5  # A row beyond 3 sigma has about 1% of the pull of one at the centre.


class Tally(NamedTuple):
    """Totals over rows. `loss` and `risk`, its robust form, are weighted; `sizes` counts rows."""

    weight: float
    loss: float
    risk: float
    squared_error: float  # As a `Sink` reports it.
    largest: float
    sizes: np.ndarray
    labels: list[np.ndarray]
    ignored_weight: float  # Of the rows that a robust loss all but ignores.
    pulls: Pulls

    @property
    def ignored_share(self) -> float:
        return self.ignored_weight / self.weight

    def merged(self, other: "Tally") -> "Tally":
        return Tally(
            weight=self.weight + other.weight,
            loss=self.loss + other.loss,
            risk=self.risk + other.risk,
            squared_error=self.squared_error + other.squared_error,
            largest=max(self.largest, other.largest),
            sizes=self.sizes + other.sizes,
            labels=self.labels + other.labels,
            ignored_weight=self.ignored_weight + other.ignored_weight,
            pulls=self.pulls.merged(other.pulls),
        )


@dataclass(frozen=True)
class TallyBlock:
    assign: Assigner
    n_clusters: int
    width: float | None
    keep_labels: bool
    sink: Sink | None

    def __call__(self, block: Block) -> Tally:
        (labels, losses), weights = self.assign(block), weights_of(block)
        error = 0.0
        if self.sink is not None:
            for part in block.parts():
                own = slice(part.start - block.start, part.stop - block.start)
                error += self.sink(part, labels[own], losses[own])
        risks, pulls, ignored = losses, weights, 0.0
        if self.width is not None:
            risks = -self.width * portable_math.expm1(losses / -self.width)
            pulls = weights * portable_math.exp(losses / -self.width)
            ignored = float(weights[losses > IGNORED_WIDTHS * self.width].sum())
        return Tally(
            weight=float(weights.sum()),
            loss=float((weights * losses).sum()),
            risk=float((weights * risks).sum()),
            squared_error=error,
            largest=float(losses.max()),
            sizes=np.bincount(labels, minlength=self.n_clusters),
            labels=[labels] if self.keep_labels else [],
            ignored_weight=ignored,
            pulls=Pulls.of(labels, losses, pulls, self.n_clusters),
        )


def tally_rows(rows: Source, weights: Source | None, work: TallyBlock) -> Tally:
    passes = RepeatedPass(rows, "labelling", beside=weights, minor=False)
    return passes.fold(functools.partial(fold_summary, work, Tally.merged), Tally.merged)


def assign_data(label: Labeller, block: Block) -> tuple[np.ndarray, np.ndarray]:
    return label(block.data)


def labels_only(label: Labeller, rows: np.ndarray) -> np.ndarray:
    return label(rows)[0]


def typicality(label: Labeller, held_out: HeldOut, rows: np.ndarray) -> np.ndarray:
    labels, losses = label(rows)
    return -held_out(labels, held_out.distance(losses), lambda: rows)
