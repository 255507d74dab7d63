"""What the stores say of some chosen patches, read by a pass and reduced where it is read."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from distfrag._kinds import KINDS
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.errors import InputError
from distfrag._runtime.limits import has_workers
from distfrag._runtime.memory import MemoryPlan, plan_memory
from distfrag._runtime.passes import gather_pass
from distfrag._runtime.stores.arrays import BLOCK_BYTES, ChunkedArray
from distfrag._views.report.display import PAGE_MEMORY, image_shape, thinning
from distfrag._views.results import Results

T = TypeVar("T")


@dataclass
class ChosenRow:
    """One patch. Its pictures are (y, x, channel) or (y, x), and None if their store is not there.

    `facts` may hold its origin, `name` (a vector's id), `cluster`, `distance` and `mse`. `regions` gives
    each pixel's place in `leaves`, the sorted fragments, counted from 1; it is 0 on private pixels.
    """

    number: int
    facts: dict[str, Any]
    original: Any = None
    decoded: Any = None
    error: Any = None
    regions: Any = None
    leaves: list[int] = field(default_factory=list)

    @property
    def pixels(self) -> np.ndarray:
        return np.asarray(self.decoded if self.original is None else self.original)


@dataclass(frozen=True)
class _Reader:
    shape: tuple[int, int, int]
    step: int
    columns: dict[str, ChunkedArray]
    has_originals: bool
    codebook: Any

    def read(self, patches: np.ndarray, block: Block) -> list[ChosenRow]:
        values = {name: array.take(patches).tolist() for name, array in self.columns.items()}
        chosen = [
            ChosenRow(patch, {name: column[i] for name, column in values.items()})
            for i, patch in enumerate(patches.tolist())
        ]
        rows, thin = patches - block.start, (slice(None, None, self.step),) * 2
        if self.has_originals:
            for each, row in zip(chosen, rows, strict=True):
                each.original = block.data[row].reshape(self.shape)[thin].copy()
        if self.codebook is None:
            return chosen
        record = (block.beside if self.has_originals else block.data).take(rows)
        decoded, maps = self.codebook.decode(record), self.codebook.fragment_maps(record)
        for i, each in enumerate(chosen):
            leaves = record.labels[record.offsets[i] : record.offsets[i + 1]]
            each.leaves, each.decoded = leaves.tolist(), decoded[i].reshape(self.shape)[thin].copy()
            each.regions = np.searchsorted(leaves, maps[i].reshape(self.shape[:2])[thin], side="right")
            if self.has_originals:
                squares = np.subtract(block.data[rows[i]], decoded[i].ravel(), dtype=np.float64)
                squares = np.square(squares, out=squares).reshape(self.shape)
                each.facts["mse"], each.error = float(squares.mean()), np.sqrt(squares[thin].mean(axis=2))
        return chosen


def _of_block(reader: _Reader, wanted: np.ndarray, reduce: Callable[[ChosenRow], T], block: Block) -> list[T]:
    first, last = np.searchsorted(wanted, [block.start, block.stop])
    return list(map(reduce, reader.read(wanted[first:last], block)))


def as_it_is(row: ChosenRow) -> ChosenRow:
    return row


def checked_patches(results: Results, patches: Any) -> np.ndarray:
    numbers, n = np.atleast_1d(patches), results.n_patches
    if numbers.ndim != 1 or not numbers.size or numbers.dtype.kind not in "iu":
        raise InputError(f"give one or more patch numbers, not {patches!r}")
    if not 0 <= numbers.min() <= numbers.max() < n:
        raise InputError(f"there are {n:,} patches; give numbers from 0 to {n - 1}")
    return numbers.astype(np.int64)


def patch_columns(results: Results) -> dict[str, ChunkedArray]:
    """Return the arrays that hold one number for each patch."""
    columns = {"name" if name == "id" else name: array for name, array in results.origins.columns.items()}
    for store in results.stores.values():
        columns |= KINDS[store.kind].row_facts(store)
    return columns


def plan_views(n_values: int, codebook_values: int) -> MemoryPlan:
    held = 32 * codebook_values
    task_bytes = 12 * BLOCK_BYTES + 40 * n_values + (held if has_workers() else held // 4)
    return plan_memory("the report", driver_bytes=held + PAGE_MEMORY, task_bytes=task_bytes)


def read_rows(
    results: Results,
    patches: Sequence[int],
    reduce: Callable[[ChosenRow], T],
    *,
    side: int,
    coded: bool = True,
) -> list[T]:
    """Return ``reduce(row)`` of each patch, thinned to `side` pixels. Unless `coded`, skip the fragments."""
    if not len(patches):
        return []
    shape, sources = image_shape(results.patch_shape), [results.rows] if results.rows else []
    code = results.fragmenter.code_ if "fragments" in results and (coded or not sources) else None
    columns = patch_columns(results)
    reader = _Reader(shape, thinning(shape, side), columns, bool(sources), code and code.codebook)
    blocks: list[Source] = [*sources, *([code.records] if code else [])]
    blocks = blocks or [Source(results.n_patches, columns["cluster"].chunk_rows)]
    wanted, places = np.unique(patches, return_inverse=True)
    parts = gather_pass(
        blocks[0],
        functools.partial(_of_block, reader, wanted, reduce),
        beside=blocks[1] if len(blocks) > 1 else None,
        blocks=np.unique(wanted // blocks[0].block_rows).tolist(),
        title="reading the patches to show",
        minor=True,
        plan=plan_views(math.prod(shape), code.codebook.contents.size if code else 0),
    )
    found = [each for part in parts for each in part]
    return [found[place] for place in places]
