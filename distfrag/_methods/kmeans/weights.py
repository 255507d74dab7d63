"""Sample weights, as a second source beside the rows."""

from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from distfrag._data.arrays import sample_indices, unwrap
from distfrag._data.rows.arrays import Rows
from distfrag._runtime.blocks import Block
from distfrag._runtime.errors import InputError
from distfrag._runtime.passes import add_each, run_pass

Sample: TypeAlias = tuple[np.ndarray, np.ndarray | None]  # Rows, and their weights if they have any.


def weights_of(block: Block) -> np.ndarray:
    """Return a block's weights as a new float64 array: ones, if the pass has none."""
    weights = block.beside
    return np.ones(len(block)) if weights is None else weights[:, 0].astype(np.float64)


def _count_signs(block: Block) -> tuple[int, int]:
    return int((block.data < 0).sum()), int((block.data > 0).sum())


def as_weights(sample_weight: ArrayLike | None, rows: Rows) -> Rows | None:
    if sample_weight is None:
        return None
    array = unwrap(sample_weight, "sample_weight")
    if array.ndim == 0:
        array = np.broadcast_to(np.asarray(array), rows.n_rows)
    if array.shape != (rows.n_rows,):
        raise InputError(
            f"sample_weight has shape {array.shape}; give one weight for each of {rows.n_rows} rows"
        )
    weights = Rows(array, block_rows=rows.block_rows, name="sample_weight")
    negative, positive = run_pass(weights, _count_signs, add_each, title="checking weights", minor=True)
    if negative or not positive:
        fault = f"{negative} negative weights" if negative else "only weights of zero"
        raise InputError(f"sample_weight has {fault}; weights must be 0 or more, and some above zero")
    return weights


def draw_sample(rows: Rows, weights: Rows | None, size: int, rng: np.random.Generator) -> Sample:
    """Return up to `size` rows of positive weight, drawn uniformly, and their weights."""
    if weights is None:
        return rows.take(sample_indices(rows.n_rows, size, rng)), None
    if weights.in_memory:
        positive = np.flatnonzero(np.concatenate([weights.read(index) for index in range(weights.n_blocks)]))
        indices = positive[sample_indices(len(positive), size, rng)]
    else:
        indices = sample_indices(rows.n_rows, size, rng)
    drawn = weights.take(indices)[:, 0].astype(np.float64)
    if not drawn.any():
        raise InputError(f"a sample of {size} rows has only weights of zero; drop those rows, or sample more")
    return rows.take(indices[drawn > 0]), drawn[drawn > 0]
