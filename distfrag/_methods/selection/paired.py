"""The losses of several models on the same held-out rows, with intervals for their differences."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from distfrag._data.rows.arrays import Rows
from distfrag._methods.kmeans.base import BaseKMeans, model_of
from distfrag._methods.kmeans.labelling import Labeller
from distfrag._runtime.blocks import Block
from distfrag._runtime.errors import InputError
from distfrag._runtime.passes import run_pass


@dataclass(frozen=True)
class PairedLosses:
    """Sums over rows: of each model's loss, and of the squared difference between each two models'."""

    n_rows: int
    sums: np.ndarray
    squared_gaps: np.ndarray
    largest: float

    def merged(self, other: "PairedLosses") -> "PairedLosses":
        return PairedLosses(
            self.n_rows + other.n_rows,
            self.sums + other.sums,
            self.squared_gaps + other.squared_gaps,
            max(self.largest, other.largest),
        )

    @property
    def means(self) -> np.ndarray:
        return self.sums / self.n_rows

    def margins(self, delta: float) -> np.ndarray:
        """Return half the width of the interval round each difference of two means.

        The intervals are normal ones, and all hold together with probability about 1 - delta (Bonferroni).
        Rows that are hard for one model are hard for all, so pairing makes them narrow.
        """
        means, n_pairs = self.means, max(1, len(self.sums) * (len(self.sums) - 1) // 2)
        variances = np.maximum(0, self.squared_gaps / self.n_rows - np.subtract.outer(means, means) ** 2)
        return np.asarray(
            -NormalDist().inv_cdf(delta / 2 / n_pairs) * np.sqrt(variances / max(1, self.n_rows - 1))
        )


def _of_block(labellers: Sequence[Labeller], width: float | None, block: Block) -> PairedLosses:
    losses = np.array([label(block.data)[1] for label in labellers])
    losses = losses if width is None else -width * np.expm1(losses / -width)
    squared_gaps = np.array([np.square(losses - own).sum(axis=1) for own in losses])
    return PairedLosses(len(block), losses.sum(axis=1), squared_gaps, float(losses.max()))


def paired_losses(models: Sequence[BaseKMeans], rows: Rows, width: float | None) -> PairedLosses:
    """Score fitted models in one pass: by squared distance, or by the robust loss of this `width`."""
    if len({getattr(model, "metric", None) for model in models}) > 1:
        raise InputError(
            "the models differ in their `metric`, so their losses cannot be compared; give alike ones"
        )
    prepared = [model_of(model).rows(rows) for model in models]
    labellers = [model_of(model).labeller() for model in models]
    work = functools.partial(_of_block, labellers, width)
    return run_pass(prepared[0], work, PairedLosses.merged, title="scoring the candidates")
