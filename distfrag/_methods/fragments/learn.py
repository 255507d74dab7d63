"""Learning a codebook: the distortion limit, a sample, the merge loop, and rounds of refinement."""

import bisect
import logging
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from distfrag._data.arrays import sample_indices
from distfrag._data.rows.arrays import Rows
from distfrag._methods.fragments.codebook import Codebook
from distfrag._methods.fragments.coder import block_task_bytes, workable, working_type
from distfrag._methods.fragments.kernels.variance import add_deviations
from distfrag._methods.fragments.loop import Merged, loop_bytes, merge_patches
from distfrag._methods.fragments.model import Model
from distfrag._methods.fragments.refine import refine_once
from distfrag._methods.fragments.settings import Settings
from distfrag._runtime.blocks import Block
from distfrag._runtime.errors import InputError
from distfrag._runtime.limits import current_limits
from distfrag._runtime.memory import PROCESS_BYTES, format_bytes, plan_memory
from distfrag._runtime.parameters import real_number
from distfrag._runtime.passes import run_pass
from distfrag._runtime.stores.output import Output

AUTO_SAMPLE = 2000
AUTO_SAMPLE_VALUES = 50_000_000
_AUTO_MEMORY_SHARE = 0.8
# Pairs times values, beyond which a command must be forced. One core does about 2e9 a second with a pivot,
# and 3e8 for the best pair. Short patches cost as much as these.
_MOST_WORK, _LEAST_VALUES = {"pivot": 5 * 10**13, "best": 5 * 10**11}, 256
_CHECKPOINT = "codebook"

_log = logging.getLogger("distfrag")


class _Moments(NamedTuple):
    n_rows: int
    mean: np.ndarray
    squared_deviations: np.ndarray


def _moments(block: Block) -> _Moments:
    data = workable(block.data)
    centre, (sums, squares) = data[0].astype(np.float64), np.zeros((2, data.shape[1]))
    add_deviations(data, centre, sums, squares)
    return _Moments(len(data), centre + sums / len(data), np.maximum(0, squares - sums * (sums / len(data))))


def _merge_moments(a: _Moments, b: _Moments) -> _Moments:
    count, gap = a.n_rows + b.n_rows, b.mean - a.mean
    squares = a.squared_deviations + b.squared_deviations + gap**2 * (a.n_rows * b.n_rows / count)
    return _Moments(count, a.mean + gap * (b.n_rows / count), squares)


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


class SampleSize(NamedTuple):
    """How many patches the merge loop gets, and why."""

    size: int
    reason: str


def usual_sample_size(rows: Rows, settings: Settings) -> SampleSize:
    """Return the size of the sample where memory is no limit."""
    if not isinstance(settings.sample, str):
        return SampleSize(min(rows.n_rows, settings.sample or rows.n_rows), "as asked")
    size, most = min(rows.n_rows, AUTO_SAMPLE), max(2, AUTO_SAMPLE_VALUES // rows.n_values)
    lowered = SampleSize(most, f"automatic, lowered to {AUTO_SAMPLE_VALUES:,} values")
    return lowered if size > most else SampleSize(size, "automatic")


def sample_size(rows: Rows, settings: Settings) -> SampleSize:
    usual, memory = usual_sample_size(rows, settings), current_limits().memory
    if not (memory and isinstance(settings.sample, str)):
        return usual
    # Not `spare_bytes`, which would let the number of workers change the result.
    room = _AUTO_MEMORY_SHARE * (memory - PROCESS_BYTES) - block_task_bytes(rows)
    sizes = range(1, usual.size + 1)
    most = max(2, bisect.bisect(sizes, room, key=lambda n: _sample_bytes(rows, n, settings)))
    lowered = SampleSize(most, f"automatic, lowered to fit a memory limit of {format_bytes(memory)}")
    return lowered if usual.size > most else usual


def plan_learning(rows: Rows, size: int, settings: Settings, shard: bool | None) -> None:
    if shard not in (None, True, False):
        raise InputError(f"`shard` must be True, False or None, not {shard!r}")
    plan_memory(
        f"fragmenting a sample of {size:,} patches",
        driver_bytes=_sample_bytes(rows, size, settings, shard),
        task_bytes=block_task_bytes(rows),
        cure="lower `sample`",
    )


def hopeless_loop(size: int, n_values: int, settings: Settings) -> str:
    """Say why the merge loop is too long to start unasked, if it is."""
    searches = size if settings.pairing == "best" else min(size, settings.max_merges or size)
    work, most = searches * size * max(n_values, _LEAST_VALUES), _MOST_WORK[settings.pairing]
    if work <= most:
        return ""
    fitting = math.isqrt(most // max(n_values, _LEAST_VALUES))
    return (
        f"the merge loop's time grows as the square of its sample, and with `pairing={settings.pairing!r}` "
        f"{size:,} patches of {n_values:,} values are {work / most:,.0f} times the work that is taken on "
        f"unasked; lower `sample` to {fitting:,}"
    )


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
    chosen = (
        SampleSize(notes["sample"], notes["sample_rule"])
        if "sample" in notes
        else sample_size(rows, settings)
    )
    size, reason = chosen
    if size < usual_sample_size(rows, settings).size:
        _log.warning(
            "the sample is lowered to %s patches to fit the memory limit; set `sample` to fix it", size
        )
    plan_learning(rows, size, settings, shard)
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
        form = model.disk_form()
        output.note(**form.notes)
        output.save_checkpoint(_CHECKPOINT, **form.records["codebook"], **form.records["learning"])
    return model


def learn(rows: Rows, settings: Settings, *, shard: bool | None, output: Output | None = None) -> Model:
    """Learn a model. With an `output`, each step is kept there, and a step that it holds is skipped."""
    if output is not None and (arrays := output.load_checkpoint(_CHECKPOINT)) is not None:
        model = Model.unpack(settings, output.notes, arrays)
    else:
        model = _saved(_merge_sample(rows, settings, shard, output), output)
    while len(model.history) < settings.refine:
        title = f"refinement round {len(model.history) + 1} of {settings.refine}"
        codebook, loss = refine_once(model.own_coder(), rows, title)
        model = _saved(replace(model, codebook=codebook, history=(*model.history, loss)), output)
    return model
