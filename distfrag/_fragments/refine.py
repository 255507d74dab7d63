"""Lloyd's algorithm for fragments: assign every patch, then move each content to its members' mean.

With the weak loss the mean is weighted by exp(-error^2 / (2 sigma^2)), value by value (Appert 2020).
"""

import functools
from dataclasses import replace

import numpy as np

from distfrag._engine.blocks import Block
from distfrag._engine.passes import fold_pass
from distfrag._engine.rows import Rows
from distfrag._fragments.codebook import Codebook, weak_scale
from distfrag._fragments.coder import Coder, workable
from distfrag._kernels.decode import add_residuals

_Sums = tuple[float, np.ndarray]  # The loss, and the columns of `add_residuals`.
_SUMS_HELD = 8  # A task's own, those that wait to be merged, and the temporaries of a merge.


def _add_block(coder: Coder, total: _Sums | None, block: Block) -> _Sums:
    codebook, data = coder.codebook, workable(block.data)
    loss, sums = total or (0.0, np.tile([np.inf, 0.0, 0.0], (codebook.contents.size, 1)))
    record = coder.code(data, block.start)
    add_residuals(data, record.offsets, record.labels, *codebook.layout, weak_scale(coder.sigma), sums)
    return loss + codebook.error(data, record, coder.sigma), sums


def _merge(a: _Sums, b: _Sums) -> _Sums:
    merged = np.zeros_like(a[1])
    least = merged[:, 0] = np.minimum(a[1][:, 0], b[1][:, 0])
    for _, sums in (a, b):
        used = sums[:, 1] > 0
        merged[used, 1:] += sums[used, 1:] * np.exp(least[used] - sums[used, 0])[:, None]
    return a[0] + b[0], merged


def refine_once(coder: Coder, rows: Rows, title: str) -> tuple[Codebook, float]:
    """Return the codebook after one round, and the loss per value before it. Unused fragments stay."""
    old = coder.codebook.contents
    plan = coder.plan(rows, extra_task_bytes=_SUMS_HELD * 24 * old.size)
    loss, sums = fold_pass(rows, functools.partial(_add_block, coder), _merge, title=title, plan=plan)
    moves = np.divide(sums[:, 2], sums[:, 1], out=np.zeros(old.size), where=sums[:, 1] > 0).reshape(old.shape)
    contents = (old + (moves if old.dtype.kind == "f" else np.floor(moves + 0.5))).astype(old.dtype)
    return replace(coder.codebook, contents=contents), loss / (rows.n_rows * rows.n_values)
