"""Rows on a card, and the batches in which a pass brings them there."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from distfrag._data.rows.arrays import Rows, SourcedRows
from distfrag._neighbours.reading import kernel_dtype, unit_factors
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.cards import Upload, threads_here
from distfrag._runtime.kernels.simd import HALF
from distfrag._runtime.limits import Limits, has_workers, limited_to
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.passes import Merge, RepeatedPass
from distfrag._runtime.passes.threads import kept_threads, map_on_threads
from distfrag._runtime.sources import Computed, Concatenated, Held

T = TypeVar("T")

_BATCH_BYTES, BATCH_ROWS = 1 << 29, 1 << 19

_reading, _places = threading.Lock(), threading.Semaphore(2)


class CardRows(NamedTuple):
    """Rows in their own type, each with its factor under the cosine metric."""

    values: torch.Tensor
    factors: torch.Tensor | None = None

    @classmethod
    def of(cls, rows: Rows | np.ndarray, cosine: bool = False, threads: int = 1) -> "CardRows":
        """Send rows to this process's card, a block at a time on each thread."""
        if isinstance(rows, np.ndarray):
            rows = Rows(rows.view(np.float16) if rows.dtype == HALF else rows)
        dtype = rows.dtype if rows.dtype == np.float16 else kernel_dtype(rows.dtype)
        values, factors = Upload((rows.n_rows, rows.n_values), dtype), np.empty(rows.n_rows)

        def send(index: int) -> None:
            block, start = rows.read(index), index * rows.block_rows
            values.write(start, block)
            if cosine:
                factors[start : start + len(block)] = unit_factors(block)

        with limited_to(Limits(threads)), kept_threads():
            map_on_threads(send, range(rows.n_blocks))
        return cls(values.tensor, Upload.of(factors) if cosine else None)

    def numbers(self) -> torch.Tensor:
        return torch.arange(len(self.values), device=self.values.device)

    def exact(self, chosen: torch.Tensor) -> torch.Tensor:
        """Return a few rows in float64, as the metric sees them."""
        values = self.values.view(torch.uint8)[chosen].view(self.values.dtype).double()  # For uint16.
        return values if self.factors is None else values * self.factors[chosen, None]


@contextlib.contextmanager
def sent(batch: Block, cosine: bool, threads: int) -> Iterator[CardRows]:
    """Give the rows of a `BatchPass` on the card. One batch is sent while another is worked on."""
    with _places:
        with _reading:
            rows = CardRows.of(batch.data, cosine, threads_here(threads))
        yield rows


def _read_on(rows: Rows, first: int, index: int) -> np.ndarray:
    return rows.read(first + index)


class _Batches(Source):
    """Each block is `Rows` of many blocks, which are read only if they must be sent to a card."""

    def __init__(self, rows: Rows) -> None:
        super().__init__(rows.n_rows, _batch_rows(rows))
        self._rows, self.in_memory = rows, rows.in_memory and has_workers()

    def read(self, index: int) -> Rows:
        rows, start = self._rows, index * self.block_rows
        read = functools.partial(_read_on, rows, start // rows.block_rows)
        part: Source = Computed(read, min(self.block_rows, self.n_rows - start), rows.block_rows)
        if self.in_memory:  # It travels to a worker, which must not get the other rows too.
            part = Held([read(number) for number in range(part.n_blocks)], part.n_rows, part.block_rows)
        return SourcedRows(part, rows.patch_shape, rows.dtype)


def _batch_rows(rows: Rows) -> int:
    row_bytes = rows.n_values * max(2, rows.dtype.itemsize)
    return rows.block_rows * max(1, min(BATCH_ROWS, _BATCH_BYTES // row_bytes) // rows.block_rows)


class BatchPass:
    """A pass over many blocks at a time, since one would leave a card idle. Dask's chunks go singly."""

    def __init__(self, rows: Rows, title: str, plan: MemoryPlan, beside: Source | None = None) -> None:
        source: Source = rows
        if all(each is None or each.dask_graph() is None for each in (rows, beside)):
            source, plan = _Batches(rows), replace(plan, threads=min(2, plan.threads))
            beside = beside and Concatenated([beside], source.block_rows)
        self.batch_rows, self._passes = source.block_rows, RepeatedPass(source, title, plan, beside)

    def run(self, work: Callable[[Block], T], merge: Merge[T]) -> T:
        return self._passes.run(work, merge)
