"""What the stores say of some chosen rows, read by a pass and reduced where it is read."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from distfrag._data.rows.arrays import Rows
from distfrag._kinds import KINDS
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.limits import has_workers
from distfrag._runtime.memory import MemoryPlan, plan_memory
from distfrag._runtime.passes import gather_pass
from distfrag._runtime.stores.arrays import BLOCK_BYTES, ChunkedArray
from distfrag._views.report.display import PAGE_MEMORY, image_shape, thinning
from distfrag._views.results import Results

T = TypeVar("T")

_LABEL_BYTES = 16  # Of a row: its cluster and its distances.


@dataclass
class ChosenRow:
    """`facts` are its origin, its `name` (a vector's id) and what the results say of it, such as `cluster`.

    `pixels` are (y, x, channel), or None if the rows' values are in none of the stores.
    """

    number: int
    facts: dict[str, Any]
    pixels: np.ndarray | None


@dataclass(frozen=True)
class RowReader:
    """Picks rows out of a block. It keeps one pixel in `step` each way."""

    shape: tuple[int, int, int]
    step: int
    columns: Mapping[str, ChunkedArray]

    @classmethod
    def of(cls, results: Results, side: int) -> "RowReader":
        columns = {"name" if name == "id" else name: array for name, array in results.origins.columns.items()}
        for store in results.stores.values():
            columns |= KINDS[store.kind].row_facts(store)
        shape = image_shape(results.patch_shape)
        return cls(shape, thinning(shape, side), columns)

    def thinned(self, values: np.ndarray) -> np.ndarray:
        """Return one or more values for each pixel as (y, x, channel)."""
        return values.reshape(*self.shape[:2], -1)[:: self.step, :: self.step].copy()

    def read(self, numbers: np.ndarray, start: int, values: np.ndarray | None) -> list[ChosenRow]:
        """`values` are those of the block whose first row is `start`."""
        facts = {name: array.take(numbers).tolist() for name, array in self.columns.items()}
        return [
            ChosenRow(
                number,
                {name: column[i] for name, column in facts.items()},
                None if values is None else self.thinned(values[number - start]),
            )
            for i, number in enumerate(numbers.tolist())
        ]


def plan_views(rows: Rows | None, n_values: int, codebook_values: int) -> MemoryPlan:
    held = 32 * codebook_values
    block = BLOCK_BYTES if rows is None else min(BLOCK_BYTES, rows.block_bytes + _LABEL_BYTES * rows.n_rows)
    task_bytes = 12 * block + 40 * n_values + (held if has_workers() else held // 4)
    return plan_memory("the report", driver_bytes=held + PAGE_MEMORY, task_bytes=task_bytes)


def _of_block(wanted: np.ndarray, read: Callable[[np.ndarray, Block], list[T]], block: Block) -> list[T]:
    return read(wanted[slice(*np.searchsorted(wanted, [block.start, block.stop]))], block)


def gather_chosen(
    results: Results,
    numbers: Sequence[int],
    read: Callable[[np.ndarray, Block], list[T]],
    source: Source,
    beside: Source | None = None,
) -> list[T]:
    """Return a result for each of some rows. ``read(numbers, block)`` gives those of the rows in a block."""
    if not len(numbers):
        return []
    wanted, places = np.unique(numbers, return_inverse=True)
    codebook_values = results.fragment_code.codebook.contents.size if "fragments" in results else 0
    parts = gather_pass(
        source,
        functools.partial(_of_block, wanted, read),
        beside=beside,
        blocks=np.unique(wanted // source.block_rows).tolist(),
        title="reading the patches to show",
        minor=True,
        plan=plan_views(results.rows, math.prod(results.patch_shape), codebook_values),
    )
    found = [each for part in parts for each in part]
    return [found[place] for place in places]


def _reduced(
    reader: RowReader, has_values: bool, reduce: Callable[[ChosenRow], T], numbers: np.ndarray, block: Block
) -> list[T]:
    return list(map(reduce, reader.read(numbers, block.start, block.data if has_values else None)))


def read_rows(
    results: Results, numbers: Sequence[int], reduce: Callable[[ChosenRow], T], *, side: int
) -> list[T]:
    """Return ``reduce(row)`` of each of some rows, thinned to `side` pixels."""
    reader, values = RowReader.of(results, side), results.values
    source = values or Source(results.n_patches, reader.columns["cluster"].chunk_rows)
    return gather_chosen(results, numbers, functools.partial(_reduced, reader, bool(values), reduce), source)


def as_it_is(row: T) -> T:
    return row
