"""What tasks do with a fitted model. It stands apart so that workers need not import scikit-learn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from distfrag._engine.blocks import Block
from distfrag._engine.passes import add_each
from distfrag._kmeans.descent import Assigner
from distfrag._kmeans.weights import weights_of
from distfrag._storage.arrays import StoredArray
from distfrag._storage.patches import copy_origins

# From a block's rows to their labels and losses.
Labeller: TypeAlias = Callable[[Any], tuple[np.ndarray, np.ndarray]]
# Stores a block's labels and losses, and returns its squared error.
Sink: TypeAlias = Callable[[Block, np.ndarray, np.ndarray], float]


class Tally(NamedTuple):
    """Totals over rows. `loss` and `risk`, its robust form, are weighted; `sizes` counts rows."""

    weight: float
    loss: float
    risk: float
    squared_error: float  # As a `Sink` reports it.
    largest: float
    sizes: np.ndarray
    labels: list[np.ndarray]

    def merged(self, other: "Tally") -> "Tally":
        return Tally._make(add_each(self, other))._replace(largest=max(self.largest, other.largest))


@dataclass(frozen=True)
class TallyBlock:
    assign: Assigner
    n_clusters: int
    width: float | None
    keep_labels: bool
    sink: Sink | None

    def __call__(self, block: Block) -> Tally:
        (labels, losses), weights = self.assign(block), weights_of(block)
        error = 0.0 if self.sink is None else self.sink(block, labels, losses)
        risks = losses if self.width is None else -self.width * np.expm1(losses / -self.width)
        sums = float(weights.sum()), float((weights * losses).sum()), float((weights * risks).sum())
        sizes = np.bincount(labels, minlength=self.n_clusters)
        return Tally(*sums, error, float(losses.max()), sizes, [labels] if self.keep_labels else [])


def assign_data(label: Labeller, block: Block) -> tuple[np.ndarray, np.ndarray]:
    return label(block.data)


def labels_only(label: Labeller, rows: Any) -> np.ndarray:
    return label(rows)[0]


def typicality(label: Labeller, distance: Callable[[np.ndarray], np.ndarray], rows: Any) -> np.ndarray:
    return -distance(label(rows)[1])


def write_block(
    labels_array: StoredArray,
    distance_array: StoredArray,
    origins: Sequence[tuple[StoredArray, StoredArray]],
    distance: Callable[[np.ndarray], np.ndarray],
    histograms: np.ndarray | None,
    block: Block,
    labels: np.ndarray,
    losses: np.ndarray,
) -> float:
    copy_origins(origins, block.index)
    for array, values in ((labels_array, labels), (distance_array, distance(losses))):
        if not array.has_chunk(block.index):
            array.write_chunk(block.index, values)
    if histograms is None:
        return float(losses.sum())
    # Centres that are histograms have no brightness, so each patch lends its own.
    gaps = histograms[labels]
    gaps *= block.data.sum(axis=1, keepdims=True, dtype=np.float64)
    gaps -= block.data
    return float(np.square(gaps, out=gaps).sum())
