"""The passes that fill a patch store. A task writes consecutive blocks, so it decodes an image once."""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from distfrag._data.images.windows import Kept
from distfrag._data.ingest.cutting import Cutter, Patches, join
from distfrag._data.ingest.layout import Layout
from distfrag._data.ingest.reading import Fills
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.errors import StoreError
from distfrag._runtime.limits import active_client
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.passes import gather_pass, run_pass
from distfrag._runtime.stores.arrays import (
    StoredArray,
    pack_record,
    read_sealed,
    rows_per_block,
    seal,
    unpack_record,
)
from distfrag._runtime.stores.folder import WORK

_TASKS_PER_THREAD = 4
_LONG_RUN = 64  # Blocks.
_PIXELS_PER_PART = 10**7
_PARTS = f"{WORK}/checkpoints/parts"  # Like other checkpoints, they go when the store is replaced.


def block_rows(layout: Layout) -> int:
    return rows_per_block(layout.patch_shape, layout.dtype)


def _thread_total(plan: MemoryPlan) -> int:
    client = active_client()
    return plan.threads if client is None else max(1, sum(client.nthreads().values()))


def blocks_per_task(n_blocks: int, plan: MemoryPlan) -> int:
    """No chunk depends on how blocks are grouped into tasks, so that may suit the workers."""
    n_tasks = _TASKS_PER_THREAD * _thread_total(plan)
    return min(max(_LONG_RUN, math.isqrt(n_blocks) // 4), -(-n_blocks // n_tasks))


def _runs_of_blocks(n_rows: int, rows: int, plan: MemoryPlan) -> Source:
    return Source(n_rows, rows * blocks_per_task(-(-n_rows // rows), plan))


def count_kept(layout: Layout, plan: MemoryPlan) -> np.ndarray:
    """Return, for each block of chosen windows, how many have no hole."""
    source = _runs_of_blocks(layout.n_chosen, block_rows(layout), plan)
    work = functools.partial(_count_run, layout)
    return np.concatenate(gather_pass(source, work, title="finding nodata", plan=plan, blocks_per_task=1))


def _count_run(layout: Layout, run: Block) -> np.ndarray:
    rows = block_rows(layout)
    with Cutter(layout) as cutter:
        starts = range(run.start, run.stop, rows)
        return np.array([len(cutter.cut(start, min(start + rows, run.stop)).source) for start in starts])


@dataclass(frozen=True)
class _Writer:
    layout: Layout
    arrays: dict[str, StoredArray]
    kept: Kept | None  # If some windows are dropped.
    resumed: bool
    part_rows: int | None  # If blocks are first cut in parts.

    def cut_part(self, part: Block) -> Fills:
        patches = self.arrays["patches"]
        blocks = range(part.start // patches.chunk_rows, (part.stop - 1) // patches.chunk_rows + 1)
        if all(map(self._is_written, blocks)) or self._has_part(part.index):
            return {}
        with Cutter(self.layout) as cutter:
            record = self._cut_rows(cutter.cut, part.start, part.stop)._asdict()
        patches.folder.write(self._part_name(part.index), seal(pack_record(record)))
        return cutter.fills

    def write_run(self, run: Block) -> Fills:
        rows = self.arrays["patches"].chunk_rows
        with Cutter(self.layout) as cutter:
            cut = cutter.cut if self.kept is None else functools.lru_cache(1)(cutter.cut)
            for start in range(run.start, run.stop, rows):
                index, stop = start // rows, min(start + rows, run.stop)
                if not self._is_written(index):
                    block = (
                        self._join_parts(start, stop) if self.part_rows else self._cut_rows(cut, start, stop)
                    )
                    for name, values in block._asdict().items():
                        self.arrays[name].write_chunk(index, values)
        return cutter.fills

    def _is_written(self, index: int) -> bool:
        return self.resumed and all(array.has_chunk(index) for array in self.arrays.values())

    def _cut_rows(self, cut: Callable[[int, int], Patches], start: int, stop: int) -> Patches:
        if self.kept is None:
            return cut(start, stop)
        rows, n_chosen = block_rows(self.layout), self.layout.n_chosen
        pieces = self.kept.pieces(start, stop)
        return join(
            [cut(block * rows, min((block + 1) * rows, n_chosen)).pick(piece) for block, piece in pieces]
        )

    def _part_name(self, index: int) -> str:
        return f"{_PARTS}/{self.part_rows}.{index}"

    def _read_part(self, index: int) -> Patches:
        return Patches(**unpack_record(read_sealed(self.arrays["patches"].folder, self._part_name(index))))

    def _has_part(self, index: int) -> bool:
        try:
            return self.resumed and bool(self._read_part(index))
        except StoreError:
            return False

    def _join_parts(self, start: int, stop: int) -> Patches:
        rows = self.part_rows or 1
        parts = [self._read_part(index) for index in range(start // rows, -(-stop // rows))]
        return join(parts).pick(slice(start % rows, start % rows + stop - start))


def _part_rows(layout: Layout, patches: StoredArray, plan: MemoryPlan) -> int | None:
    """Return a size of part if blocks are too few for the workers and costly to decode, as samples are."""
    n_rows, n_tasks = patches.shape[0], _TASKS_PER_THREAD * _thread_total(plan)
    pixels = sum(run.n_pages * run.header.height * run.header.width for run in layout.runs)
    n_parts = min(n_tasks, n_rows, layout.n_images, pixels // _PIXELS_PER_PART)
    return -(-n_rows // n_parts) if n_parts >= 2 * patches.n_chunks else None


def write_patches(
    layout: Layout,
    arrays: dict[str, StoredArray],
    kept: np.ndarray | None,
    plan: MemoryPlan,
    *,
    resumed: bool,
) -> Fills:
    patches = arrays["patches"]
    part_rows = _part_rows(layout, patches, plan) if kept is None else None
    writer = _Writer(layout, arrays, None if kept is None else Kept(kept), resumed, part_rows)
    fills: Fills = {}
    if part_rows:
        fills = run_pass(
            Source(patches.shape[0], part_rows),
            writer.cut_part,
            operator.or_,
            title="cutting patches",
            plan=plan,
        )
    source = _runs_of_blocks(patches.shape[0], patches.chunk_rows, plan)
    title = "writing patches" if part_rows else "cutting patches"
    return fills | run_pass(
        source,
        writer.write_run,
        operator.or_,
        title=title,
        plan=plan,
        blocks_per_task=1,
        minor=bool(part_rows),
    )
