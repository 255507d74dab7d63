"""Coding the blocks of a collection, and the totals of what was coded."""

import functools
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from distfrag._data.rows.arrays import Rows
from distfrag._methods.fragments.assign import pack_rows, tile_rows
from distfrag._methods.fragments.codebook import Codebook, Record, join_records
from distfrag._methods.fragments.kernels import pack, tiling
from distfrag._runtime.blocks import Block
from distfrag._runtime.errors import InputError
from distfrag._runtime.limits import has_workers
from distfrag._runtime.memory import MemoryPlan, plan_memory
from distfrag._runtime.passes import run_pass


def working_type(dtype: np.dtype) -> np.dtype:
    """Return the type in which values are coded and decoded: their own, if compiled code has it."""
    if dtype.kind == "f":
        return np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype


def workable(data: np.ndarray) -> np.ndarray:
    """Return values in their working type, if float64 can hold them and their squares."""
    if data.dtype.itemsize >= 8:
        limit, name = (1e140, "1e140") if data.dtype.kind == "f" else (2**53, "2**53")
        if max(data.max().item(), -data.min().item()) > limit:
            raise InputError(f"X holds values beyond {name}, too large for exact errors; rescale them")
    return data.astype(working_type(data.dtype), copy=False)


def fitted_to(codebook: Codebook, rows: Rows) -> Codebook:
    """Return the codebook in the shape of these rows. They may be flat where it is not, or the reverse."""
    own, given = codebook.patch_shape, rows.patch_shape
    is_flat = len(given) == 1 or (len(own) == 1 and rows.n_channels == codebook.channels)
    if rows.n_values != codebook.n_values or not (is_flat or (*own, 1)[:3] == (*given, 1)[:3]):
        raise InputError(
            f"X has {given[0]} features, but Fragmenter is expecting {own[0]} features as input; "
            "give rows like those that it was fitted on"
            if len(own) == len(given) == 1
            else f"the model codes patches of shape {own}, not {given}; cut patches of its size and channels"
        )
    dtype = working_type(rows.dtype)
    if dtype != codebook.dtype and (dtype, codebook.dtype) != (np.float32, "float64"):
        raise InputError(
            f"the model codes {codebook.dtype} values, not {rows.dtype}; "
            "convert the patches to its type and scale, or fit a model to them"
        )
    return codebook if own == given else replace(codebook, patch_shape=given)


class Totals(NamedTuple):
    """Sums over some patches. `loss` is the weak loss if there is one, and else the squared error again."""

    n_patches: float
    length: float
    squared_error: float
    loss: float
    n_labels: float
    n_private_pixels: float
    lowest: float
    highest: float


def add_totals(a: Totals, b: Totals) -> Totals:
    sums = (left + right for left, right in zip(a[:-2], b[:-2], strict=True))
    return Totals._make([*sums, min(a.lowest, b.lowest), max(a.highest, b.highest)])


@dataclass(frozen=True, eq=False)
class Coder:
    """How rows get their code. Row sample_rows[i] keeps the codebook's tiling i, and others are assigned."""

    codebook: Codebook
    mode: str
    sigma: float | None
    sample_rows: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))

    def _assign(self, data: np.ndarray) -> Record:
        if self.mode == "pack":
            return pack_rows(data, self.codebook)
        return tile_rows(data, self.codebook, self.sigma)

    def code(self, data: np.ndarray, start: int) -> Record:
        """Return the code of the block of rows that begins at row `start`."""
        data = workable(data)
        first, last = np.searchsorted(self.sample_rows, [start, start + len(data)])
        if first == last:
            return self._assign(data)
        kept = self.codebook.tilings(np.arange(first, last))
        if last - first == len(data):
            return kept
        is_new = np.ones(len(data), bool)
        is_new[self.sample_rows[first:last] - start] = False
        places = np.argsort(np.argsort(is_new, kind="stable"))
        return join_records([kept, self._assign(data[is_new])]).take(places)

    def code_and_totals(self, block: Block) -> tuple[Record, Totals]:
        data = workable(block.data)
        record = self.code(data, block.start)
        squared = self.codebook.error(data, record)
        loss = squared if self.sigma is None else self.codebook.error(data, record, self.sigma)
        sums = len(data), record.length(self.codebook.support_weight), squared, loss
        counts = len(record.labels), len(record.private)
        return record, Totals._make(map(float, [*sums, *counts, data.min(), data.max()]))

    def plan(self, rows: Rows, extra_task_bytes: int = 0) -> MemoryPlan:
        codebook = self.codebook
        errors = 8 * tiling.LANES * len(codebook) if self.mode == "tiling" else 0
        values = codebook.contents.size + len(codebook.tiling_labels) // 5
        return plan_coding(rows, values, errors + extra_task_bytes)


def plan_coding(rows: Rows, codebook_values: int, extra_task_bytes: int = 0) -> MemoryPlan:
    # The codebook, its two layouts and the indices that sort it. Each worker has a copy.
    held = 40 * codebook_values
    return plan_memory(
        "assigning patches to fragments",
        driver_bytes=held,
        task_bytes=block_task_bytes(rows) + extra_task_bytes + (held if has_workers() else 0),
        cure="lower `sample`",
    )


def block_task_bytes(rows: Rows) -> int:
    """Return what coding one block takes: the block, its code in several forms, and a tile."""
    lanes = min(pack.LANES, rows.block_rows, rows.n_rows)
    tile = lanes * rows.n_values * np.promote_types(rows.dtype, np.float32).itemsize
    return 12 * rows.block_bytes + 2 * tile + 8 * rows.n_values


def _totals_of(coder: Coder, block: Block) -> Totals:
    return coder.code_and_totals(block)[1]


def measure(coder: Coder, rows: Rows) -> Totals:
    """Code the rows in a pass that keeps only the totals."""
    work = functools.partial(_totals_of, coder)
    return run_pass(rows, work, add_totals, title="assigning patches", plan=coder.plan(rows))
