"""Learning a codebook: the distortion limit, a sample, the merge loop, and rounds of refinement."""

import bisect
import logging
from dataclasses import replace

import numpy as np

from distfrag._engine.blocks import Block
from distfrag._engine.memory import PROCESS_BYTES, format_bytes, plan_memory
from distfrag._engine.passes import run_pass
from distfrag._engine.rows import Rows, sample_indices
from distfrag._engine.runtime import current_limits
from distfrag._errors import InputError
from distfrag._fragments import compact
from distfrag._fragments.codebook import Codebook
from distfrag._fragments.coder import block_task_bytes, workable, working_type
from distfrag._fragments.loop import Merged, loop_bytes, merge_patches
from distfrag._fragments.model import Model, unpack_model
from distfrag._fragments.refine import refine_once
from distfrag._fragments.settings import Settings
from distfrag._kernels.variance import add_deviations
from distfrag._parameters import real_number
from distfrag._storage.output import Output

AUTO_SAMPLE = 2000
AUTO_SAMPLE_VALUES = 50_000_000
_AUTO_MEMORY_SHARE = 0.8
_CHECKPOINT = "codebook"

_log = logging.getLogger("distfrag")

_Moments = tuple[int, np.ndarray, np.ndarray]  # A count, and each column's mean and squared deviations.


def _moments(block: Block) -> _Moments:
    data = workable(block.data)
    centre, (sums, squares) = data[0].astype(np.float64), np.zeros((2, data.shape[1]))
    add_deviations(data, centre, sums, squares)
    return len(data), centre + sums / len(data), np.maximum(0, squares - sums * (sums / len(data)))


def _merge_moments(a: _Moments, b: _Moments) -> _Moments:
    count, gap = a[0] + b[0], b[1] - a[1]
    return count, a[1] + gap * (b[0] / count), a[2] + b[2] + gap**2 * (a[0] * b[0] / count)


def mean_variance(rows: Rows) -> float:
    """Return the population variance across all rows, averaged over pixels and channels."""
    plan = plan_memory("the variance", task_bytes=4 * rows.block_bytes + 100 * rows.n_values)
    count, _, squares = run_pass(rows, _moments, _merge_moments, title="variance", minor=True, plan=plan)
    return float(squares.mean() / count)


def _sample_bytes(rows: Rows, size: int, settings: Settings, shard: bool | None = False) -> int:
    shape, dtype = (size, rows.n_values // rows.n_channels, rows.n_channels), working_type(rows.dtype)
    return (
        loop_bytes(shape, dtype, max_merges=settings.max_merges, shard=shard)
        + size * rows.n_values * dtype.itemsize
    )


def _sample_size(rows: Rows, settings: Settings) -> tuple[int, str]:
    """Return how many patches the merge loop gets, and why."""
    if not isinstance(settings.sample, str):
        return min(rows.n_rows, settings.sample or rows.n_rows), "as asked"
    size, reason = min(rows.n_rows, AUTO_SAMPLE), "automatic"
    if size > (most := max(2, AUTO_SAMPLE_VALUES // rows.n_values)):
        size, reason = most, f"automatic, lowered to {AUTO_SAMPLE_VALUES:,} values"
    if memory := current_limits().memory:
        # Not `spare_bytes`, which would let the number of workers change the result.
        room = _AUTO_MEMORY_SHARE * (memory - PROCESS_BYTES) - block_task_bytes(rows)
        most = max(2, bisect.bisect(range(1, size + 1), room, key=lambda n: _sample_bytes(rows, n, settings)))
        if size > most:
            size, reason = most, f"automatic, lowered to fit a memory limit of {format_bytes(memory)}"
            _log.warning(
                "the sample is lowered to %s patches to fit the memory limit; set sample to fix it", size
            )
    return size, reason


def _contents(merged: Merged, sample: np.ndarray, alpha: float) -> np.ndarray:
    """Return the contents in the sample's type, unless rounding means to float32 would break the limit."""
    contents = merged.contents.astype(sample.dtype, copy=False)
    if contents.dtype == merged.contents.dtype:
        return contents
    members = np.repeat(merged.weights, np.diff(merged.support_offsets))
    added = (members * ((contents - merged.contents) ** 2).sum(axis=1)).sum() / sample.size
    return contents if merged.distortion + added <= alpha else merged.contents


def _merge_sample(rows: Rows, settings: Settings, shard: bool | None, output: Output | None) -> Model:
    notes = {} if output is None else output.notes
    size, reason = (
        (notes["sample"], notes["sample_rule"]) if "sample" in notes else _sample_size(rows, settings)
    )
    plan_memory(
        f"fragmenting a sample of {size:,} patches",
        driver_bytes=_sample_bytes(rows, size, settings, shard),
        task_bytes=block_task_bytes(rows),
        cure="lower --sample",
    )
    alpha = notes.get("alpha", settings.alpha)
    if alpha is None:
        alpha = settings.distortion * mean_variance(rows) if settings.distortion else 0.0
        alpha = real_number("distortion times the variance", alpha)
    settings.sigma_for(alpha)  # It may refuse, and should do so before the long part.
    sample_rows = sample_indices(rows.n_rows, size, np.random.default_rng(settings.seed))
    sample = workable(rows.take(sample_rows)).reshape(size, -1, rows.n_channels)
    if output is not None:
        output.note(alpha=alpha, sample=size, sample_rule=reason)
    _log.info(
        "learning fragments on %s of %s patches (%s), alpha %.6g",
        f"{size:,}",
        f"{rows.n_rows:,}",
        reason,
        alpha,
    )

    weight = settings.support_weight or 1.0 + rows.n_channels
    merged = merge_patches(
        sample,
        alpha,
        support_weight=weight,
        pairing=settings.pairing,
        max_merges=settings.max_merges,
        shard=shard,
        store=output,
    )
    codebook = Codebook(
        patch_shape=rows.patch_shape,
        dtype=sample.dtype.name,
        alpha=alpha,
        support_weight=weight,
        offsets=merged.support_offsets.astype(np.int64),
        pixels=merged.support_pixels.astype(np.int32, copy=False),
        contents=_contents(merged, sample, alpha),
        tiling_offsets=merged.label_offsets,
        tiling_labels=merged.labels,
    )
    return Model(settings, codebook, sample_rows, merged.merges, merged.lengths)


def _saved(model: Model, output: Output | None) -> Model:
    if output is not None:
        output.note(**model.describe())
        output.save_checkpoint(_CHECKPOINT, **compact.pack_fragments(model.codebook), **model.pack_learning())
    return model


def learn(rows: Rows, settings: Settings, *, shard: bool | None, output: Output | None = None) -> Model:
    """Learn a model. With an `output`, each step is kept there, and a step that it holds is skipped."""
    if shard not in (None, True, False):
        raise InputError(f"shard must be True, False or None, not {shard!r}")
    if output is not None and (arrays := output.load_checkpoint(_CHECKPOINT)) is not None:
        model = unpack_model(settings, output.notes, arrays)
    else:
        model = _saved(_merge_sample(rows, settings, shard, output), output)
    while len(model.history) < settings.refine:
        title = f"refinement round {len(model.history) + 1} of {settings.refine}"
        codebook, loss = refine_once(model.own_coder(), rows, title)
        model = _saved(replace(model, codebook=codebook, history=(*model.history, loss)), output)
    return model
