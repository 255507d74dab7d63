"""Lloyd's algorithm for fragments: assign every patch, then move each content to its members' mean.

With the weak loss the mean is weighted by exp(-error^2 / (2 sigma^2)), value by value (Appert 2020).
"""

import functools
from dataclasses import replace

import numpy as np

from distfrag._data.rows.arrays import Rows
from distfrag._methods.fragments.codebook import Codebook, weak_scale
from distfrag._methods.fragments.coder import Coder, workable
from distfrag._methods.fragments.kernels.decode import add_residuals
from distfrag._runtime.blocks import Block
from distfrag._runtime.passes import fold_pass

_Sums = tuple[float, np.ndarray]  # The loss, and the columns of `add_residuals`.
_SUMS_HELD = 8  # A task's own, those that wait to be merged, and the temporaries of a merge.


def _no_sums(coder: Coder) -> np.ndarray:
    sums = np.zeros((coder.codebook.contents.size, 3 if coder.sigma is None else 6))
    sums[:, 0] = np.inf
    return sums


def _add_block(coder: Coder, total: _Sums | None, block: Block) -> _Sums:
    codebook, data = coder.codebook, workable(block.data)
    loss, sums = total or (0.0, _no_sums(coder))
    record = coder.code(data, block.start)
    add_residuals(data, record.offsets, record.labels, *codebook.layout, weak_scale(coder.sigma), sums)
    return loss + codebook.error(data, record, coder.sigma), sums


def _merge(a: _Sums, b: _Sums) -> _Sums:
    merged = a[1] + b[1]
    least = merged[:, 0] = np.minimum(a[1][:, 0], b[1][:, 0])
    merged[:, 1:3] = 0
    for _, sums in (a, b):
        used = sums[:, 1] > 0
        merged[used, 1:3] += sums[used, 1:3] * np.exp(least[used] - sums[used, 0])[:, None]
    return a[0] + b[0], merged


def _moved(contents: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Return the values of the contents' type that are nearest to contents + moves."""
    return (contents + (moves if contents.dtype.kind == "f" else np.floor(moves + 0.5))).astype(
        contents.dtype
    )


def _ratio(sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.divide(sums, weights, out=np.zeros(len(sums)), where=weights > 0)


def _new_contents(old: np.ndarray, sums: np.ndarray, scale: float) -> np.ndarray:
    step = _ratio(sums[:, 2], sums[:, 1])
    if not scale:
        return _moved(old, step)
    # A content that began on a gross error is a local minimum, which the weighted mean never leaves. So it
    # jumps to the mean of the values that it fails to explain, if Jensen's inequality proves that to be
    # better than what the weighted mean promises. Losses are in units of 2 sigma^2.
    explained, unexplained = np.exp(-sums[:, 0]) * sums[:, 1], sums[:, 3]
    mean, mean_square = _ratio(sums[:, 4], unexplained), _ratio(sums[:, 5], unexplained)
    far = _moved(old, mean)
    spread = np.maximum(0, (1 + 1e-9) * mean_square - mean**2) + (far - old.astype(np.float64) - mean) ** 2
    after_jump = explained - unexplained * np.expm1(-scale * spread)
    after_step = unexplained - scale * explained * step**2
    return np.where(after_jump < after_step, far, _moved(old, step))


def refine_once(coder: Coder, rows: Rows, title: str) -> tuple[Codebook, float]:
    """Return the codebook after one round, and the loss per value before it. Unused fragments stay."""
    old = coder.codebook.contents
    plan = coder.plan(rows, extra_task_bytes=_SUMS_HELD * old.size * (24 if coder.sigma is None else 48))
    loss, sums = fold_pass(rows, functools.partial(_add_block, coder), _merge, title=title, plan=plan)
    contents = _new_contents(old.ravel(), sums, weak_scale(coder.sigma)).reshape(old.shape)
    return replace(coder.codebook, contents=contents), loss / (rows.n_rows * rows.n_values)
